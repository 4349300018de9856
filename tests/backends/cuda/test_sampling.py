"""The GPU's own samplers, against SciPy's distributions. tests/nd has the ordinary cases, for both devices."""

import collections
import itertools
import math

import numpy
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import glueball as mx
from emulated_gpu import memory
from glueball import np
from glueball.backends.cuda.faults import RECORD_BYTES
from helpers import Counted

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

COUNT, UNLIKELY = 20_000, 1e-5
INF, NAN = math.inf, math.nan
random = np.random


def cases(**distributions):
    return [
        pytest.param(name, parameters, reference(*parameters), id=f"{name}{parameters}")
        for name, (reference, *listed) in distributions.items()
        for parameters in listed
    ]


def assert_fits(values, cdf, edges):
    """Pearson's test on the classes that end at these edges, so that rounding, underflow and counts do no harm."""
    edges = numpy.unique(edges)
    expected = numpy.diff([0, *cdf(edges), 1]) * len(values)
    found = numpy.bincount(numpy.searchsorted(edges, values), minlength=len(expected))
    assert not numpy.isnan(values).any()
    assert not found[expected == 0].any()
    assert stats.chisquare(found[expected > 0], expected[expected > 0]).pvalue > UNLIKELY


def assert_even(outcomes, count):
    found = collections.Counter(outcomes)
    assert len(found) == count
    assert stats.chisquare(list(found.values())).pvalue > UNLIKELY


QUANTILES = numpy.r_[0.001, numpy.linspace(0.02, 0.98, 25), 0.999]


@pytest.mark.parametrize(
    ("name", "parameters", "reference"),
    cases(
        random=(stats.uniform, ()),
        standard_normal=(stats.norm, ()),
        exponential=(stats.expon, ()),
        gamma=(stats.gamma, (0.001,), (0.3,), (1,), (1.01,), (40,), (1e18,)),
        beta=(stats.beta, (0.002, 0.5), (0.5, 0.5), (0.01, 300), (7, 0.8), (1e6, 3e6)),
        chisquare=(stats.chi2, (0.05,), (1,), (1e5,)),
        f=(stats.f, (0.02, 0.03), (1, 50), (1e4, 3)),
        standard_t=(stats.t, (0.1,), (1,), (1e9,)),
    ),
)
def test_continuous_distribution(name, parameters, reference):
    x = getattr(random, name)(*parameters, size=COUNT, dtype="float64").asnumpy()
    edges = reference.ppf(QUANTILES)
    assert_fits(x, reference.cdf, numpy.copysign(abs(edges).clip(1e-100, 1e100), edges))


@pytest.mark.parametrize(
    ("name", "parameters", "reference"),
    cases(
        binomial=(
            stats.binom,
            (1, 0.5),
            (20, 0.5),
            (21, 0.5),
            (90, 0.8),
            (5000, 0.3),
            (10**9, 3e-9),
            (10**9, 1 - 4e-8),
        ),
        poisson=(stats.poisson, (0.01,), (10,), (10.5,), (37.9,), (1e4,), (1e9,)),
        geometric=(stats.geom, (0.99,), (0.01,), (1e-15,)),
        negative_binomial=(stats.nbinom, (0.05, 0.1), (2.5, 1e-6), (1e4, 0.9)),
    ),
)
def test_discrete_distribution(name, parameters, reference):
    assert_fits(getattr(random, name)(*parameters, size=COUNT).asnumpy(), reference.cdf, reference.ppf(QUANTILES))


def test_counts_beyond_the_integers_of_float64():
    for x, mean, variance in [
        (random.poisson(2.0**62, COUNT), 2**62, 2**62),
        (random.binomial(np.array(2**62 + 4, "int64"), 0.75, COUNT), 3 * 2**60 + 3, 3 * 2**58),
    ]:
        assert stats.kstest((x.asnumpy() - mean) / variance**0.5, "norm").pvalue > UNLIKELY
    assert_fits(random.binomial(2**62, 2.0**-60, COUNT).asnumpy(), stats.poisson(4).cdf, range(10))


def test_beta_with_the_least_parameters_picks_an_end():
    assert_fits(random.beta(1e-310, 3e-310, COUNT).asnumpy(), stats.bernoulli(0.25).cdf, [0, 0.999])


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("gamma", ([0, INF, NAN],)),
        ("chisquare", ([INF, NAN],)),
        ("standard_t", ([INF, NAN],)),
        ("beta", ([NAN, 2, INF, 2, INF], [2, NAN, 2, INF, INF])),
        ("f", ([NAN, 2, INF, 2], [2, NAN, 2, INF])),
        ("dirichlet", ([[NAN, 1], [INF, 1]],)),
        ("binomial", ([0, 9, 9, 2**62], [0.5, 0, 1, 1])),
        ("poisson", ([0],)),
        ("geometric", ([1, 1e-300],)),
        ("negative_binomial", ([3, 1e-300], [1, 0.5])),
    ],
)
def test_limits_give_what_the_cpu_gives(name, parameters):
    there, here = (getattr(random, name)(*parameters, device=device).asnumpy() for device in (mx.gpu(), mx.cpu()))
    assert_array_equal(there, here, strict=True)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: random.poisson(np.array([1, NAN])),
        lambda: random.poisson(np.array([INF])),
        lambda: random.negative_binomial(NAN, 0.5),
        lambda: random.negative_binomial([1, INF], 0.5),
        lambda: random.negative_binomial(1e10, 1e-10),
        lambda: random.binomial(np.array([1, INF]), 0.5),
        lambda: random.binomial(np.array([1, 2.5]), 0.5),
        lambda: random.geometric(np.array([0.5, 0])),
        lambda: random.randint([-1, 0], 5, dtype="uint8"),
        lambda: random.randint(0, [5, 129], dtype="int8"),
        lambda: random.randint(np.array([2**63], "uint64"), [-1], dtype="uint64"),
        lambda: random.multinomial(300, [1, 0], dtype="uint8"),
        lambda: random.multinomial(3, [[0.5, 0.5, 0], [0.5, 0.6, 0]]),
        lambda: random.choice(2**63),
    ],
)
def test_mistakes_are_worded_as_on_the_cpu(mistake):
    messages = []
    for device in (mx.cpu(), mx.gpu()):
        with device, pytest.raises((ValueError, OverflowError)) as caught:
            mistake()
        messages.append(repr(caught.value))
    assert messages[0] == messages[1]


def test_parameters_broadcast_from_any_layout():
    n = np.array([[1, 2, 3], [4, 5, 6]], "int64").T[::-1]
    assert_array_equal(random.binomial(n[:, None], [[1], [0]], (5, 3, 2, 2)), [n[:, None].asnumpy() * [[1], [0]]] * 5)
    counts = random.multinomial(n, np.eye(2)[:, None, None], (4, 2, 3, 2))
    assert_array_equal(counts, [n.asnumpy()[..., None] * numpy.eye(2)[:, None, None]] * 4)


@pytest.mark.parametrize(("low", "dtype"), [(0, "uint64"), (-(2**63), "int64")])
def test_wide_ranges_of_integers_have_no_bias(low, dtype):
    """A remainder would favour the first third of this range, and a bare product every third number."""
    high = low + 3 * 2**62
    for bounds in ((low, high), (np.array([low], dtype), np.array([high], dtype))):
        x = [value - low for value in random.randint(*bounds, 3000, dtype).tolist()]
        assert_even([(value >> 62, value % 3) for value in x], 9)
    assert_even([value >> 62 for value in random.randint(low, low + 2**64, 3000, dtype).tolist()], 4)


def test_neighbours_and_successive_draws_are_independent():
    first, second = (random.randint(4, size=COUNT).tolist() for _ in range(2))
    for other in (second, second[1:], first[1:], first[256:]):
        assert_even(zip(first, other, strict=False), 16)


def test_multinomial_has_the_joint_distribution():
    chances = [0.2, 0, 0.5, 0.3]
    found = collections.Counter(map(tuple, random.multinomial(4, chances, COUNT).tolist()))
    expected = stats.multinomial(4, chances).pmf(list(found)) * COUNT
    assert stats.chisquare(list(found.values()), expected).pvalue > UNLIKELY


def test_weighted_choice_among_many():
    chances = numpy.arange(1000) % 7 * (numpy.arange(1000) < 900)
    found = numpy.bincount(random.choice(1000, COUNT, p=chances / chances.sum()).asnumpy(), minlength=1000)
    assert not found[chances == 0].any()
    assert stats.chisquare(found[chances > 0], chances[chances > 0] / chances.sum() * COUNT).pvalue > UNLIKELY


def test_picks_without_replacement_come_in_the_order_of_successive_draws():
    chances = numpy.array([0.6, 0.3, -0.0, 0.1])
    found = collections.Counter(tuple(random.choice(4, 2, False, chances).tolist()) for _ in range(400))
    pairs = list(itertools.permutations([0, 1, 3], 2))
    expected = [400 * chances[a] * chances[b] / (1 - chances[a]) for a, b in pairs]
    assert stats.chisquare([found[pair] for pair in pairs], expected).pvalue > UNLIKELY
    assert random.choice(3, 2, False, [0, 1e-320, 1]).tolist() == [2, 1]
    assert_even([tuple(random.permutation(3).tolist()) for _ in range(300)], 6)


@pytest.mark.parametrize("population", [6000, 66_000, 2**63 - 1])
def test_few_picks_from_a_large_population(population):
    x = random.choice(population, 6000, replace=False).tolist()
    assert len(set(x)) == 6000
    quarters = [4 * value // population for value in x]
    assert_even(zip(quarters[::2], quarters[1::2], strict=True), 16)
    assert_even([(position % 4, value % 4) for position, value in enumerate(x)], 16)


def everything(x):
    return [
        *(random.uniform(size=9), random.normal(size=9), random.randint(99, size=9), random.gamma(0.5, size=9)),
        *(random.poisson(50, 9), random.binomial(99, 0.5, 9), random.dirichlet([1, 2], 9), random.permutation(x)),
    ]


def test_a_seed_repeats_the_draws_in_a_graph_and_on_another_gpu():
    def after_seed(function, device):
        mx.random.seed(4)
        with device:
            return [[y.tolist() for y in function(np.arange(9))] for _ in range(3)]

    block, expected = Counted(everything), after_seed(everything, mx.gpu())
    assert after_seed(block, mx.gpu()) == expected == after_seed(everything, mx.gpu(mx.npx.num_gpus() - 1))
    assert block.runs == 1
    assert all(first != second for first, second in zip(*expected[:2], strict=True))


@pytest.mark.emulated
def test_draws_with_plain_numbers_do_not_wait():
    x = np.arange(9)
    memory.counts.clear()
    everything(x)
    assert memory.counts["to_host"] == RECORD_BYTES  # the check of the bounds of the permutation's indices
