"""Lets a module of `api/` list its names once.

`from module import name as name` is how type checkers are told that an import is public. Another name for it must be
an assignment.
"""

from typing import Any


def export_own(members: dict[str, Any]) -> None:
    """Set `__all__` in a module whose own functions are all public, so that `api/` can take them with `import *`."""
    own = [name for name, value in members.items() if getattr(value, "__module__", None) == members["__name__"]]
    members["__all__"] = [name for name in own if not name.startswith("_")]


def export_all(members: dict[str, Any], *special: str) -> None:
    """Set `__all__` in a module's globals: the names without a leading underscore, and the `special` ones.

    A module must not compute it in sight of a type checker, which would then take it for empty.
    """
    members["__all__"] = sorted([*(name for name in members if not name.startswith("_")), *special])
