"""What `MultiHeadAttention` does between its Dense layers.

All that looks at a size is an `operation`, so that a graph can hold it where the number of tokens depends on values.
"""

from glueball.backends.dtypes import INT64
from glueball.backends.shapes import broadcasts_to
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.value_checks import checked
from glueball.nd.core.views import broadcast_to
from glueball.nd.ops.nn.attention import key_ranges
from glueball.nd.ops.nn.packed_tokens import (
    PackedTokens,
    pack_tokens,
    padded,
    ranks,
    require_all_tokens,
    sample_ranges,
)
from glueball.nd.ops.nn.sequences import as_lengths, is_before
from glueball.nd.ops.primitives.elementwise import maximum, minimum, where
from glueball.nd.ops.primitives.filling import arange
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

_CACHE_GROWS = "; its keys are the cache's capacity, which grows, so call cache.reserve(tokens) before you make it"


@operation
def split_heads(x: ndarray, heads: int) -> ndarray:
    """To (batch, heads, tokens, size). Packed tokens become a batch of one."""
    x = x[None] if x.ndim == 2 else x
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


@operation
def merge_heads(x: ndarray) -> ndarray:
    batch, heads, count, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, count, heads * size)


@operation
def mask_with_heads(given: ArrayLike, queries: ndarray, keys: ndarray, has_cache: bool) -> ndarray:
    mask, shape = as_array(given, None, queries.device), (*queries.shape[:3], keys.shape[2])
    with_heads = mask[:, None] if mask.ndim == 3 else mask
    if with_heads.ndim != 4 or not broadcasts_to(with_heads.shape, shape):
        raise ValueError(
            f"the mask needs the axes (batch, queries, keys) or (batch, heads, queries, keys) = {shape}, any of which "
            f"may have size 1, but its shape is {mask.shape}{_CACHE_GROWS if has_cache else ''}"
        )
    return with_heads


def as_bias(given: ArrayLike, queries: ndarray) -> ndarray:
    bias = as_arrays(queries, given)[1]
    if bias.ndim != 4:  # three could mean (batch, ...), as in a mask, or (heads, ...)
        raise ValueError(
            "the bias needs the axes (batch, heads, queries, keys), any of which may have size 1, "
            f"but its shape is {bias.shape}"
        )
    return bias


@operation
def length_after(length: ndarray | None, keys: ndarray) -> ndarray:
    """With these keys added to a cache of this length, if there is one."""
    return as_array(keys.shape[2], INT64, keys.device) if length is None else length + keys.shape[2]


@operation
def positions_from(first: ndarray, x: ndarray) -> ndarray:
    """For the tokens of (batch, heads, tokens, size). `first` is 0-d or has an entry for each sample."""
    return arange(x.shape[2], dtype=INT64, device=x.device) + first[..., None]


@operation
def positions_up_to(end: ndarray, x: ndarray) -> ndarray:
    return arange(-x.shape[2], 0, dtype=INT64, device=x.device) + end[..., None]


@operation
def ranges_in_batch(
    queries: ndarray,
    keys: ndarray,
    causal: bool,
    window: int | None,
    valid_length: ArrayLike | None,
    first: ndarray | None,
    used: ndarray | None,
    query_counts: ndarray | None,
) -> tuple[ndarray | None, ndarray | None]:
    """As from `key_ranges`, but empty for the queries past each sample's count."""
    starts, stops = key_ranges(queries, keys, causal, window, valid_length, first, used)
    if query_counts is not None:
        is_real = is_before(query_counts[:, None], queries.shape[2], 1)
        stops = where(is_real, as_array(keys.shape[2], INT64, keys.device) if stops is None else stops, 0)
    return starts, stops


@operation
def ranges_in_row(packed: PackedTokens, queries: ndarray, causal: bool, window: int | None) -> tuple[ndarray, ndarray]:
    """For self-attention among packed tokens."""
    require_all_tokens("attention", packed)
    starts, stops = key_ranges(queries, queries, causal, window)
    return (
        packed.starts if starts is None else maximum(starts, packed.starts),
        packed.stops if stops is None else minimum(stops, packed.stops),
    )


@operation
def ranges_in_other_row(queries: PackedTokens, keys: PackedTokens) -> tuple[ndarray, ndarray]:
    require_all_tokens("attention", queries)
    require_all_tokens("attention", keys)
    if queries.mask.shape[0] != keys.mask.shape[0]:
        raise ValueError(
            f"attention: the queries were packed from a batch of shape {queries.mask.shape}, and the keys from one of "
            f"shape {keys.mask.shape}; all need one batch size"
        )
    return sample_ranges(keys.mask, queries.samples)


@operation
def pack_valid(x: ndarray, valid_length: ArrayLike, earlier: ndarray | None) -> PackedTokens:
    """The tokens that count as valid keys when they follow those that came `earlier` in a cache."""
    lengths = as_lengths("attention", valid_length, x.shape[:1], x)
    return pack_tokens(x, mask=is_before((lengths if earlier is None else lengths - earlier)[:, None], x.shape[1], 1))


@operation
def picked(role: str, given: ArrayLike, packed: PackedTokens) -> ndarray:
    """What (batch, tokens, ...) holds for the packed tokens."""
    x = as_array(given, None, packed.mask.device)
    if x.shape[:2] != packed.mask.shape:
        raise ValueError(f"the {role} must have the query's (batch, tokens) = {packed.mask.shape}, not shape {x.shape}")
    return x[packed.samples, packed.columns]


@operation
def picked_positions(given: ArrayLike, packed: PackedTokens) -> ndarray:
    positions, shape = as_array(given, None, packed.mask.device), packed.mask.shape
    if not positions.ndim or positions.shape[-1] != shape[1] or not broadcasts_to(positions.shape, shape):
        raise ValueError(f"the positions need the axes (tokens,) or (batch, tokens) = {shape}, not {positions.shape}")
    return broadcast_to(positions, shape)[packed.samples, packed.columns]


@operation
def left_aligned(packed: PackedTokens, rows: ndarray, must_stay: bool = False) -> ndarray:
    """A batch with a row for each packed token, and all the padding at the end of each sample."""
    require_all_tokens("attention", packed)
    columns = ranks(packed.starts)
    if must_stay:
        message = "with packed tokens, a mask or a bias needs all padding at the end, but there is some before token {}"
        columns = checked(packed.columns, packed.columns != columns, message)
    return padded(packed.with_tokens(rows), columns)


@operation
def from_left_aligned(packed: PackedTokens, batch: ndarray) -> ndarray:
    return batch[packed.samples, ranks(packed.starts)]


@operation
def shorter(lengths: ndarray, valid_length: ArrayLike) -> ndarray:
    given = as_lengths("attention", valid_length, lengths.shape, lengths)
    return where(given >= lengths, lengths, where(given > 0, given, 0).astype(INT64))
