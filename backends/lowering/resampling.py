"""Lowers adaptive pooling and interpolation to one pass of the resampling kernel for each spatial axis."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import FLOAT64, INT32, INT64, DType
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import Shape, dense_strides

# Longer sums are taken in float64, since float32 would drift.
_MOST_NARROW_TAPS = 16
# Neighbouring axes that are pooled whole share a pass up to this many positions, which still fit the cache.
_MOST_MERGED = 1024


class Taps(NamedTuple):
    """A sparse matrix: output `targets[i]` gets `weights[i]` times input `sources[i]`."""

    targets: NDArray[Any]
    sources: NDArray[Any]
    weights: NDArray[Any]

    def transposed(self) -> "Taps":
        return Taps(self.sources, self.targets, self.weights)


class _Images(NamedTuple):
    """How a dense buffer lies in memory: (outer, *space, inner), where the channels are part of either end."""

    order: Shape
    spatial_axes: range
    outer: int
    inner: int

    def space(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.spatial_axes)

    def finish(self, builder: Builder, values: Buffer, shape: Shape, dtype: DType) -> Buffer:
        return pointwise.cast(builder, values.view(shape, dense_strides(shape, self.order)), dtype)


def _images(x: Buffer, channels_last: bool) -> _Images:
    """Keeps the channels where `x` has them in memory, whichever axis they are."""
    declared = tuple(range(x.ndim))
    other = (0, x.ndim - 1, *range(1, x.ndim - 1)) if channels_last else (0, *range(2, x.ndim), 1)
    order = other if x.is_dense(other) and not x.is_dense(declared) else declared
    axis, spatial_axes = (x.ndim - 1, range(1, x.ndim - 1)) if channels_last else (1, range(2, x.ndim))
    inner = x.shape[axis] if order[-1] == axis else 1
    return _Images(order, spatial_axes, x.shape[0] * x.shape[axis] // inner, inner)


def _bins(inputs: int, outputs: int) -> NDArray[Any]:
    """Where each bin begins and ends. The quotient is split off to keep the products small."""
    whole, rest = divmod(inputs, outputs)
    edges = numpy.arange(outputs + 1, dtype=INT64)
    floors, remainders = numpy.divmod(edges * rest, outputs)
    floors += edges * whole
    return numpy.stack([floors[:-1], floors[1:] + (remainders[1:] > 0)], axis=1)


def mean_taps(inputs: int, outputs: int) -> Taps:
    begins, ends = _bins(inputs, outputs).T
    sizes = ends - begins
    targets = numpy.repeat(numpy.arange(outputs), sizes)
    return Taps(targets, numpy.arange(len(targets)) + (ends - sizes.cumsum())[targets], 1 / sizes[targets])


def _merged(space: Shape, pooled: Shape) -> tuple[list[int], list[int]]:
    inputs, outputs = [space[0]], [pooled[0]]
    for size, bins in zip(space[1:], pooled[1:], strict=True):
        if bins == outputs[-1] == 1 and inputs[-1] * size <= _MOST_MERGED:
            inputs[-1] *= size
        else:
            inputs.append(size)
            outputs.append(bins)
    return inputs, outputs


class _Pass(NamedTuple):
    axis: int
    outer: int
    inputs: int
    outputs: int
    inner: int

    def run(
        self, builder: Builder, mode: str, tables: Sequence[NDArray[Any]], *operands: Buffer, step: int = 0
    ) -> list[Buffer]:
        dtype = operands[0].dtype
        dtypes = [dtype, winner_dtype(dtype)] if mode.startswith("max") else [dtype]
        results = [builder.new((self.outer, self.outputs, self.inner), each) for each in dtypes]
        kernel = builder.kernels.Resampling(mode, dtype, self.outer, self.inputs, self.outputs, self.inner, step)
        builder.run(kernel, [*map(builder.constant, tables), *operands], results)
        return results

    def weigh(self, builder: Builder, x: Buffer, taps: Taps) -> Buffer:
        order = numpy.argsort(taps.targets, kind="stable")
        counts = numpy.bincount(taps.targets, minlength=self.outputs)
        spans = numpy.stack([counts.cumsum() - counts, counts.cumsum()], axis=1)
        mode, dtype = ("weighted_in_double", FLOAT64) if counts.max() > _MOST_NARROW_TAPS else ("weighted", x.dtype)
        tables = [spans.astype(INT64), taps.sources[order].astype(INT64), taps.weights[order].astype(dtype)]
        return self.run(builder, mode, tables, x)[0]


def _passes(images: _Images, old: Sequence[int], new: Sequence[int], axes: Sequence[int]) -> list[_Pass]:
    space, passes = list(old), []
    for axis in axes or [0]:  # with nothing to resize, one pass makes the copy
        outer, inner = images.outer * math.prod(space[:axis]), math.prod(space[axis + 1 :]) * images.inner
        passes.append(_Pass(axis, outer, old[axis], new[axis], inner))
        space[axis] = new[axis]
    return passes


def _cheapest_order(old: Sequence[int], new: Sequence[int]) -> list[int]:
    """The last axis is the dearest with channels first, so it comes when the data is smallest."""
    axes = range(len(old))
    return [axis for axis in axes if new[axis] < old[axis]] + [axis for axis in axes[::-1] if new[axis] > old[axis]]


def winner_dtype(dtype: DType) -> DType:
    return INT64 if dtype == FLOAT64 else INT32


def weighted(builder: Builder, x: Buffer, shape: Shape, channels_last: bool, taps: Sequence[Taps]) -> Buffer:
    """Applies a matrix along each spatial axis."""
    images = _images(x, channels_last)
    old, new = images.space(x.shape), images.space(shape)
    # An axis that keeps its size can still be stretched.
    stretched = [
        axis for axis, each in enumerate(taps) if old[axis] == new[axis] and (each.sources != each.targets).any()
    ]
    values = pointwise.widen(builder, x, images.order)
    for each in _passes(images, old, new, _cheapest_order(old, new) + stretched):
        values = each.weigh(builder, values, taps[each.axis])
    return images.finish(builder, values, shape, x.dtype)


def bin_means(builder: Builder, x: Buffer, shape: Shape, channels_last: bool) -> Buffer:
    images = _images(x, channels_last)
    old, new = _merged(images.space(x.shape), images.space(shape))
    values = pointwise.widen(builder, x, images.order)
    for each in _passes(images, old, new, _cheapest_order(old, new)):
        (values,) = each.run(builder, "mean", [_bins(each.inputs, each.outputs)], values)
    return images.finish(builder, values, shape, x.dtype)


def spread_over_bins(builder: Builder, y: Buffer, shape: Shape, channels_last: bool) -> Buffer:
    """The transpose of `bin_means`."""
    images = _images(y, channels_last)
    new, old = _merged(images.space(shape), images.space(y.shape))
    values = pointwise.widen(builder, y, images.order)
    for each in _passes(images, old, new, _cheapest_order(old, new)):
        values = each.weigh(builder, values, mean_taps(each.outputs, each.inputs).transposed())
    return images.finish(builder, values, shape, y.dtype)


def bin_maxima(builder: Builder, x: Buffer, shape: Shape, channels_last: bool) -> list[Buffer]:
    """The maxima and their positions in the image. Starting from the last axis gives a tie to the first position."""
    images = _images(x, channels_last)
    old, new = _merged(images.space(x.shape), images.space(shape))
    # An axis that keeps its size needs its pass too, to add its part to the positions.
    axes = [axis for axis in reversed(range(len(old))) if max(old[axis], new[axis]) > 1]
    operands = [pointwise.widen(builder, x, images.order)]
    for each in _passes(images, old, new, axes):
        mode = "max_again" if len(operands) > 1 else "max"
        step = math.prod(old[each.axis + 1 :])
        operands = each.run(builder, mode, [_bins(each.inputs, each.outputs)], *operands, step=step)
    values, winners = operands
    return [images.finish(builder, values, shape, x.dtype), images.finish(builder, winners, shape, winners.dtype)]


def spread_to_winners(builder: Builder, y: Buffer, winners: Buffer, shape: Shape, channels_last: bool) -> Buffer:
    images = _images(winners, channels_last)
    operands = [pointwise.widen(builder, buffer, images.order) for buffer in (y, winners)]
    dtype = operands[0].dtype
    inputs, outputs = math.prod(images.space(y.shape)), math.prod(images.space(shape))
    kernel = builder.kernels.Resampling("to_winners", dtype, images.outer, inputs, outputs, images.inner)
    return pointwise.cast(builder, builder.compute(kernel, operands, shape, dtype, images.order), y.dtype)
