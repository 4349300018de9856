"""What holds for any shape and any number of threads, and numerical traps."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import autograd, np, npx
from glueball.nd.ops.nn.softmax import cross_entropy, labelled_scores
from operator_table import ENTRIES, checks, networks, references
from operator_table.arrays import like_numpy
from operator_table.entry import entry

pytestmark = pytest.mark.usefixtures("instruction_set", "device")
# Around the widths of vectors and of the matmul's tiles.
SIZES = [1, 1, 2, 3, 5, 6, 7, 8, 9, 15, 16, 17, 31, 33, 65]


def ints(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def sizes(rng, count, choices=SIZES):
    return rng.choice(choices, count).tolist()


def random_convolution(rng):
    count, groups, batch = ints(rng, 1, 3, 3)
    window, stride, dilate = (ints(rng, 1, high, count) for high in (5 - count, 4, 3))
    pad, (channels, filters) = ints(rng, 0, 3, count), sizes(rng, 2, SIZES[:-3])
    space = [
        max(1, d * (w - 1) + 1 - 2 * p) + int(rng.integers(6)) for w, d, p in zip(window, dilate, pad, strict=True)
    ]
    options = {"stride": stride, "dilate": dilate, "pad": pad, "num_group": groups}
    x, weight = (batch, channels * groups, *space), (filters * groups, channels, *window)
    return rng.choice(networks.convolution(x, weight, rng.random() < 0.5, **options))


def random_pooling(rng):
    count, batch = ints(rng, 1, 3, 2)
    window, stride, convention = ints(rng, 1, 4, count), ints(rng, 1, 4, count), rng.choice(["valid", "full"])
    pad = [int(rng.integers(w)) for w in window]
    if convention == "full":  # the last window must start inside the image
        stride = [min(s, w - p) for s, w, p in zip(stride, window, pad, strict=True)]
    space = [max(1, w - 2 * p) + int(rng.integers(6)) for w, p in zip(window, pad, strict=True)]
    x = (batch, *sizes(rng, 1, SIZES[:-3]), *space)
    return rng.choice(networks.pooling(x, kernel=window, stride=stride, pad=pad, pooling_convention=convention))


def random_matmul(rng):
    (m, n), (k,) = sizes(rng, 2, [*SIZES, 97, 193]), sizes(rng, 1, [*SIZES, 257, 513, 2049])
    stack = ints(rng, 1, 3, rng.integers(3 if k < 100 else 1))
    a, b = ([n if rng.random() < 0.7 else 1 for n in stack[rng.integers(3) :]] for _ in range(2))
    return like_numpy(np.matmul, (*a, m, k), (*b, k, n))


def random_reduction(rng):
    shape = sizes(rng, rng.integers(1, 5), SIZES[:-3])
    function = rng.choice([np.sum, np.mean, np.var, np.max, np.min, np.argmax, np.argmin])
    axes = tuple(axis for axis in rng.permutation(len(shape)).tolist() if rng.random() < 0.5)
    axis = axes if function not in (np.argmax, np.argmin) else axes[0] if axes else None
    return like_numpy(function, tuple(shape), options={"axis": axis, "keepdims": rng.random() < 0.5})


def random_batch_norm(rng):
    shape = (3, *sizes(rng, rng.integers(1, 4), SIZES[2:-3]))
    return rng.choice(networks.batch_norm(shape, axis=int(rng.integers(len(shape)))))


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize(
    "draw", [random_convolution, random_pooling, random_matmul, random_reduction, random_batch_norm]
)
def test_random_shapes_match_the_references(draw, seed):
    rng = numpy.random.default_rng(seed)
    case, layout = draw(rng), rng.choice(checks.LAYOUTS)
    checks.check_values(case, "float32", [layout])
    checks.check_finite_differences(case)
    checks.check_gradients(case, "float32", [layout])
    checks.check_hybridized(case, "float32", layout)


LARGE = [case for case in ENTRIES if any(numpy.prod(operand.shape) > 15_000 for operand in case.operands)]
LARGE.append(entry(np.sum, numpy.sum, (1_000_003,)))


@pytest.mark.cpu_only
@pytest.mark.parametrize("case", LARGE, ids=str)
def test_bits_do_not_depend_on_the_thread_count(case, set_threads):
    # Sums of float32 are kept in float64, where a change of order could go unseen.
    for dtype in ("float32", "float64") if case.function in (np.sum, npx.batch_norm) else ("float32",):
        inputs, outcomes = checks.inputs_for(case, dtype), set()
        for count in (1, 2, 3, 7):
            set_threads(count)
            results, gradients = checks.differentiate(case, inputs)
            outcomes.add(b"".join(x.tobytes() for x in results + gradients))
        assert len(outcomes) == 1


def gradient(function, values, dtype="float32"):
    x = np.array(values, dtype)
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad.asnumpy()


@pytest.mark.parametrize("columns", [1, 3])
def test_a_million_rows_sum_without_drift(columns):
    x = np.full((1_000_000, columns), 0.1)
    assert x.sum(0).tolist() == [100_000] * columns
    assert x.mean(0).tolist() == [numpy.float32(0.1)] * columns
    assert gradient(lambda bias: x * bias, [1] * columns).tolist() == [100_000] * columns


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_global_pooling_of_a_large_image_does_not_drift(layout):
    x = np.full((1, 2, 1000, 1000) if layout == "NCHW" else (1, 1000, 1000, 2), 0.1)
    for pool_type, expected in [("avg", 0.1), ("sum", 100_000)]:
        assert_allclose(npx.pooling(x, pool_type=pool_type, global_pool=True, layout=layout).asnumpy(), expected, 1e-7)


def test_half_precision_totals_do_not_overflow_on_the_way():
    x = np.full(100_000, 8, "float16")
    assert (x.mean().item(), x.var().item(), x.sum(dtype="float32").item()) == (8, 0, 800_000)
    for function in (np.mean, np.max):
        assert_array_equal(gradient(function, x, "float16"), numpy.float16(1e-5))


def test_batch_norm_far_from_zero():
    x, mean, variance = np.arange(40_000, 40_004)[:, None], np.zeros(1), np.ones(1)
    with autograd.train_mode():
        y = npx.batch_norm(x, np.ones(1), np.zeros(1), mean, variance, eps=1e-5)
    assert_allclose(y.asnumpy().ravel(), [-1.342, -0.447, 0.447, 1.342], atol=5e-4)
    assert_allclose([mean.item(), variance.item(), x.var().item()], [4000.15, 0.9 + 0.125, 1.25], rtol=1e-6)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_batch_norm_moves_its_statistics_only_when_training(axis):
    x = numpy.random.default_rng(0).normal(3, 2, (4, 5, 20))
    rows = numpy.moveaxis(x, axis, -1).reshape(-1, x.shape[axis])
    gamma, beta, mean, variance = (np.ones(x.shape[axis], "float64") for _ in range(4))
    npx.batch_norm(x, gamma, beta, mean, variance, axis=axis)
    with autograd.train_mode():
        npx.batch_norm(x, gamma, beta, mean, variance, use_global_stats=True, axis=axis)
        npx.batch_norm(x, gamma, beta, mean, variance, momentum=0.75, axis=axis)
    assert_allclose(mean.asnumpy(), 0.75 + 0.25 * rows.mean(0), rtol=1e-13)
    assert_allclose(variance.asnumpy(), 0.75 + 0.25 * rows.var(0), rtol=1e-13)


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (npx.sigmoid, [-200, 0, 200], [0, 0.25, 0]),
        (np.tanh, [-200, 0, 200], [0, 1, 0]),
        (lambda x: npx.activation(x, "softrelu"), [-200, 0, 200], [0, 0.5, 1]),
        (lambda x: npx.activation(x, "log_sigmoid"), [-200, 0, 200], [1, 0.5, 0]),
        (npx.relu, [-1, 0, 1], [0, 0, 1]),
        (np.absolute, [-1, 0, 1], [-1, 0, 1]),
        (lambda x: x**0, [0, 2], [0, 0]),
        (lambda x: 0**x, [0, 2], [0, 0]),
        (lambda x: np.maximum(x, x), [1, 2], [1, 1]),
        (np.max, [3, 1, 3], [0.5, 0, 0.5]),
        (np.prod, [2, 0, 3], [0, 6, 0]),
        (np.prod, [0, 0, 3], [0, 0, 0]),
        (np.prod, [2**-100, 2**-90], [2**-90, 2**-100]),
        (np.prod, [2**100, 2**90], [2**90, 2**100]),
        (lambda x: npx.pooling(x[None, None], 2), [5, 5, 1], [1, 1, 0]),
        (lambda x: cross_entropy(x, np.array(0), 0), [-1000, 1000, -numpy.inf], [-1, 1, 0]),
    ],
)
def test_gradients_at_extremes_and_ties(function, values, expected):
    assert gradient(function, [float(value) for value in values]).tolist() == expected


def test_softmax_of_extreme_scores():
    x = np.array([[1000, 1000, -numpy.inf], [-3e38, 3e38, 0], [-1000, -2000, -3000]])
    assert npx.softmax(x).tolist() == [[0.5, 0.5, 0], [0, 1, 0], [1, 0, 0]]
    assert npx.log_softmax(x)[2].tolist() == [0, -1000, -2000]
    assert_allclose(cross_entropy(x, np.array([0, 1, 2]), 1).asnumpy(), [numpy.log(2), 0, 2000], rtol=1e-7)


@pytest.mark.parametrize("function", [cross_entropy, labelled_scores])
@pytest.mark.parametrize("label", [9, 3, -1, 1.5, numpy.nan])
def test_a_label_out_of_range_is_an_index_error(function, label):
    with pytest.raises(IndexError, match=str(label)):
        function(np.ones((2, 3)), np.array([0, label]), 1)


@pytest.mark.parametrize("shape", [(3, 5), (70, 67), (2, 70_001)])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_reductions_with_nan_infinity_and_ties(shape, axis):
    rng = numpy.random.default_rng(0)
    x = rng.integers(-2, 3, shape).astype("float32")
    x.flat[rng.choice(x.size, 4, replace=False)] = [numpy.nan, numpy.nan, numpy.inf, -numpy.inf]
    for name in ["max", "min", "argmax", "argmin", "sum", "any", "all"]:
        with numpy.errstate(invalid="ignore"):
            expected = getattr(numpy, name)(x, axis)
        assert_array_equal(getattr(np, name)(np.asarray(x), axis).asnumpy(), expected, name, strict=True)


def test_nan_reaches_only_the_windows_that_hold_it():
    x = numpy.random.default_rng(0).integers(-9, 0, (1, 3, 9, 9)).astype("float32")
    x[0, 1, 4, 4], x[0, 2, :3, :3] = numpy.nan, -numpy.inf
    for options in [{"pool_type": "max"}, {"pool_type": "sum"}]:
        actual = npx.pooling(x, 3, 2, 1, **options).asnumpy()
        assert_array_equal(actual, references.pooling(x, 3, 2, 1, **options))
    weight = numpy.ones((2, 3, 3, 3), "float32")
    assert_array_equal(npx.convolution(x, weight, pad=1).asnumpy(), references.convolution(x, weight, pad=1))


def test_batch_norm_keeps_a_mean_that_float32_cannot_hold():
    def run(dtype):
        x = np.array([[40000], [40001], [40003]], dtype)
        x.attach_grad()
        with autograd.record():
            y = npx.batch_norm(x, *(np.full(1, value, dtype) for value in (1, 0, 0, 1)), eps=0)
        y.backward(np.array([[1], [-2], [4]], dtype))
        return y.asnumpy().ravel(), x.grad.asnumpy()

    (y, gradient), (_, exact_gradient) = run("float32"), run("float64")
    assert_allclose(y, numpy.array([-4, -1, 5]) / 14**0.5, rtol=1e-6)
    assert_allclose(gradient, exact_gradient, rtol=1e-5)


def test_a_large_pooling_window_does_not_drift():
    pooled = npx.pooling(np.full((1, 1, 501, 500), 0.1), 500, pool_type="avg")
    assert_array_equal(pooled.asnumpy(), numpy.float32(0.1))


def test_absurd_sizes_neither_overflow_nor_hang():
    with pytest.raises(ValueError, match="too large"):
        npx.pooling(np.ones((1, 1, 4, 4)), 2**32, 2**32, 2**31, "avg")
    assert npx.batch_norm(np.ones((2**40, 3, 0)), *(np.ones(3) for _ in range(4))).shape == (2**40, 3, 0)


@pytest.mark.parametrize("shape", [(300_001,), (3, 270_000), (40, 9001)])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "bool"])
def test_the_first_extreme_of_a_long_row_is_found(shape, dtype, instruction_set):
    rng = numpy.random.default_rng(0)
    host = numpy.ones(shape, dtype)
    for value in (0, 2, *[numpy.nan] * (host.dtype.kind == "f")):
        host.flat[rng.integers(host.size, size=7)] = value
        for name in ("argmax", "argmin"):
            assert_array_equal(getattr(np.asarray(host), name)(-1).asnumpy(), getattr(host, name)(-1))


@pytest.mark.parametrize("few", [1, 2, 4])
@pytest.mark.parametrize("rows", [7, 35, 1001, 9003])
def test_a_few_vectors_times_many_rows(few, rows, instruction_set, set_threads):
    rng = numpy.random.default_rng(rows)
    vectors, matrix = (rng.normal(size=(count, 45)).astype("float32") for count in (few, rows))
    results = []
    for threads in (1, 3):
        set_threads(threads)
        results.append((np.array(vectors) @ np.array(matrix).T).asnumpy())
    assert_allclose(results[0], vectors.astype(float) @ matrix.T, atol=2e-5)
    assert results[0].tobytes() == results[1].tobytes()
