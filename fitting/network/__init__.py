"""Trains the U-Nets."""
