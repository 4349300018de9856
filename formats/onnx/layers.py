"""Converters of matmuls, convolutions, normalisation and pooling."""

import functools
import math
from collections.abc import Callable
from typing import Any

from glueball.backends.dtypes import FLOAT64, is_float
from glueball.backends.lowering.convolution import Convolution
from glueball.backends.shapes import inverse_order
from glueball.formats.onnx.reductions import summing
from glueball.formats.onnx.writer import CONVERTERS, WHOLE, Tensor, Type, UnsupportedError, Writer, converts, static
from glueball.nd.ops.nn.batch_norm import BatchNorm
from glueball.nd.ops.nn.convolution import ConvolutionGradient
from glueball.nd.ops.nn.pooling import PoolAxis, Pooling
from glueball.pyx.array import ndarray
from glueball.pyx.sizes import holds_sizes, mapped, settled, structure

CONVERTERS["dropout"] = lambda w, attrs, out, x: x  # one that trains has a key, and is refused for that


def product(w: Writer, a: str, b: str) -> str:
    if w.dtypes[a] != FLOAT64:
        return w("MatMul", a, b)
    # onnxruntime would take a factor next to the matmul into it, rounded to float32. A sum of one term is in its way.
    return w("Sum", w("MatMul", w("Sum", a), w("Sum", b)))


CONVERTERS["matmul"] = lambda w, attrs, out, a, b: product(w, w.cast(a, out.dtype), w.cast(b, out.dtype))


@converts("fully_connected")
def _fully_connected(w: Writer, attrs: None, out: Type, x: Tensor, weight: Tensor, *bias: Tensor) -> str:
    if x.ndim == 2 and is_float(out.dtype):
        return w("Gemm", x, weight, *bias, transB=1)
    result = product(w, x, w.transposed(weight, [1, 0]))
    return w("Add", result, *bias) if bias else result


def channels_first(w: Writer, axis: int, compute: Callable[..., str], *images: Tensor) -> str:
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
    return channels_first(w, axis, lambda x, weight: w("Conv", x, weight, *bias, **_settings(spec)), x, weight)


@converts("convolution_input_gradient")
def _deconvolution(w: Writer, attrs: ConvolutionGradient, out: Type, x: Tensor, weight: Tensor) -> str:
    spec = attrs.spec
    space = slice(1, -1) if spec.channels_last else slice(2, None)
    sizes = out.shape[space], x.shape[space], weight.shape[space]
    extra = [
        after - ((before - 1) * stride + gap * (window - 1) + 1 - 2 * pad)
        for after, before, window, stride, gap, pad in zip(*sizes, spec.stride, spec.dilate, spec.pad, strict=True)
    ]
    compute = functools.partial(w, "ConvTranspose", output_padding=extra, **_settings(spec))
    return channels_first(w, -1 if spec.channels_last else 1, compute, x, weight)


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
    return channels_first(w, spec.axis, compute, x)


def _describe_layer_norm(data: Any, gamma: Any, beta: Any, axis: int, eps: float, output_mean_var: bool) -> Any:
    arrays = [data, gamma, beta]
    is_plain = all(isinstance(x, ndarray) and x.dtype == data.dtype for x in arrays) and not output_mean_var
    return (float(eps), arrays) if is_plain and axis in (-1, data.ndim - 1) and data.itemsize <= 4 else None


WHOLE["npx.layer_norm"] = _describe_layer_norm
CONVERTERS["npx.layer_norm"] = lambda w, eps, out, *inputs: w("LayerNormalization", *inputs, epsilon=eps)


def whole_image(w: Writer, x: Tensor, channels_last: bool, takes_maximum: bool) -> str:
    space = range(1, x.ndim - 1) if channels_last else range(2, x.ndim)
    if not takes_maximum and summing(x.dtype, [x.shape[axis] for axis in space]) == FLOAT64:
        return w.cast(w("ReduceMean", w.cast(x, FLOAT64), w.constant(space)), x.dtype)
    kind = "GlobalMaxPool" if takes_maximum else "GlobalAveragePool"
    return channels_first(w, -1 if channels_last else 1, functools.partial(w, kind), x)


def _end_padding(axis: PoolAxis) -> int:
    """More of it stands for rounding the size up, on which runtimes disagree."""
    n, m, size, stride, pad = axis
    if not holds_sizes(axis):
        return max(pad, (m - 1) * stride + size - n - pad)
    rounds_down = structure(m) == structure((n + 2 * pad - size) // stride + 1)
    return pad if rounds_down else max(pad, min(pad + stride, size) - 1)  # enough for any size


@converts("max_pooling", "sum_pooling")
def _pooling(w: Writer, spec: Pooling, out: Type, x: Tensor) -> str:
    inputs, outputs, windows, strides, pads = zip(*spec.axes, strict=True)
    for size in inputs:
        w.symbols.require(size, ">=", 1)
    if structure(windows) == structure(inputs) and not any(pads) and (spec.mode != "max" or holds_sizes(inputs)):
        result = whole_image(w, x, spec.channels_last, spec.mode == "max")
        return w("Mul", result, w.number(math.prod(windows), out.dtype)) if spec.mode == "sum" else result
    windows, strides, pads = static((windows, strides, pads))
    ends = tuple(map(_end_padding, mapped(settled, spec.axes)))
    settings = {"kernel_shape": windows, "strides": strides, "pads": pads + ends}

    def compute(x: str) -> str:
        if spec.mode == "max":
            result = w("MaxPool", x, **settings)
        else:
            result = w("AveragePool", x, count_include_pad=int(spec.mode != "mean"), **settings)
        for axis, ((n, m, size, stride, pad), end) in enumerate(zip(spec.axes, ends, strict=True), 2):
            if end != pad and holds_sizes(m):
                result = w.sliced(result, axis, 0, m)
            if end != pad and spec.mode == "mean_of_padded":  # the further padding does not count
                left = w("Sub", w.number(n + 2 * pad), w("Mul", w.count_to(w.number(m)), w.number(stride)))
                gains = w("Div", w.number(size, out.dtype), w.cast(w("Min", left, w.number(size)), out.dtype))
                result = w("Mul", result, w.unsqueezed(gains, range(1, len(outputs) + 2 - axis)))
        return w("Mul", result, w.constant(math.prod(windows), out.dtype)) if spec.mode == "sum" else result

    return channels_first(w, -1 if spec.channels_last else 1, compute, x)
