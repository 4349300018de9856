"""Converters of reductions, running sums, sorting and softmax."""

import functools
import math
from typing import Any

from glueball.backends.dtypes import BOOL, FLOAT64, INT32, INT64, UINT64, DType, computing
from glueball.formats.onnx.writer import CONVERTERS, Tensor, Type, UnsupportedError, Writer, converts
from glueball.nd.ops.reductions.basic import Reduce
from glueball.nd.ops.sorting import Sort


def _wide(dtype: DType, compares: bool = True) -> DType:
    """One that runtimes reduce. Sums and products wrap around alike with and without a sign."""
    if dtype.kind == "f":
        return computing(dtype)
    return dtype if dtype == UINT64 and compares else INT64


def _reduce(kind: str, w: Writer, how: Reduce, out: Type, x: Tensor) -> str:
    if not how.axes:
        return w.cast(x, out.dtype)
    is_mean, is_extreme = kind == "ReduceMean", kind in ("ReduceMax", "ReduceMin")
    dtype = FLOAT64 if is_mean and (x.dtype.kind != "f" or out.dtype.kind != "f") else _wide(out.dtype, is_extreme)
    axes, keepdims = w.constant(how.axes), int(how.keepdims)
    result = w(kind, w.cast(x, dtype), axes, keepdims=keepdims)
    if is_extreme and dtype.kind == "f":  # ONNX does not say that a NaN wins
        has_nan = w.cast(w("ReduceMax", w.cast(w("IsNaN", x), INT32), axes, keepdims=keepdims), BOOL)
        result = w("Where", has_nan, w.constant(math.nan, dtype), result)
    return w.cast(result, out.dtype, dtype)


def _locate(kind: str, w: Writer, how: Reduce, out: Type, x: Tensor) -> str:
    wide = w.cast(x, _wide(x.dtype))
    if len(how.axes) == 1:
        return w(kind, wide, axis=how.axes[0], keepdims=int(how.keepdims))
    return w.reshaped(w(kind, w.flat(wide)), out.shape)


def _sort(output: int, w: Writer, how: Sort, out: Type, x: Tensor) -> str:
    count, dtype = w.vector([w.size(x, how.axis)]), _wide(x.dtype)
    results = w.several("TopK", 2, w.cast(x, dtype), count, axis=how.axis, largest=int(how.descending))
    return w.cast(results[output], out.dtype, INT64 if output else dtype)


CONVERTERS.update(
    {name: functools.partial(_reduce, f"Reduce{name.title()}") for name in ("sum", "mean", "prod", "max", "min")},
    argmax=functools.partial(_locate, "ArgMax"),
    argmin=functools.partial(_locate, "ArgMin"),
    sort=functools.partial(_sort, 0),
    argsort=functools.partial(_sort, 1),
    softmax=lambda w, axis, out, x: w("Softmax", x, axis=axis),
    log_softmax=lambda w, axis, out, x: w("LogSoftmax", x, axis=axis),
)


@converts("norm")
def _norm(w: Writer, axes: tuple[int, ...], out: Type, x: Tensor) -> str:
    if x.dtype == FLOAT64:
        raise UnsupportedError("of float64 could overflow there; cast to float32, or write out the root of the sum")
    wide = w.cast(x, FLOAT64)  # where no square overflows or underflows
    total = w("ReduceSum", w("Mul", wide, wide), w.vector(axes), keepdims=0, noop_with_empty_axes=1)
    return w.cast(w("Sqrt", total), out.dtype, FLOAT64)


@converts("cumsum")
def _cumsum(w: Writer, scan: Any, out: Type, x: Tensor) -> str:
    dtype = _wide(out.dtype, compares=False)
    return w.cast(w("CumSum", w.cast(w.cast(x, out.dtype), dtype, out.dtype), w.constant(scan.axis)), out.dtype, dtype)


@converts("softmax_cross_entropy")
def _cross_entropy(w: Writer, axis: int, out: Type, x: Tensor, labels: Tensor) -> str:
    picked = w("GatherElements", w("LogSoftmax", x, axis=axis), w.unsqueezed(w.cast(labels, INT64), [axis]), axis=axis)
    return w("Neg", w("Squeeze", picked, w.constant([axis])))
