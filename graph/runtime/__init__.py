"""Caching plans and replaying them."""
