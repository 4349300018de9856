import math

import numpy
import pytest
from numpy.testing import assert_allclose

import glueball as mx
from block_checks import check_against, randomized
from glueball import autograd, np
from glueball.gluon import nn
from helpers import Counted, variable

RNG = numpy.random.default_rng(0)
X, MEMORY, VALUES = RNG.normal(size=(2, 4, 6)), RNG.normal(size=(2, 5, 3)), RNG.normal(size=(2, 5, 2))
EARLIER = numpy.tri(4, dtype=bool)
MASK = RNG.random((2, 2, 4, 5)) < 0.6
MASK[0, :, 1] = False


def dense(weights, path, x):
    return x @ weights[f"{path}.weight"].T + weights[f"{path}.bias"]


def attention(weights, path, query, key, value, allowed):
    """With two heads of three features, one query at a time over the keys that it may see."""
    q, k, v = (dense(weights, path + role, x) for role, x in {"query": query, "key": key, "value": value}.items())
    mixed, allowed = numpy.zeros(q.shape), numpy.broadcast_to(allowed, (2, 2, q.shape[1], k.shape[1]))
    for sample, head, token in numpy.ndindex(allowed.shape[:3]):
        own, seen = slice(3 * head, 3 * head + 3), allowed[sample, head, token]
        shares = numpy.exp(k[sample, seen, own] @ q[sample, token, own] / math.sqrt(3))
        mixed[sample, token, own] = shares / shares.sum() @ v[sample, seen, own]
    return dense(weights, path + "output", mixed)


def first(*lengths, of):
    return numpy.arange(of) < numpy.reshape(lengths, (2, 1, 1, 1))


@pytest.mark.parametrize(
    ("causal", "keys", "options", "allowed"),
    [
        (False, 5, {}, True),
        (True, 5, {}, numpy.tri(4, 5, 1, bool)),
        (True, 2, {}, numpy.tri(4, 2, -2, bool)),
        (False, 5, {"mask": MASK}, MASK),
        (False, 5, {"mask": MASK[:, 0, :1].astype("int32")}, MASK[:, :1, :1]),
        (False, 5, {"valid_length": [3, 0]}, first(3, 0, of=5)),
        (True, 5, {"mask": MASK, "valid_length": [5, 2]}, MASK & first(5, 2, of=5) & numpy.tri(4, 5, 1, bool)),
    ],
)
def test_attention_agrees_with_numpy(causal, keys, options, allowed, hybridize):
    inputs = X, MEMORY[:, :keys], VALUES[:, :keys]
    layer = randomized(nn.MultiHeadAttention(6, 2, 0.5, causal), *inputs)
    layer.hybridize(hybridize, strict=True)
    options = {name: np.asarray(value) for name, value in options.items()}
    check_against(lambda weights, *xs: attention(weights, "", *xs, allowed), layer, *inputs, **options)


def transformer(weights, x, memory, pre_norm, activation, allowed, allowed_memory):
    def norm(name, x):
        standard = (x - x.mean(2, keepdims=True)) / numpy.sqrt(x.var(2, keepdims=True) + 0.01)
        return standard * weights[f"{name}_norm.gamma"] + weights[f"{name}_norm.beta"]

    branches = {
        "attention": lambda x: attention(weights, "attention.", x, x, x, allowed),
        "cross_attention": lambda x: attention(weights, "cross_attention.", x, memory, memory, allowed_memory),
        "feed_forward": lambda x: dense(weights, "contract", activation(dense(weights, "expand", x))),
    }
    for name, branch in branches.items():
        if memory is not None or name != "cross_attention":
            x = x + branch(norm(name, x)) if pre_norm else norm(name, x + branch(x))
    return x


def gelu(x):
    return x * (1 + numpy.vectorize(math.erf)(x / math.sqrt(2))) / 2


@pytest.mark.parametrize("pre_norm", [False, True])
def test_an_encoder_layer_agrees_with_numpy(pre_norm, hybridize):
    layer = randomized(nn.TransformerEncoderLayer(6, 2, 5, activation="gelu", pre_norm=pre_norm, epsilon=0.01), X)
    layer.hybridize(hybridize, strict=True)
    allowed = MASK[..., :4] & first(4, 3, of=4)
    options = {"mask": np.asarray(MASK[..., :4]), "valid_length": np.array([4, 3])}
    check_against(lambda weights, x: transformer(weights, x, None, pre_norm, gelu, allowed, None), layer, X, **options)


@pytest.mark.parametrize("pre_norm", [False, True])
def test_a_decoder_layer_agrees_with_numpy(pre_norm, hybridize):
    layer = randomized(nn.TransformerDecoderLayer(6, 2, 5, pre_norm=pre_norm, epsilon=0.01), X, MEMORY)
    layer.hybridize(hybridize, strict=True)
    settings = (pre_norm, lambda x: numpy.maximum(x, 0), EARLIER, MASK & first(2, 5, of=5))
    options = {"memory_mask": np.asarray(MASK), "memory_length": np.array([2, 5])}
    check_against(lambda weights, x, memory: transformer(weights, x, memory, *settings), layer, X, MEMORY, **options)


def test_decoding_with_a_cache_gives_the_whole_result_and_gradient_from_one_graph(hybridize):
    layer = randomized(nn.TransformerDecoderLayer(6, 2, 5, 0), X, MEMORY)
    step = Counted(layer, hybridize)

    def by_steps(x, memory):
        memory = layer.cross_attention.project(memory)
        outputs, cache = layer(x[:, :2], memory, cache=layer.begin_cache(2, 7))
        for token in (2, 3):
            output, cache = step(x[:, token : token + 1], memory, cache=cache)
            outputs = np.concatenate([outputs, output], 1)
        assert int(cache.length) == 4
        return outputs

    found = []
    for run in (layer, by_steps):
        x, memory = variable(X, "float64"), variable(MEMORY, "float64")
        with autograd.record():
            y = np.sin(run(x, memory))
        y.backward()
        found.append([z.asnumpy() for z in (y, x.grad, memory.grad, layer.attention.key.weight.grad())])
    for whole, stepped in zip(*found, strict=True):
        assert_allclose(stepped, whole, rtol=0, atol=1e-13)
    assert step.runs == (1 if hybridize else 2)


def test_a_cache_is_left_as_it_was_and_grows_when_it_is_full(hybridize):
    layer, x = randomized(nn.MultiHeadAttention(6, 2), X), np.asarray(X)
    expected = layer(x[:, 2:], x, mask=MASK[:, 0, :2, :4])
    layer.hybridize(hybridize, strict=True)
    _, half = layer(x[:, :2], cache=layer.begin_cache(2, 5))
    layer(-x[:, 2:], cache=half)
    assert (int(half.length), bool(half.keys[:, :, 2:].any())) == (2, False)
    output, full = layer(x[:, 2:], mask=np.asarray(MASK[:, 0, :2]), cache=half)
    assert_allclose(output.asnumpy(), expected.asnumpy(), rtol=0, atol=1e-14)
    _, grown = layer(x[:, 2:], cache=full)
    assert (int(grown.length), grown.capacity, full.capacity) == (6, 10, 5)


def test_a_cache_can_be_on_any_of_the_layers_devices():
    layer = nn.TransformerEncoderLayer(6, 2, 5)
    layer.initialize(device=[mx.cpu(0), mx.cpu(1)])
    output, cache = layer(np.array(X, device=mx.cpu(1)), cache=layer.begin_cache(2, 4, ctx=mx.cpu(1)))
    assert {x.device for x in (output, *cache)} == {mx.cpu(1)}


def test_dropout_on_the_weights_keeps_the_mean_and_draws_alike_in_both_modes():
    layer, results = nn.MultiHeadAttention(1, 1, 0.5, use_bias=False, weight_initializer="ones"), []
    layer.initialize()
    layer(np.ones((1, 1, 1)))
    for hybridize in (False, True):
        layer.hybridize(hybridize)
        mx.random.seed(0)
        with autograd.train_mode():
            results.append(layer(np.ones((2000, 2, 1))).asnumpy())
    assert (results[0] == results[1]).all()
    assert set(results[0].flat) == {0, 1, 2}
    assert abs(results[0].mean() - 1) < 0.05


def outputs_and_gradients(layer, inputs, options, is_real):
    """Of a loss that reads the real tokens."""
    arrays = [variable(x, x.dtype) for x in inputs]
    with autograd.record(train_mode=False):
        output = layer(*arrays, **{name: np.asarray(value) for name, value in options.items()})
    output.backward(np.asarray(numpy.sin(numpy.arange(output.shape[2])) * is_real, output.dtype))
    gradients = [*(x.grad for x in arrays), *(parameter.grad() for parameter in layer.collect_params().values())]
    return output.asnumpy(), [x.asnumpy() for x in gradients]


LAYERS = {
    "attention": lambda causal: nn.MultiHeadAttention(6, 2, causal=causal),
    "encoder": lambda causal: nn.TransformerEncoderLayer(6, 2, 5, causal=causal),
    "decoder": lambda causal: nn.TransformerDecoderLayer(6, 2, 5, pre_norm=True, causal=causal),
}


@pytest.mark.parametrize("limit", ["valid_length", "mask", "causal"])
@pytest.mark.parametrize(("kind", "tokens"), [*((kind, 4) for kind in LAYERS), ("encoder", 160)])
def test_padding_that_is_not_finite_changes_no_real_output_and_no_gradient(kind, tokens, limit, hybridize):
    """160 tokens of float32 are run in blocks."""
    dtype, tolerance = ("float64", 1e-12) if tokens == 4 else ("float32", 1e-4)
    lengths, x = [tokens - 1, 2], numpy.random.default_rng(1).normal(size=(2, tokens, 6)).astype(dtype)
    is_real = first(*lengths, of=tokens).reshape(2, tokens, 1)
    options = {"valid_length": {limit: lengths}, "mask": {limit: is_real.swapaxes(1, 2)}, "causal": {}}[limit]
    sound, bad = [x], [numpy.where(is_real, x, [numpy.nan, 1, numpy.inf, 0, -numpy.inf, 2]).astype(dtype)]
    if kind == "decoder":
        options["memory_length"] = [5, 3]
        sound.append(MEMORY)
        bad.append(numpy.where(first(5, 3, of=5).reshape(2, 5, 1), MEMORY, numpy.nan))
    layer = randomized(LAYERS[kind](limit == "causal"), *(x.astype("float64") for x in sound))
    layer.cast(dtype)
    expected, expected_gradients = outputs_and_gradients(layer, sound, options, is_real)
    layer.hybridize(hybridize, strict=True)
    output, gradients = outputs_and_gradients(layer, bad, options, is_real)
    real = is_real[..., 0]
    assert_allclose(output[real], expected[real], tolerance, tolerance)
    assert numpy.isnan(output[~real]).all() if limit == "causal" else numpy.isfinite(output).all()
    for gradient, wanted in zip(gradients, expected_gradients, strict=True):
        assert_allclose(gradient, wanted, tolerance, tolerance)


@pytest.mark.parametrize("limit", ["window", "memory_mask"])
def test_nan_that_only_unread_outputs_see_changes_no_gradient(limit):
    layer = randomized(nn.TransformerDecoderLayer(6, 2, 5, causal=False, window=2), X, MEMORY)
    is_read, options = first(2, 2, of=4).reshape(2, 4, 1), {"memory_mask": numpy.tri(4, 5, 1, bool)[None]}
    bad = [X.copy(), MEMORY.copy()]
    bad[limit == "memory_mask"][:, 3] = numpy.nan
    expected, expected_gradients = outputs_and_gradients(layer, [X, MEMORY], options, is_read)
    output, gradients = outputs_and_gradients(layer, bad, options, is_read)
    assert_allclose(output, numpy.where(is_read, expected, numpy.nan), 0, 1e-12)
    for gradient, wanted in zip(gradients, expected_gradients, strict=True):
        assert_allclose(gradient, wanted, 0, 1e-12, equal_nan=False)


@pytest.mark.parametrize("role", range(3))
def test_nan_reaches_exactly_the_queries_that_attend_to_it(role, hybridize):
    inputs = [X.copy(), MEMORY.copy(), VALUES.copy()]
    layer = randomized(nn.MultiHeadAttention(6, 2), *inputs)
    layer.hybridize(hybridize, strict=True)
    inputs[role][:, 1, 0] = numpy.nan
    expected = MASK[..., 1].any(1) if role else MASK.any((1, 3)) & (numpy.arange(4) == 1)
    output = layer(*map(np.asarray, inputs), mask=np.asarray(MASK)).asnumpy()
    assert (numpy.isnan(output) == expected[..., None]).all()


def test_padding_may_be_nan_in_a_cache_and_in_arguments_that_repeat(hybridize):
    layer, lengths = randomized(nn.MultiHeadAttention(6, 2), X), np.array([4, 2])
    expected, x = layer(np.asarray(X), valid_length=lengths)[1, :2].asnumpy(), np.asarray(X.copy())
    x[1, 2:] = numpy.nan
    layer.hybridize(hybridize, strict=True)
    _, cache = layer(x[:, :3], valid_length=lengths, cache=layer.begin_cache(2, 4))
    for arguments in [(x, x, x), (x[:, :2], layer.project(x)), (x[:, :2], cache)]:
        output = layer(*arguments, valid_length=lengths)
        assert np.isfinite(output).all()
        assert_allclose(output[1, :2].asnumpy(), expected, 0, 1e-12)


@pytest.mark.parametrize("options", [{}, {"valid_length": [2]}], ids=len)
def test_float16_scores_do_not_overflow(options, hybridize):
    layer, x = nn.MultiHeadAttention(64, 1, use_bias=False), variable(numpy.full((1, 4, 64), 100), "float16")
    layer.initialize(mx.init.Constant(np.eye(64)))
    layer.cast("float16")
    layer.hybridize(hybridize, strict=True)
    with autograd.record():
        output = layer(x, **{name: np.array(value) for name, value in options.items()})
    output.backward()
    assert (output.dtype, set(output.asnumpy().flat)) == ("float16", {100})
    assert_allclose(x.grad.asnumpy().sum(1), 4, 0.001)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda f, x: nn.MultiHeadAttention(6, 4), ValueError, "6 units do not divide into 4 heads"),
        (lambda f, x: f(x[0]), ValueError, r"query must have the axes \(batch, tokens, features\)"),
        (lambda f, x: f(x, x[:1]), ValueError, "all need one batch size"),
        (lambda f, x: f(x, x, x[:, :1]), ValueError, "keys and values one length"),
        (lambda f, x: f(x, mask=np.zeros((2, 4, 4))), TypeError, "true where a query may attend, not float32"),
        (lambda f, x: f(x, mask=np.full((2, 4, 4), -9, "int32")), ValueError, "holds -9; pass an additive one"),
        (lambda f, x: nn.TransformerEncoderLayer(6, 2, 5, 0.1, "relu", 1e-5), TypeError, "pre_norm must be True or"),
        (lambda f, x: f(x, mask=EARLIER), ValueError, r"the mask needs the axes .* its shape is \(4, 4\)"),
        (lambda f, x: f(x, valid_length=[1]), ValueError, r"lengths of shape \(2,\), not \(1,\)"),
        (lambda f, x: f(x, cache=f.begin_cache(3, 9)), ValueError, r"begin_cache\(2, capacity\)"),
        (lambda f, x: f(x, cache=[]), TypeError, "must come from begin_cache"),
        (lambda f, x: f(x, f.project(x), x), ValueError, "holds the values too"),
    ],
)
def test_mistakes_are_explained(mistake, error, message):
    layer = nn.MultiHeadAttention(6, 2)
    layer.initialize()
    with pytest.raises(error, match=message):
        mistake(layer, np.array(X))
