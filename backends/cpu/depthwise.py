"""Convolutions in which each channel has a filter of its own, on a kernel that packs nothing."""

import math
from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import FLOAT32, computing
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.convolution import Convolution
from glueball.backends.lowering.epilogue import NO_EPILOGUE, Epilogue
from glueball.backends.shapes import Shape, moved_last
from glueball.pyx import kernels


def forward(
    builder: Builder, spec: Convolution, shape: Shape, x: Buffer, weight: Buffer, epilogue: Epilogue = NO_EPILOGUE
) -> Any:
    is_depthwise = 1 < spec.groups == x.shape[-1] == weight.shape[0]
    fits = math.prod(weight.shape[1:]) <= kernels.MOST_DEPTHWISE_TAPS and spec.groups <= kernels.MOST_DEPTHWISE_CHANNELS
    if not (is_depthwise and fits and computing(x.dtype) == FLOAT32 and x.ndim == 4 and x.size):
        return NotImplemented
    axes = list(zip(x.shape[1:-1], shape[1:-1], weight.shape[1:-1], spec.stride, spec.pad, spec.dilate, strict=True))
    reads = [pointwise.widen(builder, x), builder.packed(weight, _channels_last), *epilogue.operands]
    return builder.compute(kernels.Depthwise(shape[0], shape[-1], axes, epilogue.description), reads, shape, FLOAT32)


def _channels_last(builder: Builder, weight: Buffer) -> Buffer:
    taps = weight.transposed(moved_last(0, weight.ndim))
    return pointwise.copy(builder, builder.new(taps.shape, FLOAT32), taps)
