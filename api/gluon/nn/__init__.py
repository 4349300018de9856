"""Layers."""

from glueball.blocks.block import Block as Block, HybridBlock as HybridBlock
from glueball.blocks.layers.activations import *
from glueball.blocks.layers.adaptive_pooling import (
    AdaptiveAvgPool1D as AdaptiveAvgPool1D,
    AdaptiveAvgPool2D as AdaptiveAvgPool2D,
    AdaptiveAvgPool3D as AdaptiveAvgPool3D,
    AdaptiveMaxPool1D as AdaptiveMaxPool1D,
    AdaptiveMaxPool2D as AdaptiveMaxPool2D,
    AdaptiveMaxPool3D as AdaptiveMaxPool3D,
)
from glueball.blocks.layers.attention import MultiHeadAttention as MultiHeadAttention
from glueball.blocks.layers.basic import (
    Activation as Activation,
    Dense as Dense,
    Dropout as Dropout,
    Flatten as Flatten,
    Identity as Identity,
)
from glueball.blocks.layers.containers import (
    Concatenate as Concatenate,
    HybridConcatenate as HybridConcatenate,
    HybridSequential as HybridSequential,
    Sequential as Sequential,
)
from glueball.blocks.layers.convolution import *
from glueball.blocks.layers.deformable import (
    DeformableConvolution as DeformableConvolution,
    ModulatedDeformableConvolution as ModulatedDeformableConvolution,
)
from glueball.blocks.layers.embedding import Embedding as Embedding, EmbeddingBag as EmbeddingBag
from glueball.blocks.layers.feed_forward import GatedFeedForward as GatedFeedForward
from glueball.blocks.layers.functions import HybridLambda as HybridLambda, Lambda as Lambda
from glueball.blocks.layers.normalization import (
    BatchNorm as BatchNorm,
    BatchNormReLU as BatchNormReLU,
    GroupNorm as GroupNorm,
    InstanceNorm as InstanceNorm,
    LayerNorm as LayerNorm,
    RMSNorm as RMSNorm,
)
from glueball.blocks.layers.pooling import *
from glueball.blocks.layers.rearranging import (
    PixelShuffle1D as PixelShuffle1D,
    PixelShuffle2D as PixelShuffle2D,
    PixelShuffle3D as PixelShuffle3D,
    ReflectionPad2D as ReflectionPad2D,
)
from glueball.blocks.layers.rotary import RotaryEmbedding as RotaryEmbedding
from glueball.blocks.layers.transformer import (
    TransformerDecoderLayer as TransformerDecoderLayer,
    TransformerEncoderLayer as TransformerEncoderLayer,
)
from glueball.blocks.symbol_block import SymbolBlock as SymbolBlock
from glueball.nd.exports import export_all as _export_all
from glueball.nd.ops.nn.key_value_cache import KeyValueCache as KeyValueCache
from glueball.nd.ops.nn.packed_tokens import PackedTokens as PackedTokens
from glueball.train.distributed.batch_norm import SyncBatchNorm as SyncBatchNorm

AdaptiveAvgPool1d = AdaptiveAvgPool1D
AdaptiveAvgPool2d = AdaptiveAvgPool2D
AdaptiveAvgPool3d = AdaptiveAvgPool3D
AdaptiveMaxPool1d = AdaptiveMaxPool1D
AdaptiveMaxPool2d = AdaptiveMaxPool2D
AdaptiveMaxPool3d = AdaptiveMaxPool3D

_export_all(globals())
