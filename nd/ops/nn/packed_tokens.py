"""The real tokens of a padded batch in one row, so that nothing is computed for the padding."""

from typing import NamedTuple

from glueball.backends.dtypes import BOOL, INT64
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.value_checks import checked
from glueball.nd.ops.indexing.selecting import nonzero
from glueball.nd.ops.nn.sequences import as_lengths, is_before, within_steps
from glueball.nd.ops.primitives.filling import arange, zeros
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


class PackedTokens(NamedTuple):
    """The real `tokens` of a batch as (count, features), sample after sample. It comes from `npx.pack_tokens`.

    For each token, `positions` counts the real tokens before it in its sample, and that sample is
    `tokens[starts[i] : stops[i]]`. It came from `[samples[i], columns[i]]` of the batch, where `mask` is true.
    """

    tokens: ndarray
    positions: ndarray
    starts: ndarray
    stops: ndarray
    samples: ndarray
    columns: ndarray
    mask: ndarray

    def with_tokens(self, tokens: ndarray) -> "PackedTokens":
        """Other values for the same tokens, as in `packed.with_tokens(norm(packed.tokens))`."""
        return PackedTokens(tokens, *self[1:])


def _as_mask(given: ArrayLike, x: ndarray) -> ndarray:
    mask = as_array(given, None, x.device).to_device(x.device)
    if mask.dtype.kind not in "biu":
        raise TypeError(
            f"pack_tokens: the mask must be true for real tokens, not {mask.dtype}; pass `mask == 1` for one of ones "
            "and zeros"
        )
    if mask.shape != x.shape[:2]:
        raise ValueError(f"pack_tokens: the mask must have shape (batch, tokens) = {x.shape[:2]}, not {mask.shape}")
    if mask.dtype.kind == "i":
        mask = checked(mask, mask < 0, "pack_tokens: the mask must be 1 for real tokens and else 0, but holds {}")
    return mask.copy() if mask.dtype == BOOL else mask != 0


def sample_ranges(mask: ndarray, samples: ndarray) -> tuple[ndarray, ndarray]:
    """Where each of these samples starts and stops among the tokens that were packed by this mask."""
    counts = mask.sum(1, dtype=INT64)
    stops = counts.cumsum()
    return (stops - counts)[samples], stops[samples]


def ranks(starts: ndarray) -> ndarray:
    """How many tokens of its own sample come before each."""
    return arange(starts.shape[0], dtype=INT64, device=starts.device) - starts


@operation
def pack_tokens(data: ArrayLike, valid_length: ArrayLike | None = None, mask: ArrayLike | None = None) -> PackedTokens:
    """The real tokens of (batch, tokens, ...), as `nn.PackedTokens`, which attention and transformer layers take.

    Those are the first `valid_length` of each sample, or those where `mask`, of (batch, tokens), is true.
    """
    x = as_array(data)
    if x.ndim < 2:
        raise ValueError(f"pack_tokens: the input needs the axes (batch, tokens, ...), but its shape is {x.shape}")
    if mask is not None and valid_length is None:
        is_real = _as_mask(mask, x)
    elif valid_length is not None and mask is None:
        lengths = as_lengths("pack_tokens", valid_length, x.shape[:1], x)
        is_real = is_before(within_steps("pack_tokens", lengths, 0, x.shape[1])[:, None], x.shape[1], 1)
    else:
        raise TypeError("pack_tokens: pass either valid_length or mask=, to say which tokens are real")
    samples, columns = nonzero(is_real)
    starts, stops = sample_ranges(is_real, samples)
    return PackedTokens(x[samples, columns], ranks(starts), starts, stops, samples, columns, is_real)


def require_all_tokens(name: str, packed: PackedTokens) -> None:
    if packed.tokens.shape[:1] != packed.samples.shape:
        raise ValueError(
            f"{name}: {packed.samples.size} tokens were packed, but they have been replaced by an array of shape "
            f"{packed.tokens.shape}; it needs a row for each"
        )


def padded(packed: PackedTokens, columns: ndarray) -> ndarray:
    """A batch with the tokens in these columns, and zeros elsewhere."""
    tokens = packed.tokens
    out = zeros((*packed.mask.shape, *tokens.shape[1:]), tokens.dtype, device=tokens.device)
    out[packed.samples, columns] = tokens
    return out


@operation
def unpack_tokens(packed: PackedTokens) -> ndarray:
    """The batch of (batch, tokens, ...) with each token back in its place, and zeros for the padding."""
    # An exported graph holds named tuples as plain ones.
    is_whole = isinstance(packed, tuple) and len(packed) == len(PackedTokens._fields)
    if not is_whole or not all(isinstance(field, ndarray) for field in packed):
        raise TypeError(
            f"unpack_tokens: takes what pack_tokens gives, not this {type(packed).__name__}; to unpack an array, pass "
            "`packed.with_tokens(array)`"
        )
    packed = PackedTokens(*packed)
    require_all_tokens("unpack_tokens", packed)
    return padded(packed, packed.columns)
