"""Takes the sizes out of a retraced call's steps, so that calls at other sizes find the same segment."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from glueball.backends.device import Device
from glueball.backends.dtypes import BOOL
from glueball.graph.trace.base import Apply
from glueball.graph.trace.graph_breaks import Instruction, Instructions
from glueball.graph.trace.sized_steps import Sized, placeholder
from glueball.nd.core import views
from glueball.nd.ops.primitives.filling import FILL
from glueball.pyx.array import allocate, ndarray

# Their attributes are nothing but sizes and positions. Other attributes stay as they are, and tell segments apart.
_TAKE_SIZES = frozenset([views.RESHAPE, views.BROADCAST, views.INDEX, FILL])


class Sequenced(NamedTuple):
    """Instructions as a function that equals any other with the same steps."""

    instructions: tuple[Instruction, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @classmethod
    def of(cls, instructions: Sequence[Instruction], inputs: Sequence[int], outputs: Sequence[int]) -> "Sequenced":
        """Slots are numbered afresh, so that it does not matter what came before."""
        slots = dict.fromkeys(itertools.chain(inputs, *(x.outputs for x in instructions)))
        number = dict(zip(slots, itertools.count())).__getitem__
        own = (
            x._replace(inputs=tuple(map(number, x.inputs)), outputs=tuple(map(number, x.outputs))) for x in instructions
        )
        return cls(tuple(own), tuple(map(number, inputs)), tuple(map(number, outputs)))

    def __call__(self, *arrays: ndarray) -> list[ndarray]:
        return Instructions(*self)(*arrays)


def without_sizes(function: Sequenced) -> tuple[Sized, list[int]]:
    """A function that takes after its inputs a `carrier` for each of the sizes, which are given too."""
    symbols: dict[int, Any] = {}  # equal sizes share one

    def symbolic(attrs: Any) -> Any:
        if type(attrs) is tuple:
            return tuple(map(symbolic, attrs))
        if attrs is None or attrs <= 1:
            return attrs
        if attrs not in symbols:
            symbols[attrs] = placeholder(("symbol", len(symbols)))
        return symbols[attrs]

    def template(step: Any) -> Any:
        if type(step) is Sequenced:
            return step._replace(
                instructions=tuple(x._replace(function=template(x.function)) for x in step.instructions)
            )
        return Apply(step.op, symbolic(step.attrs)) if type(step) is Apply and step.op in _TAKE_SIZES else step

    result = template(function)
    return Sized(result, tuple((number, 0) for number in range(len(symbols)))), list(symbols)


def carrier(size: int, device: Device) -> ndarray:
    """A vector of this size, which takes no memory and is never read."""
    return views.BROADCAST.execute(allocate((), BOOL, device), attrs=(size,))[0]
