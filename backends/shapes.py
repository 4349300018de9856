"""Arithmetic on shapes, axes and strides. Strides count elements."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.exceptions import AxisError

from glueball.backends.dtypes import DType
from glueball.backends.strides import broadcast_strides as broadcast_strides
from glueball.backends.strides import dense_strides as dense_strides
from glueball.backends.strides import merged_axes as merged_axes
from glueball.pyx import sizes
from glueball.pyx.symbolic_layout import tracing

Shape: TypeAlias = tuple[int, ...]
Ints: TypeAlias = int | Sequence[int]


def as_ints(name: str, what: str, value: Any) -> Shape:
    """One integer or a sequence of them, as a tuple."""
    try:
        is_sequence = isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) > 0
        return tuple(map(sizes.index, value)) if is_sequence else (sizes.index(value),)
    except TypeError:
        raise TypeError(f"{name}: {what} must be an integer or a sequence of integers, not {value!r}") from None


def per_axis(name: str, what: str, value: Ints, count: int, least: int) -> Shape:
    """A setting for each of `count` spatial axes; one integer serves them all."""
    values = as_ints(name, what, value)
    if not isinstance(value, Iterable):
        values *= count
    if len(values) != count or any(each < least for each in values):
        raise ValueError(f"{name}: {what} must be one integer or {count} of them, each at least {least}, not {value!r}")
    return values


def one_axis(name: str, axis: int, ndim: int) -> int:
    try:
        index = operator.index(axis)
    except TypeError:
        raise TypeError(f"{name}: axis must be an integer, not {axis!r}") from None
    if not -ndim <= index < ndim:
        raise AxisError(index, ndim, name)
    return index % ndim


def distinct_axes(name: str, axes: Ints, ndim: int) -> Shape:
    result = tuple(one_axis(name, axis, ndim) for axis in as_ints(name, "axis", axes))
    if len(set(result)) < len(result):
        raise ValueError(f"{name}: the axes {axes} name one axis twice")
    return result


def inverse_order(order: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def moved_last(axis: int, ndim: int) -> Shape:
    """The order of axes that puts one of them last."""
    return (*range(axis), *range(axis + 1, ndim), axis)


def _is_plain_one(size: int) -> bool:
    return type(size) is int and size == 1


def are_certainly_equal(first: Shape, second: Shape) -> bool:
    """For skipping work. A trace gets no condition, so sizes that are equal only in its example count as different."""
    return sizes.structure(first) == sizes.structure(second) if tracing else first == second


def _broadcasts(size: int, wanted: int) -> bool:
    """In this order, a trace gets no needless condition on whether a size is 1."""
    if type(size) is int:
        return size == 1 or size == wanted
    if (symbols := sizes.symbols_of(size)) and not symbols.shapes_operators:  # one condition then covers both cases
        return (size - 1) * (size - wanted) == 0
    return sizes.happens_to_equal(size, wanted) or size == 1 or size == wanted


def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if _is_plain_one(result[axis]):
                result[axis] = size
            elif _broadcasts(size, result[axis]):
                continue
            elif result[axis] == 1:
                result[axis] = size
            else:
                raise ValueError(
                    f"{name}: shapes {' and '.join(map(str, shapes))} do not broadcast; counted from the last, "
                    "sizes must be equal or 1"
                )
    return tuple(result)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(_broadcasts(size, wanted) for size, wanted in pairs)


def reshaped_strides(shape: Shape, strides: Shape, target: Shape) -> Shape | None:
    """The strides that show the same elements in another shape, or None if that takes a copy."""
    numbers = *shape, *strides, *target
    if sizes.Size not in map(type, numbers) or (symbols := sizes.symbols_of(numbers)) is None:
        return _reshaped_strides(shape, strides, target)
    with symbols.about_layout():
        is_dense = sizes.structure(strides) == sizes.structure(dense_strides(shape))
        return dense_strides(target) if is_dense else _reshaped_strides(shape, strides, target)


def _reshaped_strides(shape: Shape, strides: Shape, target: Shape) -> Shape | None:
    if math.prod(shape) <= 1:
        return dense_strides(target)
    runs = merged_axes(shape, strides)
    left, stride = runs.pop()
    result = []
    for size in reversed(target):
        if left == 1 and runs:
            left, stride = runs.pop()
        if left % size:
            return None
        result.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(result))


class Spec(NamedTuple):
    shape: Shape
    dtype: DType
