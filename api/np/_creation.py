"""Making arrays."""

from glueball.nd.core.asarray import array, asarray, ascontiguousarray
from glueball.nd.ops.creation.grids import c_, fromfunction, indices, meshgrid, mgrid, ogrid, r_
from glueball.nd.ops.creation.matrices import diag, diagflat, diagonal, eye, tri, tril, triu, vander
from glueball.nd.ops.creation.ranges import bartlett, blackman, geomspace, hamming, hanning, kaiser, linspace, logspace
from glueball.nd.ops.manipulation.tiling import copy
from glueball.nd.ops.primitives.filling import (
    arange,
    empty,
    empty_like,
    full,
    full_like,
    identity,
    ones,
    ones_like,
    zeros,
    zeros_like,
)

asanyarray = asarray

__all__ = [
    "arange",
    "array",
    "asanyarray",
    "asarray",
    "ascontiguousarray",
    "bartlett",
    "blackman",
    "c_",
    "copy",
    "diag",
    "diagflat",
    "diagonal",
    "empty",
    "empty_like",
    "eye",
    "fromfunction",
    "full",
    "full_like",
    "geomspace",
    "hamming",
    "hanning",
    "identity",
    "indices",
    "kaiser",
    "linspace",
    "logspace",
    "meshgrid",
    "mgrid",
    "ogrid",
    "ones",
    "ones_like",
    "r_",
    "tri",
    "tril",
    "triu",
    "vander",
    "zeros",
    "zeros_like",
]
