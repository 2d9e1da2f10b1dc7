"""Measurements of speed and memory. None of this is installed with the package."""
