"""The GPU's own kernels for what the CPU leaves to NumPy: long inputs, ties, NaN, infinity and nothing at all."""

import re

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, np
from glueball.backends.cuda import transfers

pytestmark = pytest.mark.gpu

INF, NAN = numpy.inf, numpy.nan
AWKWARD = numpy.array([NAN, -NAN, INF, -INF, 0.0, -0.0, 1, -1, 2.5, -2.5, 3])
ESTIMATORS = ["auto", "fd", "doane", "scott", "stone", "rice", "sturges", "sqrt"]


def drawn(shape, dtype="float32", seed=0):
    """With many ties, and the extremes of the dtype."""
    rng, dtype = numpy.random.default_rng(seed), numpy.dtype(dtype)
    if dtype.kind == "c":
        return numpy.stack([drawn(shape, "f8", seed + part) for part in (0, 1)], -1).view("c16")[..., 0].astype(dtype)
    if dtype.kind in "iu":
        limits = numpy.iinfo(dtype)
        return rng.choice(numpy.array([limits.min, limits.max, limits.max - 1, 0, 1, 2, 7], dtype), shape)
    return rng.choice(AWKWARD, shape).astype(dtype)


def normal(*shape):
    return numpy.random.default_rng(0).normal(size=shape)


def results_on(device, function, inputs):
    results = function(*(np.asarray(x, device=device) for x in inputs))
    results = results if isinstance(results, tuple) else [results]
    assert all(y.device == device for y in results)
    return [y.asnumpy() for y in results]


def agree(function, *inputs, rtol=0):
    for actual, wanted in zip(*(results_on(each, function, inputs) for each in (mx.gpu(), mx.cpu())), strict=True):
        for part in (numpy.real, numpy.imag):
            if rtol:
                assert_allclose(part(actual), part(wanted), rtol, strict=True)
            else:
                assert_array_equal(part(actual), part(wanted), strict=True)


@pytest.mark.parametrize("dtype", ["bool", "int64", "uint64", "float16", "float32", "complex64"])
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_and_puts_nan_last(dtype, descending):
    for shape, axis in [((1100,), 0), ((2, 70, 3), 1), ((3, 1), 1), ((0, 3), 1)]:
        agree(
            lambda x, axis=axis: (np.sort(x, axis, descending, True), np.argsort(x, axis, descending)),
            drawn(shape, dtype),
        )


def test_lexsort_takes_keys_of_any_dtype():
    keys = [drawn((90, 2), dtype, seed) for seed, dtype in enumerate(["float32", "bool", "int64"])]
    agree(lambda *keys: np.lexsort(keys, 0), *keys)


@pytest.mark.parametrize("dtypes", [("f4", "f4"), ("i8", "f4"), ("i8", "u8"), ("c8", "c8")], ids=str)
@pytest.mark.parametrize("length", [0, 1, 40])
def test_searching(dtypes, length):
    a, v = drawn(length, dtypes[0]), drawn((8, 9), dtypes[1], 5)
    agree(lambda a, v: (np.searchsorted(a, v), np.searchsorted(a, v, "right")), numpy.sort(a), v)
    members = a.tolist()
    expected = [[any(value == member for member in members) for value in row] for row in v.tolist()]
    assert_array_equal(results_on(mx.gpu(), np.isin, [v, a])[0], expected)


def test_a_negative_number_is_not_among_unsigned_ones():
    (found,) = results_on(
        mx.gpu(), np.isin, [numpy.array([-1, 2**62 + 1, 3]), numpy.array([2**64 - 1, 2**62, 3], "u8")]
    )
    assert found.tolist() == [False, False, True]


@pytest.mark.parametrize("edges", [[], [1], [1, 1], [-1, -1, 0, 1, 1, 3], [3, 3, 1, 0, 0, -INF], [0, 1, NAN]], ids=str)
def test_digitize(edges):
    agree(lambda x, edges: (np.digitize(x, edges), np.digitize(x, edges, True)), AWKWARD, numpy.array(edges, float))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((9, 11), None), (0, None), ((), None), (30, 0), ((2, 150), 1), ((3, 0), 0), ((0, 3), 0)],
    ids=str,
)
@pytest.mark.parametrize("equal_nan", [False, True])
def test_unique(shape, axis, equal_nan):
    agree(lambda x: np.unique(x, True, True, True, axis, equal_nan=equal_nan), drawn(shape))


@pytest.mark.parametrize("shape", [(1, 5000, 1), (2, 128, 3), (2, 65, 3), (2, 0, 3)], ids=str)
def test_running_results(shape):
    agree(lambda x: (np.cumsum(x, 1), np.cumprod(x | 1, 1), np.cumsum(x, 1, "bool")), drawn(shape, "int8"))
    agree(lambda x: np.cumsum(x, 1), abs(normal(*shape)) * (1 - 2j), rtol=1e-14)
    agree(lambda x: np.cumprod(x, 1), 1 + normal(*shape) / 100)


def test_a_running_sum_stays_put_at_zeros():
    terms = numpy.maximum(normal(20_000), 0)
    steps = numpy.diff(results_on(mx.gpu(), np.cumsum, [terms])[0], prepend=0)
    assert_array_equal(numpy.sign(steps), numpy.sign(terms))


def test_a_zero_ends_a_running_product_that_would_overflow():
    def with_gradient(x):
        x.attach_grad()
        with autograd.record():
            y = np.cumprod(x)
        y.backward()
        return y, x.grad

    agree(with_gradient, numpy.array([0, *[1e100] * 200]))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_long_convolutions(mode):
    for dtype in ("int64", "bool"):
        agree(lambda a, v: np.convolve(a, v, mode), drawn(310, dtype), drawn(300, dtype, 1))
    agree(lambda a, v: np.convolve(a, v, mode), normal(5) + 1j, normal(9) * (1 + 2j), rtol=1e-13)


@pytest.mark.parametrize("count", [0, 700])
def test_weights_add_up_in_the_order_of_the_cpu(count):
    x, weights = drawn(count, "uint8"), normal(count)
    for each in (weights, weights * 1j, drawn(count, "int64")):
        agree(lambda x, w: (np.bincount(x, w, 3), np.histogram(x, [0, 2, 255], weights=w)[0]), x, each)


def test_histograms_put_values_on_edges_in_the_same_bins():
    agree(np.histogram, drawn(500), numpy.array([-INF, -1, 0, 0, 2.5, 3, 3]))
    for values in (numpy.linspace(-1, 2, 301, dtype="float32"), numpy.ones(4), numpy.ones(0)):
        agree(lambda x: np.histogram(x, 30), values)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("span", [None, (-1, 20.5)], ids=str)
def test_estimators_choose_the_bins_that_numpy_does(estimator, span):
    samples = [
        numpy.exp(normal(100)).astype("float32"),
        (normal(400) * 30).astype("int8"),
        numpy.ones(3),
        numpy.ones(0),
    ]
    for values in samples[:: 2 if estimator == "stone" else 1]:
        agree(lambda x: np.histogram_bin_edges(x, estimator, span), values)


def test_weighted_quantiles_skip_what_has_no_weight():
    x, weights = normal(3, 200), numpy.resize([0, 0.1, 0.1, 0], (3, 200))
    x[1], x[2, :50] = NAN, NAN
    agree(
        lambda x, w, q: np.nanquantile(x, q, 1, method="inverted_cdf", weights=w), x, weights, numpy.linspace(0, 1, 21)
    )


@pytest.mark.parametrize("values", [[4], [1, 2, 5, -3, 0], [INF, INF, 1, -INF, NAN], [1j, 2, 3 - 1j, 0, 5]], ids=str)
def test_interp(values):
    x, knots = numpy.append(AWKWARD, [-0.5, 0.5, 2]), numpy.array([-1, 0, 1, 1, 2.5])
    agree(np.interp, x, knots[: len(values)], numpy.array(values) + 0.0, rtol=1e-15)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_frexp_to_the_ends_of_a_dtype(dtype):
    info = numpy.finfo(dtype)
    agree(np.frexp, numpy.array([*AWKWARD, info.max, info.tiny, -3 * info.smallest_subnormal], dtype))


def test_special_functions_over_their_range():
    x = numpy.array([*AWKWARD, 1e-200, 24.99, -25, 100, 713, 715, 1e300])
    agree(np.i0, x, rtol=4e-15)
    agree(np.sinc, x[:-1], rtol=4e-15)
    agree(np.sinc, numpy.array([0, 0.3 + 0.4j, -1.2 + 2j]), rtol=1e-14)


@pytest.mark.parametrize("bitorder", ["big", "little"])
def test_bits(bitorder):
    agree(lambda x: np.packbits(x, 1, bitorder), drawn((2, 19, 3), "int64"))
    for length, count in [(3, 29), (3, -5), (0, 4)]:
        agree(lambda x, count=count: np.unpackbits(x, 1, count, bitorder), drawn((2, length, 3), "uint8"))


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (np.digitize, [[1.5], [1, 1, 3, 2]]),
        (np.digitize, [[1.5], [1, 0, 1]]),
        (np.histogram, [[1.5], [1, 3, 2]]),
        (np.histogram, [[1.5], [1, NAN]]),
        (np.histogram, [[1, INF]]),
        (np.histogram, [[1, 1 + 2**-51]]),
        (lambda x: np.histogram(x, 3, (2, 1)), [[1.5]]),
        (lambda x: np.histogram(x, "auto"), [[1, NAN]]),
        (lambda x: np.histogram(x, "best"), [[1.5]]),
        (np.bincount, [[1, 2.5, -1]]),
        (np.bincount, [[1, INF]]),
        (lambda x: np.isin(x, x, kind="table"), [[1.5]]),
        *(
            (lambda x, w: np.quantile(x, 0.5, method="inverted_cdf", weights=w), [[1, 2], w])
            for w in ([2, -1], [0, 0], [1, NAN])
        ),
    ],
)
def test_mistakes_get_the_message_of_the_cpu(function, inputs):
    inputs = list(map(numpy.array, inputs))
    with pytest.raises(ValueError, match=r"^\w+: ") as on_cpu:
        results_on(mx.cpu(), function, inputs)
    with pytest.raises(ValueError, match=re.escape(str(on_cpu.value))):
        results_on(mx.gpu(), function, inputs)


@pytest.mark.emulated
@pytest.mark.parametrize(
    "function",
    [
        np.unique,
        np.trim_zeros,
        np.histogram,
        lambda x: np.histogram(x, "auto"),
        lambda x: np.bincount(x > 0),
        lambda x: np.polymul(x, x[:2]),
    ],
)
def test_only_flags_and_lengths_come_back(function, monkeypatch):
    x, sizes, queue = np.asarray(normal(1000), device=mx.gpu()), [], transfers._queue

    def noting(target, source, nbytes, kind):
        sizes.append(nbytes * (kind == transfers._TO_HOST))
        queue(target, source, nbytes, kind)

    monkeypatch.setattr(transfers, "_queue", noting)
    function(x)
    assert 0 < max(sizes) <= 16
