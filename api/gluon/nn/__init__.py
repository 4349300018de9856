"""Layers."""

from glueball.blocks.block import Block, HybridBlock
from glueball.blocks.layers.activations import ELU, GELU, SELU, LeakyReLU, PReLU, SiLU, Swish
from glueball.blocks.layers.adaptive_pooling import (
    AdaptiveAvgPool1D,
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2D,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3D,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1D,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2D,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3D,
    AdaptiveMaxPool3d,
)
from glueball.blocks.layers.basic import Activation, Dense, Dropout, Flatten, Identity
from glueball.blocks.layers.containers import Concatenate, HybridConcatenate, HybridSequential, Sequential
from glueball.blocks.layers.convolution import Conv1D, Conv1DTranspose, Conv2D, Conv2DTranspose, Conv3D, Conv3DTranspose
from glueball.blocks.layers.deformable import DeformableConvolution, ModulatedDeformableConvolution
from glueball.blocks.layers.functions import HybridLambda, Lambda
from glueball.blocks.layers.normalization import BatchNorm, BatchNormReLU, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from glueball.blocks.layers.pooling import (
    AvgPool1D,
    AvgPool2D,
    AvgPool3D,
    GlobalAvgPool1D,
    GlobalAvgPool2D,
    GlobalAvgPool3D,
    GlobalMaxPool1D,
    GlobalMaxPool2D,
    GlobalMaxPool3D,
    MaxPool1D,
    MaxPool2D,
    MaxPool3D,
)
from glueball.blocks.layers.rearranging import PixelShuffle1D, PixelShuffle2D, PixelShuffle3D, ReflectionPad2D
from glueball.blocks.symbol_block import SymbolBlock
from glueball.gluon.nn import _sequences
from glueball.gluon.nn._sequences import *
from glueball.train.distributed.batch_norm import SyncBatchNorm

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "Activation",
    "AdaptiveAvgPool1D",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2D",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3D",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1D",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2D",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3D",
    "AdaptiveMaxPool3d",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "BatchNorm",
    "BatchNormReLU",
    "Block",
    "Concatenate",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "DeformableConvolution",
    "Dense",
    "Dropout",
    "Flatten",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "GroupNorm",
    "HybridBlock",
    "HybridConcatenate",
    "HybridLambda",
    "HybridSequential",
    "Identity",
    "InstanceNorm",
    "Lambda",
    "LayerNorm",
    "LeakyReLU",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "ModulatedDeformableConvolution",
    "PReLU",
    "PixelShuffle1D",
    "PixelShuffle2D",
    "PixelShuffle3D",
    "RMSNorm",
    "ReflectionPad2D",
    "Sequential",
    "SiLU",
    "Swish",
    "SymbolBlock",
    "SyncBatchNorm",
]
__all__ += _sequences.__all__
