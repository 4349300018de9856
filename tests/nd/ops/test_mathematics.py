"""The elementwise functions at the edges of their domains, and the questions about dtypes and shapes."""

import itertools
import math

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import autograd, np, npx
from helpers import Counted
from operator_table.entry import ALL, FLOATS, INTEGERS

INF, NAN = math.inf, math.nan


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with numpy.errstate(all="ignore"):
        yield


def edges(dtype):
    info = numpy.finfo(dtype)
    values = numpy.array([0, info.smallest_subnormal, info.eps, 0.5, 1, 2.5, 3, 1000, info.max, INF, NAN], dtype)
    return numpy.concatenate([values, -values])


def gradients(function, *values, dtype="float32"):
    inputs = [np.array(x, dtype) for x in values]
    for x in inputs:
        x.attach_grad()
    with autograd.record():
        result = function(*inputs)
    result.backward()
    return [x.grad.asnumpy() for x in inputs]


def assert_same(actual, expected, note):
    pairs = zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]
    for ours, wanted in pairs:
        assert_array_equal(ours.asnumpy(), wanted, note, strict=True)
        assert_array_equal(numpy.signbit(ours.asnumpy()[wanted == 0]), numpy.signbit(wanted[wanted == 0]), note)


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values_match_numpy(dtype):
    x = edges(dtype)
    names = "modf frexp trunc round fabs signbit spacing nan_to_num isposinf isneginf isreal angle"
    for name in names.split():
        assert_same(getattr(np, name)(np.asarray(x)), getattr(numpy, name)(x), name)
    for name in ["copysign", "nextafter", "heaviside", "fmod", "divmod", "hypot", "arctan2", "logaddexp", "isclose"]:
        assert_same(getattr(np, name)(np.asarray(x[:, None]), np.asarray(x)), getattr(numpy, name)(x[:, None], x), name)
    for name in ("fmax", "fmin"):  # which zero these pick is not specified
        assert_array_equal(getattr(np, name)(x[:, None], x).asnumpy(), getattr(numpy, name)(x[:, None], x), name)
    for shift in (-(2**40), -140, 0, 20, 2**40):
        expected = numpy.ldexp(x, numpy.int64(shift))
        assert_same(np.ldexp(x, shift), expected, f"ldexp by {shift}")
        assert_same(np.ldexp(x, float(shift)), expected, f"ldexp by {shift}.0")


@pytest.mark.parametrize(
    ("function", "inputs", "expected"),
    [
        (
            np.logaddexp,
            [[1e30, 1e30, INF, -INF, -INF, INF], [1e30, 0, INF, -INF, 0, 0]],
            [[0.5, 1, 0.5, 0.5, 0, 1], [0.5, 0, 0.5, 0.5, 1, 0]],
        ),
        (np.logaddexp2, [[1e6 + 1, -INF], [1e6, -INF]], [[2 / 3, 0.5], [1 / 3, 0.5]]),
        (np.hypot, [[0, 3e30, 3e-30], [0, 4e30, 4e-30]], [[0, 0.6, 0.6], [0, 0.8, 0.8]]),
        (np.arctan2, [[0, 3e30, 3e-30], [0, 4e30, 4e-30]], [[0, 16e-32, 16e28], [0, -12e-32, -12e28]]),
        (np.arcsinh, [[1e30, -1e30, INF]], [[1e-30, 1e-30, 0]]),
        (np.arccosh, [[1e30, 1 + 2**-23, 1]], [[1e-30, 2**11, INF]]),
        (np.arcsin, [[1 - 2**-23, 1, -1]], [[2**11, INF, INF]]),
        (np.arctanh, [[1 - 2**-23]], [[2**22]]),
        (np.sinc, [[0, 1e-4, 1]], [[0, -(math.pi**2) / 3e4, -1]]),
        (np.i0, [[0, 1, -30]], [[0, 0.565159103992485, -768532038938.957]]),
        (np.fmax, [[NAN, 1, 2], [1, NAN, 2]], [[0, 1, 1], [1, 0, 0]]),
        (np.nan_to_num, [[NAN, INF, 2]], [[0, 0, 1]]),
        (lambda x: np.modf(x)[0], [[2, -2.5]], [[1, 1]]),
        (lambda x: np.round(x, 3), [[1.2345, 3e38]], [[0, 0]]),
    ],
)
def test_gradients_where_the_plain_formula_fails(function, inputs, expected):
    assert_allclose(gradients(function, *inputs), expected, rtol=1e-6)


def test_sinc_curves_at_zero():
    x = np.zeros((), "float64")
    x.attach_grad()
    with autograd.record():
        (derivative,) = autograd.grad(np.sinc(x), [x], create_graph=True)
    derivative.backward()
    assert float(x.grad) == pytest.approx(-(math.pi**2) / 3, rel=1e-14)


def test_i0_over_its_whole_range():
    x = numpy.concatenate([numpy.linspace(-40, 40, 801), numpy.linspace(40, 700, 100)])
    assert_allclose(np.i0(x).asnumpy(), numpy.i0(x), rtol=4e-15)
    assert_allclose(np.i0(numpy.array([713, 714, -INF, NAN])).asnumpy(), [6.705128263670996e307, INF, INF, NAN])


@pytest.mark.parametrize("dtype", FLOATS)
def test_activations_at_infinity(dtype):
    for name, values, derivatives in [("softsign", [-1, 1, NAN], [0, 0, NAN]), ("mish", [0, INF, NAN], [0, 1, NAN])]:
        x = [-INF, INF, NAN]
        assert_array_equal(npx.activation(np.array(x, dtype), name).asnumpy(), values)
        assert_array_equal(gradients(lambda x, name=name: npx.activation(x, name), x, dtype=dtype), [derivatives])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_round_exactly(dtype):
    info = numpy.iinfo(dtype)
    values = [x for x in (-25, -15, -4, 0, 5, 15, 25, 26, 2**53 + 15, 2**63 + 25) if info.min <= x <= info.max]
    for decimals in (2, -1, -3, -25):
        result = np.round(np.array(values, dtype), decimals)
        assert (result.dtype, result.tolist()) == (dtype, [round(x, decimals) for x in values])


def test_rounding_does_not_overflow():
    assert np.round(np.array([1000.5, 0.126], "float16"), 2).tolist() == [1000.5, float(numpy.float16(0.13))]
    x = np.array([3e38, 1.5, -INF])
    assert np.around(x=x, decimals=400).tolist() == x.tolist()
    assert np.round(x, -400).tolist() == [0, 0, -INF]


def test_results_go_where_they_are_sent():
    x, other = np.array([7.5, -7.5]), np.zeros(2)
    first, second = np.divmod(x, 2, out=(x, other))
    assert first is x
    assert second is other
    assert (x.tolist(), other.tolist()) == ([3, -4], [1.5, 0.5])
    assert np.modf(other, x)[0] is x
    assert x.tolist() == [0.5, 0.5]
    x[0] = NAN
    assert np.nan_to_num(x, copy=False, nan=4) is x
    assert x.tolist() == [4, 0.5]


def test_whole_array_comparisons():
    values = [1, [1, 1], [[1, 1], [1, 1]], [1, 1, 1], [1, 1 + 1e-6], [1, NAN], [], numpy.array([1, INF])]
    for a, b in itertools.product(values, repeat=2):
        for first in (a, np.asarray(a)):
            assert np.array_equiv(first, b) is numpy.array_equiv(a, b)
            for equal_nan in (False, True):
                assert np.array_equal(first, b, equal_nan) is numpy.array_equal(a, b, equal_nan)
                if numpy.shape(a) == numpy.shape(b):
                    assert np.allclose(first, b, equal_nan=equal_nan) is numpy.allclose(a, b, equal_nan=equal_nan)
    assert not np.array_equal(np.ones(1), "one")


def test_python_floats_are_compared_in_the_precision_beside_them():
    assert np.array_equal(np.array([0.1]), [0.1])
    assert np.array_equal(np.array([0.1], "float64"), [0.1])
    assert not np.allclose([1e-50], [2e-50], atol=0)
    assert not np.allclose(np.array([2**24 + 1], "int32"), 2.0**24, 0, 0)
    assert not np.allclose(np.array([-128], "int8"), np.array([127], "int8"), atol=2)
    assert np.isfinite(1e300)
    assert not np.isposinf([1e300])
    assert np.float_power([0.1], 2).item() == 0.1**2


def test_result_type_is_the_dtype_of_a_sum():
    dtypes = (*ALL, "complex64", "complex128")
    for first, second in itertools.product(dtypes, repeat=2):
        a, b = np.ones(1, first), np.ones(1, second)
        assert np.result_type(a, second) == np.promote_types(first, second) == (a + b).dtype
        assert np.can_cast(a, second) is numpy.can_cast(first, second)
    for dtype, number in itertools.product(dtypes, (True, 1, 1.0, 1j, numpy.float64(1))):
        assert np.result_type(dtype, number) == (np.ones(1, dtype) + number).dtype


def test_questions_about_dtypes():
    x = np.ones(2, np.half)
    assert (np.finfo(x).eps, np.finfo(np.complex64).bits, np.iinfo(x.astype(np.byte)).max) == (2**-10, 32, 127)
    assert [np.min_scalar_type(a) for a in (300, np.array(-3, "int64"), x, [1.0])] == [
        "uint16",
        "int8",
        "float16",
        "float32",
    ]
    assert np.issubdtype(x.dtype, np.floating)
    assert np.isdtype(x.dtype, "real floating")
    assert np.isscalar(1.5)
    assert not np.isscalar(x.sum())
    assert np.astype(x, "float16", copy=False) is x
    assert np.astype(x, "float16") is not x
    assert np.astype(x, "int8", device=npx.cpu(1)).device == npx.cpu(1)


def test_questions_about_shapes():
    for a in (np.ones((2, 3)), [[1, 2, 3]] * 2, [np.ones(3)] * 2, numpy.ones((2, 3))):
        assert (np.shape(a), np.ndim(a), np.size(a), np.size(a, -1), np.size(a, (0, 1))) == ((2, 3), 2, 6, 3, 6)
    assert (np.shape(1), np.ndim(1), np.size(1)) == ((), 0, 1)


def test_errstate_refuses_what_it_cannot_do():
    for settings in ({"all": "raise"}, {"divide": "ignore", "over": "warn"}):
        with pytest.raises(NotImplementedError, match=r"errstate: .* is not supported.*detect_anomaly"):
            np.errstate(**settings)
    with np.errstate(divide="ignore"):
        assert (1 / np.zeros(())).item() == numpy.float64(1) / 0


@pytest.mark.parametrize("hybridize", [False, True])
def test_an_integer_cannot_be_raised_to_an_array_with_a_negative_one(hybridize):
    block = Counted(lambda exponents: 2**exponents, hybridize)
    assert block(np.asarray([0, 3])).tolist() == [1, 8]
    with pytest.raises(ValueError, match="power: int64 cannot be raised to the negative integer -1"):
        block(np.asarray([3, -1]))
    assert (2.0 ** np.asarray([-1])).tolist() == [0.5]


def test_interp_refuses_points_that_fall():
    assert np.interp(0.5, [0, 1, 1], [0, 2, 4]).item() == 1
    with pytest.raises(ValueError, match="interp: xp must rise, but it falls to 0"):
        np.interp(0.5, [1, 0], [2, 0])


def test_polyfit_refuses_points_that_leave_the_polynomial_open():
    with pytest.raises(np.linalg.LinAlgError, match="polyfit: the points do not determine a polynomial of degree 2"):
        np.polyfit([1, 2, 2], [1, 2, 3], 2)
    assert np.polyfit([1, 2, 2], [1, 2, 3], 2, full=True)[2].item() == 2
