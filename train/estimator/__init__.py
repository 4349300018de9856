"""A ready-made training loop, and the handlers that take part in it."""
