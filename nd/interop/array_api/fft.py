"""The standard's Fourier transform extension."""

from collections.abc import Sequence
from typing import Literal

from numpy.typing import DTypeLike

from glueball.backends.device import Device
from glueball.backends.shapes import Ints
from glueball.nd.exports import export_own
from glueball.nd.ops import fft as fft_ops
from glueball.nd.ops.primitives.variants import General, variant
from glueball.pyx.array import ndarray

Norm = Literal["backward", "ortho", "forward"]
Axes = Sequence[int] | None


def _along_axis(
    general: General, x: ndarray, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> ndarray:
    return general(x, n, axis, norm)


fft = variant(_along_axis, fft_ops.fft, "The discrete Fourier transform, along one axis.")
ifft = variant(_along_axis, fft_ops.ifft, "The inverse of `fft`, along one axis.")
rfft = variant(_along_axis, fft_ops.rfft, "The non-negative frequencies of a real signal, along one axis.")
irfft = variant(_along_axis, fft_ops.irfft, "The inverse of `rfft`, along one axis.")
hfft = variant(_along_axis, fft_ops.hfft, "The real spectrum of a signal with Hermitian symmetry, along one axis.")
ihfft = variant(_along_axis, fft_ops.ihfft, "The inverse of `hfft`, along one axis.")


def _over_axes(
    general: General, x: ndarray, /, *, s: Axes = None, axes: Axes = None, norm: Norm = "backward"
) -> ndarray:
    return general(x, s, axes, norm)


fftn = variant(_over_axes, fft_ops.fftn, "`fft` over several axes, by default all.")
ifftn = variant(_over_axes, fft_ops.ifftn, "`ifft` over several axes, by default all.")
rfftn = variant(_over_axes, fft_ops.rfftn, "`rfft` over several axes, by default all.")
irfftn = variant(_over_axes, fft_ops.irfftn, "`irfft` over several axes, by default all.")


def fftfreq(n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: Device | None = None) -> ndarray:
    """The frequencies of `fft` for `n` samples that are `d` apart."""
    return fft_ops.fftfreq(n, d, device, dtype=dtype)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: Device | None = None) -> ndarray:
    """The frequencies of `rfft` for `n` samples that are `d` apart."""
    return fft_ops.rfftfreq(n, d, device, dtype=dtype)


def _shift(general: General, x: ndarray, /, *, axes: Ints | None = None) -> ndarray:
    return general(x, axes)


fftshift = variant(_shift, fft_ops.fftshift, "A spectrum with the zero frequency moved to the middle.")
ifftshift = variant(_shift, fft_ops.ifftshift, "The inverse of `fftshift`.")


export_own(globals())
