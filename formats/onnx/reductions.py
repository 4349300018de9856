"""Converters of reductions, running sums, sorting and softmax."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from glueball.backends.dtypes import FLOAT64, INT64, DType, computing, dtype_kind, is_float
from glueball.formats.onnx.writer import CONVERTERS, Tensor, Type, UnsupportedError, Writer, converts
from glueball.nd.ops.reductions.basic import Reduce
from glueball.nd.ops.sorting import Sort

_EXACT_IN_FLOAT64 = 2**53
_MOST_TERMS_IN_FLOAT32 = 4096


def summing(dtype: DType, sizes: Sequence[Any]) -> DType:
    """The float to add over axes of these sizes in. onnxruntime adds in a row: in float32, 2**20 terms are 1% off."""
    is_short = all(type(size) is int for size in sizes) and math.prod(sizes) <= _MOST_TERMS_IN_FLOAT32
    return computing(dtype) if is_short else FLOAT64


def _integer_sum(w: Writer, x: str, axes: Sequence[int]) -> str:
    """With the axes kept. onnxruntime's `ReduceSum` adds integers in float64, and its `CumSum` does not."""
    for axis in axes:
        padded = w("Pad", x, w.constant([1, 0]), "", w.constant([axis]))  # so that an empty axis has a last element
        x = w("Gather", w("CumSum", padded, w.constant(axis)), w.constant([-1]), axis=axis)
    return x


def _accumulate(kind: str, w: Writer, how: Reduce, out: Type, x: Tensor) -> str:
    if not how.axes:
        return w.cast(x, out.dtype)
    axes, keepdims = w.constant(how.axes), int(how.keepdims)
    if is_float(out.dtype):
        is_product = kind == "ReduceProd"
        dtype = computing(out.dtype) if is_product else summing(out.dtype, [x.shape[axis] for axis in how.axes])
        return w.cast(w(kind, w.cast(x, dtype), axes, keepdims=keepdims), out.dtype)
    wide = w.cast(w.cast(x, out.dtype), INT64)
    if kind == "ReduceSum" and x.dtype.itemsize > 2:
        sums = _integer_sum(w, wide, how.axes)
        return w.cast(sums if keepdims else w("Squeeze", sums, axes), out.dtype)
    result = w(kind, wide, axes, keepdims=keepdims)
    if kind == "ReduceProd":
        is_exact = w("Less", w("Abs", w.cast(result, FLOAT64)), w.constant(_EXACT_IN_FLOAT64, FLOAT64))
        (result,) = w.require(is_exact, "prod: onnxruntime rounds a product of integers from 2**53 up", result)
    return w.cast(result, out.dtype)


@converts("mean")
def _mean(w: Writer, how: Reduce, out: Type, x: Tensor) -> str:
    if not how.axes:
        return w.cast(x, out.dtype)
    sizes = [x.shape[axis] for axis in how.axes]
    dtype = summing(out.dtype, sizes) if dtype_kind(x.dtype) == dtype_kind(out.dtype) == "f" else FLOAT64
    terms, axes, keepdims = w.cast(x, dtype), w.constant(how.axes), int(how.keepdims)
    if all(type(size) is int and size > 0 for size in sizes):
        return w.cast(w("ReduceMean", terms, axes, keepdims=keepdims), out.dtype)
    # onnxruntime's mean of nothing is 0, not NaN.
    count = w("ReduceProd", w("Gather", w("Shape", x), axes), keepdims=0)
    return w.cast(w("Div", w("ReduceSum", terms, axes, keepdims=keepdims), w.cast(count, dtype)), out.dtype)


def _extreme(kind: str, w: Writer, how: Reduce, out: Type, x: Tensor) -> str:
    if not how.axes:
        return w.cast(x, out.dtype)
    axes, keepdims = w.constant(how.axes), int(how.keepdims)
    result = w(kind, x, axes, keepdims=keepdims)
    if is_float(x.dtype):  # ONNX does not say that a NaN wins
        has_nan = w("ReduceMax", w("IsNaN", x), axes, keepdims=keepdims)
        result = w("Where", has_nan, w.constant(math.nan, x.dtype), result)
    return w.cast(result, out.dtype)


def _locate(kind: str, w: Writer, how: Reduce, out: Type, x: Tensor) -> str:
    is_flat = len(how.axes) != 1
    values, axis, keepdims = (w.flat(x), 0, 1) if is_flat else (x, how.axes[0], int(how.keepdims))
    result = w(kind, values, axis=axis, keepdims=keepdims)
    if is_float(x.dtype):  # the first NaN wins
        is_nan = w("IsNaN", values)
        has_nan = w("ReduceMax", is_nan, w.constant([axis]), keepdims=keepdims)
        result = w("Where", has_nan, w("ArgMax", is_nan, axis=axis, keepdims=keepdims), result)
    return w.reshaped(result, out.shape) if is_flat else result


def _sort(output: int, w: Writer, how: Sort, out: Type, x: Tensor) -> str:
    results = w.several("TopK", 2, x, w.vector([w.size(x, how.axis)]), axis=how.axis, largest=int(how.descending))
    return w.cast(results[output], out.dtype)


@converts("log_softmax")
def _log_softmax(w: Writer, axis: int, out: Type, x: Tensor) -> str:
    if x.dtype != FLOAT64:
        return w("LogSoftmax", x, axis=axis)
    # For float64, onnxruntime's own gives numbers in a row that has a NaN.
    axes = w.constant([axis])
    shifted = w("Sub", x, w("ReduceMax", x, axes))
    return w("Sub", shifted, w("Log", w("ReduceSum", w("Exp", shifted), axes)))


CONVERTERS.update(
    sum=functools.partial(_accumulate, "ReduceSum"),
    prod=functools.partial(_accumulate, "ReduceProd"),
    max=functools.partial(_extreme, "ReduceMax"),
    min=functools.partial(_extreme, "ReduceMin"),
    argmax=functools.partial(_locate, "ArgMax"),
    argmin=functools.partial(_locate, "ArgMin"),
    sort=functools.partial(_sort, 0),
    argsort=functools.partial(_sort, 1),
    softmax=lambda w, axis, out, x: w("Softmax", x, axis=axis),
)


@converts("norm")
def _norm(w: Writer, axes: tuple[int, ...], out: Type, x: Tensor) -> str:
    if x.dtype == FLOAT64:
        raise UnsupportedError("of float64 could overflow there; cast to float32, or write out the root of the sum")
    wide = w.cast(x, FLOAT64)  # where no square overflows or underflows
    total = w("ReduceSum", w("Mul", wide, wide), w.vector(axes), keepdims=0, noop_with_empty_axes=1)
    return w.cast(w("Sqrt", total), out.dtype)


@converts("cumsum")
def _cumsum(w: Writer, scan: Any, out: Type, x: Tensor) -> str:
    dtype = summing(out.dtype, [x.shape[scan.axis]]) if is_float(out.dtype) else out.dtype
    return w.cast(w("CumSum", w.cast(w.cast(x, out.dtype), dtype), w.constant(scan.axis)), out.dtype)


@converts("softmax_cross_entropy")
def _cross_entropy(w: Writer, axis: int, out: Type, x: Tensor, labels: Tensor) -> str:
    places = w.unsqueezed(w.cast(labels, INT64), [axis])
    picked = w("GatherElements", _log_softmax(w, axis, out, x), places, axis=axis)
    return w("Neg", w("Squeeze", picked, w.constant([axis])))
