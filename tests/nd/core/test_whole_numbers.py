"""Whole numbers reach an array and an operator as they are, or there is an error that says how to keep them."""

import operator

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from exportable import session_for
from glueball import autograd, gluon, np, npx
from helpers import Counted, variable

ODD = 2**24 + 1
TIMES = [1_700_000_001, 1_700_000_031]
MAKERS = {
    "number": lambda n, **kw: np.array(n, **kw),
    "list": lambda n, **kw: np.array([[1], [n]], **kw),
    "beside a float": lambda n, **kw: np.array([float("nan"), 0.5, n], **kw),
    "asarray beside a float": lambda n, **kw: np.asarray([0.5, n], **kw),
    "NumPy's scalars": lambda n, **kw: np.array([numpy.int64(n)], **kw),
    "arrays": lambda n, **kw: np.array([np.asarray(1), np.asarray(n)], **kw),
    "range": lambda n, **kw: np.array(range(n, n + 1), **kw),
    "full": lambda n, **kw: np.full(2, n, **kw),
    "full_like": lambda n, **kw: np.full_like(np.ones(2), n, **kw),
    "arange": lambda n, **kw: np.arange(n, n + 1, **kw),
    "linspace": lambda n, **kw: np.linspace(0, n, 2, **kw),
    "fromiter": lambda n, **kw: np.fromiter(iter([1, n]), **kw),
    "loadtxt": lambda n, **kw: np.loadtxt(["1", str(n)], **kw),
    "genfromtxt": lambda n, **kw: np.genfromtxt([f",{n}"], delimiter=",", **kw),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_an_integer_that_float32_cannot_hold_needs_a_dtype(make, device):
    for number in (ODD, -ODD, 20240101, 2**53 - 1):
        with pytest.raises(ValueError, match=f"float32 cannot hold {number}.*dtype="):
            make(number)
        assert make(number, dtype="float64").ravel()[-1].item() == number
        assert make(number, dtype="float32").ravel()[-1].item() == numpy.float32(number)
    for number in (2**24, ODD + 1, -(2**40)):
        assert (make(number).dtype, make(number).ravel()[-1].item()) == ("float32", number)


@pytest.mark.parametrize("number", [2**53 + 1, 2**63 - 1, 2**64 - 1, 2**70 + 1])
def test_integers_beyond_float64_are_seen_too(number):
    for data in ([1, number], [1e30, number], [1j, number]):
        with pytest.raises(ValueError, match=f"cannot hold {number}"):
            np.array(data if number < 2**64 else [x.real for x in data])


def test_arrays_in_a_list_are_checked_while_recording():
    with autograd.record(), pytest.raises(ValueError, match=f"cannot hold {ODD}"):
        np.array([variable(1.0), np.asarray(ODD)])


@pytest.mark.parametrize(
    "make",
    [
        lambda **kw: np.array(numpy.array([[TIMES[0], 0.5], [TIMES[1], numpy.nan]]), **kw),
        lambda **kw: np.array(list(map(float, TIMES)), **kw),
        lambda **kw: np.asarray(list(map(float, TIMES)), **kw),
        lambda **kw: np.arange(2.0**24, 2.0**24 + 100, **kw),
        lambda **kw: np.linspace(1.7e9, 1.7e9 + 10, 11, **kw),
        lambda **kw: np.loadtxt(["1.7e18", "1.700000001e18"], **kw),
    ],
)
def test_different_whole_floats_do_not_become_one(make):
    with pytest.raises(ValueError, match=r"would become one number in float32.*dtype="):
        make()
    assert make(dtype="float64").dtype == "float64"


def test_other_floats_are_rounded():
    host = numpy.array([1e30, 1e30, 6.022e23, TIMES[0], 1e8 + 0.25, 1e8 + 0.5, -numpy.inf, numpy.inf, numpy.nan])
    for data in (host, host.tolist()):
        assert_array_equal(np.array(data).asnumpy(), host.astype("float32"), strict=True)


def test_positions_do_not_run_together():
    with pytest.raises(ValueError, match=r"arange_like: 2048 and 2049 .* float16"):
        npx.arange_like(np.ones(3000, "float16"))
    with pytest.raises(ValueError, match="would become one"):
        np.mgrid[2.0**24 : 2.0**24 + 4]
    with pytest.raises(ValueError, match="fromfunction: float32 cannot hold"):
        np.fromfunction(abs, (ODD + 2,))


WRITES = [
    lambda x, value: operator.setitem(x, 0, value),
    lambda x, value: operator.setitem(x, [0], value),
    lambda x, value: operator.setitem(x, x == 0, value),
    lambda x, value: x.fill(value),
    lambda x, value: np.put(x, 0, value),
    lambda x, value: np.copyto(x, value, "unsafe"),
    lambda x, value: np.insert(x, 0, value),
    lambda x, value: np.pad(x, 1, constant_values=value),
    np.full_like,
]


@pytest.mark.parametrize("write", WRITES)
def test_a_written_number_must_fit(write):
    for dtype, value, error in [
        ("float32", ODD, ValueError),
        ("float32", numpy.int64(ODD), ValueError),
        ("float32", numpy.array(ODD), ValueError),
        ("float32", np.asarray(ODD), ValueError),
        ("float16", 2049, ValueError),
        ("float64", 2**53 + 1, ValueError),
        ("uint8", numpy.int64(300), OverflowError),
        ("uint8", numpy.array(-1), OverflowError),
        ("int32", numpy.array(1e10), OverflowError),
    ]:
        x = np.zeros(2, dtype)
        with pytest.raises(error, match=f"{int(value)}.*dtype="):
            write(x, value)
        assert x.tolist() == [0, 0]
        write(x, numpy.int64(100))


@pytest.mark.parametrize("name", ["add", "subtract", "remainder", "fmod", "floor_divide"])
@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
@pytest.mark.parametrize("hybridize", [False, True])
def test_integers_meet_a_float_unrounded(name, dtype, hybridize, device):
    host, other = numpy.array(TIMES, dtype), -1.7e9 if name == "add" else 1.7e9
    expected = getattr(numpy, name)(host, other).astype("float32")
    for operand in (other, numpy.float64(other), [other], np.array(other), np.full(2, other)):
        result = Counted(getattr(np, name), hybridize)(np.array(host), operand)
        assert_array_equal(result.asnumpy(), expected, strict=True)


def test_other_results_that_hang_on_the_last_digit():
    times = np.asarray(TIMES)
    assert_allclose(np.sin(times).asnumpy(), numpy.sin(TIMES), rtol=1e-6)
    assert ((-1.0) ** times).tolist() == [-1, -1]
    assert (np.array([2049], "int16") - np.array([2048], "float16")).tolist() == [1]
    assert np.subtract(TIMES[0], 1.7e9).item() == 1
    with pytest.raises(ValueError, match=f"cannot hold {TIMES[0]}"):
        times - [float(TIMES[0])]


@pytest.mark.parametrize("size", [1, 20_000])
@pytest.mark.parametrize("number", [TIMES[0], numpy.int64(TIMES[0])])
def test_a_float_array_meets_an_integer_unrounded(size, number, device):
    x = np.full(size, 1.7e9)
    assert ((x - number).dtype, (x - number)[-1].item(), (number - x)[-1].item()) == ("float32", -1, 1)
    assert [(x == number).any(), (x >= number).any(), (x < number).all()] == [False, False, True]
    y = x.copy()
    x -= number
    y -= np.full(size, number, "int64")
    assert x[-1].item() == y[-1].item() == -1


def test_a_number_beyond_float16_does_not_become_infinite():
    x = np.array([0, 0.5], "float16")
    assert_array_equal((x * 100_000).asnumpy(), numpy.float16([0, 50_000]), strict=True)
    assert_array_equal((x * 65536.0).asnumpy(), numpy.float16([0, 32768]), strict=True)
    assert_array_equal((x / np.asarray(2**17)).asnumpy(), numpy.float16([0, 2**-18]), strict=True)
    assert np.where(x > 0, x, -1e9).tolist() == [-numpy.inf, 0.5]


@pytest.mark.parametrize("hybridize", [False, True])
def test_the_gradient_passes_through_widened_arithmetic(hybridize):
    x = variable([1.7e9, 1.7e9])
    with autograd.record():
        y = Counted(lambda x, t: (t - x) ** 2 + np.maximum(x, t % 2), hybridize)(x, np.asarray(TIMES))
    y.backward()
    assert (x.grad.dtype, x.grad.tolist()) == ("float32", [-1, -61])


@pytest.mark.parametrize(
    "choose",
    [
        lambda n: np.where(n > 0, n, 0.5),
        lambda n: np.maximum(n, 0.5),
        lambda n: np.fmin(np.array([2.0**40]), n),
        lambda n: np.clip(n, 0.5, 1e12),
        lambda n: np.select([n > 0], [n], 0.5),
        lambda n: np.concatenate([np.ones(1), n])[1:],
        lambda n: np.append(n, 0.5)[:1],
        np.rint,
    ],
)
@pytest.mark.parametrize("hybridize", [False, True])
def test_an_integer_that_is_chosen_into_floats_must_fit(choose, hybridize, device):
    block = Counted(choose, hybridize)
    assert_array_equal(block(np.asarray([ODD + 1])).asnumpy(), numpy.float32([ODD + 1]), strict=True)
    with pytest.raises(ValueError, match=f"float32 cannot hold {ODD}.*dtype="):
        block(np.asarray([ODD])).wait_to_read()


@pytest.mark.parametrize(
    "product", [np.matmul, np.dot, np.inner, np.vdot, np.convolve, lambda a, b: np.einsum("i,i", a, b), np.polyval]
)
def test_integers_in_a_sum_of_products_with_floats_must_fit(product):
    weights = np.array([1, -1])
    assert product(weights, np.asarray([ODD + 1, 2])).tolist() == product(weights, np.array([ODD + 1, 2])).tolist()
    with pytest.raises(ValueError, match=f"float32 cannot hold {TIMES[0]}.*dtype="):
        product(weights, np.asarray(TIMES))


def test_an_integer_that_is_not_chosen_need_not_fit():
    x, times = np.array([0.1, numpy.nan]), np.asarray(TIMES)
    assert_array_equal(np.clip(x, 0, 2**31 - 1).asnumpy(), x.asnumpy(), strict=True)
    assert_array_equal(np.clip(times, 0, 0.1).asnumpy(), numpy.float32([0.1, 0.1]), strict=True)
    assert np.where(times < 0, times, 0.5).tolist() == [0.5, 0.5]
    with pytest.raises(ValueError, match=f"where: float32 cannot hold {ODD}"):
        np.where(x > 0, x, ODD)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
@pytest.mark.parametrize("number", [numpy.int64(2), numpy.int16(300), numpy.uint8(2), numpy.uint32(2**31)])
@pytest.mark.parametrize("hybridize", [False, True])
def test_numpys_integers_keep_their_dtype_among_integers(dtype, number, hybridize):
    host = numpy.array([100, 127], dtype)

    def results(xp, x, n):
        return [x * n, n * x, x - n, xp.maximum(x, n), xp.where(x > 100, x, n), x < n]

    ours = Counted(lambda x, n: results(np, x, n), hybridize)(np.array(host), number)
    for result, expected in zip(ours, results(numpy, host, number), strict=True):
        assert_array_equal(result.asnumpy(), expected, strict=True)


def test_numpys_scalars_widen_no_float():
    assert (np.ones(1) * numpy.int64(2)).dtype == (np.ones(1) * numpy.float64(2)).dtype == "float32"
    assert (np.array([2**63 + 1], "uint64") + numpy.int64(2)).tolist() == [2**63 + 3]
    x = np.array([200], "uint8")
    assert np.result_type(x, numpy.int64(2)) == (x * numpy.int64(2)).dtype == "int64"
    with pytest.raises(TypeError, match="int64 does not fit an array of uint8"):
        x *= numpy.int64(2)


def test_python_floats_are_compared_with_integers_in_full():
    times, floats = np.asarray(TIMES), list(map(float, TIMES))
    assert np.isin(times, floats).tolist() == [True, True]
    assert np.searchsorted(times, floats).tolist() == [0, 1]
    assert np.array_equal(times, floats)
    assert np.interp(times, floats, [0, 1]).tolist() == [0, 1]


def test_exported_models_compute_the_same(tmp_path):
    block, times = Counted(lambda t: (t - 1.7e9, np.maximum(t % 64, 1.5), t.astype("uint8") * numpy.int64(9))), TIMES
    expected = [[1, 31], [1.5, 31], [9, 279]]
    graph, parameters = block.export(tmp_path / "net", inputs=[np.asarray(times)])
    assert [y.tolist() for y in gluon.SymbolBlock.imports(graph, None, parameters)(np.asarray(times))] == expected
    run = session_for(mx.onnx.export(block, tmp_path / "net.onnx", np.asarray(times)))
    assert [y.tolist() for y in run([np.asarray(times)])] == expected
    run = session_for(mx.onnx.export(Counted(np.tan), tmp_path / "tan.onnx", np.asarray(times)))
    assert_allclose(run([np.asarray(times)])[0], numpy.tan(times), rtol=1e-6)


def test_an_integer_array_among_floats_in_a_list_is_kept_or_refused():
    with pytest.raises(ValueError, match="cannot hold 16777217"):
        np.array([np.array(2**24 + 1, "int64"), 0.5])
    assert np.array([np.array(2**24 + 2, "int64"), 0.5]).tolist() == [2**24 + 2, 0.5]
