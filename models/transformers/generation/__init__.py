"""Generating text. `generate.py` has the method and its loop."""
