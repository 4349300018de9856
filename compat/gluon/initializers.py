"""Initializers whose subclasses fill legacy arrays."""

from typing import Any

from glueball.blocks import initializer as core
from glueball.compat.gluon.classes import finder_of, once_for_each
from glueball.compat.legacy.bridge import in_dialect, serving, through_core
from glueball.compat.legacy.dialect import Legacy

# What old code gets if it calls an initializer itself, by the end of the name.
_FIXED = {"bias": 0, "beta": 0, "moving_mean": 0, "gamma": 1, "moving_var": 1}


class Initializer(core.Initializer):
    """A subclass overrides `_init_weight(name, arr)`, and gets the kind of array that is in use."""

    def __call__(self, desc: str, arr: Any) -> None:
        fixed = [value for end, value in _FIXED.items() if desc.endswith(end)]
        if fixed and isinstance(arr, Legacy) and not isinstance(self, core.Mixed | core.Load):
            arr._array[...] = fixed[0]
            return
        with serving(None):
            self._init_weight(desc, in_dialect(arr))

    def _init_weight(self, name: str, arr: Any) -> None:
        through_core(super()._init_weight, name, arr)


@once_for_each
def adapted_initializer(kind: Any) -> type[Initializer]:
    if kind is core.Initializer:
        return Initializer
    return type(kind.__name__, (Initializer, kind), {"__module__": __name__, "__doc__": kind.__doc__})


__getattr__ = finder_of(core.Initializer, adapted_initializer)
