"""What the operator table's smooth, finite inputs do not reach: zeros, ties, NaN, infinity and empty slices."""

import itertools

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import autograd, gluon, np

pytestmark = pytest.mark.usefixtures("device")

METHODS = [
    *("inverted_cdf", "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf", "hazen", "weibull"),
    *("linear", "median_unbiased", "normal_unbiased", "lower", "higher", "midpoint", "nearest"),
]


def derivative(function, values, *positions):
    """The gradient of the mixed partial derivative with respect to the elements at `positions`."""
    x = np.array(values, "float64")
    x.attach_grad()
    with autograd.record():
        y = function(x).sum()
        for position in positions:
            y = autograd.grad(y + 0 * (x**4).sum(), [x], create_graph=True)[0][position]
        y = y + 0 * x.sum()
    return autograd.grad(y, [x])[0].asnumpy()


def derivative_of_product(values, positions):
    is_zero = len(set(positions)) < len(positions) or max(positions) >= len(values)
    return 0 if is_zero else numpy.delete(values, positions).prod()


@pytest.mark.parametrize("values", [[2, 0, 3, 5, 7], [0, 2, 0, 3, 5], [3, 0, 0, 0, 2]])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_products_have_every_derivative_at_zeros(values, order):
    for positions in itertools.combinations_with_replacement(range(4), order - 1):
        each = [[derivative_of_product(values[:n], [*positions, i]) for i in range(5)] for n in range(1, 6)]
        assert_array_equal(derivative(np.prod, values, *positions), each[-1])
        assert_array_equal(derivative(np.cumprod, values, *positions), numpy.sum(each, 0))


@pytest.mark.parametrize("function", [np.prod, np.cumprod])
def test_zero_hides_an_overflow_from_the_gradient(function):
    assert_array_equal(derivative(function, [0, *[1e100] * 9])[1:], 0)


def test_cumsum_adds_float32_in_float64():
    assert np.cumsum(np.full(1_000_000, 0.1))[-1] == 100000


@pytest.mark.parametrize(("name", "first"), [("sum", 0), ("prod", 1)])
def test_cumulative_can_include_the_initial_value(name, first):
    values = numpy.arange(1, 7).reshape(2, 3)
    result = getattr(np, f"cumulative_{name}")(values, axis=-1, include_initial=True).asnumpy()
    assert_array_equal(result, numpy.insert(getattr(numpy, f"cum{name}")(values, 1), 0, first, 1), strict=True)


def test_descending_order_keeps_ties_in_place():
    values = [1, 3, np.nan, 3, 1]
    assert np.argsort(values, descending=True).tolist() == [2, 1, 3, 0, 4]
    assert_array_equal(np.sort(values, -1, True).asnumpy(), [np.nan, 3, 3, 1, 1])
    assert np.argsort(values, -1, "stable").tolist() == [0, 4, 1, 3, 2]
    assert derivative(lambda x: np.sort(x, descending=True) * np.arange(4), [1, 3, 3, 1]).tolist() == [2, 0, 1, 3]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_unique_puts_rows_with_nan_last(dtype):
    rows = np.array([[2, 1], [np.nan, 0], [1, 5], [2, 1]], dtype)
    assert_array_equal(np.unique(rows, axis=0).asnumpy(), [[1, 5], [2, 1], [np.nan, 0]])


def test_the_counts_of_unique_are_on_the_tape_with_a_gradient_of_zero():
    assert derivative(lambda x: np.unique(x, return_counts=True)[1] * 1.0, [3, 1, 3]).tolist() == [0, 0, 0]


def test_unique_of_a_constant_in_a_hybridized_block():
    block = gluon.nn.HybridLambda(lambda x: x * np.unique(np.array([3, 1, 3])))
    block.hybridize()
    assert [block(np.full(2, scale)).tolist() for scale in (1, 2, 3)] == [[1, 3], [2, 6], [3, 9]]


@pytest.mark.parametrize("method", METHODS)
def test_quantile_methods(method):
    values, q = numpy.random.default_rng(0).normal(size=(4, 10)), numpy.linspace(0, 1, 21)
    values[1, :4] = values[2, 1:] = np.nan
    for name in ("quantile", "nanquantile"):
        result = getattr(np, name)(values, q, 1, interpolation=method).asnumpy()
        assert_allclose(result, getattr(numpy, name)(values, q, 1, method=method), atol=1e-14)


def test_infinite_neighbours_leave_a_quantile_alone():
    assert np.quantile([-np.inf, 1, 2, np.inf, np.inf], [0, 0.1, 0.25, 0.5, 0.6, 1]).tolist() == [
        *(-np.inf, -np.inf, 1, 2, np.inf, np.inf)
    ]
    assert derivative(lambda x: np.quantile(x, 0.5), [np.inf, 1, 2]).tolist() == [0, 0, 1]


@pytest.mark.parametrize("function", [np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin, np.nanmedian])
def test_a_slice_of_nan_spoils_no_other_gradient(function):
    values = [[np.nan] * 3, [1, np.nan, 4]]
    assert np.isnan(function(values, 1)).tolist() == [True, False]
    gradient = derivative(lambda x: function(x, 1)[1], values)
    assert_array_equal(gradient[0], 0)
    assert_allclose(gradient[1], numpy.insert(derivative(function, [1, 4]), 1, 0))


def test_nanargmax_never_picks_nan():
    assert np.nanargmax([np.nan, -np.inf]) == 1


def test_initial_stands_in_for_nothing():
    assert np.zeros((0, 2)).max(0, initial=-3).tolist() == [-3, -3]
    assert derivative(lambda x: x.max(initial=2, where=[True, False]), [2, 5]).tolist() == [1, 0]


def test_python_floats_meet_integers_unrounded():
    assert np.searchsorted(np.asarray([2**24, 2**24 + 1]), 2**24 + 0.5) == 1
    assert np.isin(np.array([0.1]), [0.1]).tolist() == [True]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.histogram(x, "auto", density=True)[0],
        lambda x: np.bincount(x, x),
        lambda x: np.median(x[x > 1]),
        lambda x: np.cumsum(np.unique(x)),
        lambda x: np.nanquantile(x[x > 1], 0.3),
    ],
)
def test_lengths_may_depend_on_values_in_a_graph(function):
    class Block(gluon.HybridBlock):
        def forward(self, x):
            return function(x)

    block = Block()
    block.hybridize()
    for values in ([0, 1, 2, 3, 4, 5], [2, 2, 2, 3, 3, 9]):
        assert_array_equal(block(np.array(values)).asnumpy(), function(np.array(values)).asnumpy(), strict=True)


@pytest.mark.parametrize("p", [[0, 1, -3, 2, 0], [1, 0, 4], [3], [0, 0]])
def test_roots(p):
    found, expected = np.roots(p).asnumpy(), numpy.roots(p)
    assert found.dtype == ("complex64" if expected.dtype.kind == "c" else "float32")
    assert_allclose(numpy.sort(found), numpy.sort(expected), atol=1e-6)


def test_roots_move_with_the_coefficients():
    # A root r moves by -r**k / p'(r) with the coefficient of x**k, even where that coefficient is zero.
    assert_allclose(derivative(lambda p: np.roots(p).max(), [1, -2, 0]), [-2, -1, -0.5])


def test_conjugate_roots_give_a_real_polynomial():
    assert_array_equal(np.poly([2j, -2j]).asnumpy(), numpy.array([1, 0, 4], "float32"), strict=True)


@pytest.mark.parametrize("std", [np.std, np.nanstd])
def test_a_constant_row_has_no_derivative_in_std(std):
    def total(x):
        return std(x, 1).sum()

    assert_array_equal(derivative(total, [[2, 2], [1, 3]]), [[0, 0], [-0.5, 0.5]])
    assert_array_equal(derivative(total, [[2, 2], [1, 3]], (0, 0)), 0)


@pytest.mark.parametrize("function", [np.var, np.std, np.nanvar])
def test_ddof_is_given_once(function):
    with pytest.raises(ValueError, match="another name for ddof"):
        function(np.ones(3), ddof=1, correction=0)
