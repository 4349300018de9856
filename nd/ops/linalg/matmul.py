"""`matmul`, and the sums of products that are one matmul."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy
from numpy.linalg import LinAlgError

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import promote
from glueball.backends.lowering import matmul as lowerings
from glueball.backends.shapes import Ints, Spec, broadcast_shapes, distinct_axes
from glueball.nd.core.asarray import ArrayLike, as_arrays
from glueball.nd.core.autocast import narrowed
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.core.tape import sum_to
from glueball.nd.core.writes import compute_into, into
from glueball.nd.ops.primitives.arguments import as_factors
from glueball.nd.ops.primitives.elementwise import multiply
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation
from glueball.pyx.sizes import example


def _infer_matmul(attrs: None, a: ndarray, b: ndarray) -> Spec:
    stack = broadcast_shapes(f"matmul of {example(a.shape)} and {example(b.shape)}", a.shape[:-2], b.shape[:-2])
    return Spec((*stack, a.shape[-2], b.shape[-1]), promote([a.dtype, b.dtype]))


def stacked_rows(x: ndarray) -> ndarray:
    """A stack of matrices as one tall matrix."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _right_gradient(g: ndarray, a: ndarray, call: Call) -> ndarray:
    if call.inputs[1].ndim == 2:
        return MATMUL(stacked_rows(a).T, stacked_rows(g))
    return sum_to(MATMUL(a.swapaxes(-1, -2), g), call.inputs[1].shape)


def lower_matmul(builder: Builder, call: Call, *operands: Any, **epilogue: Any) -> Buffer:
    return lowerings.matmul(builder, call.outputs[0].shape, call.outputs[0].dtype, *operands, **epilogue)


MATMUL: Operator = Operator(
    "matmul",
    Kind.OPAQUE,
    inputs="a b",
    infer=_infer_matmul,
    lowering=lower_matmul,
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
    a, b = narrowed(a, b)
    result = MATMUL(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    vector_axes = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    return into(out, result.squeeze(vector_axes) if vector_axes else result)


@operation
def tensordot(a: ArrayLike, b: ArrayLike, axes: int | Sequence[Ints] = 2) -> ndarray:
    """The sum of products over pairs of axes: the last `axes` of `a` with the first of `b`, or two lists of them."""
    a, b = narrowed(*as_factors("tensordot", a, b))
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
    left, right = narrowed(left, right)
    return into(out, contract("dot", left, right, -1, max(right.ndim - 2, 0)))


def _cheapest_chain(*factors: ndarray) -> ndarray:
    sides = [1 if factors[0].ndim == 1 else len(factors[0]), *map(len, factors[1:])]
    sides.append(1 if factors[-1].ndim == 1 else factors[-1].shape[1])
    # For the factors from `start` up to `stop`: the fewest multiplications, and where the last product divides them.
    best = {(start, start + 1): (0, start) for start in range(len(factors))}
    for count in range(2, len(factors) + 1):
        for start, stop in enumerate(range(count, len(factors) + 1)):
            best[start, stop] = min(
                (best[start, cut][0] + best[cut, stop][0] + sides[start] * sides[cut] * sides[stop], cut)
                for cut in range(start + 1, stop)
            )

    def product(start: int, stop: int) -> ndarray:
        cut = best[start, stop][1]
        return factors[start] if stop == start + 1 else product(start, cut) @ product(cut, stop)

    return product(0, len(factors))


@operation
def multi_dot(arrays: Sequence[ArrayLike], *, out: ndarray | None = None) -> ndarray:
    """The product of matrices, in the order that costs least. The first and the last may be vectors."""
    factors = narrowed(*as_arrays(*arrays))
    if len(factors) < 2:
        raise ValueError(f"multi_dot: needs at least two arrays, not {len(factors)}")
    if len(factors) == 2:
        return dot(factors[0], factors[1], out)
    shapes = [x.shape for x in factors]
    if any(x.ndim != 2 for x in factors[1:-1]) or not {factors[0].ndim, factors[-1].ndim} <= {1, 2}:
        raise LinAlgError(f"multi_dot: needs matrices, or vectors at the ends, but the shapes are {shapes}")
    if any(left[-1] != right[0] for left, right in itertools.pairwise(shapes)):
        raise ValueError(f"multi_dot: each of the shapes {shapes} must end as the next one starts")
    return compute_into(out, _cheapest_chain, *factors)
