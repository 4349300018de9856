"""The array's methods and attributes, against NumPy's."""

import numpy
import pytest
from numpy.testing import assert_array_equal

import glueball as mx
from glueball import autograd, np

HOST = numpy.array([[4.5, 0, 2.25], [1, 7, -3]])
READS = {
    "argsort": lambda x: x.argsort(0),
    "argpartition": lambda x: x.argpartition(1)[:, 1],
    "searchsorted": lambda x: x[0, 1:].searchsorted([0, 9], side="right"),
    "choose": lambda x: (x > 1).astype("int64").choose([x, -x]),
    "compress": lambda x: x.compress([True, False, True], axis=1),
    "conj": lambda x: (x + 1j).conj() + (x * 1j).conjugate(),
    "cumsum": lambda x: x.cumsum(),
    "cumprod": lambda x: x.cumprod(1),
    "diagonal": lambda x: x.diagonal(1),
    "trace": lambda x: x.trace(1),
    "nonzero": lambda x: x.nonzero()[1],
    "repeat": lambda x: x.repeat(2, axis=0),
    "round": lambda x: x.round(1),
    "take": lambda x: x.take([2, 0], axis=1),
    "mT": lambda x: x[None].mT,
    "parts": lambda x: x.real + x.imag + (x + 2j).real * (x + 2j).imag,
    "flat": lambda x: x.T.flat[1:4],
    "copy in any order": lambda x: x.T.copy("K"),
}
WRITES = {
    "sort": lambda x: x.sort(),
    "sort a view": lambda x: x.T[::-1].sort(axis=0),
    "partition": lambda x: x.partition(1),
    "fill": lambda x: x[:, 1].fill(5),
    "put": lambda x: x.put([0, 4], values=[8, 9]),
    "flat": lambda x: x.T.flat.__setitem__([1, 2], x[0, 0]),
    "whole flat": lambda x: setattr(x, "flat", range(6)),
}


class Calls(mx.gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.hybridize()

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("name", READS)
def test_method_that_reads(name):
    for function in (READS[name], Calls(READS[name])):
        assert_array_equal(function(np.asarray(HOST)).asnumpy(), READS[name](HOST), strict=True)


@pytest.mark.parametrize("name", WRITES)
def test_method_that_writes_in_place(name):
    expected = HOST.copy()
    WRITES[name](expected)
    for function in (WRITES[name], Calls(WRITES[name])):
        x = np.asarray(HOST)
        assert function(x) is None
        assert_array_equal(x, expected)


def test_sorting_in_place_keeps_the_gradient():
    x = np.array([3, 1, 2])
    x.attach_grad()
    with autograd.record():
        y = x * 1
        y.sort()
    y.backward(np.array([10, 20, 30]))
    assert x.grad.tolist() == [30, 10, 20]
    x.drop_grad()
    assert x.grad is None


def test_writes_that_would_be_lost_are_refused():
    z = np.array([1j])
    for part in (z.real, z.imag):
        with pytest.raises(ValueError, match="read-only"):
            part[0] = 2
    with pytest.raises(ValueError, match="one number"):
        np.zeros(2).fill([1, 2])
    with pytest.raises(AttributeError):
        z.flags.writeable = False


def test_layout_attributes():
    x = np.asarray(HOST)
    assert x.base is None
    assert x.T[1:].base is x
    for view in (lambda a: a, lambda a: a.T, lambda a: a[:, 1:], lambda a: a[:1], lambda a: a[:0], lambda a: a[::-1]):
        ours, theirs = view(x), view(HOST)
        assert (ours.flags.c_contiguous, ours.flags["F"]) == (theirs.flags.c_contiguous, theirs.flags["F"])
        assert (ours.tobytes(), list(map(float, ours.flat))) == (theirs.tobytes(), list(theirs.flat))
    assert (x.flags["WRITEABLE"], x.broadcast_to((2, 2, 3)).flags.writeable) == (True, False)


def test_mxnet_s_names():
    x = np.arange(2).as_in_context(mx.cpu(1))
    assert (x.context, x.stype, x.tile(2).tolist()) == (mx.cpu(1), "default", [0, 1, 0, 1])


def test_reshape_can_demand_or_forbid_a_copy():
    x = np.asarray(HOST)
    assert not np.shares_memory(x.reshape(6, copy=True), x)
    with pytest.raises(ValueError, match="no view"):
        x.T.reshape(6, copy=False)
