"""Picking and placing elements."""

from numpy import s_ as s_

from glueball.nd.ops.creation.grids import ix_ as ix_
from glueball.nd.ops.functional import piecewise as piecewise
from glueball.nd.ops.indexing.index_arrays import (
    diag_indices as diag_indices,
    diag_indices_from as diag_indices_from,
    ravel_multi_index as ravel_multi_index,
    tril_indices as tril_indices,
    tril_indices_from as tril_indices_from,
    triu_indices as triu_indices,
    triu_indices_from as triu_indices_from,
    unravel_index as unravel_index,
)
from glueball.nd.ops.indexing.inserting import (
    copyto as copyto,
    fill_diagonal as fill_diagonal,
    place as place,
    put as put,
    put_along_axis as put_along_axis,
    putmask as putmask,
)
from glueball.nd.ops.indexing.selecting import (
    argwhere as argwhere,
    choose as choose,
    compress as compress,
    extract as extract,
    flatnonzero as flatnonzero,
    nonzero as nonzero,
    select as select,
    take_along_axis as take_along_axis,
    where as where,
)
from glueball.nd.ops.primitives.take import take as take
