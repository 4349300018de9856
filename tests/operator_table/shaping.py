"""Entries for `npx`'s operators that take a shape from codes or from another array."""

import numpy

from glueball import np, npx
from operator_table.entry import Operand, Refusal, entry

SOME = ("float64", "float32", "int8")


def copying(function, reference, *operands, dtypes=SOME, **options):
    """The reference is spelled out, and takes no options."""
    label = ",".join(f"{key}={value}" for key, value in options.items())

    def call(f, *inputs):
        return f(*inputs, **options) if f is function else f(*inputs)

    return entry(function, reference, *operands, call=call, label=label, dtypes=dtypes, exact=True)


def like(*shape):
    return Operand(shape, dtype="int32")


def reshaping(shape, codes, result, **options):
    return copying(npx.reshape, lambda x: x.reshape(result), shape, dtypes=("float64",), newshape=codes, **options)


ENTRIES = [
    reshaping((2, 3, 8), (-2, -2, 2, -1), (2, 3, 2, 4)),
    reshaping((2, 1, 3, 4), (-2, -3, -4), (2, 3, 4)),
    reshaping((2, 3, 4, 2), (-5, -6, -1, 2, -2), (6, 2, 2, 2)),
    reshaping((2, 3, 4), (-1, -2), (6, 4), reverse=True),
    reshaping((2, 3, 4), (-4, -5), (2, 12), reverse=True),
    copying(npx.reshape_like, lambda x, y: x.reshape(3, 2), (6,), like(3, 2)),
    copying(npx.reshape_like, lambda x, y: x.reshape(2, 3, 2), (2, 6), like(5, 3, 2), lhs_begin=-1, rhs_begin=1),
    copying(npx.broadcast_like, lambda x, y: x.repeat(3, 0), (1, 2), like(3, 2)),
    copying(npx.broadcast_like, lambda x, y: x.repeat(4, 1), (2, 1), like(4, 5, 6), lhs_axes=(1,), rhs_axes=(0,)),
    copying(npx.slice, lambda x: x[1:, 3:0:-2], (3, 4, 2), begin=(1, 3), end=(None, 0), step=(None, -2)),
    copying(npx.slice_like, lambda x, y: x[:2, :1], (3, 4), like(2, 1)),
    copying(npx.slice_like, lambda x, y: x[:, :2], (3, 4), like(9, 2), axes=(-1,)),
    copying(npx.slice_channel, lambda x: [x[:, :2], x[:, 2:]], (3, 4), num_outputs=2),
    copying(npx.slice_channel, list, (2, 3), num_outputs=2, axis=0, squeeze_axis=True),
    copying(npx.shape_array, lambda x: numpy.array([2, 0, 3]), (2, 0, 3), dtypes=("int8",)),
    copying(
        npx.arange_like,
        lambda x: numpy.int8([[1, 1, 3], [3, 5, 5]]),
        (2, 3),
        dtypes=("int8",),
        start=1,
        step=2,
        repeat=2,
    ),
    copying(
        npx.arange_like,
        lambda x: numpy.array([0, 0.5, 1]),
        Operand((2, 3), dtype="float32"),
        dtypes=("int8",),
        step=0.5,
        axis=-1,
    ),
]

REFUSALS = [
    Refusal(lambda: npx.reshape(np.ones((2, 3)), (-3, -2)), ValueError, "-3 drops an axis of size 1, not 2"),
    Refusal(lambda: npx.reshape(np.ones((2, 3)), (-2, -5)), ValueError, "does not fit .* runs out of axes"),
    Refusal(lambda: npx.reshape(np.ones(6), (-6, 4, -1)), ValueError, "-6 cannot split 6 into 4 and -1"),
    Refusal(lambda: npx.reshape(np.ones(6), (-7,)), ValueError, "-7 is not a code"),
    Refusal(lambda: npx.reshape_like(np.ones(6), np.ones(6), 2), ValueError, "lhs_begin=2 .* no range of axes"),
    Refusal(lambda: npx.broadcast_like(np.ones(2), np.ones(3)), ValueError, r"broadcast_like: shape \(2,\)"),
    Refusal(lambda: npx.broadcast_like(np.ones(1), np.ones(3), (0,)), ValueError, "lhs_axes=.* equally long"),
    Refusal(lambda: npx.slice(np.ones((2, 2)), (0, 0), (1,)), ValueError, "slice: begin=.* equally long"),
    Refusal(lambda: npx.slice_like(np.ones(2), np.ones(3)), ValueError, "slice_like: .* cannot be cut"),
    Refusal(lambda: npx.arange_like(np.ones(2), repeat=0), ValueError, "arange_like: repeat must be at least 1"),
]
