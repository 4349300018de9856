"""Batch normalisation and its gradient, on one kernel that works in at least float32."""

import math
from collections.abc import Sequence

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import BOOL, FLOAT16, FLOAT64, computing
from glueball.backends.interface import overridable
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.epilogue import NO_EPILOGUE, Epilogue
from glueball.backends.lowering.prologue import Prologue
from glueball.backends.shapes import Shape, moved_last
from glueball.pyx.dispatch import Call

_CHUNK_ELEMENTS = 1 << 15
_MOST_CHUNKS = 64


def sizes_around(x: Buffer, axis: int, order: Shape) -> Shape:
    """(outer, channels, inner), with the axes in this order."""
    position = order.index(axis)
    outer, inner = (math.prod(x.shape[other] for other in part) for part in (order[:position], order[position + 1 :]))
    return (outer, x.shape[axis], inner) if x.size else (0, x.shape[axis], 1)


def _image_order(x: Buffer, axis: int) -> Shape:
    """The layout that x has, unless rows would be too short for the vector loops."""
    return moved_last(axis, x.ndim) if 1 < sizes_around(x, axis, x.order)[2] < 16 else x.order


def _run(
    builder: Builder, call: Call, images: Sequence[Buffer], vectors: Sequence[Buffer], epilogue: Epilogue = NO_EPILOGUE
) -> list[Buffer]:
    """In the backward pass there are two images, and the cotangent comes before x."""
    spec, x, dtype = call.attrs, images[-1], computing(images[-1].dtype)
    order = _image_order(x, spec.axis)
    outer, channels, inner = sizes = sizes_around(x, spec.axis, order)
    chunks = max(1, min(outer * inner, x.size // _CHUNK_ELEMENTS, _MOST_CHUNKS))
    outputs = [builder.new(x.shape, dtype, order)]
    outputs += [builder.new((channels,), computing(out.dtype)) for out in call.outputs[1:]]
    reads = [
        *(pointwise.widen(builder, image, order) for image in images),
        *(pointwise.widen(builder, v) for v in vectors),
    ]
    kernel = builder.kernels.BatchNorm(
        dtype, len(images) == 2, spec.training, sizes, chunks, spec.epsilon, spec.momentum, epilogue.description
    )
    builder.run(
        kernel,
        [*reads, *(pointwise.dense(builder, residual, order) for residual in epilogue.operands)],
        [*outputs, builder.new((2 * chunks + 4, channels), FLOAT64)],
        in_place=[(reads[0], outputs[0])],
    )
    return [pointwise.cast(builder, output, out.dtype) for output, out in zip(outputs, call.outputs, strict=True)]


def _if_finite(builder: Builder, new: Sequence[Buffer], old: Sequence[Buffer]) -> list[Buffer]:
    """The new mean and variance where that variance is finite, and elsewhere the old ones."""
    writer = pointwise.PointwiseWriter(builder, new[1].shape)
    is_sound = writer.apply("isfinite", [writer.load(new[1])], BOOL)
    pairs = [(writer.load(a), writer.load(b)) for a, b in zip(new, old, strict=True)]
    return writer.finish([writer.apply("where", [is_sound, *pair], new[1].dtype) for pair in pairs])


@overridable
def forward(builder: Builder, call: Call, x: Buffer, *vectors: Buffer, epilogue: Epilogue) -> list[Buffer]:
    """float16 overflows now and then, which must not spoil the running statistics for good."""
    results = _run(builder, call, [x], vectors, epilogue)
    if x.dtype == FLOAT16 and call.attrs.training:
        results[-2:] = _if_finite(builder, results[-2:], vectors[-2:])
    return results


@overridable
def backward(builder: Builder, call: Call, g: Buffer, x: Buffer, *vectors: Buffer, prologue: Prologue) -> list[Buffer]:
    return _run(builder, call, [g, x], vectors)
