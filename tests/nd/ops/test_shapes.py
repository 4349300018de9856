"""What the operator table cannot say about making and rearranging arrays."""

import numpy
import pytest
from numpy.testing import assert_array_equal

from glueball import autograd, gluon, np, npx


def test_broadcast_shapes():
    assert np.broadcast_shapes((2, 1), 3, ()) == (2, 3)
    assert np.broadcast_shapes() == ()


def test_unstack_gives_views_even_of_single_elements():
    x = np.zeros(2)
    np.unstack(x)[1][...] = 5
    assert x.tolist() == [0, 5]
    assert [part.tolist() for part in np.unstack([[1, 2], [3, 4]], axis=-1)] == [[1, 3], [2, 4]]


@pytest.mark.parametrize("make", [np.empty_like, np.zeros_like, np.ones_like])
def test_an_array_like_another_may_have_its_own_shape(make):
    x = np.ones((2, 3), "int8", device=npx.cpu(1))
    assert (make(x).shape, make(x).dtype, make(x).device) == (x.shape, x.dtype, x.device)
    assert make(x, shape=4).shape == (4,)


def test_copy_and_ndmin():
    x = np.ones(2)
    assert np.array(x, copy=None) is np.asarray(x, copy=False) is x
    for copy in (np.array(x), np.asarray(x, copy=True), x.reshape(1, 2).flatten("F")):
        copy[...] = 0
    assert x.tolist() == [1, 1]
    assert np.array([1, 2], ndmin=3).shape == (1, 1, 2)


def test_both_spellings_work():
    x, out = np.arange(4), np.zeros(1)
    assert np.reshape(x, newshape=(2, 2)).shape == np.reshape(x, shape=(2, 2)).shape == (2, 2)
    assert np.take(x, [5], 0, "wrap", out).tolist() == [1]
    assert np.take(x, [5], 0, out, "clip").tolist() == out.tolist() == [3]
    assert np.pad(x=x, pad_width={-1: (0, 1)}).tolist() == [0, 1, 2, 3, 0]


@pytest.mark.parametrize(
    "build",
    [
        lambda m: m.mgrid[0:2, 1:7:2],
        lambda m: m.mgrid[0:1:5j],
        lambda m: m.ogrid[0:2, 0:1:3j][1],
        lambda m: m.r_[1:4, 0, [7, 8]],
        lambda m: m.r_[0:1:3j, 2],
        lambda m: m.r_["1,2,0", [1, 2], [3, 4]],
        lambda m: m.r_["0,2", [1, 2], [3, 4]],
        lambda m: m.c_[[1, 2], [[3, 4], [5, 6]]],
        lambda m: m.linspace(0.1, 2**30, 7),
        lambda m: m.linspace(-3, 2, 4, dtype="int32"),
        lambda m: m.geomspace(1, 1000, 4, dtype="int64"),
        lambda m: m.logspace(-2, 30, 5),
        lambda m: m.vander([2, 3], 20),
        lambda m: m.pad(numpy.array([1, 2], "int8"), 1, "mean"),
        lambda m: m.pad(numpy.array([3, 9], "int8"), 3, "linear_ramp", end_values=-2),
        lambda m: m.take(numpy.arange(300), numpy.array([-1], "int8"), mode="wrap"),
        lambda m: m.tril([[1, numpy.nan], [numpy.inf, 2]]),
    ],
)
def test_values_are_numpy_s_with_floats_in_single_precision(build):
    expected = build(numpy)
    expected = expected.astype("float32") if expected.dtype.kind == "f" else expected
    assert_array_equal(build(np).asnumpy(), expected, strict=True)


def test_a_write_through_a_turned_view_reaches_the_base_and_the_tape():
    x, value = np.zeros((2, 2)), np.array([1, 2])
    value.attach_grad()
    with autograd.record():
        np.rot90(x)[0] = value
        loss = (x * np.array([[1, 2], [3, 4]])).sum()
    loss.backward()
    assert (x.tolist(), value.grad.tolist()) == ([[0, 1], [0, 2]], [2, 4])


def test_a_graph_checks_indices_on_every_call():
    class Chooser(gluon.HybridBlock):
        def forward(self, index):
            return np.choose(index, [10, 20])

    block = Chooser()
    block.hybridize()
    assert block(np.array([1, 0])).tolist() == [20, 10]
    with pytest.raises(ValueError, match="choose: index -1"):
        block(np.array([1, -1]))


def test_counts_whose_total_overflows_are_refused():
    with pytest.raises(ValueError, match=r"repeat: the counts add up to 1\.84e\+19"):
        np.repeat(np.ones(4), [2**62] * 4)
