"""Layers."""

from glueball.blocks.block import Block as Block, HybridBlock as HybridBlock
from glueball.blocks.layers.activations import (
    ELU as ELU,
    GELU as GELU,
    SELU as SELU,
    LeakyReLU as LeakyReLU,
    PReLU as PReLU,
    SiLU as SiLU,
    Swish as Swish,
)
from glueball.blocks.layers.adaptive_pooling import (
    AdaptiveAvgPool1D as AdaptiveAvgPool1D,
    AdaptiveAvgPool1d as AdaptiveAvgPool1d,
    AdaptiveAvgPool2D as AdaptiveAvgPool2D,
    AdaptiveAvgPool2d as AdaptiveAvgPool2d,
    AdaptiveAvgPool3D as AdaptiveAvgPool3D,
    AdaptiveAvgPool3d as AdaptiveAvgPool3d,
    AdaptiveMaxPool1D as AdaptiveMaxPool1D,
    AdaptiveMaxPool1d as AdaptiveMaxPool1d,
    AdaptiveMaxPool2D as AdaptiveMaxPool2D,
    AdaptiveMaxPool2d as AdaptiveMaxPool2d,
    AdaptiveMaxPool3D as AdaptiveMaxPool3D,
    AdaptiveMaxPool3d as AdaptiveMaxPool3d,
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
from glueball.blocks.layers.convolution import (
    Conv1D as Conv1D,
    Conv1DTranspose as Conv1DTranspose,
    Conv2D as Conv2D,
    Conv2DTranspose as Conv2DTranspose,
    Conv3D as Conv3D,
    Conv3DTranspose as Conv3DTranspose,
)
from glueball.blocks.layers.deformable import (
    DeformableConvolution as DeformableConvolution,
    ModulatedDeformableConvolution as ModulatedDeformableConvolution,
)
from glueball.blocks.layers.embedding import Embedding as Embedding, EmbeddingBag as EmbeddingBag
from glueball.blocks.layers.functions import HybridLambda as HybridLambda, Lambda as Lambda
from glueball.blocks.layers.normalization import (
    BatchNorm as BatchNorm,
    BatchNormReLU as BatchNormReLU,
    GroupNorm as GroupNorm,
    InstanceNorm as InstanceNorm,
    LayerNorm as LayerNorm,
    RMSNorm as RMSNorm,
)
from glueball.blocks.layers.pooling import (
    AvgPool1D as AvgPool1D,
    AvgPool2D as AvgPool2D,
    AvgPool3D as AvgPool3D,
    GlobalAvgPool1D as GlobalAvgPool1D,
    GlobalAvgPool2D as GlobalAvgPool2D,
    GlobalAvgPool3D as GlobalAvgPool3D,
    GlobalMaxPool1D as GlobalMaxPool1D,
    GlobalMaxPool2D as GlobalMaxPool2D,
    GlobalMaxPool3D as GlobalMaxPool3D,
    MaxPool1D as MaxPool1D,
    MaxPool2D as MaxPool2D,
    MaxPool3D as MaxPool3D,
)
from glueball.blocks.layers.rearranging import (
    PixelShuffle1D as PixelShuffle1D,
    PixelShuffle2D as PixelShuffle2D,
    PixelShuffle3D as PixelShuffle3D,
    ReflectionPad2D as ReflectionPad2D,
)
from glueball.blocks.layers.transformer import (
    TransformerDecoderLayer as TransformerDecoderLayer,
    TransformerEncoderLayer as TransformerEncoderLayer,
)
from glueball.blocks.symbol_block import SymbolBlock as SymbolBlock
from glueball.nd.exports import export_all as _export_all
from glueball.nd.ops.nn.attention import KeyValueCache as KeyValueCache
from glueball.train.distributed.batch_norm import SyncBatchNorm as SyncBatchNorm

_export_all(globals())
