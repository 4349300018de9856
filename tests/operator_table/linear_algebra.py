"""Entries for einsum and its relatives, `linalg` and `fft`. tests/nd/ops/test_linalg.py covers complex inputs."""

import numpy

from glueball import autograd, np
from glueball.np import fft, linalg
from operator_table.entry import Operand, Refusal, entry

DTYPES = ("float64", "float32", "int32")
FLOATS = DTYPES[:2]


def like(module, function, *operands, dtypes=DTYPES, **settings):
    return entry(function, getattr(module, function.__name__), *operands, dtypes=dtypes, **settings)


def einsum(subscripts, *shapes, **settings):
    return like(numpy, np.einsum, *shapes, call=lambda f, *x: f(subscripts, *x), label=subscripts, **settings)


def conditioned(x):
    """Adds a diagonal that keeps the singular values and eigenvalues apart, and away from zero."""
    shift = numpy.eye(*x.shape[-2:]) * (2 + 2 * numpy.arange(x.shape[-1]))
    return x + shift.astype(x.dtype)


def on_matrix(function, shape, *others, then=lambda result: result, dtypes=FLOATS, **options):
    is_symmetric = function in (linalg.cholesky, linalg.eigh, linalg.eigvalsh) or options.get("hermitian")
    return like(
        numpy.linalg,
        function,
        Operand(shape, -0.5, 0.5),
        *others,
        call=lambda f, x, *rest: then(f(conditioned((x + x.mT) / 2 if is_symmetric else x), *rest, **options)),
        label=",".join(f"{key}={value}" for key, value in options.items()),
        dtypes=dtypes,
    )


def parts(z):
    xp = np if isinstance(z, np.ndarray) else numpy
    return [xp.real(z).copy(), xp.imag(z).copy()] if z.dtype.kind == "c" else z


def transform(function, shape, is_complex=True, **options):
    def call(f, x, y=None):
        return parts(f(x if y is None else x + 1j * y, **options))

    return like(numpy.fft, function, *[shape] * (1 + is_complex), call=call, dtypes=FLOATS)


def _eigenvalues(function):
    """A complex matrix gives results whose dtype a graph can hold. Sums of powers fix them in any order."""

    def call(f, x):
        result = f(conditioned(x) + 0j)
        values = result[0] if isinstance(result, tuple) else result
        return parts((values[:, None] ** numpy.arange(1, 4, dtype=x.dtype)).sum(0))

    return like(numpy.linalg, function, Operand((3, 3), -0.5, 0.5), call=call, dtypes=FLOATS)


def _signs(vectors):
    """Which way a vector points is up to the library."""
    return (vectors.diagonal(0, -2, -1) > 0).astype(vectors.dtype)[..., None, :] * 2 - 1


def _turned_svd(result):
    u, s, vh = result
    return [u * _signs(u), s, vh * _signs(u).swapaxes(-1, -2)]


def _stack_product(a, b):
    return (a @ b[..., None])[..., 0]


PRODUCTS = [
    einsum("bij,bjk->bki", (2, 3, 4), (2, 4, 2), dtypes=(*DTYPES, "float16", "bool")),
    einsum("iij,...j,k", (3, 3, 2), (2, 1), (2,)),
    einsum("ij,ij->i", (2, 3), (2, 3)),
    einsum("ijk->kij", (2, 3, 2), view=True),
    einsum("ij,jk", (2, 0), (0, 3)),
    like(numpy, np.inner, (2, 3), (4, 3)),
    like(numpy, np.outer, (2, 2), (3,)),
    like(numpy, np.kron, (2, 3), (2,)),
    like(numpy, np.cross, (3, 2), (3,), options={"axisa": 0, "axisc": 0}),
    like(numpy, np.vdot, (2, 3), (3, 2)),
    like(numpy, np.vecdot, (3, 2), (3, 1), options={"axis": 0}),
    entry(np.matvec, _stack_product, (2, 3, 4), (4,), dtypes=DTYPES),
    entry(np.vecmat, lambda v, a: _stack_product(a.mT, v), (2, 3), (2, 3, 4), dtypes=DTYPES),
    like(numpy, np.trace, (3, 4, 2), options={"offset": 1}),
    *(like(numpy, np.convolve, (6,), (4,), options={"mode": mode}) for mode in ("full", "valid")),
    like(numpy, np.correlate, (4,), (7,), options={"mode": "same"}),
    like(numpy.linalg, linalg.cross, (2, 3), (3,)),
    like(numpy.linalg, linalg.vecdot, (2, 1, 3), (4, 3)),
    like(numpy.linalg, linalg.outer, (2,), (3,)),
    like(numpy.linalg, linalg.diagonal, (2, 3, 4), options={"offset": 1}, view=True),
    like(numpy.linalg, linalg.trace, (2, 3, 4)),
    like(numpy.linalg, linalg.multi_dot, (3,), (3, 4), (4, 2), (2, 5), call=lambda f, *x: f(x)),
]

MATRICES = [
    on_matrix(linalg.solve, (2, 3, 3), (3,), dtypes=DTYPES),
    on_matrix(linalg.solve, (3, 3), (2, 3, 2)),
    on_matrix(linalg.inv, (2, 3, 3), dtypes=(*DTYPES, "float16")),
    on_matrix(linalg.inv, (0, 0)),
    on_matrix(linalg.tensorinv, (3, 3), ind=1),
    on_matrix(linalg.tensorsolve, (3, 3), (3,), axes=(0,)),
    *(on_matrix(linalg.matrix_power, (3, 3), n=n) for n in (-2, 5)),
    on_matrix(linalg.det, (2, 3, 3), dtypes=DTYPES),
    on_matrix(linalg.slogdet, (2, 3, 3)),
    *(on_matrix(linalg.cholesky, (2, 3, 3), upper=upper) for upper in (False, True)),
    *(on_matrix(linalg.qr, shape) for shape in ((2, 4, 3), (2, 4))),
    on_matrix(linalg.qr, (4, 3), mode="r"),
    on_matrix(linalg.qr, (4, 2), then=lambda qr: [qr.Q[:, :2].copy(), qr.R], mode="complete"),
    like(numpy.linalg, linalg.qr, (4, 3), options={"mode": "raw"}, dtypes=("int32",)),
    *(
        on_matrix(linalg.eigh, (2, 3, 3), then=lambda r: [r[0], r[1] * _signs(r[1])], UPLO=triangle)
        for triangle in "LU"
    ),
    on_matrix(linalg.eigh, (3, 3), then=lambda result: result.eigenvalues),
    on_matrix(linalg.lstsq, (4, 2), (4,), then=lambda result: result[1]),
    on_matrix(linalg.eigvalsh, (3, 3), UPLO="U"),
    *map(_eigenvalues, (linalg.eig, linalg.eigvals)),
    *(on_matrix(linalg.svd, shape, then=_turned_svd, full_matrices=False) for shape in ((2, 4, 3), (2, 4))),
    on_matrix(linalg.svd, (3, 3), compute_uv=False, hermitian=True),
    on_matrix(linalg.svdvals, (2, 3, 4)),
    on_matrix(linalg.pinv, (2, 4, 3)),
    on_matrix(linalg.pinv, (3, 4), rcond=0.5),
    on_matrix(linalg.matrix_rank, (2, 3, 4), tol=3),
    on_matrix(linalg.lstsq, (4, 2), (4, 2), then=lambda r: [r[0], r[1], r[3]]),
    on_matrix(linalg.lstsq, (3, 4), (3,), then=lambda r: r[0], rcond=0.5),
    *(on_matrix(linalg.cond, (2, 3, 3), p=p) for p in (None, 1)),
    like(numpy.linalg, linalg.norm, (2, 3, 2), dtypes=(*DTYPES, "float16")),
    like(numpy.linalg, linalg.norm, (2, 3, 2), options={"ord": -numpy.inf, "axis": (2, 1), "keepdims": True}),
    *(like(numpy.linalg, linalg.vector_norm, (2, 3), options={"ord": p, "axis": 1}) for p in (1, 3, -1.5, numpy.inf)),
    on_matrix(linalg.matrix_norm, (2, 3, 2), ord="nuc"),
]

TRANSFORMS = [
    transform(fft.fft, (2, 5), n=7),
    transform(fft.ifft, (5, 2), n=3, axis=0, norm="ortho"),
    transform(fft.rfft, (2, 5), False, n=6, norm="forward"),
    *(transform(fft.irfft, (2, 4), n=n) for n in (None, 3, 9)),
    transform(fft.hfft, (4,), norm="forward"),
    transform(fft.ihfft, (5,), False),
    *(transform(function, (2, 3, 4)) for function in (fft.fft2, fft.ifft2, fft.irfft2)),
    *(transform(function, (2, 3, 4), s=(3, 4), axes=(2, 0)) for function in (fft.fftn, fft.ifftn, fft.irfftn)),
    *(transform(function, (2, 3, 4), False) for function in (fft.rfft2, fft.rfftn)),
    *(like(numpy.fft, function, (3, 4), exact=True) for function in (fft.fftshift, fft.ifftshift)),
    *(
        like(numpy.fft, function, (), call=lambda f, x: f(4, 0.5) * x, dtypes=FLOATS)
        for function in (fft.fftfreq, fft.rfftfreq)
    ),
]

ENTRIES = PRODUCTS + MATRICES + TRANSFORMS


def _gradient(function, x):
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()


TALL = [[1.0, 2], [3, 5], [4, 1]]
COMPLEX = [[1, 2j], [1 + 1j, 5]]

REFUSALS = [
    Refusal(lambda: np.einsum("ij,jk", np.ones((2, 3)), np.ones((2, 3))), ValueError, r"einsum: .*'j'.*\(2, 3\)"),
    Refusal(lambda: np.einsum("ii", np.ones((1, 3))), ValueError, r"einsum: .*'i'.*\(1, 3\)"),
    Refusal(lambda: np.einsum("ij", np.ones(2)), ValueError, "einsum: .*operand 0"),
    Refusal(lambda: np.einsum("i,i", np.ones(2)), ValueError, "einsum: .*2 operands"),
    Refusal(lambda: np.einsum("i->j", np.ones(2)), ValueError, "einsum: each output"),
    Refusal(lambda: np.einsum("...i->i", np.ones((2, 2))), ValueError, "einsum: the output"),
    Refusal(lambda: np.einsum("i", np.ones(2), dtype="int32"), TypeError, "einsum: casting"),
    Refusal(lambda: np.einsum("i,i", [1], [1], optimize=["einsum_path", (0, 2)]), ValueError, "einsum: the path"),
    Refusal(lambda: np.cross(np.ones(4), np.ones(3)), ValueError, "cross: .*4 and 3"),
    Refusal(lambda: np.vecdot(np.ones(1), np.ones(3)), ValueError, "vecdot: .*1 and 3"),
    Refusal(lambda: np.convolve([], [1]), ValueError, r"convolve: .*\(0,\)"),
    Refusal(lambda: linalg.inv(np.ones((2, 3))), linalg.LinAlgError, r"inv: .*square.*\(2, 3\)"),
    Refusal(lambda: linalg.inv(np.ones((2, 2))), linalg.LinAlgError, "inv: Singular"),
    Refusal(lambda: linalg.solve(np.identity(2), np.ones(3)), ValueError, r"solve: .*\(3,\)"),
    Refusal(lambda: linalg.cholesky(-np.identity(2)), linalg.LinAlgError, "cholesky: .*positive definite"),
    Refusal(lambda: linalg.svd(np.full((3, 3), numpy.inf)), linalg.LinAlgError, "svd: .*inf"),
    Refusal(lambda: linalg.eigh(np.identity(2), "L", upper=True), ValueError, "eigh: .*UPLO"),
    Refusal(lambda: linalg.norm(np.ones(0), -numpy.inf), ValueError, "norm: .*empty"),
    Refusal(lambda: linalg.norm(np.ones(2), "fro"), ValueError, "norm: .*'fro'"),
    Refusal(lambda: linalg.norm(np.ones((2, 2)), 3), ValueError, "norm: .*not 3"),
    Refusal(lambda: _gradient(lambda x: linalg.svd(x).U, np.array(TALL)), NotImplementedError, "svd: .*full_matrices"),
    Refusal(
        lambda: _gradient(lambda x: linalg.qr(x, "complete").Q, np.array(TALL)), NotImplementedError, "qr: .*reduced"
    ),
    Refusal(lambda: _gradient(lambda x: linalg.qr(x, "raw")[1], np.array(TALL)), NotImplementedError, "qr_raw has no"),
    *(
        Refusal(
            lambda f=f, i=i: _gradient(lambda x: np.imag(f(x)[i]), np.array(COMPLEX)),
            NotImplementedError,
            f"{f.__name__}: the phase",
        )
        for f, i in ((linalg.eigh, 1), (linalg.eig, 1), (linalg.svd, 0))
    ),
    Refusal(lambda: fft.fft(np.ones(0)), ValueError, "fft: .*at least 1, not 0"),
    Refusal(lambda: fft.fft(np.ones(2), norm="none"), ValueError, "fft: norm"),
    Refusal(lambda: fft.rfft(np.array([1j])), TypeError, "rfft: .*real"),
    Refusal(lambda: fft.fftn(np.ones((2, 2)), (2,), (0, 1)), ValueError, "fftn: s="),
]
