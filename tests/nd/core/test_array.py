"""The array's methods, conversions and devices."""

import copy
import math
import operator
import pickle

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, np

HOST = numpy.arange(1, 7, dtype="float32").reshape(2, 1, 3)


def test_attributes():
    x = np.array(HOST)
    for name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides"):
        assert getattr(x, name) == getattr(HOST, name)
    assert (len(x), x.device, x.ctx, x.grad) == (2, mx.cpu(), mx.cpu(), None)


@pytest.mark.parametrize(
    "call",
    [
        *[(name,) for name in ("sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "any", "all")],
        *[("sum", 2), ("copy",), ("flatten",), ("ravel",), ("squeeze",), ("swapaxes", 0, 2), ("clip", 2, 4)],
        *[("reshape", 3, -1), ("reshape", (6,)), ("transpose",), ("transpose", 1, 0, 2), ("transpose", (2, 0, 1))],
        *[("transpose", None), ("astype", "int8"), ("dot", HOST[0, 0])],
    ],
    ids=str,
)
def test_methods_agree_with_numpy(call):
    method = operator.methodcaller(*call)
    assert_allclose(method(np.array(HOST)).asnumpy(), method(HOST), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("data", "by_array", "by_asarray"),
    [
        (1, "float32", "int64"),
        ([1.5], "float32", "float32"),
        ([True], "bool", "bool"),
        (numpy.zeros(1), "float32", "float64"),
        (numpy.zeros(1, "uint16"), "uint16", "uint16"),
        (np.zeros(1, "float64"), "float64", "float64"),
    ],
    ids=str,
)
def test_default_dtypes(data, by_array, by_asarray):
    assert (np.array(data).dtype, np.asarray(data).dtype) == (by_array, by_asarray)


def test_an_integer_that_float32_rounds_is_refused():
    with pytest.raises(ValueError, match="16777217"):
        np.array([2**24 + 1])


def test_astype_and_order():
    x = np.zeros(2)
    assert x.astype("float32", copy=False) is x
    assert x.astype("float32") is not x
    with pytest.raises(NotImplementedError, match="order"):
        x.copy("F")


def test_python_numbers():
    assert (int(np.array([2.5])), float(np.array(2.5)), bool(np.zeros(1))) == (2, 2.5, False)
    assert operator.index(np.array(2, "uint8")) == 2
    assert np.array(HOST).item(1, 0, 2) == 6
    for convert, x in [(operator.index, np.array(2.0)), (operator.index, np.ones(1, "int32")), (float, np.ones(2))]:
        with pytest.raises(TypeError, match="shape"):
            convert(x)
    with pytest.raises(ValueError, match="any"):
        bool(np.ones(2))


def test_iteration():
    x = np.array(HOST)
    assert [row.tolist() for row in x] == HOST.tolist()
    assert (6 in x, 7 in x) == (True, False)
    for function in (iter, len):
        with pytest.raises(TypeError, match="0-d"):
            function(np.array(1))


def test_asnumpy_copies_and_the_array_protocol_is_read_only():
    x = np.zeros(2)
    x.asnumpy()[0] = 1
    view = numpy.asarray(x)
    x[1] = 2
    del x
    assert (view.tolist(), view.flags.writeable) == ([0, 2], False)


def test_host_arrays_mix_in_either_order():
    x = np.array(HOST)
    for result in (x - 2 * HOST, HOST - 2 * x, numpy.float32(-1) * x):
        assert_array_equal(result.asnumpy(), -HOST, strict=True)


def test_foreign_operands():
    with pytest.raises(TypeError, match="unsupported operand"):
        np.ones(1) + None
    with pytest.raises(TypeError, match="unhashable"):
        hash(np.ones(1))
    with pytest.raises(TypeError, match=r"np\.array"):
        np.ndarray((2,))


def test_text():
    assert str(np.array(HOST)) == str(HOST)
    assert repr(np.array([1, 2])) == "array([1., 2.])"
    assert repr(np.array([[1], [2]], "int8")) == "array([[1],\n       [2]], dtype=int8)"
    assert repr(np.zeros((0, 2), device=mx.cpu(1))) == "array([], shape=(0, 2), device=cpu(1))"
    assert f"{np.array(0.25):.1e} {np.array([1])}" == "2.5e-01 [1.]"
    with pytest.raises(TypeError, match="0-d"):
        format(np.ones(1), ".2f")


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("dtype", ["bool", "uint64", "float16", "float64"])
def test_clones_hold_the_values_alone(clone, dtype):
    x = np.array(HOST, dtype, mx.cpu(1)).T
    x.attach_grad()
    other = clone(x)
    x[...] = 0
    assert_array_equal(other.asnumpy(), HOST.T.astype(dtype), strict=True)
    assert (other.device, other.grad) == (mx.cpu(1), None)


@pytest.mark.parametrize("device", [mx.cpu(1), mx.cpu_pinned()], ids=str)
def test_moving_copies_and_is_differentiable(device):
    x = np.ones(2)
    x.attach_grad()
    assert x.to_device(mx.cpu()) is x
    with autograd.record():
        moved = x.as_in_ctx(device)
        y = moved * 2
    y.backward()
    x[...] = 5
    assert (moved.device, moved.tolist(), x.grad.device, x.grad.tolist()) == (device, [1, 1], mx.cpu(), [2, 2])
    with pytest.raises(ValueError, match="to_device"):
        x + moved
    with pytest.raises(ValueError, match="to_device"):
        x[...] = moved


def test_copyto():
    x, target = np.array([1.5, 2]), np.zeros(2, "int32", device=mx.cpu(1))
    assert x.copyto(target) is target
    assert (target.tolist(), x.copyto(mx.cpu(2)).device) == ([1, 2], mx.cpu(2))
    with pytest.raises(ValueError, match=r"\(2,\) and \(3,\)"):
        x.copyto(np.zeros(3))


def test_devices():
    assert mx.Device("cpu", 1) is mx.cpu(1) is pickle.loads(pickle.dumps(mx.cpu(1)))
    with mx.cpu(1):
        assert (np.ones(1).device, np.ones(1, ctx=mx.cpu(2)).device) == (mx.cpu(1), mx.cpu(2))
    assert mx.current_device() is mx.cpu()
    with pytest.raises(ValueError, match="'tpu'"):
        mx.Device("tpu")
    with pytest.raises(TypeError, match="both"):
        np.ones(1, device=mx.cpu(), ctx=mx.cpu(1))


def test_an_array_that_skipped_construction_is_an_error_not_a_crash():
    with pytest.raises(RuntimeError, match="has no values"):
        np.ndarray.__new__(np.ndarray).asnumpy()


def test_round_takes_a_single_number():
    assert (round(np.array(2.5)), round(np.array(1.257), 2)) == (2, 1.26)
    with pytest.raises(TypeError, match=r"shape \(2,\)"):
        round(np.ones(2))


@pytest.mark.parametrize("function", [math.floor, math.ceil, math.trunc])
def test_math_rounds_a_single_number_exactly(function):
    for value, dtype in [(2**62 + 1, "int64"), (2**64 - 1, "uint64"), (-2.5, "float32"), (2.5, "float16")]:
        result = function(np.array(value, dtype))
        assert (result, type(result)) == (function(value), int)
    with pytest.raises(TypeError, match=r"shape \(2,\)"):
        function(np.ones(2))
    with pytest.raises(TypeError, match="complex"):
        function(np.array(1j))


def test_two_numbers_too_large_for_any_dtype_are_not_compared():
    with pytest.raises(OverflowError, match="does not fit"):
        np.equal(2**70, 2**71)
