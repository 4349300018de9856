"""The cache of keys and values that lets a decoder take a token at a time.

A cache that a layer has made stores private buffers, which its successors may share and append to. The fields that it
shows are computed from those when they are first needed. Any other cache is plain: it has only its fields. So are all
that are made while recording, for a file, or on a device without the kernel. docs/internals.md gives the reasons.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy

from glueball.backends.appending import NEGATIVE, TOO_FULL
from glueball.backends.cache_versions import versions
from glueball.backends.device import Device
from glueball.backends.dtypes import INT64, DType, dtype_kind
from glueball.backends.shapes import as_ints
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.value_checks import checked
from glueball.nd.ops.indexing.token_buffers import APPEND_TOKENS, COPY_TOKENS, Target
from glueball.nd.ops.manipulation.joining import concatenate
from glueball.nd.ops.nn.fused import has_fused
from glueball.nd.ops.nn.sequences import as_lengths, is_before
from glueball.nd.ops.primitives.checks import common_float
from glueball.nd.ops.primitives.elementwise import where
from glueball.nd.ops.primitives.filling import arange, zeros
from glueball.pyx.array import ndarray
from glueball.pyx.lazy import are_untouched, deferred
from glueball.pyx.operation import operation
from glueball.pyx.state import Scope, current_state

_FIRST_CAPACITY = 64

_Contents: TypeAlias = tuple[ndarray, ndarray, ndarray]


class _Fields(NamedTuple):
    keys: ndarray
    values: ndarray
    length: ndarray


class KeyValueCache(_Fields):
    """The `keys` and `values` seen so far, as (batch, heads, capacity, head size), of which `length` places are used.

    The length is a 0-d array, or has an entry for each sample. A step gives a new cache, and leaves the old one as it
    was. Reading the values of `keys` or `values` costs a copy, but their shape is free.
    """

    __glueball_buffers__: _Contents | None = None

    @property
    def capacity(self) -> int:
        """The number of tokens that it can hold before it has to grow."""
        return self.keys.shape[2]

    @operation
    def reorder(self, indices: ArrayLike) -> "KeyValueCache":
        """A cache of the samples at these indices, which may repeat, as in a beam search."""
        keys, values, length = _valid_contents(self)
        if not isinstance(indices, ndarray):
            indices = host if (host := numpy.asarray(indices)).size else host.astype(INT64)  # [] would be floats
        chosen = as_array(indices, None, keys.device)
        if chosen.ndim != 1 or chosen.dtype.kind not in "iu":
            raise ValueError(f"reorder: needs a vector of integers, not {chosen.dtype} of shape {chosen.shape}")
        order = arange(keys.shape[0], dtype=INT64, device=keys.device)[chosen]
        lengths = length[order] if length.ndim else length.copy()
        _follow(lengths, length, 0)
        if not _may_make_buffers(keys):
            return KeyValueCache(_zero_past(keys[order], lengths), _zero_past(values[order], lengths), lengths)
        counts, target = lengths.astype(INT64, copy=False), Target(keys.shape[2])
        keys, values = (COPY_TOKENS(x, counts, order, attrs=target) for x in (keys, values))
        return _with_buffers(keys, values, lengths)

    @operation
    def reserve(self, count: int) -> "KeyValueCache":
        """A cache of the same tokens that can take `count` more without growing. It is this one, if this one can."""
        count, *others = as_ints("reserve", "count", count)
        if others or count < 0:
            raise ValueError(f"reserve: the count must be a whole number of at least 0, not {count}")
        keys, values, length = _valid_contents(self)
        capacity = _capacity_for(length, count, keys.shape[2])
        if capacity == keys.shape[2]:
            return self
        if self.__glueball_stored__() is None or not _may_make_buffers(keys):
            return KeyValueCache(_padded(self.keys, capacity), _padded(self.values, capacity), self.length)
        counts = length.astype(INT64, copy=False)
        keys, values = (COPY_TOKENS(x, counts, attrs=Target(capacity)) for x in (keys, values))
        return _with_buffers(keys, values, length)

    def __glueball_stored__(self) -> tuple[Callable[..., "KeyValueCache"], _Contents] | None:
        """Once a field has been written to or put on the tape, the fields are what counts."""
        buffers = self.__glueball_buffers__
        return None if buffers is None or not are_untouched(self[:]) else (_with_buffers, buffers)

    def __getstate__(self) -> None:
        """Copies and pickles are plain."""


def _with_buffers(keys: ndarray, values: ndarray, length: ndarray) -> KeyValueCache:
    tracer = current_state().tracer
    if tracer is None or tracer.is_lazy:
        fields = (
            deferred(keys, _unwatched, _shown, keys, length),
            deferred(values, _unwatched, _shown, values, length),
            deferred(length, _unwatched, ndarray.copy, length),
        )
    else:  # a graph drops those that nothing reads
        fields = _shown(keys, length), _shown(values, length), length.copy()
        tracer.follow_length(fields[2], length, 0)
    if versions and (version := versions.get(keys._storage)):
        versions[length._storage] = version
    cache = tuple.__new__(KeyValueCache, fields)
    cache.__glueball_buffers__ = keys, values, length
    return cache


@operation
def _shown(buffer: ndarray, length: ndarray) -> ndarray:
    result: ndarray = COPY_TOKENS(buffer, length.astype(INT64, copy=False), attrs=Target(buffer.shape[2], clears=True))
    return result


def _unwatched(function: Callable[..., ndarray], *arrays: ndarray) -> ndarray:
    """A field may be needed in any mode, and on any thread."""
    with Scope(False, None, hides_tracer=True, inspector=None):
        return function(*arrays)


def _may_read_buffers() -> bool:
    """The tape, a file and a search for NaN all need arrays whose every element is defined."""
    state = current_state()
    if (tracer := state.tracer) is not None:
        return not state.recording and tracer.keeps_cache_buffers
    return not state.recording and (state.inspector is None or not state.inspector.reads_values)


def _may_make_buffers(like: ndarray) -> bool:
    return _may_read_buffers() and has_fused("key_value_cache", like.device)


def contents(cache: KeyValueCache) -> _Contents:
    """The keys, values and int64 length, for attention to read. What lies past the length may be anything, even NaN."""
    keys, values, length = _valid_contents(cache)
    return keys, values, length.astype(INT64, copy=False)


def used_length(cache: KeyValueCache) -> ndarray:
    """For layers. One that read the field would not count as one step of a retraced call."""
    return contents(cache)[2]


def _valid_contents(cache: KeyValueCache) -> _Contents:
    if (stored := cache.__glueball_stored__()) is not None and _may_read_buffers():
        return stored[1]
    if not all(isinstance(x, ndarray) for x in cache):
        raise TypeError(f"a cache must hold three arrays, not {', '.join(type(x).__name__ for x in cache)}")
    _require_fitting(*cache)
    return cache.keys, cache.values, cache.length


@operation
def _require_fitting(keys: ndarray, values: ndarray, length: ndarray) -> None:
    if keys.ndim != 4 or values.shape != keys.shape or (length.ndim and length.shape != keys.shape[:1]):
        raise ValueError(
            "a cache needs keys and values of (batch, heads, capacity, head size), and a length that is 0-d or of "
            f"(batch,), but their shapes are {keys.shape}, {values.shape} and {length.shape}"
        )
    if dtype_kind(length.dtype) not in "iuf":
        raise TypeError(f"the length of a cache must be a whole number, not {length.dtype}")
    common_float("attention", keys=keys, values=values)


def longest(length: ndarray, harmless: int = -1) -> int:
    """The most tokens in any sample. It reads the values without telling a tracer.

    If a number that is at most `harmless` is known to be no less, it gives that instead, and need not wait.
    """
    version = versions.get(length._storage) if versions else None
    if version is not None and version.most <= harmless:
        return version.most
    values = length._fetch().tolist()
    most: int = max(values, default=0) if type(values) is list else values
    if version is not None:
        version.most = most
    return most


def doubled(capacity: int, used: int, count: int) -> int:
    """The capacity for `count` more tokens. A length that is out of range is left for the step to refuse."""
    if used <= capacity:
        while capacity < used + count:
            capacity = 2 * capacity if capacity > 0 else 1
    return capacity


def _capacity_for(length: ndarray, count: int, capacity: int) -> int:
    if (tracer := current_state().tracer) is None:
        return doubled(capacity, longest(length, capacity - count), count)
    return tracer.capacity_for(length, count, capacity)


def _follow(new: ndarray, old: ndarray | None, added: int) -> None:
    if (tracer := current_state().tracer) is not None:
        tracer.follow_length(new, old, added)


def _padded(x: ndarray, capacity: int) -> ndarray:
    batch, heads, places, width = x.shape
    if capacity == places:
        return x
    return concatenate([x, zeros((batch, heads, capacity - places, width), x.dtype, device=x.device)], 2)


def _zero_past(x: ndarray, length: ndarray) -> ndarray:
    return where(is_before(length[..., None, None, None], x.shape[2], length.ndim + 1), x, 0)


@operation
def empty_cache(
    batch: int, heads: int, capacity: int | None, width: int, dtype: DType, device: Device, per_sample: bool = False
) -> KeyValueCache:
    capacity = _FIRST_CAPACITY if capacity is None else capacity
    length = zeros((batch,) if per_sample else (), INT64, device=device)
    _follow(length, None, 0)
    if current_state().tracer is not None or not _may_make_buffers(length):
        keys, values = (zeros((batch, heads, capacity, width), dtype, device=device) for _ in range(2))
        return KeyValueCache(keys, values, length)
    nothing = zeros((batch, heads, 0, width), dtype, device=device)
    keys, values = (COPY_TOKENS(nothing, length, attrs=Target(capacity)) for _ in range(2))
    return _with_buffers(keys, values, length)


@operation
def extended(
    cache: KeyValueCache, keys: ndarray, values: ndarray, valid_length: ArrayLike | None = None
) -> KeyValueCache:
    """A new cache, so that a search may continue the old one in several ways. Its capacity doubles as often as needed.

    Token i of the (batch, heads, tokens, head size) goes to place `cache.length + i`. Lengths for each sample then stop
    at `valid_length`, so that the next tokens take the places of padding. A 0-d length ignores it.
    """
    old_keys, old_values, length = _valid_contents(cache)
    (batch, heads, count, width), shape = keys.shape, old_keys.shape
    if shape[:2] + shape[3:] != (batch, heads, width) or values.shape != keys.shape:
        raise ValueError(
            f"keys of shape {keys.shape} and values of shape {values.shape} do not fit a cache of shape {shape}; "
            f"make it with this layer's begin_cache({batch}, capacity)"
        )
    dtype = common_float("attention", keys=keys, values=values)
    capacity, start = _capacity_for(length, count, shape[2]), length
    if dtype != old_keys.dtype:
        message = f"attention: the keys are {dtype}, but the cache holds {{}} tokens of {old_keys.dtype}; cast it"
        start = checked(length, length != 0, message, TypeError)
        old_keys = old_values = zeros((batch, heads, 0, width), dtype, device=keys.device)

    end = start + count
    if end.dtype.itemsize < 4:  # it would wrap around, or stop counting
        exact = start.astype(INT64) + count
        message = f"a cache's length of {end.dtype} cannot hold {{}}; cast it to int64"
        end = checked(exact, end.astype(INT64) != exact, message).astype(end.dtype)
    may_be_cut = valid_length is not None and length.ndim > 0
    if has_buffers := _may_make_buffers(keys):
        append = functools.partial(APPEND_TOKENS, attrs=Target(capacity, may_be_cut=may_be_cut))
    else:
        end = checked(end, end > capacity, TOO_FULL, limit=capacity)
        start = checked(start, start < 0, NEGATIVE)
        append = functools.partial(_with_tokens, capacity)
    start = start.astype(INT64, copy=False)
    keys, values = append(old_keys, start, keys), append(old_values, start, values)

    if valid_length is not None and length.ndim:
        valid = as_lengths("attention", valid_length, (batch,), keys)
        end = where(valid >= end, end, where(valid > 0, valid, 0).astype(INT64).astype(end.dtype))
        if not has_buffers:
            keys, values = _zero_past(keys, end), _zero_past(values, end)
    _follow(end, length, count)
    return (_with_buffers if has_buffers else KeyValueCache)(keys, values, end)


def _with_tokens(capacity: int, x: ndarray, length: ndarray, new: ndarray) -> ndarray:
    """What `APPEND_TOKENS` stands for, with zeros where that leaves the values open."""
    result = _zero_past(_padded(x, capacity), length)
    places = arange(new.shape[2], dtype=INT64, device=x.device) + length[..., None]
    if length.ndim:
        result[arange(x.shape[0], dtype=INT64, device=x.device)[:, None], :, places] = new.swapaxes(1, 2)
    else:
        result[:, :, places] = new
    return result
