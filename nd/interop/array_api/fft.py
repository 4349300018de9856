"""The standard's Fourier transform extension."""

from collections.abc import Sequence
from typing import Literal

from numpy.typing import DTypeLike

from glueball.backends.device import Device
from glueball.backends.shapes import Ints
from glueball.nd.ops import fft as fourier
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

Norm = Literal["backward", "ortho", "forward"]


@operation
def fft(x: ndarray, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> ndarray:
    """The discrete Fourier transform, along one axis."""
    return fourier.fft(x, n, axis, norm)


@operation
def ifft(x: ndarray, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> ndarray:
    """The inverse of `fft`, along one axis."""
    return fourier.ifft(x, n, axis, norm)


@operation
def rfft(x: ndarray, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> ndarray:
    """The non-negative frequencies of a real signal, along one axis."""
    return fourier.rfft(x, n, axis, norm)


@operation
def irfft(x: ndarray, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> ndarray:
    """The inverse of `rfft`, along one axis."""
    return fourier.irfft(x, n, axis, norm)


@operation
def hfft(x: ndarray, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> ndarray:
    """The real spectrum of a signal with Hermitian symmetry, along one axis."""
    return fourier.hfft(x, n, axis, norm)


@operation
def ihfft(x: ndarray, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> ndarray:
    """The inverse of `hfft`, along one axis."""
    return fourier.ihfft(x, n, axis, norm)


@operation
def fftn(
    x: ndarray, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> ndarray:
    """`fft` over several axes, by default all."""
    return fourier.fftn(x, s, axes, norm)


@operation
def ifftn(
    x: ndarray, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> ndarray:
    """`ifft` over several axes, by default all."""
    return fourier.ifftn(x, s, axes, norm)


@operation
def rfftn(
    x: ndarray, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> ndarray:
    """`rfft` over several axes, by default all."""
    return fourier.rfftn(x, s, axes, norm)


@operation
def irfftn(
    x: ndarray, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> ndarray:
    """`irfft` over several axes, by default all."""
    return fourier.irfftn(x, s, axes, norm)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: Device | None = None) -> ndarray:
    """The frequencies of `fft` for `n` samples that are `d` apart."""
    return fourier.fftfreq(n, d, device, dtype=dtype)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: Device | None = None) -> ndarray:
    """The frequencies of `rfft` for `n` samples that are `d` apart."""
    return fourier.rfftfreq(n, d, device, dtype=dtype)


@operation
def fftshift(x: ndarray, /, *, axes: Ints | None = None) -> ndarray:
    """A spectrum with the zero frequency moved to the middle."""
    return fourier.fftshift(x, axes)


@operation
def ifftshift(x: ndarray, /, *, axes: Ints | None = None) -> ndarray:
    """The inverse of `fftshift`."""
    return fourier.ifftshift(x, axes)
