"""The gamma functions and erfinv over their whole range, against the standard library."""

import math

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import autograd, np, npx
from operator_table.special import digamma

pytestmark = pytest.mark.usefixtures("device")

SPREAD = numpy.concatenate([numpy.linspace(-169.9, 171.5, 700), numpy.linspace(-3.01, 13, 700), [1e-300, -1e-20]])


@pytest.mark.parametrize(
    ("function", "reference", "floor"),
    [(npx.gamma, math.gamma, 0), (npx.gammaln, math.lgamma, 3e-15), (npx.digamma, digamma, 1e-14)],
)
def test_float64_keeps_its_precision(function, reference, floor):
    assert_allclose(function(np.asarray(SPREAD)), [reference(x) for x in SPREAD], rtol=4e-15, atol=floor)


def derivative(function, values):
    x = np.asarray(values)
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad.asnumpy()


def test_gradients_hold_in_every_piece_and_where_pieces_meet():
    x = numpy.array([-30.3, -12.5, -3.7, -1.5, -0.5, -0.2, 0.5, 1, 1.5, 2, 2.5, 7, 11.5, 12, 12.5, 100])
    expected = numpy.vectorize(digamma)
    assert_allclose(derivative(npx.gammaln, x), expected(x), rtol=1e-12)
    assert_allclose(derivative(npx.gamma, x), expected(x) * numpy.vectorize(math.gamma)(x), rtol=1e-12)
    assert_allclose(derivative(npx.digamma, x), (expected(x + 1e-5) - expected(x - 1e-5)) / 2e-5, rtol=1e-7)


@pytest.mark.parametrize(("dtype", "result"), [("float16", "float16"), ("float32", "float32"), ("int8", "float32")])
def test_other_dtypes_are_rounded_once(dtype, result):
    x = numpy.array([1, 2.7, 5.1, 127]).astype(dtype)
    expected = numpy.array([math.lgamma(value) for value in x.tolist()], result)
    assert_array_equal(npx.gammaln(np.asarray(x)).asnumpy(), expected, strict=True)


def test_whole_numbers_give_exact_results():
    assert npx.gamma(np.arange(1, 13, dtype="float64")).tolist() == [math.factorial(n) for n in range(12)]
    assert npx.gammaln(np.array([1, 2])).tolist() == [0, 0]


def test_erfinv_inverts_erf_from_tiny_values_to_the_last_float_below_one():
    small, rest = numpy.geomspace(1e-300, 0.5, 200), 1 - (1 - numpy.geomspace(2**-53, 0.5, 200))
    assert_allclose([math.erf(y) for y in npx.erfinv(np.asarray(small)).tolist()], small, rtol=4e-15)
    # erfc magnifies an error in y by 2 * y * y, which reaches 70.
    assert_allclose([math.erfc(-y) for y in npx.erfinv(np.asarray(rest - 1)).tolist()], rest, rtol=70 * 4e-15)


def test_poles_and_ends():
    inf, nan = math.inf, math.nan
    x = np.array([-inf, -2, -0.0, 0, inf, nan])
    assert_array_equal(npx.gamma(x).asnumpy(), [nan, nan, -inf, inf, inf, nan])
    assert_array_equal(npx.gammaln(x).asnumpy(), [inf, inf, inf, inf, inf, nan])
    assert_array_equal(npx.digamma(x).asnumpy(), [nan, nan, inf, -inf, inf, nan])
    assert_array_equal(npx.gamma(np.array([1e30, -200.5])).asnumpy(), [inf, 0])
    assert_array_equal(npx.erfinv(np.array([-2, -1, 0, 1, inf, nan])).asnumpy(), [nan, -inf, 0, inf, nan, nan])
