"""What an entry of the operator table says."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from glueball.backends.dtypes import as_dtype, is_float

FLOATS = ("float64", "float32", "float16")
SIGNED = ("int8", "int16", "int32", "int64")
INTEGERS = (*SIGNED, "uint8", "uint16", "uint32", "uint64")
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, "bool")


class Operand(NamedTuple):
    """An input. One with a dtype of its own keeps it, and takes no gradient."""

    shape: tuple[int, ...]
    low: float = -3
    high: float = 3
    dtype: str | None = None

    def values(self, rng, dtype):
        dtype, size = as_dtype(self.dtype or dtype), math.prod(self.shape)
        if is_float(dtype):  # one value in each cell of a grid, so that finite differences cross no tie
            cells = rng.permutation(size) + rng.uniform(0.25, 0.75, size)
            return (self.low + (self.high - self.low) * cells / max(size, 1)).astype(dtype).reshape(self.shape)
        low = math.ceil(self.low if dtype.kind == "i" else max(self.low, 0))
        high = 1 if dtype.kind == "b" else math.floor(self.high)
        return rng.integers(low, high + 1, size).astype(dtype).reshape(self.shape)


@dataclass
class Entry:
    """`call(function, *inputs)` has to agree with `call(reference, *inputs)`, whose floats are float64.

    `result` is the dtype, where the usual rule does not give it. An `exact` result is the reference's, rounded once.
    A `view` shares its input's memory. `derivative` replaces the reference in finite differences, and a random
    entry, which has no reference, is its own. A graph has to give imperative mode's bits, but if the entry is
    `rewritten` only with `exact=True`.
    """

    function: Callable
    reference: Callable | None
    operands: list
    call: Callable
    label: str
    dtypes: tuple[str, ...] = FLOATS
    result: str | None = None
    exact: bool = False
    view: bool = False
    training: bool = False
    derivative: Callable | None = None
    rewritten: bool = False

    def __str__(self):
        shapes = ["x".join(map(str, operand.shape)) or "0d" for operand in self.operands]
        return "-".join(filter(None, [self.function.__name__, self.label, *shapes])).replace(" ", "")


def entry(function, reference, *operands, options=None, call=None, label="", **settings):
    """Operands may be plain shapes. `options` are keyword arguments for the function and the reference alike."""
    options = options or {}
    return Entry(
        function,
        reference,
        [x if isinstance(x, Operand) else Operand(x) for x in operands],
        call or (lambda f, *inputs: f(*inputs, **options)),
        label or ",".join(f"{key}={value}" for key, value in options.items()),
        **settings,
    )


class Refusal(NamedTuple):
    """A mistake, the error that it raises, and a pattern for the message."""

    mistake: Callable
    error: type
    message: str
