"""Attention in ordinary operators: its definition, which serves ONNX, higher derivatives and what no kernel takes.

Zero times NaN is NaN, so a mask alone does not keep bad padding out of a matmul, forwards or backwards. Tokens that
are not finite are therefore computed as zeros, and the queries that see them become NaN afterwards.
"""

import functools
import math
import operator
from typing import NamedTuple

from glueball.backends.dtypes import INT64, computing, finfo
from glueball.nd.core.modes import is_recording
from glueball.nd.core.views import broadcast_to
from glueball.nd.ops.nn.activations import DROPOUT, Dropout
from glueball.nd.ops.nn.softmax import masked_softmax, softmax
from glueball.nd.ops.primitives.elementwise import isfinite, isnan, where
from glueball.nd.ops.primitives.filling import arange
from glueball.pyx.array import ndarray


class Operands(NamedTuple):
    """Checked, and in the kernel's order. `starts` and `stops` have two axes."""

    query: ndarray
    key: ndarray
    value: ndarray
    starts: ndarray | None = None
    stops: ndarray | None = None
    mask: ndarray | None = None
    bias: ndarray | None = None
    random_key: ndarray | None = None


def _taint(x: ndarray) -> ndarray:
    """For each token, NaN if it is not finite, and else 0."""
    return (x * 0).sum(-1, keepdims=True)


def composed_attention(operands: Operands, scale: float | None, rate: float, causal: bool) -> ndarray:
    query, key, value, starts, stops, mask, bias, random_key = operands
    (batch, heads, count, width), (_, key_heads, keys, value_width) = query.shape, value.shape
    # Scores overflow float16 long before the result does.
    query, key, value = (x.astype(computing(query.dtype), copy=False) for x in (query, key, value))
    shape, group = (batch, heads, count, keys), heads // key_heads
    places = arange(keys, dtype=INT64, device=query.device)
    limits = [] if mask is None else [mask]
    limits += [] if starts is None else [places >= starts[:, None, :, None]]
    limits += [] if stops is None else [places < stops[:, None, :, None]]
    if causal:
        limits.append(places <= arange(keys - count, keys, dtype=INT64, device=query.device)[:, None])

    bad_queries, bad_keys, bad_values = map(_taint, (query, key, value))
    bad_tokens = broadcast_to((bad_keys + bad_values).swapaxes(2, 3)[:, :, None], (batch, key_heads, group, 1, keys))
    taint = bad_queries + bad_tokens.reshape(batch, heads, 1, keys)
    query = where(isnan(bad_queries), 0, query) * (width**-0.5 if scale is None else scale)
    key, value = where(isnan(bad_keys), 0, key), where(isnan(bad_values), 0, value)

    scores = (query.reshape(batch, key_heads, group * count, width) @ key.swapaxes(2, 3)).reshape(shape)
    if bias is not None:
        bias = bias.astype(query.dtype, copy=False)
        limits.append(bias != -math.inf)
        scores, taint = scores + where(isfinite(bias), bias, 0), taint + bias * 0
    if limits:
        is_visible = functools.reduce(operator.and_, limits)
        weights, taint = masked_softmax(scores, is_visible), where(is_visible, taint, 0)
    else:
        weights = softmax(scores)
    if rate:
        weights = DROPOUT(weights, random_key, attrs=Dropout(rate, (), training=True))
    mixed = weights.reshape(batch, key_heads, group * count, keys) @ value
    mixed = mixed.reshape(batch, heads, count, value_width)

    taint = taint.sum(-1, keepdims=True)
    is_spoiled = isnan(taint)
    if is_recording():
        # On the way back, this makes any cotangent but 0 infinite, which `_taint` turns into NaN for all it has seen.
        largest = float(finfo(query.dtype).max)
        taint = broadcast_to(taint, mixed.shape) * largest * largest * largest
    return where(is_spoiled, taint, mixed).astype(operands.query.dtype, copy=False)
