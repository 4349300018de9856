"""Convolution and its transpose, in one to three dimensions."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.lowering import convolution as lowerings
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.convolution import Convolution
from glueball.backends.lowering.epilogue import NO_EPILOGUE, Epilogue
from glueball.backends.shapes import Ints, Shape, Spec, as_ints, inverse_order, per_axis
from glueball.nd.core.asarray import ArrayLike, as_arrays
from glueball.nd.core.autocast import narrowed
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.ops.primitives.checks import common_float, image_axes, is_channels_last, require_image
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation


class ConvolutionGradient(NamedTuple):
    spec: Convolution
    shape: Shape  # of the result


def convolved_sizes(space: Sequence[int], window: Sequence[int], stride: Shape, pad: Shape, dilate: Shape) -> Shape:
    settings = zip(space, window, stride, pad, dilate, strict=True)
    return tuple((size + 2 * margin - gap * (taps - 1) - 1) // step + 1 for size, taps, step, margin, gap in settings)


def _infer(spec: Convolution, x: ndarray, weight: ndarray, bias: ndarray | None = None) -> Spec:
    require_image("convolution", x, weight.ndim - 2, spec.channels_last)
    dtype = common_float("convolution", input=x, weight=weight, bias=bias)
    axes = image_axes(x.ndim, spec.channels_last)
    batch, *space, channels = (x.shape[axis] for axis in axes)
    filters, *window, group_channels = (weight.shape[axis] for axis in axes)
    if channels != group_channels * spec.groups:
        raise ValueError(
            f"convolution: an input of shape {x.shape} has {channels} channels (axis {axes[-1]}), but the weight of "
            f"shape {weight.shape} in {spec.groups} group(s) takes {group_channels * spec.groups}"
        )
    if filters % spec.groups or 0 in window:
        raise ValueError(f"convolution: a weight of shape {weight.shape} is not filters for {spec.groups} group(s)")
    if bias is not None and bias.shape != (filters,):
        raise ValueError(f"convolution: {filters} filters need a bias of shape ({filters},), not {bias.shape}")
    places = convolved_sizes(space, window, spec.stride, spec.pad, spec.dilate)
    if any(size < 1 for size in places):
        raise ValueError(
            f"convolution: a window of {tuple(window)} with dilation {spec.dilate} does not fit an image of "
            f"{tuple(space)} with padding {spec.pad}; pad more, or check that the input of shape {x.shape} has its "
            f"channels on axis {axes[-1]}"
        )
    shape = (batch, *places, filters)
    return Spec(tuple(shape[axis] for axis in inverse_order(axes)), dtype)


def _with_channels_last(lowering: Callable[..., Buffer]) -> Callable[..., Buffer]:
    def lower(
        builder: Builder, call: Call, first: Buffer, second: Buffer, *bias: Buffer, epilogue: Epilogue = NO_EPILOGUE
    ) -> Buffer:
        spec = call.attrs.spec if isinstance(call.attrs, ConvolutionGradient) else call.attrs
        (out,) = call.outputs
        axes = image_axes(out.ndim, spec.channels_last)
        shape = tuple(out.shape[axis] for axis in axes)
        epilogue = epilogue.after(builder, *bias or [None])
        taken = builder.backend.operand_dtype(out.dtype)
        epilogue = epilogue.mapped(
            lambda x: pointwise.dense(builder, x if x.ndim == 1 else x.transposed(axes), None, taken)
        )
        more = [epilogue] if epilogue != NO_EPILOGUE else []
        result = lowering(builder, spec, shape, first.transposed(axes), second.transposed(axes), *more)
        return pointwise.cast(builder, result, out.dtype).transposed(inverse_order(axes))

    return lower


def _input_gradient(g: ndarray, weight: ndarray, spec: Convolution, x: ndarray) -> ndarray:
    return INPUT_GRADIENT(g, weight, attrs=ConvolutionGradient(spec, x.shape))


def _weight_gradient(g: ndarray, x: ndarray, spec: Convolution, weight: ndarray) -> ndarray:
    return WEIGHT_GRADIENT(g, x, attrs=ConvolutionGradient(spec, weight.shape))


def _bias_gradient(g: ndarray, call: Call) -> ndarray:
    """Summed as rows, so that the order of addition does not depend on the layout that a graph chose."""
    pixels = g.transpose(image_axes(g.ndim, call.attrs.channels_last))
    return pixels.reshape(math.prod(pixels.shape[:-1]), pixels.shape[-1]).sum(0)


# The three operators are the partial derivatives of one trilinear form, so each one's gradients are the other two.
CONVOLUTION = Operator(
    "convolution",
    Kind.OPAQUE,
    inputs="x weight bias",
    infer=_infer,
    lowering=_with_channels_last(lowerings.forward),
    takes_epilogue=True,
    channel_axis=lambda call: image_axes(call.outputs[0].ndim, call.attrs.channels_last)[-1],
    gradient=(
        lambda g, weight, call: _input_gradient(g, weight, call.attrs, call.inputs[0]),
        lambda g, x, call: _weight_gradient(g, x, call.attrs, call.inputs[1]),
        _bias_gradient,
    ),
)
INPUT_GRADIENT = Operator(
    "convolution_input_gradient",
    Kind.OPAQUE,
    inputs="y weight",
    infer=lambda attrs, y, weight: Spec(attrs.shape, y.dtype),
    lowering=_with_channels_last(lowerings.input_gradient),
    gradient=(
        lambda g, weight, call: CONVOLUTION(g, weight, attrs=call.attrs.spec),
        lambda g, y, call: _weight_gradient(y, g, call.attrs.spec, call.inputs[1]),
    ),
)
WEIGHT_GRADIENT = Operator(
    "convolution_weight_gradient",
    Kind.OPAQUE,
    inputs="y x",
    infer=lambda attrs, y, x: Spec(attrs.shape, y.dtype),
    lowering=_with_channels_last(lowerings.weight_gradient),
    gradient=(
        lambda g, x, call: CONVOLUTION(x, g, attrs=call.attrs.spec),
        lambda g, y, call: _input_gradient(y, g, call.attrs.spec, call.inputs[1]),
    ),
)


@operation
def convolution(
    data: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    kernel: Ints | None = None,
    stride: Ints | None = None,
    dilate: Ints | None = None,
    pad: Ints | None = None,
    num_filter: int | None = None,
    num_group: int = 1,
    *,
    no_bias: bool = False,
    layout: str | None = None,
    workspace: int | None = None,
    cudnn_tune: str | None = None,
    cudnn_off: bool = False,
) -> ndarray:
    """The cross-correlation of images with filters, over one to three spatial axes.

    `data` is (batch, channels, *space) and `weight` is (filters, channels / num_group, *window). With a layout
    such as 'NHWC' the channels come last in both. `kernel` and `num_filter`, if given, must agree with `weight`.
    `workspace` and the `cudnn` arguments change nothing.
    """
    name = "convolution"
    data, weight, *rest = as_arrays(data, weight) if bias is None or no_bias else as_arrays(data, weight, bias)
    spec = checked_spec(name, weight, kernel, stride, dilate, pad, num_group, layout)
    if num_filter not in (None, weight.shape[0]):
        raise ValueError(f"{name}: num_filter={num_filter} contradicts the weight's shape {weight.shape}")
    return CONVOLUTION(*narrowed(data, weight, *rest), attrs=spec)


def checked_spec(
    name: str,
    weight: ndarray,
    kernel: Ints | None,
    stride: Ints | None,
    dilate: Ints | None,
    pad: Ints | None,
    num_group: int,
    layout: str | None,
) -> Convolution:
    count = weight.ndim - 2
    channels_last = is_channels_last(name, layout, count)
    window = weight.shape[1:-1] if channels_last else weight.shape[2:]
    if kernel is not None and per_axis(name, "kernel", kernel, count, 1) != window:
        raise ValueError(f"{name}: kernel={kernel} contradicts the weight's shape {weight.shape}")
    if min(as_ints(name, "num_group", num_group)) < 1:
        raise ValueError(f"{name}: num_group must be at least 1, not {num_group}")
    return Convolution(
        per_axis(name, "stride", 1 if stride is None else stride, count, 1),
        per_axis(name, "pad", 0 if pad is None else pad, count, 0),
        per_axis(name, "dilate", 1 if dilate is None else dilate, count, 1),
        int(num_group),
        channels_last,
    )


def checked_output_padding(name: str, what: str, value: Ints, stride: Shape) -> Shape:
    extra = per_axis(name, what, value, len(stride), 0)
    if any(each >= step for each, step in zip(extra, stride, strict=True)):
        raise ValueError(f"{name}: {what} must be less than the stride {stride} on each axis, not {extra}")
    return extra


def _trimmed(spec: Convolution, whole: Shape, adj: Ints | None, target: Ints | None) -> tuple[Convolution, Shape]:
    """The padding that is cut from a transposed convolution's `whole` output, and the sizes that remain."""
    name, what = "deconvolution", "adj"
    if target is not None:
        wanted = per_axis(name, "target_shape", target, len(whole), 1)
        excess = [size - kept for size, kept in zip(whole, wanted, strict=True)]
        if any(each < 0 for each in excess):
            raise ValueError(f"{name}: target_shape can be at most {whole}, not {wanted}; use adj for more")
        spec = spec._replace(pad=tuple((each + 1) // 2 for each in excess))
        adj, what = [each % 2 for each in excess], f"the adj that target_shape={wanted} needs"
    extra = checked_output_padding(name, what, 0 if adj is None else adj, spec.stride)
    sizes = tuple(size - 2 * pad + more for size, pad, more in zip(whole, spec.pad, extra, strict=True))
    if any(size < 1 for size in sizes):
        raise ValueError(f"{name}: a padding of {spec.pad} leaves nothing of an output of {whole}; pad less")
    return spec, sizes


@operation
def deconvolution(
    data: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    kernel: Ints | None = None,
    stride: Ints | None = None,
    dilate: Ints | None = None,
    pad: Ints | None = None,
    adj: Ints | None = None,
    target_shape: Ints | None = None,
    num_filter: int | None = None,
    num_group: int = 1,
    *,
    no_bias: bool = False,
    layout: str | None = None,
    workspace: int | None = None,
    cudnn_tune: str | None = None,
    cudnn_off: bool = False,
) -> ndarray:
    """The transpose of `convolution` with the same weight and settings, over one to three spatial axes.

    `weight` is (channels, filters / num_group, *window), or with a layout such as 'NHWC' has its second axis last.
    A size `n` becomes `(n - 1) * stride + dilate * (window - 1) + 1 - 2 * pad + adj`, where `adj` is less than the
    stride. `target_shape` gives the output's sizes, and then `pad` and `adj` are ignored.
    `workspace` and the `cudnn` arguments change nothing.
    """
    name = "deconvolution"
    x, weight, *rest = as_arrays(data, weight) if bias is None or no_bias else as_arrays(data, weight, bias)
    spec = checked_spec(name, weight, kernel, stride, dilate, pad, num_group, layout)
    require_image(name, x, weight.ndim - 2, spec.channels_last)
    x, weight, *rest = narrowed(x, weight, *rest)
    common_float(name, input=x, weight=weight, bias=rest[0] if rest else None)
    axes = image_axes(x.ndim, spec.channels_last)
    batch, *space, channels = (x.shape[axis] for axis in axes)
    taken, *window, group_filters = (weight.shape[axis] for axis in axes)
    filters = group_filters * spec.groups
    if channels != taken or 0 in space:
        raise ValueError(
            f"{name}: the weight of shape {weight.shape} takes {taken} channels (axis {axes[-1]}) and at least one "
            f"pixel, but the input has shape {x.shape}"
        )
    if taken % spec.groups or 0 in window or num_filter not in (None, filters):
        wanted = "filters" if num_filter is None else f"num_filter={num_filter} filters"
        raise ValueError(f"{name}: a weight of shape {weight.shape} is not {wanted} for {spec.groups} group(s)")
    if rest and rest[0].shape != (filters,):
        raise ValueError(f"{name}: {filters} filters need a bias of shape ({filters},), not {rest[0].shape}")
    settings = zip(space, spec.stride, spec.dilate, window, strict=True)
    whole = tuple((size - 1) * step + gap * (taps - 1) + 1 for size, step, gap, taps in settings)
    spec, sizes = _trimmed(spec, whole, adj, target_shape)
    shape = tuple((batch, *sizes, filters)[axis] for axis in inverse_order(axes))
    out = INPUT_GRADIENT(x, weight, attrs=ConvolutionGradient(spec, shape))
    return out + rest[0].reshape(filters, *[1] * (x.ndim - 1 - axes[-1])) if rest else out
