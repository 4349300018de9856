"""Layers and losses against plain NumPy."""

import numpy
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from glueball import autograd, init, np
from glueball.gluon import loss, nn


def ready(block, hybridize):
    block.initialize(init.Normal(1))
    block.hybridize(hybridize)
    return block


def host(x):
    return x.asnumpy().astype("float64")


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-2), ("float32", 1e-5), ("float64", 1e-13)])
def test_dense(hybridize, dtype, tolerance):
    net = ready(nn.Dense(5, "relu", dtype=dtype, bias_initializer="ones"), hybridize)
    x = np.random.normal(size=(3, 2, 4), dtype=dtype)
    y = net(x)
    assert y.dtype == dtype
    assert_allclose(host(y), numpy.maximum(host(x).reshape(3, 8) @ host(net.weight.data()).T + 1, 0), atol=tolerance)


@pytest.mark.parametrize(("layout", "to_first"), [("NCHW", (0, 1, 2, 3)), ("NHWC", (0, 3, 1, 2))])
def test_convolution_then_pooling(chain, hybridize, layout, to_first):
    convolve = nn.Conv2D(4, (3, 2), padding=(1, 0), layout=layout, bias_initializer="ones")
    net = ready(chain(convolve, nn.MaxPool2D(layout=layout)), hybridize)
    x = np.random.normal(size=(2, 3, 6, 7) if layout == "NCHW" else (2, 6, 7, 3))
    y, x, weight = (host(a).transpose(to_first) for a in (net(x), x, convolve.weight.data()))
    windows = sliding_window_view(numpy.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)]), (3, 2), (2, 3))
    expected = numpy.einsum("nchwij,ocij->nohw", windows, weight) + 1
    assert_allclose(y, expected.reshape(2, 4, 3, 2, 3, 2).max((3, 5)), atol=1e-5)


def test_batch_norm_updates_its_statistics_once_per_training_call(hybridize):
    net, x = ready(nn.BatchNorm(), hybridize), np.array([[8], [12]])
    for mean, variance in ((1, 1.3), (1.9, 1.57)):
        with autograd.record():
            assert_allclose(net(x), [[-1], [1]], rtol=1e-5)
        assert_allclose(net(x), (host(x) - mean) / numpy.sqrt(variance + 1e-5), rtol=1e-6)
        assert_allclose([net.running_mean.data().item(), net.running_var.data().item()], [mean, variance], rtol=1e-6)


def test_dropout(hybridize):
    net, x = ready(nn.Dropout(0.75, axes=(1,)), hybridize), np.ones((4000, 2))
    x.attach_grad()
    assert_array_equal(net(x), x)
    with autograd.record():
        y = net(x)
    y.backward()
    assert {tuple(row) for row in y.tolist()} == {(0, 0), (4, 4)}
    assert abs(host(y).mean() - 1) < 0.1
    assert_array_equal(x.grad, y)


def test_host_input_gives_a_glueball_array():
    layers = nn.Flatten(), nn.Dropout(0.5), nn.Activation("relu"), nn.MaxPool2D(), nn.BatchNorm(), nn.Conv2D(1, 1)
    assert {type(ready(layer, False)(numpy.ones((1, 1, 2, 2), "float32"))) for layer in layers} == {np.ndarray}


def test_empty_batch(chain, hybridize):
    net = ready(chain(nn.Conv2D(2, 3), nn.BatchNorm(), nn.MaxPool2D(), nn.Flatten(), nn.Dense(3)), hybridize)
    assert loss.SoftmaxCELoss()(net(np.ones((0, 1, 6, 6))), np.ones(0)).shape == (0,)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float32"])
@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_cross_entropy_of_large_logits(hybridize, dtype, shape):
    logits, labels = np.random.normal(0, 1000, (3, 4)), [3, 0, 2]
    expected = numpy.logaddexp.reduce(host(logits), 1) - host(logits)[range(3), labels]
    result = ready(loss.SoftmaxCELoss(), hybridize)(logits, np.array(labels, dtype).reshape(shape))
    assert_allclose(host(result), expected, rtol=1e-6, atol=1e-6, strict=True)


def test_l2_loss_is_halved_and_per_sample(hybridize):
    result = ready(loss.L2Loss(), hybridize)(np.array([[1, 3], [0, 0]]), np.array([[0, 0], [2, 2]], "int32"))
    assert (result.tolist(), result.dtype) == ([2.5, 2], "float32")


def test_l2_loss_of_integers_does_not_wrap(hybridize):
    assert ready(loss.L2Loss(), hybridize)(np.array([200], "uint8"), np.array([100], "uint8")).tolist() == [5000]


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("label", [9, -1])
def test_label_out_of_range_is_refused_on_any_call(hybridize, from_logits, label):
    block = ready(loss.SoftmaxCELoss(from_logits=from_logits), hybridize)
    for _ in range(2):
        with pytest.raises(IndexError, match=f"SoftmaxCrossEntropyLoss.*{label}"):
            block(-np.ones((1, 3)), np.array([label], "int32"))
        block(-np.ones((1, 3)), np.array([2], "int32"))


@pytest.mark.parametrize("make", [loss.L2Loss, loss.SoftmaxCELoss])
def test_labels_of_the_wrong_shape(hybridize, make):
    with pytest.raises(ValueError, match=rf"{make.__name__}.*\(4, 3\).*\(5,\)"):
        ready(make(), hybridize)(np.ones((4, 3)), np.ones(5))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Dense(0), "Dense: units"),
        (lambda: nn.Dense(2, "rellu"), "rellu"),
        (lambda: nn.Dropout(1.5), "Dropout: rate"),
        (lambda: nn.Conv2D(2, (1, 2, 3)), "Conv2D: kernel_size"),
        (lambda: nn.Conv2D(3, 1, groups=2), "2 groups"),
        (lambda: nn.MaxPool2D(layout="NCW"), "MaxPool2D: the layout"),
    ],
)
def test_wrong_settings_are_refused_at_construction(make, message):
    with pytest.raises(ValueError, match=message):
        make()
