"""Other libraries' shuffles lose no rows."""

import random

import numpy
import pytest

from glueball import np

pytestmark = pytest.mark.filterwarnings("ignore:you are shuffling")
SOURCES = [random.Random, numpy.random.RandomState, numpy.random.default_rng]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[2:], lambda x: x.T], ids=["whole", "slice", "transposed"])
def test_shuffling_rows_is_refused_before_any_is_lost(source, part):
    x = np.arange(64).reshape(8, 8).copy()
    with pytest.raises(TypeError, match=r"use glueball\.np\.random\.shuffle"):
        source(0).shuffle(part(x))
    assert x.ravel().tolist() == list(range(64))


@pytest.mark.parametrize("source", SOURCES)
def test_a_vector_is_shuffled_as_a_list_is(source):
    x, expected = np.arange(8), list(range(8))
    source(0).shuffle(x)
    source(0).shuffle(expected)
    assert x.tolist() == expected


def test_a_row_may_be_copied_beside_a_shuffle():
    x = np.arange(4).reshape(2, 2)
    np.random.shuffle(x)
    x[0] = x[1]
    assert x[0].tolist() == x[1].tolist()
