"""Layers for ids and sequences."""

from glueball.blocks.layers.attention import MultiHeadAttention
from glueball.blocks.layers.embedding import Embedding, EmbeddingBag
from glueball.blocks.layers.transformer import TransformerDecoderLayer, TransformerEncoderLayer
from glueball.nd.ops.nn.attention import KeyValueCache

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "KeyValueCache",
    "MultiHeadAttention",
    "TransformerDecoderLayer",
    "TransformerEncoderLayer",
]
