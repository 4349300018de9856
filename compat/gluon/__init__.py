"""Gluon 1: blocks with prefixes and `hybrid_forward`, as adapters over those of Glueball."""
