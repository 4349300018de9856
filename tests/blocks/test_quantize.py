import copy
import pickle
import weakref
from pathlib import Path

import numpy
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, gluon, np
from glueball.gluon import nn
from glueball.nd.autograd.variables import allocated_gradient
from glueball.pyx import memory
from helpers import normals, variable

# Of the result's norm, for one layer of normal weights and inputs.
ERRORS = {"int8": 0.015, "int4": 0.09, "bfloat16": 0.002, "float16": 0.0003}
IDS = numpy.random.default_rng(0).integers(0, 70, (3, 5))


@pytest.fixture(params=list(ERRORS))
def precision(request):
    return request.param


class LanguageModel(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(70, 72)
        self.layer = nn.TransformerEncoderLayer(72, 2, 40, dropout=0.0, causal=True)
        self.head = nn.Dense(70, use_bias=False, flatten=False, in_units=72)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.layer(self.embed(ids)))


def language_model():
    net = LanguageModel()
    net.initialize(mx.init.Normal(0.1))
    net(np.array(IDS))
    return net


def dense(units=90, inputs=200, **options):
    layer = nn.Dense(units, in_units=inputs, bias_initializer=mx.init.Normal(0.1), **options)
    layer.initialize(mx.init.Normal(0.1))
    return layer


def error_of(actual, expected):
    actual, expected = (
        numpy.asarray(x.asnumpy() if hasattr(x, "asnumpy") else x, "float64") for x in (actual, expected)
    )
    return numpy.linalg.norm(actual - expected) / numpy.linalg.norm(expected)


def test_a_dense_layer_stays_close_and_passes_gradients(precision, hybridize, device):
    layer, (x, cotangent) = dense(), normals((7, 4, 50), (7, 90))
    expected = x.reshape(7, 200) @ layer.weight.data().asnumpy().T.astype("float64") + layer.bias.data().asnumpy()
    assert gluon.quantize(layer, precision) is layer
    layer.hybridize(hybridize, strict=True)
    x = variable(x)
    with autograd.record():
        y = layer(x)
    y.backward(np.array(cotangent))
    assert y.dtype == "float32"
    assert 0 < error_of(y, expected) < ERRORS[precision]
    assert_allclose(x.grad.asnumpy().reshape(7, 200), cotangent @ layer.weight.data().asnumpy(), atol=1e-5)
    assert_allclose(layer.bias.grad().asnumpy(), cotangent.sum(0), atol=1e-5)
    assert layer(x[:0]).shape == (0, 90)


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_no_sample_depends_on_its_batch(precision, hybridize):
    layer = gluon.quantize(dense(flatten=False, activation="relu"), precision)
    (x,) = normals((29, 200))
    x[3] *= 1e6
    alone = [layer(np.array(row)).asnumpy() for row in x]
    layer.hybridize(hybridize)
    assert_array_equal(layer(np.array(x)).asnumpy(), alone)


def test_a_model_keeps_one_narrow_copy_of_a_tied_weight(precision, device):
    net = language_model()
    net.hybridize(strict=True)
    expected, floats = net(np.array(IDS)), weakref.ref(net.embed.weight.data()._storage)
    gluon.quantize(net, precision)
    assert floats() is None
    assert net.head.weight is net.embed.weight
    assert all(x.dtype != "float32" for path, x in net.collect_params().items() if path.endswith("values"))
    assert not net.collect_params(r".*\.weight$")
    result = net(np.array(IDS))
    assert error_of(result, expected) < 4 * ERRORS[precision]
    assert "retraced" not in net.explain()
    net.hybridize(False)
    assert error_of(net(np.array(IDS)), result) < ERRORS[precision] / 3
    assert_array_equal(net.embed(IDS).asnumpy(), net.embed.weight.data().asnumpy()[IDS], strict=True)


@pytest.mark.parametrize("name", ["model.npz", "model.safetensors"])
def test_it_is_saved_and_loaded_without_the_floats(precision, name, tmp_path):
    net = gluon.quantize(language_model(), precision)
    net.save_parameters(tmp_path / name, deduplicate=True)
    fresh = gluon.quantize(LanguageModel(), precision)
    with pytest.raises(RuntimeError, match="quantized before it had values"):
        fresh(np.array(IDS))
    fresh.load_parameters(tmp_path / name)
    for other in (fresh, copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert_array_equal(other(np.array(IDS)).asnumpy(), net(np.array(IDS)).asnumpy())
    with pytest.raises(ValueError, match=r"call gluon\.quantize"):
        LanguageModel().load_parameters(tmp_path / name, allow_missing=True, ignore_extra=True)


def test_files_of_other_shapes_and_precisions_are_refused(tmp_path):
    path = tmp_path / "layer.npz"
    gluon.quantize(dense(inputs=199), "int8").save_parameters(path)
    for other, message in [(dense(), "199"), (dense(89, 199), "89")]:
        with pytest.raises(ValueError, match=message):
            gluon.quantize(other, "int8").load_parameters(path)
    for other in ("int4", "float16"):
        with pytest.raises(ValueError, match="does not fit"):
            gluon.quantize(nn.Dense(90), other).load_parameters(path, cast_dtype=True, ignore_extra=True)
    dense().save_parameters(path)
    with pytest.raises(ValueError, match=r"before gluon\.quantize"):
        gluon.quantize(dense(), "int8").load_parameters(path, allow_missing=True, ignore_extra=True)


def test_it_exports(precision, tmp_path):
    net = gluon.quantize(language_model(), precision)
    graph, parameters = net.export(tmp_path / "model", inputs=[np.array(IDS)])
    ids = numpy.random.default_rng(1).integers(0, 70, (2, 9))
    expected = net(np.array(ids)).asnumpy()
    assert_array_equal(gluon.SymbolBlock.imports(graph, "data", parameters)(np.array(ids)).asnumpy(), expected)
    session = onnxruntime.InferenceSession(mx.onnx.export(net, tmp_path / "model.onnx", np.array(IDS)))
    assert error_of(session.run(None, {"data": ids})[0], expected) < ERRORS[precision] / 3


def test_an_adapter_trains_beside_and_before_it(precision, hybridize):
    class Adapted(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.first, self.second = (gluon.quantize(dense(64, 64), precision) for _ in range(2))
            self.down, self.up = dense(2, 64), dense(64, 2)

        def forward(self, x):
            return self.second(self.first(x) + self.up(self.down(x)))

    net, x = Adapted(), np.array(normals((32, 64))[0])
    target, before = net.second(net.first(x) + x[:, :1]), net.second.weight.data().asnumpy()
    net.hybridize(hybridize, strict=True)
    trainer, losses = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.03}), []
    for _ in range(60):
        with autograd.record():
            loss = np.square(net(x) - target).mean()
        loss.backward()
        trainer.step(1)
        losses.append(float(loss))
    assert losses[-1] < losses[0] / 20
    assert_array_equal(net.second.weight.data().asnumpy(), before)


def test_it_cannot_be_trained_or_written():
    layer = gluon.quantize(dense(use_bias=False), "int8")
    for attempt in [
        lambda: layer.setattr("grad_req", "write"),
        lambda: setattr(layer.weight, "grad_req", "add"),
        layer.weight.grad,
        lambda: gluon.Trainer(layer.collect_params(), "sgd"),
    ]:
        with pytest.raises((ValueError, RuntimeError), match="quantized weight cannot be trained"):
            attempt()
    with pytest.raises(TypeError, match="cannot be set"):
        layer.weight.set_data(numpy.ones((90, 200)))
    with pytest.raises(ValueError, match="read-only"):
        layer.weight.data()[0] = 1
    with pytest.raises(RuntimeError, match="cannot be initialized"):
        layer.initialize(force_reinit=True)
    layer.setattr("grad_req", "null")


@pytest.mark.parametrize("bad", [numpy.nan, numpy.inf, -numpy.inf])
def test_a_weight_that_is_not_finite_changes_nothing(precision, bad, chain):
    net = chain(dense(), dense())
    net[1].weight.data()[5, 7] = bad
    with pytest.raises(ValueError, match=rf"'1\.weight' holds {bad}"):
        gluon.quantize(net, precision)
    assert isinstance(net[0].weight, gluon.Parameter)


def test_other_mistakes(chain):
    with pytest.raises(ValueError, match="one of 'int8', 'int4'"):
        gluon.quantize(dense(), "int2")
    with pytest.raises(ValueError, match="has no Dense or Embedding"):
        gluon.quantize(nn.Conv2D(2, 2), "int8")
    with pytest.raises(ValueError, match="already in int8"):
        gluon.quantize(gluon.quantize(dense(), "int8"), "int4")
    with pytest.raises(ValueError, match="199 features"):
        gluon.quantize(dense(), "int8")(np.ones((2, 199)))
    net = chain(gluon.quantize(dense(), "int8"), dense())
    assert [layer.weight.precision for layer in gluon.quantize(net, "int4")] == ["int8", "int4"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_cast_changes_the_activations_alone(precision, dtype):
    layer, x = gluon.quantize(dense(), precision), np.array(normals((5, 200))[0])
    expected, values = layer(x), layer.weight.values.data()
    layer.cast(dtype)
    assert layer.weight.values.data() is values
    assert layer(x.astype(dtype)).dtype == dtype
    assert error_of(layer(x.astype(dtype)), expected) < 0.01
    with pytest.raises(TypeError, match=f"input is float32 but the weight is {dtype}"):
        layer(x)


def stored_sample():
    """An embedding in 4 bits and a Dense layer in 8, with their float weights."""
    table, weight = normals((20, 40), (18, 40), seed=7)
    net = nn.HybridSequential()
    net.add(nn.Embedding(20, 40), nn.Dense(18, use_bias=False))
    net.load_dict({"0.weight": table, "1.weight": weight})
    gluon.quantize(net[0], "int4")
    return gluon.quantize(net, "int8"), table, weight


def test_the_stored_sample_opens():
    files = [Path(__file__).parents[1] / "samples" / f"quantized-{end}" for end in ("symbol.json", "0000.params")]
    (net, table, weight), ids = stored_sample(), np.arange(20, dtype="int64")
    net.load_parameters(files[1])
    assert error_of(net[0].weight.data(), table) < ERRORS["int4"]
    assert error_of(net[1].weight.data(), weight) < ERRORS["int8"]
    result = gluon.SymbolBlock.imports(files[0], "data", files[1])(ids)
    assert error_of(result, net[0](ids).asnumpy() @ weight.T) < ERRORS["int8"]


def test_a_tie_reaches_blocks_of_any_kind(precision, hybridize):
    class Tied(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.embed, self.bags = nn.Embedding(70, 40), nn.EmbeddingBag(70, 40)
            self.table = self.bags.weight = self.embed.weight

        def forward(self, ids):
            return (self.embed(ids[:, 0]) + self.bags(ids)) @ self.table.data().T

    net = Tied()
    net.initialize()
    net.hybridize(hybridize, strict=True)
    floats = weakref.ref(net.table.data()._storage)
    net(np.array(IDS))
    gluon.quantize(net, precision)
    assert floats() is None
    assert net.table is net.bags.weight is net.embed.weight
    table = net.table.data().asnumpy()
    assert_allclose(net(np.array(IDS)).asnumpy(), (table[IDS[:, 0]] + table[IDS].sum(1)) @ table.T, atol=1e-6)


def test_reports_count_and_show_the_layers_as_before(precision, capsys):
    net, ids = language_model(), np.array(IDS)
    net.summary(ids)
    before, lines = capsys.readouterr().out, repr(net).count("\n")
    gluon.quantize(net, precision).summary(ids)
    assert capsys.readouterr().out.partition("of which")[0] == before.partition("of which")[0]
    assert repr(net).count("\n") == lines
    assert repr(net.embed) == f"Embedding(70 -> 72, float32, {precision})"


def test_a_weight_lists_its_devices_and_values():
    layer, devices = nn.Dense(3, in_units=5), [mx.cpu(0), mx.cpu(1)]
    layer.initialize(device=devices)
    weight = gluon.quantize(layer).weight
    assert weight.list_device() == weight.list_ctx() == [x.device for x in weight.list_data()] == devices
    with pytest.raises(RuntimeError, match="cannot be trained"):
        weight.list_grad()


def test_a_file_in_another_precision(tmp_path):
    gluon.quantize(dense(), "bfloat16").save_parameters(path := tmp_path / "layer.npz")
    with pytest.raises(ValueError, match="'weight' is stored in 16 bits, not 4"):
        gluon.quantize(nn.Dense(90), "int4").load_parameters(path)
    layer = gluon.quantize(nn.Dense(90), "float16")
    layer.load_parameters(path, cast_dtype=True, dtype_source="saved")
    assert layer.weight.precision == "bfloat16"


def test_layers_without_a_matrix(chain):
    computed, empty = dense(), nn.Dense(3)
    del computed.weight
    assert gluon.quantize(chain(computed, dense()))[1].weight.precision == "int8"
    empty.initialize()
    empty(np.ones((2, 0)))
    with pytest.raises(ValueError, match="'weight' is empty"):
        gluon.quantize(empty)


def test_a_cast_returns_the_old_weights_memory():
    layer = dense(512, 512)
    layer.cast("bfloat16")
    assert memory.cached_bytes() < 512 * 512


def test_a_model_that_only_predicts_has_no_gradients_memory():
    layer, x = dense(128, 128), np.ones((2, 128))
    layer(x)
    layer.reset_device(x.device)
    layer.zero_grad()
    assert allocated_gradient(layer.weight.data()) is None
    with autograd.record():
        y = layer(x)
    y.backward()
    assert (layer.weight.grad() == 2).all()
    layer.zero_grad()
    assert not layer.weight.grad().any()
