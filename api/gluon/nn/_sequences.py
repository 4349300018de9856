"""Layers for ids and sequences."""

from glueball.blocks.layers.attention import MultiHeadAttention as MultiHeadAttention
from glueball.blocks.layers.embedding import Embedding as Embedding, EmbeddingBag as EmbeddingBag
from glueball.blocks.layers.transformer import (
    TransformerDecoderLayer as TransformerDecoderLayer,
    TransformerEncoderLayer as TransformerEncoderLayer,
)
from glueball.nd.ops.nn.attention import KeyValueCache as KeyValueCache
