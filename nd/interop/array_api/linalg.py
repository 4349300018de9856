"""The standard's products and its linear algebra extension. The last two axes hold the matrices."""

from collections.abc import Sequence
from typing import Literal

from numpy.typing import DTypeLike

from glueball.backends.dtypes import complex_dtype
from glueball.backends.shapes import Ints
from glueball.nd.core import asarray
from glueball.nd.exports import export_own
from glueball.nd.interop.array_api.elementwise import _binary, _unary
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
from glueball.nd.ops.primitives.variants import General, variant
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

matrix_transpose = variant(_unary, axis_ops.matrix_transpose, "A view with the last two axes swapped.")
det = variant(_unary, determinants.det, "The determinant of each matrix.")
inv = variant(_unary, solving.inv, "The inverse of each matrix.")
eigvalsh = variant(_unary, eigen_svd.eigvalsh, "The rising eigenvalues of each Hermitian matrix.")
svdvals = variant(_unary, eigen_svd.svdvals, "The falling singular values of each matrix.")


@operation
def slogdet(x: ndarray, /) -> determinants.SlogdetResult:
    """The sign of each determinant, and the logarithm of its magnitude."""
    return determinants.slogdet(x)


@operation
def eigh(x: ndarray, /) -> eigen_svd.EighResult:
    """The rising eigenvalues and the eigenvectors of each Hermitian matrix."""
    return eigen_svd.eigh(x)


matmul = variant(_binary, matmul_ops.matmul, "`x1 @ x2`")
outer = variant(_binary, strict_forms.outer, "The product of each element of one vector with each of another.")
solve = variant(_binary, solving.solve, "The `x` for which `x1 @ x` is `x2`.")


@operation
def tensordot(x1: ndarray, x2: ndarray, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> ndarray:
    """The sum of products over pairs of axes, or over the last and the first `axes` ones."""
    return matmul_ops.tensordot(x1, x2, axes)


def _of_vectors(general: General, x1: ndarray, x2: ndarray, /, *, axis: int = -1) -> ndarray:
    return general(x1, x2, axis=axis)


vecdot = variant(
    _of_vectors, vector_products.vecdot, "The dot products of the vectors along an axis, with `x1` conjugated."
)
cross = variant(_of_vectors, strict_forms.cross, "The cross products of the vectors of size 3 along an axis.")


@operation
def cholesky(x: ndarray, /, *, upper: bool = False) -> ndarray:
    """The triangular factor of each positive definite matrix."""
    return cholesky_qr.cholesky(x, upper)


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


export_own(globals())
