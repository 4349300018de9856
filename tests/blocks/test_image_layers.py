"""Convolution, pooling and container layers: against MXNet 2.0.0b1, across layouts, and when misused."""

import copy
import runpy
from pathlib import Path

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import np, npx
from glueball.gluon import nn

SAMPLES = Path(__file__).parents[1] / "samples"
SCRIPT = runpy.run_path(str(SAMPLES / "layers.py"))


@pytest.fixture(scope="module")
def recorded():
    with numpy.load(SAMPLES / "layers.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("name", SCRIPT["SCENARIOS"])
def test_results_and_gradients_are_mxnets(recorded, name, hybridize):
    results = {f"{name}.{i}": x.asnumpy() for i, x in enumerate(SCRIPT["SCENARIOS"][name](mx, hybridize))}
    assert set(results) == {key for key in recorded if key.startswith(f"{name}.")}
    for key, result in results.items():
        assert_allclose(
            result, recorded[key], rtol=1e-5, atol=2e-6 * abs(recorded[key]).max(initial=1), strict=True, err_msg=key
        )


def test_signatures_are_gluons(recorded):
    assert SCRIPT["signatures"](mx) == recorded["signatures"].tolist()


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Conv{}D", {"channels": 6, "kernel_size": 2, "dilation": 2, "groups": 2, "bias_initializer": "normal"}),
        (
            "Conv{}DTranspose",
            {"channels": 6, "kernel_size": 3, "strides": 2, "groups": 2, "bias_initializer": "normal"},
        ),
        ("MaxPool{}D", {"ceil_mode": True}),
        ("AvgPool{}D", {"padding": 1, "count_include_pad": False}),
        ("GlobalMaxPool{}D", {}),
        ("GlobalAvgPool{}D", {}),
    ],
)
def test_channels_last_gives_the_same_numbers(hybridize, axes, kind, settings):
    make, x = getattr(nn, kind.format(axes)), np.random.normal(size=(2, 4, *(3, 4, 5)[-axes:]))
    first, last = make(**settings), make(**settings, layout=f"N{'DHW'[-axes:]}C")
    first.initialize()
    expected = np.moveaxis(first(x), 1, -1)
    weights = {name: parameter.data() for name, parameter in first.collect_params().items()}
    last.load_dict({name: np.moveaxis(w, 1, -1) if w.ndim > 1 else w for name, w in weights.items()})
    last.hybridize(hybridize)
    assert_allclose(last(np.moveaxis(x, 1, -1)), expected, atol=1e-6)


@pytest.mark.parametrize("make", [nn.DeformableConvolution, nn.ModulatedDeformableConvolution])
def test_a_deformable_convolution_starts_as_a_plain_one(hybridize, make):
    net, x = make(4, 3, 2, 1, use_bias=False, activation="relu"), np.random.normal(size=(2, 3, 6, 5))
    net.initialize()
    net.hybridize(hybridize)
    y = net(x)
    assert_allclose(y, npx.relu(npx.convolution(x, net.deformable_conv_weight.data(), stride=2, pad=1)), atol=1e-6)
    assert net(x[:0]).shape == (0, 4, 3, 3)


def test_offsets_far_outside_read_zero_and_nan_stays_nan():
    offset = np.array([[0, 0, 0, 0], [1e30, -np.inf, np.nan, -1]]).reshape(1, 2, 1, 4)
    y = npx.deformable_convolution(np.arange(1.0, 5).reshape(1, 1, 1, 4), offset, np.ones((1, 1, 1, 1)))
    assert_array_equal(y.asnumpy().ravel(), [0, 0, numpy.nan, 3])


@pytest.mark.parametrize("make", [nn.Concatenate, nn.HybridConcatenate])
def test_concatenate_joins_its_branches(hybridize, make):
    net, x = make(axis=0), np.array([[1.0, -2]])
    net.add(nn.Identity(), nn.HybridLambda("relu"), nn.HybridLambda(lambda x: 2 * x))
    net.hybridize(hybridize)
    assert net(x).tolist() == [[1, -2], [1, 0], [2, -4]]
    assert net[1:](x).tolist() == [[1, 0], [2, -4]]


def test_lambda_passes_on_all_arguments_and_can_be_copied(hybridize):
    net = nn.HybridLambda("maximum")
    net.hybridize(hybridize)
    assert copy.deepcopy(net)(np.array([1, 5]), np.array([3, 2])).tolist() == [3, 5]
    assert nn.Lambda(lambda x: x[: int(x[0])])(np.array([2, 7, 9])).tolist() == [2, 7]


def test_hybrid_lambda_sees_a_change_in_what_its_function_captured():
    factor = 2
    net = nn.HybridLambda(lambda x: x * factor)
    net.hybridize()
    assert net(np.ones(1)).item() == 2
    factor = 3
    assert net(np.ones(1)).item() == 3


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.Conv1D(2, (3, 3)), ValueError, "Conv1D: kernel_size"),
        (lambda: nn.Conv3D(2, 3, layout="NCHW"), ValueError, "Conv3D: the layout"),
        (lambda: nn.Conv2DTranspose(2, 3, output_padding=1), ValueError, "Conv2DTranspose: output_padding .*stride"),
        (lambda: nn.Conv2DTranspose(3, 3, groups=2), ValueError, "3 output channels .*2 groups"),
        (lambda: nn.DeformableConvolution(2, layout="NHWC"), ValueError, "DeformableConvolution: the layout"),
        (lambda: nn.DeformableConvolution(3, groups=2), ValueError, "DeformableConvolution: 3 .*2 groups"),
        (lambda: nn.MaxPool2D(2, 2, 0, "NCHW", "NHWC"), TypeError, "MaxPool2D: ceil_mode"),
        (lambda: nn.GlobalAvgPool2D()(np.ones((2, 3, 4))), ValueError, r"height, width.*\(2, 3, 4\)"),
        (lambda: nn.ReflectionPad2D((1, 2)), ValueError, "ReflectionPad2D: padding"),
        (lambda: nn.PixelShuffle2D(0), ValueError, "PixelShuffle2D: factor"),
        (lambda: nn.Lambda("tahn"), ValueError, "Lambda: .*'tahn'"),
        (lambda: nn.HybridLambda(3), TypeError, "HybridLambda: function must be callable"),
        (lambda: nn.Concatenate(nn.Identity()), TypeError, "Concatenate takes an axis"),
        (lambda: nn.Concatenate()(np.ones(2)), ValueError, "nothing to concatenate"),
    ],
)
def test_mistakes_are_refused(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
