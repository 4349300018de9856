"""Reductions, running totals and softmax."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy

from glueball.backends.dtypes import is_float
from glueball.formats.from_onnx import library as np
from glueball.formats.from_onnx.shaping import flatten
from glueball.formats.from_onnx.table import Numbers, rule, rules
from glueball.formats.from_onnx.values import Tensor, along, placed, widened


def limits_of(x: Tensor) -> tuple[Any, Any]:
    if x.dtype.kind in "iu":
        return numpy.iinfo(x.dtype).min, numpy.iinfo(x.dtype).max
    return (-math.inf, math.inf) if is_float(x.dtype) else (False, True)


def _largest(x: Tensor, **how: Any) -> Tensor:
    return x.max(**how) if x.size else np.full_like(x.sum(**how), limits_of(x)[0], x.dtype)


def _smallest(x: Tensor, **how: Any) -> Tensor:
    return x.min(**how) if x.size else np.full_like(x.sum(**how), limits_of(x)[1], x.dtype)


def _log_sum_exp(x: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    x = widened(x) if is_float(x.dtype) else x.astype("float64")
    peak = np.stop_gradient(_largest(x, axis=axis, keepdims=True))
    peak = np.where(np.isfinite(peak), peak, 0)
    result = np.log(np.exp(x - peak).sum(axis, keepdims=True)) + peak
    return result if keepdims else result.squeeze(axis)


def _reduce(
    function: Callable[..., Any],
    x: Tensor,
    axes: Numbers | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    chosen = tuple(axes or (() if noop_with_empty_axes else range(x.ndim)))
    return function(x, axis=chosen, keepdims=bool(keepdims)).astype(x.dtype, copy=False)


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "Sum": lambda x, **how: x.sum(**how),
    "Mean": lambda x, **how: (x if is_float(x.dtype) else x.astype("float64")).mean(**how),
    "Prod": lambda x, **how: x.prod(**how),
    "Max": _largest,
    "Min": _smallest,
    "L1": lambda x, **how: abs(x).sum(**how),
    "L2": lambda x, **how: np.sqrt((x * x).sum(**how)),
    "SumSquare": lambda x, **how: (x * x).sum(**how),
    "LogSum": lambda x, **how: np.log(x.sum(**how)),
    "LogSumExp": _log_sum_exp,
}


def _position(
    function: Callable[..., Any], x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - function(np.flip(x, axis), axis, keepdims=bool(keepdims))
    return function(x, axis, keepdims=bool(keepdims))


def _running(
    function: Callable[..., Any], start: int, x: Tensor, axis: Numbers, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    (at,) = axis
    x = np.flip(x, at) if reverse else x
    if exclusive:
        x = np.concatenate([np.full_like(along(x, at, slice(1)), start), along(x, at, slice(-1))], at)
    totals = function(x, at).astype(x.dtype, copy=False)
    return np.flip(totals, at) if reverse else totals


def _hardmax(x: Tensor, axis: int) -> Tensor:
    places = placed(np.arange(x.shape[axis], dtype="int64"), axis, x.ndim)
    return (np.argmax(x, axis, keepdims=True) == places).astype(x.dtype)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX wants a result near 0 to keep its digits, so the largest term of the sum stays apart from the others."""
    if not x.size:
        return x
    wide = widened(x)
    shifted = wide - np.take_along_axis(wide, np.argmax(wide, axis, keepdims=True), axis)
    others = (np.exp(shifted) * (1 - _hardmax(wide, axis))).sum(axis, keepdims=True)
    return (shifted - np.log1p(others)).astype(x.dtype, copy=False)


def _normalized(function: Callable[..., Any], x: Tensor, axis: int | None = None, *, opset: int) -> Tensor:
    """Before opset 13, all axes from `axis` on count as one."""
    axis = (-1 if opset >= 13 else 1) if axis is None else axis
    if opset >= 13 or axis in (-1, x.ndim - 1):
        return function(x, axis=axis)
    return function(flatten(x, axis), axis=-1).reshape(x.shape)


@rule("LpNormalization")
def lp_normalized(x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    norm = (abs(x) ** p).sum(axis, keepdims=True) ** (1 / p)
    return x / np.where(norm == 0, 1, norm)


rules(**{f"Reduce{name}": functools.partial(_reduce, function) for name, function in _REDUCTIONS.items()})
rules(
    ArgMax=functools.partial(_position, np.argmax),
    ArgMin=functools.partial(_position, np.argmin),
    CumSum=functools.partial(_running, np.cumsum, 0),
    CumProd=functools.partial(_running, np.cumprod, 1),
    Softmax=functools.partial(_normalized, np.softmax),
    LogSoftmax=functools.partial(_normalized, log_softmax),
    Hardmax=functools.partial(_normalized, _hardmax),
)
