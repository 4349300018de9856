"""The GPU's lowerings of the operators in `nd/ops/linalg`, and of the covariance's root."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from numpy.linalg import LinAlgError

from glueball.backends.cuda.launch import Launch, c_type
from glueball.backends.cuda.libraries import solvers
from glueball.backends.dtypes import COMPLEX128, FLOAT64, INT64, real_dtype
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.expressions import Expression, apply, lowering
from glueball.backends.shapes import Spec
from glueball.pyx.dispatch import Call

_MOST_THREADS = 1024


def refuse(is_bad: Expression, error: Callable[[], Exception]) -> None:
    """The program waits here for one flag."""

    def check(flag: Any) -> None:
        if flag:
            raise error()

    if 0 not in is_bad.shape:
        solvers.with_cupy(check, [is_bad.reduced("max")])


def _finite(call: Call, a: Expression, reason: str = "the matrix must not hold inf or NaN") -> Expression:
    refuse(~apply("isfinite", a), lambda: LinAlgError(f"{call.op.name}: {reason}"))
    return a


@lowering
def defined_unless(call: Call, gradient: Expression, is_undefined: Expression) -> Expression:
    refuse(is_undefined, lambda: NotImplementedError(call.attrs))
    return gradient


@lowering
def solve(call: Call, a: Expression, b: Expression | None = None) -> Expression:
    return solvers.solve(a, b, f"{call.attrs}: Singular matrix")


@lowering
def cholesky(call: Call, a: Expression) -> Expression:
    a, failure = a.in_double(), "cholesky: Matrix is not positive definite"
    return solvers.run(lambda linalg, a: linalg.cholesky(a), [a], [Spec(a.shape, a.dtype)], failure)[0]


@lowering
def qr(call: Call, a: Expression) -> list[Expression]:
    mode = {"qr_raw": "raw", "qr_triangle": "r"}.get(call.op.name, call.attrs)
    a = a.in_double()
    return solvers.run(lambda linalg, a: linalg.qr(a, mode), [a], [Spec(x.shape, a.dtype) for x in call.outputs], None)


@lowering
def eigh(call: Call, a: Expression) -> list[Expression]:
    return solvers.eigh(call.op.name, a if call.attrs == "L" else a.adjoint(), with_vectors=len(call.outputs) > 1)


@lowering
def eig(call: Call, a: Expression) -> list[Expression]:
    a = _finite(call, a, "Array must not contain infs or NaNs")
    specs = [Spec(x.shape, COMPLEX128) for x in call.outputs]
    return solvers.run(
        lambda linalg, a: linalg.eig(a) if len(specs) > 1 else linalg.eigvals(a),
        [a.in_double()],
        specs,
        f"{call.op.name}: Eigenvalues did not converge",
        one_by_one=True,  # of a stack, CuPy sees only the last matrix's failure
    )


@lowering
def svd(call: Call, a: Expression) -> list[Expression]:
    return solvers.svd("svd", _finite(call, a), call.attrs)


@lowering
def svdvals(call: Call, a: Expression) -> Expression:
    a, spec = _finite(call, a).in_double(), Spec(call.outputs[0].shape, FLOAT64)
    return solvers.run(lambda linalg, a: linalg.svd(a, False, False), [a], [spec], "svdvals: SVD did not converge")[0]


def _inverse_factors(
    call: Call, a: Expression, cutoff: Expression
) -> tuple[Expression, Expression, Expression, Expression]:
    """Two matrices whose product is the pseudo-inverse, the singular values, and which of them count."""
    u, s, vh = solvers.svd(call.op.name, _finite(call, a))
    kept = s > apply("maximum", cutoff.expanded(-1) * s.first(), 0)
    return vh.adjoint() * apply("where", kept, apply("divide", 1, s), 0).expanded(-2), u.adjoint(), s, kept


@lowering
def pinv(call: Call, a: Expression, cutoff: Expression) -> list[Expression]:
    left, right, _, kept = _inverse_factors(call, a, cutoff)
    return [left @ right, kept]


@lowering
def lstsq(call: Call, a: Expression, b: Expression, cutoff: Expression) -> list[Expression]:
    left, right, s, kept = _inverse_factors(call, a, cutoff)
    rows, columns = a.shape
    x = left @ (right @ b)
    rank = kept.astype(INT64).reduced("sum")
    residuals = (b - a @ x).squared_magnitude().reduced("sum", [0])
    return [x, apply("where", rank > (columns - 1 if rows > columns else columns), residuals, 0), s, rank]


@lowering
def slogdet(call: Call, a: Expression) -> list[Expression]:
    return solvers.slogdet(a)


@lowering
def det(call: Call, a: Expression) -> Expression:
    sign, logarithm = solvers.slogdet(a)
    return sign * apply("exp", logarithm)


def _cofactors_by_svd(a: Expression, directions: Sequence[Expression], only_if: Expression | None = None) -> Expression:
    is_broken = (~apply("isfinite", a)).reduced("max", (-2, -1)).expanded(-2, -1)
    u, s, vh = solvers.svd("cofactors", apply("where", is_broken, 0, a), only_if=only_if)
    turned, total = a.builder.new((max(len(directions), 1), *a.shape), u.dtype), a.new(a.shape, u.dtype)
    for position, direction in enumerate(directions):
        product = u.adjoint() @ direction @ vh.adjoint()
        pointwise.copy(a.builder, turned.sliced(0, position, 1).reshaped(a.shape), product.stored())
    size, function = math.prod(a.shape), f"diagonal_cofactors<{c_type(u.dtype)}, {len(directions)}>"
    kernel = Launch("complex.cuh cofactors.cuh", function, size, size, a.shape[-1])
    a.builder.run(kernel, [s.stored(), turned], [total.stored()])
    phase = (solvers.slogdet(u)[0] * solvers.slogdet(vh)[0]).expanded(-2, -1)
    return apply("where", is_broken, math.nan, phase * (u.conj() @ total @ vh.conj()))


def _cofactors_by_elimination(a: Expression) -> Expression:
    """CuPy's determinant and inverse would each factor the matrix, with two libraries that round differently."""
    count, n = math.prod(a.shape[:-2]), a.shape[-1]
    block = min(_MOST_THREADS, 32 * math.ceil(n * n / 32))
    function = f"eliminated_cofactors<{c_type(a.dtype)}>"
    kernel = Launch("complex.cuh cofactors.cuh", function, count * block, count, n, block=block)
    out, work = a.new(a.shape, a.dtype), a.builder.new((count, n, 2 * n), a.dtype)
    a.builder.run(kernel, [pointwise.dense(a.builder, a.stored())], [out.stored(), work])
    return out


@lowering
def cofactors(call: Call, a: Expression, *directions: Expression) -> Expression:
    if directions:
        return _cofactors_by_svd(a, directions)
    usual = _cofactors_by_elimination(a.in_double())
    is_unusual = (~apply("isfinite", usual)).reduced("max", (-2, -1))
    return apply("where", is_unusual.expanded(-2, -1), _cofactors_by_svd(a, [], is_unusual.reduced("max")), usual)


@lowering
def euclidean(call: Call, x: Expression) -> Expression:
    if real_dtype(x.dtype) != FLOAT64:
        return apply("sqrt", x.in_double().squared_magnitude().reduced("sum", call.attrs))
    # A power of two near the largest element keeps the squares in range, and rounds nothing.
    parts = [x.real(), apply("imag", x)] if x.dtype.kind == "c" else [x]
    largest = apply("maximum", abs(parts[0]), abs(parts[-1])).reduced("max", call.attrs)
    unit = apply("spacing", apply("fmin", largest, 1e300))
    squares = [apply("square", part / unit.expanded(*call.attrs)) for part in parts]
    return apply("sqrt", sum(squares[1:], squares[0]).reduced("sum", call.attrs)) * unit


@lowering
def sylvester(call: Call, s: Expression, c: Expression) -> Expression:
    values, vectors = solvers.eigh("sylvester", s)
    back = vectors.transposed()
    return vectors @ (back @ c @ vectors / (values.expanded(-1) + values.expanded(-2))) @ back


@lowering
def covariance_root(call: Call, cov: Expression) -> Expression:
    settings = call.attrs

    def check(is_invalid: Any, least: Any) -> None:
        if is_invalid:
            settings.complain(float(least))

    refuse(~apply("isfinite", cov), lambda: ValueError("multivariate_normal: cov must be finite"))
    cov = cov.in_double()
    values, vectors = solvers.eigh("multivariate_normal", (cov + cov.transposed()) / 2)
    if settings.action != "ignore":
        allowed = abs(values).reduced("max", [-1]).expanded(-1) * settings.slack + settings.tolerance
        faults = apply("maximum", values * -1, abs(cov - cov.transposed()).reduced("max", [-1]))
        solvers.with_cupy(check, [(faults > allowed).reduced("max"), values.reduced("min")])
    return vectors * apply("sqrt", apply("maximum", values, 0)).expanded(-2) @ vectors.transposed()
