"""Frames between the host, packed device buffers and ring buffers."""
