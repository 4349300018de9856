"""Array creation: ranges, grids and special matrices. `zeros` and its kin are in `primitives/filling.py`."""
