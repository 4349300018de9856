"""Entries for attention."""

import numpy

from glueball import np, npx
from glueball.blocks.layers.padding import cleaned, spoiled
from glueball.nd.ops.nn.attention import attention_in_ranges
from glueball.nd.ops.nn.key_value_cache import KeyValueCache, extended
from operator_table.entry import Operand, Refusal, entry

attention = npx.scaled_dot_product_attention
QUERY, KEY, VALUE = Operand((2, 4, 3, 2), -1, 1), Operand((2, 2, 4, 2), -1, 1), Operand((2, 2, 4, 3), -1, 1)


def in_ranges(query, key, value, starts, stops, mask, bias, scale, rate):
    key, value = (numpy.repeat(x, query.shape[1] // x.shape[1], 1) for x in (key, value))
    places = numpy.arange(key.shape[2])
    weights = numpy.exp(query @ key.mT * (scale or query.shape[3] ** -0.5) + (0 if bias is None else bias))
    weights = weights * (places >= starts[:, None, :, None]) * (places < stops[:, None, :, None])
    weights = weights if mask is None else weights * mask
    return weights / numpy.maximum(weights.sum(-1, keepdims=True), 1e-300) @ value


def reference(query, key, value, mask=None, causal=False, bias=None, window=99, valid_length=(99,), scale=None):
    own = numpy.arange(-query.shape[2], 0)[None] + key.shape[2]
    stops = numpy.minimum(own + (1 if causal else window), numpy.asarray(valid_length)[:, None])
    return in_ranges(query, key, value, own - window + 1, stops, mask, bias, scale, 0)


def with_operand(name, operand, **options):
    def call(f, query, key, value, other):
        return f(query, key, value, **{name: other}, **options)

    return entry(attention, reference, QUERY, KEY, VALUE, operand, call=call, label=name)


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def refused(error, message, query=(1, 2, 3, 4), key=(1, 2, 5, 4), value=(1, 2, 5, 4), **options):
    return Refusal(lambda: attention(ones(*query), ones(*key), ones(*value), **options), error, message)


ENTRIES = [
    entry(attention, reference, QUERY, KEY, VALUE, options={"causal": True, "scale": 0.5}),
    with_operand("mask", Operand((3, 4), 0, 1, "bool"), window=2),
    with_operand("bias", Operand((4, 1, 4), -1, 1)),
    with_operand("valid_length", Operand((2,), 0, 5, "int32"), causal=True, window=2),
    entry(attention, None, QUERY, KEY, VALUE, options={"dropout": 0.4}, training=True),
    entry(
        attention_in_ranges,
        in_ranges,
        QUERY,
        KEY,
        VALUE,
        Operand((2, 3), -1, 2, "int64"),
        Operand((1, 3), 1, 5, "int64"),
        call=lambda f, *operands: f(*operands, None, None, None, 0.0).copy(),
    ),
]

REFUSALS = [
    refused(ValueError, r"the axes \(batch, heads, tokens, width\)", query=(2, 3, 4)),
    refused(ValueError, "one batch size", query=(2, 2, 3, 4)),
    refused(ValueError, "one length", value=(1, 2, 6, 4)),
    refused(ValueError, "one width", key=(1, 2, 5, 3)),
    refused(ValueError, "a multiple of the keys' heads", query=(1, 3, 3, 4)),
    refused(TypeError, "not float32.*`bias=`", mask=numpy.zeros((3, 5), "float32")),
    refused(ValueError, "holds -9; pass an additive one as bias=", mask=numpy.full((3, 5), -9)),
    refused(ValueError, r"mask must broadcast to .*\(1, 2, 3, 5\).*\(5, 3\)", mask=numpy.ones((5, 3), bool)),
    refused(TypeError, "cannot be boolean", bias=numpy.ones((3, 5), bool)),
    refused(TypeError, "the bias is int32", bias=numpy.ones((3, 5), "int32")),
    refused(ValueError, "bias must broadcast", bias=numpy.ones((2, 2, 3, 5), "float32")),
    refused(ValueError, "window must be .* at least 1, not 0", window=0),
    refused(TypeError, "causal must be True or False", causal="yes"),
    refused(ValueError, r"lengths of shape \(1,\)", valid_length=[1, 2]),
    refused(ValueError, "dropout must be from 0 to 1", dropout=1.5),
    refused(ValueError, "scale must be .* finite", scale=numpy.nan),
    Refusal(lambda: attention(*[ones(1, 1, 2, 2, dtype="int32")] * 3), TypeError, "must be floating point"),
    Refusal(lambda: attention(ones(1, 1, 2, 2, dtype="float64"), *[ones(1, 1, 2, 2)] * 2), TypeError, "is float64"),
    Refusal(
        lambda: attention_in_ranges(*[ones(1, 1, 2, 2)] * 3, ones(2), None, None, None, None, 0.0),
        ValueError,
        "starts must be int64",
    ),
]


def cache_step(keys, values, new):
    cache = KeyValueCache(keys, values, np.array(2, "int64", device=keys.device))
    return tuple(extended(cache, new, -new).reorder([1, 0, 1]))[:2]


def by_concatenating(keys, values, new):
    def stepped(old, added):
        return numpy.concatenate([old[:, :, :2], added, numpy.zeros_like(old[:, :, 2 + added.shape[2] :])], 2)

    return stepped(keys, new)[[1, 0, 1]], stepped(values, -new)[[1, 0, 1]]


ENTRIES += [entry(cache_step, by_concatenating, (2, 2, 5, 3), (2, 2, 5, 3), (2, 2, 2, 3), exact=True)]


def without_flagged(x, is_bad):
    return cleaned(spoiled(x, is_bad))[0]


FLAGS = Operand((3, 2, 1), 0, 1, "bool")
ENTRIES += [entry(without_flagged, lambda x, is_bad: numpy.where(is_bad, 0, x), (3, 2, 8), FLAGS, exact=True)]
