"""MXNet's conventions for losses and metrics."""

from typing import Any

MEMBERS: dict[str, dict[str, Any]] = {}
