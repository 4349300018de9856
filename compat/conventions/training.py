"""MXNet's conventions for optimizers and normalization."""

from typing import Any

MEMBERS: dict[str, dict[str, Any]] = {}
