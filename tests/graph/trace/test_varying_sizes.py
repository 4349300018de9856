"""Sizes that depend on values stay inside a hybridized block."""

import math

import numpy
import pytest
from numpy.testing import assert_array_equal

import glueball as mx
from glueball import autograd, gluon, np, npx
from glueball.gluon import nn
from glueball.graph.runtime import segments
from helpers import Counted, recorded, variable


def written_back(x):
    y = x * 2
    y[x > 0] = np.exp(y[x > 0])
    return np.tanh(y) + 1


def added_in_place(x):
    y = x.copy()
    y.T[x.T > 0] += 3
    return y * y


def written_into_the_input(x):
    with autograd.pause():
        x[x < 0] *= -0.5
    return x + 1


def with_draws(x):
    noisy = x * np.random.uniform(size=x.shape)
    return npx.dropout(noisy[noisy > 0]).sum() * np.random.normal(size=3)


BODIES = {
    "read": lambda x: x[x > 0],
    "mean": lambda x: (x[x > 0] ** 2).mean() * x.sum(0),
    "variance": lambda x: x[x > -1].var(ddof=1),
    "rows": lambda x: (x[x[:, 0] > 0][:, 1:] @ x[:3]).reshape(-1),
    "joined": lambda x: np.concatenate([x[x > 0], np.zeros_like(x[x <= 0])]) + x.ravel(),
    "nested": lambda x: {"large": x[x > 0][x[x > 0] > 0.5], "input": [x, 3]}["large"][::-1],
    "detached": lambda x: x[x > 0] * x[x > 0].detach(),
    "written_back": written_back,
    "added_in_place": added_in_place,
    "written_into_the_input": written_into_the_input,
    "with_draws": with_draws,
}


def observe(block):
    mx.random.seed(0)
    rng = numpy.random.default_rng(0)
    for shift in (0, 1, -9, 9, 0.3):
        x = variable(rng.normal(shift, size=(5, 4)))
        y = recorded(block, x)
        y.backward()
        yield from (y.asnumpy(), x.asnumpy(), x.grad.asnumpy())


@pytest.mark.parametrize("name", BODIES)
def test_one_trace_serves_every_size(name):
    block = Counted(BODIES[name])
    for actual, wanted in zip(list(observe(block)), observe(BODIES[name]), strict=True):
        assert_array_equal(actual, wanted, strict=True)
    assert block.runs == 1


class MaskedClassifier(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Dense(8, "relu"), nn.HybridSequential()
        self.head.add(nn.Flatten(), nn.BatchNorm(), nn.Dense(3))
        self.loss = gluon.loss.SoftmaxCrossEntropyLoss()

    def forward(self, x, labels):
        known = labels >= 0
        return self.loss(self.head(self.body(x)[known]), labels[known], x[known, :1]).mean()


def test_layers_and_losses_take_a_varying_batch():
    def train(hybridize):
        mx.random.seed(0)
        net = MaskedClassifier()
        net.initialize()
        net.hybridize(hybridize)
        trainer = gluon.Trainer(net.collect_params(), "sgd")
        for _ in range(5):
            recorded(net, np.random.uniform(size=(16, 4)), np.random.randint(-2, 3, 16)).backward()
            trainer.step(1)
        return numpy.concatenate([p.data().asnumpy().ravel() for p in net.collect_params().values()])

    assert_array_equal(train(True), train(False))


def compare_on_masks(function):
    """At lengths of 0 and 1 too, and for inputs of several sizes. Gives the block."""
    block, rng = Counted(function), numpy.random.default_rng(0)
    block.hybridize(strict=True)
    for size, kept in [(6, 3), (6, 4), (9, 0), (4, 1), (5, 5), (7, 2), (6, 3)]:
        values = rng.permutation(numpy.where(numpy.arange(size) < kept, 1, -1) * rng.uniform(1, 2, size))
        found = []
        for runner in (block, function):
            y = recorded(runner, x := variable(values))
            autograd.backward([y, recorded(np.sum, x)])
            found.append([y.asnumpy(), x.grad.asnumpy()])
        for actual, wanted in zip(*found, strict=True):
            assert_array_equal(actual, wanted, strict=True)
    return block


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * len(x[x > 0] + 1),
        lambda x: x[x > 0] * (x[x > 0].size + len(x)),
        lambda x: (y := x[x > 0]).sum() / (y.shape[0] + 1),
        lambda x: (y := np.tanh(x[x > 0])).reshape(len(y), 1) * x.reshape(1, len(x)),
        lambda x: x[: len(x[x > 0])] * 2,
        lambda x: (y := x[x > 0]) + np.arange(len(y)),
        lambda x: x * math.sqrt(len(x[x > 0])) / math.sqrt(len(x)),
    ],
)
def test_arithmetic_on_such_a_size_needs_no_other_trace(function):
    assert compare_on_masks(function).runs == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if len(x[x > 0]) > 2 else x + 1,
        lambda x: x * len(list(x[x > 0])),
        lambda x: x[x > 0].squeeze(),
        lambda x: x * len(f"{10 ** len(x[x > 0])}"),
        lambda x: (y := x[x > 9]) + npx.foreach(lambda row, _: (row * len(y), []), y, [])[0][:, None].sum(1),
        lambda x: npx.foreach(lambda row, total: (total + row, total + row), x[x > 0], np.zeros(()))[0] + x[0],
    ],
)
def test_a_decision_on_such_a_size_is_made_on_every_call(function):
    assert "forward runs on every call because" in compare_on_masks(function).explain()


def test_such_a_size_can_be_returned():
    block = Counted(lambda x: (len(x[x > 0]), len(x) - len(x[x > 0])))
    results = [block(np.array(x)) for x in ([1, -1], [1, 2, 3], [-1])]
    assert results == [(1, 1), (3, 0), (0, 1)]
    assert {type(number) for result in results for number in result} == {int}
    assert block.runs == 1


def test_what_follows_a_mask_is_fused_and_traced_once(monkeypatch):
    traces = []
    monkeypatch.setattr(
        segments, "executable_of", lambda *args, own=segments.executable_of: traces.append(1) or own(*args)
    )
    block = Counted(lambda x: np.tanh(x[x > 0] * 2 + 1))
    for length in range(2, 40):
        assert block(np.arange(length + 1)).shape == (length,)
    assert len(traces) == 2  # of the mask, and of the rest


def test_filling_by_mask_needs_no_size():
    def clipped(x):
        x[x > 0] = 0
        return x.reshape(x.shape[0], 1)

    block = Counted(clipped)
    assert [block(np.array(x)).tolist() for x in ([1, -1], [2, 3])] == [[[0], [-1]], [[0], [0]]]
    assert block.runs == 1


def test_an_error_is_raised_on_replay_too():
    block = Counted(lambda x: x[x > 0].max())
    assert block(np.array([1, 2])).item() == 2
    with pytest.raises(ValueError, match="nothing to choose"):
        block(np.array([-1, -2]))


def test_an_error_that_forward_catches_is_not_cached():
    def largest(x):
        try:
            return x[x > 0].max()
        except ValueError:
            return x.min()

    block = Counted(largest)
    assert block(np.array([-1, -2])).item() == -2
    assert block(np.array([1, 2])).item() == 2


def test_a_constant_is_fresh_on_each_call():
    def counts(x):
        total = np.array([0, 0])
        total[x > 0] += 1
        return total

    block = Counted(counts)
    assert [block(np.array(x)).tolist() for x in ([1, 1], [1, 0], [0, 1])] == [[1, 1], [1, 0], [0, 1]]
