"""Products of vectors, Kronecker products and traces."""

from numpy.typing import DTypeLike

from glueball.backends.dtypes import computing, promote
from glueball.backends.shapes import broadcast_shapes, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.autocast import narrowed
from glueball.nd.core.conversion import conjugated
from glueball.nd.core.views import moveaxis
from glueball.nd.core.writes import compute_into
from glueball.nd.ops.creation.matrices import diagonal
from glueball.nd.ops.linalg.einsum import einsum
from glueball.nd.ops.linalg.matmul import contract, matmul
from glueball.nd.ops.manipulation.joining import stack
from glueball.nd.ops.primitives.arguments import as_factors
from glueball.nd.ops.primitives.elementwise import multiply
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


@operation
def inner(a: ArrayLike, b: ArrayLike) -> ndarray:
    """The sum of products over the last axis of both arrays, without conjugation."""
    left, right = as_factors("inner", a, b)
    if left.ndim == 0 or right.ndim == 0:
        return multiply(a, b)
    left, right = narrowed(left, right)
    return contract("inner", left, right, -1, -1)


@operation
def outer(a: ArrayLike, b: ArrayLike, out: ndarray | None = None) -> ndarray:
    """The matrix of each element of `a` times each of `b`; both are flattened."""
    a, b = as_arrays(a, b)
    return multiply(a.reshape(a.size, 1), b.reshape(1, b.size), out)


@operation
def kron(a: ArrayLike, b: ArrayLike) -> ndarray:
    """The Kronecker product: a block for each element of `a`, which is `b` times that element."""
    left, right = as_arrays(a, b)
    if left.ndim == 0 or right.ndim == 0:
        return multiply(a, b)
    ndim = max(left.ndim, right.ndim)
    blocks, within = ((1,) * (ndim - x.ndim) + x.shape for x in (left, right))
    left = left.reshape([size for count in blocks for size in (count, 1)])
    right = right.reshape([size for count in within for size in (1, count)])
    return (left * right).reshape([count * size for count, size in zip(blocks, within, strict=True)])


@operation
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> ndarray:
    """The cross product of vectors along `axisa` and `axisb`, put along `axisc`; `axis` sets all three.

    A vector of two components has zero for its third, and two such vectors give only the product's third.
    """
    a, b = as_factors("cross", a, b)
    if axis is not None:
        axisa = axisb = axisc = axis
    dtype = promote([a.dtype, b.dtype])
    u, v = (
        moveaxis(x.astype(computing(dtype), copy=False), one_axis("cross", position, x.ndim), 0)
        for x, position in ((a, axisa), (b, axisb))
    )
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(f"cross: the vectors must have 2 or 3 components, not {len(u)} and {len(v)}")
    ndim = len(broadcast_shapes("cross", u.shape[1:], v.shape[1:])) + 1

    def component(i: int, j: int) -> ndarray:
        if j >= len(u) or i >= len(v):
            return u[i] * v[j]
        return -(u[j] * v[i]) if i >= len(u) or j >= len(v) else u[i] * v[j] - u[j] * v[i]

    if len(u) == len(v) == 2:
        return component(0, 1).astype(dtype, copy=False)
    components = [component(1, 2), component(2, 0), component(0, 1)]
    return stack(components, one_axis("cross", axisc, ndim)).astype(dtype, copy=False)


@operation
def vdot(a: ArrayLike, b: ArrayLike) -> ndarray:
    """The dot product of the flattened arrays, with `a` conjugated."""
    a, b = as_factors("vdot", a, b)
    if a.size != b.size:
        raise ValueError(f"vdot: shapes {a.shape} and {b.shape} must hold equally many elements")
    return matmul(conjugated(a).reshape(a.size), b.reshape(b.size))


@operation
def vecdot(x1: ArrayLike, x2: ArrayLike, out: ndarray | None = None, *, axis: int = -1) -> ndarray:
    """The dot products of vectors along an axis, with `x1` conjugated. The other axes broadcast."""
    a, b = (moveaxis(x, one_axis("vecdot", axis, x.ndim), -1) for x in as_factors("vecdot", x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: the vectors must be equally long, not {a.shape[-1]} and {b.shape[-1]}")
    broadcast_shapes("vecdot", a.shape[:-1], b.shape[:-1])
    return compute_into(out, lambda a, b: einsum("...i,...i->...", conjugated(a), b), a, b)


@operation
def matvec(x1: ArrayLike, x2: ArrayLike, out: ndarray | None = None) -> ndarray:
    """Matrices times vectors, in stacks that broadcast."""
    a, b = narrowed(*as_factors("matvec", x1, x2))
    if a.ndim < 2 or a.shape[-1:] != b.shape[-1:]:
        raise ValueError(f"matvec: needs shapes (..., m, n) and (..., n), not {a.shape} and {b.shape}")
    broadcast_shapes("matvec", a.shape[:-2], b.shape[:-1])
    return compute_into(out, lambda a, b: einsum("...ij,...j->...i", a, b), a, b)


@operation
def vecmat(x1: ArrayLike, x2: ArrayLike, out: ndarray | None = None) -> ndarray:
    """Conjugated vectors times matrices, in stacks that broadcast."""
    a, b = narrowed(*as_factors("vecmat", x1, x2))
    if b.ndim < 2 or a.shape[-1:] != b.shape[-2:-1]:
        raise ValueError(f"vecmat: needs shapes (..., m) and (..., m, n), not {a.shape} and {b.shape}")
    broadcast_shapes("vecmat", a.shape[:-1], b.shape[:-2])
    return compute_into(out, lambda a, b: einsum("...i,...ij->...j", conjugated(a), b), a, b)


@operation
def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | ndarray | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """The sum along a diagonal of two axes. An array in the place of `dtype` is `out`, as in MXNet."""
    if isinstance(dtype, ndarray):
        if out is not None:
            raise TypeError("trace: dtype must be a dtype, not an array")
        return trace(a, offset, axis1, axis2, None, dtype)
    a = as_array(a)
    if a.ndim < 2:
        raise ValueError(f"trace: needs at least two axes, but the shape is {a.shape}")
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)
