"""Softmax, its logarithm, and cross-entropy."""

import math
from collections.abc import Callable
from typing import Any

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    as_dtype,
    computing,
    is_16_bit_float,
    is_float,
    promote,
)
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import Spec, broadcasts_to, moved_last, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays, number_like
from glueball.nd.core.autocast import widened_if_mixed
from glueball.nd.core.modes import is_recording
from glueball.nd.core.operator import Constant, Gradient, Kind, Operator
from glueball.nd.core.views import expand_dims
from glueball.nd.ops.indexing.selecting import as_mask
from glueball.nd.ops.manipulation.axes import with_rank
from glueball.nd.ops.nn.fused import runs_fused
from glueball.nd.ops.nn.sequences import as_lengths, given_lengths, is_before
from glueball.nd.ops.primitives.checks import common_float
from glueball.nd.ops.primitives.elementwise import exp, where
from glueball.nd.ops.primitives.variants import variant
from glueball.pyx import kernels
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation


def _row_operator(name: str, mode: str, inputs: str, gradient: Gradient) -> Operator:
    """An operator on the softmax kernel. Its attribute is the axis of the classes."""

    def infer(axis: int, x: ndarray, *per_row: ndarray) -> Spec:
        rows = x.shape[:axis] + x.shape[axis + 1 :]
        if per_row and x.shape[axis] == 0:
            raise ValueError(f"{name}: logits of shape {x.shape} have no classes along axis {axis}")
        dtype = common_float(name, input=x)
        return Spec(rows, computing(dtype)) if mode == "cross_entropy" else Spec(x.shape, dtype)

    def lower(builder: Builder, call: Call, x: Buffer, *per_row: Buffer) -> Buffer:
        dtype, classes, order = computing(x.dtype), x.shape[call.attrs], moved_last(call.attrs, x.ndim)
        extras = [
            pointwise.dense(builder, v, None, wanted) for v, wanted in zip(per_row, (FLOAT64, dtype), strict=False)
        ]
        out = builder.new(call.outputs[0].shape, dtype, None if mode == "cross_entropy" else order)
        kernel = builder.kernels.Softmax(mode, dtype, x.size // classes, classes)
        builder.run(kernel, [pointwise.widen(builder, x, order), *extras], [out])
        return pointwise.cast(builder, out, call.outputs[0].dtype)

    op = Operator(name, Kind.OPAQUE, inputs=inputs, infer=infer, lowering=lower, gradient=gradient)
    op.may_fail = mode == "cross_entropy"
    return op


def _with_fused_gradient(name: str, composed: Callable[[ndarray, ndarray, int], ndarray]) -> Operator:
    """A back end that fuses "softmax_gradient" has a lowering of its own for the gradient."""
    fused = _row_operator(f"{name}_gradient", f"{name}_backward", "y out", None)

    def gradient(g: ndarray, out: ndarray, call: Call) -> ndarray:
        if is_recording() or not runs_fused("softmax_gradient", out):
            return composed(g, out, call.attrs)
        return fused(g, out, attrs=call.attrs)

    return _row_operator(name, name, "x", (gradient,))


SOFTMAX = _with_fused_gradient("softmax", lambda g, out, axis: out * (g - (g * out).sum(axis, keepdims=True)))
LOG_SOFTMAX = _with_fused_gradient("log_softmax", lambda g, out, axis: g - exp(out) * g.sum(axis, keepdims=True))


def _gradient_for_logits(g: ndarray, x: ndarray, y: ndarray, call: Call) -> ndarray:
    probabilities = SOFTMAX(x, attrs=call.attrs)
    return probabilities * expand_dims(y, call.attrs) * (g - (g * probabilities).sum(call.attrs, keepdims=True))


def _gradient_for_cotangent(g: ndarray, x: ndarray, labels: ndarray, call: Call) -> ndarray:
    return (g * SOFTMAX(x, attrs=call.attrs)).sum(call.attrs) - labelled_scores(g, labels, call.attrs)


CROSS_ENTROPY_GRADIENT = _row_operator(
    "softmax_cross_entropy_gradient",
    "cross_entropy_backward",
    "x labels y",
    (_gradient_for_logits, Constant.ZERO, _gradient_for_cotangent),
)
CROSS_ENTROPY = _row_operator(
    "softmax_cross_entropy",
    "cross_entropy",
    "x labels",
    (lambda g, x, labels, call: CROSS_ENTROPY_GRADIENT(x, labels, g, attrs=call.attrs), Constant.ZERO),
)


def _normalise(
    op: Operator, data: ndarray, mask: ndarray | None, axis: int, temperature: float | None, dtype: DTypeLike | None
) -> ndarray:
    if isinstance(temperature, int | float) and temperature == 0:
        raise ValueError(f"{op.name}: the temperature cannot be 0; use argmax to pick the largest logit")
    if temperature is not None and dtype is None and is_16_bit_float(data.dtype):
        return _normalise(op, data.astype(FLOAT32), mask, axis, temperature, data.dtype)  # the quotient may not fit
    if dtype is not None:
        wanted = as_dtype(dtype)
        if not is_float(wanted):
            raise TypeError(f"{op.name}: the dtype must be floating point, not {wanted}")
        wide = data.astype(promote([data.dtype, wanted]), copy=False)
        return _normalise(op, wide, mask, axis, temperature, None).astype(wanted, copy=False)
    logits = data if temperature is None else data / temperature
    axis = one_axis(op.name, axis, data.ndim)
    if mask is None:
        return op(logits, attrs=axis)
    # A row with nothing left gets finite logits, so that neither its result nor its gradient passes through NaN.
    filler = where(mask.any(axis, keepdims=True), number_like(-math.inf, logits), 0)
    return where(mask, op(where(mask, logits, filler), attrs=axis), 0 if op is SOFTMAX else -math.inf)


def _up_to_length(
    op: Operator,
    data: ArrayLike,
    length: ArrayLike | None = None,
    axis: int = -1,
    temperature: float | None = None,
    use_length: bool = False,
    dtype: DTypeLike | None = None,
) -> ndarray:
    data, mask = as_array(data), None
    if isinstance(length, int) and not use_length:
        raise TypeError(f"{op.name}: got {length} as the lengths; for the axis, write axis={length}")
    if (length := given_lengths(op.name, length, "use_length", use_length)) is not None:
        common_float(op.name, input=data)
        axis = one_axis(op.name, axis, data.ndim)
        lengths = as_lengths(op.name, length, data.shape[:axis] + data.shape[axis + 1 :], data)
        mask = is_before(expand_dims(lengths, axis), data.shape[axis], axis)
    return _normalise(op, data, mask, axis, temperature, dtype)


softmax = variant(
    _up_to_length,
    SOFTMAX,
    "`exp(data / temperature)`, scaled to sum to 1 along an axis.\n\n"
    "With `use_length`, only the first `length` elements of each row take part, and the others give 0.",
)


@operation
def log_softmax(
    data: ArrayLike,
    axis: int = -1,
    length: ArrayLike | None = None,
    temperature: float | None = None,
    use_length: bool = False,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """The logarithm of `softmax`, finite even where that underflows."""
    return _up_to_length(LOG_SOFTMAX, widened_if_mixed(data), length, axis, temperature, use_length, dtype)


def _masked(op: Operator, data: ArrayLike, mask: ArrayLike, axis: int, temperature: float | None) -> ndarray:
    data, mask = as_arrays(data, mask)
    common_float(f"masked_{op.name}", input=data)
    if not broadcasts_to(mask.shape, data.shape):
        raise ValueError(f"masked_{op.name}: a mask of shape {mask.shape} does not broadcast to shape {data.shape}")
    is_idle = isinstance(temperature, int | float) and temperature == 1
    return _normalise(op, data, with_rank(as_mask(mask), data.ndim), axis, None if is_idle else temperature, None)


@operation
def masked_softmax(
    data: ArrayLike, mask: ArrayLike, axis: int = -1, temperature: float | None = 1.0, normalize: bool = True
) -> ndarray:
    """The softmax of the elements where `mask` is true, and 0 elsewhere, also in a row that is all masked.

    The row's maximum is always subtracted first, so `normalize` changes nothing.
    """
    return _masked(SOFTMAX, data, mask, axis, temperature)


@operation
def masked_log_softmax(
    data: ArrayLike, mask: ArrayLike, axis: int = -1, temperature: float | None = 1.0, normalize: bool = True
) -> ndarray:
    """The logarithm of `masked_softmax`: minus infinity where `mask` is false."""
    return _masked(LOG_SOFTMAX, data, mask, axis, temperature)


def labels_for(logits: ndarray, labels: ndarray, axis: int) -> ndarray:
    before, after = logits.shape[:axis], logits.shape[axis + 1 :]
    if labels.shape not in (before + after, (*before, 1, *after)):
        raise ValueError(
            f"softmax_cross_entropy: logits of shape {logits.shape} with the classes along axis {axis} need labels "
            f"of shape {before + after}, not {labels.shape}; for one-hot labels pass sparse_label=False to the loss"
        )
    return labels if labels.ndim < logits.ndim else labels.squeeze(axis)


@operation
def cross_entropy(scores: ArrayLike, labels: ArrayLike, axis: int) -> ndarray:
    """`wide_cross_entropy` in the dtype of the scores. Stored graphs call it."""
    scores = as_array(scores)
    return wide_cross_entropy(scores, labels, axis).astype(scores.dtype, copy=False)


@operation
def wide_cross_entropy(scores: ArrayLike, labels: ArrayLike, axis: int) -> ndarray:
    """Minus the log-softmax of each row's labelled class, in at least float32. The class axis is dropped."""
    scores, labels = as_arrays(scores, labels)
    axis = one_axis("softmax_cross_entropy", axis, scores.ndim)
    return CROSS_ENTROPY(scores, labels_for(scores, labels, axis), attrs=axis)


def _label_mask(labels: NDArray[Any], mask: NDArray[Any]) -> None:
    numpy.equal(labels[..., None], numpy.arange(mask.shape[-1]), out=mask)
    unmatched = numpy.flatnonzero(~mask.any(axis=-1))
    if unmatched.size:
        raise kernels.label_error(labels.flat[unmatched[0]], unmatched[0], mask.shape[-1])


def _lower_label_mask(builder: Builder, call: Call, labels: Buffer) -> Buffer:
    mask = builder.new(call.outputs[0].shape, BOOL)
    builder.run_function(_label_mask, [labels], [mask])
    return mask


LABEL_MASK = Operator(
    "label_mask",
    Kind.OPAQUE,
    infer=lambda classes, labels: Spec((*labels.shape, classes), BOOL),
    lowering=_lower_label_mask,
    gradient=Constant.ZERO,
)
LABEL_MASK.may_fail = True


@operation
def labelled_scores(scores: ArrayLike, labels: ArrayLike, axis: int) -> ndarray:
    """The logit of each row's labelled class. The class axis is dropped."""
    scores, labels = as_arrays(scores, labels)
    axis = one_axis("softmax_cross_entropy", axis, scores.ndim)
    mask = LABEL_MASK(labels_for(scores, labels, axis), attrs=scores.shape[axis])
    return where(mask, scores.transpose(moved_last(axis, scores.ndim)), 0).sum(-1)
