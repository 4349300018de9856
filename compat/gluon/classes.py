"""Helps the modules that derive an old class from each of Glueball's."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from glueball.nd.core.on_demand import public_modules

_OWN = tuple(
    f"glueball.{name}."
    for name in ("blocks", "train", "models", "compat.conventions", "compat.files", "compat.symbols")
)


def once_for_each(derive: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`functools.cache`, whose own types do not let a class count as hashable."""
    return functools.cache(derive)


def _descendants(kind: Any) -> Iterator[type]:
    """Subclasses first, since the alias's variant of a class has the same name."""
    for each in kind.__subclasses__():
        yield from _descendants(each)
    yield kind


def finder_of(base: type, derive: Callable[[Any], Any]) -> Callable[[str], Any]:
    """A module's `__getattr__`, through which pickle finds the derived classes by name."""

    def derived(name: str) -> Any:
        if not name.startswith("__"):  # as the import system asks, while this very module is loading
            list(public_modules(sys.modules["glueball"]))  # which defines every class
        for kind in _descendants(base):
            if kind.__name__ == name and kind.__module__.startswith(_OWN):
                return derive(kind)
        raise AttributeError(f"Glueball has no {base.__name__} named {name}")

    return derived
