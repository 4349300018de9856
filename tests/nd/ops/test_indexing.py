"""Basic indexing reads, writes and differentiates as NumPy's does."""

import math
import random

import numpy
import pytest
from numpy.testing import assert_array_equal

from glueball import autograd, np
from helpers import seeds
from programs import random_index

pytestmark = pytest.mark.usefixtures("device")


def counting(*shape):
    return numpy.arange(math.prod(shape), dtype="float32").reshape(shape)


def check_index(seed):
    rng = random.Random(seed)
    host = counting(*(rng.choice([0, 1, 2, 3, 4, 5, 5]) for _ in range(rng.randint(0, 4))))
    key, x = random_index(rng, host.shape), np.array(host)
    wanted = host[key]
    assert_array_equal(x[key].asnumpy(), wanted, strict=True)
    assert numpy.shares_memory(x[key]._footprint(), x._footprint()) == numpy.shares_memory(wanted, host)

    shape = [rng.choice([n, n, 1]) for n in wanted.shape[rng.randint(0, wanted.ndim) :]]
    value, written = numpy.array(-1 - counting(*shape)), host.copy()
    x[key] = written[key] = value
    assert_array_equal(x.asnumpy(), written, strict=True)

    x, v, cotangent = np.array(host), np.array(value), numpy.array(host + 1)
    x.attach_grad()
    v.attach_grad()
    with autograd.record():
        part, y = x[key], x.copy()
        y[key] = v
    assert_array_equal(part.asnumpy(), wanted, strict=True)
    assert_array_equal(y.asnumpy(), written, strict=True)
    part.backward(cotangent[key])
    picked = numpy.zeros_like(cotangent)
    picked[key] = cotangent[key]
    assert_array_equal(x.grad.asnumpy(), picked, strict=True)
    y.backward(cotangent)
    assert_array_equal(x.grad.asnumpy(), cotangent - picked)
    assert_array_equal(v.grad.asnumpy().ravel(), [cotangent[written == number].sum() for number in value.flat])


def test_random_indices():
    for seed in seeds(0, 600, on_gpu=100):
        check_index(seed)


@pytest.mark.parametrize(
    "one", [numpy.int16(1), numpy.uint64(1), numpy.array(1), np.array(1, "int32"), np.array(1.0)], ids=repr
)
def test_other_kinds_of_integer(one):
    assert np.array(counting(3, 2))[one].tolist() == [2, 3]


def test_an_array_as_a_bound_is_read_once():
    x, start = np.zeros(4), np.array(1, "int64")
    view = x[start:]
    start += 2
    v = np.ones(3)
    v.attach_grad()
    with autograd.record():
        view[...] = v
    x.backward(np.arange(4))
    assert v.grad.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (3, "index 3 is out of range for axis 0"),
        ((0, -3), "index -3 is out of range for axis 1"),
        (2**70, "out of range"),
        ((0, 0, 0), r"too many for an array of shape \(3, 2\)"),
        ((..., ...), "one ellipsis"),
        (1.0, "not an index"),
        ("a", "not an index"),
        (np.array(0.5), "whole number"),
    ],
    ids=str,
)
def test_bad_indices(key, message):
    x = np.zeros((3, 2))
    with pytest.raises(IndexError, match=message):
        x[key]
    with pytest.raises(IndexError, match=message):
        x[key] = 1


def test_a_step_of_zero_is_refused():
    with pytest.raises(ValueError, match="zero"):
        np.zeros(3)[::0]


def test_huge_bounds_and_steps_are_clipped():
    x = np.arange(4)
    assert x[-(2**70) : 2**70].tolist() == [0, 1, 2, 3]
    assert x[:: -(2**70)].tolist() == [3]


def test_one_element_is_a_copy_without_axes():
    x = np.arange(3)
    element = x[1]
    x[1] = 9
    assert (type(element), element.shape, element.item()) == (np.ndarray, (), 1)


def test_elements_swap():
    a = np.arange(2)
    a[0], a[1] = a[1], a[0]
    assert a.tolist() == [1, 0]


def test_a_value_may_have_extra_leading_axes_of_length_one():
    x = np.zeros((2, 2))
    x[0] = np.ones((1, 1, 2))
    x[1, 1] = [[5]]
    assert x.tolist() == [[1, 1], [0, 5]]


@pytest.mark.parametrize("shape", [(3,), (2, 2)])
def test_a_value_must_broadcast(shape):
    with pytest.raises(ValueError, match=r"into shape \(2,\)"):
        np.zeros((2, 2))[0] = np.ones(shape)


@pytest.mark.parametrize("value", [-2.7, [-2.7], numpy.array(-2.7), np.array(-2.7)], ids=repr)
def test_values_are_cast(value, device):
    x = np.zeros(2, "int32")
    x[:1] = value.to_device(device) if isinstance(value, np.ndarray) else value
    assert_array_equal(x.asnumpy(), numpy.array([-2, 0], "int32"), strict=True)


def test_wide_values_are_written_exactly():
    whole, real = np.zeros(1, "int64"), np.zeros(1, "float64")
    whole[0], real[0] = 2**62 + 1, 0.1
    assert (whole.item(), real.item()) == (2**62 + 1, 0.1)


def test_a_number_that_does_not_fit_is_refused():
    with pytest.raises(OverflowError, match="300"):
        np.zeros(2, "uint8")[0] = 300
