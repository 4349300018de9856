"""Graphs that outlive the model's code: calls of public functions, recorded, stored and replayed."""
