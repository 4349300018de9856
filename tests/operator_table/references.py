"""Plain NumPy versions of the operators that NumPy lacks, with the same signatures and none of the library's code."""

import itertools
import math

import numpy

erf = numpy.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return 1 / (1 + numpy.exp(-x))


def activation(x, act_type):
    if act_type == "relu":
        return numpy.maximum(x, 0)
    x = x.astype(float)
    softplus = numpy.logaddexp(0, x)
    return {
        "sigmoid": sigmoid(x),
        "tanh": numpy.tanh(x),
        "softrelu": softplus,
        "softsign": x / (1 + abs(x)),
        "log_sigmoid": -numpy.logaddexp(0, -x),
        "mish": x * numpy.tanh(softplus),
    }[act_type]


def log_softmax(x, axis=-1, temperature=1):
    x = x / temperature
    return x - numpy.logaddexp.reduce(x, axis, keepdims=True)


def softmax(x, axis=-1, temperature=1):
    return numpy.exp(log_softmax(x, axis, temperature))


def labelled_scores(logits, labels, axis):
    labels = labels if labels.ndim == logits.ndim else numpy.expand_dims(labels, axis)
    return numpy.take_along_axis(logits, labels.astype(int), axis).squeeze(axis)


def cross_entropy(logits, labels, axis):
    return -labelled_scores(log_softmax(logits, axis), labels, axis)


def fully_connected(x, weight, bias=0, flatten=True):
    return (x.reshape(len(x), weight.shape[1]) if flatten else x) @ weight.T + bias


def batch_norm(x, gamma, beta, mean, variance, training, eps=1e-3, fix_gamma=False, use_global_stats=False, axis=1):
    x = numpy.moveaxis(x, axis, -1)
    if training and not use_global_stats and x.size:
        rows = x.reshape(-1, x.shape[-1])
        mean, variance = rows.mean(0), rows.var(0)
    return numpy.moveaxis((x - mean) / numpy.sqrt(variance + eps) * (1 if fix_gamma else gamma) + beta, -1, axis)


def _channels_first(x, layout):
    return numpy.moveaxis(x, -1, 1) if layout and layout.endswith("C") else x


def _in_layout(x, layout):
    return numpy.moveaxis(x, 1, -1) if layout and layout.endswith("C") else x


def _taps(padded, window, places, stride, dilate):
    """For each position within the window, what it sees at all the window's places."""
    for tap in itertools.product(*map(range, window)):
        index = [
            slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in zip(tap, places, stride, dilate, strict=True)
        ]
        yield tap, padded[(..., *index)]


def convolution(x, weight, bias=None, stride=1, dilate=1, pad=0, num_group=1, layout=None):
    x, weight = _channels_first(x, layout), _channels_first(weight, layout)
    (filters, channels, *window), count = weight.shape, x.ndim - 2
    stride, dilate, pad = (numpy.broadcast_to(setting, count) for setting in (stride, dilate, pad))
    padded = numpy.pad(x, [(0, 0), (0, 0), *zip(pad, pad, strict=True)])
    places = (padded.shape[2:] - dilate * (numpy.array(window) - 1) - 1) // stride + 1
    out = numpy.zeros((len(x), num_group, filters // num_group, places.prod()))
    for tap, seen in _taps(padded, window, places, stride, dilate):
        matrices = weight[(..., *tap)].reshape(num_group, filters // num_group, channels)
        out += matrices @ seen.reshape(len(x), num_group, channels, places.prod())
    out = out.reshape(len(x), filters, *places)
    return _in_layout(out if bias is None else out + bias.reshape(filters, *[1] * count), layout)


def pooling(
    x,
    kernel=None,
    stride=1,
    pad=0,
    pool_type="max",
    pooling_convention="valid",
    global_pool=False,
    count_include_pad=True,
    layout=None,
):
    x = _channels_first(x, layout)
    space = x.shape[2:]
    kernel, stride, pad = (numpy.broadcast_to(v, len(space)) for v in (space if global_pool else kernel, stride, pad))
    rounded = numpy.ceil if pooling_convention == "full" else numpy.floor
    places = rounded((space + 2 * pad - kernel) / stride).astype(int) + 1

    def windows(values, padding, beyond):
        values = numpy.pad(values, [(0, 0), (0, 0), *zip(pad, pad, strict=True)], constant_values=padding)
        values = numpy.pad(values, [(0, 0), (0, 0), *((0, step) for step in stride)], constant_values=beyond)
        return numpy.stack([seen for _, seen in _taps(values, kernel, places, stride, [1] * len(space))])

    if pool_type == "max":
        return _in_layout(windows(x, -numpy.inf, -numpy.inf).max(0), layout)
    counts = windows(numpy.ones((1, 1, *space)), count_include_pad, 0).sum(0) if pool_type == "avg" else 1
    return _in_layout(windows(x, 0, 0).sum(0) / counts, layout)
