"""Attention that a graph finds and runs in blocks. The reference is imperative float64."""

import math
import random

import numpy
import pytest

import glueball as mx
from glueball import autograd, np, npx
from glueball.graph.passes import attention, blocked_attention
from glueball.pyx import memory
from helpers import Counted, assert_near, normals, outcome


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(attention, "LEAST_SCORE_BYTES", 0)
    monkeypatch.setattr(attention, "LEAST_HEAD_SCORES", 0)
    monkeypatch.setattr(blocked_attention, "BLOCK_SCORES", 200)
    monkeypatch.setattr(blocked_attention, "FEWEST_QUERIES", 5)


def regions_run(block, inputs):
    with mx.profiler.Profiler() as profiler:
        outcome(block, inputs)
    return sum(event.name == "attention" for event in profiler.events)


def scores_of(q, k):
    return q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])


def causal(q, k, v, bias):
    allowed = np.arange(q.shape[-2])[:, None] >= np.arange(k.shape[-2])
    return npx.softmax(np.where(allowed, scores_of(q, k), -math.inf)) @ v


def with_its_weights(q, k, v, bias):
    weights = npx.softmax(scores_of(q, k))
    return np.concatenate([weights @ v, weights], -1)


def renormalised(q, k, v, bias):
    weights = npx.softmax(np.tanh(scores_of(q, k)) * 3) * abs(bias)
    return weights / weights.sum(-1, keepdims=True) @ v


WAYS = {
    "plain": lambda q, k, v, bias: npx.softmax(scores_of(q, k)) @ v,
    "biased": lambda q, k, v, bias: npx.softmax(scores_of(q, k) + bias) @ v,
    "masked": lambda q, k, v, bias: npx.masked_softmax(scores_of(q, k), bias > -0.5) @ v,
    "dropped": lambda q, k, v, bias: npx.dropout(npx.softmax(scores_of(q, k)), 0.3) @ v,
    "transposed": lambda q, k, v, bias: v.swapaxes(-1, -2) @ npx.softmax(scores_of(q, k)).swapaxes(-1, -2),
    "two matmuls": lambda q, k, v, bias: npx.softmax(scores_of(q, k) + scores_of(q * q, k)) @ v,
    "causal": causal,
    "with its weights": with_its_weights,
    "renormalised": renormalised,
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("way", WAYS)
def test_ways_to_write_attention(way, seed, small_blocks):
    rng = random.Random(f"{way}{seed}")
    heads = [(), (3,), (2, 4), (2, 1, 3)][seed]
    queries, keys, width = rng.choice([1, 7, 23, 40]), rng.choice([9, 33, 70]), rng.choice([2, 8, 19])
    shared = tuple(rng.choice([1, length]) for length in heads)
    bias = rng.choice([(keys,), (queries, keys), (*shared, 1, keys), (*heads, queries, keys)])
    inputs = normals((*heads, queries, width), (*shared, keys, width), (*heads, keys, 5), bias, seed=seed)
    block = Counted(WAYS[way])
    assert_near(outcome(block, inputs), outcome(WAYS[way], inputs, "float64"))
    assert regions_run(block, inputs) >= 1


def through_a_column_sum(q, k, v):
    scores = scores_of(q, k)
    return npx.softmax(scores - scores.mean(-2, keepdims=True)) @ v


def reading_its_own_end(q, k, v):
    weights = npx.softmax(scores_of(q, k))
    return (weights * (weights @ v)[..., :1]) @ v + weights.swapaxes(-1, -2) @ (weights @ v)


@pytest.mark.parametrize(
    "function",
    [
        through_a_column_sum,
        reading_its_own_end,
        lambda q, k, v: npx.softmax(scores_of(q, k), axis=-2) @ v,
        lambda q, k, v: npx.softmax(scores := scores_of(q, k)) @ scores @ v,
        lambda q, k, v: (npx.softmax(scores := scores_of(q, k)) + scores.swapaxes(-1, -2)) @ v,
        lambda q, k, v: npx.dropout(npx.softmax(scores_of(q, k)), 0.5, axes=1) @ v,
    ],
)
@pytest.mark.parametrize("width", [6, 31])
def test_what_mixes_the_queries_keeps_its_meaning(function, width, small_blocks):
    inputs = normals(*[(2, 31, width)] * 3)
    assert_near(outcome(Counted(function), inputs), outcome(function, inputs, "float64"))


def self_attention(x):
    return npx.batch_dot(npx.softmax(npx.batch_dot(x, x, transpose_b=True) / 4), x)


@pytest.mark.parametrize("heads", [1, 6])
def test_bits_do_not_depend_on_the_threads(heads, set_threads):
    inputs, found = normals((heads, 401, 16)), set()
    for count in (1, 2, 3):
        set_threads(count)
        found.add(b"".join(x.tobytes() for x in outcome(Counted(self_attention), inputs)))
    assert len(found) == 1


def test_the_scores_never_exist_as_a_whole(set_threads):
    set_threads(2)
    block, x = Counted(self_attention), np.array(normals((2, 4000, 16))[0])
    x.attach_grad()
    memory.set_cache_limit(memory.set_cache_limit(0))  # which empties the pool; it then gets all that the step frees
    with autograd.record():
        y = block(x)
    y.backward()
    assert 0 < memory.cached_bytes() < 2 * 4000 * 4000 * 4 / 4


def test_second_derivatives(small_blocks):
    def curvature(function, dtype):
        x = np.array(normals((2, 21, 4))[0], dtype)
        x.attach_grad()
        with autograd.record():
            (derivative,) = autograd.grad(function(x) ** 2, [x], create_graph=True)
            penalty = (derivative**2).sum()
        penalty.backward()
        return [x.grad.asnumpy()]

    assert_near(curvature(Counted(self_attention), "float32"), curvature(self_attention, "float64"))


def test_an_exact_graph_leaves_it_alone():
    inputs, block = normals((3, 200, 16)), Counted(self_attention)
    assert regions_run(block, inputs) == 2
    block.hybridize(exact=True)
    assert all(map(numpy.array_equal, outcome(block, inputs), outcome(self_attention, inputs)))
