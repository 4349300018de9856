"""The standard's Fourier transform extension."""

from collections.abc import Sequence
from typing import Literal, cast

from numpy.typing import DTypeLike

from glueball.backends.device import Device
from glueball.backends.shapes import Ints
from glueball.nd.ops import fft as fft_ops
from glueball.nd.ops.primitives.variants import variant
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

Norm = Literal["backward", "ortho", "forward"]
Axes = Sequence[int] | None


def _along_axis(name: str, x: ndarray, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> ndarray:
    return cast(ndarray, getattr(fft_ops, name)(x, n, axis, norm))


fft = variant(_along_axis, "fft", "The discrete Fourier transform, along one axis.")
ifft = variant(_along_axis, "ifft", "The inverse of `fft`, along one axis.")
rfft = variant(_along_axis, "rfft", "The non-negative frequencies of a real signal, along one axis.")
irfft = variant(_along_axis, "irfft", "The inverse of `rfft`, along one axis.")
hfft = variant(_along_axis, "hfft", "The real spectrum of a signal with Hermitian symmetry, along one axis.")
ihfft = variant(_along_axis, "ihfft", "The inverse of `hfft`, along one axis.")


def _over_axes(name: str, x: ndarray, /, *, s: Axes = None, axes: Axes = None, norm: Norm = "backward") -> ndarray:
    return cast(ndarray, getattr(fft_ops, name)(x, s, axes, norm))


fftn = variant(_over_axes, "fftn", "`fft` over several axes, by default all.")
ifftn = variant(_over_axes, "ifftn", "`ifft` over several axes, by default all.")
rfftn = variant(_over_axes, "rfftn", "`rfft` over several axes, by default all.")
irfftn = variant(_over_axes, "irfftn", "`irfft` over several axes, by default all.")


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
