"""Fits the MLPs that give the collaborative filter its shrinkage gains."""
