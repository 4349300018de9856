"""Random draws and dropout: their distributions, and how they follow the seed."""

import numpy
import pytest
from numpy.testing import assert_array_equal

import glueball as mx
from glueball import autograd, np, npx
from operator_table import references
from operator_table.entry import FLOATS, INTEGERS

pytestmark = pytest.mark.usefixtures("device")

COUNT = 100_000
DRAWS = {
    "uniform": lambda: np.random.uniform(size=100),
    "normal": lambda: np.random.normal(size=100),
    "randint": lambda: np.random.randint(1000, size=100),
    "dropout": lambda: npx.dropout(np.ones(100), mode="always"),
}


def assert_uniform(quantiles):
    """Kolmogorov and Smirnov's test, which true draws fail once in a million times."""
    distance = abs(numpy.sort(quantiles) - (numpy.arange(len(quantiles)) + 0.5) / len(quantiles)).max()
    assert distance < 2.7 / len(quantiles) ** 0.5


def assert_share(events, probability):
    assert abs(events.mean() - probability) < 5 * (probability * (1 - probability) / events.size) ** 0.5


@pytest.mark.parametrize("name", DRAWS)
def test_draws_are_fresh_and_follow_the_seed(name):
    def after(seed):
        mx.random.seed(seed)
        return [DRAWS[name]().tolist() for _ in range(2)]

    first, second = after(5)
    assert first != second
    assert after(5) == [first, second]
    assert after(6)[0] not in (first, second)


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_is_uniform(dtype):
    x = np.random.uniform(-1, 3, COUNT, dtype).asnumpy().astype(float)
    assert -1 <= x.min() < x.max() < 3
    assert_uniform((x + 1) / 4)


@pytest.mark.parametrize("dtype", FLOATS)
def test_normal_is_normal(dtype):
    x = np.random.normal(1, 3, COUNT, dtype).asnumpy().astype(float)
    assert_uniform((1 + references.erf((x - 1) / 3 / 2**0.5)) / 2)


def test_parameters_broadcast_and_each_element_has_its_own_draw():
    assert np.random.normal().shape == np.random.uniform().shape == np.random.randint(2).shape == ()
    x = np.random.uniform(np.array([[0], [10]]), np.array([[1], [11]]), (2, 50)).asnumpy()
    assert_array_equal(numpy.floor(x), [[0] * 50, [10] * 50])
    assert len(set(np.random.normal(np.zeros(50)).tolist())) == 50


def test_out_gives_a_draw_its_shape():
    for draw in (np.random.uniform, np.random.normal, lambda out: np.random.randint(2**20, out=out)):
        out = np.zeros(20)
        assert draw(out=out) is out
        assert len(set(out.tolist())) == 20


@pytest.mark.parametrize("dtype", INTEGERS)
def test_randint_covers_its_range_evenly(dtype):
    top = int(numpy.iinfo(dtype).max)
    x = np.random.randint(top - 2, top + 1, COUNT, dtype).asnumpy()
    assert (x.dtype, set(x.tolist())) == (dtype, {top - 2, top - 1, top})
    assert_share(x == top, 1 / 3)


def test_randint_takes_arrays_of_bounds():
    x = np.random.randint([0, 10], np.array([2, 13], "int8"), (200, 2), "uint8")
    assert (x.dtype, [set(column) for column in x.T.tolist()]) == ("uint8", [{0, 1}, {10, 11, 12}])
    with pytest.raises(ValueError, match="randint: low >= high"):
        np.random.randint([0, 5], 5)
    with pytest.raises(TypeError, match="must be integers"):
        np.random.randint(2.5)


@pytest.mark.parametrize("p", [0.01, 0.5, 0.75])
def test_dropout_zeroes_independent_elements_and_scales_the_rest(p, instruction_set):
    with autograd.train_mode():
        first, second = (npx.dropout(np.ones(COUNT), p).asnumpy() for _ in range(2))
    assert set(first) == {0, numpy.float32(1 / (1 - p))}
    assert_share(first == 0, p)
    for other in (second, *(numpy.roll(first, lag) for lag in (1, 2, 8, 64))):
        assert_share((first == 0) & (other == 0), p * p)


def test_dropout_at_its_limits():
    x = np.array([1, numpy.inf, numpy.nan])
    assert npx.dropout(x, 1, "always").tolist() == [0, 0, 0]
    assert_array_equal(npx.dropout(x, 0, "always").asnumpy(), x.asnumpy())


def test_dropout_shares_a_draw_along_the_given_axes():
    y = npx.dropout(np.ones((40, 3, 50)), mode="always", axes=(1,)).asnumpy()
    assert (y == y[:, :1]).all()
    assert_share(y[:, 0] == 0, 0.5)


@pytest.mark.parametrize("wrap", [float, np.array])
@pytest.mark.parametrize(("low", "high"), [(0, float("inf")), (-3e38, 3e38)])
def test_uniform_needs_a_finite_width(low, high, wrap):
    with pytest.raises(ValueError, match="uniform: high - low must be finite"):
        np.random.uniform(low, wrap(high), 3)


@pytest.mark.parametrize("wrap", [float, lambda bound: np.array(bound, "float64")])
@pytest.mark.parametrize(("low", "high", "dtype"), [(0, 1e5, "float16"), (-1e5, 0, "float16"), (1e39, 2e39, "float32")])
def test_uniform_needs_bounds_that_its_dtype_holds(low, high, dtype, wrap):
    with pytest.raises(ValueError, match=f"uniform: (low|high) must be finite in {dtype}"):
        np.random.uniform(wrap(low), wrap(high), 3, dtype)
