"""Multi-head attention."""

from typing import Any

from numpy.typing import DTypeLike

from glueball.backends.device import Device
from glueball.backends.dtypes import FLOAT32, INT64, as_dtype, is_inexact
from glueball.blocks.block import HybridBlock
from glueball.blocks.initializer import Initializer
from glueball.blocks.layers.basic import Dense, checked_count, checked_fraction
from glueball.blocks.layers.normalization import changed_settings
from glueball.blocks.settings import Configured, checked_flag
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.ops.nn.attention import attend, cleaned, split_heads, spoiled
from glueball.nd.ops.nn.key_value_cache import KeyValueCache, contents, empty_cache, extended
from glueball.nd.ops.primitives.filling import full
from glueball.pyx.array import ndarray


def as_tokens(role: str, value: ArrayLike) -> ndarray:
    x = as_array(value)
    if x.ndim != 3:
        raise ValueError(f"the {role} must have the axes (batch, tokens, features), but its shape is {x.shape}")
    return x


def may_hide_padding(causal: bool, mask: object, valid_length: object, cache: object) -> bool:
    """Padding in a cache has to be masked, so decoding without a mask is spared the search for NaN."""
    return mask is not None or valid_length is not None or (causal and cache is None)


class MultiHeadAttention(Configured, HybridBlock):
    """Scaled dot-product attention in `num_heads` heads that share out `units` features, with `dropout` on its weights.

    The Dense layers `query`, `key` and `value` come before it and `output` after. If it is `causal`, a query sees no
    later key, where the last query goes with the last key.
    """

    dropout: float
    causal: bool

    def __init__(
        self,
        units: int,
        num_heads: int,
        dropout: float = 0.0,
        causal: bool = False,
        use_bias: bool = True,
        weight_initializer: Initializer | str | None = None,
    ) -> None:
        super().__init__()
        self.__units, self.__heads = checked_count(self, "units", units), checked_count(self, "num_heads", num_heads)
        if units % num_heads:
            raise ValueError(f"MultiHeadAttention: {units} units do not divide into {num_heads} heads")
        self.dropout = checked_fraction(self, "dropout", dropout)
        self.causal = checked_flag(self, "causal", causal)
        self.__use_bias = checked_flag(self, "use_bias", use_bias)
        self.query, self.key, self.value, self.output = (
            Dense(units, use_bias=use_bias, flatten=False, weight_initializer=weight_initializer, in_units=inputs)
            for inputs in (0, 0, 0, units)
        )

    @accepts_ctx
    def begin_cache(
        self,
        batch_size: int,
        capacity: int | None = None,
        device: Device | None = None,
        *,
        dtype: DTypeLike | None = None,
        per_sample: bool = False,
    ) -> KeyValueCache:
        """An empty cache with places for `capacity` tokens, by default in the parameters' dtype and on their device.

        With `per_sample`, each sample has a length of its own.
        """
        batch = checked_count(self, "batch_size", batch_size)
        capacity = None if capacity is None else checked_count(self, "capacity", capacity)
        # The Dense layers may have been wrapped or quantized, so no parameter is known by name.
        parameters = [*self.output.collect_params().values(), *self.collect_params().values()]
        if dtype is None:
            dtype = next((x.dtype for x in parameters if is_inexact(x.dtype)), FLOAT32)
        devices = parameters[0].list_device()
        device = devices[0] if device is None and len(devices) == 1 else parameters[0].data(device).device
        width, per_sample = self.__units // self.__heads, checked_flag(self, "per_sample", per_sample)
        return empty_cache(batch, self.__heads, capacity, width, as_dtype(dtype), device, per_sample)

    def project(self, key: ArrayLike, value: ArrayLike | None = None) -> KeyValueCache:
        """A full cache of these keys and values, to pass as `key` to any number of calls."""
        keys, values = self.__projected(key, value, is_guarded=True)
        return KeyValueCache(keys, values, full((), keys.shape[2], INT64, device=keys.device))

    def __projected(self, key: ArrayLike, value: ArrayLike | None, is_guarded: bool) -> tuple[ndarray, ndarray]:
        """If it `is_guarded`, the keys alone are NaN for a token that is not finite."""
        key = as_tokens("key", key)
        value = None if value is None else as_tokens("value", value)
        if is_guarded:
            key, is_bad = cleaned(key)
            value, bad_values = (key, is_bad) if value is None else cleaned(value)
            keys, values = spoiled(self.key(key), is_bad | bad_values), self.value(value)
        else:
            keys, values = self.key(key), self.value(key if value is None else value)
        return split_heads(keys, self.__heads), split_heads(values, self.__heads)

    def forward(
        self,
        query: ArrayLike,
        key: ArrayLike | KeyValueCache | None = None,
        value: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        valid_length: ArrayLike | None = None,
        cache: KeyValueCache | None = None,
    ) -> Any:
        """All inputs and the result are (batch, tokens, features). `key` defaults to `query`, and `value` to `key`.

        A query attends where `mask`, of (batch, queries, keys) or (batch, heads, queries, keys), is true, and to the
        first `valid_length` keys of its sample. One that may attend to nothing mixes no values and gets only the bias.
        NaN or infinity in a token reaches only the queries that attend to it.

        With a `cache`, the keys and values follow those in it, and the result is (output, new cache). The mask then
        has a place for each token of its capacity.
        """
        attends_to_itself = key is None or key is query
        query = as_tokens("query", query)
        if not isinstance(cache, KeyValueCache | None):
            raise TypeError(f"the cache must come from begin_cache or an earlier call, not be a {type(cache).__name__}")
        key = query if key is None else key
        is_guarded = may_hide_padding(self.causal, mask, valid_length, cache)
        used = bad_queries = None
        if is_guarded:
            query, is_bad = cleaned(query)
            bad_queries = None if attends_to_itself else is_bad  # a token that may not see itself is padding
        queries = split_heads(self.query(query), self.__heads)
        if not isinstance(key, KeyValueCache):
            keys, values = self.__projected(key, value, is_guarded)
        elif value is None and cache is None:
            keys, values, used = contents(key)
        else:
            raise ValueError("a key that comes from project holds the values too, and goes with no other cache")
        if cache is not None:
            used = cache.length + keys.shape[2]  # with padding, since the last query goes with the last new key
            cache = extended(cache, keys, values, valid_length)
            keys, values, _ = contents(cache)
        limits = used, mask, valid_length, self.causal
        mixed, is_spoiled = attend(queries, keys, values, *limits, self.dropout, is_guarded, bad_queries)
        output = self.output(mixed) if is_spoiled is None else spoiled(self.output(mixed), is_spoiled)
        return output if cache is None else (output, cache)

    def __glueball_settings__(self) -> str:
        changed = changed_settings(dropout=(self.dropout, 0), use_bias=(self.__use_bias, True))
        return f"{self.__units}, num_heads={self.__heads}{', causal' if self.causal else ''}{changed}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__glueball_settings__()})"
