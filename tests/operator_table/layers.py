"""Entries for the composed operators behind layers, with their references in plain NumPy."""

import numpy

from glueball import np, npx
from glueball.nd.ops.nn.rectifiers import swish
from glueball.nd.ops.npx.batches import pixel_shuffle
from operator_table import references
from operator_table.entry import ALL, Operand, Refusal, entry


def _along(vector, axis, ndim):
    return numpy.expand_dims(vector, [other for other in range(ndim) if other != axis % ndim])


def _statistics(x, axes, eps):
    return x.mean(axes, keepdims=True), numpy.sqrt(x.var(axes, keepdims=True) + eps)


def layer_norm(x, gamma, beta, axis=-1, eps=1e-5, output_mean_var=False):
    mean, deviation = _statistics(x, axis, eps)
    out = (x - mean) / deviation * _along(gamma, axis, x.ndim) + _along(beta, axis, x.ndim)
    return [out, mean, deviation] if output_mean_var else out


def group_norm(x, gamma, beta, num_groups=1, eps=1e-3, output_mean_var=False):
    rows = x.reshape(len(x), num_groups, numpy.prod(x.shape[1:]) // num_groups)
    mean, deviation = _statistics(rows, 2, eps)
    out = ((rows - mean) / deviation).reshape(x.shape) * _along(gamma, 1, x.ndim) + _along(beta, 1, x.ndim)
    return [out, mean[..., 0], deviation[..., 0]] if output_mean_var else out


def instance_norm(x, gamma, beta, eps=1e-3, axis=1):
    return numpy.moveaxis(group_norm(numpy.moveaxis(x, axis, 1), gamma, beta, len(gamma), eps), 1, axis)


def rms_norm(x, gamma, beta=None, axis=-1, eps=1e-6):
    out = x / numpy.sqrt((x * x).mean(axis, keepdims=True) + eps) * _along(gamma, axis, x.ndim)
    return out if beta is None else out + _along(beta, axis, x.ndim)


def leaky_relu(x, gamma=None, act_type="leaky", slope=0.25, lower_bound=0.125, upper_bound=0.334):
    if act_type == "gelu_tanh":
        return x / 2 * (1 + numpy.tanh(numpy.sqrt(2 / numpy.pi) * (x + 0.044715 * x**3)))
    if act_type.startswith("gelu"):
        return x / 2 * (1 + references.erf(x / numpy.sqrt(2)))
    if act_type == "selu":
        return 1.0507009873554804934 * leaky_relu(x, act_type="elu", slope=1.6732632423543772848)
    if act_type == "prelu":
        slope = _along(gamma, 1, x.ndim) if gamma.ndim == 1 else gamma
    elif act_type == "rrelu":
        slope = (lower_bound + upper_bound) / 2
    return numpy.where(x > 0, x, slope * (numpy.exp(x) - 1 if act_type == "elu" else x))


def smooth_l1(x, scalar=1):
    return numpy.where(abs(x) < scalar**-2, (scalar * x) ** 2 / 2, abs(x) - 0.5 / scalar**2)


def deconvolution(x, weight, bias=0, stride=1, dilate=1, pad=0, adj=0, target_shape=None, num_group=1, layout=None):
    """Each input pixel stamps the filters onto the output, whose margins are then cut."""
    if layout:
        first = (numpy.moveaxis(each, -1, 1) for each in (x, weight))
        return numpy.moveaxis(deconvolution(*first, bias, stride, dilate, pad, adj, target_shape, num_group), 1, -1)
    space, window = numpy.array(x.shape[2:]), numpy.array(weight.shape[2:])
    stride, dilate, pad = (numpy.broadcast_to(setting, len(space)) for setting in (stride, dilate, pad))
    whole = (space - 1) * stride + (window - 1) * dilate + 1
    pad = pad if target_shape is None else (whole - target_shape + 1) // 2
    lengths = whole - 2 * pad + adj if target_shape is None else target_shape
    out = numpy.zeros((len(x), num_group * weight.shape[1], *(whole + stride)))
    for tap in numpy.ndindex(*window):
        groups = zip(numpy.split(x, num_group, 1), numpy.split(weight[(..., *tap)], num_group), strict=True)
        stamps = numpy.concatenate([numpy.einsum("nc...,cf->nf...", *group) for group in groups], 1)
        out[(..., *map(slice, tap * dilate, tap * dilate + space * stride, stride))] += stamps
    return out[(..., *map(slice, pad, pad + lengths))] + numpy.reshape(bias, (-1, *[1] * len(space)))


def transposed(x, weight, bias=True, **options):
    """In both layouts."""
    rest = [(weight[1] * options.get("num_group", 1),)] if bias else []
    last = [(shape[0], *shape[2:], shape[1]) for shape in (x, weight)]
    layout = {"layout": "N" + "DHW"[5 - len(x) :] + "C"}
    return [
        entry(npx.deconvolution, deconvolution, x, weight, *rest, options=options),
        entry(npx.deconvolution, deconvolution, *last, *rest, options=options | layout),
    ]


def _tent(position, length, fades):
    """The share of each pixel along an axis in a sample."""
    if not fades:
        position = numpy.where((position < 0) | (position >= length), -9, numpy.minimum(position, length - 1))
    return numpy.maximum(1 - abs(position[..., None] - numpy.arange(length)), 0)


def modulated(x, offset, mask, weight, bias=0, stride=1, dilate=1, pad=0, num_group=1, num_deformable_group=1):
    places, window = offset.shape[2:], weight.shape[2:]
    offset = offset.reshape(len(x), num_deformable_group, *window, 2, *places)
    seen = numpy.zeros((*x.shape[:2], *window, *places))
    for channel, *tap in numpy.ndindex(x.shape[1], *window):
        moved = offset[(slice(None), channel * num_deformable_group // x.shape[1], *tap)]
        at = moved + numpy.indices(places) * stride + numpy.reshape(tap, (2, 1, 1)) * dilate - pad
        rows, columns = (_tent(at[:, axis], x.shape[2 + axis], mask is not None) for axis in (0, 1))
        seen[(slice(None), channel, *tap)] = numpy.einsum("nhw,nijh,nijw->nij", x[:, channel], rows, columns)
    if mask is not None:
        seen *= mask.reshape(offset[:, :, :, :, 0].shape).repeat(x.shape[1] // num_deformable_group, 1)
    groups = zip(numpy.split(seen, num_group, 1), numpy.split(weight, num_group), strict=True)
    out = numpy.concatenate([numpy.einsum("ncabij,fcab->nfij", *group) for group in groups], 1)
    return out + numpy.reshape(bias, (-1, 1, 1))


def deformable(x, offset, *rest, **options):
    return modulated(x, offset, None, *rest, **options)


def power_pooling(x, p_value, pool_type, **options):
    return references.pooling(x**p_value, pool_type="sum", **options) ** (1 / p_value)


def pad(x, mode, pad_width, constant_value=0):
    settings = {"constant_values": constant_value} if mode == "constant" else {}
    return numpy.pad(x, numpy.reshape(pad_width, (-1, 2)), mode, **settings)


def shuffled_pixels(x, factors):
    block = numpy.prod(factors)
    out = numpy.zeros((len(x), x.shape[1] // block, *numpy.multiply(x.shape[2:], factors)), x.dtype)
    for channel, offsets in enumerate(numpy.ndindex(factors)):
        out[(..., *map(slice, offsets, out.shape[2:], factors))] = x[:, channel::block]
    return out


def norm(function, shape, channel_axis, vectors=2, **options):
    return entry(function, globals()[function.__name__], shape, *[(shape[channel_axis],)] * vectors, options=options)


ENTRIES = [
    norm(npx.layer_norm, (3, 2, 19), -1),
    norm(npx.layer_norm, (3, 5, 2), 1, axis=1, eps=0.1, output_mean_var=True),
    norm(npx.layer_norm, (0, 4), 1),
    norm(npx.group_norm, (2, 6, 3, 2), 1, num_groups=3, output_mean_var=True),
    norm(npx.group_norm, (3, 8), 1, num_groups=2, eps=0.1),
    norm(npx.instance_norm, (2, 3, 4, 2), 1),
    norm(npx.instance_norm, (2, 5, 3), -1, axis=-1),
    norm(npx.rms_norm, (3, 19), -1, vectors=1),
    norm(npx.rms_norm, (4, 3), 0, axis=0, eps=0.1),
    *(
        entry(npx.leaky_relu, leaky_relu, (4, 9), options={"act_type": name})
        for name in ("leaky", "rrelu", "elu", "selu", "gelu", "gelu_tanh")
    ),
    entry(npx.leaky_relu, None, (4, 9), options={"act_type": "rrelu"}, label="drawn", training=True),
    *(
        entry(npx.leaky_relu, leaky_relu, (2, 3, 4), gamma, options={"act_type": "prelu"})
        for gamma in [(1,), (3,), (2, 1, 4)]
    ),
    entry(swish, lambda x, beta: x * references.sigmoid(beta * x), (4, 9), options={"beta": 1.7}),
    entry(npx.smooth_l1, smooth_l1, (4, 9)),
    entry(npx.smooth_l1, smooth_l1, (4, 9), options={"scalar": 0.8}),
    entry(npx.softsign, lambda x: x / (1 + abs(x)), (4, 9)),
    *transposed((2, 4, 5), (4, 3, 3), stride=3, pad=2, adj=2, dilate=2, num_group=2),
    *transposed((2, 3, 4, 3), (3, 2, 4, 4), stride=2, pad=1),
    *transposed((1, 2, 3, 4), (2, 1, 1, 2), False, stride=(2, 3), adj=(1, 0), num_group=2),
    *transposed((1, 2, 3, 4), (2, 3, 3, 3), stride=2, target_shape=(6, 7))[:1],
    *transposed((1, 2, 2, 3, 2), (2, 2, 2, 3, 2), stride=(1, 2, 3), pad=(0, 1, 1), adj=(0, 1, 1), dilate=(2, 1, 1)),
    entry(
        npx.deformable_convolution,
        deformable,
        *((2, 6, 5, 4), (2, 36, 2, 2), (4, 3, 3, 2), (4,)),
        options={"stride": 2, "dilate": 2, "pad": 1, "num_group": 2, "num_deformable_group": 3},
        dtypes=("float64", "float16"),
    ),
    entry(
        npx.modulated_deformable_convolution,
        modulated,
        (2, 2, 4, 5),
        (2, 8, 3, 4),
        (2, 4, 3, 4),
        (3, 2, 2, 2),
        dtypes=("float64",),
    ),
    *transposed((0, 2, 3, 3), (2, 3, 2, 2))[:1],
    *(
        entry(npx.pooling, power_pooling, Operand((2, 2, 5, 4), 0.5), options={"pool_type": "lp", "kernel": 2} | power)
        for power in [{"p_value": 1}, {"p_value": 2, "stride": 2, "pad": 1}, {"p_value": 3}]
    ),
    entry(npx.batch_flatten, lambda x: x.reshape(2, 12), (2, 3, 4), dtypes=ALL, exact=True, view=True),
    *(
        entry(npx.pad, pad, (1, 2, 3, 4), options={"pad_width": (0, 0, 0, 0, 2, 1, 0, 3)} | mode, exact=True)
        for mode in [{"mode": "constant", "constant_value": 1.5}, {"mode": "edge"}, {"mode": "reflect"}]
    ),
    *(
        entry(pixel_shuffle, shuffled_pixels, shape, options={"factors": factors}, exact=True)
        for shape, factors in [((2, 6, 2), (3,)), ((1, 12, 2, 3), (2, 3)), ((1, 6, 2, 1, 2), (1, 3, 2))]
    ),
]


def _normalise(function, shape=(2, 4, 3), channels=4, dtype="float32", **options):
    return lambda: function(np.ones(shape, dtype), np.ones(channels), np.ones(channels), **options)


def _rectify(*args, **options):
    return lambda: npx.leaky_relu(np.ones((2, 3, 4)), *args, **options)


def _transpose(x=(1, 2, 3, 3), dtype="float32", **options):
    return lambda: npx.deconvolution(np.ones(x, dtype), np.ones((2, 4, 3, 3)), **options)


def _deform(x=(1, 2, 3, 3), offset=(1, 8, 2, 2), **options):
    return lambda: npx.deformable_convolution(np.ones(x), np.ones(offset), np.ones((3, 2, 2, 2)), **options)


REFUSALS = [
    Refusal(_deform(offset=(1, 4, 2, 2)), ValueError, r"deformable_convolution: the offset .*\(1, 8, 2, 2\)"),
    Refusal(_deform((1, 4, 3, 3)), ValueError, "deformable_convolution: .*4 input channels"),
    Refusal(_deform((1, 2, 1, 3)), ValueError, "deformable_convolution: a window"),
    Refusal(_deform(num_deformable_group=3), ValueError, "deformable_convolution: .*num_deformable_group=3"),
    Refusal(_transpose((1, 4, 3, 3)), ValueError, r"deconvolution: .*takes 2 channels.*\(1, 4, 3, 3\)"),
    Refusal(_transpose((1, 2, 0, 3)), ValueError, "deconvolution: .*at least one pixel"),
    Refusal(_transpose(dtype="float64"), TypeError, "deconvolution: the input is float64"),
    Refusal(_transpose(num_group=3), ValueError, "deconvolution: .*3 group"),
    Refusal(_transpose(num_filter=2), ValueError, "deconvolution: .*num_filter=2"),
    Refusal(_transpose(bias=[1.0, 2.0]), ValueError, r"deconvolution: .*\(4,\), not \(2,\)"),
    Refusal(_transpose(stride=2, adj=2), ValueError, "deconvolution: adj must be less than the stride"),
    Refusal(_transpose(pad=3), ValueError, "deconvolution: .*leaves nothing"),
    Refusal(_transpose(target_shape=6), ValueError, r"deconvolution: target_shape can be at most \(5, 5\)"),
    Refusal(lambda: npx.pooling(np.ones((1, 1, 4)), 2, pool_type="lp"), ValueError, "pooling: .*p_value"),
    Refusal(lambda: npx.batch_flatten(np.ones(())), ValueError, "batch_flatten: .*batch axis"),
    Refusal(lambda: npx.pad(np.ones(3), "wrap", (1, 1)), ValueError, "pad: mode .*'wrap'"),
    Refusal(lambda: npx.pad(np.ones((2, 3)), "edge", (1, 1)), ValueError, "pad: .*needs 4 widths"),
    Refusal(lambda: pixel_shuffle(np.ones((1, 6, 2, 2)), (2, 2)), ValueError, "pixel_shuffle: .*4 channels, not 6"),
    Refusal(_normalise(npx.layer_norm), ValueError, r"layer_norm: .*3 channels \(axis 2\).*\(4,\)"),
    Refusal(_normalise(npx.layer_norm, axis=1, eps=-1), ValueError, "layer_norm: eps .*-1"),
    Refusal(_normalise(npx.layer_norm, axis=1, dtype="int32"), TypeError, "layer_norm: the input is int32"),
    Refusal(_normalise(npx.group_norm, num_groups=3), ValueError, "group_norm: the 4 channels .*3 groups"),
    Refusal(_normalise(npx.group_norm, (4,)), ValueError, r"group_norm: .*batch, channels.*\(4,\)"),
    Refusal(_normalise(npx.instance_norm, (2, 4)), ValueError, r"instance_norm: .*\(2, 4\)"),
    Refusal(_normalise(npx.instance_norm, channels=2, axis=0), ValueError, "instance_norm: .*axis 0"),
    Refusal(_normalise(npx.rms_norm, channels=1), ValueError, r"rms_norm: .*\(1,\)"),
    Refusal(_rectify(act_type="relu"), ValueError, "leaky_relu: unknown act_type 'relu'"),
    Refusal(_rectify(0.1), ValueError, "leaky_relu: only .*'prelu' takes gamma"),
    Refusal(_rectify(act_type="prelu"), ValueError, "leaky_relu: .*needs gamma"),
    Refusal(_rectify([1.0] * 4, "prelu"), ValueError, r"leaky_relu: gamma of shape \(4,\)"),
    Refusal(_rectify([[1.0] * 4] * 3, "prelu"), ValueError, r"leaky_relu: gamma of shape \(3, 4\)"),
    Refusal(_rectify(act_type="rrelu", lower_bound=1), ValueError, "leaky_relu: lower_bound"),
    Refusal(lambda: npx.smooth_l1(np.ones(2), 0), ValueError, "smooth_l1: scalar"),
]
