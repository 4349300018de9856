"""Metrics: scores that are gathered batch by batch."""
