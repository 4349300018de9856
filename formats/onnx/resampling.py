"""Converters of adaptive pooling and interpolation.

Each output reads only its own inputs, so an infinity stays in its bin, as it would not in a matmul.
"""

import functools
from typing import NamedTuple

import numpy

from glueball.backends.dtypes import BOOL, FLOAT32, FLOAT64, INT64, computing
from glueball.backends.lowering.resampling import Taps, mean_taps
from glueball.formats.onnx.layers import channels_first, whole_image
from glueball.formats.onnx.reductions import summing
from glueball.formats.onnx.writer import CONVERTERS, Tensor, Type, Writer, converts, static
from glueball.nd.ops.nn.adaptive_pooling import Bins
from glueball.nd.ops.nn.interpolation import CUBIC_SHARPNESS, LONGEST_IN_FLOAT32, Interpolation
from glueball.pyx.sizes import holds_sizes


class _Table(NamedTuple):
    """Matrices with a row for each output: its sources, their weights in float64, and which entries count."""

    sources: str
    weights: str = ""
    is_own: str = ""
    width: int | None = None  # if it is known


def _fixed_table(w: Writer, taps: Taps) -> _Table:
    counts = numpy.bincount(taps.targets)
    places = numpy.arange(counts.max())
    entries = (counts.cumsum() - counts)[:, None] + numpy.minimum(places, counts[:, None] - 1)
    is_own = places < counts[:, None]
    mask = "" if is_own.all() else w.constant(is_own, BOOL)
    return _Table(w.constant(taps.sources[entries]), w.constant(taps.weights[entries], FLOAT64), mask, len(places))


def _resampled(w: Writer, x: Tensor, channels_last: bool, tables: list[_Table], takes_maximum: bool = False) -> str:
    dtype = computing(x.dtype) if takes_maximum else summing(x.dtype, [table.width for table in tables])
    result = w.cast(x, dtype)
    for axis, (sources, weights, is_own, _) in enumerate(tables, 1 if channels_last else 2):
        result, after = w("Gather", result, sources, axis=axis), range(2, x.ndim + 1 - axis)
        if weights and not takes_maximum:
            result = w("Mul", result, w.unsqueezed(w.cast(weights, dtype), after))
            result = w("Where", w.unsqueezed(is_own, after), result, w.constant(0, dtype)) if is_own else result
        result = w("ReduceMax" if takes_maximum else "ReduceSum", result, w.constant([axis + 1]), keepdims=0)
    return w.cast(result, x.dtype)


def _bin_table(w: Writer, inputs: int, outputs: int) -> _Table:
    if not holds_sizes((inputs, outputs)):
        return _fixed_table(w, mean_taps(inputs, outputs))
    size, bins, one = w.number(inputs), w.divisor(outputs), w.constant(1)
    edges = w("Mul", w.unsqueezed(w.count_to(w.number(outputs)), [1]), size)
    first, last = w("Div", edges, bins), w("Div", w("Sub", w("Add", edges, size), one), bins)
    places = w("Add", first, w.count_to(w("Add", w("Div", size, bins), w.constant(2))))
    weights = w("Reciprocal", w.cast(w("Add", w("Sub", last, first), one), FLOAT64))
    return _Table(w("Min", places, last), weights, w("LessOrEqual", places, last))


def _adaptive(kind: str, w: Writer, bins: Bins, out: Type, x: Tensor) -> str:
    pairs = list(zip(*bins[:2], strict=True))
    for size in bins.inputs:
        w.symbols.require(size, ">=", 1)
    if holds_sizes(bins.inputs) and not holds_sizes(bins.outputs) and set(bins.outputs) == {1}:
        return whole_image(w, x, bins.channels_last, kind == "MaxPool")
    windows = [inputs // outputs for inputs, outputs in pairs]
    needs_float64 = kind == "AveragePool" and summing(x.dtype, windows) == FLOAT64
    if holds_sizes(bins) or needs_float64 or any(inputs % outputs for inputs, outputs in pairs):
        return _resampled(w, x, bins.channels_last, [_bin_table(w, *pair) for pair in pairs], kind == "MaxPool")
    compute = functools.partial(w, kind, kernel_shape=windows, strides=windows)
    return channels_first(w, -1 if bins.channels_last else 1, compute, x)


CONVERTERS["adaptive_avg_pool"] = functools.partial(_adaptive, "AveragePool")
CONVERTERS["adaptive_max_pool"] = functools.partial(_adaptive, "MaxPool")


def _cubic(w: Writer, distance: str) -> str:
    def polynomial(*coefficients: float) -> str:
        constants = [w.constant(x, FLOAT64) for x in coefficients]
        return functools.reduce(lambda total, x: w("Add", w("Mul", total, distance), x), constants)

    a = CUBIC_SHARPNESS
    is_near = w("LessOrEqual", distance, w.constant(1, FLOAT64))
    return w("Where", is_near, polynomial(a + 2, -(a + 3), 0, 1), polynomial(a, -5 * a, 8 * a, -4 * a))


def _interpolation_table(w: Writer, spec: Interpolation, axis: int) -> _Table:
    """The formulas of `Interpolation.taps`, for sizes that only the running model knows."""
    numbers = spec.inputs[axis], spec.outputs[axis], spec.steps[axis]
    if spec.antialias or not holds_sizes(numbers):
        return _fixed_table(w, (static(spec) if spec.antialias else spec).taps(axis))
    w.symbols.require(spec.inputs[axis], ">=", 1)
    inputs, outputs, step = (w.number(number, FLOAT64) for number in numbers)
    zero, half, one = (w.constant(number, FLOAT64) for number in (0, 0.5, 1))
    targets, last = w.cast(w.unsqueezed(w.count_to(w.number(spec.outputs[axis])), [1]), FLOAT64), w("Sub", inputs, one)
    if spec.mode.startswith("nearest"):
        for size in numbers[:2]:
            w.symbols.require(size, "<=", LONGEST_IN_FLOAT32)
        places = w("Add", targets, half) if spec.mode == "nearest-exact" else targets
        places = w("Mul", w.cast(places, FLOAT32), w.cast(step, FLOAT32))
        return _Table(w("Min", w.cast(places, INT64), w.cast(last, INT64)), width=1)
    is_cubic = spec.mode == "bicubic"
    if spec.align_corners:
        places = w("Div", w("Mul", targets, last), w("Max", w("Sub", outputs, one), one))
    else:
        centres, is_even = w("Add", targets, half), w("Equal", step, w("Div", inputs, outputs))
        is_even = is_even if is_cubic else w("Or", is_even, w("Equal", inputs, outputs))
        places = w(
            "Sub", w("Where", is_even, w("Div", w("Mul", centres, inputs), outputs), w("Mul", centres, step)), half
        )
    places = places if is_cubic else w("Min", w("Max", places, zero), last)
    sources = w("Add", w("Floor", places), w.constant([-1, 0, 1, 2] if is_cubic else [0, 1], FLOAT64))
    distance = w("Abs", w("Sub", sources, places))
    weights = _cubic(w, distance) if is_cubic else w("Sub", one, distance)
    within = w.cast(w("Min", w("Max", sources, zero), last), INT64)
    return _Table(within, weights, w("Not", w("Equal", weights, zero)), 4 if is_cubic else 2)


@converts("interpolate")
def _interpolate(w: Writer, spec: Interpolation, out: Type, x: Tensor) -> str:
    return _resampled(w, x, spec.channels_last, [_interpolation_table(w, spec, n) for n in range(len(spec.inputs))])
