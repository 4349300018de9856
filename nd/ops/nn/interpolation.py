"""Resizing images by interpolation, with PyTorch's coordinates and weights."""

import math
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import FLOAT32, FLOAT64, INT64, is_float
from glueball.backends.lowering import resampling
from glueball.backends.lowering.resampling import Taps
from glueball.backends.shapes import Shape, Spec
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.ops.nn.adaptive_pooling import ADAPTIVE_AVG_POOL, Bins
from glueball.nd.ops.nn.image_sizes import (
    MOST_POSITIONS,
    Sizes,
    has_channels_last,
    new_space,
    numbers_per_axis,
    read_sizes,
    space_of,
    with_space,
)
from glueball.nd.ops.primitives.arguments import also_spelled, reading
from glueball.nd.ops.primitives.checks import common_float
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation

_NEAREST = ("nearest", "nearest-exact")
# The modes that blend neighbours, with the number of spatial axes that each is for.
_BLENDING = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3, "lanczos": 2}
CUBIC_SHARPNESS, _FILTER_SHARPNESS = -0.75, -0.5
LONGEST_IN_FLOAT32 = 1 << 22


class Interpolation(NamedTuple):
    mode: str
    inputs: Shape
    outputs: Shape
    steps: tuple[float, ...]  # the distance between neighbouring outputs, in inputs
    align_corners: bool
    channels_last: bool
    antialias: bool = False
    transposed: bool = False  # which gives the gradient

    def nearest(self, axis: int) -> NDArray[Any]:
        """Rounds in float32 as PyTorch does, so that an output on the border of two inputs takes the same one."""
        inputs, outputs = self.inputs[axis], self.outputs[axis]
        real = FLOAT32 if max(inputs, outputs) <= LONGEST_IN_FLOAT32 else FLOAT64
        places = (numpy.arange(outputs) + (0.5 if self.mode == "nearest-exact" else 0)).astype(real)
        return numpy.asarray(numpy.minimum(places * self.steps[axis], inputs - 1), INT64)

    def taps(self, axis: int) -> Taps:
        inputs, targets, step = self.inputs[axis], numpy.arange(self.outputs[axis]), self.steps[axis]
        if self.mode in _NEAREST:
            return Taps(targets, self.nearest(axis), numpy.ones(len(targets)))
        if self.antialias:
            return _filter_taps(self.mode, inputs, len(targets), step)
        is_cubic = self.mode == "bicubic"
        if self.align_corners:  # dividing last puts an output exactly on an input wherever it should be
            places = targets * (inputs - 1) / max(len(targets) - 1, 1)
        elif step == inputs / len(targets) or (inputs == len(targets) and not is_cubic):  # as in PyTorch
            places = (targets + 0.5) * inputs / len(targets) - 0.5
        else:
            places = (targets + 0.5) * step - 0.5
        places = (places if is_cubic else places.clip(0, inputs - 1))[:, None]
        sources = numpy.floor(places).astype(INT64) + ([-1, 0, 1, 2] if is_cubic else [0, 1])
        weights = _cubic(abs(sources - places)) if is_cubic else 1 - abs(sources - places)
        # Beyond the border the edge repeats. Its taps become one, and taps of no weight go, or inf would turn into NaN.
        pairs, pair_of = numpy.unique(
            (targets[:, None] * inputs + sources.clip(0, inputs - 1)).ravel(), return_inverse=True
        )
        weights = numpy.bincount(pair_of, weights.ravel())
        kept = weights != 0
        return Taps(pairs[kept] // inputs, pairs[kept] % inputs, weights[kept])


def _filter_taps(mode: str, inputs: int, outputs: int, step: float) -> Taps:
    """Pillow's rule: the filter widens as the axis shrinks, and what is left of it inside the image sums to 1."""
    radius, width = {"bicubic": 2, "lanczos": 3}.get(mode, 1), max(step, 1)
    centres = (numpy.arange(outputs)[:, None] + 0.5) * step - 0.5
    sources = numpy.ceil(centres - radius * width).astype(INT64) + numpy.arange(math.ceil(2 * radius * width))
    distance = abs(sources - centres) / width
    if mode == "lanczos":
        weights = numpy.sinc(distance) * numpy.sinc(distance / radius)
    else:
        weights = _cubic(distance, _FILTER_SHARPNESS) if mode == "bicubic" else 1 - distance
    is_zero = (distance >= radius) | ((distance > 0) & (distance % 1 == 0))
    kept = ~is_zero & (sources >= 0) & (sources < inputs)
    weights = weights / (weights * kept).sum(1, keepdims=True)
    return Taps(kept.nonzero()[0], sources[kept], weights[kept])


def _cubic(distance: NDArray[Any], a: float = CUBIC_SHARPNESS) -> NDArray[Any]:
    """Keys's cubic convolution kernel, up to a distance of 2."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    weights: NDArray[Any] = numpy.where(distance <= 1, near, a * (distance - 1) * (distance - 2) ** 2)
    return weights


def _infer(spec: Interpolation, x: ndarray) -> Spec:
    return Spec(with_space(x.shape, spec.inputs if spec.transposed else spec.outputs, spec.channels_last), x.dtype)


def _lower(builder: Builder, call: Call, x: Buffer) -> Buffer:
    spec: Interpolation = call.attrs
    taps = [spec.taps(axis).transposed() if spec.transposed else spec.taps(axis) for axis in range(len(spec.inputs))]
    return resampling.weighted(builder, x, call.outputs[0].shape, spec.channels_last, taps)


INTERPOLATE: Operator = Operator(
    "interpolate",
    Kind.OPAQUE,
    infer=_infer,
    lowering=_lower,
    gradient=(lambda g, call: INTERPOLATE(g, attrs=call.attrs._replace(transposed=not call.attrs.transposed)),),
)


def _scaled(space: Shape, scale_factor: Sizes) -> tuple[Shape, tuple[float, ...]]:
    """The new sizes, and the steps."""
    given = numbers_per_axis("interpolate", "scale_factor", scale_factor, len(space))
    factors = [1 if factor is None else factor for factor in given]
    for position, (size, factor) in enumerate(zip(space, factors, strict=True)):
        if not 1 <= size * factor <= MOST_POSITIONS:
            raise ValueError(
                f"interpolate: a scale_factor of {factor} (at position {position}) would turn a size of {size} "
                f"into {size * factor}; the result must be at least 1 and below 2**31"
            )
    sizes = [math.floor(size * factor) for size, factor in zip(space, factors, strict=True)]
    return new_space("interpolate", space, sizes), tuple(1 / factor for factor in factors)


def _interpolate(
    sizes: tuple[Sizes, Sizes], x: ndarray, mode: str, align_corners: bool, channels_last: bool, antialias: bool
) -> ndarray:
    name, (size, scale_factor) = "interpolate", sizes
    space = space_of(name, x, x.ndim - 2, channels_last)
    if size is None:
        outputs, steps = _scaled(space, scale_factor)
    else:
        outputs = new_space(name, space, read_sizes(name, "size", size, len(space)))
        steps = tuple(old / new for old, new in zip(space, outputs, strict=True))
    spec = Interpolation(mode, space, outputs, steps, align_corners, channels_last, antialias)
    if mode in _NEAREST and not is_float(x.dtype):
        for axis in range(len(space)):
            x = x[(*[slice(None)] * (axis + (1 if channels_last else 2)), spec.nearest(axis))]
        return x
    common_float(name, input=x)
    if mode == "area":
        return ADAPTIVE_AVG_POOL(x, attrs=Bins(space, outputs, channels_last))
    return INTERPOLATE(x, attrs=spec)


@operation
@also_spelled(input="x", layout="data_format")
def interpolate(
    x: ArrayLike,
    size: Sizes = None,
    scale_factor: Sizes = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    data_format: str | None = None,
    *,
    antialias: bool = False,
) -> ndarray:
    """Resizes (batch, channels, *space), or a `data_format` such as 'NHWC', to `size` or by `scale_factor`.

    `mode` is 'nearest', 'nearest-exact' or 'area' (adaptive average pooling) for one to three spatial axes, 'linear'
    for one, 'bilinear' or 'bicubic' for two, or 'trilinear' for three. `align_corners` puts the first and last outputs
    on the first and last inputs; otherwise the outer edges of the pixels line up. `antialias` gives the blending
    modes Pillow's filters, which widen as an axis shrinks, and allows 'lanczos' for two axes.
    """
    name, x = "interpolate", as_array(x)
    modes = (*_NEAREST, "area", *_BLENDING)
    if mode not in modes:
        raise ValueError(f"{name}: mode must be one of {', '.join(map(repr, modes))}, not {mode!r}")
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{name}: give either size or scale_factor{'' if size is None else ', not both'}")
    if align_corners not in (None, False, True):
        raise TypeError(f"{name}: align_corners must be True or False, not {align_corners!r}")
    if align_corners and mode not in _BLENDING:
        raise ValueError(f"{name}: align_corners has no meaning for mode {mode!r}; leave it out")
    if antialias and (align_corners or mode in _NEAREST):
        raise ValueError(f"{name}: antialias goes with neither align_corners nor a nearest mode; leave one out")
    if mode == "lanczos" and not antialias:
        raise ValueError(f"{name}: mode 'lanczos' needs antialias=True")
    if not 3 <= x.ndim <= 5:
        raise ValueError(
            f"{name}: the input needs a batch, channels and 1 to 3 spatial axes, but its shape is {x.shape}"
        )
    count = x.ndim - 2
    if _BLENDING.get(mode, count) != count:
        fitting = " or ".join(repr(other) for other, axes in _BLENDING.items() if axes == count and other != "lanczos")
        raise ValueError(
            f"{name}: mode {mode!r} needs {_BLENDING[mode] + 2} axes, but the shape is {x.shape}; use {fitting}"
        )
    channels_last = has_channels_last(name, data_format, count)
    return reading((size, scale_factor), _interpolate, x, mode, bool(align_corners), channels_last, bool(antialias))
