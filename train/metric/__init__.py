"""Metrics: measures that are gathered batch by batch."""
