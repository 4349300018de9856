"""Lowerings of running sums and products, and of sliding products. All work in 64 bits."""

import math

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.launch import BLOCK, Launch, c_type, power_of_two
from glueball.backends.dtypes import FLOAT64, UINT64, is_inexact, promote
from glueball.backends.lowering import pointwise
from glueball.pyx.dispatch import Call

_HEADERS = "reduction.cuh running.cuh"
_SHORTEST_CHUNK = 64
_ROWS_THAT_FILL_A_GPU = 1 << 15


def widened(builder: Builder, x: Buffer) -> Buffer:
    """Dense, and in the dtype that the accumulations of reduction.cuh have for it."""
    return pointwise.dense(builder, x, dtype=promote([x.dtype, FLOAT64]) if is_inexact(x.dtype) else UINT64)


def _rows(x: Buffer, axis: int) -> tuple[int, int, int]:
    """Their number, their size and their stride."""
    return x.size // x.shape[axis], x.shape[axis], math.prod(x.shape[axis + 1 :])


def in_order(builder: Builder, x: Buffer, axis: int, chunk: int | None = None, *, multiplies: bool = False) -> Buffer:
    """The running results of each row, or of each chunk of it, from one thread."""
    rows, size, inner = _rows(x, axis)
    x = widened(builder, x)
    chunk = chunk or size
    function = f"run_in_chunks<{c_type(x.dtype)}, {int(multiplies)}>"
    kernel = Launch(_HEADERS, function, rows * -(-size // chunk), rows, size, inner, chunk)
    return builder.compute(kernel, [x], x.shape, x.dtype)


def cumsum(builder: Builder, call: Call, x: Buffer) -> Buffer:
    rows, size, inner = _rows(x, call.attrs.axis)
    chunk = size if rows >= _ROWS_THAT_FILL_A_GPU else max(math.isqrt(size), _SHORTEST_CHUNK)
    sums = in_order(builder, x, call.attrs.axis, chunk)
    if chunk < size:
        for function, threads in (("carry_to_ends", rows), ("carry_to_rest", x.size)):
            kernel = Launch(_HEADERS, f"{function}<{c_type(sums.dtype)}>", threads, rows, size, inner, chunk)
            builder.run(kernel, [], [sums])
    return pointwise.cast(builder, sums, call.attrs.dtype)


def cumprod(builder: Builder, call: Call, x: Buffer) -> Buffer:
    """Not in chunks, whose own products could overflow where the running one does not."""
    return pointwise.cast(builder, in_order(builder, x, call.attrs.axis, multiplies=True), call.attrs.dtype)


def recurrence(builder: Builder, call: Call, a: Buffer, b: Buffer) -> Buffer:
    b = widened(builder, b)
    out, rows = builder.new(b.shape, b.dtype), _rows(b, call.attrs)
    kernel = Launch(_HEADERS, f"recur<{c_type(b.dtype)}>", rows[0], *rows)
    builder.run(kernel, [pointwise.dense(builder, a, dtype=b.dtype), b], [out])
    return pointwise.cast(builder, out, call.outputs[0].dtype)


def convolve(builder: Builder, call: Call, a: Buffer, v: Buffer) -> Buffer:
    (result,) = call.outputs
    first = 0 if call.attrs == "full" else v.size - 1
    a, v = (widened(builder, pointwise.cast(builder, x, result.dtype)) for x in (a, v))
    out, team = builder.new(result.shape, a.dtype), power_of_two(min(a.size, v.size) // _SHORTEST_CHUNK, BLOCK)
    numbers = (out.size, first, a.size, v.size, team)
    builder.run(Launch(_HEADERS, f"convolve<{c_type(a.dtype)}>", out.size * team, *numbers, block=BLOCK), [a, v], [out])
    return pointwise.cast(builder, out, result.dtype)
