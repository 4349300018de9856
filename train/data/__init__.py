"""Data sets, samplers and batches."""
