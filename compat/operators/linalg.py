"""`dot`, `batch_dot` and the `linalg` family, which works on stacks of matrices."""

from collections.abc import Callable
from typing import Any

import numpy

from glueball.compat.operators.table import Function, operator, with_an_axis
from glueball.nd.core import views
from glueball.nd.ops.creation import matrices
from glueball.nd.ops.indexing import selecting
from glueball.nd.ops.linalg import cholesky_qr, determinants, eigen_svd, matmul, solving
from glueball.nd.ops.nn import sequences
from glueball.nd.ops.primitives import elementwise, filling
from glueball.pyx.array import ndarray


def _transposed(x: ndarray, transpose: bool) -> ndarray:
    return x.mT if transpose else x


def _triangle(x: ndarray, lower: bool) -> ndarray:
    return matrices.tril(x) if lower else matrices.triu(x)


def _scaled(x: ndarray, factor: float) -> ndarray:
    return x if factor == 1 else x * factor


@operator("dot")
def _dot(lhs: ndarray, rhs: ndarray, transpose_a: bool = False, transpose_b: bool = False) -> ndarray:
    return with_an_axis(matmul.tensordot(lhs, rhs, ([0 if transpose_a else -1], [-1 if transpose_b else 0])))


@operator("batch_dot _npx_batch_dot")
def _batch_dot(lhs: ndarray, rhs: ndarray, transpose_a: bool = False, transpose_b: bool = False) -> ndarray:
    return sequences.batch_dot(lhs, rhs, bool(transpose_a), bool(transpose_b))


def _linalg(name: str) -> Callable[[Function], Function]:
    return operator(f"linalg_{name} _linalg_{name}")


@_linalg("gemm2")
def _gemm2(
    A: ndarray, B: ndarray, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1, axis: int = -2
) -> ndarray:
    left = _transposed(views.moveaxis(A, axis, -2), transpose_a)
    right = _transposed(views.moveaxis(B, axis, -2), transpose_b)
    return _scaled(views.moveaxis(left @ right, -2, axis), alpha)


@_linalg("gemm")
def _gemm(
    A: ndarray,
    B: ndarray,
    C: ndarray,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    beta: float = 1,
    axis: int = -2,
) -> Any:
    return _gemm2(A, B, transpose_a, transpose_b, alpha, axis) + _scaled(C, beta)


@_linalg("trmm")
def _trmm(
    A: ndarray, B: ndarray, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1
) -> ndarray:
    factor = _transposed(_triangle(A, lower), transpose)
    return _scaled(B @ factor if rightside else factor @ B, alpha)


@_linalg("trsm")
def _trsm(
    A: ndarray, B: ndarray, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1
) -> ndarray:
    factor = _transposed(_triangle(A, lower), bool(transpose) != bool(rightside))
    return _scaled(_transposed(solving.solve(factor, _transposed(B, rightside)), rightside), alpha)


@_linalg("potri")
def _potri(A: ndarray, lower: bool = True) -> ndarray:
    inverse = solving.inv(_transposed(_triangle(A, lower), not lower))
    return inverse.mT @ inverse


@_linalg("gelqf")
def _gelqf(A: ndarray) -> list[ndarray]:
    return [factor.mT for factor in cholesky_qr.qr(A.mT)]


@_linalg("syevd")
def _syevd(A: ndarray) -> list[ndarray]:
    """The eigenvectors are rows, whose largest entries are positive."""
    values, columns = eigen_svd.eigh(A)
    rows = columns.mT
    return [rows * elementwise.sign(selecting.take_along_axis(rows, abs(rows).argmax(-1, keepdims=True), -1)), values]


@_linalg("makediag")
def _makediag(A: ndarray, offset: int = 0) -> ndarray:
    size, indices = A.shape[-1] + abs(offset), numpy.arange(A.shape[-1])
    return _scattered(A, size, (indices + max(-offset, 0), indices + max(offset, 0)))


def _scattered(values: ndarray, size: int, indices: tuple[Any, ...]) -> ndarray:
    result = filling.zeros((*values.shape[:-1], size, size), values.dtype, device=values.device)
    result[(..., *indices)] = values
    return result


def _triangle_indices(size: int, offset: int, lower: bool) -> tuple[Any, ...]:
    return (numpy.tril_indices if offset < 0 or (offset == 0 and lower) else numpy.triu_indices)(size, offset)


@_linalg("maketrian")
def _maketrian(A: ndarray, offset: int = 0, lower: bool = True) -> ndarray:
    size = int((2 * A.shape[-1]) ** 0.5) + abs(offset)
    return _scattered(A, size, _triangle_indices(size, offset, lower))


_linalg("extracttrian")(lambda A, offset=0, lower=True: A[(..., *_triangle_indices(A.shape[-1], offset, lower))])
_linalg("extractdiag")(lambda A, offset=0: matrices.diagonal(A, offset, -2, -1))
_linalg("sumlogdiag")(lambda A: with_an_axis(elementwise.log(matrices.diagonal(A, 0, -2, -1)).sum(-1)))
_linalg("potrf")(lambda A, lower=True: _transposed(cholesky_qr.cholesky(_transposed(A, not lower)), not lower))
_linalg("syrk")(lambda A, transpose=False, alpha=1: _gemm2(A, A, transpose, not transpose, alpha))
_linalg("inverse")(lambda A: solving.inv(A))
_linalg("det")(lambda A: with_an_axis(determinants.det(A)))
_linalg("slogdet")(lambda A: list(map(with_an_axis, determinants.slogdet(A))))
