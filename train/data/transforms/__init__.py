"""Blocks that prepare and augment images."""
