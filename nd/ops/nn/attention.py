"""Scaled dot-product attention.

Zero times NaN is NaN, so a mask alone does not keep bad padding out of a matmul, forwards or backwards. Tokens that
are not finite are therefore computed as zeros, and NaN is added afterwards to the results that may see them.
"""

import functools
import math
import operator

import numpy

from glueball.backends.dtypes import BOOL, FLOAT64, INT64, computing, finfo
from glueball.backends.shapes import Shape, as_ints, broadcasts_to
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.modes import is_recording
from glueball.nd.core.value_checks import checked
from glueball.nd.core.views import broadcast_to
from glueball.nd.ops.manipulation.axes import with_rank
from glueball.nd.ops.nn.activations import dropout
from glueball.nd.ops.nn.sequences import as_lengths
from glueball.nd.ops.nn.softmax import masked_softmax, softmax
from glueball.nd.ops.primitives.checks import common_float
from glueball.nd.ops.primitives.elementwise import isfinite, isnan, minimum, where
from glueball.nd.ops.primitives.filling import arange
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

_BEYOND_ALL_KEYS = 1 << 53


def key_ranges(
    query: ndarray,
    key: ndarray,
    causal: bool = False,
    window: int | None = None,
    valid_length: ArrayLike | None = None,
    first: ndarray | None = None,
    used: ndarray | None = None,
) -> tuple[ndarray | None, ndarray | None]:
    """The `starts` and `stops` of `attention_in_ranges`, for a query and a key of (batch, heads, tokens, width).

    Only the first `used` keys exist, by default all. The first query goes with key `first`, by default so that the last
    one goes with the last key that exists. Both are int64, 0-d or (batch,). A query sees the keys that are fewer than
    `window` places from its own, no later one if it is `causal`, and none from `valid_length` on.
    """
    batch, _, count, _ = query.shape
    starts, limits = None, [] if used is None else [used.reshape(-1, 1)]
    if valid_length is not None:
        lengths = as_lengths("attention", valid_length, (batch,), query)
        if lengths.dtype.kind != "i":
            lengths = where(lengths > 0, minimum(lengths.astype(FLOAT64), _BEYOND_ALL_KEYS), 0)
        limits.append(lengths.astype(INT64, copy=False)[:, None])
    if causal or window is not None:
        if first is None and used is None:
            nexts = arange(key.shape[2] - count + 1, key.shape[2] + 1, dtype=INT64, device=query.device)[None]
        elif first is None:
            nexts = arange(1 - count, 1, dtype=INT64, device=query.device) + limits[0]
        else:
            nexts = arange(1, count + 1, dtype=INT64, device=query.device) + first.reshape(-1, 1)
        if window is None:
            limits.append(nexts)
        else:
            reach = _as_window(window)
            starts = nexts - reach
            limits.append(nexts if causal else nexts + (reach - 1))
    return starts, functools.reduce(minimum, limits) if limits else None


def _as_window(window: int) -> int:
    reach, *others = as_ints("attention", "window", window)
    if others or isinstance(window, bool) or not 1 <= reach <= _BEYOND_ALL_KEYS:
        raise ValueError(f"attention: the window must be None or a whole number of at least 1, not {window!r}")
    return reach


def _require_fitting(query: ndarray, key: ndarray, value: ndarray) -> None:
    if not query.ndim == key.ndim == value.ndim == 4:
        problem = "each needs the axes (batch, heads, tokens, width)"
    elif query.shape[0] != key.shape[0] or key.shape[:3] != value.shape[:3]:
        problem = "all need one batch size, and keys and values one length and one number of heads"
    elif query.shape[3] != key.shape[3] or query.shape[3] < 1:
        problem = "queries and keys need one width, of at least 1"
    elif key.shape[1] < 1 or query.shape[1] % key.shape[1]:
        problem = "the queries' heads must be a multiple of the keys' heads"
    else:
        stored = common_float("attention", key=key, value=value)
        if query.dtype != computing(stored):  # a cache may have fewer bits than the model
            common_float("attention", query=query, key=key)
        return
    raise ValueError(
        f"attention: the queries have shape {query.shape}, the keys {key.shape} and the values {value.shape}; {problem}"
    )


def _like_scores(role: str, x: ndarray, shape: Shape) -> ndarray:
    if not broadcasts_to(x.shape, shape):
        raise ValueError(
            f"attention: the {role} must broadcast to (batch, heads, queries, keys) = {shape}, "
            f"but its shape is {x.shape}"
        )
    return with_rank(x, 4)


def _as_mask(mask: ndarray, shape: Shape) -> ndarray:
    if mask.dtype.kind not in "biu":
        raise TypeError(
            f"attention: the mask must be true where a query may attend, not {mask.dtype}; pass `mask == 1` for one of "
            "ones and zeros, and pass one that is added to the scores as `bias=`"
        )
    if mask.dtype.kind == "i":
        message = "attention: the mask must be 1 where a query may attend, but holds {}; pass an additive one as bias="
        mask = checked(mask, mask < 0, message)
    return _like_scores("mask", mask if mask.dtype == BOOL else mask != 0, shape)


def _as_bias(bias: ndarray, shape: Shape, query: ndarray) -> ndarray:
    if bias.dtype == BOOL:
        raise TypeError("attention: the bias is added to the scores, so it cannot be boolean; pass it as `mask=`")
    if computing(bias.dtype) != computing(query.dtype):
        common_float("attention", query=query, bias=bias)
    return _like_scores("bias", bias, shape)


def _as_bound(role: str, bound: ndarray, shape: Shape) -> ndarray:
    if bound.dtype != INT64 or not broadcasts_to(bound.shape, shape):
        raise ValueError(
            f"attention: the {role} must be int64 and broadcast to (batch, queries) = {shape}, "
            f"but they are {bound.dtype} of shape {bound.shape}"
        )
    return with_rank(bound, 2)


def _taint(x: ndarray) -> ndarray:
    """For each token, NaN if it is not finite, and else 0."""
    return (x * 0).sum(-1, keepdims=True)


def _composed(
    query: ndarray,
    key: ndarray,
    value: ndarray,
    starts: ndarray | None,
    stops: ndarray | None,
    mask: ndarray | None,
    bias: ndarray | None,
    scale: float,
    rate: float,
) -> ndarray:
    (batch, heads, count, width), (_, key_heads, keys, value_width) = query.shape, value.shape
    dtype, wide = query.dtype, computing(query.dtype)  # scores overflow float16 long before the result does
    query, key, value = (x.astype(wide, copy=False) for x in (query, key, value))
    shape, group = (batch, heads, count, keys), heads // key_heads
    places = arange(keys, dtype=INT64, device=query.device)
    limits = [] if mask is None else [mask]
    limits += [] if starts is None else [places >= starts[:, None, :, None]]
    limits += [] if stops is None else [places < stops[:, None, :, None]]

    bad_queries, bad_keys, bad_values = map(_taint, (query, key, value))
    bad_tokens = broadcast_to((bad_keys + bad_values).swapaxes(2, 3)[:, :, None], (batch, key_heads, group, 1, keys))
    taint = bad_queries + bad_tokens.reshape(batch, heads, 1, keys)
    query = where(isnan(bad_queries), 0, query) * scale
    key, value = where(isnan(bad_keys), 0, key), where(isnan(bad_values), 0, value)

    scores = (query.reshape(batch, key_heads, group * count, width) @ key.swapaxes(2, 3)).reshape(shape)
    if bias is not None:
        bias = bias.astype(wide, copy=False)
        limits.append(bias != -math.inf)
        scores, taint = scores + where(isfinite(bias), bias, 0), taint + bias * 0
    if limits:
        is_visible = functools.reduce(operator.and_, limits)
        weights, taint = masked_softmax(scores, is_visible), where(is_visible, taint, 0)
    else:
        weights = softmax(scores)
    weights = dropout(weights, rate) if rate else weights
    mixed = weights.reshape(batch, key_heads, group * count, keys) @ value
    mixed = mixed.reshape(batch, heads, count, value_width)

    taint = taint.sum(-1, keepdims=True)
    is_spoiled = isnan(taint)
    if is_recording():
        # On the way back, this makes any cotangent but 0 infinite, which `_taint` turns into NaN for all it has seen.
        largest = float(finfo(wide).max)
        taint = broadcast_to(taint, mixed.shape) * largest * largest * largest
    return where(is_spoiled, taint, mixed).astype(dtype, copy=False)


@operation
def attention_in_ranges(
    query: ndarray,
    key: ndarray,
    value: ndarray,
    starts: ndarray | None,
    stops: ndarray | None,
    mask: ndarray | None,
    bias: ndarray | None,
    scale: float | None,
    rate: float,
) -> ndarray:
    """Attention on (batch, heads, tokens, width), in which query i of sample b sees at most the keys from
    `starts[b, i]` up to `stops[b, i]`. The other arguments are those of `scaled_dot_product_attention`."""
    _require_fitting(query, key, value)
    batch, heads, count, width = query.shape
    shape = (batch, heads, count, key.shape[2])
    starts = None if starts is None else _as_bound("starts", starts, (batch, count))
    stops = None if stops is None else _as_bound("stops", stops, (batch, count))
    mask = None if mask is None else _as_mask(mask, shape)
    bias = None if bias is None else _as_bias(bias, shape, query)
    if not 0 <= rate <= 1:
        raise ValueError(f"attention: dropout must be from 0 to 1, not {rate!r}")
    if scale is not None and not math.isfinite(scale):
        raise ValueError(f"attention: the scale must be None or a finite number, not {scale!r}")
    return _composed(query, key, value, starts, stops, mask, bias, width**-0.5 if scale is None else scale, rate)


@operation
def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    mask: ArrayLike | None = None,
    causal: bool = False,
    *,
    bias: ArrayLike | None = None,
    window: int | None = None,
    valid_length: ArrayLike | None = None,
    dropout: float = 0.0,
    scale: float | None = None,
) -> ndarray:
    """`softmax(query @ key.mT * scale + bias) @ value` on arrays of (batch, heads, tokens, width).

    The keys and values may have fewer heads, each of which then serves a group of neighbouring query heads, and the
    values may have a width of their own. `scale` is `1 / sqrt(width)` by default. `dropout` applies to the weights, in
    training mode.

    `mask` and `bias` broadcast to (batch, heads, queries, keys). A query sees a key only if the mask is true, the bias
    is not minus infinity, and the key is among the first `valid_length` of its sample. The last query goes with the
    last key. A query sees no later key if it is `causal`, and only keys fewer than `window` places from its own.

    A query that sees no key gives zeros. One that sees NaN or infinity gives NaN, and what it does not see has no
    effect on it or on any gradient.
    """
    query, key, value = as_arrays(query, key, value)
    _require_fitting(query, key, value)
    if not isinstance(causal, bool | numpy.bool_):
        raise TypeError(f"attention: causal must be True or False, not {causal!r}")
    mask = None if mask is None else as_array(mask, None, query.device)
    bias = None if bias is None else as_arrays(query, bias)[1]
    starts, stops = key_ranges(query, key, causal, window, valid_length)
    return attention_in_ranges(query, key, value, starts, stops, mask, bias, scale, dropout)
