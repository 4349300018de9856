"""Fourier transforms on cuFFT."""

from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda import runtime
from glueball.backends.dtypes import FLOAT64, complex_dtype, computing, is_inexact, real_dtype
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import inverse_order, moved_last
from glueball.pyx.dispatch import Call


def transform(builder: Builder, call: Call, x: Buffer) -> Buffer:
    """CuPy gets rows that are already cropped or padded, in the dtype that NumPy would work in."""
    kind, points, axis, norm = call.attrs
    output, order = call.outputs[0], moved_last(axis, x.ndim)
    rows, dtype = x.transposed(order), computing(x.dtype) if is_inexact(x.dtype) else FLOAT64
    size = points // 2 + 1 if kind == "irfft" else points
    fitted = builder.new((*rows.shape[:-1], size), dtype if kind == "rfft" else complex_dtype(dtype))
    count = min(size, rows.shape[-1])
    pointwise.copy(builder, fitted.sliced(-1, 0, count), rows.sliced(-1, 0, count))
    pointwise.fill(builder, fitted.sliced(-1, count, size - count), 0)
    if kind == "irfft":  # NumPy ignores the imaginary parts of the terms without a mirror image; cuFFT need not
        for place in [0] if points % 2 else [0, size - 1]:
            term = fitted.sliced(-1, place, 1)
            pointwise.copy(builder, term, pointwise.copy(builder, builder.new(term.shape, real_dtype(dtype)), term))

    def fill(values: Any, out: Any) -> None:
        out[...] = getattr(runtime.cupy().fft, kind)(values, points, -1, norm)

    result = builder.new(tuple(output.shape[each] for each in order), output.dtype)
    builder.run_function(fill, [fitted], [result])
    return result.transposed(inverse_order(order))
