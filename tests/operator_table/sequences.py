"""Entries for `npx`'s operators on positions and padded sequences, with references written as loops."""

import numpy

from glueball import np, npx
from operator_table.entry import Operand, Refusal, entry

SOME = ("float64", "float32", "float16", "int8", "uint64", "bool")
WIDE = ("float64", "float32")


def ids(shape, low, high, dtype="int32"):
    return Operand(shape, low, high, dtype)


def batch_dot(a, b, transpose_a=False, transpose_b=False):
    return numpy.einsum(f"...{'ki' if transpose_a else 'ik'},...{'jk' if transpose_b else 'kj'}->...ij", a, b)


def pick(data, index, axis=-1, mode="raise", keepdims=False):
    slices = numpy.moveaxis(data, axis, -1)
    index, result = index.reshape(slices.shape[:-1]), numpy.empty(slices.shape[:-1], data.dtype)
    for place in numpy.ndindex(result.shape):
        result[place] = slices[place].take(index[place], mode=mode)
    return numpy.expand_dims(result, axis) if keepdims else result


def one_hot(data, depth, on_value=1, off_value=0, dtype="float32"):
    rows = [[on_value if i == position else off_value for position in range(depth)] for i in data.flat]
    return numpy.array(rows, dtype).reshape(*data.shape, depth)


def _sequences(data, lengths, axis):
    """Views of each sequence's own steps and of its padding."""
    rows = data.swapaxes(0, 1 - axis)
    lengths = [rows.shape[1]] * len(rows) if lengths is None else lengths
    return [(row[:length], row[length:]) for row, length in zip(rows, lengths, strict=True)]


def sequence_mask(data, lengths=None, use_sequence_length=False, value=0, axis=0):
    result = data.copy()
    for _, padding in _sequences(result, lengths, axis):
        padding[...] = value
    return result


def sequence_last(data, lengths=None, use_sequence_length=False, axis=0):
    return numpy.array([steps[-1] for steps, _ in _sequences(data, lengths, axis)])


def sequence_reverse(data, lengths=None, use_sequence_length=False, axis=0):
    result = data.copy()
    for steps, _ in _sequences(result, lengths, axis):
        steps[...] = steps[::-1].copy()
    return result


def topk(data, axis=-1, k=1, ret_typ="indices", is_ascend=False, dtype="int64"):
    slices = numpy.moveaxis(data, axis, -1)
    positions, mask = numpy.empty((*slices.shape[:-1], k), int), numpy.zeros_like(slices)
    for place in numpy.ndindex(slices.shape[:-1]):
        positions[place] = sorted(range(slices.shape[-1]), key=slices[place].item, reverse=not is_ascend)[:k]
        mask[place][positions[place]] = 1
    values, indices, mask = (
        numpy.moveaxis(x, -1, axis)
        for x in (numpy.take_along_axis(slices, positions, -1), positions.astype(dtype), mask)
    )
    return {"indices": indices, "value": values, "both": [values, indices], "mask": mask}[ret_typ]


def index_add(a, ind, val):
    result = a.copy()
    numpy.add.at(result, tuple(numpy.atleast_2d(ind)), val)
    return result


def index_update(a, ind, val):
    result = a.copy()
    result[tuple(numpy.atleast_2d(ind))] = val
    return result


def scatter_nd(data, indices, shape):
    return index_update(numpy.zeros(shape, data.dtype), indices, data)


def masked_softmax(data, mask, axis=-1, temperature=1):
    weights = numpy.exp(data / temperature) * mask
    return weights / numpy.maximum(weights.sum(axis, keepdims=True), 1e-300)


def up_to_length(data, length, use_length, axis, temperature=1):
    """For the middle one of three axes."""
    return masked_softmax(data, numpy.arange(data.shape[1])[:, None] < length[:, None], axis, temperature)


def probabilities(function, reference, *operands, **options):
    """For a logarithm of softmax, whose minus infinities would spoil finite differences."""

    def call(f, data, other):
        if f is reference:
            return f(data, other, **options)
        return np.exp(f(data, **{"length" if "use_length" in options else "mask": other}, **options))

    return entry(function, reference, *operands, call=call, label="exp", dtypes=WIDE)


def moving(function, reference, *operands, **options):
    """An entry for a function that only moves elements."""
    return entry(function, reference, *operands, options=options, dtypes=SOME, exact=True)


def padded(function, reference, least, **options):
    return [
        moving(function, reference, (4, 3, 2), ids((3,), least, 4), use_sequence_length=True, **options),
        moving(function, reference, (5, 3), ids((5,), least, 3, "uint8"), use_sequence_length=True, axis=1, **options),
        moving(function, reference, (2, 3, 2), axis=1),
    ]


ENTRIES = [
    entry(npx.batch_dot, batch_dot, (2, 3, 4), (2, 4, 5)),
    entry(npx.batch_dot, batch_dot, (2, 2, 4, 3), (2, 2, 4, 5), options={"transpose_a": True}, dtypes=WIDE),
    entry(npx.batch_dot, batch_dot, (2, 3, 4), (2, 5, 4), options={"transpose_b": True}, dtypes=WIDE),
    moving(npx.pick, pick, (3, 4), ids((3,), -2, 6), mode="clip"),
    moving(npx.pick, pick, (3, 4), ids((3,), -4, 3)),
    moving(npx.pick, pick, (2, 3, 4), ids((2, 1, 4), -7, 7), axis=1, mode="wrap", keepdims=True),
    moving(npx.pick, pick, (3, 2), ids((2,), 0, 2), axis=0, mode="raise"),
    entry(npx.one_hot, one_hot, ids((2, 5), -1, 4), options={"depth": 5}, dtypes=("int32",), exact=True),
    entry(
        npx.one_hot,
        one_hot,
        Operand((7,), 0, 2),
        options={"depth": 300, "on_value": 5, "off_value": -1, "dtype": "int8"},
        dtypes=("uint8", "bool", "int64"),
    ),
    entry(npx.topk, topk, (3, 5), options={"k": 2}, dtypes=("int8", "uint64", "bool"), exact=True),
    moving(npx.topk, topk, (4, 3), axis=0, k=3, ret_typ="value"),
    moving(npx.topk, topk, (2, 6), k=4, ret_typ="both", is_ascend=True, dtype="int32"),
    moving(npx.topk, topk, (2, 4, 2), axis=1, k=2, ret_typ="mask"),
    moving(npx.gather_nd, lambda data, indices: data[tuple(indices)], (3, 3, 2), ids((2, 2, 4), -3, 2)),
    moving(npx.scatter_nd, scatter_nd, (7,), ids((2, 7), 0, 1), shape=(2, 3)),
    moving(npx.index_update, index_update, (3, 3, 2), ids((2, 6), -3, 2), (6, 2)),
    moving(npx.index_update, index_update, (3, 2), ids((2,), 0, 2), (2,)),
    entry(npx.index_add, index_add, (3, 2, 2), ids((2, 7), 0, 1), (7, 1), dtypes=(*WIDE, "int32")),
    entry(npx.nonzero, numpy.argwhere, (3, 4), dtypes=("int8", "bool")),
    entry(npx.masked_softmax, masked_softmax, (2, 9, 2), ids((9, 2), 0, 1, "bool")),
    entry(npx.masked_softmax, masked_softmax, (4, 3), ids((4, 1), 0, 1), options={"axis": 0, "temperature": 2}),
    entry(npx.softmax, up_to_length, (3, 4, 2), ids((3, 2), 0, 4), options={"use_length": True, "axis": 1}),
    probabilities(npx.masked_log_softmax, masked_softmax, (9, 2), ids((9, 2), 0, 1, "bool")),
    probabilities(npx.log_softmax, up_to_length, (3, 4, 2), ids((3, 2), 0, 4), use_length=True, axis=1, temperature=2),
    *padded(npx.sequence_mask, sequence_mask, 0, value=1),
    *padded(npx.sequence_last, sequence_last, 1),
    *padded(npx.sequence_reverse, sequence_reverse, 0),
]

REFUSALS = [
    Refusal(lambda: npx.batch_dot(np.ones((2, 3)), np.ones((3, 2))), ValueError, "at least 3; for other shapes use"),
    Refusal(lambda: npx.batch_dot(np.ones((1, 2, 3)), np.ones((1, 3, 2)), True), ValueError, "transposed and .* meet"),
    Refusal(lambda: npx.batch_dot(np.ones((2, 1, 1)), np.ones((3, 1, 1))), ValueError, r"batch_dot of \(2, 1, 1\)"),
    Refusal(lambda: npx.pick(np.ones((3, 2)), [0]), ValueError, r"pick: .* index of shape \(3,\), not \(1,\)"),
    Refusal(lambda: npx.pick(np.ones((1, 2)), [2], mode="raise"), IndexError, "index 2"),
    Refusal(lambda: npx.pick(np.ones((1, 2)), [0.5]), IndexError, "0.5"),
    Refusal(lambda: npx.one_hot([1.5], 3), IndexError, "one_hot: id 1.5 is not a whole number"),
    Refusal(lambda: npx.one_hot([1]), TypeError, "one_hot: depth must be an integer, not None"),
    Refusal(lambda: npx.topk(np.ones(2), k=3), ValueError, "topk: k is 3, but .* only 2 elements"),
    Refusal(lambda: npx.topk(np.ones(2), ret_typ="values"), ValueError, "topk: ret_typ must be"),
    Refusal(lambda: npx.topk(np.ones(300), dtype="uint8"), ValueError, "uint8 cannot hold every position up to 299"),
    Refusal(lambda: npx.gather_nd(np.ones(2), [[0], [0]]), ValueError, "gather_nd: the indices need a row for each"),
    Refusal(lambda: npx.gather_nd(np.ones(2), [[5]]), IndexError, "index 5"),
    Refusal(lambda: npx.index_add(np.ones(2), [6], 1), IndexError, "index 6"),
    Refusal(lambda: npx.softmax(np.ones(2), 0), TypeError, "softmax: got 0 as the lengths; .* axis=0"),
    Refusal(lambda: npx.softmax(np.ones((2, 2)), [1, 1]), ValueError, "softmax: pass both the lengths and use_length"),
    Refusal(lambda: npx.softmax(np.ones(2), dtype="int32"), TypeError, "the dtype must be floating point"),
    Refusal(lambda: npx.masked_softmax(np.ones(2), np.ones(3)), ValueError, r"masked_softmax: a mask of shape \(3,\)"),
    Refusal(lambda: npx.sequence_mask(np.ones((3, 2)), [1, 2]), ValueError, "lengths and use_sequence_length=True"),
    Refusal(lambda: npx.sequence_mask(np.ones((3, 2)), [1], True), ValueError, r"lengths of shape \(2,\), not"),
    Refusal(lambda: npx.sequence_mask(np.ones((3, 2, 2)), axis=2), ValueError, "sequence_mask: .* and axis 2"),
    Refusal(lambda: npx.sequence_last(np.ones((3, 2)), [1, 0], True), ValueError, "length 0 is not .* from 1 to 3"),
    Refusal(lambda: npx.sequence_last(np.ones((0, 2))), ValueError, "sequence_last: .* has no steps"),
    Refusal(lambda: npx.sequence_reverse(np.ones((3, 2)), [4, 0], True), ValueError, "length 4 is not .* 0 to 3"),
]
