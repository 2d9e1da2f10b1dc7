"""Removes thin vertical scratches that persist."""
