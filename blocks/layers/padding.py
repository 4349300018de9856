"""Keeps padding that is not finite out of the layers around attention.

Attention itself never lets a hidden token through. But zero times NaN is NaN, so such a token would still spoil the
gradient of each weight that it meets. It is therefore computed as zeros, and NaN is added to the result afterwards.
"""

import math

from glueball.backends.dtypes import is_float
from glueball.nd.core.modes import is_recording
from glueball.nd.ops.indexing.bad_tokens import CLEAN_TOKENS, SPOIL_TOKENS
from glueball.nd.ops.nn.fused import runs_fused
from glueball.nd.ops.primitives.elementwise import isfinite, where
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _is_fused(x: ndarray) -> bool:
    return runs_fused("bad_tokens", x) and is_float(x.dtype)


@operation
def cleaned(x: ndarray) -> tuple[ndarray, ndarray]:
    """The tokens with zeros for those that are not finite, and which those are."""
    if _is_fused(x):
        out, is_bad = CLEAN_TOKENS.all_outputs(x)
        return out, is_bad
    is_bad = ~isfinite(x).all(-1, keepdims=True)
    return where(is_bad, 0, x), is_bad


@operation
def spoiled(x: ndarray, is_bad: ndarray) -> ndarray:
    """NaN in these tokens. It is added, so that their gradient goes on as it is: zero if no loss reads them."""
    if _is_fused(x) and is_bad.shape == (*x.shape[:-1], 1):
        result: ndarray = SPOIL_TOKENS(x, is_bad)
        return result
    return x + where(is_bad, math.nan, 0).astype(x.dtype, copy=False)


def shields_gradients(is_masked: bool, hides_by_place: bool, cache: object) -> bool:
    """Padding in a cache has to be masked, so decoding without a mask is spared the search for NaN."""
    return (is_masked or (hides_by_place and cache is None)) and is_recording()
