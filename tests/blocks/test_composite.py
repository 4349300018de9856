"""Composite is one kernel and one node; checkpoint keeps nothing but its ends."""

import copy

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, gluon, np
from glueball.gluon import nn
from glueball.profiler import Profiler
from helpers import Counted, recorded, variable


class Sigmoid(gluon.Composite):
    def forward(self, x):
        return 1 / (1 + np.exp(-x))


class Exp(gluon.HybridBlock):
    def forward(self, x):
        return np.exp(x)


class Applying(gluon.Composite):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def structure(graph):
    return [node.name for node in graph.nodes]


def kernels_run(block, *args):
    """Forward and backward, without the copies of gradients into place."""
    with Profiler() as profiler:
        autograd.backward(recorded(block, *args))
    return [event.name for event in profiler.events if event.name != "store"]


sigmoid, exp = Sigmoid(), Exp()
PRODUCT = [0.098938, 0.5, 1.987223]


@pytest.mark.parametrize(
    ("block", "values", "nodes"),
    [
        (Counted(lambda x: sigmoid(x) * np.exp(x)), PRODUCT, ["Sigmoid", "fused(exp, multiply)"]),
        (Applying(lambda x: sigmoid(x) * np.exp(x)), PRODUCT, ["Applying"]),
        (Applying(lambda x: np.exp(x) * exp(x)), [0.135335, 1, 7.389056], ["Applying"]),
        (Counted(lambda x: autograd.grad_fn(sigmoid)(x, sens=x + 2)), [0.196612, 0.5, 0.589836], None),
    ],
)
def test_values_and_structure(block, values, nodes):
    x = np.array([-1, 0, 1])
    assert_allclose(block(x).asnumpy(), values, atol=1e-6)
    assert structure(block.graph(x)) == (nodes or ["add", "Sigmoid", "Sigmoid.backward"])


def test_it_is_always_hybridized():
    inner = Counted(np.exp, hybridize=False)
    block = Applying(inner)
    for _ in range(2):
        block(np.ones(2))
    block.hybridize(False)
    for _ in range(2):
        block(np.ones(2))
    assert inner.runs == 2
    assert copy.deepcopy(sigmoid)(np.zeros(1)).item() == 0.5


def long_chain(x, w):
    for step in range(150):
        x = np.sin(x) * 0.9 + step % 3
    return x


BODIES = {
    "two results": lambda x, w: (np.exp(x), np.sin(x) * 2),
    "a smaller operand": lambda x, w: x * np.exp(w.detach()),
    "views and casts": lambda x, w: np.tanh(x.T.astype("float64")) * w.detach()[::-1, None],
    "a trailing reduction": lambda x, w: np.square(np.sin(x)).sum(1),
    "a gradient that is summed": lambda x, w: np.tanh(x * w),
    "a long chain": long_chain,
}


@pytest.mark.parametrize("name", BODIES)
def test_forward_and_backward_are_one_kernel_each(name):
    rng = numpy.random.default_rng(0)
    hosts, found = [rng.normal(size=(5, 3)), rng.normal(size=3)], []
    for block in (Applying(BODIES[name]), BODIES[name]):
        x, w = map(variable, hosts)
        outputs = recorded(block, x, w)
        autograd.backward(outputs)
        found.append(numpy.concatenate([y.asnumpy().ravel() for y in (*outputs, x.grad, w.grad)]))
    assert_array_equal(*found)
    ran = [kernel for kernel in kernels_run(Applying(BODIES[name]), x, w) if kernel != "copy"]
    assert ran == ["Applying", "Applying.backward"]


def test_it_stays_whole_in_a_graph_s_backward():
    block, x = Counted(lambda x: np.sin(sigmoid(x * 2))), variable([1, 2])
    assert structure(recorded(block.graph, x)) == ["multiply", "Sigmoid", "sin"]
    assert structure(recorded(block.graph, x).backward) == ["fused(cos, multiply)", "Sigmoid.backward", "multiply"]


@pytest.mark.parametrize(
    ("body", "obstacle"),
    [
        (lambda x: np.exp(x @ x) + 1, r"matmul \(at .*test_composite.py"),
        (lambda x: x - np.exp(x).sum(), "sum"),
        (lambda x: np.exp(x).T + x, "transpose"),
        (lambda x: x * x[x > 0].sum(), "depends on values"),
    ],
)
def test_a_body_of_several_kernels_is_right_and_warns_once(body, obstacle):
    block = Applying(body)
    with pytest.warns(gluon.HybridizeWarning, match=f"Applying runs as several kernels.*{obstacle}") as caught:
        results = [Counted(block)(np.ones((2, 2))), block(np.ones((3, 3)))]
    assert len(caught) == 1
    assert [y.tolist() for y in results] == [body(np.ones((n, n))).tolist() for n in (2, 3)]


def stage():
    layers = nn.HybridSequential()
    layers.add(nn.Dense(64), nn.BatchNorm(), nn.Activation("tanh"), nn.Dropout(0.3), nn.Dense(4))
    return layers


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_checkpoint_changes_no_result(hybridize):
    def run(wrap):
        mx.random.seed(0)
        net = nn.HybridSequential()
        net.add(wrap(stage()), wrap(stage()))
        net.initialize()
        net.cast("float64")
        net.hybridize(hybridize)
        for _ in range(2):
            x = variable(numpy.random.default_rng(0).normal(size=(8, 4)), "float64")
            with autograd.record():
                y = net(x)
                slope = autograd.grad((y * y).sum(), x, create_graph=True)
                (slope * slope + y).backward()
        found = {name: (p.data() if p.grad_req == "null" else p.grad()) for name, p in net.collect_params().items()}
        return {"y": y, "x": x.grad, "draw": np.random.uniform(), **found}

    actual, wanted = run(autograd.checkpoint), run(lambda block: block)
    assert list(actual) == list(wanted)
    for name in wanted:
        assert_allclose(actual[name].asnumpy(), wanted[name].asnumpy(), rtol=1e-9, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_checkpoint_keeps_only_its_ends(hybridize):
    def kept_elements(y):
        nodes, count = [y._edge[0]], 0
        for node in nodes:
            count += sum(kept.array.size for kept in getattr(node, "kept", ()) if len(kept.array) == 1000)
            nodes += [edge[0] for edge in node.sources if edge]
        return count

    stages = [stage(), stage()]
    for each in stages:
        each.initialize()
    net = Counted(lambda x: autograd.checkpoint(stages[1])(autograd.checkpoint(stages[0])(x)), hybridize)
    plain = Counted(lambda x: stages[1](stages[0](x)))
    assert kept_elements(recorded(net, np.ones((1000, 4)))) == 2 * 4000
    assert kept_elements(recorded(plain, np.ones((1000, 4)))) > 4 * 64000
    assert ("graph for" in autograd.checkpoint(stages[0]).explain()) is not hybridize  # each call finds the same graphs
