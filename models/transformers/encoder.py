"""The stack that BERT and its descendants share: embeddings, then layers that normalize after each sum."""

from typing import Any, NamedTuple

from glueball.backends.dtypes import INT64
from glueball.blocks.block import Block
from glueball.blocks.layers.basic import Dense, Dropout
from glueball.blocks.layers.containers import HybridSequential
from glueball.blocks.layers.embedding import Embedding
from glueball.blocks.layers.normalization import LayerNorm
from glueball.blocks.layers.transformer import TransformerEncoderLayer
from glueball.models.transformers.base import PretrainedModel
from glueball.models.transformers.config import Config
from glueball.models.transformers.outputs import HiddenStates
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.views import broadcast_to
from glueball.nd.ops.nn.packed_tokens import PackedTokens, pack_tokens, unpack_tokens
from glueball.nd.ops.primitives.filling import arange, zeros_like
from glueball.pyx.array import ndarray

EMBEDDINGS = {
    "tokens": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "token_types": "embeddings.token_type_embeddings",
    "norm": "embeddings.LayerNorm",
}


def in_each_layer(stack: str, names: dict[str, str]) -> dict[str, str]:
    return {f"layers.{{}}.{ours}": f"{stack}.{{}}.{theirs}" for ours, theirs in names.items()}


class Keys(NamedTuple):
    """What a family's config calls the settings of its layers."""

    width: str = "hidden_size"
    depth: str = "num_hidden_layers"
    heads: str = "num_attention_heads"
    hidden_size: str = "intermediate_size"
    activation: str = "hidden_act"
    dropout: str = "hidden_dropout_prob"
    attention_dropout: str = "attention_probs_dropout_prob"


def encoder_layers(config: Config, keys: Keys, epsilon: float, dropout: float, pre_norm: bool) -> HybridSequential:
    """`dropout` is the default of both rates."""
    sizes = config.count(keys.width, 768), config.count(keys.heads, 12), config.count(keys.hidden_size, 3072)
    rate, layers = config.number(keys.dropout, dropout), HybridSequential()
    for _ in range(config.count(keys.depth, 12)):
        activation = config.activation(keys.activation, "gelu")
        layer = TransformerEncoderLayer(*sizes, rate, activation, pre_norm, epsilon=epsilon, drop_hidden=False)
        layer.attention.dropout = config.number(keys.attention_dropout, dropout)
        layers.add(layer)
    return layers


class TextEncoder(PretrainedModel):
    __glueball_optional__ = "pooler"
    __glueball_unused__ = "position_ids|token_type_ids|decoder.bias"

    def __init__(
        self, config: Config, keys: Keys, epsilon: float, token_types: int = 0, padding_id: int | None = None
    ) -> None:
        """With a `padding_id`, positions follow that number, and count only the other tokens."""
        super().__init__(config)
        config.choice("position_embedding_type", "absolute")
        config.choice("is_decoder", False)
        self.keys, self.epsilon, self.padding_id = keys, epsilon, padding_id
        self.width = config.count(keys.width, 768)
        places = config.count("max_position_embeddings", 512)
        self.max_tokens = places if padding_id is None else places - padding_id - 1
        self.tokens = Embedding(config.count("vocab_size"), self.width)
        self.positions = Embedding(places, self.width)
        self.token_types = Embedding(token_types, self.width) if token_types else None
        self.norm = LayerNorm(epsilon=epsilon, in_channels=self.width)
        self.dropout = Dropout(config.number(keys.dropout, 0.1))
        self.layers = encoder_layers(config, keys, epsilon, 0.1, pre_norm=False)
        self.pooler: Block | None = Dense(self.width, "tanh", in_units=self.width)

    def forward(
        self,
        input_ids: ArrayLike,
        attention_mask: ArrayLike | None = None,
        token_type_ids: ArrayLike | None = None,
        position_ids: ArrayLike | None = None,
        *,
        skip_padding: bool = False,
    ) -> Any:
        """All are (batch, tokens). With `skip_padding`, the states of the padding may be left as zeros."""
        ids = as_array(input_ids)
        if ids.ndim != 2 or ids.shape[1] == 0:
            raise ValueError(f"input_ids need the axes (batch, tokens) and a token, but their shape is {ids.shape}")
        mask = _like(ids, "attention_mask", attention_mask)
        types, positions = _like(ids, "token_type_ids", token_type_ids), _like(ids, "position_ids", position_ids)
        if mask is not None and skip_padding and self.packs_any_mask():
            x = self.states(ids, types, positions, None, _packed_with_first(ids, mask != 0))
        else:
            x = self.states(ids, types, positions, None if mask is None else (mask != 0)[:, None], None)
        return HiddenStates(x, None if self.pooler is None else self.pooler(x[:, 0]))

    def __glueball_states__(self, ids: ndarray, packed: PackedTokens | None) -> Any:
        return self.states(ids, None, None, None, packed)

    def states(
        self,
        ids: ndarray,
        types: ndarray | None,
        positions: ndarray | None,
        mask: ndarray | None,
        packed: PackedTokens | None,
    ) -> Any:
        """The last layer's, as (batch, tokens, width). If there are `packed` tokens, only theirs are computed."""
        positions = self.default_positions(ids) if positions is None else positions
        bias = self.attention_bias(ids)
        x = self.tokens(_chosen(ids, packed))
        if self.token_types is not None:
            x = x + self.token_types(_chosen(zeros_like(ids) if types is None else types, packed))
        x = self.dropout(self.norm(x + self.positions(_chosen(positions, packed))))
        x = x if packed is None else packed.with_tokens(x)
        for layer in self.layers:
            x = layer(x, mask, bias=bias)
        return x if packed is None else unpack_tokens(x)

    def default_positions(self, ids: ndarray) -> ndarray:
        if ids.shape[1] > self.max_tokens:
            raise ValueError(f"this model takes at most {self.max_tokens} tokens, not {ids.shape[1]}; truncate them")
        if self.padding_id is None:
            return arange(ids.shape[1], dtype=INT64, device=ids.device)[None]
        is_real = (ids != self.padding_id).astype(INT64)
        counts: ndarray = is_real.cumsum(1) * is_real
        return counts + self.padding_id

    def attention_bias(self, ids: ndarray) -> ndarray | None:
        return None

    def packs_any_mask(self) -> bool:
        return True


def _like(ids: ndarray, name: str, given: ArrayLike | None) -> ndarray | None:
    if given is None:
        return None
    x = as_array(given, None, ids.device)
    if x.ndim != 2 or x.shape[1] != ids.shape[1] or not (x.shape[0] == ids.shape[0] or x.shape[0] == 1):
        raise ValueError(f"{name} must have the shape of input_ids, {ids.shape}, not {x.shape}")
    return x


def _chosen(x: ndarray, packed: PackedTokens | None) -> ndarray:
    return x if packed is None else broadcast_to(x, packed.mask.shape)[packed.samples, packed.columns]


def _packed_with_first(ids: ndarray, is_real: ndarray) -> PackedTokens:
    """Classifiers read the first column even where it is padding. It is then a query, but in no range of keys."""
    is_real, is_first = broadcast_to(is_real, ids.shape), arange(ids.shape[1], dtype=INT64, device=ids.device) == 0
    packed = pack_tokens(ids, mask=is_real | is_first)
    starts = packed.starts + (~is_real[:, 0]).astype(INT64)[packed.samples]
    return PackedTokens(packed.tokens, packed.positions, starts, *packed[3:])
