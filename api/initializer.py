"""Ways to give parameters their first values; also named `glueball.init`."""

from glueball.blocks.initializer import (
    Constant as Constant,
    InitDesc as InitDesc,
    Initializer as Initializer,
    Load as Load,
    Mixed as Mixed,
    MSRAPrelu as MSRAPrelu,
    Normal as Normal,
    One as One,
    Orthogonal as Orthogonal,
    Uniform as Uniform,
    Xavier as Xavier,
    Zero as Zero,
    create as create,
    register as register,
)
from glueball.blocks.layer_initializers import Bilinear as Bilinear, LSTMBias as LSTMBias, RNNFused as RNNFused
from glueball.nd.exports import export_all as _export_all

_export_all(globals())
