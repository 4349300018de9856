"""BERT (Devlin et al., 2019)."""

from typing import Any

from glueball.blocks.layers.basic import Dense, Dropout
from glueball.blocks.layers.containers import HybridSequential
from glueball.blocks.layers.embedding import Embedding
from glueball.blocks.layers.normalization import LayerNorm
from glueball.blocks.layers.transformer import TransformerEncoderLayer
from glueball.models.transformers.base import PretrainedModel
from glueball.models.transformers.config import Config
from glueball.models.transformers.outputs import HiddenStates, Logits
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.ops.primitives.filling import arange, zeros_like

_LAYER = {
    **{f"attention.{name}": f"attention.self.{name}" for name in ("query", "key", "value")},
    "attention.output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
}


class BertModel(PretrainedModel):
    __glueball_prefix__ = "bert"
    __glueball_optional__ = "pooler"
    __glueball_names__ = {
        "tokens": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "token_types": "embeddings.token_type_embeddings",
        "norm": "embeddings.LayerNorm",
        **{f"layers.{{}}.{ours}": f"encoder.layer.{{}}.{theirs}" for ours, theirs in _LAYER.items()},
        "pooler": "pooler.dense",
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config.choice("position_embedding_type", "absolute")
        config.choice("is_decoder", False)
        width, epsilon = config.count("hidden_size", 768), config.number("layer_norm_eps", 1e-12)
        rate, sizes = config.number("hidden_dropout_prob", 0.1), config.count("intermediate_size", 3072)
        self.tokens = Embedding(config.count("vocab_size", 30522), width)
        self.positions = Embedding(config.count("max_position_embeddings", 512), width)
        self.token_types = Embedding(config.count("type_vocab_size", 2), width)
        self.norm, self.dropout, self.layers = (
            LayerNorm(epsilon=epsilon, in_channels=width),
            Dropout(rate),
            HybridSequential(),
        )
        for _ in range(config.count("num_hidden_layers", 12)):
            heads, activation = config.count("num_attention_heads", 12), config.activation("hidden_act", "gelu")
            self.layers.add(TransformerEncoderLayer(width, heads, sizes, rate, activation, epsilon=epsilon))
        self.pooler: Dense | None = Dense(width, "tanh", in_units=width)

    def forward(
        self, input_ids: ArrayLike, attention_mask: ArrayLike | None = None, token_type_ids: ArrayLike | None = None
    ) -> Any:
        ids = as_array(input_ids)
        types = zeros_like(ids) if token_type_ids is None else token_type_ids
        x = self.tokens(ids) + self.token_types(types)
        x = self.dropout(self.norm(x + self.positions(arange(ids.shape[1], dtype="int64", device=ids.device))))
        mask = None if attention_mask is None else (as_array(attention_mask) != 0)[:, None]
        for layer in self.layers:
            x = layer(x, mask)
        return HiddenStates(x, None if self.pooler is None else self.pooler(x[:, 0]))


class BertForSequenceClassification(PretrainedModel):
    __glueball_names__ = {"classifier": "classifier"}

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.body = BertModel(config)
        self.dropout = Dropout(config.number("classifier_dropout", config.number("hidden_dropout_prob", 0.1)))
        self.classifier = Dense(config.num_labels, in_units=config.count("hidden_size", 768))

    def forward(
        self, input_ids: ArrayLike, attention_mask: ArrayLike | None = None, token_type_ids: ArrayLike | None = None
    ) -> Any:
        return Logits(self.classifier(self.dropout(self.body(input_ids, attention_mask, token_type_ids).pooler_output)))
