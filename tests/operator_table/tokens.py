"""Entries for rotary embeddings and packed tokens."""

import numpy

import transformer_reference
from glueball import np, npx
from operator_table.entry import ALL, Operand, Refusal, entry


def rotary(x, positions=None, **options):
    positions = numpy.arange(x.shape[-2]) if positions is None else positions
    if positions.ndim == 2:
        positions = numpy.expand_dims(positions, tuple(range(1, x.ndim - 2)))
    return transformer_reference.rotary(x, positions, **options)


def _with_frequencies(function, x, positions, frequencies):
    return function(x, positions, frequencies=frequencies, interleaved=True)


def _packed_rows(function, x, mask):
    return function(x, mask=mask).tokens if function is npx.pack_tokens else x[mask]


def _unpacked(function, x, lengths):
    return function(npx.pack_tokens(x, lengths)) if function is npx.unpack_tokens else function(x, lengths)


def _without_padding(x, lengths):
    return numpy.where((numpy.arange(x.shape[1]) < lengths[:, None])[..., None], x, numpy.zeros_like(x))


EXACT = {"dtypes": ALL, "exact": True}
ENTRIES = [
    entry(npx.rotary_embedding, rotary, (3, 6), options={"base": 30}),
    entry(npx.rotary_embedding, rotary, (2, 2, 3, 7), Operand((2, 3), 0, 9, "int64"), options={"width": 4}),
    entry(npx.rotary_embedding, rotary, (2, 3, 5), (3,), (2,), call=_with_frequencies, label="frequencies"),
    entry(npx.pack_tokens, numpy.compress, (3, 4, 2), Operand((3, 4), dtype="bool"), call=_packed_rows, **EXACT),
    entry(npx.unpack_tokens, _without_padding, (3, 4, 2), Operand((3,), 0, 4, "int32"), call=_unpacked, **EXACT),
]


def _rotate(*args, shape=(2, 3, 4), dtype="float32", **options):
    return lambda: npx.rotary_embedding(np.ones(shape, dtype), *args, **options)


def _pack(*args, shape=(2, 3, 4), **options):
    return lambda: npx.pack_tokens(np.ones(shape), *args, **options)


REFUSALS = [
    Refusal(_rotate(shape=(4,)), ValueError, r"rotary_embedding: .*tokens, features\), not shape \(4,\)"),
    Refusal(_rotate(dtype="int32"), TypeError, "rotary_embedding: the input must be floating point, not int32"),
    Refusal(_rotate(shape=(2, 3)), ValueError, "rotary_embedding: .*must be even, not 3"),
    Refusal(_rotate(width=6), ValueError, "rotary_embedding: cannot rotate 6 features"),
    Refusal(_rotate(base=-1), ValueError, "rotary_embedding: the base .*not -1"),
    Refusal(_rotate([[0, 1, 2]] * 3), ValueError, r"rotary_embedding: .*here \(2, 3\), not \(3, 3\)"),
    Refusal(_rotate(width=4, frequencies=[1]), ValueError, "rotary_embedding: .*one frequency for each pair"),
    Refusal(_pack(), TypeError, "pack_tokens: pass either valid_length or mask="),
    Refusal(_pack([1], shape=(1,)), ValueError, r"pack_tokens: .*its shape is \(1,\)"),
    Refusal(_pack([1, 4]), ValueError, "pack_tokens: length 4 is not a whole number from 0 to 3"),
    Refusal(_pack(numpy.ones((2, 3), bool)), TypeError, "pack_tokens: the lengths must be whole numbers, not bool"),
    Refusal(_pack(mask=numpy.ones((2, 3))), TypeError, "pack_tokens: the mask must be true for real tokens"),
    Refusal(_pack(mask=numpy.ones((1, 3), bool)), ValueError, r"pack_tokens: .*\(2, 3\), not \(1, 3\)"),
    Refusal(_pack(mask=numpy.full((2, 3), -9)), ValueError, "pack_tokens: .*holds -9"),
    Refusal(lambda: npx.unpack_tokens(np.ones((7, 2))), TypeError, "unpack_tokens: .*with_tokens"),
]
