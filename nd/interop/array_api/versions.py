"""The versions of the standard, and how an array finds its namespace."""

import importlib
from typing import Any

from glueball.pyx.array import ndarray

LATEST = "2025.12"
# MXNet knows the first version by the date of its draft.
_VERSIONS = ("2021.10", "2021.12", "2022.12", "2023.12", "2024.12", LATEST)


def array_namespace(self: ndarray, /, api_version: str | None = None) -> Any:
    """The module `glueball.array_api`, which serves every published version of the Array API standard."""
    if api_version is not None and api_version not in _VERSIONS:
        raise ValueError(
            f"__array_namespace__: unknown version {api_version!r}; use None or one of {', '.join(_VERSIONS)}"
        )
    return importlib.import_module("glueball.array_api")  # by name, since it builds on this folder
