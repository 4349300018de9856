"""Linear systems, inverses and powers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from glueball.backends.dtypes import floating, promote
from glueball.backends.shapes import Ints, Spec, broadcast_shapes, distinct_axes
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Operator
from glueball.nd.core.tape import sum_to
from glueball.nd.core.views import moveaxis
from glueball.nd.ops.linalg.common import as_matrices, diagonal_mask, require_matrices, rounded, transposed
from glueball.nd.ops.primitives.arguments import as_int, working_dtype
from glueball.nd.ops.primitives.elementwise import where
from glueball.nd.ops.primitives.variants import variant
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation


def _solve(name: str, a: NDArray[Any], b: NDArray[Any] | None = None) -> NDArray[Any]:
    try:
        return numpy.linalg.inv(a) if b is None else numpy.linalg.solve(a, b)
    except LinAlgError:
        raise LinAlgError(f"{name}: Singular matrix") from None


def _solve_gradient(g: ndarray, a: ndarray, out: ndarray, call: Call, needs: Sequence[bool]) -> list[ndarray | None]:
    right = SOLVE(transposed(a), g, attrs=call.attrs)
    return [sum_to(-right @ transposed(out), a.shape) if needs[0] else None, sum_to(right, call.inputs[1].shape)]


# The attribute of these two says who asked, for the error on a singular matrix.
SOLVE: Operator = HostOperator(
    "solve",
    _solve,
    inputs="a b",
    infer=lambda name, a, b: Spec(
        broadcast_shapes(name, a.shape[:-2], b.shape[:-2]) + b.shape[-2:], promote([a.dtype, b.dtype])
    ),
    gradient=_solve_gradient,
)
INVERSE = HostOperator(
    "inv",
    _solve,
    infer=lambda name, a: Spec(a.shape, a.dtype),
    gradient=(lambda g, out: -(transposed(out) @ g @ transposed(out)),),
)


def _solved(name: str, a: ndarray, b: ndarray) -> ndarray:
    require_matrices(name, a, square=True)
    if b.ndim == 0 or b.shape[-2 if b.ndim > 1 else 0] != a.shape[-1]:
        n = a.shape[-1]
        raise ValueError(f"{name}: for a of shape {a.shape}, b must have shape ({n},) or (..., {n}, k), not {b.shape}")
    dtype = promote([a.dtype, b.dtype])
    a, b = (x.astype(working_dtype(dtype), copy=False) for x in (a, b))
    x = SOLVE(a, b[:, None], attrs=name)[..., 0] if b.ndim == 1 else SOLVE(a, b, attrs=name)
    return rounded(x, floating(dtype))


def _inverted(name: str, a: ArrayLike) -> ndarray:
    a, dtype = as_matrices(name, a, square=True)
    return rounded(INVERSE(a, attrs=name), dtype)


@operation
def solve(a: ArrayLike, b: ArrayLike) -> ndarray:
    """The x for which `a @ x` is `b`. `b` is one vector, or else a stack of matrices that broadcasts with `a`."""
    return _solved("solve", *as_arrays(a, b))


inv = variant(_inverted, "inv", "The inverse of each matrix.")


@operation
def tensorinv(a: ArrayLike, ind: int = 2) -> ndarray:
    """The inverse of `a` under `tensordot` over `ind` axes."""
    a = as_array(a)
    rows, columns = a.shape[:ind], a.shape[ind:]
    if ind <= 0:
        raise ValueError(f"tensorinv: ind must be at least 1, not {ind}")
    if math.prod(rows) != math.prod(columns):
        raise LinAlgError(f"tensorinv: the first {ind} axes of shape {a.shape} must hold as many elements as the rest")
    return _inverted("tensorinv", a.reshape(math.prod(rows), math.prod(rows))).reshape(columns + rows)


@operation
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Ints | None = None) -> ndarray:
    """The x for which `tensordot(a, x, x.ndim)` is `b`, after the `axes` of `a` have been moved to its end."""
    a, b = as_arrays(a, b)
    if axes is not None:
        moved = distinct_axes("tensorsolve", axes, a.ndim)
        a = moveaxis(a, moved, range(-len(moved), 0))
    shape = a.shape[b.ndim :]
    if math.prod(shape) != b.size or a.size != b.size**2:
        raise LinAlgError(f"tensorsolve: shapes {a.shape} and {b.shape} do not give as many equations as unknowns")
    return _solved("tensorsolve", a.reshape(b.size, b.size), b.reshape(b.size)).reshape(shape)


@operation
def matrix_power(a: ArrayLike, n: int) -> ndarray:
    """Each matrix multiplied by itself `n` times; for a negative `n`, its inverse."""
    a = as_array(a)
    require_matrices("matrix_power", a, square=True)
    n = as_int("matrix_power", "the exponent", n)
    if n == 0:  # selecting keeps the result on the tape, with a gradient of zero
        return where(False, a, diagonal_mask(a))
    base = result = a if n > 0 else _inverted("matrix_power", a)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return a.copy() if n == 1 else result
