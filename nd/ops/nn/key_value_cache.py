"""The cache of keys and values that lets a decoder take a token at a time."""

from typing import NamedTuple

from glueball.backends.device import Device
from glueball.backends.dtypes import INT64, DType
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.core.value_checks import checked
from glueball.nd.ops.nn.sequences import as_lengths
from glueball.nd.ops.primitives.checks import common_float
from glueball.nd.ops.primitives.elementwise import maximum, minimum
from glueball.nd.ops.primitives.filling import arange, zeros
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

_FIRST_CAPACITY = 64


class KeyValueCache(NamedTuple):
    """The `keys` and `values` seen so far, as (batch, heads, capacity, head size), of which `length` places are used.

    The length is a 0-d array, or has an entry for each sample.
    """

    keys: ndarray
    values: ndarray
    length: ndarray


def empty_cache(
    batch: int, heads: int, capacity: int | None, width: int, dtype: DType, device: Device, per_sample: bool = False
) -> KeyValueCache:
    shape = (batch, heads, _FIRST_CAPACITY if capacity is None else capacity, width)
    keys, values = (zeros(shape, dtype, device=device) for _ in range(2))
    return KeyValueCache(keys, values, zeros((batch,) if per_sample else (), INT64, device=device))


def contents(cache: KeyValueCache) -> tuple[ndarray, ndarray, ndarray]:
    """The keys, values and length, for attention to read at once. What lies past the length has no meaning."""
    return cache.keys, cache.values, cache.length


@operation
def extended(
    cache: KeyValueCache, keys: ndarray, values: ndarray, valid_length: ArrayLike | None = None
) -> KeyValueCache:
    """A new cache, so that a search may continue the old one in several ways.

    Token i of the (batch, heads, tokens, head size) goes to place `cache.length + i`. Lengths for each sample then stop
    at `valid_length`, so that the next tokens take the places of padding. A 0-d length ignores it.
    """
    (batch, heads, count, size), shape = keys.shape, cache.keys.shape
    if shape[:2] + shape[3:] != (batch, heads, size) or cache.values.shape != shape or values.shape != keys.shape:
        raise ValueError(
            f"keys of shape {keys.shape} and values of shape {values.shape} do not fit a cache of shape {shape}; "
            f"make it with this layer's begin_cache({batch}, capacity)"
        )
    common_float("attention", input=keys, cache=cache.keys)
    end = cache.length + count
    message = "the cache has a capacity of {limit} tokens, but would need {}; begin it with a larger one"
    end = checked(end, end > shape[2], message, limit=shape[2])
    places = arange(-count, 0, dtype=INT64, device=keys.device) + end[..., None]
    all_keys, all_values = cache.keys.copy(), cache.values.copy()
    if end.ndim == 0:
        all_keys[:, :, places], all_values[:, :, places] = keys, values
        return KeyValueCache(all_keys, all_values, end)
    samples = arange(batch, dtype=INT64, device=keys.device)[:, None]
    all_keys[samples, :, places], all_values[samples, :, places] = keys.swapaxes(1, 2), values.swapaxes(1, 2)
    if valid_length is not None:
        end = minimum(end, maximum(as_lengths("attention", valid_length, (batch,), keys), 0)).astype(INT64)
    return KeyValueCache(all_keys, all_values, end)
