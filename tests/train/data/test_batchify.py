"""Padding, stacking and the samplers that skip."""

import numpy
import pytest
from numpy.testing import assert_array_equal

import glueball as mx
from glueball import np
from glueball.gluon.data import DataLoader, FilterSampler, IntervalSampler
from glueball.gluon.data.batchify import Append, AsList, Group, Pad, Stack


def test_sentences_keep_their_large_whole_ids():
    samples = [([2**24 + 1, 2], 1, "a"), ([], 0, "b"), ([5, 6, 7], 1, "c")]
    ((tokens, labels, names),) = DataLoader(samples, 3, batchify_fn=Group(Pad(-1), Stack(), AsList()))
    assert_array_equal(tokens.asnumpy(), numpy.array([[2**24 + 1, 2, -1], [-1, -1, -1], [5, 6, 7]]), strict=True)
    assert (labels.tolist(), labels.dtype, names) == ([1, 0, 1], "int64", ["a", "b", "c"])


def test_pad_extends_every_axis_on_the_samples_device():
    samples = [np.ones((1, 3), device=mx.cpu(1)), np.full((2, 1), 2, device=mx.cpu(1))]
    batch = Pad(9, "float16", round_to=2)(samples)
    expected = numpy.float16([[[1, 1, 1, 9], [9, 9, 9, 9]], [[2, 9, 9, 9], [2, 9, 9, 9]]])
    assert_array_equal(batch.asnumpy(), expected, strict=True)
    assert batch.device == mx.cpu(1)
    with pytest.warns(UserWarning, match="padding with 0"):
        assert Pad()([[1.5], [1, 2]]).tolist() == [[1.5, 0], [1, 2]]


def test_stack_and_append():
    assert Stack()([[1, 2], [3, 4]]).tolist() == [[1, 2], [3, 4]]
    assert [x.tolist() for x in Stack()([([1, 2], 5), ([3, 4], 6)])] == [[[1, 2], [3, 4]], [5, 6]]
    assert [x.shape for x in Append(batch_axis=1)([[1, 2], numpy.ones(3)])] == [(2, 1), (3, 1)]
    assert [x.tolist() for x in Append(expand=False)([[1, 2], [3]])] == [[1, 2], [3]]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Pad(-1)([numpy.uint8([1])]), "uint8 cannot hold val=-1"),
        (lambda: Pad(0.5)([[1]]), "int64 cannot hold val=0.5"),
        (lambda: Pad(0)([[1], [[1]]]), "equally many axes"),
        (lambda: Pad(0)([["a"]]), "must hold numbers"),
        (lambda: Stack()([[1], [1, 2]]), r"shapes \(1,\) and \(2,\)"),
        (lambda: Group(Stack, Stack), r"such as Stack\(\)"),
        (lambda: Group(Stack())([(1, 2)]), "1 function.*2 field"),
        (lambda: DataLoader([1], 1, timeout=0), "timeout must be above 0"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (IntervalSampler(7, 3), [0, 3, 6, 1, 4, 2, 5]),
        (IntervalSampler(7, 3, rollover=False), [0, 3, 6]),
        (IntervalSampler(2, 5), [0, 1]),
        (FilterSampler(str.isupper, "aBCd"), [1, 2]),
    ],
)
def test_samplers(sampler, expected):
    assert (list(sampler), len(sampler)) == (expected, len(expected))
