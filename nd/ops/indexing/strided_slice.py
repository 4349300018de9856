"""TensorFlow's way to write a basic index: three lists and five bit masks."""

from types import EllipsisType
from typing import Any

from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.ops.primitives.arguments import as_int
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

_NAME = "strided_slice"


def _entries(what: str, values: Any) -> list[int]:
    listed = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(listed, tuple | list | range):
        raise TypeError(f"{_NAME}: {what} must be a sequence of integers, not {values!r}")
    entries: list[Any] = list(listed)
    numbers = [entry.item() if getattr(entry, "size", 0) == 1 else entry for entry in entries]
    return [
        int(number) if isinstance(number, float) and number.is_integer() else as_int(_NAME, f"{what}[{entry}]", number)
        for entry, number in enumerate(numbers)
    ]


def _marked(what: str, mask: int, count: int) -> list[int]:
    bits = as_int(_NAME, what, mask, least=0)
    return [entry for entry in range(count) if bits >> entry & 1]


def _check_fit(key: list[int | slice | EllipsisType | None], shape: tuple[int, ...]) -> None:
    """Indexing would refuse the same keys, but could not say which entry is at fault."""
    taking = [(entry, item) for entry, item in enumerate(key) if isinstance(item, int | slice)]
    if len(taking) > len(shape):
        raise IndexError(f"{_NAME}: {len(taking)} entries each take an axis, too many for an array of shape {shape}")
    for place, (entry, item) in enumerate(taking):
        axis = place + (len(shape) - len(taking) if ... in key[:entry] else 0)
        if isinstance(item, int) and not -shape[axis] <= item < shape[axis]:
            raise IndexError(
                f"{_NAME}: begin[{entry}] is {item}, which is out of range for shrinking axis {axis}, "
                f"whose size is {shape[axis]}"
            )


@operation
def strided_slice(
    x: ArrayLike,
    begin: ArrayLike,
    end: ArrayLike,
    strides: ArrayLike,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> ndarray:
    """`x[key]`, where item i of the key is `begin[i]:end[i]:strides[i]` unless bit `2**i` of a mask changes it.

    In order of precedence, `ellipsis_mask` makes it `...`, `new_axis_mask` None and `shrink_axis_mask` the integer
    `begin[i]`. `begin_mask` and `end_mask` leave that bound of the slice open.
    """
    x = as_array(x)
    starts, stops, steps = _entries("begin", begin), _entries("end", end), _entries("strides", strides)
    count = len(starts)
    if not count == len(stops) == len(steps):
        raise ValueError(
            f"{_NAME}: begin, end and strides must be equally long, "
            f"but have {count}, {len(stops)} and {len(steps)} entries"
        )
    if 0 in steps:
        raise ValueError(f"{_NAME}: strides[{steps.index(0)}] is 0; a stride must be positive or negative")
    ellipses = _marked("ellipsis_mask", ellipsis_mask, count)
    if len(ellipses) > 1:
        raise ValueError(f"{_NAME}: ellipsis_mask={ellipsis_mask} marks the entries {ellipses}; it may mark only one")
    open_starts, open_stops = _marked("begin_mask", begin_mask, count), _marked("end_mask", end_mask, count)
    key: list[int | slice | EllipsisType | None] = [
        slice(None if entry in open_starts else start, None if entry in open_stops else stop, step)
        for entry, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True))
    ]
    for entry in _marked("shrink_axis_mask", shrink_axis_mask, count):
        key[entry] = starts[entry]
    for entry in _marked("new_axis_mask", new_axis_mask, count):
        key[entry] = None
    for entry in ellipses:
        key[entry] = ...
    _check_fit(key, x.shape)
    return x[tuple(key)]
