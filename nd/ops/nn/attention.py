"""Scaled dot-product attention.

Zero times NaN is NaN, so a mask alone does not keep bad padding out of a matmul, forwards or backwards. Tokens that
are not finite are therefore computed as zeros, and NaN is added afterwards to the results that may see them.
"""

import functools
import math
import operator

from glueball.backends.dtypes import INT64, computing
from glueball.backends.shapes import Shape, broadcasts_to
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.value_checks import checked
from glueball.nd.ops.nn.activations import dropout
from glueball.nd.ops.nn.sequences import as_lengths, is_before
from glueball.nd.ops.nn.softmax import masked_softmax, softmax
from glueball.nd.ops.primitives.checks import common_float
from glueball.nd.ops.primitives.elementwise import isfinite, isnan, where
from glueball.nd.ops.primitives.filling import arange
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


@operation
def split_heads(x: ndarray, heads: int) -> ndarray:
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


@operation
def cleaned(x: ndarray) -> tuple[ndarray, ndarray]:
    """The tokens with zeros for those that are not finite, and which those are."""
    is_bad = ~isfinite(x).all(-1, keepdims=True)
    return where(is_bad, 0, x), is_bad


@operation
def spoiled(x: ndarray, is_bad: ndarray) -> ndarray:
    """NaN in these tokens. It is added, so that their gradient goes on as it is: zero if no loss reads them."""
    return x + where(is_bad, math.nan, 0).astype(x.dtype, copy=False)


def _given_mask(mask: ArrayLike, shape: Shape, like: ndarray) -> ndarray:
    mask = as_array(mask, None, like.device)
    if mask.dtype.kind not in "biu":  # 0 means "attend" in a mask that is added to the scores
        raise TypeError(
            f"the mask must be true where a query may attend, not {mask.dtype}; pass `mask == 1` for one of ones and "
            "zeros, and `mask == 0` for one that is added to the scores"
        )
    with_heads = mask[:, None] if mask.ndim == 3 else mask
    if with_heads.ndim != 4 or not broadcasts_to(with_heads.shape, shape):
        raise ValueError(
            f"the mask needs the axes (batch, queries, keys) or (batch, heads, queries, keys) = {shape}, any of which "
            f"may have size 1, but its shape is {mask.shape}"
        )
    if mask.dtype.kind == "i":
        message = "the mask must be 1 where a query may attend, but holds {}; pass `mask == 0` for an additive one"
        with_heads = checked(with_heads, with_heads < 0, message)
    return with_heads != 0


@operation
def attend(
    queries: ndarray,
    keys: ndarray,
    values: ndarray,
    used: ndarray | None,
    mask: ArrayLike | None,
    valid_length: ArrayLike | None,
    causal: bool,
    rate: float,
    is_guarded: bool,
    bad_queries: ndarray | None,
) -> tuple[ndarray, ndarray | None]:
    """From (batch, heads, tokens, size) to (batch, queries, heads * size). Only the first `used` keys exist.

    If it `is_guarded`, keys that are NaN count as zeros, and the second result says which queries have attended to one,
    or have attended to anything while being among the `bad_queries`.
    """
    (batch, heads, count, size), device = queries.shape, queries.device
    if keys.shape != values.shape or keys.shape[:2] + keys.shape[3:] != (batch, heads, size):
        raise ValueError(
            f"split into heads, the queries have shape {queries.shape}, the keys {keys.shape} and the values "
            f"{values.shape}; all need one batch size, and keys and values one length"
        )
    common_float("attention", query=queries, key=keys, value=values)
    capacity = keys.shape[2]
    allowed = [] if mask is None else [_given_mask(mask, (batch, heads, count, capacity), queries)]
    if valid_length is not None:
        lengths = as_lengths("attention", valid_length, (batch,), queries)
        allowed.append(is_before(lengths.reshape(batch, 1, 1, 1), capacity, 3))
    if causal or used is not None:
        # The last query goes with the last key.
        behind = arange(1 - count, 1, dtype=INT64, device=device)[:, None] if causal else 0
        end = capacity if used is None else used[..., None, None, None]
        allowed.append(arange(capacity, dtype=INT64, device=device) < behind + end)

    is_spoiled = None
    if is_guarded:
        bad_keys = isnan(keys[:, :1, :, :1])
        keys, is_bad = where(bad_keys, 0, keys), bad_keys.swapaxes(2, 3)
        if bad_queries is not None:
            is_bad = is_bad | bad_queries[:, None]
        is_spoiled = functools.reduce(operator.and_, allowed, is_bad).any((1, 3))[..., None]

    dtype = queries.dtype  # scores overflow float16 long before the result does
    queries, keys, values = (x.astype(computing(dtype), copy=False) for x in (queries, keys, values))
    scores = (queries * size**-0.5) @ keys.swapaxes(2, 3)
    if not allowed:
        weights = softmax(scores)
    elif mask is None and valid_length is None and used is None and count <= capacity:  # no row is all masked
        weights = softmax(where(allowed[0], scores, -math.inf))
    else:
        weights = masked_softmax(scores, functools.reduce(operator.and_, allowed))
    mixed = (dropout(weights, rate) if rate else weights) @ values
    return mixed.swapaxes(1, 2).reshape(batch, count, heads * size).astype(dtype, copy=False), is_spoiled
