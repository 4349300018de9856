"""The basic reductions: sums, products, means, variances, extrema, truth and counts."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy
from numpy.typing import DTypeLike

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    UINT64,
    DType,
    as_dtype,
    computing,
    dtype_kind,
    floating,
    is_float,
    is_inexact,
    promote,
    real_dtype,
)
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.reduction import reduce, rounded
from glueball.backends.shapes import Ints, Shape, Spec, broadcasts_to, distinct_axes, inverse_order, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.autocast import widened_if_mixed
from glueball.nd.core.operator import Constant, Kind, Operator, Rule
from glueball.nd.core.views import broadcast_to
from glueball.nd.core.writes import into
from glueball.nd.ops.manipulation.joining import concatenate
from glueball.nd.ops.math.complex_numbers import imag, real
from glueball.nd.ops.primitives.elementwise import (
    WHERE,
    isnan,
    maximum,
    minimum,
    sqrt,
    square,
)
from glueball.nd.ops.primitives.filling import full, ones_like
from glueball.nd.ops.primitives.variants import variant
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation


class Reduce(NamedTuple):
    axes: Shape
    keepdims: bool
    dtype: DType

    def reduced_size(self, shape: Shape) -> int:
        return math.prod(shape[axis] for axis in self.axes)


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes)


def as_rows(a: ndarray, axes: Shape) -> ndarray:
    """A matrix with a row for each result of reducing `axes`."""
    kept = [axis for axis in range(a.ndim) if axis not in axes]
    return a.transpose([*kept, *axes]).reshape([math.prod(a.shape[axis] for axis in part) for part in (kept, axes)])


def _reduction(name: str, gradient: Rule | Constant, lowering: Callable[..., Buffer] | None = None) -> Operator:
    def infer(attrs: Reduce, x: ndarray) -> Spec:
        if name not in ("sum", "prod", "mean") and attrs.reduced_size(x.shape) == 0:
            raise ValueError(f"{name}: there is nothing to choose from along the axes {attrs.axes} of shape {x.shape}")
        return Spec(reduced_shape(x.shape, attrs.axes, attrs.keepdims), attrs.dtype)

    def lower(builder: Builder, call: Call, x: Buffer) -> Buffer:
        result = reduce(builder, name, x, call.attrs.axes) if lowering is None else lowering(builder, call, x)
        return rounded(builder, result, call.attrs.dtype).reshaped(call.outputs[0].shape)

    return Operator(name, Kind.REDUCTION, infer=infer, lowering=lower, gradient=(gradient,))


def _lower_mean(builder: Builder, call: Call, x: Buffer) -> Buffer:
    """Divides before rounding, so that a sum too large for the dtype does no harm."""
    wide = promote([x.dtype, FLOAT64])
    total = reduce(builder, "sum", x if x.dtype.itemsize < 8 else pointwise.cast(builder, x, wide), call.attrs.axes)
    writer = pointwise.PointwiseWriter(builder, total.shape)
    operands = [writer.cast(writer.load(total), wide), writer.number(call.attrs.reduced_size(x.shape), wide)]
    return writer.finish([writer.cast(writer.apply("divide", operands, wide), call.attrs.dtype)])[0]


def _kept(value: ndarray, call: Call) -> ndarray:
    """A result's shape with the reduced axes back in place, as ones."""
    return value.reshape(reduced_shape(call.inputs[0].shape, call.attrs.axes, keepdims=True))


def _mean_gradient(g: ndarray, call: Call) -> ndarray:
    share = g.astype(computing(g.dtype), copy=False) / call.attrs.reduced_size(call.inputs[0].shape)
    return broadcast_to(_kept(share, call), call.inputs[0].shape)


def _products_of_others(rows: ndarray) -> ndarray:
    """By multiplying halves together. Nothing is divided, so derivatives of any order are right at zeros."""
    size = rows.shape[1]
    if size < 2:
        return ones_like(rows)
    half = size // 2
    left, right, odd = rows[:, :half], rows[:, half : 2 * half], rows[:, 2 * half :]
    outside = _products_of_others(concatenate([left * right, odd], 1) if size % 2 else left * right)
    return concatenate([outside[:, :half] * right, outside[:, :half] * left, outside[:, half:]], 1)


def _prod_gradient(g: ndarray, x: ndarray, call: Call) -> ndarray:
    axes, is_zero = call.attrs.axes, x == 0
    order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    rows = as_rows(x, axes).astype(promote([x.dtype, FLOAT64]), copy=False)  # a product may not fit x's dtype
    others = _products_of_others(rows).reshape([x.shape[axis] for axis in order]).transpose(inverse_order(order))
    is_overflow_times_zero = isnan(others) & (is_zero.sum(axes, keepdims=True) > is_zero)
    return _kept(g, call) * WHERE(is_overflow_times_zero, 0, others)


def _extreme_gradient(g: ndarray, x: ndarray, out: ndarray, call: Call) -> ndarray:
    """Ties share the gradient equally."""
    chosen = (x == _kept(out, call)) | isnan(x)
    whole = _kept(g, call).astype(computing(g.dtype), copy=False)  # float16 cannot hold every count
    return WHERE(chosen, whole / chosen.sum(call.attrs.axes, keepdims=True), 0)


SUM = _reduction("sum", lambda g, call: broadcast_to(_kept(g, call), call.inputs[0].shape))
MEAN = _reduction("mean", _mean_gradient, _lower_mean)
PROD = _reduction("prod", _prod_gradient)
MAX = _reduction("max", _extreme_gradient)
MIN = _reduction("min", _extreme_gradient)
ARGMAX = _reduction("argmax", Constant.ZERO)
ARGMIN = _reduction("argmin", Constant.ZERO)
SUM.streams = MEAN.streams = PROD.streams = MAX.streams = MIN.streams = True


def reduced_axes(name: str, a: ndarray, axis: Ints | None) -> Shape:
    return tuple(range(a.ndim)) if axis is None else tuple(sorted(distinct_axes(name, axis, a.ndim)))


def _reduce(op: Operator, a: ndarray, axis: Ints | None, keepdims: bool | None, dtype: DType) -> ndarray:
    return op(a, attrs=Reduce(reduced_axes(op.name, a, axis), bool(keepdims), dtype))


def where_mask(name: str, a: ndarray, where: ArrayLike | None) -> ndarray | None:
    """The elements that `where=` lets in, in the shape of `a`; None for all."""
    if where is None or where is True:
        return None
    mask = as_array(where, BOOL, a.device)
    if mask.dtype != BOOL:
        raise TypeError(f"{name}: where must hold bools, not {mask.dtype}; compare it with zero")
    if not broadcasts_to(mask.shape, a.shape):
        raise ValueError(f"{name}: where has shape {mask.shape}, which does not broadcast to {a.shape}")
    return broadcast_to(mask, a.shape)


def _masked(name: str, a: ndarray, where: ArrayLike | None, neutral: bool | float) -> ndarray:
    mask = where_mask(name, a, where)
    return a if mask is None else WHERE(mask, a, neutral)


def _as_initial(name: str, initial: ArrayLike, dtype: DType, a: ndarray) -> ndarray:
    start = as_array(initial, dtype, a.device)
    if start.ndim:
        raise ValueError(f"{name}: initial must be one number, not of shape {start.shape}")
    return start.astype(dtype, copy=False)


def accumulator_dtype(dtype: DType) -> DType:
    """The dtype of a sum or a product."""
    return {"c": dtype, "f": dtype, "u": UINT64}.get(dtype_kind(dtype), INT64)


def dtype_for(out: ndarray | None, a: ndarray, dtype: DTypeLike | None) -> DTypeLike | None:
    """The `dtype=` of a reduction: by default that of `out` if it is more precise, lest the result be rounded first."""
    usual = floating(a.dtype)
    if (
        dtype is None
        and isinstance(out, ndarray)
        and dtype_kind(out.dtype) == dtype_kind(usual)
        and out.itemsize > usual.itemsize
    ):
        return out.dtype
    return dtype


def _accumulate(
    op: Operator,
    a: ArrayLike,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    a = widened_if_mixed(as_array(a)) if dtype is None else as_array(a)
    dtype = dtype_for(out, a, dtype)
    a = _masked(op.name, a, where, neutral=op is PROD)
    wanted = accumulator_dtype(a.dtype) if dtype is None else as_dtype(dtype)
    if dtype is not None and not (dtype_kind(a.dtype) == dtype_kind(wanted) and a.dtype.itemsize <= wanted.itemsize):
        a = a.astype(wanted)
    if initial is None:
        return into(out, _reduce(op, a, axis, keepdims, wanted))
    wide = promote([wanted, FLOAT64]) if is_inexact(wanted) else wanted  # so that it rounds once
    result = _reduce(op, a, axis, keepdims, wide)
    start = _as_initial(op.name, initial, wanted, a)
    return into(out, (result * start if op is PROD else result + start).astype(wanted, copy=False))


sum = variant(
    _accumulate, SUM, "The sum over some axes, by default all. Floats add up in float64, and integers give 64 bits."
)
prod = variant(_accumulate, PROD, "The product over some axes, by default all. Integers give 64 bits.")


def _mean(a: ndarray, axis: Ints | None, keepdims: bool, dtype: DType, mask: ndarray | None) -> ndarray:
    if mask is None:
        return _reduce(MEAN, a, axis, keepdims, dtype)
    axes, wide = reduced_axes("mean", a, axis), promote([a.dtype, FLOAT64])
    total = _reduce(SUM, WHERE(mask, a if is_inexact(a.dtype) else a.astype(wide), 0), axes, keepdims, wide)
    return (total / mask.sum(axes, keepdims=keepdims)).astype(dtype, copy=False)


@operation
def mean(
    a: ArrayLike,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> ndarray:
    """The average over some axes, by default all. Integers give float32."""
    a = as_array(a)
    wanted = as_dtype(dtype_for(out, a, dtype), floating(a.dtype))
    return into(out, _mean(a, axis, keepdims, wanted, where_mask("mean", a, where)))


def _spread(
    name: str,
    a: ArrayLike,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: ndarray | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> ndarray:
    a = as_array(a)
    if correction is not None:
        if ddof != 0:
            raise ValueError(f"{name}: correction is another name for ddof; give only one")
        ddof = correction
    axes = reduced_axes(name, a, axis)
    wanted = as_dtype(dtype_for(out, a, dtype), real_dtype(floating(a.dtype)))
    if a.dtype.kind == "c":
        centre = None if mean is None else as_arrays(a, mean)[1]
        variances = []
        for part in (real, imag):
            part_centre = None if centre is None else part(centre)
            variances.append(_variance(name, part(a), axes, real_dtype(wanted), ddof, keepdims, where, part_centre))
        result = variances[0] + variances[1]
    else:
        result = _variance(name, a, axes, wanted, ddof, keepdims, where, mean)
    if name == "std":
        is_flat = result == 0  # the root's infinite derivative there would make the gradient NaN
        result = WHERE(is_flat, 0, sqrt(WHERE(is_flat, 1, result)))
    return into(out, result.astype(wanted, copy=False))


var = variant(
    _spread,
    "var",
    "The summed squared deviation from the mean, over the count less `ddof` (also spelled `correction`).",
)
std = variant(_spread, "std", "The square root of `var`. Where all the values are equal its gradient is zero.")


def _variance(
    name: str,
    a: ndarray,
    axes: Shape,
    wanted: DType,
    ddof: float,
    keepdims: bool,
    where: ArrayLike | None,
    centre: ArrayLike | None,
) -> ndarray:
    """Of real numbers, before it is rounded to `wanted`."""
    is_double = not is_float(a.dtype) or FLOAT64 in (a.dtype, wanted)  # float32 would round large integers
    a = a.astype(FLOAT64 if is_double else computing(a.dtype), copy=False)
    mask = where_mask(name, a, where)
    deviations = a - (_mean(a, axes, True, a.dtype, mask) if centre is None else centre)
    if deviations.shape != a.shape:
        raise ValueError(f"{name}: the mean must broadcast to {a.shape}, but together they give {deviations.shape}")
    if mask is not None:
        total = _reduce(SUM, square(WHERE(mask, deviations, 0)), axes, keepdims, FLOAT64)
        return total / maximum(mask.sum(axes, FLOAT64, keepdims=keepdims) - ddof, 0)
    variance = mean(square(deviations), axes, keepdims=keepdims)
    if not ddof:
        return variance
    count = math.prod(a.shape[axis] for axis in axes)
    return variance * (count / (count - ddof) if count > ddof else math.inf)


def _limits(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return numpy.iinfo(dtype).min, numpy.iinfo(dtype).max
    return (False, True) if dtype == BOOL else (-math.inf, math.inf)


def _extreme(
    op: Operator,
    a: ArrayLike,
    axis: Ints | None = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    a = as_array(a)
    if initial is None:
        if where_mask(op.name, a, where) is not None:
            raise ValueError(f"{op.name}: where needs initial, the result if it lets nothing in")
        return into(out, _reduce(op, a, axis, keepdims, a.dtype))
    start, axes = _as_initial(op.name, initial, a.dtype, a), reduced_axes(op.name, a, axis)
    lowest, highest = _limits(a.dtype)
    neutral = lowest if op is MAX else highest
    if a.size:
        result = _reduce(op, _masked(op.name, a, where, neutral), axes, keepdims, a.dtype)
    else:
        result = _reduce(SUM, a, axes, keepdims, a.dtype) + full((), neutral, a.dtype, device=a.device)
    return into(out, maximum(result, start) if op is MAX else minimum(result, start))


max = variant(_extreme, MAX, "The largest value over some axes, by default all; NaN if there is one.")
min = variant(_extreme, MIN, "The smallest value over some axes, by default all; NaN if there is one.")


amax, amin = max, min


def _locate(
    op: Operator, a: ArrayLike, axis: int | None = None, out: ndarray | None = None, keepdims: bool = False
) -> ndarray:
    a = as_array(a)
    return into(out, _reduce(op, a, None if axis is None else one_axis(op.name, axis, a.ndim), keepdims, INT64))


argmax = variant(
    _locate, ARGMAX, "The position of the first largest value along an axis, by default in the flattened array."
)
argmin = variant(
    _locate, ARGMIN, "The position of the first smallest value along an axis, by default in the flattened array."
)


def _truth(
    name: str,
    a: ArrayLike,
    axis: Ints | None = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> ndarray:
    """A sum of bools says whether there is a witness: a non-zero element for `any`, or a zero against `all`."""
    a = as_array(a)
    witnesses = _masked(name, a != 0 if name == "any" else a == 0, where, neutral=False)
    is_found = _reduce(SUM, witnesses, reduced_axes(name, a, axis), keepdims, BOOL)
    return into(out, is_found if name == "any" else ~is_found)


any = variant(_truth, "any", "Whether any element is non-zero, over some axes, by default all.")
all = variant(_truth, "all", "Whether every element is non-zero, over some axes, by default all.")


@operation
def count_nonzero(a: ArrayLike, axis: Ints | None = None, *, keepdims: bool = False) -> ndarray:
    """How many elements are not zero, over some axes, by default all."""
    a = as_array(a)
    return (a if a.dtype.kind == "b" else a != 0).sum(reduced_axes("count_nonzero", a, axis), keepdims=keepdims)
