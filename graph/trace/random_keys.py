"""Random keys for a graph in which the number of draws depends on values or sizes.

A loop or a branch that draws gets the next key, and counts on from it. When it has run, the seed's sequence moves past
the keys that it has used, so any later draw has to wait for that. These operators therefore use the sequence while the
plan runs. Each takes the result of the one before it, which keeps them in order.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.device import Device
from glueball.backends.dtypes import UINT64
from glueball.backends.shapes import Spec
from glueball.nd.core import seed
from glueball.nd.core.operator import Kind, Operator
from glueball.pyx.dispatch import Call


class OnDevice(NamedTuple):
    device: Device


def _key_operator(name: str, function: Callable[..., seed.Key]) -> Operator:
    def fill(*operands: NDArray[Any]) -> None:
        operands[-1][...] = numpy.array(function(*(tuple(x.tolist()) for x in operands[:-1])), UINT64)

    def lower(builder: Builder, call: Call, *inputs: Buffer) -> Buffer:
        kernel = builder.backend.host_kernel(fill, [*(x.layout() for x in inputs), *call.outputs])
        return builder.compute(kernel, inputs, (2,), UINT64)

    return Operator(
        name, Kind.OPAQUE, infer=lambda *_: Spec((2,), UINT64), lowering=lower, gradient=None, checks_values=True
    )


def _give_back(first: seed.Key, following: seed.Key) -> seed.Key:
    seed.give_back(first, following[1] - first[1])
    return following


NEXT_KEY = _key_operator("next_key", lambda earlier: seed.take())
BORROW_KEYS = _key_operator("borrow_keys", lambda earlier: seed.borrow())
RETURN_KEYS = _key_operator("return_keys", _give_back)
