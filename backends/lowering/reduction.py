"""Reductions over any axes, as passes of the (outer, size, inner) kernel."""

import itertools
import math
from collections.abc import Collection

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import COMPLEX128, FLOAT64, INT64, UINT64, DType, computing, dtype_kind
from glueball.backends.interface import overridable
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import inverse_order


def reduce(builder: Builder, reducer: str, x: Buffer, axes: Collection[int]) -> Buffer:
    """Reduce `axes` away. Sums and products come back 64 bits wide; the other reducers need something to reduce."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if x.size == 0:
        result = builder.new(tuple(x.shape[axis] for axis in kept), result_dtype(reducer, x.dtype))
        return pointwise.fill(builder, result, reducer == "prod")
    # Following the layout saves a copy, but a flat position has to count in C order.
    order = tuple(range(x.ndim)) if reducer.startswith("arg") and len(axes) > 1 else x.order
    if reducer.startswith("arg") or (x.is_dense(order) and x.dtype == computing(x.dtype)):
        values = pointwise.widen(builder, x, order)
    else:  # the copy is made a piece at a time, and stays in the cache
        values = builder.streamed = pointwise.copy(builder, builder.new(x.shape, computing(x.dtype), order), x)
    runs = [
        (reduced, math.prod(x.shape[axis] for axis in run))
        for reduced, run in itertools.groupby((a for a in order if x.shape[a] > 1), lambda axis: axis in axes)
    ]
    if not any(reduced for reduced, _ in runs):
        runs.insert(0, (True, 1))
    sizes = [size for _, size in runs]
    for position in reversed(range(len(runs))):
        if runs[position][0]:
            outer, inner = math.prod(sizes[:position]), math.prod(sizes[position + 1 :])
            values = reduce_middle(builder, reducer, values, outer, sizes[position], inner)
            sizes[position] = 1
    stored = [axis for axis in order if axis not in axes]
    return values.reshaped(tuple(x.shape[axis] for axis in stored)).transposed(inverse_order(stored))


@overridable
def rounded(builder: Builder, result: Buffer, dtype: DType) -> Buffer:
    """What `reduce` has just given, in this dtype. Only the rounded values may be used."""
    return pointwise.cast(builder, result, dtype)


def result_dtype(reducer: str, dtype: DType) -> DType:
    if reducer in ("sum", "prod"):
        return {"c": COMPLEX128, "f": FLOAT64, "u": UINT64}.get(dtype_kind(dtype), INT64)
    return INT64 if reducer.startswith("arg") else dtype


@overridable
def reduce_middle(builder: Builder, reducer: str, values: Buffer, outer: int, size: int, inner: int) -> Buffer:
    chunks = 1 if reducer.startswith("arg") else builder.backend.reduction_chunks(outer, size, inner)
    result = builder.new((outer, chunks, inner), result_dtype(reducer, values.dtype))
    kernel = builder.kernels.Reduction(reducer, values.dtype, outer, size, inner, chunks)
    builder.run_reduction(kernel, values, result)
    return result if chunks == 1 else reduce_middle(builder, reducer, result, outer, chunks, inner)
