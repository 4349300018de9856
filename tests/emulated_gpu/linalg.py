"""CuPy's linear algebra and Fourier transforms.

A failure leaves plausible numbers unless `errstate` asks for an error, and vectors have other signs than NumPy's.
"""

import contextlib
import contextvars
from types import SimpleNamespace

import numpy
from numpy.linalg import LinAlgError

from emulated_gpu import arrays, memory, runtime
from glueball.backends.cuda import runtime as back_end
from glueball.backends.cuda.libraries import solvers

_on_failure = contextvars.ContextVar("on_failure", default="ignore")


@contextlib.contextmanager
def errstate(*, linalg=None):
    assert linalg in ("ignore", "raise")
    token = _on_failure.set(linalg)
    try:
        yield
    finally:
        _on_failure.reset(token)


def _library(function, *operands):
    if any(x.dtype.char not in "fdFD" for x in operands):
        raise TypeError("the dtype is unsupported")
    memory.counts["launches"] += 1
    if _on_failure.get() == "raise":
        runtime.wait()
    return arrays.call(function, *operands)


def _fallible(function, a, *others):
    def each(a, *others):
        out = numpy.ones(others[0].shape if others else a.shape, numpy.result_type(a, *others))
        for index in numpy.ndindex(a.shape[:-2]):
            try:
                out[index] = function(a[index], *(x[index] for x in others))
            except LinAlgError:
                if _on_failure.get() == "raise":
                    raise LinAlgError("Error reported in cuSOLVER") from None
        return out

    return _library(each, a, *others)


def _iterative(function, a):
    assert numpy.isfinite(arrays.unwrapped(a)).all(), "cuSOLVER promises nothing for a matrix that is not finite"
    return _library(function, a)


def _signs(count):
    return (-1.0) ** numpy.arange(1, count + 1)


def solve(a, b):
    if a.shape[:-1] != b.shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K) for multidimensional b")
    return _fallible(numpy.linalg.solve, a, b)


def cholesky(a):
    return _fallible(numpy.linalg.cholesky, a)


def slogdet(a):
    return _library(lambda a: numpy.linalg.slogdet(a.mT), a)


def qr(a, mode="reduced"):
    return _library(lambda a: numpy.linalg.qr(a, mode), a)


def eigh(a, UPLO="L"):
    def decompose(a):
        values, vectors = numpy.linalg.eigh(a, UPLO)
        return values, (vectors * _signs(a.shape[-1])).astype(a.dtype)

    return _iterative(decompose, a)


def eigvalsh(a, UPLO="L"):
    return _iterative(lambda a: numpy.linalg.eigvalsh(a, UPLO), a)


def eig(a):
    """Always complex, and here in the opposite order."""
    dtype = numpy.promote_types(a.dtype, "complex64")
    return _iterative(lambda a: [x[..., ::-1].astype(dtype) for x in numpy.linalg.eig(a)], a)


def eigvals(a):
    return eig(a)[0]


def svd(a, full_matrices=True, compute_uv=True):
    def decompose(a):
        u, s, vh = numpy.linalg.svd(a, full_matrices)
        return (u * _signs(u.shape[-1])).astype(a.dtype), s, (vh * _signs(vh.shape[-2])[:, None]).astype(a.dtype)

    return _iterative(decompose if compute_uv else numpy.linalg.svdvals, a)


def _transform(function):
    def transform(a, n=None, axis=-1, norm=None):
        assert a.size, "cuFFT makes no plan for nothing"
        if function is numpy.fft.irfft:
            unpaired = arrays.unwrapped(a).take([0] if n % 2 else [0, n // 2], axis)
            assert not unpaired.imag.any(), "cuFFT's result is undefined unless the input is Hermitian"
        return _library(lambda a: function(a, n, axis, norm), a)

    return transform


CUPYX = SimpleNamespace(errstate=errstate)
NAMES = {
    "linalg": SimpleNamespace(
        **{f.__name__: f for f in (cholesky, eig, eigh, eigvals, eigvalsh, qr, slogdet, solve, svd)}
    ),
    "fft": SimpleNamespace(**{name: _transform(getattr(numpy.fft, name)) for name in ("fft", "ifft", "rfft", "irfft")}),
}

# cupyx is a package of its own, which stands in whenever CuPy does.
_real_cupyx = solvers.cupyx
solvers.cupyx = lambda: CUPYX if isinstance(back_end.cupy(), SimpleNamespace) else _real_cupyx()
