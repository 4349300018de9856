"""Public modules and names that are imported when they are first used, so that a program loads only what it needs."""

import importlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from glueball.nd.core.interrupts import uninterrupted

# The public modules of functions, by names such as 'np.linalg'. They lie above this folder, so `api/` fills the table.
NAMESPACES: dict[str, str] = {}


def imported(name: str) -> ModuleType:
    """Packages come before their modules, since two threads that took them in opposite orders would deadlock.

    Ctrl-C waits, since not every module that this leads to can be imported a second time.
    """
    if package := name.rpartition(".")[0]:
        imported(package)
    if name in sys.modules:
        return importlib.import_module(name)  # which waits if another thread is still at it
    with uninterrupted():
        return importlib.import_module(name)


def namespaces() -> dict[str, ModuleType]:
    return {name: imported(module) for name, module in NAMESPACES.items()}


def attribute_functions(
    package: str, *submodules: str, **sources: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package, which supply what it lacks of its `__all__` and `sources`.

    Such a name is a submodule, unless `sources` gives another module, or 'module:attribute', for it. A package
    without an `__all__` gets one of the `submodules` and the `sources`.
    """
    members = vars(sys.modules[package])
    members.setdefault("__all__", sorted([*submodules, *sources]))

    def attribute(name: str) -> Any:
        if name not in members.get("__all__", ()) and name not in sources:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module, _, inner = sources.get(name, f"{package}.{name}").partition(":")
        return members.setdefault(name, getattr(imported(module), inner) if inner else imported(module))

    return attribute, lambda: sorted({*members, *members["__all__"], *sources})


def public_modules(package: ModuleType) -> Iterator[ModuleType]:
    """The package and the modules that its `__all__` leads to, with all their names imported."""
    members = [getattr(package, name) for name in package.__all__]
    yield package
    for member in members:
        if isinstance(member, ModuleType):
            yield from public_modules(member)
