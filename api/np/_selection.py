"""Picking and placing elements."""

from numpy import s_

from glueball.nd.ops.creation.grids import ix_
from glueball.nd.ops.creation.matrices import (
    diag_indices,
    diag_indices_from,
    tril_indices,
    tril_indices_from,
    triu_indices,
    triu_indices_from,
)
from glueball.nd.ops.functional import piecewise
from glueball.nd.ops.indexing.inserting import copyto, fill_diagonal, place, put, put_along_axis, putmask
from glueball.nd.ops.indexing.selecting import (
    argwhere,
    choose,
    compress,
    extract,
    flatnonzero,
    nonzero,
    ravel_multi_index,
    select,
    take_along_axis,
    unravel_index,
    where,
)
from glueball.nd.ops.primitives.take import take

__all__ = [
    "argwhere",
    "choose",
    "compress",
    "copyto",
    "diag_indices",
    "diag_indices_from",
    "extract",
    "fill_diagonal",
    "flatnonzero",
    "ix_",
    "nonzero",
    "piecewise",
    "place",
    "put",
    "put_along_axis",
    "putmask",
    "ravel_multi_index",
    "s_",
    "select",
    "take",
    "take_along_axis",
    "tril_indices",
    "tril_indices_from",
    "triu_indices",
    "triu_indices_from",
    "unravel_index",
    "where",
]
