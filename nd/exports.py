"""Lets a module of `api/` list its names once.

`from module import name as name` is how type checkers are told that an import is public. Another name for it must be
an assignment.
"""

from typing import Any


def defined_in(members: dict[str, Any]) -> dict[str, Any]:
    """The public functions and classes among a module's globals, without those that it imports."""
    module = members["__name__"]
    return {name: x for name, x in members.items() if name[0] != "_" and getattr(x, "__module__", None) == module}


def export_own(members: dict[str, Any]) -> None:
    """Set `__all__` in a module whose own functions and classes are all public, for `api/` to `import *`."""
    members["__all__"] = list(defined_in(members))


def export_all(members: dict[str, Any], *special: str) -> None:
    """Set `__all__` in a module's globals: the names without a leading underscore, and the `special` ones.

    A module must not compute it in sight of a type checker, which would then take it for empty.
    """
    public = [name for name in members if not name.startswith("_") and name != "TYPE_CHECKING"]
    members["__all__"] = sorted([*public, *special])
