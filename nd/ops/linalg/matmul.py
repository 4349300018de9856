"""`matmul`, and the sums of products that are one matmul."""

import math
from collections.abc import Sequence
from typing import Any

import numpy

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import promote
from glueball.backends.lowering import matmul as lowerings
from glueball.backends.shapes import Ints, Spec, broadcast_shapes, distinct_axes
from glueball.nd.core.asarray import ArrayLike, as_arrays
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.core.tape import sum_to
from glueball.nd.core.writes import into
from glueball.nd.ops.primitives.arguments import as_factors
from glueball.nd.ops.primitives.checks import common_float
from glueball.nd.ops.primitives.elementwise import multiply
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation


def _infer_matmul(attrs: None, a: ndarray, b: ndarray) -> Spec:
    stack = broadcast_shapes(f"matmul of {a.shape} and {b.shape}", a.shape[:-2], b.shape[:-2])
    return Spec((*stack, a.shape[-2], b.shape[-1]), promote([a.dtype, b.dtype]))


def _rows(x: ndarray) -> ndarray:
    """A stack of matrices as one tall matrix."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _right_gradient(g: ndarray, a: ndarray, call: Call) -> ndarray:
    if call.inputs[1].ndim == 2:
        return MATMUL(_rows(a).T, _rows(g))
    return sum_to(MATMUL(a.swapaxes(-1, -2), g), call.inputs[1].shape)


def _lower_matmul(builder: Builder, call: Call, *operands: Any, **epilogue: Any) -> Buffer:
    return lowerings.matmul(builder, call.outputs[0].shape, call.outputs[0].dtype, *operands, **epilogue)


MATMUL: Operator = Operator(
    "matmul",
    Kind.OPAQUE,
    inputs="a b",
    infer=_infer_matmul,
    lowering=_lower_matmul,
    takes_epilogue=True,
    gradient=(lambda g, b, call: sum_to(MATMUL(g, b.swapaxes(-1, -2)), call.inputs[0].shape), _right_gradient),
)


@operation
def matmul(a: ArrayLike, b: ArrayLike, out: ndarray | None = None) -> ndarray:
    """`a @ b`: the product of matrices, of stacks of matrices that broadcast, or with a vector on either side."""
    if not (isinstance(a, ndarray) and isinstance(b, ndarray) and a.dtype is b.dtype):
        a, b = as_factors("matmul", a, b)
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ValueError(
            f"matmul: shapes {a.shape} and {b.shape} do not fit; the last axis of the first must be as long as "
            "the second-to-last (or only) axis of the second"
        )
    result = MATMUL(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    vector_axes = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    return into(out, result.squeeze(vector_axes) if vector_axes else result)


@operation
def tensordot(a: ArrayLike, b: ArrayLike, axes: int | Sequence[Ints] = 2) -> ndarray:
    """The sum of products over pairs of axes: the last `axes` of `a` with the first of `b`, or two lists of them."""
    a, b = as_factors("tensordot", a, b)
    if isinstance(axes, int | numpy.integer):
        if axes >= 0:
            return contract("tensordot", a, b, range(-axes, 0), range(axes))
    elif len(axes) == 2:
        return contract("tensordot", a, b, axes[0], axes[1])
    raise ValueError(f"tensordot: axes must be a count of at least 0 or two lists of axes, not {axes!r}")


def contract(name: str, a: ndarray, b: ndarray, a_axes: Ints, b_axes: Ints) -> ndarray:
    a_summed, b_summed = distinct_axes(name, a_axes, a.ndim), distinct_axes(name, b_axes, b.ndim)
    sizes = [a.shape[axis] for axis in a_summed]
    if sizes != [b.shape[axis] for axis in b_summed]:
        raise ValueError(
            f"{name}: the axes {a_summed} of shape {a.shape} and {b_summed} of shape {b.shape} must be equally long"
        )
    a = a.transpose([*(axis for axis in range(a.ndim) if axis not in a_summed), *a_summed])
    b = b.transpose([*b_summed, *(axis for axis in range(b.ndim) if axis not in b_summed)])
    rows, columns, depth = a.shape[: a.ndim - len(sizes)], b.shape[len(sizes) :], math.prod(sizes)
    return MATMUL(a.reshape(math.prod(rows), depth), b.reshape(depth, math.prod(columns))).reshape(rows + columns)


@operation
def dot(a: ArrayLike, b: ArrayLike, out: ndarray | None = None) -> ndarray:
    """The sum of products over the last axis of `a` and the second-to-last (or only) axis of `b`."""
    left, right = as_factors("dot", a, b)
    if left.ndim == 0 or right.ndim == 0:
        return multiply(a, b, out)  # as given, so that a Python number stays weak
    return into(out, contract("dot", left, right, -1, max(right.ndim - 2, 0)))


def _infer_linear(attrs: None, x: ndarray, weight: ndarray, bias: ndarray | None = None) -> Spec:
    dtype = common_float("fully_connected", input=x, weight=weight, bias=bias)
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(
            f"fully_connected: {len(weight)} units need a bias of shape {weight.shape[:1]}, not {bias.shape}"
        )
    return Spec((*x.shape[:-1], weight.shape[0]), dtype)


def _lower_linear(
    builder: Builder, call: Call, x: Buffer, weight: Buffer, bias: Buffer | None = None, **epilogue: Any
) -> Buffer:
    return _lower_matmul(builder, call, x, weight.transposed((1, 0)), bias, **epilogue)


LINEAR = Operator(
    "fully_connected",
    Kind.OPAQUE,
    inputs="x weight bias",
    infer=_infer_linear,
    takes_epilogue=True,
    channel_axis=lambda call: call.outputs[0].ndim - 1,
    lowering=_lower_linear,
    gradient=(
        lambda g, weight: MATMUL(g, weight),
        lambda g, x: MATMUL(_rows(g).T, _rows(x)),
        lambda g: g.sum(range(g.ndim - 1)),
    ),
)


@operation
def fully_connected(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    num_hidden: int | None = None,
    no_bias: bool | None = None,
    flatten: bool = True,
) -> ndarray:
    """`x @ weight.T + bias`, over all axes of `x` but the first if `flatten`, or else over the last.

    `num_hidden`, if given, must be the number of rows of `weight`. `no_bias=True` leaves the bias out.
    """
    x, weight, *rest = as_arrays(x, weight) if bias is None or no_bias else as_arrays(x, weight, bias)
    if weight.ndim != 2 or num_hidden not in (None, weight.shape[0]):
        raise ValueError(
            f"fully_connected: the weight must have shape ({num_hidden or 'units'}, inputs), not {weight.shape}"
        )
    if x.ndim == 0:
        raise ValueError("fully_connected: the input must have a batch axis, but its shape is ()")
    features = math.prod(x.shape[1:]) if flatten else x.shape[-1]
    if features != weight.shape[1]:
        raise ValueError(
            f"fully_connected: an input of shape {x.shape} has {features} features for each sample, but the weight "
            f"of shape {weight.shape} takes {weight.shape[1]}"
        )
    if flatten and x.ndim != 2:
        x = x.reshape(x.shape[0], features)
    return LINEAR(x[None], weight, *rest)[0] if x.ndim == 1 else LINEAR(x, weight, *rest)
