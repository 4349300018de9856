"""Rearranging, joining and splitting."""

from glueball.nd.core.views import (
    broadcast_to as broadcast_to,
    expand_dims as expand_dims,
    moveaxis as moveaxis,
    ravel as ravel,
    reshape as reshape,
    split as split,
    squeeze as squeeze,
    swapaxes as swapaxes,
    transpose as transpose,
)
from glueball.nd.ops.bits import packbits as packbits, unpackbits as unpackbits
from glueball.nd.ops.functional import apply_along_axis as apply_along_axis, apply_over_axes as apply_over_axes
from glueball.nd.ops.manipulation.adding_removing import (
    append as append,
    delete as delete,
    insert as insert,
    trim_zeros as trim_zeros,
)
from glueball.nd.ops.manipulation.axes import (
    atleast_1d as atleast_1d,
    atleast_2d as atleast_2d,
    atleast_3d as atleast_3d,
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    flip as flip,
    fliplr as fliplr,
    flipud as flipud,
    matrix_transpose as matrix_transpose,
    rollaxis as rollaxis,
    rot90 as rot90,
)
from glueball.nd.ops.manipulation.joining import (
    block as block,
    column_stack as column_stack,
    concatenate as concatenate,
    dstack as dstack,
    hstack as hstack,
    stack as stack,
    vstack as vstack,
)
from glueball.nd.ops.manipulation.splitting import (
    array_split as array_split,
    dsplit as dsplit,
    hsplit as hsplit,
    unstack as unstack,
    vsplit as vsplit,
)
from glueball.nd.ops.manipulation.tiling import repeat as repeat, resize as resize, roll as roll, tile as tile
from glueball.nd.ops.padding import pad as pad

concat = concatenate
permute_dims = transpose
row_stack = vstack
