"""Arrays whose values follow from a trace's sizes, as in `x / len(x)` and `arange(len(x))`."""

from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.device import Device
from glueball.backends.dtypes import DType, is_inexact
from glueball.backends.shapes import Shape, Spec
from glueball.nd.core.operator import Constant, Kind, Operator
from glueball.nd.core.whole_numbers import gapless_range
from glueball.pyx.array import ndarray

_BEYOND_ANY_SIZE = 1 << 53


class Counting(NamedTuple):
    """The number `start` if the shape is (), or else whole numbers from there on."""

    start: Any
    step: Any
    shape: Shape
    dtype: DType
    device: Device

    def values(self) -> NDArray[Any]:
        numbers = self.start + self.step * numpy.arange(*self.shape) if self.shape else numpy.array(self.start)
        with numpy.errstate(over="ignore"):
            return numpy.asarray(numbers).astype(self.dtype)


COUNTING = Operator(
    "counting",
    Kind.OPAQUE,
    inputs="",
    infer=lambda counting: Spec(counting.shape, counting.dtype),
    lowering=lambda builder, call: builder.constant(call.attrs.values()),
    gradient=Constant.ZERO,
)


def is_held(number: Any, dtype: DType) -> bool:
    """Whether it lies where `dtype` has every whole number."""
    if dtype.kind == "b" or (dtype.kind in "iu" and not isinstance(number, int)):
        return False
    low, high = gapless_range(dtype)
    return bool((low <= -_BEYOND_ANY_SIZE or low <= number) and (high >= _BEYOND_ANY_SIZE or number <= high))


def from_size(number: Any, dtype: DType, device: Device) -> ndarray | None:
    """A 0-d array, rounded as a Python number would be. None if it does not fit."""
    if is_inexact(dtype) or is_held(number, dtype):
        return COUNTING(attrs=Counting(number, 0, (), dtype, device))
    return None


def counted(start: Any, stop: Any, step: Any, dtype: DType, device: Device) -> ndarray | None:
    """`arange`, or None unless it has whole numbers that `dtype` holds."""
    if not all(isinstance(number, int) for number in (start, stop, step)):
        return None
    count = (stop - start - 1) // step + 1 if step > 0 else (start - stop - 1) // -step + 1
    if count > 0 and is_held(start, dtype) and is_held(start + (count - 1) * step, dtype):
        return COUNTING(attrs=Counting(start, step, (count,), dtype, device))
    return None
