"""Containers and codecs, through FFmpeg's libraries."""
