"""Classes that can be chosen by name."""

import difflib
import inspect
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from glueball.nd.core.on_demand import imported

Base = TypeVar("Base")


class Registry(Generic[Base]):
    """`modules` register Glueball's own classes. They are imported first, so that they never displace a user's."""

    def __init__(self, kind: str, base: type[Base], modules: Sequence[str] = ()) -> None:
        self._kind, self._base, self._modules = kind, base, modules
        self._classes: dict[str, type[Base]] = {}

    def add(self, cls: type[Base], *aliases: str) -> None:
        if not (isinstance(cls, type) and issubclass(cls, self._base)):
            raise TypeError(f"only a subclass of {self._base.__name__} can be registered, not {cls!r}")
        if cls.__module__ not in (self._base.__module__, *self._modules):
            self._complete()
        self._classes |= dict.fromkeys((cls.__name__.lower(), *aliases), cls)

    def create(self, name: str | Base, /, *args: Any, **settings: Any) -> Base:
        if isinstance(name, self._base):
            if args or settings:
                given = ", ".join([*map(repr, args), *settings])
                raise ValueError(f"{given} cannot be set on a finished {self._kind}; pass its name instead")
            return name
        if not isinstance(name, str):
            raise TypeError(f"expected an {self._kind} or the name of one, not {name!r}")
        self._complete()
        if name.lower() not in self._classes:
            choices = difflib.get_close_matches(name.lower(), self._classes) or sorted(self._classes)
            raise ValueError(f"unknown {self._kind} {name!r}; use {' or '.join(map(repr, choices))}")
        cls = self._classes[name.lower()]
        known = _settings_of(cls)
        if known is not None and (unknown := [setting for setting in settings if setting not in known]):
            raise TypeError(f"{cls.__name__} has no setting {unknown[0]!r}; its settings are {', '.join(known)}")
        return cls(*args, **settings)

    def _complete(self) -> None:
        for module in self._modules:
            imported(module)


def _settings_of(cls: type) -> list[str] | None:
    """The constructor's arguments, with those of the bases that it passes `**kwargs` to. None if anything may go."""
    names: dict[str, None] = {}
    for base in cls.__mro__:
        if base is object or "__init__" not in vars(base):
            continue
        _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
        names |= {p.name: None for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        if all(p.kind is not p.VAR_KEYWORD for p in parameters):
            return list(names)
        if not base.__module__.startswith("glueball."):  # a user's class may take settings out of `kwargs`
            return None
    return list(names)
