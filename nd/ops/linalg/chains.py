"""Chains of products, and the stricter forms that `linalg` has of some functions in `np`."""

import itertools
from collections.abc import Sequence

from numpy.linalg import LinAlgError
from numpy.typing import DTypeLike

from glueball.backends.shapes import one_axis
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.writes import compute_into
from glueball.nd.ops.creation import matrices
from glueball.nd.ops.linalg import vector_products
from glueball.nd.ops.linalg.common import require_matrices
from glueball.nd.ops.linalg.matmul import dot
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _cheapest_product(*factors: ndarray) -> ndarray:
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
    factors = as_arrays(*arrays)
    if len(factors) < 2:
        raise ValueError(f"multi_dot: needs at least two arrays, not {len(factors)}")
    if len(factors) == 2:
        return dot(factors[0], factors[1], out)
    shapes = [x.shape for x in factors]
    if any(x.ndim != 2 for x in factors[1:-1]) or not {factors[0].ndim, factors[-1].ndim} <= {1, 2}:
        raise LinAlgError(f"multi_dot: needs matrices, or vectors at the ends, but the shapes are {shapes}")
    if any(left[-1] != right[0] for left, right in itertools.pairwise(shapes)):
        raise ValueError(f"multi_dot: each of the shapes {shapes} must end as the next one starts")
    return compute_into(out, _cheapest_product, *factors)


@operation
def cross(a: ArrayLike, b: ArrayLike, axis: int = -1) -> ndarray:
    """The cross product of vectors of three components along an axis."""
    a, b = as_arrays(a, b)
    if any(x.shape[one_axis("cross", axis, x.ndim)] != 3 for x in (a, b)):
        raise ValueError(f"cross: axis {axis} of shapes {a.shape} and {b.shape} must have size 3")
    return vector_products.cross(a, b, axis=axis)


@operation
def outer(a: ArrayLike, b: ArrayLike) -> ndarray:
    """The matrix of each element of one vector times each of another."""
    a, b = as_arrays(a, b)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer: needs two vectors, not shapes {a.shape} and {b.shape}; np.outer flattens its inputs")
    return vector_products.outer(a, b)


@operation
def diagonal(a: ArrayLike, offset: int = 0) -> ndarray:
    """A view of a diagonal of the last two axes."""
    a = as_array(a)
    require_matrices("diagonal", a)
    return matrices.diagonal(a, offset, -2, -1)


@operation
def trace(a: ArrayLike, offset: int = 0, *, dtype: DTypeLike | None = None) -> ndarray:
    """The sum along a diagonal of the last two axes."""
    return vector_products.trace(a, offset, -2, -1, dtype)


@operation
def vecdot(a: ArrayLike, b: ArrayLike, axis: int | None = -1) -> ndarray:
    """The dot products of vectors along an axis, with `a` conjugated. If `axis` is None, both are flattened."""
    return vector_products.vdot(a, b) if axis is None else vector_products.vecdot(a, b, axis=axis)
