"""Keeps a setting from being misread when an object is made, or ignored when it is assigned later."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

from glueball.graph.guards.purity import is_ours

Constructor = TypeVar("Constructor", bound=Callable[..., None])

# Other spellings of a constructor's argument, mostly PyTorch's.
_OTHER_NAMES = {
    "activation": "act_type nonlinearity",
    "alpha": "negative_slope slope",
    "approximation": "approximate",
    "batch_axis": "reduction ignore_index label_smoothing pos_weight",
    "channels": "out_channels",
    "classes": "num_classes",
    "data_format": "layout",
    "epsilon": "eps",
    "input_dim": "num_embeddings embedding_dim padding_idx max_norm",
    "layout": "batch_first",
    "pool_size": "kernel_size",
    "rate": "p",
    "rho": "delta",
    "strides": "stride",
    "units": "in_features out_features",
    "use_global_stats": "track_running_stats",
}


class Configured:
    """Refuses an attribute that is named like a setting, but that nothing reads.

    A class annotates the settings that it reads at each use. The attributes of a user's subclass are its own affair.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        kind: type = type(self)
        remedy = _remedies(kind).get(name) if is_ours(kind.__module__) else None
        if remedy and not hasattr(self, name):
            raise AttributeError(f"{kind.__name__}: assigning '{name}' would have no effect; {remedy}")
        super().__setattr__(name, value)


@functools.cache
def _remedies(kind: type) -> dict[str, str]:
    constructors = [vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base)]
    # The alias puts constructors that only pass their arguments on before the real one.
    own = next((each for each in constructors if getattr(each, "__module__", "").startswith(_OWN)), None)
    arguments = list(inspect.signature(own).parameters)[1:] if own else []
    adjustable = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
    remedies = dict.fromkeys(arguments, f"pass it to a new {kind.__name__}")
    for name in arguments:
        for other in _OTHER_NAMES.get(name, "").split():
            remedies.setdefault(other, f"its settings are {', '.join(arguments)}")
    remedies |= {f"_{name}": f"set {name}" for name in arguments if name in adjustable}  # as MXNet spells them
    return {name: remedy for name, remedy in remedies.items() if name not in adjustable}


_OWN = ("glueball.blocks.", "glueball.train.", "glueball.models.")


def checking_positional(check: Callable[[str, tuple[Any, ...]], None]) -> Callable[[Constructor], Constructor]:
    """Shows `check` the class's name and the arguments without names, since only those can be in the wrong order."""

    def decorate(init: Constructor) -> Constructor:
        @functools.wraps(init)
        def checked_init(self: object, *args: Any, **kwargs: Any) -> None:
            check(type(self).__name__, args)
            init(self, *args, **kwargs)

        return cast(Constructor, checked_init)

    return decorate


def checked_flag(owner: object, name: str, value: Any) -> bool:
    """Anything else in a flag's place was meant for another argument."""
    if getattr(value, "ndim", 0) > 0 or value not in (True, False, None):
        raise TypeError(f"{type(owner).__name__}: {name} must be True or False, not {value!r}; pass arguments by name")
    return bool(value)


def checked_axis(owner: object, name: str, value: Any) -> int:
    if isinstance(value, bool) or getattr(value, "ndim", 0) > 0 or not hasattr(value, "__index__"):
        raise TypeError(f"{type(owner).__name__}: {name} must be an integer, not {value!r}; pass arguments by name")
    return operator.index(value)
