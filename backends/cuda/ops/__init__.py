"""Lowerings for what the CPU leaves to NumPy."""
