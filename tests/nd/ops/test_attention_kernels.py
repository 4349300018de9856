"""`npx.scaled_dot_product_attention` and the ranges of keys under it: the kernels, and their definition."""

import dataclasses

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from attention_cases import check_spoiled, plain_case, random_case
from glueball import autograd, np, npx
from glueball.nd.ops.nn import attention as attention_module
from glueball.nd.ops.nn.attention import attention_in_ranges, key_ranges
from helpers import Counted, assert_near, normals, outcome, seeds, variable

attention = npx.scaled_dot_product_attention


@pytest.fixture(params=["fused", "composed"])
def form(request, monkeypatch):
    if request.param == "composed":
        monkeypatch.setattr(attention_module, "runs_fused", lambda name, x: False)
    elif request.param == "gpu":
        request.getfixturevalue("gpu")


def test_random_calls_agree_with_numpy(instruction_set):
    for seed in range(50):
        random_case(seed).check()


def test_decoding_agrees_with_numpy(instruction_set):
    for seed in range(25):
        dataclasses.replace(random_case(seed, queries=[1, 1, 2, 5], keys=[5, 16, 100, 400, 800]), rate=0.0).check()


def test_the_definition_agrees_with_numpy(device, monkeypatch):
    monkeypatch.setattr(attention_module, "runs_fused", lambda name, x: False)
    for seed in seeds(100, 120, on_gpu=3):
        random_case(seed, queries=[1, 3, 17], keys=[1, 5, 30]).check()


def test_graphs_give_the_bits_of_imperative_mode():
    for seed in range(200, 212):
        case = random_case(seed, dtypes=["float32"] * 4)
        (out, *gradients), (wanted, *expected) = case.outcome(Counted(attention_in_ranges)), case.outcome()
        assert_array_equal(out, wanted)
        for ours, theirs in zip(gradients, expected, strict=True):
            assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((1, 2, 1, 300, 300, 8), {"bias": (300,), "stops": numpy.arange(300) + 1, "rate": 0.2}),
        ((9, 2, 2, 40, 40, 8), {"bias": (2, 40, 40)}),
        ((3, 10, 5, 30, 50, 8), {"bias": (30, 50)}),
        ((1, 6, 3, 1, 3500, 16), {}),
        ((2, 3, 3, 1, 400, 144), {}),
        ((1, 300, 1, 2, 20, 4), {"rate": 0.5}),
    ],
)
def test_work_that_is_shared_out_has_the_same_bits_on_any_number_of_threads(sizes, options, set_threads):
    case, results = plain_case(*sizes, **options), []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append([x.tobytes() for x in case.outcome()])
    assert results[0] == results[1] == results[2]
    case.check()


@pytest.mark.parametrize("width", [1024, 1025])
def test_the_widest_tokens_fit_the_kernel_and_wider_ones_do_without(width, instruction_set):
    plain_case(1, 1, 1, 33, 97, width, dtype="float64").check()


@pytest.mark.parametrize("bad", [numpy.nan, numpy.inf, -numpy.inf])
def test_what_is_not_finite_reaches_just_the_queries_that_see_it(bad, form):
    for seed in range(300, 312):
        check_spoiled(seed, random_case(seed, [1, 2, 20], [3, 20, 400], [3, 16]), bad)


@pytest.mark.parametrize("queries", [2, 20])
@pytest.mark.parametrize("form", ["fused", "composed", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
class TestExtremes:
    def test_a_bias_that_is_not_finite_counts_only_where_it_is_visible(self, queries, form):
        case = plain_case(1, 1, 1, queries, 4, 8, bias=(queries, 4), mask=numpy.array([True, True, True, False]))
        case.floats[3][:, 3] = numpy.nan
        assert all(numpy.isfinite(x).all() for x in case.outcome())
        case.floats[3][:2, 0] = numpy.inf, numpy.nan
        assert_array_equal(numpy.isnan(case.outcome()[0]).all(-1)[0, 0], numpy.arange(queries) < 2)

    def test_a_row_of_the_lowest_bias_weighs_its_keys_alike(self, queries, form):
        case = plain_case(1, 1, 1, queries, 5, 8, bias=(queries, 5))
        case.floats[3][0] = numpy.finfo("float32").min
        case.check()

    def test_huge_scores_pick_one_key_in_both_directions(self, queries, form):
        case = plain_case(1, 1, 1, queries, 100, 64, scale=1e8)
        (out, _, _, of_value), (wanted, _, _, expected) = case.outcome(), case.expected()
        assert_near([out, of_value], [wanted, expected], 1e-6)

    def test_huge_hidden_tokens_change_nothing(self, queries, form):
        case = plain_case(1, 1, 1, queries, 5, 8, mask=numpy.arange(5) != 2)
        expected = case.outcome()
        case.floats[1][:, :, 2] = case.floats[2][:, :, 2] = 3e38
        for ours, wanted in zip(case.outcome(), expected, strict=True):
            assert_array_equal(ours, wanted)

    def test_scores_that_all_overflow_are_not_taken_for_hidden(self, queries, form):
        query, key = np.full((1, 1, queries, 8), 1e30), np.full((1, 1, 3, 8), -1e30)
        assert np.isnan(attention(query, key, key)).all()

    def test_float16_scores_may_exceed_float16(self, queries, form):
        x = np.full((1, 1, queries, 64), 300, "float16")
        assert_array_equal(attention(x, x, x).asnumpy(), x.asnumpy())


@pytest.mark.parametrize("sizes", [(0, 2, 1, 3, 4, 5), (2, 2, 1, 0, 4, 5), (2, 2, 1, 3, 0, 5)])
def test_empty_operands_give_zeros(sizes):
    case = plain_case(*sizes, stops=numpy.array([2]))
    results = case.outcome()
    assert [x.shape for x in results] == [x.shape for x in (case.cotangent, *case.floats)]
    assert not any(x.any() for x in results)


def test_dropout_is_for_training_only():
    query, key, value = map(np.array, normals(*[(1, 2, 20, 4)] * 3))
    assert_array_equal(attention(query, key, value, dropout=0.5).asnumpy(), attention(query, key, value).asnumpy())
    with autograd.train_mode():
        assert not attention(query, key, value, dropout=1).any()
        assert (attention(query, key, value, dropout=0.5) != attention(query, key, value, dropout=0.5)).any()


@pytest.mark.parametrize("queries", [1, 40])
def test_keys_out_of_range_cost_nothing(queries, hybridize):
    """There are more of them than any machine could copy or scan."""
    query, token = map(np.array, normals((1, 2, queries, 8), (1, 1, 1, 8)))

    def among_many(query, token, mask, bias, starts):
        tokens = np.broadcast_to(token, (1, 1, 2**44, 8))
        mask, bias = (np.broadcast_to(x, (2**44,)) for x in (mask, bias))
        return attention_in_ranges(query, tokens, tokens, starts, starts + 16, mask, bias, None, 0.0)

    token, others = token.astype("bfloat16"), (np.array(True), np.array(1, "float16"), np.array([2**43], "int64"))
    out = Counted(among_many, hybridize)(query, token, *others)
    assert_allclose(out.asnumpy(), numpy.broadcast_to(token.astype("float32").asnumpy(), out.shape), rtol=1e-6)


def test_the_scores_never_exist():
    """They would take 160 GB."""
    x = variable(normals((1, 1, 200_000, 2))[0])
    with autograd.record():
        out = attention(x, x, x, window=1)
    out.backward()
    assert_allclose(out.asnumpy(), x.asnumpy(), rtol=1e-6)
    assert_allclose(x.grad.asnumpy(), 1, atol=1e-4)


def test_one_trace_serves_all_sizes():
    def function(query, key, value, bias):
        return attention(query, key, value, causal=True, window=9, bias=bias, dropout=0.2)

    block = Counted(function)
    for batch, queries, keys in [(2, 5, 7), (3, 40, 110), (4, 3, 30)]:
        inputs = normals((batch, 4, queries, 8), (batch, 2, keys, 8), (batch, 2, keys, 6), (4, queries, keys))
        assert_near(outcome(block, inputs), outcome(function, inputs), 0)
    assert block.runs == 1


def test_second_derivatives_draw_the_same_and_match_finite_differences(hybridize):
    block = Counted(lambda x, bias: attention(x, x * 2, x, causal=True, bias=bias, dropout=0.3), hybridize)
    inputs, directions = ([x.astype("float64") for x in normals((1, 2, 5, 3), (5, 5), seed=seed)] for seed in (0, 1))

    def gradients(step, **options):
        mx.random.seed(1)
        arrays = [variable(x + step * direction, "float64") for x, direction in zip(inputs, directions, strict=True)]
        with autograd.record():
            return arrays, autograd.grad((block(*arrays) ** 2).sum(), arrays, **options)

    arrays, first = gradients(0, create_graph=True)
    with autograd.record():
        along = sum((x * np.array(direction, "float64")).sum() for x, direction in zip(first, directions, strict=True))
    differences = [(a - b).asnumpy() / 2e-6 for a, b in zip(gradients(1e-6)[1], gradients(-1e-6)[1], strict=True)]
    assert_near([x.asnumpy() for x in autograd.grad(along, arrays)], differences, 1e-7)


def test_ranges_follow_each_samples_position_and_length():
    query, key = np.zeros((2, 1, 3, 1)), np.zeros((2, 1, 20, 1))
    used, first = np.array([5, 9], "int64"), np.array([0, 7], "int64")

    def ranges(**options):
        return [x if x is None else x.tolist() for x in key_ranges(query, key, **options)]

    assert ranges() == [None, None]
    assert ranges(used=used) == [None, [[5], [9]]]
    assert ranges(causal=True, used=used[0]) == [None, [[3, 4, 5]]]
    assert ranges(causal=True, first=first, used=used) == [None, [[1, 2, 3], [8, 9, 9]]]
    assert ranges(window=2, used=used) == [[[1, 2, 3], [5, 6, 7]], [[4, 5, 5], [8, 9, 9]]]
    assert ranges(valid_length=[2.5, numpy.nan]) == [None, [[2], [0]]]
