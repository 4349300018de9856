"""The steps of an elementwise program, which the CPU interprets and the GPU compiles."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy

from glueball.backends.dtypes import DType, computing
from glueball.pyx import kernels
from glueball.pyx.dtypes import dtype_code


class Register(NamedTuple):
    number: int
    dtype: DType


class Instruction(NamedTuple):
    loop: str
    result: Register
    operands: Sequence[Register]


_OWN_LOOPS = {loop: index for index, loop in enumerate(kernels.list_loops())}


def _own_loop(name: str, inputs: Iterable[DType], output: DType) -> int | None:
    return _OWN_LOOPS.get((name, tuple(map(dtype_code, inputs)), dtype_code(output)))


@functools.cache
def find_loop(name: str, inputs: tuple[DType, ...], output: DType) -> int | None:
    """The loop for just these dtypes: an own one, or else the inner loop of NumPy's ufunc with this name."""
    if (own := _own_loop(name, inputs, output)) is not None:
        return own
    if _own_loop(name, map(computing, inputs), computing(output)) is not None:
        return None  # float16 is faster by way of float32
    return kernels.borrow_loop(getattr(numpy, name, None), inputs, output)


def can_compute(loop: str, inputs: Sequence[DType], output: DType) -> bool:
    widened = find_loop(loop, tuple(map(computing, inputs)), computing(output))
    return widened is not None or find_loop(loop, tuple(inputs), output) is not None
