"""Rearranging, joining and splitting."""

from glueball.nd.core.views import (
    broadcast_to,
    expand_dims,
    moveaxis,
    ravel,
    reshape,
    split,
    squeeze,
    swapaxes,
    transpose,
)
from glueball.nd.ops.bits import packbits, unpackbits
from glueball.nd.ops.functional import apply_along_axis, apply_over_axes
from glueball.nd.ops.manipulation.axes import (
    array_split,
    atleast_1d,
    atleast_2d,
    atleast_3d,
    broadcast_arrays,
    broadcast_shapes,
    dsplit,
    flip,
    fliplr,
    flipud,
    hsplit,
    matrix_transpose,
    rollaxis,
    rot90,
    trim_zeros,
    unstack,
    vsplit,
)
from glueball.nd.ops.manipulation.joining import append, block, column_stack, concatenate, dstack, hstack, stack, vstack
from glueball.nd.ops.manipulation.tiling import delete, insert, repeat, resize, roll, tile
from glueball.nd.ops.padding import pad

concat = concatenate
permute_dims = transpose
row_stack = vstack

__all__ = [
    "append",
    "apply_along_axis",
    "apply_over_axes",
    "array_split",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "block",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "column_stack",
    "concat",
    "concatenate",
    "delete",
    "dsplit",
    "dstack",
    "expand_dims",
    "flip",
    "fliplr",
    "flipud",
    "hsplit",
    "hstack",
    "insert",
    "matrix_transpose",
    "moveaxis",
    "packbits",
    "pad",
    "permute_dims",
    "ravel",
    "repeat",
    "reshape",
    "resize",
    "roll",
    "rollaxis",
    "rot90",
    "row_stack",
    "split",
    "squeeze",
    "stack",
    "swapaxes",
    "tile",
    "transpose",
    "trim_zeros",
    "unpackbits",
    "unstack",
    "vsplit",
    "vstack",
]
