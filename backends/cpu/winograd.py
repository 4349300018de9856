"""Winograd's 3x3 convolution with the channels last, where it beats the direct one.

Winograd's rounds differently, so only graphs that are not exact use it. Its error spreads over a tile, so the kernels
give the direct sum to each result whose own terms are too small for that (`pyx/cpu/winograd_mending.hpp`).
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.device import cpu
from glueball.backends.dtypes import FLOAT32
from glueball.backends.lowering import convolution as direct
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.convolution import Convolution
from glueball.backends.lowering.epilogue import NO_EPILOGUE, Epilogue
from glueball.backends.shapes import Shape
from glueball.pyx import kernels
from glueball.pyx.array import allocate, describe
from glueball.pyx.program import HostKernel, Program

# In multiply-adds for each of a tile's 36 points: to transform one channel, and one weight.
_TRANSFORM_COST, _WEIGHT_COST = 14, 10
# Up to these numbers of tiles, transforming the weights on the way beats reading their transforms from memory.
_FEW_TILES_IF_FROZEN, _FEW_TILES = 32, kernels.MOST_FEW_TILES
_FEW_TILES_DEPTH = 64  # as in the kernel
_WORTHWHILE_SHARE = 0.85
_TILES_PER_CHUNK = 96
_ENOUGH_TASKS = 16
_WEIGHTS_PER_TASK = 128 * 128


def _tile_count(shape: Shape) -> int:
    return shape[0] * -(-shape[1] // 4) * -(-shape[2] // 4)


def _pays(builder: Builder, spec: Convolution, out: Shape, weight: Shape, image: Buffer) -> bool:
    """`out` is the shape of the side that is cut into tiles of 4 by 4."""
    if builder.is_exact or image.dtype != FLOAT32 or image.size == 0 or weight[1:-1] != (3, 3):
        return False
    channels = (weight[0], weight[-1])
    if max(spec.groups, *spec.stride, *spec.dilate) > 1 or max(spec.pad) > 2:
        return False
    if not 0 < min(channels) <= max(channels) <= kernels.MOST_WINOGRAD_CHANNELS:
        return False
    for_tiles = _tile_count(out) * (1 + _TRANSFORM_COST * sum(channels) / math.prod(channels))
    cost = 36 * (for_tiles + _WEIGHT_COST)
    return cost < _WORTHWHILE_SHARE * 9 * math.prod(out[:-1])


def _direct_weight_gradient(spec: Convolution, shape: Shape, operands: Sequence[Buffer]) -> HostKernel:
    """For the operands of Winograd's kernel. It is planned when first needed."""
    layouts = [operand.layout() for operand in operands]

    @functools.cache
    def program() -> Program:
        builder = Builder(cpu(), "convolution")  # exact, and so direct
        x, gradient = (builder.input(describe(layout.shape, FLOAT32)) for layout in layouts[:2])
        return builder.finish([pointwise.claim(builder, direct.weight_gradient(builder, spec, shape, gradient, x))])

    def run(x: NDArray[Any], gradient: NDArray[Any], result: NDArray[Any], *workspace: NDArray[Any]) -> None:
        copies = [allocate(array.shape, FLOAT32, cpu()) for array in (x, gradient)]
        for copy, array in zip(copies, (x, gradient), strict=True):
            copy._fill(array)
        result[...] = program()(copies, (cpu(),))[0]._host()

    return HostKernel(run, layouts)


def _surveyed(builder: Builder, weight: Buffer, panel: int) -> Buffer:
    """Two scales for each channel, then how even each filter is."""
    filters, channels = weight.shape[0], weight.shape[-1]
    groups, padded = -(-channels // kernels.SURVEYED_CHANNELS), -(-filters // panel) * panel
    statistics = builder.new((groups, padded, kernels.SURVEY_STATISTICS), FLOAT32)
    out = builder.new((2 * channels + filters,), FLOAT32)
    builder.run(kernels.Winograd("survey", (0, 0, 0, channels), filters, weight.strides), [weight], [statistics, out])
    return out


def _transformed(builder: Builder, weight: Buffer, panel: int) -> Buffer:
    filters, channels = weight.shape[0], weight.shape[-1]
    kernel = kernels.Winograd("weights", (0, 0, 0, channels), filters, weight.strides)
    return builder.compute(kernel, [weight], (36, channels, -(-filters // panel) * panel), FLOAT32)


def _mending_workspace(builder: Builder, out: Shape) -> Buffer:
    """Two norms for each pixel that a tile reads, and a strength for each tile and each of its 16 windows."""
    pixels = out[0] * math.prod(-(-size // 4) * 4 + 2 for size in out[1:3])
    return builder.new((2 * pixels + 17 * _tile_count(out),), FLOAT32)


def _convolve(
    builder: Builder, spec: Convolution, shape: Shape, x: Buffer, weight: Buffer, epilogue: Epilogue
) -> Buffer:
    count = _tile_count(shape)
    most = _FEW_TILES_IF_FROZEN if weight.block in builder.frozen else _FEW_TILES
    survey = builder.packed(weight, _surveyed, kernels.panel_width())
    reads = [pointwise.dense(builder, x), weight, survey, *epilogue.operands]
    writes = [builder.new(shape, FLOAT32), _mending_workspace(builder, shape)]
    if count <= min(most, shape[-1]):
        mode = "few_tiles"
        writes.append(builder.new((-(-x.shape[-1] // _FEW_TILES_DEPTH), 36, count + 1, _FEW_TILES_DEPTH), FLOAT32))
    else:
        mode = "convolve"
        reads.insert(0, builder.packed(weight, _transformed, kernels.panel_width()))
    kernel = kernels.Winograd(mode, x.shape, shape[-1], weight.strides, spec.pad, epilogue.description)
    builder.run(kernel, reads, writes)
    return writes[0]


def forward(
    builder: Builder, spec: Convolution, shape: Shape, x: Buffer, weight: Buffer, epilogue: Epilogue = NO_EPILOGUE
) -> Any:
    if not _pays(builder, spec, shape, weight.shape, x):
        return NotImplemented
    return _convolve(builder, spec, shape, x, weight, epilogue)


def input_gradient(builder: Builder, spec: Convolution, shape: Shape, gradient: Buffer, weight: Buffer) -> Any:
    if not _pays(builder, spec, shape, weight.shape, gradient):
        return NotImplemented
    mirrored = weight.sliced(1, 2, 3, -1).sliced(2, 2, 3, -1).transposed((3, 1, 2, 0))
    full = spec._replace(pad=tuple(2 - pad for pad in spec.pad))
    return _convolve(builder, full, shape, gradient, mirrored, NO_EPILOGUE)


def weight_gradient(builder: Builder, spec: Convolution, shape: Shape, gradient: Buffer, x: Buffer) -> Any:
    if not _pays(builder, spec, gradient.shape, shape, x):
        return NotImplemented
    blocks = -(-shape[0] * shape[-1] // _WEIGHTS_PER_TASK)
    most = max(1, min(_tile_count(gradient.shape) // _TILES_PER_CHUNK, _ENOUGH_TASKS // blocks))
    chunks = 1 << (most.bit_length() - 1)
    reads = [pointwise.dense(builder, x), pointwise.dense(builder, gradient)]
    writes = [
        builder.new(shape, FLOAT32, (1, 2, 3, 0)),
        builder.new((chunks - 1, *shape), FLOAT32),
        builder.new((chunks * shape[0] * shape[-1] + _tile_count(gradient.shape),), FLOAT32),
    ]
    fallback = _direct_weight_gradient(spec, shape, [*reads, *writes])
    kernel = kernels.Winograd("weight_gradient", x.shape, shape[0], pad=spec.pad, chunks=chunks, fallback=fallback)
    builder.run(kernel, reads, writes)
    return writes[0]
