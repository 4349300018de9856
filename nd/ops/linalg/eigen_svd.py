"""Eigenvalues and singular values, with their vectors.

The gradient rules conjugate what they are given and what they return, so that between them the usual formulas hold.
"""

from typing import Any, NamedTuple

import numpy
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from glueball.backends.dtypes import complex_dtype, finfo, real_dtype
from glueball.backends.shapes import Spec
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.core.conversion import conjugated
from glueball.nd.core.modes import is_recording, stop_tracing
from glueball.nd.ops.linalg.common import (
    DEFINED_UNLESS,
    adjoint,
    as_column,
    as_matrices,
    as_row,
    diagonal_mask,
    diagonal_of,
    hermitian_part,
    lapack_operator,
    leading_columns,
    read_as_hermitian,
    rounded,
    transposed,
)
from glueball.nd.ops.linalg.solving import SOLVE
from glueball.nd.ops.math.complex_numbers import real
from glueball.nd.ops.primitives.elementwise import where
from glueball.nd.ops.primitives.filling import zeros_like
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


class EigResult(NamedTuple):
    eigenvalues: ndarray
    eigenvectors: ndarray


class EighResult(NamedTuple):
    eigenvalues: ndarray
    eigenvectors: ndarray


class SVDResult(NamedTuple):
    U: ndarray
    S: ndarray
    Vh: ndarray


def finite(a: NDArray[Any]) -> NDArray[Any]:
    """LAPACK's singular value routines may never return from an infinity."""
    if not numpy.isfinite(a).all():
        raise LinAlgError("the matrix must not hold inf or NaN")
    return a


def _used(of_values: ndarray, *of_vectors: ndarray) -> ndarray:
    """Which vectors count as used. A factor of zero can hide a use, so a gradient for their value is enough."""
    weights = abs(of_vectors[0]).sum(-2) + sum(abs(gradient).sum(-2) for gradient in of_vectors[1:])
    # A graph makes all that comes from an absent gradient zero, even `weights == 0`, so then no vector is used.
    return (weights != 0) | ((weights == 0) & (of_values != 0))


def _either(used: ndarray) -> ndarray:
    return as_row(used) | as_column(used)


def _divisor(x: ndarray, used: ndarray) -> ndarray:
    """Vectors whose values coincide or vanish have no derivative, which does no harm so long as nothing uses them."""
    return where((x != 0) | used, x, 1)


def _gaps(values: ndarray, used: ndarray) -> ndarray:
    return _divisor(as_row(values) - as_column(values), _either(used) & ~diagonal_mask(values))


def _free_of_phase(name: str, overlaps: ndarray, *of_vectors: ndarray) -> ndarray:
    """Passes on the vectors' products with their gradients, whose diagonal is real unless phases matter."""
    if overlaps.dtype.kind != "c":
        return overlaps
    along = diagonal_of(overlaps)
    scale = 1 + sum(abs(gradient).sum(-2) for gradient in of_vectors)
    matters = abs(along - conjugated(along)) > float(finfo(overlaps.dtype).eps) ** 0.5 * scale
    reason = f"{name}: the phase of a complex vector is arbitrary, so a result that depends on it has no gradient"
    return DEFINED_UNLESS(overlaps, matters, attrs=reason)


def _eigh_gradient(g: list[Any], values: ndarray, vectors: ndarray) -> list[ndarray]:
    of_values = zeros_like(values) if g[0] is None else g[0]
    if g[1] is None:
        left = vectors * as_row(of_values)
    else:
        overlaps = _free_of_phase("eigh", adjoint(vectors) @ conjugated(g[1]), g[1])
        mixing = overlaps / _gaps(values, _used(of_values, g[1]))
        left = vectors @ where(diagonal_mask(values), as_row(of_values), mixing)
    return [hermitian_part(conjugated(left @ adjoint(vectors)))]


def _hermitian_spectra(triangle: Any, a: NDArray[Any], with_vectors: bool) -> tuple[NDArray[Any], ...]:
    """All NaN for a matrix that is not finite, of which LAPACK may give plausible eigenvalues or fail the stack."""
    is_broken = (numpy.tril if triangle == "L" else numpy.triu)(~numpy.isfinite(a)).any((-2, -1))
    if is_broken.any():
        a = numpy.where(is_broken[..., None, None], 0, a)
    results = numpy.linalg.eigh(a, triangle) if with_vectors else (numpy.linalg.eigvalsh(a, triangle),)
    for result in results:
        result[is_broken] = numpy.nan
    return results


EIGH = lapack_operator(
    "eigh",
    lambda triangle, a: _hermitian_spectra(triangle, a, with_vectors=True),
    outputs="values vectors",
    differentiable=2,
    infer=lambda triangle, a: [Spec(a.shape[:-1], real_dtype(a.dtype)), Spec(a.shape, a.dtype)],
    gradient=_eigh_gradient,
)
EIGVALSH = lapack_operator(
    "eigvalsh",
    lambda triangle, a: _hermitian_spectra(triangle, a, with_vectors=False)[0],
    infer=lambda triangle, a: Spec(a.shape[:-1], real_dtype(a.dtype)),
    gradient=lambda g, x, call: _eigh_gradient([g, None], *EIGH.all_outputs(x, attrs=call.attrs)),
)


def _triangle(name: str, uplo: str | bool | None, upper: bool | None) -> str:
    """MXNet's second argument is `upper`, so a bool there means that."""
    by_flag = {True: "U", False: "L"}
    letters = {x.upper() if isinstance(x, str) else by_flag[bool(x)] for x in (uplo, upper) if x is not None}
    if letters not in (set(), {"L"}, {"U"}):
        raise ValueError(f"{name}: give UPLO as 'L' or 'U', or upper as a bool, not UPLO={uplo!r} and upper={upper!r}")
    return letters.pop() if letters else "L"


@operation
def eigh(a: ArrayLike, UPLO: str | bool | None = None, *, upper: bool | None = None) -> EighResult:
    """The rising eigenvalues of Hermitian matrices, and their eigenvectors as columns.

    Only the lower triangle is read, or with `UPLO='U'` or `upper=True` the upper one. The gradient is Hermitian.
    """
    a, dtype = as_matrices("eigh", a, square=True)
    return EighResult(*(rounded(x, dtype) for x in EIGH.all_outputs(a, attrs=_triangle("eigh", UPLO, upper))))


@operation
def eigvalsh(a: ArrayLike, UPLO: str | bool | None = None, *, upper: bool | None = None) -> ndarray:
    """The eigenvalues that `eigh` gives."""
    a, dtype = as_matrices("eigvalsh", a, square=True)
    return rounded(EIGVALSH(a, attrs=_triangle("eigvalsh", UPLO, upper)), dtype)


def _eig_gradient(g: list[Any], values: ndarray, vectors: ndarray) -> list[ndarray]:
    of_values, basis = zeros_like(values) if g[0] is None else conjugated(g[0]), adjoint(vectors)
    if g[1] is None:
        right = as_column(of_values) * basis
    else:
        overlaps = _free_of_phase("eig", basis @ conjugated(g[1]), g[1])
        overlaps = overlaps - (basis @ vectors) * as_row(real(diagonal_of(overlaps)))  # the lengths stay 1
        mixing = overlaps / conjugated(_gaps(values, _used(of_values, g[1])))
        right = where(diagonal_mask(values), as_row(of_values), mixing) @ basis
    return [conjugated(SOLVE(basis, right, attrs="the gradient of eig"))]


EIG = lapack_operator(
    "eig",
    lambda attrs, a: numpy.linalg.eig(a),
    outputs="values vectors",
    differentiable=2,
    infer=lambda attrs, a: [Spec(a.shape[:-1], complex_dtype(a.dtype)), Spec(a.shape, complex_dtype(a.dtype))],
    gradient=_eig_gradient,
)
EIGVALS = lapack_operator(
    "eigvals",
    lambda attrs, a: numpy.linalg.eigvals(a),
    infer=lambda attrs, a: Spec(a.shape[:-1], complex_dtype(a.dtype)),
    gradient=None,
)


def _real_if_possible(name: str, a: ndarray, values: ndarray, *rest: ndarray) -> list[ndarray]:
    if a.dtype.kind == "c":
        return [values, *rest]
    stop_tracing(f"the dtype that {name} gives for a real matrix depends on its values (a complex matrix avoids that)")
    is_real = not (values != conjugated(values)).sum()
    return [real(x) if is_real else x for x in (values, *rest)]


def eig(a: ArrayLike) -> EigResult:
    """The eigenvalues of each matrix in no set order, and its eigenvectors as columns of length 1.

    They are real if `a` and all the eigenvalues are. A graph cannot hold that choice, so give it complex matrices.
    """
    a, dtype = as_matrices("eig", a, square=True)
    return EigResult(*(rounded(x, dtype) for x in _real_if_possible("eig", a, *EIG.all_outputs(a))))


def eigvals(a: ArrayLike) -> ndarray:
    """The eigenvalues of each matrix in no set order, real or complex as in `eig`."""
    a, dtype = as_matrices("eigvals", a, square=True)
    # The gradient needs the vectors, and a second decomposition might put them in another order.
    values = EIG.all_outputs(a)[0] if is_recording() else EIGVALS(a)
    return rounded(_real_if_possible("eigvals", a, values)[0], dtype)


def _infer_svd(is_full: bool, a: ndarray) -> list[Spec]:
    *stack, rows, columns = a.shape
    count = min(rows, columns)
    return [
        Spec((*stack, rows, rows if is_full else count), a.dtype),
        Spec((*stack, count), real_dtype(a.dtype)),
        Spec((*stack, columns if is_full else count, columns), a.dtype),
    ]


def _svd_gradient(g: list[Any], u: ndarray, s: ndarray, vh: ndarray) -> list[ndarray]:
    count, remedy = s.shape[-1], "full_matrices=False"
    u, vh = u[..., :count], vh[..., :count, :]
    of_s = zeros_like(s) if g[1] is None else g[1]
    if g[0] is None and g[2] is None:
        return [conjugated((u * as_row(of_s)) @ vh)]
    of_u = zeros_like(u) if g[0] is None else conjugated(leading_columns("svd", g[0], count, remedy))
    of_v = zeros_like(transposed(vh)) if g[2] is None else leading_columns("svd", transposed(g[2]), count, remedy)
    left, right, used = adjoint(u) @ of_u, vh @ of_v, _used(of_s, of_u, of_v)
    together, apart = _free_of_phase("svd", left + right, of_u, of_v), left - right
    # Real vectors cannot turn in phase, so they leave nothing on the diagonal to divide.
    pairs = _either(used) & (~diagonal_mask(s) | (u.dtype.kind == "c"))
    mixing = where(diagonal_mask(s), as_row(of_s), (together - adjoint(together)) / (2 * _gaps(s, used)))
    result = u @ (mixing + (apart - adjoint(apart)) / (2 * _divisor(as_row(s) + as_column(s), pairs)))
    if u.shape[-2] > count:
        result = result + (of_u - u @ left) / as_row(_divisor(s, used))
    result = result @ vh
    if vh.shape[-1] > count:
        result = result + u @ adjoint((of_v - adjoint(vh) @ right) / as_row(_divisor(s, used)))
    return [conjugated(result)]


SVD = lapack_operator(
    "svd",
    lambda is_full, a: numpy.linalg.svd(finite(a), is_full),
    outputs="u s vh",
    differentiable=3,
    infer=_infer_svd,
    gradient=_svd_gradient,
)
SVDVALS = lapack_operator(
    "svdvals",
    lambda attrs, a: numpy.linalg.svdvals(finite(a)),
    infer=lambda attrs, a: _infer_svd(False, a)[1],
    gradient=lambda g, x: _svd_gradient([None, g, None], *SVD.all_outputs(x, attrs=False)),
)


@operation
def svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | ndarray:
    """U, the falling singular values S, and Vh, such that `(U * S) @ Vh` is `a`; without `compute_uv`, S alone.

    `full_matrices` adds vectors that make U and Vh square. With `hermitian`, only the lower triangle is read.
    """
    a, dtype = as_matrices("svd", a, square=hermitian)
    a = read_as_hermitian(a) if hermitian else a
    if not compute_uv:
        return rounded(SVDVALS(a), dtype)
    return SVDResult(*(rounded(x, dtype) for x in SVD.all_outputs(a, attrs=bool(full_matrices))))


@operation
def svdvals(a: ArrayLike) -> ndarray:
    """The singular values of each matrix, the largest first."""
    a, dtype = as_matrices("svdvals", a)
    return rounded(SVDVALS(a), dtype)
