"""Operators on numbers of few bits with scales. Sums of integers are exact."""

from typing import Any

from glueball.backends.dtypes import UINT8, DType
from glueball.formats.from_onnx import library as np
from glueball.formats.from_onnx import narrow
from glueball.formats.from_onnx.reductions import limits_of
from glueball.formats.from_onnx.table import rule
from glueball.formats.from_onnx.values import Tensor, along, placed
from glueball.formats.from_onnx.windows import AutoPad, Ints, convolve

_EXACT_TERMS = 256  # products of two differences of bytes, whose sum float32 still holds


def _spread(setting: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point for the whole tensor, for each index of an axis, or for each block along it."""
    if block_size:
        return along(np.repeat(setting, block_size, axis), axis, slice(x.shape[axis]))
    if setting.size == 1:
        return setting.reshape(())
    return placed(setting, axis, x.ndim) if setting.ndim == 1 else setting


def _saturated(x: Tensor, zero: Tensor) -> Tensor:
    return np.clip(np.rint(x).astype("float32") + zero.astype("float32"), *limits_of(zero)).astype(zero.dtype)


def _centered(x: Tensor, zero: Tensor, axis: int, dtype: str = "float32") -> Tensor:
    return x.astype(dtype) if zero is None else x.astype(dtype) - _spread(zero, x, axis).astype(dtype)


@rule("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
    saturate: int = 1,
) -> Tensor:
    dtype = scale.dtype if precision is None else precision
    steps = x.astype(dtype) / _spread(scale, x, axis, block_size).astype(dtype)
    if output_dtype is not None and narrow.is_narrow(output_dtype):
        shift = 0 if zero is None else _spread(zero, x, axis, block_size).astype("float32")
        if output_dtype.name in narrow.INTEGERS:
            return narrow.rounded(np.clip(np.rint(steps) + shift, *narrow.INTEGERS[output_dtype.name]), output_dtype)
        return narrow.rounded(steps + shift, output_dtype, saturate)
    if zero is None:
        return _saturated(steps, np.zeros((), UINT8 if output_dtype is None else output_dtype))
    return _saturated(steps, _spread(zero, x, axis, block_size))


@rule("DequantizeLinear")
def dequantize(
    x: Tensor, scale: Tensor, zero: Tensor = None, axis: int = 1, block_size: int = 0, output_dtype: DType | None = None
) -> Tensor:
    steps = _centered(x, None if zero is None else _spread(zero, x, axis, block_size), axis)
    return (steps * _spread(scale, x, axis, block_size)).astype(scale.dtype if output_dtype is None else output_dtype)


@rule("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = np.minimum(x.min(), 0), np.maximum(x.max(), 0)
    scale = np.where(high == low, 1, (high - low) / 255)
    zero = _saturated(-low / scale, np.zeros((), UINT8))
    return _saturated(x / scale, zero), scale, zero


@rule("MatMulInteger")
def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor = None, b_zero: Tensor = None) -> Tensor:
    """In float32, which has the fast kernels, a few terms at a time."""
    a, b = _centered(a, a_zero, -2), _centered(b, b_zero, -1)
    parts = [slice(start, start + _EXACT_TERMS) for start in range(0, max(a.shape[-1], 1), _EXACT_TERMS)]
    return sum((a[..., part] @ along(b, max(b.ndim - 2, 0), part)).astype("int32") for part in parts)


@rule("QLinearMatMul")
def quantized_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    factor = _centered(_spread(a_scale, a, -2), None, 0) * _spread(b_scale, b, -1) / scale
    return _saturated(integer_matmul(a, b, a_zero, b_zero).astype("float32") * factor, zero)


@rule("ConvInteger")
def integer_convolution(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor = None,
    weight_zero: Tensor = None,
    auto_pad: AutoPad = "NOTSET",
    **window: Ints | int,
) -> Tensor:
    settings: dict[str, Any] = window
    x, weight = _centered(x, x_zero, 1, "float64"), _centered(weight, weight_zero, 0, "float64")
    return np.rint(convolve(x, weight, None, auto_pad, **settings)).astype("int32")


@rule("QLinearConv")
def quantized_convolution(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor = None,
    auto_pad: AutoPad = "NOTSET",
    **window: Ints | int,
) -> Tensor:
    sums = integer_convolution(x, weight, x_zero, weight_zero, auto_pad, **window)
    sums = sums if bias is None else sums + placed(bias, 1, x.ndim)
    return _saturated(sums.astype("float32") * (x_scale * _spread(weight_scale, sums, 1) / scale), zero)
