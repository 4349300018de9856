"""The functions of `npx` that are neither NumPy's nor layers."""
