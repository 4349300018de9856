"""What models such as Llama add to the transformer layers."""

import functools
import math

import numpy
import pytest
from numpy.testing import assert_allclose

import glueball as mx
import transformer_reference as reference
from block_checks import check_against, randomized
from glueball import autograd, gluon, np, npx
from glueball.gluon import nn
from helpers import variable

RNG = numpy.random.default_rng(0)
X, MEMORY, BIAS = RNG.normal(size=(2, 5, 6)), RNG.normal(size=(2, 7, 3)), RNG.normal(size=(2, 4, 5, 7))
LLAMA = {"num_kv_heads": 2, "head_size": 4, "norm": "rms", "gated": True, "use_bias": False, "causal": True}


def llama_layer(**options):
    options = LLAMA | {"rotary": nn.RotaryEmbedding(50)} | options
    return nn.TransformerEncoderLayer(6, 4, 5, 0, "silu", True, epsilon=0.01, **options)


def kernels_run(function):
    function()
    with mx.profiler.Profiler() as profiler:
        function()
    return [event.name for event in profiler.events]


@pytest.mark.parametrize(
    ("settings", "turning", "crosses"),
    [
        ({"causal": True, "window": 2}, {"base": 50}, False),
        ({"window": 3, "scale": 0.7}, {"width": 2, "interleaved": True}, False),
        ({"causal": True}, {"frequencies": [0.9, 0.2]}, True),
    ],
)
def test_attention_agrees_with_numpy(settings, turning, crosses, hybridize):
    inputs, bias = ((X, MEMORY), BIAS) if crosses else ((X,), BIAS[..., :5])
    layer = nn.MultiHeadAttention(6, 4, num_kv_heads=2, head_size=4, rotary=nn.RotaryEmbedding(**turning), **settings)
    randomized(layer, *inputs).hybridize(hybridize, strict=True)
    turn = functools.partial(reference.rotary, **turning)

    def expected(weights, x, memory=None):
        keys = x if memory is None else memory
        samples = zip(x, keys, bias, strict=True)
        return numpy.stack(
            [reference.attention(weights, "", q, k, 4, turn=turn, bias=b, **settings) for q, k, b in samples]
        )

    check_against(expected, layer, *inputs, bias=np.asarray(bias))


def test_a_llama_layer_agrees_with_numpy(hybridize):
    layer = randomized(llama_layer(window=3), X)
    layer.hybridize(hybridize, strict=True)
    assert not [path for path in layer.collect_params() if "bias" in path or "beta" in path]
    options = {"causal": True, "window": 3, "turn": functools.partial(reference.rotary, base=50)}

    def expected(weights, x):
        return numpy.stack([reference.layer(weights, "", sample, None, 4, **options) for sample in x])

    check_against(expected, layer, X)


def test_a_bias_gets_its_gradient():
    layer, bias = randomized(llama_layer(), X), variable(BIAS[:1, ..., :5], "float64")
    with autograd.record():
        loss = np.sin(layer(np.asarray(X), bias=bias)).sum()
    loss.backward()
    direction = BIAS[1:, ..., :5]
    above, below = (np.sin(layer(np.asarray(X), bias=bias + np.asarray(s * direction))).sum() for s in (1e-6, -1e-6))
    assert_allclose((bias.grad.asnumpy() * direction).sum(), (above - below).item() / 2e-6, 1e-6)


@pytest.mark.parametrize("window", [None, 2])
def test_decoding_samples_of_different_lengths_gives_each_its_whole_result(window, hybridize):
    layer, x, lengths = randomized(llama_layer(window=window), X), np.asarray(X), numpy.array([3, 1])
    whole = layer(x).asnumpy()
    layer.hybridize(hybridize, strict=True)
    _, cache = layer(x[:, :3], valid_length=np.asarray(lengths), cache=layer.begin_cache(2, 9, per_sample=True))
    assert cache.keys.shape[1::2] == (2, 4)
    for step in range(2):
        output, cache = layer(np.asarray(X[[0, 1], lengths + step, None]), cache=cache)
        assert_allclose(output[:, 0].asnumpy(), whole[[0, 1], lengths + step], 0, 1e-13)


def test_positions_close_the_holes_in_a_sample(hybridize):
    layer, is_real = randomized(llama_layer(), X), numpy.array([[0, 1, 0, 1, 1], [1, 1, 0, 0, 1]], bool)
    expected = layer(np.asarray(X[is_real].reshape(2, 3, 6))).asnumpy()
    layer.hybridize(hybridize, strict=True)
    output = layer(np.asarray(X), np.asarray(is_real[:, None]), positions=np.asarray(is_real.cumsum(1) - 1))
    assert_allclose(output.asnumpy()[is_real], expected.reshape(6, 6), 0, 1e-13)


def test_keys_from_project_are_rotated_once():
    layer = randomized(nn.MultiHeadAttention(6, 3, causal=True, rotary=nn.RotaryEmbedding(), num_kv_heads=1), X, MEMORY)
    x, memory = np.asarray(X), np.asarray(MEMORY)
    assert_allclose(layer(x, layer.project(memory)).asnumpy(), layer(x, memory).asnumpy(), 0, 1e-14)


@pytest.mark.parametrize("limit", ["valid_length", "causal"])
def test_in_prediction_nan_stays_in_the_padding(limit, hybridize):
    layer, is_real = randomized(llama_layer(causal=limit == "causal"), X), numpy.arange(5) < [[4], [2]]
    options = {"valid_length": np.array([4, 2])} if limit == "valid_length" else {}
    expected = layer(np.asarray(X * is_real[..., None]), **options).asnumpy()
    layer.hybridize(hybridize, strict=True)
    bad = numpy.where(is_real[..., None], X, numpy.array([numpy.nan, numpy.inf])[:, None, None])
    if limit == "causal":
        expected[~is_real] = numpy.nan
    assert_allclose(layer(np.asarray(bad), **options).asnumpy(), expected, 0, 1e-13)


class Adapted(gluon.HybridBlock):
    def __init__(self, dense):
        super().__init__()
        self.base = dense

    def forward(self, x):
        return self.base(x) * 0.5


def test_the_dense_layers_may_be_wrapped():
    layer, halved = randomized(llama_layer(), X), randomized(llama_layer(), X)
    for owner, names in [("attention", "query key value output"), ("", "gate expand contract")]:
        for name in names.split():
            setattr(block := getattr(layer, owner, layer), name, Adapted(getattr(block, name)))
            weight = getattr(getattr(halved, owner, halved), name).weight
            weight.set_data(weight.data() * 0.5)
    output, _ = layer(np.asarray(X), cache=layer.begin_cache(2, 5))
    assert_allclose(output.asnumpy(), halved(np.asarray(X)).asnumpy(), 0, 1e-13)


def test_a_graph_computes_sines_and_cosines_once_for_all_layers():
    class Stack(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.layers = [llama_layer() for _ in range(3)]

        def forward(self, x, positions):
            for layer in self.layers:
                x = layer(x, positions=positions)
            return x

    x, positions = np.asarray(X), np.asarray(RNG.integers(0, 9, (2, 5)))
    stack = randomized(Stack(), x, positions)
    stack.hybridize(strict=True)
    kernels = kernels_run(lambda: stack(x, positions))
    assert [sum(name in kernel for kernel in kernels) for name in ("sin", "cos", "rotate_pairs")] == [1, 1, 6]


def gelu(x):
    return x * (1 + numpy.vectorize(math.erf)(x / math.sqrt(2))) / 2


@pytest.mark.parametrize(("name", "activation"), [("silu", reference.silu), ("gelu", gelu)])
def test_a_gated_feed_forward_block(name, activation, hybridize):
    block = randomized(nn.GatedFeedForward(6, 5, name, 0.5, use_bias=name == "gelu"), X)
    block.hybridize(hybridize, strict=True)

    def expected(weights, x):
        hidden = activation(reference.dense(weights, "gate", x)) * reference.dense(weights, "expand", x)
        return reference.dense(weights, "contract", hidden)

    check_against(expected, block, X)


@pytest.mark.parametrize("name", ["silu", "gelu"])
def test_the_gate_is_one_kernel_each_way(name):
    block, x = nn.GatedFeedForward(6, 5, name), np.array(X)
    block.initialize()
    block.hybridize(strict=True)

    def step():
        with autograd.record():
            y = block(x)
        y.backward(x)

    assert len([kernel for kernel in kernels_run(step) if "multiply" in kernel]) == 2


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("interleaved", [False, True])
def test_angles_are_accurate_far_out(interleaved, dtype, hybridize):
    x, positions = RNG.normal(size=(2, 3, 9, 64)).astype(dtype), RNG.integers(100_000, 2_000_000, (2, 9))
    block = nn.RotaryEmbedding(500_000, interleaved=interleaved)
    block.hybridize(hybridize, strict=True)
    output = block(np.asarray(x), np.asarray(positions))
    expected = reference.rotary(x.astype("float64"), positions[:, None], 500_000, interleaved=interleaved)
    assert output.dtype == dtype
    assert_allclose(output.asnumpy(), expected, numpy.finfo(dtype).eps, 1e-6)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: nn.MultiHeadAttention(6, 3, num_kv_heads=2), ValueError, "3 heads do not divide into 2 key-value"),
        (lambda x: nn.MultiHeadAttention(6, 3, window=0), ValueError, "window must be at least 1"),
        (lambda x: nn.MultiHeadAttention(6, 3, scale=math.nan), ValueError, "scale must be None or a finite"),
        (lambda x: nn.MultiHeadAttention(6, 3, rotary=True), TypeError, r"such as RotaryEmbedding\(\), not True"),
        (lambda x: llama_layer(norm="batch"), ValueError, "norm must be 'layer' or 'rms', not 'batch'"),
        (lambda x: nn.RotaryEmbedding(width=3), ValueError, "width must be even"),
        (lambda x: nn.RotaryEmbedding(0), ValueError, "base must be a finite number of at least 1"),
        (lambda x: nn.RotaryEmbedding(width=4, frequencies=[1]), ValueError, "one frequency for each pair"),
        (lambda x: nn.RotaryEmbedding(frequencies=[math.inf]), ValueError, "must be finite"),
        (lambda x: randomized(llama_layer(head_size=3), X), ValueError, "width must be even, not 3"),
        (
            lambda x: randomized(llama_layer(), X)(x, bias=x[:, :, :5]),
            ValueError,
            r"bias needs the axes \(batch, heads",
        ),
        (lambda x: randomized(llama_layer(rotary=None), X)(x, positions=[0] * 5), ValueError, "would have no effect"),
        (lambda x: npx.rotary_embedding(x, [0]), ValueError, r"positions of shape .* here \(5,\), not \(1,\)"),
    ],
)
def test_mistakes_are_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(np.asarray(X))


def test_a_replaced_attention_needs_none_of_the_caches_keywords():
    class Plain(nn.MultiHeadAttention):
        def begin_cache(self, batch_size, capacity, device=None):
            return super().begin_cache(batch_size, 2 * capacity, device)

    layer = nn.TransformerEncoderLayer(8, 2, 8)
    layer.attention = Plain(8, 2)
    layer.initialize()
    assert layer.begin_cache(1, 4).capacity == 8
