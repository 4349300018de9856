"""Autograd for both kinds of array."""

import copy
from typing import Any

from glueball.compat.legacy.bridge import legacy, marked, revived, serving, through_core
from glueball.compat.legacy.dialect import holds_legacy, plain
from glueball.nd.autograd import function


class _Call(function.Function):
    """Shows the tape what the user's function keeps."""

    def __init__(self, own: "Function") -> None:
        self.own = own

    def forward(self, *inputs: Any) -> Any:
        own = copy.copy(self.own)
        with serving(None):
            results = own.forward(*legacy(inputs))
        self.kept = marked(vars(own))
        return plain(results)

    def backward(self, *cotangents: Any) -> Any:
        own = copy.copy(self.own)
        vars(own).update(revived(self.kept))
        with serving(None):
            return plain(own.backward(*legacy(cotangents)))


class Function(function.Function):
    """A function with a gradient of its own. `forward` and `backward` get the kind of array that it is called with."""

    def __call__(self, *args: Any) -> Any:
        return through_core(_Call(self), *args) if holds_legacy(args) else super().__call__(*args)
