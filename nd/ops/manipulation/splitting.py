"""Cutting an array into views. `split` itself is in `nd/core/views.py`."""

from collections.abc import Sequence

from glueball.backends.shapes import Ints, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.views import moveaxis, split
from glueball.nd.ops.manipulation.axes import (
    with_at_least,
)
from glueball.nd.ops.primitives.arguments import as_int
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def unstack(x: ArrayLike, axis: int = 0) -> tuple[ndarray, ...]:
    """A view for each position along an axis, without that axis."""
    x = as_array(x)
    moved = moveaxis(x, one_axis("unstack", axis, x.ndim), 0)
    return tuple(moved[position, ...] for position in range(len(moved)))


@operation
def array_split(ary: ArrayLike, indices_or_sections: Ints, axis: int = 0) -> list[ndarray]:
    """`split` that allows unequal parts: the first ones are then longer by one."""
    ary = as_array(ary)
    if isinstance(indices_or_sections, Sequence) or getattr(indices_or_sections, "ndim", 0) > 0:
        return split(ary, indices_or_sections, axis)
    sections = as_int("array_split", "the number of parts", indices_or_sections, 1)
    size, longer = divmod(ary.shape[one_axis("array_split", axis, ary.ndim)], sections)
    return split(ary, [part * size + min(part, longer) for part in range(1, sections)], axis)


@operation
def vsplit(ary: ArrayLike, indices_or_sections: Ints) -> list[ndarray]:
    """`split` along the first axis of an array that has two or more."""
    return split(with_at_least("vsplit", ary, 2), indices_or_sections, 0)


@operation
def hsplit(ary: ArrayLike, indices_or_sections: Ints) -> list[ndarray]:
    """`split` along the second axis, or along the only one."""
    ary = with_at_least("hsplit", ary, 1)
    return split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


@operation
def dsplit(ary: ArrayLike, indices_or_sections: Ints) -> list[ndarray]:
    """`split` along the third axis."""
    return split(with_at_least("dsplit", ary, 3), indices_or_sections, 2)
