"""Pooling in one to three dimensions."""

import math
from typing import NamedTuple

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import FLOAT64, INT32, INT64, UINT8, computing
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import Ints, Shape, Spec, inverse_order, per_axis
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.ops.nn.fused import runs_fused
from glueball.nd.ops.nn.image_sizes import with_space
from glueball.nd.ops.primitives.checks import common_float, image_axes, is_channels_last, require_image
from glueball.nd.ops.primitives.elementwise import sign, where
from glueball.nd.ops.primitives.filling import arange, zeros_like
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation

_MOST_OFFSETS = 256


class PoolAxis(NamedTuple):
    inputs: int
    outputs: int
    window: int
    stride: int
    pad: int


class Pooling(NamedTuple):
    mode: str
    axes: tuple[PoolAxis, ...]
    channels_last: bool
    has_offsets: bool = False  # winners are offsets in their windows, of one byte, and not positions in the image

    def resized(self, shape: Shape, pooled: bool) -> Shape:
        space = tuple(axis.outputs if pooled else axis.inputs for axis in self.axes)
        return with_space(shape, space, self.channels_last)


def _infer(spec: Pooling, x: ndarray) -> list[Spec]:
    out = Spec(spec.resized(x.shape, pooled=True), common_float("pooling", input=x))
    positions = INT64 if x.dtype == FLOAT64 else INT32
    return [out, Spec(out.shape, UINT8 if spec.has_offsets else positions)] if spec.mode == "max" else [out]


def _lower(builder: Builder, call: Call, *inputs: Buffer) -> list[Buffer]:
    spec: Pooling = call.attrs
    x = inputs[0]
    order = image_axes(x.ndim, spec.channels_last)
    taken = builder.backend.operand_dtype
    outputs = [builder.new(out.shape, taken(out.dtype), order) for out in call.outputs]
    axes = (*[PoolAxis(1, 1, 1, 1, 0)] * (3 - len(spec.axes)), *spec.axes)
    mode = "max_by_offset" if spec.has_offsets else spec.mode
    kernel = builder.kernels.Pooling(
        mode, taken(x.dtype), call.op is POOL_GRADIENT, x.shape[0], x.shape[order[-1]], axes
    )
    builder.run(kernel, [pointwise.dense(builder, each, order, taken(each.dtype)) for each in inputs], outputs)
    return [pointwise.cast(builder, outputs[0], x.dtype), *outputs[1:]]


def at_winners(x: ndarray, winners: ndarray, channels_last: bool) -> ndarray:
    """The values of `x` at the positions in each image where max pooling found its maxima."""
    order = image_axes(x.ndim, channels_last)
    image, pixels = x.transpose(order), winners.transpose(order)
    batch, *space, channels = image.shape
    samples = arange(batch, dtype=INT64, device=x.device).reshape(batch, *[1] * (x.ndim - 1))
    picked = image.reshape(batch, math.prod(space), channels)[samples, pixels, range(channels)]
    return picked.transpose(inverse_order(order))


def _positions(offsets: ndarray, spec: Pooling) -> ndarray:
    """In the image, for offsets in the windows."""
    rest, positions, step = offsets.astype(INT64), zeros_like(offsets, INT64), 1
    for later, axis in enumerate(reversed(spec.axes), int(spec.channels_last)):
        starts = arange(axis.outputs, dtype=INT64, device=offsets.device) * axis.stride - axis.pad
        positions = positions + (starts.reshape(-1, *[1] * later) + rest % axis.window) * step
        rest, step = rest // axis.window, step * axis.inputs
    return positions


def _pool_again(g: ndarray, winners: ndarray | None, call: Call) -> list[ndarray | None]:
    """Pooling's gradient is linear, so the gradient of that is pooling with the same winners."""
    if winners is None:
        return [SUM_POOL(g, attrs=call.attrs)]
    positions = _positions(winners, call.attrs) if call.attrs.has_offsets else winners
    return [at_winners(g, positions, call.attrs.channels_last), None]


POOL_GRADIENT = Operator(
    "pooling_gradient",
    Kind.OPAQUE,
    inputs="y winners",
    infer=lambda spec, y, *winners: Spec(spec.resized(y.shape, pooled=False), y.dtype),
    lowering=_lower,
    gradient=_pool_again,
)
MAX_POOL = Operator(
    "max_pooling",
    Kind.OPAQUE,
    outputs="out winners",
    infer=_infer,
    lowering=_lower,
    gradient=(lambda g, winners, call: POOL_GRADIENT(g, winners, attrs=call.attrs),),
)
SUM_POOL: Operator = Operator(
    "sum_pooling",
    Kind.OPAQUE,
    infer=_infer,
    lowering=_lower,
    gradient=(lambda g, call: POOL_GRADIENT(g, attrs=call.attrs),),
)


def _pool_axis(size: int, window: int, stride: int, pad: int, rounds_up: bool) -> PoolAxis:
    slack = size + 2 * pad - window
    outputs = (-(-slack // stride) if rounds_up else slack // stride) + 1
    if slack < 0 or size == 0:
        raise ValueError(f"pooling: a window of {window} does not fit an axis of size {size} with padding {pad}")
    if pad >= window or (outputs - 1) * stride - pad >= size:
        raise ValueError(
            f"pooling: with window {window}, stride {stride} and padding {pad}, a window would lie wholly outside an "
            f"axis of size {size}; pad less, or round the size down (ceil_mode=False)"
        )
    return PoolAxis(size, outputs, window, stride, pad)


def _power_pool(x: ndarray, spec: Pooling, power: int | None) -> ndarray:
    if power is None or power not in (1, 2, 3):
        raise ValueError(f"pooling: pool_type='lp' needs a p_value of 1, 2 or 3, not {power!r}")
    if power == 1:
        return SUM_POOL(x, attrs=spec)
    wide = x.astype(computing(common_float("pooling", input=x)), copy=False)
    total = SUM_POOL(wide * wide if power == 2 else wide * wide * wide, attrs=spec)
    # A root is infinitely steep at zero, and windows of zeros are common after a ReLU.
    return (sign(total) * where(total == 0, 1, abs(total)) ** (1 / power)).astype(x.dtype, copy=False)


@operation
def pooling(
    data: ArrayLike,
    kernel: Ints | None = None,
    stride: Ints | None = None,
    pad: Ints | None = None,
    pool_type: str = "max",
    pooling_convention: str = "valid",
    global_pool: bool = False,
    *,
    cudnn_off: bool = False,
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: str | None = None,
) -> ndarray:
    """The 'max', 'avg', 'sum' or 'lp' of each window of (batch, channels, *space), or of a layout such as 'NHWC'.

    The stride defaults to 1. The convention 'valid' rounds the output's size down and 'full' rounds it up.
    `global_pool` makes the whole image one window. An average counts padding unless `count_include_pad` is False.
    'lp' is `sum(x**p)**(1 / p)`, for a `p_value` of 1, 2 or 3. `cudnn_off` changes nothing.
    """
    name, data = "pooling", as_array(data)
    average = "mean_of_padded" if count_include_pad is None or count_include_pad else "mean"
    modes = {"max": "max", "sum": "sum", "lp": "sum", "avg": average}
    if pool_type not in modes:
        raise ValueError(f"{name}: pool_type must be 'max', 'avg', 'sum' or 'lp', not {pool_type!r}")
    if pooling_convention not in ("valid", "full"):
        raise ValueError(f"{name}: pooling_convention must be 'valid' or 'full', not {pooling_convention!r}")
    count = data.ndim - 2 if layout is None else len(layout) - 2
    channels_last = is_channels_last(name, layout, count)
    require_image(name, data, count, channels_last)
    space = data.shape[1:-1] if channels_last else data.shape[2:]
    if global_pool:
        kernel, stride, pad = space, None, None
    if kernel is None:
        raise ValueError(f"{name}: give a kernel, or global_pool=True")
    if math.prod(space) >= 2**31:
        raise ValueError(f"{name}: an image of {space} has too many positions; the limit is 2**31")
    settings = zip(
        space,
        per_axis(name, "kernel", kernel, count, 1),
        per_axis(name, "stride", 1 if stride is None else stride, count, 1),
        per_axis(name, "pad", 0 if pad is None else pad, count, 0),
        strict=True,
    )
    axes = tuple(_pool_axis(*setting, rounds_up=pooling_convention == "full") for setting in settings)
    if math.prod(axis.window for axis in axes) >= 2**31 or any(axis.stride >= 2**31 for axis in axes):
        raise ValueError(f"{name}: a kernel of {kernel} or a stride of {stride} is too large; the limit is 2**31")
    may_have_offsets = pool_type == "max" and not global_pool and runs_fused("pooling_offsets", data)
    has_offsets = may_have_offsets and bool(math.prod(axis.window for axis in axes) <= _MOST_OFFSETS)
    spec = Pooling(modes[pool_type], axes, channels_last, has_offsets)
    if pool_type == "lp":
        return _power_pool(data, spec, p_value)
    return MAX_POOL.all_outputs(data, attrs=spec)[0] if pool_type == "max" else SUM_POOL(data, attrs=spec)
