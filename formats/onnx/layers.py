"""Converters of matmuls, convolutions, normalisation and pooling."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy

from glueball.backends.dtypes import BOOL, FLOAT64
from glueball.backends.lowering.convolution import Convolution
from glueball.backends.lowering.resampling import Taps, mean_taps
from glueball.backends.shapes import inverse_order
from glueball.formats.onnx.reductions import summing
from glueball.formats.onnx.writer import CONVERTERS, WHOLE, Tensor, Type, UnsupportedError, Writer, converts, static
from glueball.nd.ops.nn.adaptive_pooling import Bins
from glueball.nd.ops.nn.batch_norm import BatchNorm
from glueball.nd.ops.nn.convolution import ConvolutionGradient
from glueball.nd.ops.nn.interpolation import Interpolation
from glueball.nd.ops.nn.pooling import Pooling
from glueball.pyx.array import ndarray

CONVERTERS["dropout"] = lambda w, attrs, out, x: x  # one that trains has a key, and is refused for that


def _product(w: Writer, a: str, b: str) -> str:
    if w.dtypes[a] != FLOAT64:
        return w("MatMul", a, b)
    # onnxruntime would take a factor next to the matmul into it, rounded to float32. A sum of one term is in its way.
    return w("Sum", w("MatMul", w("Sum", a), w("Sum", b)))


CONVERTERS["matmul"] = lambda w, attrs, out, a, b: _product(w, w.cast(a, out.dtype), w.cast(b, out.dtype))


@converts("fully_connected")
def _fully_connected(w: Writer, attrs: None, out: Type, x: Tensor, weight: Tensor, *bias: Tensor) -> str:
    if x.ndim == 2 and out.dtype.kind == "f":
        return w("Gemm", x, weight, *bias, transB=1)
    result = _product(w, x, w.transposed(weight, [1, 0]))
    return w("Add", result, *bias) if bias else result


def _channels_first(w: Writer, axis: int, compute: Callable[..., str], *images: Tensor) -> str:
    """`axis` is that of the channels, which ONNX wants second."""
    ndim = images[0].ndim
    order = [0, axis % ndim, *(other for other in range(1, ndim) if other != axis % ndim)] if axis else [1, 0]
    order += range(len(order), ndim)
    return w.transposed(compute(*(w.transposed(x, order) for x in images)), inverse_order(tuple(order)))


def _settings(spec: Convolution) -> dict[str, Any]:
    return {"strides": spec.stride, "pads": spec.pad * 2, "dilations": spec.dilate, "group": spec.groups}


@converts("convolution")
def _convolution(w: Writer, spec: Convolution, out: Type, x: Tensor, weight: Tensor, *bias: Tensor) -> str:
    axis = -1 if spec.channels_last else 1
    return _channels_first(w, axis, lambda x, weight: w("Conv", x, weight, *bias, **_settings(spec)), x, weight)


@converts("convolution_input_gradient")
def _deconvolution(w: Writer, attrs: ConvolutionGradient, out: Type, x: Tensor, weight: Tensor) -> str:
    spec = attrs.spec
    space = slice(1, -1) if spec.channels_last else slice(2, None)
    sizes = static((out.shape[space], x.shape[space], weight.shape[space]))
    extra = [
        after - ((before - 1) * stride + gap * (window - 1) + 1 - 2 * pad)
        for after, before, window, stride, gap, pad in zip(*sizes, spec.stride, spec.dilate, spec.pad, strict=True)
    ]
    compute = functools.partial(w, "ConvTranspose", output_padding=extra, **_settings(spec))
    return _channels_first(w, -1 if spec.channels_last else 1, compute, x, weight)


@converts("batch_norm")
def _batch_norm(w: Writer, spec: BatchNorm, out: Type, x: Tensor, *vectors: Tensor) -> str:
    if spec.training:
        raise UnsupportedError("runs in training mode")
    dtype = vectors[0].dtype

    def compute(x: str) -> str:
        gamma, beta, mean, variance = vectors
        if dtype != FLOAT64:
            return w.cast(w("BatchNormalization", w.cast(x, dtype), *vectors, epsilon=spec.epsilon), out.dtype)
        padded = w("Sum", variance, w.constant(spec.epsilon, dtype))  # an attribute would be rounded to float32
        return w.cast(w("BatchNormalization", w.cast(x, dtype), gamma, beta, mean, padded, epsilon=0.0), out.dtype)

    if x.ndim == 1:
        return w.flat(compute(w.unsqueezed(x, [0])))
    return _channels_first(w, spec.axis, compute, x)


def _describe_layer_norm(data: Any, gamma: Any, beta: Any, axis: int, eps: float, output_mean_var: bool) -> Any:
    arrays = [data, gamma, beta]
    is_plain = all(isinstance(x, ndarray) and x.dtype == data.dtype for x in arrays) and not output_mean_var
    return (float(eps), arrays) if is_plain and axis in (-1, data.ndim - 1) and data.itemsize <= 4 else None


WHOLE["npx.layer_norm"] = _describe_layer_norm
CONVERTERS["npx.layer_norm"] = lambda w, eps, out, *inputs: w("LayerNormalization", *inputs, epsilon=eps)


@converts("max_pooling", "sum_pooling")
def _pooling(w: Writer, spec: Pooling, out: Type, x: Tensor) -> str:
    inputs, outputs, windows, strides, pads = zip(*static(spec.axes), strict=True)
    # More padding at the end stands for rounding the size up, on which runtimes disagree.
    ends = tuple(max(pad, (m - 1) * stride + size - n - pad) for n, m, size, stride, pad in spec.axes)
    settings = {"kernel_shape": windows, "strides": strides, "pads": pads + ends}

    def compute(x: str) -> str:
        if spec.mode == "max":
            return w("MaxPool", x, **settings)
        is_global = windows == inputs and not any(ends)
        if is_global and summing(out.dtype, windows) == FLOAT64:
            means = w.cast(w("ReduceMean", w.cast(x, FLOAT64), w.constant(range(2, 2 + len(windows)))), out.dtype)
        elif is_global:
            means = w("GlobalAveragePool", x)
        else:
            means = w("AveragePool", x, count_include_pad=int(spec.mode != "mean"), **settings)
        if spec.mode == "sum":
            return w("Mul", means, w.constant(math.prod(windows), out.dtype))
        if spec.mode == "mean" or ends == pads:
            return means
        counted = [numpy.minimum(n + 2 * pad - stride * numpy.arange(m), size) for n, m, size, stride, pad in spec.axes]
        gains = math.prod(windows) / functools.reduce(numpy.multiply.outer, counted)
        return w("Mul", means, w.constant(gains.reshape(outputs), out.dtype))

    return _channels_first(w, -1 if spec.channels_last else 1, compute, x)


def _resampled(w: Writer, x: Tensor, channels_last: bool, taps: list[Taps], takes_maximum: bool = False) -> str:
    """Each output reads only its own inputs, so an infinity stays in its bin, as it would not in a matmul."""
    dtype = summing(x.dtype, [int(numpy.bincount(targets).max()) for targets, _, _ in taps])
    result = w.cast(x, dtype)
    for axis, (targets, sources, weights) in enumerate(taps, 1 if channels_last else 2):
        counts = numpy.bincount(targets)
        places = numpy.arange(counts.max())
        entries = (counts.cumsum() - counts)[:, None] + numpy.minimum(places, counts[:, None] - 1)
        result = w("Gather", result, w.constant(sources[entries]), axis=axis)
        shape = (*entries.shape, *[1] * (x.ndim - 1 - axis))
        if not takes_maximum:
            result = w("Mul", result, w.constant(weights[entries].reshape(shape), dtype))
            if not (is_own := places < counts[:, None]).all():
                result = w("Where", w.constant(is_own.reshape(shape), BOOL), result, w.constant(0, dtype))
        result = w("ReduceMax" if takes_maximum else "ReduceSum", result, w.constant([axis + 1]), keepdims=0)
    return w.cast(result, x.dtype)


def _adaptive(kind: str, w: Writer, bins: Bins, out: Type, x: Tensor) -> str:
    pairs = list(zip(*static(bins[:2]), strict=True))
    windows = [inputs // outputs for inputs, outputs in pairs]
    needs_float64 = kind == "AveragePool" and summing(x.dtype, windows) == FLOAT64
    if needs_float64 or any(inputs % outputs for inputs, outputs in pairs):
        return _resampled(w, x, bins.channels_last, [mean_taps(*pair) for pair in pairs], kind == "MaxPool")
    compute = functools.partial(w, kind, kernel_shape=windows, strides=windows)
    return _channels_first(w, -1 if bins.channels_last else 1, compute, x)


CONVERTERS["adaptive_avg_pool"] = functools.partial(_adaptive, "AveragePool")
CONVERTERS["adaptive_max_pool"] = functools.partial(_adaptive, "MaxPool")


@converts("interpolate")
def _interpolate(w: Writer, spec: Interpolation, out: Type, x: Tensor) -> str:
    return _resampled(w, x, spec.channels_last, [spec.taps(axis) for axis in range(len(static(spec).inputs))])
