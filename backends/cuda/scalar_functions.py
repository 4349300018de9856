"""Lowerings of the functions of single numbers, and of their bits, that the CPU leaves to NumPy."""

import math

import numpy

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.launch import Launch, c_type
from glueball.backends.dtypes import BOOL, FLOAT64, INT32, UINT8, computing
from glueball.backends.lowering import pointwise
from glueball.pyx.dispatch import Call


def sinc(builder: Builder, call: Call, x: Buffer) -> Buffer:
    dtype, writer = computing(call.outputs[0].dtype), pointwise.PointwiseWriter(builder, x.shape)
    angle = writer.apply("multiply", [writer.cast(writer.load(x), dtype), writer.number(math.pi, dtype)], dtype)
    tiny = writer.number(float(numpy.finfo(dtype).eps), dtype)
    angle = writer.apply("where", [writer.cast(angle, BOOL), angle, tiny], dtype)
    ratio = writer.apply("divide", [writer.apply("sin", [angle], dtype), angle], dtype)
    return writer.finish([writer.cast(ratio, call.outputs[0].dtype)])[0]


def bessel(expansions: tuple[float, int, int], builder: Builder, call: Call, x: Buffer) -> Buffer:
    """`expansions` are where the two meet, and the number of terms in each."""
    out, kernel = (
        builder.new(x.shape, FLOAT64),
        Launch("scalar_functions.cuh", "bessel", x.size, x.size, call.attrs, *expansions),
    )
    builder.run(kernel, [pointwise.dense(builder, x, dtype=FLOAT64)], [out])
    return pointwise.cast(builder, out, call.outputs[0].dtype)


def frexp(builder: Builder, call: Call, x: Buffer) -> list[Buffer]:
    x = pointwise.dense(builder, x, dtype=call.outputs[0].dtype)
    outputs = [builder.new(x.shape, dtype) for dtype in (x.dtype, INT32)]
    builder.run(Launch("scalar_functions.cuh", f"split_exponent<{c_type(x.dtype)}>", x.size, x.size), [x], outputs)
    return outputs


def _repacked(function: str, builder: Builder, call: Call, x: Buffer) -> Buffer:
    (axis, length, bitorder), out = call.attrs, builder.new(call.outputs[0].shape, UINT8)
    numbers = (out.size, x.shape[axis], length, math.prod(x.shape[axis + 1 :]), bitorder == "big")
    builder.run(Launch("bits.cuh", function, out.size, *numbers), [x], [out])
    return out


def packbits(builder: Builder, call: Call, x: Buffer) -> Buffer:
    return _repacked("pack_bits", builder, call, pointwise.dense(builder, x, dtype=BOOL))


def unpackbits(builder: Builder, call: Call, x: Buffer) -> Buffer:
    return _repacked("unpack_bits", builder, call, pointwise.dense(builder, x))
