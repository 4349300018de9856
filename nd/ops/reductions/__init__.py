"""Sums, products, extrema and differences along axes."""
