"""Adaptive pooling and interpolation."""

import copy
import pickle

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from glueball import autograd, np, npx
from glueball.gluon import nn
from helpers import Counted, recorded, variable
from operator_table.resizing import average, bins, interpolated, maximum

pytestmark = pytest.mark.usefixtures("device")

COUNTING = numpy.arange(49.0).reshape(1, 1, 7, 7)
MODES = ["max", "area", "nearest", "nearest-exact", "bilinear", "bicubic"]


def resize(x, size, mode, last=False, **options):
    space = "DHW"[2 - x.ndim :]
    data_format = f"N{space}C" if last else f"NC{space}"
    if mode in ("max", "avg"):
        return getattr(npx, f"adaptive_{mode}_pool{len(space)}d")(x, size, data_format)
    return npx.interpolate(x, size, mode=mode, data_format=data_format, **options)


def both_ways(values, cotangent, mode, last=False, **options):
    """The result and the gradient, as NumPy arrays with channels first."""
    there, back = ((1, -1), (-1, 1)) if last else ((1, 1), (1, 1))
    x = variable(numpy.moveaxis(values, *there).copy(), values.dtype)
    y = recorded(lambda: resize(x, cotangent.shape[2:], mode, last, **options))
    y.backward(np.array(numpy.moveaxis(cotangent, *there).copy(), values.dtype))
    return [numpy.moveaxis(each.asnumpy(), *back) for each in (y, x.grad)]


def random_cases(count):
    rng = numpy.random.default_rng(1)
    for trial in range(count):
        axes, dtype = trial % 3 + 1, "float64" if trial % 4 == 0 else "float32"
        longest, images = (70, 20, 7)[axes - 1], (rng.integers(1, 4), rng.choice([1, 3, 8, 21, 70]))
        space = rng.integers(1, longest, axes)
        sizes = [rng.choice([1, length, *rng.integers(1, longest, 3)]) for length in space]
        yield rng.normal(size=(*images, *space)).astype(dtype), rng.normal(size=(*images, *sizes)).astype(dtype)


def assert_close(actual, expected):
    tolerance = 1e-5 if actual.dtype == "float32" else 1e-12
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("image", "size", "expected"),
    [
        (COUNTING, 3, [[8, 10, 12], [22, 24, 26], [36, 38, 40]]),
        (COUNTING, (2, 5), [[11, 12, 13.5, 15, 16], [32, 33, 34.5, 36, 37]]),
        ([[[[1, 2], [3, 4]]]], 3, [[1, 1.5, 2], [2, 2.5, 3], [3, 3.5, 4]]),
    ],
)
def test_known_averages(image, size, expected, dtype, hybridize):
    layer = nn.AdaptiveAvgPool2D(size)
    layer.hybridize(hybridize)
    x = np.array(image, dtype)
    assert layer(x).tolist() == npx.interpolate(x, size, mode="area").tolist() == [[expected]]


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("size", [[3, 3], 5, [2, 5], [None, 3], [8, 8]])
def test_each_average_hands_back_a_gradient_of_one(size, data_format, hybridize):
    x, layer = variable(numpy.random.default_rng(0).random((2, 3, 7, 7))), nn.AdaptiveAvgPool2D(size, data_format)
    layer.hybridize(hybridize)
    y = recorded(layer, x)
    y.backward()
    assert_allclose(y.asnumpy(), average(x.asnumpy(), size, data_format=data_format), rtol=1e-5, atol=1e-8)
    assert_allclose(x.grad.sum().item(), y.size, rtol=1e-6)


def test_overlapping_bins_add_their_gradients():
    _, gradient = both_ways(numpy.ones((1, 1, 1, 7)), numpy.ones((1, 1, 1, 3)), "avg")
    assert_close(gradient.ravel(), numpy.array([1, 1, 2, 1, 2, 1, 1]) / 3)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_random_pooling(mode, instruction_set):
    for values, cotangent in random_cases(45):
        values = values.round() if mode == "max" else values  # for ties
        wide, expected = values.astype("float64"), numpy.zeros(values.shape)
        for place, window in bins(values.shape[2:], cotangent.shape[2:]):
            part = wide[..., *window]
            flat = part.reshape(*part.shape[:2], -1)
            first = numpy.arange(flat.shape[-1]) == flat.argmax(-1, keepdims=True)
            shares = first if mode == "max" else numpy.full(flat.shape, 1 / flat.shape[-1])
            expected[..., *window] += (shares * cotangent[..., *place, None]).reshape(part.shape)
        y, gradient = both_ways(values, cotangent, mode)
        assert_close(y, (maximum if mode == "max" else average)(wide, cotangent.shape[2:]))
        assert_close(gradient, expected)
        for first, last in zip((y, gradient), both_ways(values, cotangent, mode, last=True), strict=True):
            assert_array_equal(first, last)


@pytest.mark.parametrize("align_corners", [False, True])
def test_random_interpolation(align_corners, instruction_set):
    for values, cotangent in random_cases(30):
        blending = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][values.ndim - 3]
        for mode in blending if align_corners else ["nearest", "nearest-exact", *blending]:
            expected = interpolated(values.astype("float64"), cotangent.shape[2:], None, mode, align_corners)
            y, gradient = both_ways(values, cotangent, mode, align_corners=align_corners)
            assert_close(y, expected)
            # The gradient of a linear map is its transpose.
            terms = gradient.astype("float64") * values
            assert abs(terms.sum() - (expected * cotangent).sum()) <= 1e-6 * abs(terms).sum()
            others = both_ways(values, cotangent, mode, last=True, align_corners=align_corners)
            for first, last in zip((y, gradient), others, strict=True):
                assert_array_equal(first, last)


@pytest.mark.cpu_only
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "size"), [((3, 37, 45, 131), (7, 150)), ((2, 5, 3, 60_001), (4, 2)), ((3, 7, 1500, 3), (700, 2))]
)
def test_large_images_give_the_same_bits_on_any_number_of_threads(shape, size, mode, set_threads):
    rng = numpy.random.default_rng(2)
    values, cotangent = rng.standard_normal(shape, "float32"), rng.standard_normal((*shape[:2], *size), "float32")
    set_threads(1)
    expected = both_ways(values, cotangent, mode)
    wide = values.astype("float64")
    assert_close(expected[0], maximum(wide, size) if mode == "max" else interpolated(wide, size, mode=mode))
    for threads, last in [(3, False), (2, True)]:
        set_threads(threads)
        for actual, wanted in zip(both_ways(values, cotangent, mode, last), expected, strict=True):
            assert_array_equal(actual, wanted)


@pytest.mark.parametrize("mode", MODES)
def test_a_graph_may_hand_over_channels_last_memory(mode):
    weight, results = np.random.normal(size=(9, 2, 3, 3)), []
    values = np.random.normal(size=(2, 2, 11, 8))
    for hybridize in (False, True):
        x = variable(values)
        y = recorded(Counted(lambda x: resize(npx.convolution(x, weight), (4, 7), mode) ** 2, hybridize), x)
        y.backward()
        results.append([y.asnumpy(), x.grad.asnumpy()])
    for imperative, hybridized in zip(*results, strict=True):
        assert_array_equal(hybridized, imperative)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("odd", [numpy.nan, numpy.inf, -numpy.inf])
def test_nan_and_inf_stay_in_their_bins(odd, last):
    values, cotangent = numpy.ones((1, 19, 7, 7), "float32"), numpy.ones((1, 19, 3, 3), "float32")
    values[0, 4, 2, 5] = cotangent[0, 4, 0, 0] = odd
    y, gradient = both_ways(values, cotangent, "avg", last)
    assert_array_equal(y, average(values, 3))
    assert numpy.argwhere(~numpy.isfinite(gradient)).tolist() == [[0, 4, i, j] for i in range(3) for j in range(3)]
    y, gradient = both_ways(values, cotangent, "max", last)
    assert_array_equal(y, maximum(values, 3))
    assert numpy.argwhere(~numpy.isfinite(gradient)).tolist() == [[0, 4, 0, 0]]


@pytest.mark.parametrize("value", [numpy.nan, -numpy.inf])
def test_the_first_nan_or_minus_inf_wins(value):
    _, gradient = both_ways(numpy.full((1, 9, 2, 4), value), numpy.ones((1, 9, 1, 2)), "max")
    assert gradient[0].tolist() == [[[1, 0, 1, 0], [0, 0, 0, 0]]] * 9


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_an_output_that_lies_on_an_input_ignores_infinite_neighbours(mode):
    x = np.array([[[[1, numpy.inf, 3, 4]]]])
    assert npx.interpolate(x, (1, 10), mode=mode, align_corners=True)[0, 0, 0, ::3].tolist() == [1, numpy.inf, 3, 4]


def test_long_sums_do_not_drift():
    tenths = numpy.full((1, 1, 1_000_000), 0.1, "float32")
    assert npx.adaptive_avg_pool1d(tenths, 1).item() == numpy.float32(0.1)
    assert both_ways(tenths[..., :1], tenths, "nearest")[1].item() == 100_000


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(
    "size",
    [
        lambda: 3,
        lambda: 3.0,
        lambda: [3, numpy.int8(3)],
        lambda: numpy.array([3, 3]),
        lambda: np.array([3, 3]),
        lambda: np.array(3),
        lambda: [np.array([3]), 3],
        lambda: (np.array([3], "int32"), np.ones(1) + 2),
    ],
)
def test_forms_of_output_size(size, hybridize):
    block = Counted(lambda x: npx.adaptive_avg_pool2d(input=x, output_size=size()), hybridize)
    for _ in range(2):
        assert_array_equal(block(np.array(COUNTING)).asnumpy(), average(COUNTING, 3))
    assert block.runs == (1 if hybridize else 2)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("mode", ["avg", *MODES])
def test_a_batch_of_zero_works_forward_and_backward(mode, last, hybridize):
    x = variable(np.zeros((0, 7, 7, 3) if last else (0, 3, 7, 7)))
    y = recorded(Counted(lambda x: resize(x, [2, 5], mode, last), hybridize), x)
    y.backward()
    assert (y.shape, x.grad.shape) == ((0, 2, 5, 3) if last else (0, 3, 2, 5), x.shape)


def test_a_size_may_be_an_input_of_a_graph():
    block = Counted(npx.adaptive_avg_pool2d)
    for size in [(3, 3), (2, 5)]:
        assert_array_equal(block(np.array(COUNTING), np.array(size)).asnumpy(), average(COUNTING, size))


@pytest.mark.parametrize("hybridize", [False, True])
def test_assigning_output_size_takes_effect_on_the_next_call(hybridize):
    layer, net, x = nn.AdaptiveAvgPool2d(output_size=[1, 3]), nn.HybridSequential(), np.array(COUNTING)
    net.add(layer)
    net.hybridize(hybridize)
    assert net(x).shape == (1, 1, 1, 3)
    for size, expected in [([3, 3], (3, 3)), (np.array([2, 5]), (2, 5)), ([None, 3], (7, 3))]:
        layer.output_size = size
        assert_array_equal(net(x).asnumpy(), average(COUNTING, expected))
    layer.output_size[0] = 2
    assert net(x).shape == (1, 1, 2, 3)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize(("kind", "reference"), [("Avg", average), ("Max", maximum)])
def test_layers(kind, reference, count):
    name, last = f"Adaptive{kind}Pool{count}", f"N{'DHW'[-count:]}C"
    assert getattr(nn, name + "d") is getattr(nn, name + "D")
    x = np.random.normal(size=(2, *[5] * count, 3))
    layer = getattr(nn, name + "D")(2, last)
    layer.hybridize()
    assert repr(layer) == f"{name}D(output_size=2, data_format={last})"
    for each in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_close(each(input=x).asnumpy(), reference(x.asnumpy(), 2, data_format=last))
    assert_close(getattr(nn, name + "D")(2)(x=x).asnumpy(), reference(x.asnumpy(), 2))


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
def test_antialiasing_and_its_gradient_follow_pillow(mode, hybridize):
    basis = numpy.eye(11 * 5, dtype="float32").reshape(-1, 11, 5)
    matrix = numpy.array([Image.fromarray(x).resize((7, 3), Image.Resampling[mode.upper()]) for x in basis])
    rng = numpy.random.default_rng(0)
    values, cotangent = rng.normal(size=(11, 5)), rng.normal(size=(3, 7))
    block = nn.HybridLambda(lambda x: npx.interpolate(x, (3, 7), mode=mode, antialias=True))
    block.hybridize(hybridize, strict=True)
    x = np.array(values[None, None])
    x.attach_grad()
    with autograd.record():
        y = block(x)
    y.backward(np.array(cotangent[None, None]))
    numpy.testing.assert_allclose(y.asnumpy()[0, 0], numpy.tensordot(values.ravel(), matrix, 1), atol=1e-5)
    numpy.testing.assert_allclose(x.grad.asnumpy().ravel(), numpy.tensordot(matrix, cotangent), atol=1e-5)
