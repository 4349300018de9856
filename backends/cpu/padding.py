"""An array that has one value but for a part, written in one pass on the CPU."""

from collections.abc import Sequence
from typing import NamedTuple

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.shapes import Shape
from glueball.pyx import kernels

_SHORTEST_ROW = 16


class _Axis(NamedTuple):
    size: int
    start: int
    step: int
    taken: int  # how many places the part has
    stride: int  # in the part


def placed(builder: Builder, shape: Shape, places: Sequence[range], part: Buffer, rest: Buffer) -> Buffer | None:
    """None where two passes are faster."""
    if part.size == 0 or part.dtype != rest.dtype:
        return None
    axes: list[_Axis] = []
    for axis, (size, place) in enumerate(zip(shape, places, strict=True)):
        if place.step < 0:
            part, place = part.sliced(axis, len(place) - 1, len(place), -1), place[::-1]
        stride = part.strides[axis]
        if axes and len(place) == size and axes[-1].step == 1 and axes[-1].stride == size * stride:
            outer = axes.pop()
            axes.append(_Axis(outer.size * size, outer.start * size, 1, outer.taken * size, stride))
        else:
            axes.append(_Axis(size, place.start, place.step, len(place), stride))
    if not axes or axes[-1].size < _SHORTEST_ROW or abs(axes[-1].stride) > 1:
        return None
    return builder.compute(kernels.Placement(part.dtype.itemsize, axes), [part, rest], shape, part.dtype)
