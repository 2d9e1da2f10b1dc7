"""Fits the classifier that tells dirt from what is real."""
