"""Strided slice, adaptive pooling and interpolation, with references that work one output at a time."""

import math
from fractions import Fraction

import numpy

from glueball import np, npx
from glueball.gluon import nn
from operator_table.entry import ALL, Refusal, entry


def _channels_first(function):
    def reference(x, *args, data_format="NC", **options):
        if data_format.endswith("C") and data_format != "NC":
            return numpy.moveaxis(function(numpy.moveaxis(x, -1, 1), *args, **options), 1, -1)
        return function(x, *args, **options)

    return reference


def bins(space, sizes):
    """Each output's position, and the slices of the input that it covers."""
    for place in numpy.ndindex(*sizes):
        axes = zip(place, space, sizes, strict=True)
        yield place, [slice(i * n // m, math.ceil(Fraction((i + 1) * n, m))) for i, n, m in axes]


def _pooling(reduce):
    @_channels_first
    def reference(x, output_size):
        space = x.shape[2:]
        sizes = [output_size] * len(space) if isinstance(output_size, int) else output_size
        sizes = [size or length for size, length in zip(sizes, space, strict=True)]
        y = numpy.empty((*x.shape[:2], *sizes), x.dtype)
        for place, window in bins(space, sizes):
            y[..., *place] = reduce(x[..., *window], axis=tuple(range(2, x.ndim)))
        return y

    return reference


average, maximum = _pooling(numpy.mean), _pooling(numpy.max)


def _sample(rows, place, mode):
    def row(index):
        return rows[min(max(index, 0), len(rows) - 1)]

    low = math.floor(place)
    t = float(place - low)
    if mode != "bicubic":
        return (1 - t) * row(low) + t * row(low + 1)
    # A Hermite spline whose slopes are 0.75 times the difference of the neighbours.
    before, left, right, after = (row(low + offset) for offset in (-1, 0, 1, 2))
    ends = (2 * t**3 - 3 * t**2 + 1) * left + (3 * t**2 - 2 * t**3) * right
    return ends + 0.75 * ((t**3 - 2 * t**2 + t) * (right - before) + (t**3 - t**2) * (after - left))


@_channels_first
def interpolated(x, size=None, scale_factor=None, mode="nearest", align_corners=False):
    sizes = size or [int(length * scale_factor) for length in x.shape[2:]]
    if mode == "area":
        return average(x, sizes)
    for axis, m in enumerate(sizes, 2):
        rows, n = numpy.moveaxis(x, axis, 0), x.shape[axis]
        step, half = Fraction(n, m) if size else 1 / Fraction(scale_factor), Fraction(1, 2)
        if mode.startswith("nearest"):
            shift = 0 if mode == "nearest" else 0.5
            new = [rows[min(int(numpy.float32(i + shift) * numpy.float32(step)), n - 1)] for i in range(m)]
        elif align_corners:
            new = [_sample(rows, Fraction(i * (n - 1), max(m - 1, 1)), mode) for i in range(m)]
        else:
            new = [_sample(rows, (i + half) * step - half, mode) for i in range(m)]
        x = numpy.stack(new, axis)
    return x


def _both_layouts(function, reference, shape, options, **settings):
    last = {"data_format": f"N{'DHW'[2 - len(shape) :]}C"}
    return [
        entry(function, reference, shape, options=options, **settings),
        entry(function, reference, (shape[0], *shape[2:], shape[1]), options=options | last, **settings),
    ]


def _pool(shape, size):
    count, options = len(shape) - 2, {"output_size": size}
    return [
        *_both_layouts(getattr(npx, f"adaptive_avg_pool{count}d"), average, shape, options),
        *_both_layouts(getattr(npx, f"adaptive_max_pool{count}d"), maximum, shape, options, exact=True),
    ]


def _interpolate(shape, **options):
    settings = {"dtypes": ALL, "exact": True} if options["mode"] == "nearest" else {}
    return _both_layouts(npx.interpolate, interpolated, shape, options, **settings)


_SLICE = {"begin": (1, 0, 0, -1), "end": (2, 0, 0, 0), "strides": (1, 1, 1, -2)}
_MASKS = {"end_mask": 8, "ellipsis_mask": 2, "new_axis_mask": 4, "shrink_axis_mask": 1}

ENTRIES = [
    entry(
        npx.strided_slice,
        lambda x, **_: x[1, ..., None, ::-2],
        (2, 3, 5),
        options=_SLICE | _MASKS,
        label="all-masks",
        dtypes=ALL,
        exact=True,
        view=True,
    ),
    *_pool((2, 9, 7), 3),
    *_pool((1, 2, 7, 3), (2, 5)),
    *_pool((1, 2, 3, 2, 5), (2, None, 1)),
    *_pool((0, 3, 7, 7), 3),
    *_interpolate((1, 2, 5, 3), size=(3, 7), mode="nearest"),
    *_interpolate((1, 2, 5, 3), size=(2, 5), mode="area"),
    *_interpolate((2, 2, 5), scale_factor=1.5, mode="linear"),
    *_interpolate((1, 2, 5, 3), size=(3, 7), mode="bilinear", align_corners=True),
    *_interpolate((1, 2, 5, 3), size=(3, 7), mode="bicubic"),
    *_interpolate((1, 1, 2, 3, 2), scale_factor=2, mode="trilinear"),
    *_interpolate((0, 3, 4, 4), size=(2, 5), mode="bilinear"),
]


def _slice(begin=(0, 0), end=(1, 1), strides=(1, 1), **masks):
    return lambda: npx.strided_slice(np.ones((2, 3, 4)), begin, end, strides, **masks)


def _average(size, shape=(1, 2, 4, 4), dtype="float32", **options):
    return lambda: npx.adaptive_avg_pool2d(np.ones(shape, dtype), size, **options)


def _resize(shape=(1, 2, 4, 4), dtype="float32", **options):
    return lambda: npx.interpolate(np.ones(shape, dtype), **options)


REFUSALS = [
    Refusal(_slice(end=(1,)), ValueError, "strided_slice: .*equally long.* 2, 1 and 2"),
    Refusal(_slice(strides=(1, 0)), ValueError, r"strided_slice: strides\[1\] is 0"),
    Refusal(_slice(ellipsis_mask=3), ValueError, r"strided_slice: ellipsis_mask=3 .*\[0, 1\]"),
    Refusal(_slice((0,) * 4, (1,) * 4, (1,) * 4), IndexError, r"strided_slice: 4 entries .*\(2, 3, 4\)"),
    Refusal(_slice((0, 3), shrink_axis_mask=2), IndexError, r"strided_slice: begin\[1\] is 3.*axis 1.*size is 3"),
    Refusal(_slice((0, -5), ellipsis_mask=1, shrink_axis_mask=2), IndexError, r"begin\[1\] is -5.*axis 2"),
    Refusal(_slice((0, 0.5)), TypeError, r"strided_slice: begin\[1\] .*0.5"),
    Refusal(_slice(begin=0), TypeError, "strided_slice: begin must be a sequence"),
    Refusal(_slice(end_mask=-1), ValueError, "strided_slice: end_mask .*-1"),
    Refusal(_average((3, 0)), ValueError, r"adaptive_avg_pool2d: output_size .*not 0 \(at position 1\)"),
    Refusal(_average((2.5, 1)), ValueError, r"adaptive_avg_pool2d: output_size .*not 2.5 \(at position 0\)"),
    Refusal(_average(math.inf), ValueError, "adaptive_avg_pool2d: output_size .*not inf"),
    Refusal(_average((1, "2")), TypeError, r"adaptive_avg_pool2d: output_size .*'2' \(at position 1\)"),
    Refusal(_average((1, 2, 3)), ValueError, "adaptive_avg_pool2d: output_size .*2 of them, but it has 3"),
    Refusal(_average(2**20), ValueError, "adaptive_avg_pool2d: cannot resize"),
    Refusal(_average(2, (1, 2, 4, 0)), ValueError, "adaptive_avg_pool2d: axis 3 of the input is empty"),
    Refusal(_average(2, (2, 4, 4)), ValueError, r"adaptive_avg_pool2d: .*\(2, 4, 4\)"),
    Refusal(_average(2, dtype="int32"), TypeError, "adaptive_avg_pool2d: .*int32"),
    Refusal(_average(2, data_format="NWC"), ValueError, "adaptive_avg_pool2d: .*not 'NWC'"),
    Refusal(lambda: nn.AdaptiveMaxPool3D((1, 1, -2)), ValueError, r"AdaptiveMaxPool3D: .*-2 \(at position 2\)"),
    Refusal(_resize(), ValueError, "interpolate: give either size or scale_factor$"),
    Refusal(_resize(size=2, scale_factor=2), ValueError, "interpolate: .*not both"),
    Refusal(_resize(size=(2, 0)), ValueError, r"interpolate: size .*not 0 \(at position 1\)"),
    Refusal(_resize(scale_factor=(1, 0.2)), ValueError, r"interpolate: .*0.2 \(at position 1\).*size of 4"),
    Refusal(_resize(scale_factor=math.nan), ValueError, "interpolate: a scale_factor of nan"),
    Refusal(_resize(size=2, mode="lanczos"), ValueError, "interpolate: mode .*'lanczos'"),
    Refusal(_resize(size=2, antialias=True), ValueError, "interpolate: antialias goes with neither"),
    Refusal(_resize(size=2, mode="linear"), ValueError, "interpolate: .*needs 3 axes.*use 'bilinear' or 'bicubic'"),
    Refusal(_resize(size=2, align_corners=True), ValueError, "interpolate: align_corners .*'nearest'"),
    Refusal(_resize((4, 4), size=2), ValueError, r"interpolate: .*\(4, 4\)"),
    Refusal(_resize(dtype="uint8", size=2, mode="bilinear"), TypeError, "interpolate: .*uint8"),
]
