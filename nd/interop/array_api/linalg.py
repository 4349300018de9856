"""The standard's products and its linear algebra extension. The last two axes hold the matrices."""

from collections.abc import Sequence
from typing import Literal

from numpy.typing import DTypeLike

from glueball.backends.dtypes import complex_dtype
from glueball.backends.shapes import Ints
from glueball.nd.core import asarray
from glueball.nd.ops.linalg import (
    cholesky_qr,
    determinants,
    eigen_svd,
    least_squares,
    norms,
    solving,
    strict_forms,
    vector_products,
)
from glueball.nd.ops.linalg import matmul as matmul_ops
from glueball.nd.ops.manipulation import axes as axis_ops
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


@operation
def matrix_transpose(x: ndarray, /) -> ndarray:
    """A view with the last two axes swapped."""
    return axis_ops.matrix_transpose(x)


@operation
def det(x: ndarray, /) -> ndarray:
    """The determinant of each matrix."""
    return determinants.det(x)


@operation
def slogdet(x: ndarray, /) -> determinants.SlogdetResult:
    """The sign of each determinant, and the logarithm of its magnitude."""
    return determinants.slogdet(x)


@operation
def inv(x: ndarray, /) -> ndarray:
    """The inverse of each matrix."""
    return solving.inv(x)


@operation
def eigh(x: ndarray, /) -> eigen_svd.EighResult:
    """The rising eigenvalues and the eigenvectors of each Hermitian matrix."""
    return eigen_svd.eigh(x)


@operation
def eigvalsh(x: ndarray, /) -> ndarray:
    """The rising eigenvalues of each Hermitian matrix."""
    return eigen_svd.eigvalsh(x)


@operation
def svdvals(x: ndarray, /) -> ndarray:
    """The falling singular values of each matrix."""
    return eigen_svd.svdvals(x)


@operation
def matmul(x1: ndarray, x2: ndarray, /) -> ndarray:
    """`x1 @ x2`"""
    return matmul_ops.matmul(x1, x2)


@operation
def tensordot(x1: ndarray, x2: ndarray, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> ndarray:
    """The sum of products over pairs of axes, or over the last and the first `axes` ones."""
    return matmul_ops.tensordot(x1, x2, axes)


@operation
def vecdot(x1: ndarray, x2: ndarray, /, *, axis: int = -1) -> ndarray:
    """The dot products of the vectors along an axis, with `x1` conjugated."""
    return vector_products.vecdot(x1, x2, axis=axis)


@operation
def cholesky(x: ndarray, /, *, upper: bool = False) -> ndarray:
    """The triangular factor of each positive definite matrix."""
    return cholesky_qr.cholesky(x, upper)


@operation
def cross(x1: ndarray, x2: ndarray, /, *, axis: int = -1) -> ndarray:
    """The cross products of the vectors of size 3 along an axis."""
    return strict_forms.cross(x1, x2, axis)


@operation
def diagonal(x: ndarray, /, *, offset: int = 0) -> ndarray:
    """A diagonal of each matrix."""
    return strict_forms.diagonal(x, offset)


def _as_complex(x: ndarray) -> ndarray:
    """For a real matrix, the values would decide the dtype of the results."""
    return asarray.asarray(x, complex_dtype(asarray.asarray(x).dtype))


@operation
def eig(x: ndarray, /) -> eigen_svd.EigResult:
    """The eigenvalues and eigenvectors of each matrix, which are always complex."""
    return eigen_svd.eig(_as_complex(x))


@operation
def eigvals(x: ndarray, /) -> ndarray:
    """The eigenvalues of each matrix, which are always complex."""
    return eigen_svd.eigvals(_as_complex(x))


@operation
def matrix_norm(x: ndarray, /, *, keepdims: bool = False, ord: float | str = "fro") -> ndarray:
    """A norm of each matrix."""
    return norms.matrix_norm(x, ord, keepdims=keepdims)


@operation
def matrix_power(x: ndarray, n: int, /) -> ndarray:
    """Each matrix to a whole power."""
    return solving.matrix_power(x, n)


@operation
def matrix_rank(x: ndarray, /, *, rtol: float | ndarray | None = None) -> ndarray:
    """How many singular values of each matrix exceed `rtol` times the largest."""
    return least_squares.matrix_rank(x, rtol=rtol)


@operation
def outer(x1: ndarray, x2: ndarray, /) -> ndarray:
    """The product of each element of one vector with each of another."""
    return strict_forms.outer(x1, x2)


@operation
def pinv(x: ndarray, /, *, rtol: float | ndarray | None = None) -> ndarray:
    """The pseudo-inverse of each matrix, without singular values up to `rtol` times the largest."""
    return least_squares.pinv(x, rtol=rtol)


@operation
def qr(x: ndarray, /, *, mode: Literal["reduced", "complete"] = "reduced") -> cholesky_qr.QRResult:
    """Each matrix as orthonormal columns `Q` times an upper triangular `R`."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', not {mode!r}; np.linalg.qr has more")
    return cholesky_qr.QRResult(*cholesky_qr.qr(x, mode))


@operation
def solve(x1: ndarray, x2: ndarray, /) -> ndarray:
    """The `x` for which `x1 @ x` is `x2`."""
    return solving.solve(x1, x2)


@operation
def svd(x: ndarray, /, *, full_matrices: bool = True) -> eigen_svd.SVDResult:
    """The singular value decomposition `U`, `S`, `Vh` of each matrix."""
    return eigen_svd.SVDResult(*eigen_svd.svd(x, full_matrices))


@operation
def trace(x: ndarray, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> ndarray:
    """The sum of a diagonal of each matrix."""
    return strict_forms.trace(x, offset, dtype=dtype)


@operation
def vector_norm(x: ndarray, /, *, axis: Ints | None = None, keepdims: bool = False, ord: float = 2) -> ndarray:
    """A norm of the elements along some axes, by default all."""
    return norms.vector_norm(x, ord, axis, keepdims)
