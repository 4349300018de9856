"""Each result of a fast kernel errs by little beside the absolute terms of its own sum. The reference is float64."""

import math
import zlib

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, np, npx
from glueball.backends.cpu import winograd
from glueball.gluon import nn
from glueball.graph.passes import attention, blocked_attention
from glueball.pyx import kernels
from helpers import Counted, normals

BOUND = 1e-4


@pytest.fixture
def rng(request):
    return numpy.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def planned(monkeypatch):
    """The modes and the kernels of the convolutions that are planned by Winograd's method."""
    found, make = [], kernels.Winograd

    def noted(mode, *args, **kwargs):
        kernel = make(mode, *args, **kwargs)
        if mode not in ("survey", "weights"):
            found.append((mode, kernel))
        return kernel

    monkeypatch.setattr(kernels, "Winograd", noted)
    return found


@pytest.fixture
def always_winograd(monkeypatch):
    monkeypatch.setattr(winograd, "_WORTHWHILE_SHARE", 1e9)


def assert_bounded(found, expected, terms, bound=BOUND):
    finite = numpy.isfinite(expected)
    assert_array_equal(found[~finite], expected[~finite])
    excess = abs(found[finite] - expected[finite]) - bound * terms[finite]
    assert excess.max(initial=0) <= 0


def with_gradients(function, inputs, cotangent):
    arrays = [np.array(x, "float32") for x in inputs]
    for x in arrays:
        x.attach_grad()
    with autograd.record():
        y = function(*arrays)
    y.backward(np.array(cotangent, "float32"))
    return [y.asnumpy(), *(x.grad.asnumpy() for x in arrays)]


def hybridized_convolution(x, weight, cotangent, pad=(1, 1)):
    block = Counted(lambda x, weight: npx.convolution(x, weight, pad=pad))
    return with_gradients(block, [x, weight], cotangent)


def convolution_by_taps(x, weight, cotangent, pad):
    """The result and both gradients, in float64."""
    x, weight, cotangent = (each.astype("float32").astype(float) for each in (x, weight, cotangent))
    padded, (height, width) = numpy.pad(x, [(0, 0), (0, 0), pad[:1] * 2, pad[1:] * 2]), cotangent.shape[2:]
    y, of_padded, of_weight = map(numpy.zeros_like, (cotangent, padded, weight))
    with numpy.errstate(invalid="ignore"):
        for i, j in numpy.ndindex(3, 3):
            window = (..., slice(i, i + height), slice(j, j + width))
            y += numpy.einsum("nchw,fc->nfhw", padded[window], weight[..., i, j], optimize=True)
            of_padded[window] += numpy.einsum("nfhw,fc->nchw", cotangent, weight[..., i, j], optimize=True)
            of_weight[..., i, j] = numpy.einsum("nfhw,nchw->fc", cotangent, padded[window], optimize=True)
    return y, of_padded[..., pad[0] : pad[0] + x.shape[2], pad[1] : pad[1] + x.shape[3]], of_weight


def check_convolution(x, weight, cotangent, pad=(1, 1), bound=BOUND):
    found = hybridized_convolution(x, weight, cotangent, pad)
    expected = convolution_by_taps(x, weight, cotangent, pad)
    terms = convolution_by_taps(abs(x), abs(weight), abs(cotangent), pad)
    for results in zip(found, expected, terms, strict=True):
        assert_bounded(*results, bound)


def by_pixel(x):
    return (len(x), 1, *x.shape[2:])


def columns(x):
    return numpy.arange(x.shape[-1])


IMAGES = {
    "rectified": lambda x, rng: x.clip(0),
    "sparse": lambda x, rng: x * (rng.random(x.shape) < 0.02),
    "few pixels": lambda x, rng: x * (rng.random(by_pixel(x)) < 0.1),
    "flat": lambda x, rng: x[..., :1, :1] * (columns(x) < 3) + 0 * x,
    "outliers": lambda x, rng: numpy.where(rng.random(x.shape) < 0.002, 1e6, x),
    "bright pixels": lambda x, rng: numpy.where(rng.random(by_pixel(x)) < 0.03, 10 ** rng.uniform(1, 4), x),
    "heavy tails": lambda x, rng: x * numpy.exp(3 * rng.standard_normal(by_pixel(x))),
    "ramp": lambda x, rng: x * 10.0 ** (columns(x) - 8),
    "uneven channels": lambda x, rng: x.clip(0) * numpy.exp(4 * rng.standard_normal((x.shape[1], 1, 1))),
    "tiny": lambda x, rng: 1e-16 * x * (rng.random(x.shape) < 0.1),
    "huge": lambda x, rng: 1e15 * x * (rng.random(x.shape) < 0.1),
}


def diagonal_blocks(weight):
    filters, channels = (numpy.arange(size) < size // 2 for size in weight.shape[:2])
    return (filters[:, None] == channels)[..., None, None]


def dirac(weight):
    return numpy.eye(*weight.shape[:2])[..., None, None] * numpy.outer([0, 1, 0], [0, 1, 0])


WEIGHTS = {
    "ones": lambda w, rng: numpy.ones_like(w),
    "heavy tails": lambda w, rng: rng.standard_t(2, w.shape),
    "Dirac": lambda w, rng: dirac(w),
    "nearly Dirac": lambda w, rng: dirac(w) + 1e-5 * w,
    "causal mask": lambda w, rng: w * (numpy.arange(9) < 4).reshape(3, 3),
    "one masked filter": lambda w, rng: numpy.concatenate([w[1:], w[:1] * [0, 1, 1]]),
    "blocks": lambda w, rng: w * diagonal_blocks(w),
    "nearly blocks": lambda w, rng: w * (diagonal_blocks(w) + 1e-6),
    "pruned": lambda w, rng: w * (rng.random(w.shape) < 0.3),
    "ignored channels": lambda w, rng: w * rng.choice([1, 1, 0, 1e-9], (w.shape[1], 1, 1)),
}


def random_case(rng, mode):
    """Normal operands of odd sizes, for which both the convolution and the input's gradient run in this mode."""
    channels, filters = rng.choice([17, 32, 45, 70], 2)
    space, pad = rng.integers(7, 11, 2), tuple(rng.integers(0, 3, 2).tolist())
    batch = 1 if mode == "few_tiles" else 18
    shapes = (batch, channels, *space), (filters, channels, 3, 3), (batch, filters, *(space + 2 * numpy.array(pad) - 2))
    return *map(rng.standard_normal, shapes), pad


@pytest.mark.parametrize("mode", ["few_tiles", "convolve"])
@pytest.mark.parametrize("kind", IMAGES)
def test_kinds_of_images(kind, mode, rng, instruction_set, always_winograd, planned):
    x, weight, cotangent, pad = random_case(rng, mode)
    odd_x, odd_cotangent = IMAGES[kind](x, rng), IMAGES[kind](cotangent, rng)
    for pair in [(odd_x, cotangent), (x, odd_cotangent), (odd_x, odd_cotangent)]:
        check_convolution(pair[0], weight, pair[1], pad)
    assert {name for name, _ in planned} == {mode, "weight_gradient"}


@pytest.mark.parametrize("mode", ["few_tiles", "convolve"])
@pytest.mark.parametrize("kind", WEIGHTS)
def test_kinds_of_weights(kind, mode, rng, instruction_set, always_winograd):
    """Half of the channels are dense, so that no pixel looks small."""
    x, weight, cotangent, pad = random_case(rng, mode)
    for image in (x, cotangent):
        half = image[:, : image.shape[1] // 2]
        half[...] = IMAGES["few pixels"](half, rng)
    check_convolution(x, WEIGHTS[kind](weight, rng), cotangent, pad)


@pytest.mark.parametrize("mode", ["few_tiles", "convolve"])
@pytest.mark.parametrize("odd", [math.nan, math.inf])
@pytest.mark.parametrize("operand", [0, 2])
def test_a_value_that_is_not_finite_stays_in_its_windows(operand, odd, mode, rng, instruction_set, always_winograd):
    case = random_case(rng, mode)
    case[operand][0, 3, 4, 4] = odd
    check_convolution(*case)


@pytest.mark.parametrize("no_data", [-9999, 1e6, 1e30])
def test_no_data_under_a_masked_gradient(no_data, rng, instruction_set):
    x, weight, cotangent = map(rng.standard_normal, [(4, 32, 18, 18), (32, 32, 3, 3), (4, 32, 18, 18)])
    x[..., :6], cotangent[..., :7] = no_data, 0
    check_convolution(x, weight, cotangent)
    check_convolution(x, weight, abs(numpy.sign(cotangent)))


def test_supports_that_are_near_but_disjoint(rng, instruction_set, planned):
    """In a few channels and filters, which are mended without the direct kernel."""
    x, weight, cotangent = map(rng.standard_normal, [(16, 32, 16, 16), (40, 32, 3, 3), (16, 40, 16, 16)])
    x[:, 3, :, 5:], cotangent[:, 37, :, :6] = 0, 0
    x[:, 9], x[2, 9, 0, 0] = 0, 1
    check_convolution(x, weight, cotangent)
    assert dict(planned)["weight_gradient"].mended >= 9 + 5 * 40


@pytest.mark.parametrize("shape", [(8, 32, 14, 14), (2, 64, 23, 21), (2, 256, 7, 7)])
def test_ordinary_operands_need_no_mending(shape, rng, planned):
    x, weight, cotangent = map(rng.standard_normal, [shape, (shape[1], shape[1], 3, 3), shape])
    check_convolution(x.clip(0), weight, cotangent, bound=3e-6)
    assert [kernel.mended for _, kernel in planned] == [0, 0, 0]


def test_dead_channels_and_flat_backgrounds_need_no_mending(rng, planned):
    x, weight = rng.standard_normal((2, 64, 24, 24)).clip(0), rng.standard_normal((64, 64, 3, 3))
    x[..., :10], x[:, 5] = x[..., :1, :1], 0
    weight[:, 5] *= 1e-12
    weight[7] = 1e-10 * rng.standard_normal((64, 3, 3))
    check_convolution(x, weight, x)
    assert planned[0][1].mended == 0


@pytest.mark.parametrize("kind", ["sparse", "outliers", "heavy tails"])
def test_mending_has_the_same_bits_on_any_number_of_threads(kind, rng, set_threads, planned):
    x, cotangent = (IMAGES[kind](rng.standard_normal((9, size, 14, 15)), rng) for size in (48, 80))
    weight, found = rng.standard_normal((80, 48, 3, 3)), set()
    for count in (1, 2, 3, 7):
        set_threads(count)
        found.add(b"".join(result.tobytes() for result in hybridized_convolution(x, weight, cotangent)))
    assert len(found) == 1
    assert planned[0][1].mended > 0


@pytest.mark.parametrize("odd", [0, 1e9, math.nan])
def test_a_sample_does_not_depend_on_the_rest_of_its_batch(odd, rng, planned):
    x = IMAGES["heavy tails"](rng.standard_normal((6, 32, 14, 14)), rng)
    weight, changed = rng.standard_normal((32, 32, 3, 3)), x.copy()
    changed[1:, :, 3:9] = odd
    before, after = (hybridized_convolution(each, weight, x)[0] for each in (x, changed))
    assert_array_equal(before[0], after[0])
    assert planned


def test_mended_outputs_get_the_epilogue(rng, instruction_set, planned):
    x = IMAGES["few pixels"](IMAGES["heavy tails"](rng.standard_normal((3, 32, 15, 14)), rng), rng)
    weight, bias, other = map(rng.standard_normal, [(37, 32, 3, 3), (37,), (3, 37, 15, 14)])
    block = Counted(lambda x, weight, bias, other: npx.relu(npx.convolution(x, weight, bias, pad=1) + other))
    found = block(*(np.array(each, "float32") for each in (x, weight, bias, other))).asnumpy()
    sums, terms = (convolution_by_taps(*pair, other, (1, 1))[0] for pair in [(x, weight), (abs(x), abs(weight))])
    bias = bias[:, None, None]
    assert_bounded(found, (sums + bias + other).clip(0), terms + abs(bias) + abs(other))
    assert planned[0][1].mended > 0


def test_the_biases_of_a_cnn_on_a_black_ground_get_their_gradients(rng, planned):
    x = numpy.zeros((8, 1, 28, 28), "float32")
    x[..., 6:21, 11:15], x[..., 6:9, 7:18] = rng.random((8, 1, 15, 4)), 1
    net = nn.HybridSequential()
    net.add(nn.Conv2D(32, 3, activation="relu"), nn.Conv2D(64, 3, activation="relu"))
    mx.random.seed(0)
    net.initialize()

    def gradients():
        with autograd.record():
            loss = net(np.array(x)).sum()
        loss.backward()
        return [layer.bias.grad().asnumpy() for layer in net]

    expected = gradients()
    net.hybridize()
    first, second = gradients()
    assert_array_equal(second, expected[1])  # it counts the positive outputs
    assert_allclose(first, expected[0], rtol=0, atol=1e-5 * abs(expected[0]).max())
    assert len(planned) == 3
    net.hybridize(check=True)
    gradients()


def test_a_local_norm_of_a_sparse_image_is_not_nan(rng, planned):
    x = IMAGES["few pixels"](10 * rng.standard_normal((2, 64, 32, 32)), rng)
    x, ones = np.array(x, "float32"), np.ones((64, 64, 3, 3))
    block = Counted(lambda x: np.sqrt(npx.convolution(x * x, ones, pad=1) + 1e-8))
    assert_allclose(block(x), block.function(x), rtol=1e-5, equal_nan=False)
    assert planned


@pytest.mark.parametrize("channels", [0, slice(None)])
def test_an_outlier_stays_in_its_windows(channels, rng, planned):
    x, weight = rng.standard_normal((1, 64, 32, 32)), rng.standard_normal((64, 64, 3, 3)) / 24
    before = hybridized_convolution(x, weight, x)[0]
    x[0, channels, 13, 14] = 1e6
    change = hybridized_convolution(x, weight, x)[0] - before
    change[..., 12:15, 13:16] = 0
    assert abs(change).max() < 2e-5
    assert planned[0][1].mended == 0 < planned[3][1].mended


# Each is gamma, beta, the mean and the variance of a channel, and the bias of the layer before.
STATISTICS = [
    (1.5, 0.25, 1e6, 1, 0),
    (1.5, 1e-3, 12345.678, 0, 12345.678),
    (0.7, 0, 0.3, 1e-12, 0.3),
    (0, 0.5, 1e30, 1, 0),
    (1, 0.5, 0, math.inf, 0),
    (1, 0.5, math.inf, 1, 0),
    (math.inf, 0.5, 0.5, 1, 0),
    (1e3, 0.5, 1e36, 1e-3, 1e36),
]
LAYERS = {
    "Winograd": (lambda: nn.Conv2D(32, 3, padding=1), (2, 32, 16, 16)),
    "direct": (lambda: nn.Conv2D(32, 1), (2, 32, 4, 4)),
    "depthwise": (lambda: nn.Conv2D(32, 3, padding=1, groups=32), (2, 32, 5, 5)),
    "dense": (lambda: nn.Dense(32), (12, 32)),
    "two rows": (lambda: nn.Dense(32), (2, 32)),
    "chunked": (lambda: nn.Dense(32), (6, 5000)),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folded_batch_norm_subtracts_its_mean_first(layer, rng, instruction_set):
    make, shape = LAYERS[layer]
    net, x = nn.HybridSequential(), rng.standard_normal(shape)
    net.add(first := make(), norm := nn.BatchNorm())
    net.initialize()
    x[0] = 0
    net(np.array(x, "float32"))
    vectors = numpy.array(STATISTICS * 4, "float32").T
    for parameter, values in zip(
        [norm.gamma, norm.beta, norm.running_mean, norm.running_var, first.bias], vectors, strict=True
    ):
        parameter.set_data(np.array(values))
    imperative = net(np.array(x, "float32")).asnumpy()
    net.hybridize()
    with mx.profiler.Profiler() as profiler:
        found = net(np.array(x, "float32")).asnumpy()
    assert any(event.name.endswith(" + batch_norm") for event in profiler.events)
    assert_allclose(found[0], imperative[0], rtol=3e-7)

    plain, weight = make(), first.weight.data().astype("float64")
    plain.initialize()
    plain(np.array(x, "float32"))
    plain.cast("float64")
    plain.weight.set_data(weight)
    sums = plain(np.array(x, "float64")).asnumpy()
    plain.weight.set_data(abs(weight))
    terms = plain(np.array(abs(x), "float64")).asnumpy()
    gamma, beta, mean, variance, bias = vectors.astype(float).reshape(5, 32, *[1] * (x.ndim - 2))
    scale = gamma / numpy.sqrt(variance + 1e-5)
    with numpy.errstate(invalid="ignore"):
        expected, terms = (sums + (bias - mean)) * scale + beta, (terms + abs(bias - mean)) * scale + beta
    assert_bounded(found, expected, terms, 3e-6)


def masked_attention(q, k, v, allowed):
    return npx.masked_softmax(q @ k.swapaxes(-1, -2), allowed > 0) @ v


@pytest.mark.parametrize("outlier", [1e6, 1e15])
def test_blocked_attention_keeps_outliers_to_their_rows(outlier, rng, instruction_set, monkeypatch):
    monkeypatch.setattr(attention, "LEAST_SCORE_BYTES", 0)
    monkeypatch.setattr(blocked_attention, "BLOCK_SCORES", 200)
    monkeypatch.setattr(blocked_attention, "FEWEST_QUERIES", 10)
    q, k, v, cotangent = normals(*[(3, 37, 8)] * 4)
    allowed = rng.random((37, 37)) < 0.7
    allowed[4], allowed[:, 20], allowed[:30, 21] = False, False, False
    q[:, 4] = k[:, 20] = v[:, 20] = v[:, 21] = cotangent[:, 4] = cotangent[:, 33] = outlier
    with mx.profiler.Profiler() as profiler:
        found = with_gradients(Counted(masked_attention), [q, k, v, allowed], cotangent)
    assert any(event.name == "attention" for event in profiler.events)

    q, k, v, cotangent = (each.astype(float) for each in (q, k, v, cotangent))
    weights = numpy.exp(numpy.where(allowed, q @ k.mT, -math.inf))
    weights /= numpy.maximum(weights.sum(-1, keepdims=True), 1e-300)

    def results(q, k, v, cotangent, sign):
        of_weights = cotangent @ v.mT
        of_scores = weights * (of_weights + sign * (weights * of_weights).sum(-1, keepdims=True))
        return weights @ v, of_scores @ k, of_scores.mT @ q, weights.mT @ cotangent

    expected, terms = results(q, k, v, cotangent, -1), results(*map(abs, (q, k, v, cotangent)), 1)
    for each in zip(found[:4], expected, terms, strict=True):
        assert_bounded(*each, 1e-5)
