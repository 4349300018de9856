"""Gather, scatter and masks on their kernels."""

from collections.abc import Sequence
from typing import NamedTuple

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import BOOL, INT64, DType, computing, index_dtype
from glueball.backends.interface import Kernel, overridable
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.expressions import Expression, apply, store
from glueball.backends.shapes import Shape, broadcast_shapes, dense_strides, merged_axes


class Picked(NamedTuple):
    """Index arrays pick along `axes`, and their common shape goes before the `position`-th of the other axes."""

    axes: Shape
    position: int
    shown_axes: Shape  # as the user counts them, for errors
    is_in_range: bool = False  # known beforehand, so that a retraced call need not stop to see whether it fails

    def result_shape(self, shape: Shape, index_shape: Shape) -> Shape:
        others = [size for axis, size in enumerate(shape) if axis not in self.axes]
        return (*others[: self.position], *index_shape, *others[self.position :])


class Moves(NamedTuple):
    """`outer` and `inner` are axes of (size, stride in the array, stride in the values), around that of the indices."""

    mode: str
    dtype: DType
    outer: Sequence[Shape]
    inner: Sequence[Shape]
    indices: int
    step: int  # in the values, from one index to the next


def offset_range(picked_axes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The lowest and the highest offset along axes of (size, stride)."""
    reaches = [(size - 1) * stride for size, stride in picked_axes]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)


@overridable
def moving_kernel(builder: Builder, moves: Moves, picked_axes: Sequence[tuple[int, int]]) -> Kernel:
    lowest, highest = offset_range(picked_axes)
    return builder.kernels.Indexed(*moves, lowest=lowest, highest=highest)


def _offsets(builder: Builder, picked: Picked, shape: Shape, strides: Shape, indices: Sequence[Buffer]) -> Buffer:
    offsets = builder.new(broadcast_shapes("index", *(index.shape for index in indices)), INT64)
    for done, (axis, shown, index) in enumerate(zip(picked.axes, picked.shown_axes, indices, strict=True)):
        dtype = index_dtype(index.dtype)
        if offsets.size:
            kernel = builder.kernels.Locate(dtype, done > 0, offsets.size, shown, shape[axis], strides[axis])
            builder.run(kernel, [pointwise.dense(builder, index.broadcast(offsets.shape), None, dtype)], [offsets])
    return offsets


def _move(builder: Builder, mode: str, picked: Picked, x: Buffer, values: Buffer, offsets: Buffer) -> None:
    if values.size == 0:
        return
    start, stop = picked.position, picked.position + offsets.ndim
    if len(merged_axes(offsets.shape, values.strides[start:stop])) > 1:
        values = pointwise.dense(builder, values)
    ((_, step),) = merged_axes(offsets.shape, values.strides[start:stop]) or [(1, 0)]
    strides = [stride for axis, stride in enumerate(x.strides) if axis not in picked.axes]
    moves = Moves(
        mode,
        x.dtype,
        merged_axes(values.shape[:start], strides[:start], values.strides[:start]),
        merged_axes(values.shape[stop:], strides[start:], values.strides[stop:]),
        offsets.size,
        step,
    )
    kernel = moving_kernel(builder, moves, [(x.shape[axis], x.strides[axis]) for axis in picked.axes])
    read, written = (x, values) if mode == "gather" else (values, x)
    builder.run(kernel, [offsets, read], [written])


def gather(builder: Builder, picked: Picked, x: Buffer, *indices: Buffer) -> Buffer:
    offsets = _offsets(builder, picked, x.shape, x.strides, indices)
    out = builder.new(picked.result_shape(x.shape, offsets.shape), x.dtype)
    _move(builder, "gather", picked, x, out, offsets)
    return out


def scatter(builder: Builder, picked: Picked, x: Buffer, values: Buffer, *indices: Buffer) -> None:
    _move(builder, "scatter", picked, x, values, _offsets(builder, picked, x.shape, x.strides, indices))


def scatter_add(builder: Builder, picked: Picked, x: Buffer, values: Buffer, *indices: Buffer) -> None:
    widens_itself = "scatter_sums" in builder.backend.fused_operators and values.dtype == x.dtype
    dtype = INT64 if x.dtype == BOOL else x.dtype if widens_itself else computing(x.dtype)
    sums = x if dtype == x.dtype else pointwise.copy(builder, builder.new(x.shape, dtype), x)
    offsets = _offsets(builder, picked, sums.shape, sums.strides, indices)
    _move(builder, "scatter_add", picked, sums, pointwise.cast(builder, values, dtype), offsets)
    if sums is not x:
        pointwise.copy(builder, x, sums)


def last_writes(builder: Builder, sizes: Shape, *indices: Buffer) -> Buffer:
    """Each index writes its own number to its place, and then looks whether that is still there."""
    axes = tuple(range(len(sizes)))
    picked, places = Picked(axes, 0, axes), builder.new(sizes, INT64)
    offsets = _offsets(builder, picked, sizes, dense_strides(sizes), indices)
    numbers, found = builder.new(offsets.shape, INT64), builder.new(offsets.shape, INT64)
    positions(builder, pointwise.fill(builder, builder.new(offsets.shape, BOOL), True), numbers)
    _move(builder, "scatter", picked, places, numbers, offsets)
    _move(builder, "gather", picked, places, found, offsets)
    return apply("equal", Expression.of(builder, numbers), Expression.of(builder, found)).stored()


def positions(builder: Builder, mask: Buffer, out: Buffer) -> Buffer:
    kernel = builder.kernels.Masked("positions", INT64.itemsize, mask.size, out.size)
    builder.run(kernel, [pointwise.dense(builder, mask)], [out])
    return out


def mask_select(builder: Builder, count: int, x: Buffer, mask: Buffer) -> Buffer:
    kernel = builder.kernels.Masked("select", x.dtype.itemsize, x.size, count)
    return builder.compute(kernel, [pointwise.dense(builder, mask), pointwise.dense(builder, x)], (count,), x.dtype)


def mask_assign(builder: Builder, count: int, x: Buffer, values: Buffer, mask: Buffer) -> None:
    dense = x if x.is_dense() else pointwise.copy(builder, builder.new(x.shape, x.dtype), x)
    kernel = builder.kernels.Masked("assign", x.dtype.itemsize, x.size, count)
    builder.run(kernel, [pointwise.dense(builder, mask), pointwise.dense(builder, values)], [dense])
    if dense is not x:
        pointwise.copy(builder, x, dense)


def mask_fill(builder: Builder, attrs: None, x: Buffer, values: Buffer, mask: Buffer) -> None:
    store([apply("where", *(Expression.of(builder, operand) for operand in (mask, values, x)))], [x])
