"""NumPy's own functions, called on Glueball's arrays."""

import io
import operator

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, np

HOST = numpy.array([[1.0, 5, 2], [4, 3, 6]])
CALLS = {
    "ufunc": numpy.sin,
    "host first": lambda x: HOST * x - HOST[0] / x + HOST**x,
    "matmul": lambda x: HOST.T @ x,
    "scalar first": lambda x: numpy.float64(2) * x,
    "reduce": numpy.add.reduce,
    "reduce with options": lambda x: numpy.maximum.reduce(x, 1, keepdims=True),
    "accumulate": numpy.multiply.accumulate,
    "outer": lambda x: numpy.subtract.outer(HOST[0], x),
    "nested": lambda x: numpy.concatenate([x, HOST], axis=1),
    "defaults": lambda x: numpy.stack((x, x), 1, casting="same_kind"),
    "positional options": lambda x: numpy.var(x, 1, None, None, 1, True),
    "where": lambda x: numpy.where(x > 2.5, x, 0),
    "clip": lambda x: numpy.clip(x, 1.5, 4.5),
    "sort": lambda x: numpy.sort(x, None),
    "linalg": lambda x: numpy.linalg.inv(x[:, :2]),
    "fft": lambda x: abs(numpy.fft.fft(x)),
}


def variable():
    x = np.asarray(HOST)
    x.attach_grad()
    return x


@pytest.mark.parametrize("name", CALLS)
def test_numpy_s_function_gives_an_array_with_a_gradient(name):
    function, x, direction = CALLS[name], variable(), numpy.cos(HOST)
    with autograd.record():
        y = function(x)
    y.backward()
    assert isinstance(y, np.ndarray)
    assert_allclose(y, function(HOST))
    derivative = (function(HOST + 1e-6 * direction) - function(HOST - 1e-6 * direction)).sum() / 2e-6
    assert_allclose((x.grad.asnumpy() * direction).sum(), derivative, rtol=1e-5)


def test_numpy_s_functions_stay_inside_a_graph():
    class Block(mx.gluon.HybridBlock):
        def forward(self, x):
            return numpy.sum(numpy.exp(HOST - x), axis=0) * numpy.shape(x)[0]

    block = Block()
    block.hybridize()
    assert block(np.asarray(HOST)).tolist() == [4, 4, 4]


def test_numpy_s_scalars_stay_weak():
    x = np.array([0.1])
    assert (numpy.float64(2) * x).dtype == "float32"
    assert operator.eq(numpy.float64(0.1), x).tolist() == [True]


def test_at_and_out_write_into_arrays():
    x = np.zeros(3)
    numpy.add.at(x, [0, 0, 2], 2)
    numpy.subtract.at(x, [2, 2], [1, 2])
    numpy.maximum.at(x, [1, 1], [7, 5])
    assert x.tolist() == [4, 7, -1]
    assert numpy.add(HOST[0], 1, out=x) is x
    assert numpy.negative(x, out=x, where=[True, False, False]) is x
    assert x.tolist() == [-2, 6, 3]


@pytest.mark.parametrize("ufunc", [numpy.add, numpy.subtract])
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
@pytest.mark.parametrize("terms", [numpy.array([20, 3], "uint8"), numpy.array([True, True]), 2, 0.5])
@pytest.mark.parametrize("key", [[0, 0], slice(2)])
def test_at_with_terms_of_another_dtype(ufunc, dtype, terms, key):
    expected = numpy.array([30, 40], dtype)
    x = np.asarray(expected)
    ufunc.at(expected, key, terms)
    ufunc.at(x, key, terms)
    assert_array_equal(x.asnumpy(), expected, strict=True)


def test_host_arrays_can_be_written():
    host = alias = HOST.copy()
    host += np.ones(3)
    assert host is alias
    assert numpy.multiply(np.full(3, 2), host, out=host) is alias
    assert_array_equal(host, 2 * (HOST + 1))
    assert numpy.sum(np.ones((2, 3)), 0, None, host[0]).tolist() == host[0].tolist() == [2, 2, 2]
    numpy.copyto(host, np.zeros(3))
    assert not host.any()


def test_what_glueball_lacks_runs_in_numpy():
    x = np.asarray(HOST)
    assert_array_equal(numpy.add.reduceat(x, [0, 2], axis=1), [[6, 2], [7, 6]])
    assert numpy.add.reduce(x, None, initial=100) == 121
    assert numpy.lib.scimath.sqrt(-x)[0, 0] == 1j
    assert numpy.where(x[0] > 2, numpy.array("a"), numpy.array("b")).tolist() == ["b", "a", "b"]
    assert not numpy.lib.stride_tricks.sliding_window_view(x, 2, 1).flags.writeable


@pytest.mark.parametrize(
    "cut",
    [
        lambda x, host: numpy.add.reduceat(x, [0]),
        lambda x, host: numpy.lib.scimath.sqrt(x),
        lambda x, host: numpy.copyto(host, x),
        lambda x, host: operator.iadd(host, x),
    ],
)
def test_cutting_the_tape_is_an_error(cut):
    x, host = variable(), HOST.copy()
    with autograd.record():
        with pytest.raises(TypeError, match="no gradient can follow"):
            cut(x, host)
        assert_array_equal(host, HOST)
        cut(x.detach(), host)


def test_comparing_and_saving_work_while_recording():
    x, file = variable(), io.BytesIO()
    with autograd.record():
        assert numpy.array_equal(x, HOST) is numpy.allclose(HOST, x) is True
        numpy.save(file, x)
        for name in ("allclose", "array_equal", "equal", "almost_equal", "array_almost_equal"):
            check = getattr(numpy.testing, f"assert_{name}")
            check(x, HOST)
            with pytest.raises(AssertionError):
                check(HOST, x + 1)
    assert_array_equal(numpy.load(io.BytesIO(file.getvalue())), HOST, strict=True)


def test_other_array_types_get_their_turn():
    class Other:
        def __array_ufunc__(self, *args, **kwargs):
            return "other"

        __array_function__ = __array_ufunc__

    assert numpy.add(np.ones(1), Other()) == numpy.concatenate([np.ones(1), Other()]) == "other"
