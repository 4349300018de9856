"""An array that has one value but for a part, written in one pass on the CPU."""

from collections.abc import Sequence

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.shapes import Shape
from glueball.pyx import kernels

_SHORTEST_ROW = 16


def placed(builder: Builder, shape: Shape, places: Sequence[range], part: Buffer, rest: Buffer) -> Buffer | None:
    """None where two passes are faster."""
    if part.size == 0 or part.dtype != rest.dtype:
        return None
    axes: list[Shape] = []
    for axis, (length, place) in enumerate(zip(shape, places, strict=True)):
        if place.step < 0:
            part, place = part.sliced(axis, len(place) - 1, len(place), -1), place[::-1]
        stride = part.strides[axis]
        if axes and len(place) == length and axes[-1][2] == 1 and axes[-1][4] == length * stride:
            outer, start, _, count, _ = axes.pop()
            axes.append((outer * length, start * length, 1, count * length, stride))
        else:
            axes.append((length, place.start, place.step, len(place), stride))
    if not axes or axes[-1][0] < _SHORTEST_ROW or abs(axes[-1][4]) > 1:
        return None
    out = builder.new(shape, part.dtype)
    builder.run(kernels.Placement(part.dtype.itemsize, axes), [part, rest], [out])
    return out
