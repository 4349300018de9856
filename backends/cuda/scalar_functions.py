"""Lowerings of the functions of single numbers, and of their bits, that the CPU leaves to NumPy."""

import math

import numpy

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.launch import Launch, c_type
from glueball.backends.dtypes import BOOL, FLOAT64, INT32, UINT8, computing
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.expressions import Expression, apply, lowering
from glueball.pyx.dispatch import Call

# Where the power series ends and the asymptotic one starts, and the number of terms in each, as on the CPU.
_BESSEL_SERIES = (25, 40, 20)


@lowering
def sinc(call: Call, x: Expression) -> Expression:
    dtype = computing(call.outputs[0].dtype)
    angle = x.astype(dtype) * math.pi
    angle = apply("where", angle.astype(BOOL), angle, float(numpy.finfo(dtype).eps))
    return apply("sin", angle) / angle


def bessel(builder: Builder, call: Call, x: Buffer) -> Buffer:
    out = builder.new(x.shape, FLOAT64)
    kernel = Launch("scalar_functions.cuh", "bessel", x.size, x.size, call.attrs, *_BESSEL_SERIES)
    builder.run(kernel, [pointwise.dense(builder, x, dtype=FLOAT64)], [out])
    return pointwise.cast(builder, out, call.outputs[0].dtype)


def frexp(builder: Builder, call: Call, x: Buffer) -> list[Buffer]:
    x = pointwise.dense(builder, x, dtype=call.outputs[0].dtype)
    outputs = [builder.new(x.shape, dtype) for dtype in (x.dtype, INT32)]
    builder.run(Launch("scalar_functions.cuh", f"split_exponent<{c_type(x.dtype)}>", x.size, x.size), [x], outputs)
    return outputs


def _repacked(function: str, builder: Builder, call: Call, x: Buffer) -> Buffer:
    (axis, size, bitorder), out = call.attrs, builder.new(call.outputs[0].shape, UINT8)
    numbers = (out.size, x.shape[axis], size, math.prod(x.shape[axis + 1 :]), bitorder == "big")
    builder.run(Launch("bits.cuh", function, out.size, *numbers), [x], [out])
    return out


def packbits(builder: Builder, call: Call, x: Buffer) -> Buffer:
    return _repacked("pack_bits", builder, call, pointwise.dense(builder, x, dtype=BOOL))


def unpackbits(builder: Builder, call: Call, x: Buffer) -> Buffer:
    return _repacked("unpack_bits", builder, call, pointwise.dense(builder, x))
