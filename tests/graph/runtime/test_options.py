"""strict, check, exact and save_graphs."""

import operator
import random

import numpy
import pytest
from numpy.testing import assert_array_equal

import glueball as mx
from glueball import autograd, gluon, np, npx
from glueball.gluon import nn
from helpers import Counted, Counter, recorded, variable


def hybridized(function, **options):
    block = Counted(function)
    block.hybridize(**options)
    return block


@pytest.mark.parametrize(
    ("function", "argument", "reason"),
    [
        (lambda x: x * float(x), np.ones(1), r"reads an array's value \(at .*test_options.py"),
        (lambda x: x * float(x) * random.random(), np.ones(1), "reads an array's value"),
    ],
)
def test_strict_raises_on_every_call(function, argument, reason):
    block = hybridized(function, strict=True)
    for _ in range(5):
        with pytest.raises(gluon.HybridizeError, match=reason):
            block(argument)


def test_strict_allows_what_a_graph_can_hold():
    block = hybridized(lambda x: x[x > 0].sum(), strict=True, static_alloc=True, static_shape=True)
    assert [block(np.array(x)).item() for x in ([1, -1], [1, 2])] == [1, 3]


def test_check_runs_a_retraced_forward_once_for_each_call():
    rng, twin = numpy.random.default_rng(0), numpy.random.default_rng(0)
    block = hybridized(lambda x: x + rng.integers(100), check=True)
    assert [recorded(block, variable([0])).item() for _ in range(3)] == [twin.integers(100) for _ in range(3)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, k: x * k, r"output 0 has 1.0 at \(0,\) in the graph, but 2.0"),
        (lambda x, k: x[:k], r"returns float32\[1\], but forward returns float32\[2\]"),
        (lambda x, k: x * 1 if k == 1 else x.detach() + 0 * x, r"the gradient of array 0 among the arguments"),
        (lambda x, k: (x * 1, operator.imul(x, k))[0], "array 0 among the arguments, after the call"),
    ],
)
def test_check_finds_a_difference(body, message):
    class Hidden(Counter):
        def next(self):
            self.add()
            return 1 if self.count <= 3 else 2

    hidden = Hidden()
    block = hybridized(lambda x: body(x, hidden.next()), check=True)
    for _ in range(2):
        recorded(block, variable([1, 1]))
    with pytest.raises(gluon.HybridizeError, match=message):
        recorded(block, variable([1, 1]))


@pytest.mark.parametrize("is_masked", [False, True])
def test_check_changes_state_and_draws_only_once(is_masked):
    def run(**options):
        mx.random.seed(0)
        net = nn.HybridSequential()
        net.add(nn.Dense(3), Counted(lambda x: x[x[:, 0] > 0] if is_masked else x), nn.BatchNorm(), nn.Dropout(0.5))
        net.initialize()
        net.hybridize(**options)
        for _ in range(3):
            y = recorded(net, np.random.normal(size=(16, 2)))
            y.backward()
        return [x.tolist() for x in (y, net[0].weight.grad(), net[2].running_mean.data(), np.random.uniform())]

    assert run(check=True) == run(active=False)


def test_check_accepts_a_loop_that_never_runs():
    block = hybridized(lambda x: npx.while_loop(lambda y: y.sum() > 99, lambda y: (y, y / 2), x, 3), check=True)
    x = variable([1, 2, 3, 4, 5])
    recorded(block, x)[1].backward()
    assert x.grad.tolist() == [1] * 5


def test_exact_keeps_the_order_of_sums():
    def body(x, w):
        image = npx.convolution(x, w, no_bias=True)
        return (
            image.sum((2, 3)),
            np.exp(image.T).copy().sum(),
            (np.ones_like(image) * 0.1 + x[:, :1, 2:, 2:].T.T).mean(1),
        )

    def results(block):
        rng = numpy.random.default_rng(0)
        x, w = variable(rng.normal(size=(3, 4, 19, 19)), "float64"), variable(rng.normal(size=(5, 4, 3, 3)), "float64")
        outputs = recorded(block, x, w)
        autograd.backward(outputs)
        return numpy.concatenate([y.asnumpy().ravel() for y in (*outputs, x.grad, w.grad)])

    assert_array_equal(results(hybridized(body, exact=True, check=True)), results(body))
    assert_array_equal(results(hybridized(body, exact=True)), results(body))
    assert not numpy.array_equal(results(hybridized(body)), results(body))


def test_graphs_are_saved_after_each_pass(tmp_path):
    def body(x):
        np.sin(x)
        return np.exp(x) * np.exp(x) * (np.ones(()) + 2)

    recorded(hybridized(body, save_graphs=tmp_path / "graphs"), variable([1, 2])).backward()
    files = {path.stem.split("-", 2)[2]: path.read_text() for path in (tmp_path / "graphs").iterdir()}
    passes = ["0-traced", "1-dead-code", "2-constant-folding", "3-idle-nodes", "4-common-subexpressions"]
    passes += ["5-size-folding", "6-epilogues", "7-fusion"]
    assert sorted(files) == [f"{direction}-{name}" for direction in ("backward", "forward") for name in passes]
    counts = [[files[f"forward-{name}"].count(word) for word in ("sin(", "add(", "exp(")] for name in passes[:5]]
    assert counts == [[1, 1, 2], [0, 1, 2], [0, 0, 2], [0, 0, 2], [0, 0, 1]]
    assert "fused[exp, multiply, multiply](x0, 3.0)" in files["forward-7-fusion"]
