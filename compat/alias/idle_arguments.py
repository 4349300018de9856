"""MXNet's arguments that mean nothing here. The alias accepts and drops them, so Glueball's signatures need not."""

import functools
import operator
import sys
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any

# By the public name: how many positional arguments come before them, counting `self`, and their names in order.
_IDLE = {
    "gluon.Block.export": (3, ["remove_amp_cast"]),
    "gluon.Trainer.__init__": (5, ["compression_params", "update_on_kvstore"]),
    "gluon.data.DataLoader.__init__": (14, ["try_nopython"]),
    "gluon.data.batchify.Append.__init__": (3, ["use_shared_mem"]),
    "gluon.data.batchify.Pad.__init__": (4, ["use_shared_mem"]),
    "gluon.data.batchify.Stack.__init__": (1, ["use_shared_mem"]),
    "npx.cond": (4, ["name"]),
    "npx.foreach": (3, ["name"]),
    "npx.while_loop": (4, ["name"]),
    "random.seed": (1, ["device", "ctx"]),
}


def _dropping(function: Callable[..., Any], path: str, kept: int, names: list[str]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > kept + len(names):
            raise TypeError(f"{path} takes at most {kept + len(names)} positional arguments, but got {len(args)}")
        dropped = dict(zip(names, args[kept:], strict=False))
        dropped |= {name: kwargs.pop(name) for name in names if name in kwargs}
        if dropped.get("compression_params") is not None:  # which would change the results
            raise NotImplementedError("Trainer: gradients are never compressed; leave out compression_params")
        return function(*args[:kept], **kwargs)

    return call


def accept(modules: Collection[ModuleType]) -> None:
    """Puts variants that take the idle arguments into the alias's modules, and into Glueball's classes."""
    for path, (kept, names) in _IDLE.items():
        parent, _, name = path.rpartition(".")
        owner = operator.attrgetter(parent)(sys.modules["glueball"])
        variant = _dropping(getattr(owner, name), path, kept, names)
        if isinstance(owner, type):
            setattr(owner, name, variant)
            continue
        variant.__module__ = f"mxnet.{parent}"  # where pickle finds it
        for module in modules:
            if vars(module).get(name) is getattr(owner, name):
                setattr(module, name, variant)
