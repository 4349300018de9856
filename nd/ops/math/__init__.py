"""Mathematical functions of single elements, beyond those in `primitives/elementwise.py`."""
