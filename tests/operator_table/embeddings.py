"""Entries for embeddings and pooled bags, with their references."""

import numpy

from glueball import np, npx
from glueball.nd.ops.nn.embedding import embedding_bag
from operator_table.entry import ALL, Operand, Refusal, entry


def _bags(segments, groups):
    ends = [int(end) for end in (segments if groups is None or len(groups) == 0 else groups)]
    return [slice(start, stop) for start, stop in zip([0, *ends], ends, strict=False)]


def pooled(table, mode, idx, values, segments, groups):
    rows = table[numpy.asarray(idx, int)] * (1 if values is None else numpy.asarray(values)[:, None])
    bags = [rows[bag] for bag in _bags(segments, groups)]
    results = [getattr(bag, mode)(axis=0) if len(bag) else numpy.zeros(table.shape[1]) for bag in bags]
    return numpy.reshape(results, (len(segments), table.shape[1] * (len(bags) // len(segments) if bags else 1)))


def ksum(table, idx, values, segments, groups=None, average=False):
    return pooled(table, "mean" if average else "sum", idx, values, segments, groups)


def ksum_grad(shape, idx, values, segments, groups, grad, average=False):
    result, bags = numpy.zeros(shape), _bags(segments, groups)
    for cotangent, bag in zip(numpy.reshape(grad, (len(bags), shape[1])), bags, strict=True):
        for j in range(bag.start, bag.stop):
            result[int(idx[j])] += (
                cotangent * (1 if values is None else values[j]) / (bag.stop - bag.start if average else 1)
            )
    return result


IDS = Operand((7,), 0, 4, "int32")
SEGMENTS, GROUPS = [3, 3, 7], [1, 3, 3, 3, 7, 7]

ENTRIES = [
    entry(npx.embedding, lambda ids, table: table[ids], Operand((2, 3), 0, 4, "uint8"), (5, 3), dtypes=ALL, exact=True),
    entry(npx.ksum, ksum, (5, 75), IDS, call=lambda f, table, idx: f(table, idx, None, SEGMENTS)),
    entry(npx.ksum, ksum, (5, 19), IDS, (7,), call=lambda f, *arrays: f(*arrays, SEGMENTS, GROUPS, True)),
    entry(
        npx.ksum_grad,
        ksum_grad,
        IDS,
        (7,),
        (3, 6),
        call=lambda f, idx, values, grad: f((5, 3), idx, values, SEGMENTS, GROUPS, grad, True),
    ),
    entry(
        embedding_bag, pooled, (5, 3), IDS, (7,), call=lambda f, table, *rest: f(table, "max", *rest, SEGMENTS, GROUPS)
    ),
]


def _ksum(idx=(0, 1, 2), values=None, segments=(1, 3), groups=None):
    return npx.ksum(np.ones((3, 2)), idx, values, segments, groups)


REFUSALS = [
    Refusal(lambda: _ksum([0, 7, 9]), IndexError, "ksum: id 7 at position 1 is out of range; the table has 3 rows"),
    Refusal(lambda: _ksum([0, 1, -1]), IndexError, "id -1 at position 2 is out of range"),
    Refusal(lambda: _ksum(numpy.array([0, 1, 2**64 - 1], "uint64")), IndexError, "id 18446744073709551615 at"),
    Refusal(lambda: _ksum([0, 1.5, 2]), IndexError, "id 1.5 at position 1 is not a whole number"),
    Refusal(lambda: _ksum([0, 1, np.inf]), IndexError, "id inf at position 2 is not a whole number"),
    Refusal(lambda: _ksum([True, False, True]), TypeError, "idx must hold whole numbers, not bool"),
    Refusal(lambda: _ksum([[0, 1, 2]]), ValueError, r"idx must have one axis, but its shape is \(1, 3\)"),
    Refusal(lambda: _ksum(segments=[2, 1, 3]), ValueError, "offset 1 at position 1 of segments falls below 2"),
    Refusal(lambda: _ksum(segments=[-1, 3]), ValueError, "offset -1 at position 0 of segments falls below 0"),
    Refusal(lambda: _ksum(segments=[4, 3]), ValueError, "offset 4 at position 0 of segments lies beyond the 3 ids"),
    Refusal(lambda: _ksum(segments=[np.nan, 3]), ValueError, "offset nan at position 0 of segments is not a whole"),
    Refusal(lambda: _ksum(segments=[0, 2]), ValueError, "segments end with 2 at position 1, but there are 3 ids"),
    Refusal(lambda: _ksum(segments=[]), ValueError, "segments are empty, but there are 3 ids"),
    Refusal(lambda: _ksum(groups=[1, 2, 3]), ValueError, "3 groups cannot be shared equally among 2 segments"),
    Refusal(lambda: _ksum(groups=[1, 2, 2, 3]), ValueError, "offset 2 at position 1 of groups ends sample 0, which"),
    Refusal(lambda: _ksum(groups=[0, 1, 0, 3]), ValueError, "offset 0 at position 2 of groups falls below 1"),
    Refusal(lambda: _ksum([0, 1.00000001, 2]), IndexError, "id 1.00000001 at position 1 is not a whole number"),
    Refusal(lambda: _ksum(segments=[1.00000001, 3]), ValueError, "offset 1.00000001 at position 0 of segments is not"),
    Refusal(lambda: _ksum(segments=None), TypeError, "ksum: segments must be an array"),
    Refusal(lambda: _ksum(values=numpy.array([1, 2, 3j])), TypeError, "values must hold real numbers, not complex"),
    Refusal(lambda: _ksum(values=[1, 2]), ValueError, "got 2 values for 3 ids"),
    Refusal(lambda: npx.ksum(np.ones((3, 0)), [3], None, [1]), IndexError, "id 3 at position 0 is out of range"),
    Refusal(lambda: npx.ksum(np.ones(3), [0], None, [1]), ValueError, "table must have the axes"),
    Refusal(lambda: npx.ksum(np.ones((3, 2), int), [0], None, [1]), TypeError, "table must be floating point"),
    Refusal(lambda: npx.ksum_grad((3, 2), [3], None, [1], None, [[1, 2]]), IndexError, "ksum_grad: id 3 at position"),
    Refusal(lambda: npx.ksum_grad((3, 2), [0], None, [1], None, [[1]]), ValueError, r"result, \(1, 2\), not \(1, 1\)"),
    Refusal(lambda: npx.embedding([[0, 1], [7, 2]], np.ones((3, 2))), IndexError, r"id 7 at position \(1, 0\)"),
    Refusal(lambda: npx.embedding([-1], np.ones((3, 2))), IndexError, "embedding: id -1 at position 0"),
    Refusal(lambda: npx.embedding([0], np.ones((3, 2)), 3, 4), ValueError, "output_dim=4, but the weight has shape"),
    Refusal(lambda: npx.embedding([0], np.ones((3, 2)), dtype="float64"), TypeError, "but the weight is float32"),
]
