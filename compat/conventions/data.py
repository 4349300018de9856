"""MXNet's conventions for data sets and image transforms."""

from typing import Any

MEMBERS: dict[str, dict[str, Any]] = {}
