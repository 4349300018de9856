"""Discrete Fourier transforms, computed by NumPy or cuFFT one axis at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.backends.device import Device, chosen_device
from glueball.backends.dtypes import FLOAT64, as_dtype, complex_dtype, computing, floating, is_float, real_dtype
from glueball.backends.shapes import Ints, Shape, Spec, as_ints, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.conversion import conjugated
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Operator
from glueball.nd.core.views import along
from glueball.nd.core.writes import into
from glueball.nd.exports import export_own
from glueball.nd.ops.manipulation.joining import concatenate
from glueball.nd.ops.primitives.arguments import as_int, working_dtype
from glueball.nd.ops.primitives.filling import zeros
from glueball.nd.ops.primitives.variants import variant, with_defaults
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call

# The `norm` with which the opposite transform has the same scale.
_OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


class _Transform(NamedTuple):
    kind: str  # fft, ifft, rfft or irfft
    points: int
    axis: int
    norm: str


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _infer(attrs: _Transform, x: ndarray) -> Spec:
    shape = _with_size(x.shape, attrs.axis, attrs.points // 2 + 1 if attrs.kind == "rfft" else attrs.points)
    return Spec(shape, real_dtype(floating(x.dtype)) if attrs.kind == "irfft" else complex_dtype(x.dtype))


def _compute(attrs: _Transform, x: NDArray[Any]) -> Any:
    if x.size == 0:
        return 0
    x = x.astype(working_dtype(x.dtype), copy=False)
    return getattr(numpy.fft, attrs.kind)(x, attrs.points, attrs.axis, attrs.norm)


def _gradient(g: ndarray, call: Call) -> ndarray:
    """The transform's matrix is symmetric, so it is applied again; then cropping and padding change places."""
    kind, points, axis, norm = call.attrs
    if kind == "irfft":
        half = conjugated(
            FOURIER(g.astype(computing(g.dtype)), attrs=_Transform("rfft", points, axis, _OPPOSITE[norm]))
        )
        end = (points + 1) // 2  # the terms from 1 up to here stand for their mirror images too
        first, mirrored, last = (half[along(axis, slice(*ends))] for ends in ((0, 1), (1, end), (end, None)))
        result = concatenate([first, 2 * mirrored, last], axis)
    else:
        result = FOURIER(g, attrs=_Transform("fft" if kind == "rfft" else kind, points, axis, norm))
    size = call.inputs[0].shape[axis]
    if size <= result.shape[axis]:
        return result[along(axis, slice(size))]
    padding = _with_size(result.shape, axis, size - result.shape[axis])
    return concatenate([result, zeros(padding, result.dtype, device=result.device)], axis)


FOURIER: Operator = HostOperator("fft", _compute, infer=_infer, gradient=(_gradient,))


def _checked_norm(name: str, norm: str | None) -> str:
    if norm is not None and norm not in _OPPOSITE:
        raise ValueError(f"{name}: norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return norm or "backward"


def _transform(name: str, kind: str, a: ndarray, n: int | None, axis: int, norm: str) -> ndarray:
    axis = one_axis(name, axis, a.ndim)
    if kind == "rfft" and a.dtype.kind == "c":
        raise TypeError(
            f"{name}: the input must be real, not {a.dtype}; take its real part, or use a complex transform"
        )
    if n is None:
        n = 2 * (a.shape[axis] - 1) if kind == "irfft" else a.shape[axis]
    return FOURIER(a, attrs=_Transform(kind, as_int(name, "the number of points", n, 1), axis, norm))


def _transform_axes(name: str, kind: str, a: ndarray, s: Ints | None, axes: Ints | None, norm: str) -> ndarray:
    sizes = None if s is None else as_ints(name, "s", s)
    if axes is None:
        axes = range(-(a.ndim if sizes is None else len(sizes)), 0)
    axes = [one_axis(name, axis, a.ndim) for axis in as_ints(name, "axes", axes)]
    if sizes is not None and len(sizes) != len(axes):
        raise ValueError(f"{name}: s={s} must have one size for each of the axes {tuple(axes)}")
    if not axes:
        if kind in ("rfft", "irfft"):
            raise ValueError(f"{name}: needs at least one axis to transform")
        return a.astype(complex_dtype(a.dtype))
    points: list[int | None] = [
        a.shape[axis] if n == -1 else n for n, axis in zip(sizes or [-1] * len(axes), axes, strict=True)
    ]
    if sizes is None and kind == "irfft":
        points[-1] = None
    kinds = [kind.replace("r", "")] * (len(axes) - 1) + [kind]
    steps = list(zip(kinds, points, axes, strict=True))
    dtype = real_dtype(floating(a.dtype))
    for step, n, axis in steps if kind == "irfft" else reversed(steps):
        a = _transform(name, step, a, n, axis, norm)
    return a.astype(dtype, copy=False) if kind == "irfft" else a


def _over_one_axis(
    name: str, a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: ndarray | None = None
) -> ndarray:
    a, norm = as_array(a), _checked_norm(name, norm)
    if name == "hfft":
        return into(out, _transform(name, "irfft", conjugated(a), n, axis, _OPPOSITE[norm]))
    if name == "ihfft":
        return into(out, conjugated(_transform(name, "rfft", a, n, axis, _OPPOSITE[norm])))
    return into(out, _transform(name, name, a, n, axis, norm))


def _over_axes(
    name: str,
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
    out: ndarray | None = None,
) -> ndarray:
    return into(out, _transform_axes(name, name[:-1], as_array(a), s, axes, _checked_norm(name, norm)))


fft = variant(
    _over_one_axis, "fft", "The discrete Fourier transform along an axis, which is first cropped or padded to `n`."
)
ifft = variant(_over_one_axis, "ifft", "The inverse of `fft`.")
rfft = variant(_over_one_axis, "rfft", "The `n // 2 + 1` terms of a real array's `fft` that determine the rest.")
irfft = variant(_over_one_axis, "irfft", "The inverse of `rfft`: `n` real points, by default an even number.")
hfft = variant(
    _over_one_axis,
    "hfft",
    "The real spectrum, of `n` points, of a signal with Hermitian symmetry whose first half is `a`.",
)
ihfft = variant(_over_one_axis, "ihfft", "The inverse of `hfft`.")
_over_two_axes = with_defaults(_over_axes, "_over_two_axes", axes=(-2, -1))
fft2 = variant(_over_two_axes, "fft2", "`fftn`, by default over the last two axes.")
ifft2 = variant(_over_two_axes, "ifft2", "The inverse of `fft2`.")
rfft2 = variant(_over_two_axes, "rfft2", "`rfftn`, by default over the last two axes.")
irfft2 = variant(_over_two_axes, "irfft2", "The inverse of `rfft2`.")
fftn = variant(_over_axes, "fftn", "`fft` over several axes, by default all, which are first cropped or padded to `s`.")
ifftn = variant(_over_axes, "ifftn", "The inverse of `fftn`.")
rfftn = variant(_over_axes, "rfftn", "`rfft` over the last of the axes, and `fft` over the others.")
irfftn = variant(_over_axes, "irfftn", "The inverse of `rfftn`; `s` gives the sizes of the result.")


def _frequencies(
    name: str, n: int, d: ArrayLike = 1.0, device: Device | None = None, *, dtype: DTypeLike | None = None
) -> ndarray:
    device = chosen_device(device)
    wanted, spacing = as_dtype(dtype), as_array(d, FLOAT64, device)
    if not is_float(wanted):
        raise TypeError(f"{name}: dtype must be a real floating type, not {wanted}")
    if isinstance(d, int | float) and d == 0:
        raise ZeroDivisionError(f"{name}: the spacing d must not be zero")
    frequencies = getattr(numpy.fft, name)(as_int(name, "the number of points", n, 1))
    return (as_array(frequencies, FLOAT64, device) / spacing).astype(wanted)


fftfreq = variant(
    _frequencies,
    "fftfreq",
    "The frequency of each term of `fft`, for `n` samples that are `d` apart; float32 by default.",
    accepts_ctx,
)
rfftfreq = variant(
    _frequencies,
    "rfftfreq",
    "The frequency of each term of `rfft`, for `n` samples that are `d` apart; float32 by default.",
    accepts_ctx,
)


def _shift(name: str, x: ArrayLike, axes: Ints | None = None) -> ndarray:
    x = as_array(x)
    chosen = [one_axis(name, axis, x.ndim) for axis in (range(x.ndim) if axes is None else as_ints(name, "axes", axes))]
    for axis in chosen:
        half = x.shape[axis] // 2
        cut = -half if name == "fftshift" else half
        x = concatenate([x[along(axis, slice(cut, None))], x[along(axis, slice(cut))]], axis)
    return x if chosen else x.copy()


fftshift = variant(_shift, "fftshift", "Moves the term of frequency zero to the middle of some axes, by default all.")
ifftshift = variant(_shift, "ifftshift", "The inverse of `fftshift`.")


export_own(globals())
