"""The standard's Fourier transform extension."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from numpy.typing import DTypeLike

from glueball.backends.device import Device
from glueball.backends.shapes import Ints
from glueball.nd.interop.array_api.naming import published
from glueball.nd.ops import fft as fft_ops
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

Norm = Literal["backward", "ortho", "forward"]
Axes = Sequence[int] | None


class Transform(Protocol):
    def __call__(self, x: ndarray, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> ndarray: ...


def _along_axis(general: Callable[..., ndarray], doc: str) -> Transform:
    def function(x: ndarray, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> ndarray:
        return general(x, n, axis, norm)

    return published(function, general.__name__, doc)


fft = _along_axis(fft_ops.fft, "The discrete Fourier transform, along one axis.")
ifft = _along_axis(fft_ops.ifft, "The inverse of `fft`, along one axis.")
rfft = _along_axis(fft_ops.rfft, "The non-negative frequencies of a real signal, along one axis.")
irfft = _along_axis(fft_ops.irfft, "The inverse of `rfft`, along one axis.")
hfft = _along_axis(fft_ops.hfft, "The real spectrum of a signal with Hermitian symmetry, along one axis.")
ihfft = _along_axis(fft_ops.ihfft, "The inverse of `hfft`, along one axis.")


class TransformOverAxes(Protocol):
    def __call__(self, x: ndarray, /, *, s: Axes = None, axes: Axes = None, norm: Norm = "backward") -> ndarray: ...


def _over_axes(general: Callable[..., ndarray], doc: str) -> TransformOverAxes:
    def function(x: ndarray, /, *, s: Axes = None, axes: Axes = None, norm: Norm = "backward") -> ndarray:
        return general(x, s, axes, norm)

    return published(function, general.__name__, doc)


fftn = _over_axes(fft_ops.fftn, "`fft` over several axes, by default all.")
ifftn = _over_axes(fft_ops.ifftn, "`ifft` over several axes, by default all.")
rfftn = _over_axes(fft_ops.rfftn, "`rfft` over several axes, by default all.")
irfftn = _over_axes(fft_ops.irfftn, "`irfft` over several axes, by default all.")


def fftfreq(n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: Device | None = None) -> ndarray:
    """The frequencies of `fft` for `n` samples that are `d` apart."""
    return fft_ops.fftfreq(n, d, device, dtype=dtype)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: Device | None = None) -> ndarray:
    """The frequencies of `rfft` for `n` samples that are `d` apart."""
    return fft_ops.rfftfreq(n, d, device, dtype=dtype)


@operation
def fftshift(x: ndarray, /, *, axes: Ints | None = None) -> ndarray:
    """A spectrum with the zero frequency moved to the middle."""
    return fft_ops.fftshift(x, axes)


@operation
def ifftshift(x: ndarray, /, *, axes: Ints | None = None) -> ndarray:
    """The inverse of `fftshift`."""
    return fft_ops.ifftshift(x, axes)
