"""Repairs of old film: flicker, scratches and specks."""
