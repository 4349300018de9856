"""Convolution and its two gradients, each as contractions over strided windows with the channels last.

Here images are (batch, *space, channels) and weights are (filters, *window, channels of a group).
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.interface import overridable
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.epilogue import NO_EPILOGUE, Epilogue
from glueball.backends.lowering.matmul import FEW_ROWS, contract, packs
from glueball.backends.shapes import Shape, moved_last


class Convolution(NamedTuple):
    stride: Shape
    pad: Shape
    dilate: Shape
    groups: int
    channels_last: bool


@overridable
def forward(
    builder: Builder, spec: Convolution, shape: Shape, x: Buffer, weight: Buffer, epilogue: Epilogue = NO_EPILOGUE
) -> Buffer:
    out, rows = builder.new(shape, builder.backend.operand_dtype(x.dtype)), math.prod(shape[:-1])
    padded = _padded(builder, x, spec.pad, spec.pad)
    windows = _windows(padded, spec.groups, shape[1:-1], spec.stride, weight.shape[1:-1], spec.dilate)
    filters = weight.transposed(moved_last(0, weight.ndim))
    is_read_once = rows <= FEW_ROWS and math.prod(weight.shape[1:-1]) == 1 and weight.dtype == out.dtype
    if not (is_read_once or packs(builder, rows, _by_group(filters, spec.groups))):
        filters = _operand(builder, filters)
    epilogue = epilogue.mapped(lambda operand: _by_group(operand, spec.groups))
    contract(builder, _by_group(out, spec.groups), windows, _by_group(filters, spec.groups), epilogue, batch=1)
    return out


@overridable
def weight_gradient(builder: Builder, spec: Convolution, shape: Shape, gradient: Buffer, x: Buffer) -> Buffer:
    out = builder.new((*shape[1:], shape[0]), builder.backend.operand_dtype(x.dtype))
    padded = _padded(builder, x, spec.pad, spec.pad)
    windows = _windows(padded, spec.groups, gradient.shape[1:-1], spec.stride, shape[1:-1], spec.dilate)
    taps_first = windows.transposed([0, *range(x.ndim, windows.ndim), *range(1, x.ndim)])
    gradient = _by_group(_operand(builder, gradient), spec.groups)
    contract(builder, _by_group(out, spec.groups), taps_first, gradient, batch=1)
    return out.transposed([x.ndim - 1, *range(x.ndim - 1)])


class _Phase(NamedTuple):
    """Along one axis, the inputs `start`, `start + stride`, ..., all of which meet the same taps."""

    start: int
    inputs: int
    taps: range  # from the last to the first, so that the outputs they lead to rise
    first_output: int
    output_step: int

    @property
    def last_output(self) -> int:
        return self.first_output + self.inputs - 1 + (len(self.taps) - 1) * self.output_step


def _phases(size: int, window: int, stride: int, pad: int, dilate: int) -> list[_Phase]:
    tap_step = stride // math.gcd(stride, dilate)
    phases = []
    for start in range(min(stride, size)):
        last = next((tap for tap in reversed(range(window)) if (start + pad - tap * dilate) % stride == 0), -1)
        first_output = (start + pad - last * dilate) // stride
        inputs = len(range(start, size, stride))
        phases.append(_Phase(start, inputs, range(last, -1, -tap_step), first_output, tap_step * dilate // stride))
    return phases


@overridable
def input_gradient(builder: Builder, spec: Convolution, shape: Shape, gradient: Buffer, weight: Buffer) -> Buffer:
    """One convolution of stride 1 for each phase of the stride, so that no work goes into zeros."""
    out = builder.new(shape, builder.backend.operand_dtype(gradient.dtype))
    axes = list(map(_phases, shape[1:-1], weight.shape[1:-1], spec.stride, spec.pad, spec.dilate))
    before = [max([0, *(-phase.first_output for phase in phases if phase.taps)]) for phases in axes]
    after = [
        max([0, *(phase.last_output + 1 - size for phase in phases if phase.taps)])
        for phases, size in zip(axes, gradient.shape[1:-1], strict=True)
    ]
    padded = _padded(builder, gradient, before, after)
    for phases in itertools.product(*axes):
        part, source, taps = out, padded, weight
        for axis, phase in enumerate(phases, 1):
            part = part.sliced(axis, phase.start, phase.inputs, spec.stride[axis - 1])
            source = source.sliced(axis, phase.first_output + before[axis - 1], phase.inputs)
            taps = taps.sliced(axis, phase.taps.start, len(phase.taps), phase.taps.step)
        if taps.size == 0:
            pointwise.fill(builder, part, 0)
            continue
        steps = [phase.output_step for phase in phases]
        windows = _windows(source, spec.groups, part.shape[1:-1], [1] * len(phases), taps.shape[1:-1], steps)
        grouped = taps.reshaped((spec.groups, taps.shape[0] // spec.groups, *taps.shape[1:]))
        # With the groups last in memory, those of a depthwise convolution lie side by side.
        filters = _operand(builder, grouped.transposed([*range(2, taps.ndim), 1, 0, taps.ndim]))
        filters = filters.transposed([taps.ndim - 1, *range(taps.ndim - 1), taps.ndim])
        contract(builder, _by_group(part, spec.groups), windows, filters, batch=1)
    return out


def _operand(builder: Builder, x: Buffer) -> Buffer:
    return pointwise.dense(builder, x, None, builder.backend.operand_dtype(x.dtype))


def _padded(builder: Builder, x: Buffer, before: Sequence[int], after: Sequence[int]) -> Buffer:
    if not any((*before, *after)):
        return _operand(builder, x)
    shape = (x.shape[0], *map(sum, zip(before, x.shape[1:-1], after, strict=True)), x.shape[-1])
    places = [range(start, start + size) for start, size in zip((0, *before, 0), x.shape, strict=True)]
    dtype = builder.backend.operand_dtype(x.dtype)
    if padded := pointwise.placed(builder, shape, places, x, builder.constant(numpy.zeros((), dtype))):
        return padded
    padded = inside = builder.new(shape, dtype)
    for axis, (low, high) in enumerate(zip(before, after, strict=True), 1):
        pointwise.fill(builder, inside.sliced(axis, 0, low), 0)
        pointwise.fill(builder, inside.sliced(axis, low + x.shape[axis], high), 0)
        inside = inside.sliced(axis, low, x.shape[axis])
    pointwise.copy(builder, inside, x)
    return padded


def _by_group(x: Buffer, groups: int) -> Buffer:
    """(..., channels) as (groups, ..., channels of a group)."""
    size = x.shape[-1] // groups
    return x.view((groups, *x.shape[:-1], size), (size * x.strides[-1], *x.strides))


def _windows(
    image: Buffer, groups: int, places: Shape, stride: Sequence[int], window: Shape, dilate: Sequence[int]
) -> Buffer:
    """(groups, batch, *places, *window, channels of a group), without a copy."""
    grouped = _by_group(image, groups)
    space = image.strides[1:-1]
    strides = [step * factor for factors in (stride, dilate) for step, factor in zip(space, factors, strict=True)]
    return grouped.view(
        (*grouped.shape[:2], *places, *window, grouped.shape[-1]), (*grouped.strides[:2], *strides, grouped.strides[-1])
    )
