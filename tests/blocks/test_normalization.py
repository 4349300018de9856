"""What the normalization layers refuse, show and keep finite."""

import numpy
import pytest
from numpy.testing import assert_allclose

from glueball import autograd, gluon, np, npx
from glueball.gluon import nn

NORMS = [nn.BatchNorm, nn.BatchNormReLU, nn.SyncBatchNorm, nn.LayerNorm, nn.GroupNorm, nn.InstanceNorm, nn.RMSNorm]


def initialized(layer, hybridize=False):
    layer.initialize()
    layer.hybridize(hybridize, strict=True)
    return layer


@pytest.mark.parametrize("kind", NORMS)
def test_an_absurd_epsilon_is_refused_and_another_is_shown(kind):
    for epsilon in (32, 1, -1e-5, numpy.nan):
        with pytest.raises(ValueError, match=f"epsilon must be at least 0 and below 1, not {epsilon}"):
            kind(epsilon=epsilon)
    assert "epsilon=0.01" in repr(kind(epsilon=0.01))
    assert not any(name in repr(kind()) for name in ("epsilon", "center", "scale", "global"))


def test_settings_are_shown():
    assert repr(nn.InstanceNorm(center=False, scale=True)).endswith("center=False, scale=True)")
    assert repr(nn.BatchNorm(use_global_stats=True)).endswith("momentum=0.9, use_global_stats=True)")
    assert repr(nn.MultiHeadAttention(4, 2, 0.5)) == "MultiHeadAttention(4, num_heads=2, dropout=0.5)"


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: nn.GroupNorm(8, 32), ValueError, "not 32.*in_channels"),
        (lambda: nn.GroupNorm(8, 1e-5, 32), TypeError, "center must be True or False, not 32"),
        (lambda: nn.BatchNorm(1, 64), ValueError, "momentum must be from 0 to 1, not 64"),
        (lambda: nn.SyncBatchNorm(64, 1e-5, 0.1), TypeError, "num_devices must be an integer"),
        (lambda: nn.BatchNorm(scale=False, gamma_initializer="zeros"), ValueError, "no effect with scale=False"),
        (lambda: nn.RMSNorm(beta_initializer="ones"), ValueError, "no effect with center=False"),
        (lambda: setattr(nn.LayerNorm(), "eps", 0.1), AttributeError, "its settings are axis, epsilon"),
    ],
)
def test_mistakes(act, error, message):
    with pytest.raises(error, match=message):
        act()


def test_settings_may_be_changed_after_a_call(hybridize):
    layer, x = initialized(nn.BatchNorm(), hybridize), np.array([[0], [4]])
    with autograd.train_mode():
        layer.momentum = 1
        layer(x)
        layer.momentum = 0.5
        layer(x)
        layer.use_global_stats, layer.epsilon = True, 1.5
        assert layer(x).tolist() == [[-0.5], [1.5]]


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (nn.BatchNorm, (1, 3)),
        (nn.BatchNormReLU, (1, 3, 1, 1)),
        (nn.SyncBatchNorm, (1, 3)),
        (nn.InstanceNorm, (4, 3, 1)),
        (lambda: nn.GroupNorm(3), (4, 3)),
        (nn.LayerNorm, (4, 1)),
    ],
)
def test_training_on_one_value_is_refused(make, shape, hybridize):
    layer, x = initialized(make(), hybridize), np.ones(shape)
    before = layer(x).tolist()
    with autograd.record(), pytest.raises(ValueError, match="one value"):
        layer(x)
    assert layer(x).tolist() == before


def test_one_value_is_enough_for_running_statistics_and_for_an_export(tmp_path):
    with autograd.record():
        assert_allclose(initialized(nn.BatchNorm(use_global_stats=True))(np.ones((1, 3))).asnumpy(), 1, 1e-4)
    graph, weights = initialized(nn.BatchNorm(in_channels=3)).export(tmp_path / "net", inputs=[np.ones((1, 3))])
    imported = gluon.SymbolBlock.imports(graph, ["data"], weights)
    assert_allclose(imported(np.ones((1, 3))).asnumpy(), 1, 1e-4)
    with autograd.record(), pytest.raises(ValueError, match="one value"):
        imported(np.ones((1, 3)))


class Function(gluon.HybridBlock):
    def forward(self, x):
        return npx.batch_norm(x, np.full(1, 3.0), np.zeros(1), np.zeros(1), np.ones(1), eps=0)


def test_the_function_uses_gamma_and_a_graph_keeps_the_meaning_that_it_was_written_with(tmp_path, request):
    x = np.ones((2, 1))
    graph, weights = Function().export(tmp_path / "net", inputs=[x])
    assert Function()(x).tolist() == gluon.SymbolBlock.imports(graph, ["data"], weights)(x).tolist() == [[3], [3]]
    old = request.path.parents[1] / "samples" / "graph-1-gamma-symbol.json"
    assert gluon.SymbolBlock.imports(old, ["data"], weights)(x).tolist() == [[1], [1]]


@pytest.mark.parametrize("kind", NORMS)
def test_float16_squares_do_not_overflow(kind, hybridize):
    def results(dtype):
        layer = initialized(kind(), hybridize)
        layer.cast(dtype)
        x = np.array(numpy.round(30 * numpy.sin(numpy.arange(64) ** 2)).reshape(2, 4, 8) * 1024, dtype)
        x.attach_grad()
        with autograd.record():
            y = layer(x)
        y.backward(np.array(numpy.arange(64).reshape(x.shape) % 5 * 64, dtype))
        return y.asnumpy(), 64 * x.grad.asnumpy()

    for narrow, wide in zip(results("float16"), results("float64"), strict=True):
        assert_allclose(narrow, wide, 2e-3, 2e-3)


def test_an_overflow_in_float16_spares_the_running_statistics(hybridize):
    layer = initialized(nn.BatchNorm(momentum=0.5), hybridize)
    with autograd.train_mode():
        output = layer(np.array([[0, 0], [numpy.inf, 4]], "float16"))
    assert np.isnan(output[:, 0]).all()
    assert (layer.running_mean.data().tolist(), layer.running_var.data().tolist()) == ([0, 1], [1, 2.5])


def test_a_subclass_may_use_any_private_name():
    def private(block):
        return {name for name in dir(block) if name[0] == "_" and "__" not in name}

    layers = [nn.MultiHeadAttention(2, 1), nn.TransformerEncoderLayer(2, 1, 1), nn.TransformerDecoderLayer(2, 1, 1)]
    for layer in (*layers, *(kind() for kind in NORMS)):
        assert private(layer) == private(gluon.HybridBlock())
