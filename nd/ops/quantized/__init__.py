"""Weights that are stored as integers."""
