"""Diagonals, triangles and other special matrices."""

import numpy
from numpy.typing import DTypeLike

from glueball.backends.device import Device, chosen_device
from glueball.backends.dtypes import INT32, INT64, UINT64, as_dtype, is_inexact
from glueball.backends.shapes import Shape, distinct_axes
from glueball.nd.core.asarray import ArrayLike, as_array, from_host
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.core.operator import Geometry, View
from glueball.nd.core.views import moveaxis, ravel, require_c_order
from glueball.nd.ops.primitives.arguments import also_spelled, as_int, matrix_shape
from glueball.nd.ops.primitives.elementwise import POWER, WHERE
from glueball.nd.ops.primitives.filling import arange, zeros
from glueball.nd.ops.primitives.variants import variant
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _diagonal_span(rows: int, columns: int, k: int) -> tuple[int, int, int]:
    """The first row, the first column and the size of diagonal `k`."""
    row, column = max(-k, 0), max(k, 0)
    size = min(rows - row, columns - column)
    return (row, column, size) if size > 0 else (0, 0, 0)


def _diagonal_geometry(k: int, shape: Shape, strides: Shape) -> Geometry:
    row, column, size = _diagonal_span(shape[-2], shape[-1], k)
    down, across = strides[-2:]
    return Geometry((*shape[:-2], size), (*strides[:-2], down + across), row * down + column * across, True)


def on_diagonal(values: ndarray, shape: Shape, k: int = 0) -> ndarray:
    """Matrices of zeros, of this shape in all, with `values` along diagonal `k`."""
    *batch, rows, columns = shape
    row, column, size = _diagonal_span(rows, columns, k)
    flat, start = zeros((*batch, rows * columns), values.dtype, device=values.device), row * columns + column
    flat[..., start : start + size * (columns + 1) : columns + 1] = values
    return flat.reshape(shape)


# A diagonal of the last two axes.
DIAGONAL = View(
    "diagonal",
    _diagonal_geometry,
    inverse=None,
    gradient=lambda g, call: on_diagonal(g, call.inputs[0].shape, call.attrs),
)


@operation
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray:
    """A read-only view of a diagonal of two axes, which becomes the last axis. Offsets above zero lie higher."""
    a = as_array(a)
    if a.ndim < 2:
        raise ValueError(f"diagonal: needs at least two axes, but the shape is {a.shape}")
    matrices = moveaxis(a, distinct_axes("diagonal", (axis1, axis2), a.ndim), (-2, -1))
    return DIAGONAL(matrices, attrs=as_int("diagonal", "the offset", offset))


@operation
@also_spelled(array="v")
def diag(v: ArrayLike, k: int = 0) -> ndarray:
    """The matrix that has a vector as diagonal `k`, or a read-only view of that diagonal of a matrix."""
    v, k = as_array(v), as_int("diag", "k", k)
    if v.ndim not in (1, 2):
        raise ValueError(f"diag: takes a vector or a matrix, not shape {v.shape}; see diagonal and diagflat")
    return diagonal(v, k) if v.ndim == 2 else on_diagonal(v, (v.size + abs(k),) * 2, k)


@operation
def diagflat(v: ArrayLike, k: int = 0) -> ndarray:
    """The matrix that has all the elements of `v` as diagonal `k`."""
    return diag(ravel(v), k)


@accepts_ctx
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    *,
    order: str = "C",
) -> ndarray:
    """An N by M matrix with ones on diagonal `k` and zeros elsewhere, float32 by default."""
    require_c_order("eye", order)
    one = from_host(numpy.ones(()), as_dtype(dtype), chosen_device(device))
    return on_diagonal(one, matrix_shape("eye", N, M), as_int("eye", "k", k))


def _lower_mask(rows: int, columns: int, k: int, device: Device) -> ndarray:
    """True on and below diagonal `k`."""
    k = k if -(2**30) < k < 2**30 else min(max(k, -rows), columns)
    dtype = INT32 if rows + columns < 2**30 else INT64
    return arange(0, columns, 1, dtype, device) <= arange(k, rows + k, 1, dtype, device)[:, None]


@accepts_ctx
def tri(
    N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None, device: Device | None = None
) -> ndarray:
    """An N by M matrix with ones on and below diagonal `k`, float32 by default."""
    mask = _lower_mask(*matrix_shape("tri", N, M), as_int("tri", "k", k), chosen_device(device))
    return mask.astype(as_dtype(dtype), copy=False)


def _triangle(name: str, m: ArrayLike, k: int = 0) -> ndarray:
    m, k = as_array(m), as_int(name, "k", k)
    if m.ndim == 0:
        raise ValueError(f"{name}: needs at least one axis, but the array is 0-d")
    rows, columns = m.shape[-2:] if m.ndim > 1 else m.shape * 2  # a vector stands for each row of a square
    if name == "tril":
        return WHERE(_lower_mask(rows, columns, k, m.device), m, False)
    return WHERE(_lower_mask(rows, columns, k - 1, m.device), False, m)


tril = variant(_triangle, "tril", "A copy with zeros above diagonal `k` of the last two axes.")
triu = variant(_triangle, "triu", "A copy with zeros below diagonal `k` of the last two axes.")


@operation
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> ndarray:
    """The matrix whose columns are the first N powers of a vector, by default the highest first."""
    x = as_array(x)
    if x.ndim != 1:
        raise ValueError(f"vander: takes a vector, not shape {x.shape}")
    powers = numpy.arange(x.size if N is None else as_int("vander", "N", N, 0))
    dtype = x.dtype if is_inexact(x.dtype) or x.dtype == UINT64 else INT64
    return POWER(x[:, None], from_host(powers if increasing else powers[::-1], dtype, x.device))
