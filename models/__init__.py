"""Implementation: ready-made models."""
