"""Each distribution against its known distribution function or moments."""

import math

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, np
from operator_table import references

pytestmark = pytest.mark.usefixtures("device")

COUNT = 20_000
random = np.random


@pytest.fixture(autouse=True)
def _seed():
    mx.random.seed(3)


def gaussian(x):
    return (1 + references.erf(x / 2**0.5)) / 2


CONTINUOUS = {
    "beta": ((2, 3), lambda x: 6 * x**2 - 8 * x**3 + 3 * x**4),
    "chisquare": ((4,), lambda x: 1 - numpy.exp(-x / 2) * (1 + x / 2)),
    "exponential": ((3,), lambda x: 1 - numpy.exp(-x / 3)),
    "f": ((2, 6), lambda x: 1 - (1 + x / 3) ** -3),
    "gamma": ((2, 3), lambda x: 1 - numpy.exp(-x / 3) * (1 + x / 3)),
    "gumbel": ((1, 2), lambda x: numpy.exp(-numpy.exp((1 - x) / 2))),
    "laplace": ((1, 2), lambda x: 0.5 + numpy.sign(x - 1) * (1 - numpy.exp(-abs(x - 1) / 2)) / 2),
    "logistic": ((1, 2), lambda x: 1 / (1 + numpy.exp((1 - x) / 2))),
    "lognormal": ((1, 2), lambda x: gaussian((numpy.log(x) - 1) / 2)),
    "pareto": ((3,), lambda x: 1 - (1 + x) ** -3),
    "power": ((3,), lambda x: x**3),
    "random": ((), lambda x: x),
    "rayleigh": ((2,), lambda x: 1 - numpy.exp(-(x**2) / 8)),
    "standard_normal": ((), gaussian),
    "standard_t": ((2,), lambda x: 0.5 + x / (2 * numpy.sqrt(2 + x**2))),
    "weibull": ((3,), lambda x: 1 - numpy.exp(-(x**3))),
}
DISCRETE = {
    "binomial": ((7, 0.3), lambda k: math.comb(7, k) * 0.3**k * 0.7 ** (7 - k)),
    "geometric": ((0.3,), lambda k: (k > 0) * 0.7 ** (k - 1) * 0.3),
    "negative_binomial": ((3, 0.6), lambda k: math.comb(k + 2, k) * 0.6**3 * 0.4**k),
    "poisson": ((2.5,), lambda k: 2.5**k * math.exp(-2.5) / math.factorial(k)),
}


def assert_shares(values, chances):
    found = numpy.bincount(values.asnumpy().astype(int).ravel(), minlength=len(chances))[: len(chances)] / values.size
    chances = numpy.array(chances)
    assert (abs(found - chances) <= 5 * (chances * (1 - chances) / values.size) ** 0.5).all()


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_distribution(name):
    parameters, distribution = CONTINUOUS[name]
    x = getattr(random, name)(*parameters, size=COUNT)
    assert (x.shape, x.dtype) == ((COUNT,), "float32")
    quantiles = numpy.sort(distribution(x.asnumpy().astype(float)))
    assert abs(quantiles - (numpy.arange(COUNT) + 0.5) / COUNT).max() < 2.7 / COUNT**0.5


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_distribution(name):
    parameters, chance = DISCRETE[name]
    x = getattr(random, name)(*parameters, size=COUNT)
    assert x.dtype == "int64"
    assert_shares(x, list(map(chance, range(8))))


@pytest.mark.parametrize("name", [*CONTINUOUS, *DISCRETE])
def test_shapes_and_keywords(name):
    draw, parameters = getattr(random, name), (CONTINUOUS | DISCRETE)[name][0]
    assert draw(*parameters).shape == ()
    assert draw(*parameters, size=(2, 0)).shape == (2, 0)
    x = draw(*parameters, size=2, dtype="float16", ctx=mx.cpu(1))
    assert (x.dtype, x.device) == ("float16", mx.cpu(1))
    out = np.zeros(200)
    assert draw(*parameters, out=out) is out
    assert len(set(out.tolist())) > 3
    if parameters:
        x = draw(np.full((2, 100), parameters[0], device=mx.cpu(1)), *parameters[1:])
        assert (x.shape, x.device) == ((2, 100), mx.cpu(1))
        assert len(set(x[0].tolist())) > 3


def test_rand_and_randn_take_separate_lengths():
    assert (random.rand().shape, random.rand(2, 3).shape, random.randn(2, 0).shape) == ((), (2, 3), (2, 0))
    assert_allclose([float(random.rand(COUNT).mean()), float(random.randn(COUNT).std())], [0.5, 1], atol=0.03)


@pytest.mark.parametrize("draw", [random.gamma, random.chisquare, random.standard_t, random.dirichlet])
def test_a_missing_gradient_is_an_error(draw):
    a = np.ones(3)
    a.attach_grad()
    with autograd.record():
        y = draw(a)
    with pytest.raises(NotImplementedError, match=f"{draw.__name__}.* has no gradient"):
        y.backward()


@pytest.mark.parametrize("kind", [list, np.array, lambda p: numpy.array(p, "float16")])
@pytest.mark.parametrize("pvals", [[0, 0.1, 0.2, 0.3, 0.4], [0.4, 0.3, 0.2, 0.1, 0]])
def test_multinomial(kind, pvals):
    for size in (None, (), (3,), (2, 5, 7), (4, 0, 2)):
        counts = random.multinomial(10**9, kind(pvals), size).asnumpy()
        assert (counts.shape, counts.dtype) == ((*(size or ()), 5), "int64")
        assert (counts.sum(-1) == 10**9).all()
        assert_allclose(counts / 1e9, numpy.broadcast_to(pvals, counts.shape), rtol=2e-3)
        assert random.multinomial(10, kind([]), size).shape == (*(size or ()), 0)


def test_multinomial_broadcasts_and_gives_the_rest_to_the_last():
    assert random.multinomial([3, 4], [[1, 0], [0, 0]]).tolist() == [[3, 0], [0, 4]]


def test_choice():
    assert (random.choice(5).shape, random.choice(5).dtype, random.choice(0, 0).shape) == ((), "int64", (0,))
    assert_shares(random.choice(4, COUNT), [0.25] * 4)
    assert_shares(random.choice([3, 2, 1], COUNT, p=np.array([0.7, 0, 0.3])), [0, 0.3, 0, 0.7])
    assert sorted(random.choice(np.arange(9), 9, replace=False).tolist()) == list(range(9))
    assert sorted(random.choice(3, 2, False, [0.5, 0, 0.5]).tolist()) == [0, 2]
    assert random.choice(np.ones((3, 2)), (4, 5)).shape == (4, 5, 2)


def test_permutation_and_shuffle_move_whole_rows():
    assert_shares(np.stack([random.permutation(3)[0] for _ in range(600)]), [1 / 3] * 3)
    x = np.arange(60).reshape(30, 2)
    rows, permuted = x.tolist(), random.permutation(x)
    assert x.tolist() == rows
    assert random.shuffle(x) is None
    for result in (permuted, x):
        assert result.tolist() != rows == sorted(result.tolist())
    assert random.permutation(0).shape == (0,)


def test_dirichlet():
    alpha = numpy.array([[1, 2, 5], [1e-4, 1e-4, 2e-4]])
    x, total = random.dirichlet(alpha, (COUNT, 2)).asnumpy().astype(float), alpha.sum(-1, keepdims=True)
    mean = alpha / total
    assert_allclose(x.sum(-1), 1, rtol=1e-6)
    assert_allclose(x.mean(0), mean, rtol=0.05)
    assert_allclose(x.var(0), mean * (1 - mean) / (total + 1), rtol=0.08)


def test_multivariate_normal_takes_batches_and_singular_covariances():
    cov = numpy.array([[[2, -1], [-1, 3]], [[1, 1], [1, 1]]])
    x = random.multivariate_normal([1, 5], cov, COUNT).asnumpy()
    assert (x.shape, x.dtype) == ((COUNT, 2, 2), "float32")
    for batch in range(2):
        assert_allclose(x[:, batch].mean(0), [1, 5], atol=0.06)
        assert_allclose(numpy.cov(x[:, batch].T), cov[batch], atol=0.12)
    with pytest.warns(RuntimeWarning, match="semidefinite"):
        assert_array_equal(random.multivariate_normal([2], [[-1]], check_valid="warn"), [2])


def test_a_graph_checks_the_parameters_on_every_call():
    class Noise(mx.gluon.HybridBlock):
        def forward(self, scale):
            return random.normal(0, scale)

    block = Noise()
    block.hybridize()
    block(np.ones(2))
    with pytest.raises(ValueError, match="scale cannot be negative"):
        block(-np.ones(2))
