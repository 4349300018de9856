"""Refuses assignments that look like settings, mostly other libraries', and would change nothing."""

import dis
import inspect
import sys
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

_FREEZE = ("requires_grad", "trainable", "stop_gradient", "frozen")
_RATE = ("lr", "learning_rate")
_DECAY = ("wd", "weight_decay")

OF_BLOCKS = {
    **{name: f"call setattr({name!r}, value) on it" for name in ("grad_req", "lr_mult", "wd_mult")},
    **dict.fromkeys(_FREEZE, "call setattr('grad_req', 'null') on it to freeze it"),
    **dict.fromkeys(_RATE, "call setattr('lr_mult', factor) on it, or set the Trainer's rate"),
    **dict.fromkeys(_DECAY, "call setattr('wd_mult', factor) on it, or set the optimizer's wd"),
    "training": "use `with autograd.train_mode():` or `with autograd.predict_mode():`",
}
OF_PARAMETERS = {
    **dict.fromkeys(_FREEZE, "set grad_req to 'null' to freeze it, or to 'write'"),
    **dict.fromkeys((*_RATE, "lr_multiplier"), "set lr_mult"),
    **dict.fromkeys((*_DECAY, "wd_multiplier"), "set wd_mult"),
    **dict.fromkeys(("data", "value"), "call set_data"),
    **dict.fromkeys(("device", "ctx"), "call reset_device"),
    **dict.fromkeys(("stype", "grad_stype"), "pass grad_stype when you make it"),
    "grad": "write into grad(), or call zero_grad",
    "initializer": "set init",
}
OF_TRAINERS = {
    "lr": "call set_learning_rate",
    "weight_decay": "set its optimizer's wd",
    **{
        name: f"set its optimizer's {name}"
        for name in ("wd", "momentum", "clip_gradient", "rescale_grad", "lr_scheduler", "multi_precision")
    },
}


def _is_read_by(kind: type, name: str) -> bool:
    """Whether a method that the user wrote reads `self.<name>`."""
    theirs = [base for base in kind.__mro__ if base.__module__.partition(".")[0] != "glueball"]
    methods = [inspect.unwrap(each) for base in theirs for each in vars(base).values() if inspect.isfunction(each)]
    pairs = (pair for method in filter(inspect.isfunction, methods) for pair in pairwise(dis.get_instructions(method)))
    return any(a.argrepr.split(", ")[-1] == "self" and (b.opname, b.argval) == ("LOAD_ATTR", name) for a, b in pairs)


def refuse(owner: Any, name: str, remedies: Mapping[str, str]) -> None:
    """Call from `__setattr__`. An attribute that the owner's class has, or its methods use, means what they say."""
    kind = type(owner)
    if name in vars(owner) or (not callable(getattr(kind, name)) if hasattr(kind, name) else _is_read_by(kind, name)):
        return
    caller = sys._getframe(2)
    while caller.f_code.co_name == "__setattr__" and caller.f_back:
        caller = caller.f_back
    if not (caller.f_code.co_argcount and caller.f_locals.get(caller.f_code.co_varnames[0]) is owner):
        raise AttributeError(f"setting {name} on a {kind.__name__} would change nothing; {remedies[name]}")
