"""Proving that a function depends only on known Python state, and noticing when that changes."""
