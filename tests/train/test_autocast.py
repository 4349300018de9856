"""`amp.convert_hybrid_block`, against casts that are written out and against float32."""

import copy
import pickle

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from emulated_gpu import memory
from glueball import amp, autograd, gluon, np, npx
from glueball.gluon import nn, rnn
from glueball.nd.core.conversion import CAST
from glueball.nd.core.inspector import Inspector
from glueball.nd.ops.nn.attention import causal_attention
from glueball.pyx.state import Scope

MODES = ["imperative", "hybridized", "retraced"]


class Function(gluon.HybridBlock):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *args):
        return self.function(self, *args)


def normal(*shape, seed=0):
    return np.array(numpy.random.default_rng(seed).normal(size=shape).astype("float32"))


def in_mode(block, mode):
    """A generator of NumPy's is something that no guard can see into."""
    if mode == "retraced":
        generator = numpy.random.default_rng(0)
        block = Function(lambda self, *args: (generator.random(), self.inner(*args))[1], inner=block)
    block.hybridize(mode != "imperative", strict=True)
    return block


def result_and_gradients(block, *args):
    with autograd.record():
        result = block(*args)
        loss = (result.astype("float32") * normal(*result.shape, seed=7)).sum()
    loss.backward()
    return result, [x.grad().copy() for x in block.collect_params().values() if x.grad_req != "null"]


def distance(x, reference):
    x, reference = (numpy.ravel(each.astype("float64").asnumpy()) for each in (x, reference))
    return numpy.linalg.norm(x - reference) / numpy.linalg.norm(reference)


def stack(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    return net


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_own_code_computes_from_narrow_copies(dtype, mode):
    def blocks(function):
        weight = gluon.Parameter(shape=(5, 5))
        weight.initialize(mx.init.Constant(normal(5, 5, seed=1)))
        return Function(function, weight=weight)

    def written_out(self, x):
        weight = self.weight.data().astype(dtype)
        return np.exp(np.dot(np.tanh(x.astype(dtype) @ weight), weight).astype("float32"))

    block = blocks(lambda self, x: np.exp(np.dot(np.tanh(x @ self.weight.data()), self.weight.data())))
    assert amp.convert_hybrid_block(block, dtype) is block
    block, (wanted, (wanted_gradient,)) = in_mode(block, mode), result_and_gradients(blocks(written_out), normal(3, 5))
    for _ in range(3):
        result, (gradient,) = result_and_gradients(block, normal(3, 5))
        assert (result.dtype, gradient.dtype) == ("float32", "float32")
        assert_array_equal(result.asnumpy(), wanted.asnumpy())
        assert distance(gradient, wanted_gradient) < (1e-2 if mode == "retraced" else 1e-6)


def images():
    return normal(4, 3, 6, 6)


def tokens():
    return np.array([[1, 300, 257, 5], [299, 0, 2, 301]])  # as floats, which bfloat16 would round


def unrolled(self, x):
    return self.cell.unroll(4, x, merge_outputs=True)[0]


def looped(self, x):
    for cell in (self.a, self.b):
        x, states = npx.foreach(cell, x, cell.begin_state(2))
        assert states[0].dtype == "float32"
    return x


class Linear(autograd.Function):
    def forward(self, x, weight):
        self.save_for_backward(x, weight)
        return npx.fully_connected(x, weight)

    def backward(self, g):
        x, weight = self.saved_tensors
        return npx.fully_connected(g, weight.T), npx.fully_connected(g.T, x.T)


MODELS = {
    "function": (
        lambda: Function(lambda self, x: Linear()(x, self.w.data()), w=gluon.Parameter(shape=(3, 4))),
        lambda: normal(2, 4),
    ),
    "convolutions": (
        lambda: stack(
            *(nn.Conv2D(4, 3, padding=1, use_bias=False), nn.BatchNorm(), nn.Activation("tanh"), nn.AvgPool2D()),
            *(nn.Conv2DTranspose(4, 2), nn.GroupNorm(2), nn.PReLU(), nn.GlobalAvgPool2D(), nn.Dense(3)),
        ),
        images,
    ),
    "transformer": (
        lambda: stack(nn.Embedding(302, 8), nn.TransformerEncoderLayer(8, 2, 16, dropout=0), nn.Dense(3)),
        tokens,
    ),
    "lstm": (lambda: stack(nn.Embedding(302, 8), rnn.LSTM(5, 2, layout="NTC")), tokens),
    "cell": (lambda: stack(Function(unrolled, cell=rnn.LSTMCell(5)), nn.Dense(3)), lambda: normal(2, 4, 3)),
    "cells": (
        lambda: stack(nn.Conv1D(2, 1), Function(looped, a=rnn.LSTMPCell(5, 2), b=rnn.RNNCell(3)), nn.Dense(3)),
        lambda: normal(4, 2, 3),
    ),
    "checkpoint": (lambda: stack(autograd.checkpoint(nn.Dense(4, "tanh")), nn.Dense(3)), images),
    "graph break": (lambda: Function(lambda self, x: self.a(x[x[:, 0] > 0]), a=nn.Dense(3)), lambda: normal(9, 4)),
    "deformable": (lambda: stack(nn.Conv2D(3, 1), nn.DeformableConvolution(2, 3), nn.Dense(3)), images),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", MODELS)
def test_models_stay_close_to_float32(name, mode):
    make, inputs = MODELS[name]
    exact = make()
    exact.initialize(mx.init.Normal(0.4))
    wanted, wanted_gradients = result_and_gradients(exact, inputs())
    net = in_mode(amp.convert_hybrid_block(copy.deepcopy(exact), "bfloat16"), mode)
    for _ in range(2):
        result, gradients = result_and_gradients(net, inputs())
        assert result.dtype == "bfloat16"
        assert {x.dtype.name for x in gradients} == {"float32"}
        assert 1e-4 < distance(result, wanted) < 3e-2
        flat = [np.concatenate([x.ravel() for x in each]) for each in (gradients, wanted_gradients)]
        assert distance(*flat) < 1e-1


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_training_adds_up_steps_that_16_bits_would_lose(dtype, device):
    net = amp.convert_hybrid_block(nn.Dense(1, use_bias=False), dtype)
    net.initialize("ones")
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 2**-14})
    amp.init_trainer(trainer, scaler=amp.LossScaler(init_scale=8))
    for _ in range(4):
        with autograd.record(), amp.scale_loss(net(np.ones((1, 1))), trainer) as scaled:
            scaled.backward()
        trainer.step(1)
    assert (net.weight.dtype, net.weight.data().item()) == ("float32", 1 - 2**-12)


@pytest.mark.gpu
@pytest.mark.emulated
def test_a_graph_narrows_all_weights_in_one_launch(gpu):
    def launches(net, x):
        net.initialize()
        net.hybridize()
        for _ in range(2):
            before = memory.counts["launches"]
            with autograd.record():
                net(x)
        return memory.counts["launches"] - before

    converted, cast = (stack(*(nn.Dense(4, in_units=4) for _ in range(4))) for _ in range(2))
    cast.cast("float16")
    (x := np.ones((2, 4), "float16")).attach_grad()
    assert launches(amp.convert_hybrid_block(converted), x) == launches(cast, x) + 1


def test_a_shared_weight_is_cast_once_each_way():
    net = amp.convert_hybrid_block(Function(lambda self, x: self.a(self.a(self.a(x))), a=nn.Dense(4, use_bias=False)))
    net.initialize()
    net(x := normal(2, 4).astype("float16"))
    casts = []

    class Counting(Inspector):
        def intercept(self, function, args, kwargs):
            casts.extend([kwargs["attrs"].name] if function is CAST else [])
            return NotImplemented

    with Scope(True, True, inspector=Counting()):
        net(x).backward()
    assert casts == ["float16", "float32"]


@pytest.mark.parametrize("mode", MODES)
def test_a_weight_that_forward_changes_is_cast_again(mode):
    def twice(self, x):
        first = x @ self.weight.data()
        self.weight.data()[...] *= 2
        return x @ self.weight.data() - first

    block = Function(twice, weight=gluon.Parameter(shape=(1, 1), grad_req="null", init="ones"))
    block.initialize()
    block = in_mode(amp.convert_hybrid_block(block), mode)
    assert [block(np.ones((1, 1))).item() for _ in range(3)] == [1, 2, 4]


@pytest.mark.parametrize("mode", MODES)
def test_graphs_follow_each_conversion(mode):
    inner = stack(nn.Dense(2), nn.Dense(2))
    inner.initialize()
    net, x = in_mode(inner, mode), normal(2, 3)
    wanted = [net(x) for _ in range(3)][-1]
    for dtype in ("float16", "bfloat16", "float32"):
        amp.convert_hybrid_block(inner, dtype)
        assert [net(x).dtype.name for _ in range(3)] == [dtype] * 3
    assert_array_equal(net(x).asnumpy(), wanted.asnumpy())
    amp.convert_hybrid_block(inner[0], "bfloat16")
    assert net(x).dtype == "float32"
    assert distance(net(x), wanted) > 1e-4


@pytest.mark.parametrize("mode", MODES)
def test_a_block_that_was_not_converted_follows_its_caller(mode):
    shared, generator = nn.Dense(2), numpy.random.default_rng(0)
    shared.initialize()
    shared.hybridize()
    caller = amp.convert_hybrid_block(Function(lambda self, x: (generator.random(), self.shared(x))[1]), "bfloat16")
    caller.shared = shared
    net = in_mode(Function(lambda self, x: (self.a(x), self.b(x)), a=caller, b=shared), mode)
    for _ in range(4):
        assert [y.dtype.name for y in net(normal(2, 3))] == ["bfloat16", "float32"]
        assert (caller(normal(2, 3)).dtype, shared(normal(2, 3)).dtype) == ("bfloat16", "float32")


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: np.einsum("ij,jk", x, x), "float16"),
        (lambda x: np.tensordot(x, x, 1) + np.inner(x, x) + x.dot(x) + np.linalg.matmul(x, x), "float16"),
        (lambda x: npx.batch_dot(x[None], x[None]), "float16"),
        (lambda x: npx.scaled_dot_product_attention(*[x[None, None]] * 3), "float16"),
        (lambda x: causal_attention(*[x[None, None]] * 3, None, None, None, None, 0.0), "float16"),
        (lambda x: npx.softmax(npx.relu(x @ x)).mean(), "float16"),
        (lambda x: (x @ x).sum(), "float32"),
        (lambda x: (x @ x) ** 2, "float32"),
        (lambda x: np.linalg.norm(x @ x), "float32"),
        (lambda x: npx.log_softmax(x @ x), "float32"),
        (lambda x: x + x @ x, "float32"),
        (lambda x: x.astype("float64") @ x, "float64"),
        (lambda x: (9 * x).astype("int32") @ (9 * x).astype("int32"), "int32"),
    ],
)
def test_dtypes_of_functions(function, dtype):
    x = normal(3, 3)
    result = amp.convert_hybrid_block(Function(lambda self, x: function(x)))(x)
    assert result.dtype == dtype
    assert distance(result, function(x)) < 3e-3


def test_products_within_other_functions_and_initializers_keep_float32():
    def functions(x):
        return np.linalg.matrix_power(x, 3), np.cov(x), np.linalg.pinv(x)

    x = normal(3, 3)
    for result, wanted in zip(
        amp.convert_hybrid_block(Function(lambda self, x: functions(x)))(x), functions(x), strict=True
    ):
        assert_array_equal(result.asnumpy(), wanted.asnumpy(), strict=True)

    class Product(mx.init.Initializer):
        def _init_weight(self, name, array):
            array[...] = x @ x

    net = amp.convert_hybrid_block(nn.Dense(3, weight_initializer=Product()))
    net.initialize()
    net(x)
    assert_array_equal(net.weight.data().asnumpy(), (x @ x).asnumpy())


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_losses_of_narrow_predictions_are_float32(dtype, device):
    logits, labels = normal(3, 5).astype(dtype), np.array([4, 0, 2], "int32")
    for loss, label in [(gluon.loss.SoftmaxCrossEntropyLoss(), labels), (gluon.loss.L2Loss(), normal(3, 5, seed=1))]:
        result = loss(logits, label)
        assert result.dtype == "float32"
        assert_allclose(result.asnumpy(), loss(logits.astype("float32"), label).asnumpy(), rtol=1e-6)


def test_copies_are_converted_and_files_are_float32(tmp_path):
    net, x = amp.convert_hybrid_block(nn.Dense(2), "bfloat16"), normal(2, 3)
    net.initialize()
    wanted = net(x)
    for other in (copy.copy(net), copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert np.array_equal(other(x), wanted)
    net.save_parameters(tmp_path / "net.npz")
    assert numpy.load(tmp_path / "net.npz")["weight"].dtype == "float32"

    with pytest.raises(RuntimeError, match="mixed precision; undo that with"):
        net.export(tmp_path / "net", inputs=[x])
    graph, parameters = amp.convert_hybrid_block(net, "float32").export(tmp_path / "net", inputs=[x])
    imported = amp.convert_hybrid_block(gluon.SymbolBlock.imports(graph, ["data"], parameters), "bfloat16")
    assert imported(x).dtype == "bfloat16"
    assert np.array_equal(imported(x), wanted)


def test_a_block_may_be_cast_after_its_conversion_is_undone(tmp_path):
    net, x = amp.convert_hybrid_block(stack(nn.Dense(2, in_units=3))), normal(2, 3).astype("float16")
    net.initialize()
    net = pickle.loads(pickle.dumps(amp.convert_hybrid_block(net, "float32")))
    net.cast("float16")
    assert net(x).dtype == "float16"
    net.export(tmp_path / "net", inputs=[x])


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((np.tanh,), TypeError, "expected a block"),
        ((nn.Dense(1), "int8"), ValueError, "bfloat16, float16 or float32, not int8"),
        ((nn.Dense(1), None), ValueError, "not None"),
        ((nn.Dense(1), [1.0]), TypeError, "no example"),
    ],
)
def test_bad_arguments(args, error, message):
    with pytest.raises(error, match=message):
        amp.convert_hybrid_block(*args)
