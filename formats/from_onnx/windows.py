"""Convolution and pooling."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from glueball.backends.dtypes import is_float
from glueball.formats.from_onnx import library as np
from glueball.formats.from_onnx.reductions import limits_of
from glueball.formats.from_onnx.shaping import pad
from glueball.formats.from_onnx.table import Numbers, rule, rules
from glueball.formats.from_onnx.values import Tensor, placed

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints: TypeAlias = Sequence[int]


class Axis(NamedTuple):
    """How a window moves along one axis."""

    size: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.window - 1) * self.dilation + 1

    def sharing(self, padding: int, auto_pad: AutoPad) -> "Axis":
        before = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
        return self._replace(before=before, after=padding - before)

    def places(self, ceil_mode: int) -> int:
        room = self.size + self.before + self.after - self.reach
        count = (-(-room // self.stride) if ceil_mode else room // self.stride) + 1
        # No window starts beyond the image.
        return count - 1 if ceil_mode and (count - 1) * self.stride >= self.size + self.before else count


def _axes(
    sizes: Ints, window: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: AutoPad = "NOTSET"
) -> list[Axis]:
    rank = len(sizes)
    pads = pads or [0] * 2 * rank
    columns = sizes, window, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:]
    axes = [Axis(*row) for row in zip(*columns, strict=True)]
    if auto_pad.startswith("SAME"):
        return [a.sharing(max((a.size - 1) // a.stride * a.stride + a.reach - a.size, 0), auto_pad) for a in axes]
    return axes


def _padded(x: Tensor, axes: Sequence[Axis], value: Any = 0) -> Tensor:
    return pad(x, [0, 0, *(a.before for a in axes), 0, 0, *(a.after for a in axes)], [value])


def _settings(axes: Sequence[Axis]) -> dict[str, Any]:
    return {"stride": tuple(a.stride for a in axes), "pad": tuple(a.before for a in axes)}


@rule("Conv")
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    axes = _axes(x.shape[2:], weight.shape[2:], strides, dilations, pads, auto_pad)
    if any(a.before != a.after for a in axes):
        x, axes = _padded(x, axes), [a._replace(before=0) for a in axes]
    dilate = tuple(a.dilation for a in axes)
    return np.convolution(x, weight, bias, dilate=dilate, num_group=group, no_bias=bias is None, **_settings(axes))


@rule("ConvTranspose")
def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    axes = _axes(x.shape[2:], weight.shape[2:], strides, dilations, pads)
    extras = output_padding or [0] * len(axes)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(axes) :] or [a.size * a.stride for a in axes]
        spare = [(a.size - 1) * a.stride + a.reach + e - n for a, e, n in zip(axes, extras, wanted, strict=True)]
        axes = [
            a.sharing(n, auto_pad) if n > 0 else a._replace(before=0, after=n) for a, n in zip(axes, spare, strict=True)
        ]
    axes = [a._replace(after=a.after - extra) for a, extra in zip(axes, extras, strict=True)]
    run = functools.partial(np.deconvolution, x, weight, dilate=tuple(a.dilation for a in axes), num_group=group)
    if all(a.before == a.after for a in axes):
        return run(bias, no_bias=bias is None, **_settings(axes))
    whole = run(no_bias=True, stride=tuple(a.stride for a in axes))
    result = _padded(whole, [a._replace(before=-a.before, after=-a.after) for a in axes])
    return result if bias is None else result + placed(bias, 1, x.ndim)


@rule("DeformConv")
def convolve_deformed(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor = None,
    mask: Tensor = None,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    axes = _axes(x.shape[2:], weight.shape[2:], strides, dilations, pads)
    mask = np.ones_like(offsets[:, ::2]) if mask is None else mask
    stride, dilate = tuple(a.stride for a in axes), tuple(a.dilation for a in axes)
    groups: dict[str, Any] = {"num_group": group, "num_deformable_group": offset_group, "no_bias": bias is None}
    return np.modulated_deformable_convolution(
        _padded(x, axes), offsets, mask, weight, bias, None, stride, dilate, **groups
    )


def _taps(x: Tensor, axes: Sequence[Axis], ceil_mode: int, fill: Any, beyond: Any) -> Iterator[Tensor]:
    """For each place in the window, what it sees. Rounding up can take it `beyond` the padding."""
    spans = [(a.places(ceil_mode) - 1) * a.stride + 1 for a in axes]
    if min(spans) < 1:
        raise ValueError(f"the window {[a.window for a in axes]} is larger than the padded input of shape {x.shape}")
    x = _padded(x, axes, fill)
    overhangs = [span + a.reach - 1 - size for a, span, size in zip(axes, spans, x.shape[2:], strict=True)]
    x = pad(x, [0] * (x.ndim + 2) + overhangs, [beyond])
    for starts in itertools.product(*(range(0, a.reach, a.dilation) for a in axes)):
        yield x[(..., *(slice(i, i + span, a.stride) for a, i, span in zip(axes, starts, spans, strict=True)))]


def _has_kernel(x: Tensor, axes: Sequence[Axis], ceil_mode: int) -> bool:
    is_plain = all(a.dilation == 1 and a.before == a.after < a.window for a in axes)
    return is_plain and is_float(x.dtype) and len(axes) <= 3 and not ceil_mode


@rule("MaxPool")
def max_pool(
    x: Tensor,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    *,
    outputs: int,
) -> Tensor:
    axes, least = _axes(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad), limits_of(x)[0]
    if outputs == 1 and _has_kernel(x, axes, ceil_mode):
        return np.pooling(x, tuple(kernel_shape), **_settings(axes))
    taps = np.stack(list(_taps(x, axes, ceil_mode, least, least)))
    if outputs == 1:
        return taps.max(0)
    places = np.arange(x.size, dtype="int64")
    if storage_order:
        places = places.reshape(*x.shape[:2], *x.shape[:1:-1]).transpose(0, 1, *range(x.ndim - 1, 1, -1))
    places = np.stack(list(_taps(places.reshape(x.shape), axes, ceil_mode, -1, -1)))
    best = np.argmax((taps == taps.max(0)) & (places >= 0), 0, keepdims=True)
    return taps.max(0), np.take_along_axis(places, best, 0)[0]


@rule("AveragePool")
def average_pool(
    x: Tensor,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    axes = _axes(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    if _has_kernel(x, axes, ceil_mode):
        counting = bool(count_include_pad)
        return np.pooling(x, tuple(kernel_shape), pool_type="avg", count_include_pad=counting, **_settings(axes))
    counts = sum(_taps(np.ones_like(x[:1, :1]), axes, ceil_mode, count_include_pad, 0))
    return sum(_taps(x, axes, ceil_mode, 0, 0)) / counts


@rule("LpPool")
def lp_pool(
    x: Tensor,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    axes = _axes(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    return sum(_taps(abs(x) ** p, axes, ceil_mode, 0, 0)) ** (1 / p)


@rule("MaxUnpool")
def unpool(
    x: Tensor, places: Tensor, shape: Numbers | None = None, *, kernel_shape: Ints, pads: Ints = (), strides: Ints = ()
) -> Tensor:
    axes = _axes(x.shape[2:], kernel_shape, strides, (), pads)
    shape = shape or [*x.shape[:2], *((a.size - 1) * a.stride + a.window - a.before - a.after for a in axes)]
    return np.index_update(np.zeros(math.prod(shape), x.dtype), places.reshape(-1), x.reshape(-1)).reshape(shape)


@rule("Col2Im")
def columns_to_image(
    x: Tensor, image: Numbers, window: Numbers, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Tensor:
    axes, count = _axes(image, window, strides, dilations, pads), math.prod(image)
    pixels = np.arange(count, dtype="int64").reshape(1, 1, *image)
    places = np.stack(list(_taps(pixels, axes, 0, count, count))).reshape(-1)  # padding goes to one more pixel
    columns = x.reshape(-1, places.size).T
    totals = np.index_add(np.zeros((count + 1, columns.shape[1]), x.dtype), places, columns)
    return totals[:count].T.reshape(x.shape[0], -1, *image)


def _space(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


rules(
    GlobalAveragePool=lambda x: x.mean(_space(x), keepdims=True),
    GlobalMaxPool=lambda x: x.max(_space(x), keepdims=True),
    GlobalLpPool=lambda x, p=2: (abs(x) ** p).sum(_space(x), keepdims=True) ** (1 / p),
)
