"""Attention on a GPU: Glueball's kernels, and cuDNN's with Glueball's behind them."""

import dataclasses

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from attention_cases import BOUNDS, check_spoiled, plain_case, random_case
from emulated_gpu import memory
from glueball import autograd, np, npx
from glueball.backends.cuda import fallback
from glueball.backends.cuda.libraries import compared, cudnn
from glueball.backends.cuda.nn import attention
from glueball.blocks.layers.padding import cleaned, spoiled
from glueball.gluon import nn
from glueball.nd.ops.nn.attention import attention_in_ranges, causal_attention
from glueball.nd.ops.nn.key_value_cache import contents
from helpers import Counted, variable

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

MIXED = ["float32", "bfloat16", "bfloat16", "float32"]


def small_case(seed, dtype):
    """The widths share their kernels, and so do all the layouts without a copy."""
    case = random_case(seed, [1, 3, 30], [5, 70, 140], [3, 8, 16], [dtype] * 4)
    return dataclasses.replace(case, layouts=tuple(layout % 3 for layout in case.layouts))


@pytest.mark.parametrize(("dtype", "seed"), [("float32", 0), ("float32", 3), ("float32", 8), ("float16", 5)])
def test_random_calls_agree_with_numpy(dtype, seed):
    small_case(seed, dtype).check()


@pytest.mark.hardware
@pytest.mark.parametrize(
    ("dtypes", "widths"),
    [(["float16"] * 4, [50, 56, 64]), (["bfloat16"] * 4, [120, 128]), (["bfloat16"] * 4, [256]), (MIXED, [120, 128])],
)
def test_random_calls_of_many_tiles_agree_with_numpy(dtypes, widths):
    for seed in range(12):
        dataclasses.replace(random_case(seed, widths=widths, dtypes=dtypes), layouts=(seed % 3,) * 6).check()


def test_dropout_on_rows_that_are_whole_runs_of_draws():
    plain_case(1, 2, 1, 9, 512, 8, starts=numpy.array([130]), stops=numpy.array([330]), rate=0.4).check()


def test_few_rows_share_out_their_keys():
    case = plain_case(3, 2, 1, 1, 200, 8, starts=numpy.array([[0], [70], [9]]), stops=numpy.array([[200], [99], [9]]))
    case.check()
    check_spoiled(0, case, numpy.inf)


@pytest.mark.parametrize(("dtype", "bad"), [("float32", -numpy.inf), ("float16", numpy.nan)])
def test_what_is_not_finite_reaches_just_the_queries_that_see_it(dtype, bad):
    check_spoiled(1, plain_case(1, 2, 1, 40, 70, 8, dtype=dtype, stops=numpy.arange(40) * 2 - 9, rate=0.2), bad)


def test_the_scores_never_exist():
    """They would take 4 TB."""
    query, token = np.ones((1, 1, 20, 8)), np.arange(8).reshape(1, 1, 1, 8)
    tokens = np.broadcast_to(token, (1, 1, 2**36, 8))
    out = npx.scaled_dot_product_attention(query, tokens, tokens, window=3)
    assert_allclose(out.asnumpy(), numpy.broadcast_to(numpy.arange(8), out.shape), rtol=1e-6)


@pytest.mark.hardware
def test_a_million_tokens_go_back_too():
    x = variable(numpy.random.default_rng(0).normal(size=(1, 1, 1 << 20, 4)), "float32")
    with autograd.record():
        out = npx.scaled_dot_product_attention(x, x, x, window=1)
    out.backward()
    assert_allclose(out.asnumpy(), x.asnumpy(), rtol=1e-6)
    assert_allclose(x.grad.asnumpy(), 1, atol=1e-4)


@pytest.mark.parametrize("width", [264, 3])
def test_bad_tokens_are_cleaned_and_spoiled_whole(width, hybridize):
    values = numpy.arange(5.0 * width).reshape(5, width).astype("float16")
    values[1, -1], values[2, 0] = numpy.inf, numpy.nan
    x, flags = np.array(values, "float16"), np.array([[0], [0], [0], [1], [0]], "bool")
    marked, (out, is_bad) = Counted(lambda x, flags: (spoiled(-x, flags), cleaned(spoiled(x, flags))), hybridize)(
        x, flags
    )
    assert is_bad.tolist() == [[False], [True], [True], [True], [False]]
    assert_array_equal(out.asnumpy(), numpy.where(is_bad.asnumpy(), 0, values))
    assert_array_equal(marked.asnumpy(), numpy.where(flags.asnumpy(), numpy.nan, -values))
    assert_array_equal(x.asnumpy(), values)


class Causal:
    """A case whose stops say what `causal_attention` does, with the function that calls that instead."""

    def __init__(self, *sizes, lengths=None, **options):
        stops = numpy.arange(sizes[4] - sizes[3], sizes[4]) + 1
        self.lengths = lengths
        stops = stops if lengths is None else numpy.minimum(stops, numpy.c_[lengths])
        self.case = plain_case(*sizes, stops=stops, **options)

    def __call__(self, query, key, value, starts, stops, mask, bias, scale, rate):
        lengths = None if self.lengths is None else stops[:, -1]
        return causal_attention(query, key, value, lengths, mask, bias, scale, rate)


@pytest.mark.parametrize(("queries", "keys"), [(20, 70), (70, 20)])
def test_the_last_query_goes_with_the_last_key_whatever_the_lengths(queries, keys):
    causal = Causal(2, 1, 1, queries, keys, 8, lengths=[keys, 9])
    causal.case.check(causal)


@pytest.fixture
def by_cudnn(monkeypatch):
    """Sends small calls to cuDNN too, and requires that it has served both ways."""
    if cudnn.front_end() is None:
        pytest.skip("cuDNN is not installed")
    monkeypatch.setattr(attention, "FEWEST_SCORES_FOR_CUDNN", 0)
    monkeypatch.setattr(attention, "TOKEN_UNIT_FOR_CUDNN", 1)
    monkeypatch.setattr(compared, "trusted", set())
    monkeypatch.setattr(fallback, "noted", {})
    yield
    assert not fallback.noted
    assert {key[2][0] for key in compared.trusted if "attention" in key[1]} == {False, True}


@pytest.mark.usefixtures("by_cudnn")
class TestCudnn:
    """Each test has a size of its own, since programs are kept by their sizes."""

    def test_causal_attention_with_grouped_heads(self):
        causal = Causal(2, 4, 2, 21, 21, 16, dtype="float16", layouts=(1,) * 6)
        causal.case.check(causal)

    def test_more_keys_than_queries(self):
        plain_case(3, 1, 1, 22, 30, 8, dtype="float16").check()

    @pytest.mark.parametrize(("tokens", "bad"), [(23, numpy.nan), (24, -numpy.inf)])
    def test_what_is_not_finite_does_not_spread(self, tokens, bad):
        causal = Causal(2, 2, 2, tokens, tokens, 8, dtype="float16")
        check_spoiled(2, causal.case, bad, causal, 4 * BOUNDS["float16"])

    def test_an_infinite_key_is_seen_even_if_its_score_is_minus_infinity(self):
        causal = Causal(1, 2, 2, 25, 25, 8, dtype="float16")
        causal.case.floats[0][..., 0], causal.case.floats[1][0, 1, 10, 0] = 1, -numpy.inf
        is_spoiled = numpy.isnan(causal.case.outcome(causal)[0]).all(-1)
        assert_array_equal(is_spoiled[0], [[False] * 25, numpy.arange(25) >= 10])

    def test_huge_scores_keep_their_gradients(self):
        case = plain_case(1, 1, 1, 26, 3, 8, dtype="float16")
        case.floats[0][...] = case.floats[1][...] = 4096
        assert_allclose(case.outcome()[3], case.expected()[3], atol=2e-3)

    def test_misaligned_keys(self):
        def attend(query, key, *rest):
            shifted = np.concatenate([key[0, 0, 0, :1], key.ravel()])[1:].reshape(key.shape)
            return attention_in_ranges(query, shifted, *rest)

        case = plain_case(1, 1, 1, 27, 20, 8, dtype="float16")
        case.check()
        case.check(attend)

    @pytest.mark.hardware
    def test_a_graph_repeats_its_bits(self):
        causal = Causal(2, 4, 4, 520, 520, 64, dtype="bfloat16", layouts=(1,) * 6)
        block = Counted(causal)
        causal.case.check(block)
        assert len({b"".join(x.tobytes() for x in causal.case.outcome(block)) for _ in range(5)}) == 1


class TestCache:
    TOKENS = numpy.random.default_rng(0).normal(size=(2, 14, 8)).astype("float32")

    def decoder(self):
        """With what it gives for all the tokens at once, on the CPU."""
        layer = nn.MultiHeadAttention(8, 1, causal=True)
        with mx.cpu():
            layer.initialize(mx.init.Normal(0.5))
            expected = layer(np.array(self.TOKENS)).asnumpy()
        layer.reset_device(mx.gpu())
        layer.hybridize(strict=True)
        return layer, [np.array(self.TOKENS[:, [at]]) for at in range(14)], expected

    @pytest.mark.usefixtures("reusing_memory")
    def test_an_append_stays_in_place_until_the_cache_grows_and_a_branch_copies(self):
        layer, tokens, expected = self.decoder()
        caches, outputs = [layer.begin_cache(2, 12)], []
        for token in tokens:
            output, cache = layer(token, cache=caches[-1])
            caches, outputs = [*caches, cache], [*outputs, output]
        assert_allclose(np.concatenate(outputs, 1).asnumpy(), expected, atol=1e-5)
        assert [len({contents(x)[0]._address for x in some}) for some in (caches[:13], caches[13:], caches)] == [
            1,
            1,
            2,
        ]
        layer(tokens[0], cache=caches[5])
        assert_allclose(layer(tokens[6], cache=caches[6])[0].asnumpy(), expected[:, 6:7], atol=1e-5)

    @pytest.mark.emulated
    @pytest.mark.usefixtures("reusing_memory")
    def test_a_step_is_a_graph_that_does_not_wait(self):
        layer, tokens, expected = self.decoder()
        cache = layer.begin_cache(2, 14)
        for position in range(14):
            if position == 12:
                memory.counts.clear()
            output, cache = layer(tokens[position].copy(), cache=cache)
        assert (memory.counts["waits"], memory.counts["graph_launches"]) == (0, 2)
        assert_allclose(output.asnumpy(), expected[:, -1:], atol=1e-5)

    def test_a_length_that_is_cut_leaves_earlier_versions_as_they_were(self):
        layer, tokens, expected = self.decoder()
        cache = layer.begin_cache(2, 14, per_sample=True)
        for token in tokens[:3]:
            _, cache = layer(token, cache=cache)
        _, cut = layer(tokens[3], valid_length=np.array([1, 2]), cache=cache)
        layer(tokens[9], cache=cut)
        assert_allclose(layer(tokens[3], cache=cache)[0].asnumpy(), expected[:, 3:4], atol=1e-5)

    @pytest.mark.parametrize(("length", "message"), [(-1, "cannot be negative"), (15, "would need 16")])
    def test_a_bad_length_is_an_error(self, length, message):
        layer, tokens, _ = self.decoder()
        with pytest.raises(ValueError, match=message):
            layer(tokens[0], cache=layer.begin_cache(2, 14)._replace(length=np.array(length, "int64")))[0].asnumpy()


@pytest.mark.hardware
def test_attention_that_is_written_by_hand_is_left_as_it_is():
    """The CPU would run scores of this size in blocks."""
    case = plain_case(1, 1, 1, 260, 260, 4)
    case.check(Counted(lambda query, key, value, *_: npx.softmax(query @ key.mT * 0.5) @ value))
