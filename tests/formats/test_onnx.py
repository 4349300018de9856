"""ONNX models against the blocks that they came from, in onnxruntime."""

import sys

import numpy
import onnx
import pytest

import glueball as mx
from exportable import MODELS, Model, assert_same, built, normal, ready, session_for, whole
from glueball import autograd, gluon, np, npx
from glueball.gluon import model_zoo, nn, rnn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


def kinds(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize("name", MODELS)
def test_the_model_is_valid_and_predicts_the_same_at_other_batch_sizes(name, path):
    block, inputs = built(name)
    run = session_for(mx.onnx.export(block, path, *inputs(3)))
    for size in (1, 2, 5):
        assert_same(run(inputs(size)), block(*inputs(size)), 2e-5)


@pytest.mark.parametrize("name", ["resnet18_v2", "mobilenet0.25"])
def test_small_models_of_the_zoo(name, path):
    block = model_zoo.vision.get_model(name, classes=7)
    block.initialize(mx.init.Xavier(magnitude=6))
    block(normal(1, 3, 32, 32))
    run = session_for(mx.onnx.export(block, path, normal(1, 3, 32, 32)))
    for size in (1, 3):
        wanted = block(normal(size, 3, 32, 32))
        scale = abs(wanted).max().item()
        assert_same(run([normal(size, 3, 32, 32)])[0] / scale, wanted / scale, 2e-5)


def test_names_and_axes(path):
    block, inputs = built("time_major_lstm")
    graph = onnx.load(mx.onnx.export(block, path, *inputs(3))).graph
    shapes = {
        x.name: [n.dim_param or n.dim_value for n in x.type.tensor_type.shape.dim]
        for x in (*graph.input, *graph.output)
    }
    assert shapes == {"data": ["length", "batch"], "output": ["length", "batch", 2]}
    assert set(block.collect_params()) <= {x.name for x in graph.initializer}


@pytest.mark.parametrize(
    ("layer", "kind"),
    [(rnn.LSTM, "LSTM"), (rnn.GRU, "GRU"), (rnn.RNN, "RNN"), (lambda *a, **k: rnn.RNN(*a, "tanh", **k), "RNN")],
)
def test_recurrent_layers_become_onnx_s_own_with_states_and_lengths(layer, kind, path):
    def inputs(n):
        lengths = np.array(numpy.resize([4, 0, 2], n))
        return [normal(4, n, 2), [normal(4, n, 3), normal(4, n, 3) * -2][: 1 + (kind == "LSTM")], lengths]

    block = ready(layer(3, 2, bidirectional=True), *inputs(4))
    run = session_for(mx.onnx.export(block, path, *inputs(4)))
    assert kinds(path).count(kind) == 2
    for size in (1, 5):
        assert_same(run(inputs(size)), block(*inputs(size)), 2e-5)


def test_an_infinity_stays_in_its_bin(path):
    block, x = nn.AdaptiveAvgPool2D((3, 5)), normal(2, 1, 7, 7)
    x[0, 0, 0, 0], x[1, 0, 6, 6] = numpy.inf, -numpy.inf
    (result,) = session_for(mx.onnx.export(block, path, x))([x])
    assert numpy.isfinite(result).sum() == result.size - 2
    assert_same(result, block(x), 1e-6)


@pytest.mark.parametrize("spaced", ["linspace", "logspace", "geomspace"])
@pytest.mark.parametrize("endpoint", [True, False])
def test_values_spaced_over_the_batch_are_right_for_a_batch_of_one(spaced, endpoint, path):
    block = nn.HybridLambda(lambda x: x * getattr(np, spaced)(1, 2, len(x), endpoint))
    run = session_for(mx.onnx.export(block, path, np.ones(4)))
    for size in (1, 2, 7):
        assert_same(run([np.ones(size)]), np.array(getattr(numpy, spaced)(1, 2, size, endpoint), "float32"), 1e-6)


@pytest.mark.parametrize("axis", [1, None])
@pytest.mark.parametrize("scale", [1, 1e30, 1e-30])
def test_a_norm_neither_overflows_nor_underflows(axis, scale, path):
    block = nn.HybridLambda(lambda x: np.linalg.norm(x, axis=axis) / scale)
    run, x = session_for(mx.onnx.export(block, path, normal(4, 3))), normal(5, 3)
    assert_same(run([x * scale]), np.array(numpy.linalg.norm(x.asnumpy(), axis=axis)), 1e-6)


def test_special_values(path):
    def function(x):
        composed = np.expm1(x), np.log1p(x), np.logaddexp(x, x.T), np.isinf(x), np.isfinite(x), x // x.T, x % x.T
        return composed, x.max(1), x.min(0), np.maximum(x, 0), npx.relu(x), npx.activation(x, "softrelu")

    x = np.tile(np.array([numpy.nan, numpy.inf, -numpy.inf, 0, -1, 100, -100, 1e-10]), (8, 1))
    run = session_for(mx.onnx.export(nn.HybridLambda(function), path, x, batch_axis=[None]))
    assert_same(run([x]), function(x), 1e-6)


def test_an_id_out_of_range_is_an_error_and_bags_may_all_be_empty(path):
    block, inputs = built("ksum")
    run = session_for(mx.onnx.export(block, path, *inputs(3)))
    empty = [whole(7, 0), normal(0), np.zeros(2, "int64")]
    assert_same(run(empty), block(*empty))
    with pytest.raises(Exception, match="names no row of the table"):
        run([np.full(1, -1, "int64"), normal(1), np.ones(1, "int64")])


def test_an_input_that_is_written_into_is_one_more_output(path):
    def forward(self, x, cache, unwritten, count):
        count += 1
        cache[:, count] = x
        cache[:, 0] *= unwritten
        return cache.sum(1)

    def inputs(n):
        return [normal(n, 2), normal(n, 4, 2), normal(n, 2) * 3, np.array(numpy.int64(1))]

    block = Model(forward)
    run = session_for(mx.onnx.export(block, path, *inputs(3)))
    assert [x.name for x in onnx.load(path).graph.output] == ["output", "data1_updated", "data3_updated"]
    for size in (1, 5):
        given = inputs(size)
        assert_same(run(given), (block(*given), given[1], given[3]), 1e-6)


def test_a_model_may_do_nothing_but_write(path):
    run = session_for(mx.onnx.export(Model(lambda self, x: x.__setitem__((..., 0), 7)), path, normal(3, 2)))
    assert [x.name for x in onnx.load(path).graph.output] == ["data_updated"]
    assert run([np.ones((1, 2))])[0].tolist() == [[7, 1]]


def in_training(self, x):
    with autograd.train_mode():
        return npx.dropout(x)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x: np.linalg.inv(x), r"'inv' \(in Model, test_onnx.py:\d+\) has no counterpart"),
        (lambda self, x: np.linalg.norm(x.astype("float64")), "'norm' .* could overflow"),
        (lambda self, x: (x * 1j).real, r"test_onnx.py:\d+\) computes with complex64"),
        (lambda self, x: x + np.random.normal(size=x.shape), r"test_onnx.py:\d+\) draws random numbers"),
        (in_training, r"'dropout' \(in Model, test_onnx.py:\d+\) draws random numbers"),
        (lambda self, x: np.unique(x), r"not through a mask \(at test_onnx.py:\d+"),
        (lambda self, x: npx.cond(x.sum() > 0, lambda: x, lambda: x[1:]), "arrays of different sizes"),
        (
            lambda self, x: npx.while_loop(lambda y: y.sum() < 9, lambda y: (y, y + 1), x),
            "given to while_loop, it has a size that depends",
        ),
        (lambda self, x: np.add(self.total.data(), x.sum(), self.total.data()), "writes into 'total'"),
        (lambda self, x: x * x.sum().item(), r"Python reads an array's value \(at .*test_onnx.py:\d+"),
        (lambda self, x: None, "returns no array"),
    ],
)
def test_what_onnx_cannot_compute_is_refused_and_the_old_file_stays(forward, message, path):
    block = Model(forward, total=gluon.Parameter(shape=()))
    block.initialize()
    path.write_text("old")
    with pytest.raises(RuntimeError, match=message):
        mx.onnx.export(block, path, normal(4, 2, 2))
    assert path.read_text() == "old"


def test_a_fixed_batch_size_is_declared(path):
    block = nn.HybridLambda(lambda x: x[: int(len(x) / 2)])
    with pytest.warns(UserWarning, match="only the size 4 along axis 0"):
        run = session_for(mx.onnx.export(block, path, normal(4, 2)))
    assert_same(run([normal(4, 2)]), normal(4, 2)[:2])
    with pytest.raises(Exception, match="invalid dimensions"):
        run([normal(6, 2)])


def test_without_the_package_the_error_says_what_to_install(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"pip install '.\[onnx\]'"):
        mx.onnx.export(nn.Identity(), path, normal(2))
