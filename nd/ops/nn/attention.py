"""Scaled dot-product attention. Causality, windows, lengths, caches and packing all become ranges of keys."""

import functools
import math

import numpy

from glueball.backends.dtypes import BOOL, FLOAT64, INT64, computing
from glueball.backends.interface import backend_of
from glueball.backends.shapes import Shape, as_ints, broadcasts_to
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.autocast import narrowed
from glueball.nd.core.modes import is_training
from glueball.nd.core.seed import next_key
from glueball.nd.core.value_checks import checked
from glueball.nd.ops.manipulation.axes import with_rank
from glueball.nd.ops.nn.attention_definition import Operands, composed_attention
from glueball.nd.ops.nn.attention_operators import fused_attention
from glueball.nd.ops.nn.fused import runs_fused
from glueball.nd.ops.nn.key_value_cache import KeyValueCache as KeyValueCache  # earlier pickles name it here
from glueball.nd.ops.nn.sequences import as_lengths
from glueball.nd.ops.primitives.checks import common_float
from glueball.nd.ops.primitives.elementwise import minimum, where
from glueball.nd.ops.primitives.filling import arange
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation
from glueball.pyx.sizes import is_certainly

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
    is_last = first is None and is_certainly(count, "<", 2)  # a lone query, after which no key comes
    if (causal and not is_last) or window is not None:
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
        common_float("attention", bias=bias, query=query)
    return _like_scores("bias", bias, shape)


def _as_bound(role: str, bound: ndarray, shape: Shape) -> ndarray:
    if bound.dtype != INT64 or not broadcasts_to(bound.shape, shape):
        raise ValueError(
            f"attention: the {role} must be int64 and broadcast to (batch, queries) = {shape}, "
            f"but they are {bound.dtype} of shape {bound.shape}"
        )
    return with_rank(bound, 2)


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
    query, key, value = narrowed(query, key, value)
    return _attended(query, key, value, starts, stops, mask, bias, scale, rate, causal=False)


@operation
def causal_attention(
    query: ndarray,
    key: ndarray,
    value: ndarray,
    valid_length: ArrayLike | None,
    mask: ndarray | None,
    bias: ndarray | None,
    scale: float | None,
    rate: float,
) -> ndarray:
    """What ranges could say too, but so that a back end knows of it before it has any values."""
    query, key, value = narrowed(query, key, value)
    _, stops = key_ranges(query, key, valid_length=valid_length)
    return _attended(query, key, value, None, stops, mask, bias, scale, rate, causal=True)


def _attended(
    query: ndarray,
    key: ndarray,
    value: ndarray,
    starts: ndarray | None,
    stops: ndarray | None,
    mask: ndarray | None,
    bias: ndarray | None,
    scale: float | None,
    rate: float,
    causal: bool,
) -> ndarray:
    _require_fitting(query, key, value)
    batch, heads, count, _ = query.shape
    shape = (batch, heads, count, key.shape[2])
    starts = None if starts is None else _as_bound("starts", starts, (batch, count))
    stops = None if stops is None else _as_bound("stops", stops, (batch, count))
    mask = None if mask is None else _as_mask(mask, shape)
    bias = None if bias is None else _as_bias(bias, shape, query)
    if not 0 <= rate <= 1:
        raise ValueError(f"attention: dropout must be from 0 to 1, not {rate!r}")
    if scale is not None and not math.isfinite(scale):
        raise ValueError(f"attention: the scale must be None or a finite number, not {scale!r}")
    rate = float(rate) if is_training() else 0.0
    operands = Operands(query, key, value, starts, stops, mask, bias, next_key(query.device) if rate else None)
    widest = backend_of(query.device).most_attention_width(query.dtype)
    is_fused = all(runs_fused("attention", x) and x.shape[3] <= widest for x in (query, value))
    attention = fused_attention if is_fused else composed_attention
    causal = causal and not is_certainly(count, "<", 2)  # no key comes after a lone query
    return attention(operands, None if scale is None else float(scale), rate, causal)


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
    query, key, value = narrowed(*as_arrays(query, key, value))
    _require_fitting(query, key, value)
    if not isinstance(causal, bool | numpy.bool_):
        raise TypeError(f"attention: causal must be True or False, not {causal!r}")
    mask = None if mask is None else as_array(mask, None, query.device)
    bias = None if bias is None else as_arrays(query, bias)[1]
    if causal and window is None:
        result = causal_attention(query, key, value, valid_length, mask, bias, scale, dropout)
    else:
        starts, stops = key_ranges(query, key, causal, window, valid_length)
        result = attention_in_ranges(query, key, value, starts, stops, mask, bias, scale, dropout)
    return result.copy()  # Results are in C order. A graph drops the copy.
