"""MXNet's conventions for array functions."""

from typing import Any

MEMBERS: dict[str, dict[str, Any]] = {}
