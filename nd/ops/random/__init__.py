"""Random arrays. Each is a pure function of its parameters and of one key from `nd/core/seed.py`."""
