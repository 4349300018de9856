"""What pooling and interpolation share: reading a layout and the sizes to resize images to."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy

from glueball.backends.shapes import Shape
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.ops.primitives.checks import is_channels_last, require_image
from glueball.pyx.array import ndarray

Sizes: TypeAlias = ArrayLike | Sequence[ArrayLike | None] | None

_OTHER_SPELLINGS = {"NCL": "NCW", "NLC": "NWC"}
# Positions in an image are kept as int32.
MOST_POSITIONS = 2**31 - 1


def has_channels_last(name: str, data_format: str | None, count: int) -> bool:
    known = _OTHER_SPELLINGS.get(data_format, data_format) if isinstance(data_format, str) else data_format
    return is_channels_last(name, known, count)


def space_of(name: str, x: ndarray, count: int, channels_last: bool) -> Shape:
    """The sizes of the `count` spatial axes."""
    require_image(name, x, count, channels_last)
    first = 1 if channels_last else 2
    space = x.shape[first : first + count]
    if 0 in space:
        raise ValueError(
            f"{name}: axis {first + space.index(0)} of the input is empty (its shape is {x.shape}); "
            "only the batch and the channels may be"
        )
    return space


def with_space(shape: Shape, space: Shape, channels_last: bool) -> Shape:
    return (shape[0], *space, shape[-1]) if channels_last else (*shape[:2], *space)


def numbers_per_axis(name: str, what: str, value: Any, count: int) -> list[int | float | None]:
    """One number for all axes or one for each, where a number may be None or an array of one element."""
    if isinstance(value, ndarray | numpy.ndarray):
        value = value.item() if value.size == 1 else value.tolist()
    entries = list(value) if isinstance(value, tuple | list | range) else [value] * count
    if len(entries) != count:
        raise ValueError(f"{name}: {what} must be one number or {count} of them, but it has {len(entries)}: {value!r}")
    for position, entry in enumerate(entries):
        if isinstance(entry, ndarray | numpy.ndarray | numpy.generic) and entry.size == 1:
            entries[position] = entry = entry.item()
        if isinstance(entry, bool) or not isinstance(entry, int | float | None):
            raise TypeError(f"{name}: {what} must hold single numbers, not {entry!r} (at position {position})")
    return entries


def read_sizes(name: str, what: str, value: Sizes, count: int) -> list[int | None]:
    """None stands for an axis that keeps its size."""
    sizes = numbers_per_axis(name, what, value, count)
    for position, size in enumerate(sizes):
        if size is not None and not (size >= 1 and size % 1 == 0):
            raise ValueError(
                f"{name}: {what} must hold whole numbers of at least 1, not {size} (at position {position})"
            )
    return [size if isinstance(size, int | None) else int(size) for size in sizes]


def new_space(name: str, space: Shape, sizes: Sequence[int | None]) -> Shape:
    result = tuple(new or old for new, old in zip(sizes, space, strict=True))
    if math.prod(space) > MOST_POSITIONS or math.prod(result) > MOST_POSITIONS:
        raise ValueError(f"{name}: cannot resize {space} to {result}; an image must have fewer than 2**31 positions")
    return result
