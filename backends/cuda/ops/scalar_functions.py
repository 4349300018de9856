"""Lowerings of the functions of single numbers, and of their bits, that the CPU leaves to NumPy."""

import math

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.launch import Launch, c_type
from glueball.backends.dtypes import BOOL, FLOAT64, INT32, UINT8, computing, finfo
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.expressions import Expression, apply, lowering
from glueball.pyx.dispatch import Call

# Where the power series ends and the asymptotic one starts, and the number of terms in each, as on the CPU.
_BESSEL_SERIES = (25, 40, 20)


@lowering
def sinc(call: Call, x: Expression) -> Expression:
    dtype = computing(call.outputs[0].dtype)
    angle = x.astype(dtype) * math.pi
    angle = apply("where", angle.astype(BOOL), angle, float(finfo(dtype).eps))
    return apply("sin", angle) / angle


def bessel(builder: Builder, call: Call, x: Buffer) -> Buffer:
    kernel = Launch("scalar_functions.cuh", "bessel", x.size, x.size, call.attrs, *_BESSEL_SERIES)
    out = builder.compute(kernel, [pointwise.dense(builder, x, dtype=FLOAT64)], x.shape, FLOAT64)
    return pointwise.cast(builder, out, call.outputs[0].dtype)


def frexp(builder: Builder, call: Call, x: Buffer) -> list[Buffer]:
    x = pointwise.dense(builder, x, dtype=call.outputs[0].dtype)
    outputs = [builder.new(x.shape, dtype) for dtype in (x.dtype, INT32)]
    builder.run(Launch("scalar_functions.cuh", f"split_exponent<{c_type(x.dtype)}>", x.size, x.size), [x], outputs)
    return outputs


def repack_bits(builder: Builder, call: Call, x: Buffer) -> Buffer:
    function, dtype = ("pack_bits", BOOL) if call.op.name == "packbits" else ("unpack_bits", UINT8)
    (axis, size, bitorder), (out,) = call.attrs, call.outputs
    numbers = (out.size, x.shape[axis], size, math.prod(x.shape[axis + 1 :]), bitorder == "big")
    kernel = Launch("bits.cuh", function, out.size, *numbers)
    return builder.compute(kernel, [pointwise.dense(builder, x, dtype=dtype)], out.shape, UINT8)
