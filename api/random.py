"""The seed of all random numbers."""

from glueball.nd.core.seed import seed

__all__ = ["seed"]
