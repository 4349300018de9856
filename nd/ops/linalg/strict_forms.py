"""The stricter forms that `linalg` has of some functions in `np`."""

from numpy.typing import DTypeLike

from glueball.backends.shapes import one_axis
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.ops.creation import matrices
from glueball.nd.ops.linalg import vector_products
from glueball.nd.ops.linalg.common import require_matrices
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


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
