"""One trace serves all sizes, and whatever `forward` does with a size gives imperative mode's result."""

import gc
import json
import math
import random
import sys
import threading

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, gluon, np, npx
from glueball.gluon import nn
from glueball.graph.runtime.store import PLANS_KEPT
from helpers import Counted, recorded, variable

# The first has sizes that are equal by chance.
SHAPES = [(4, 4), (5, 3), (3, 5), (1, 6), (6, 1), (0, 3), (3, 0), (1, 1), (2, 2), (17, 9), (4, 4)]


def observed(function, shape):
    x = variable(numpy.random.default_rng(shape).uniform(1, 2, shape))
    try:
        y = recorded(function, x)
    except (ValueError, IndexError, KeyError, ZeroDivisionError) as error:
        return [numpy.array(type(error).__name__)]
    autograd.backward([y, recorded(np.sum, x)])
    return [y.asnumpy(), x.grad.asnumpy()]


def compare(function, shapes):
    block = Counted(function)
    block.hybridize(strict=False, exact=True)
    for shape in shapes:
        for actual, wanted in zip(observed(block, shape), observed(function, shape), strict=True):
            assert_array_equal(actual, wanted, f"for shape {shape}", strict=True)
    return block


WITHOUT_CONDITIONS = {
    "len": lambda x: x / len(x),
    "size": lambda x: x.reshape(x.size) * (x.size + 1),
    "root": lambda x: x / math.sqrt(x.shape[1]) + x.shape[0] ** -0.5,
    "halves": lambda x: x[: len(x) // 2] + len(x) % 3,
    "rounded up": lambda x: x * math.ceil(len(x) / 3),
    "swapped": lambda x: x.reshape(x.shape[::-1]),
    "arange": lambda x: x + np.arange(x.shape[1]),
    "filled": lambda x: np.concatenate([x, np.full((len(x), 2), len(x))], 1),
    "causal": lambda x: np.tril(x @ x.detach().T) + np.identity(len(x)),
    "shape as an array": lambda x: x.sum() * np.array(x.shape),
    "last row": lambda x: x[len(x) - 1] - x[-1, 0],
    "stacked": lambda x: np.stack([x, x * 2]),
}
WITH_CONDITIONS = {
    "comparison": lambda x: x * 2 if len(x) > 3 else x + 1,
    "equal sizes": lambda x: x * 2 if x.shape[0] == x.shape[1] else x + 1,
    "remainder": lambda x: x * 2 if len(x) % 2 else x + 1,
    "between": lambda x: x * 2 if 2 <= len(x) <= 4 else x + 1,
    "least": lambda x: x[: min(len(x), 3)] * max(x.shape),
    "range": lambda x: sum((x[i : i + 2].sum() * i for i in range(0, len(x), 2)), x),
    "rows": lambda x: sum(x, x),
    "key": lambda x: x * {4: 2, 5: 3, 1: 5}[len(x)],
    "shape as a key": lambda x: x * {(4, 4): 2, (5, 3): 3}.get(x.shape, 7),
    "format": lambda x: x * len(f"{len(x) * 30:d} {x.shape} %d" % x.size),
    "NumPy": lambda x: x * numpy.sqrt(len(x) + 1) + np.array(numpy.arange(x.shape[1])) * numpy.prod(x.shape),
    "list": lambda x: x * sum([1, 2] * len(x)) + [3, 4, 5, 6, 7][x.shape[1]],
    "bits": lambda x: x * (len(x) << 1 | 1) + x.shape[1].bit_length(),
    "logarithm": lambda x: x * math.log(len(x) + 1) + round(len(x) / 2),
    "type": lambda x: x * (type(len(x)) is int) + isinstance(x.size, int) + isinstance(x.size / 2, float),
    "identity": lambda x: x * 2 if x.shape[0] is x.shape[1] else x + 1,
    "squeeze": lambda x: x.squeeze(),
    "broadcast": lambda x: x + x.T,
    "division": lambda x: x * (10 // (len(x) - 3)),
    "view or copy": lambda x: (y := x.T * 1, y.T.reshape(-1).__iadd__(1))[0],
}


@pytest.mark.parametrize("name", WITHOUT_CONDITIONS)
def test_arithmetic_needs_one_trace(name):
    assert compare(WITHOUT_CONDITIONS[name], [(n + 4, 2 * n + 7) for n in range(8)]).runs == 1


@pytest.mark.parametrize("name", [*WITHOUT_CONDITIONS, *WITH_CONDITIONS])
@pytest.mark.parametrize("order", [1, -1])
def test_any_use_of_a_size_is_right(name, order):
    compare({**WITHOUT_CONDITIONS, **WITH_CONDITIONS}[name], SHAPES[: 9 if order < 0 else None][::order])


def test_sizes_that_are_returned_are_plain_numbers():
    block = Counted(lambda x: (x.shape, {"half": len(x) / 2}))
    assert [json.dumps(block(np.ones((n, 3)))) for n in (2, 5)] == [
        '[[2, 3], {"half": 1.0}]',
        '[[5, 3], {"half": 2.5}]',
    ]
    assert block.runs == 1


class Named(gluon.HybridBlock):
    scale = 3

    def forward(self, x):
        return x * type(self).scale


def test_the_type_of_self_needs_no_plain_sizes():
    block = Named()
    block.hybridize()
    assert [block(np.ones(n)).sum().item() for n in (2, 5)] == [6, 15]
    assert "2 calls, 2 plans" in block.explain()


class Longest(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.longest, self.shapes = 0, []

    def forward(self, x):
        if len(x) > self.longest:
            self.longest = len(x)
            self.shapes.append(x.shape)
        return x * self.longest


def test_sizes_that_are_stored_are_plain_numbers():
    block = Longest()
    block.hybridize()
    for length in [3, *[2] * 9, 5, *[4] * 40, 8, 6]:
        assert block(np.ones(length))[0].item() == block.longest
    assert json.dumps([block.longest, block.shapes]) == "[8, [[3], [5], [8]]]"
    assert "\n  graph for" in block.explain()  # so some of those calls had symbols


def test_len_is_itself_again_and_other_threads_are_not_disturbed():
    seen, usual = [], (len, math.sqrt)

    def look():
        seen.extend([len(np.ones(3)), len("ab"), math.sqrt(4)])

    class Waits:
        __glueball_unguarded__ = True

        def __call__(self, x):
            (thread := threading.Thread(target=look)).start()
            thread.join()
            return x

    Counted(Waits())(np.ones(5))
    assert json.dumps(seen) == "[3, 2, 2.0]"
    assert (len, math.sqrt) == usual


class Encoder(gluon.HybridBlock):
    def __init__(self, is_retraced=False):
        super().__init__()
        self.tokens, self.layers = nn.Embedding(50, 32), nn.HybridSequential()
        self.layers.add(*(nn.TransformerEncoderLayer(32, 4, 48, 0) for _ in range(3)))
        self.clock = random.getstate if is_retraced else tuple

    def forward(self, ids):
        self.clock()
        return self.layers(self.tokens(ids) + np.sin(np.arange(ids.shape[1]))[:, None]).mean(1)


def new_encoder(hybridize=True, **options):
    mx.random.seed(0)
    net = Encoder(**options)
    net.initialize()
    net(np.zeros((1, 1), "int32"))
    net.hybridize(hybridize)
    return net


def trained_on(net, shape):
    y = recorded(net, np.array(numpy.random.default_rng(shape).integers(0, 50, shape), "int32"))
    y.backward(np.arange(32) * np.ones_like(y))
    return [y.asnumpy(), *(p.grad().asnumpy() for p in net.collect_params().values())]


@pytest.mark.parametrize("is_retraced", [False, True])
def test_the_bits_do_not_depend_on_the_sizes_that_came_before(is_retraced):
    shapes = [(2, 7), (1, 4), (4, 32), (3, 130), (2, 1), (5, 8)]
    forwards, backwards = new_encoder(is_retraced=is_retraced), new_encoder(is_retraced=is_retraced)
    found = {shape: trained_on(backwards, shape) for shape in reversed(shapes)}
    imperative = new_encoder(False)
    for shape in shapes:
        for ours, others, wanted in zip(
            trained_on(forwards, shape), found[shape], trained_on(imperative, shape), strict=True
        ):
            assert_array_equal(ours, others, f"for shape {shape}")
            assert_allclose(ours, wanted, rtol=0, atol=1e-4 * max(1, abs(wanted).max()))


def test_an_encoder_is_traced_once_and_packs_its_weights_once():
    net = new_encoder()
    weight = next(p for name, p in net.collect_params().items() if name.startswith("layers") and len(p.shape) == 2)
    for length in range(6, 90):
        net(np.zeros((2, length), "int32"))
    assert net.__glueball_graphs__.history.traces == 1
    assert "84 calls, 84 plans" in net.explain()
    entries = net.__glueball_graphs__.entries.values()
    assert len({len(entry.executable.plan.packings) for (entry,) in entries} - {0}) == 1
    weight.set_data(weight.data() * 2)
    ids = np.ones((2, 9), "int32")
    found = net(ids).asnumpy()
    net.hybridize(False)
    assert_allclose(found, net(ids).asnumpy(), atol=1e-5)


def test_a_retraced_block_needs_no_new_segments_for_new_sizes():
    net = new_encoder(is_retraced=True)
    made = []
    for length in range(33, 110):
        net(np.zeros((2, length), "int32"))
        made.append(net.__glueball_graphs__.retraced.schedules.plans_made)
    assert made[-1] == made[5] < 10
    assert net.__glueball_graphs__.history.traces == 1


def test_old_plans_are_let_go():
    weight = np.ones((4, 8))
    block = Counted(lambda x: npx.relu(x @ weight).sum(0) / len(x))
    x = numpy.ones((3 * PLANS_KEPT, 4), "float32")

    def objects_after(lengths):
        for length in lengths:
            assert block(np.array(x[:length])).asnumpy()[0] == 4
        gc.collect()
        return sys.getallocatedblocks()

    start, full = objects_after([2]), objects_after(range(2, PLANS_KEPT + 9))
    assert objects_after(range(PLANS_KEPT + 9, len(x))) - full < (full - start) / 4
    assert (block.runs, len(block.__glueball_graphs__.entries)) == (1, PLANS_KEPT)


def test_explain_and_the_drawing_show_symbols_and_conditions():
    block = Counted(lambda x: x.reshape(-1) * 2 if len(x) % 8 else x.sum(1))
    for rows in (3, 5, 16):
        block(np.ones((rows, 2)))
    assert [line.split(" (at ")[0] for line in block.explain().splitlines()] == [
        "Counted:",
        "  graph for (float32[n0, n1]), predicting: 2 calls, 2 plans",
        "    if n0 % 8 >= 1",
        "  graph for (float32[n0, n1]), predicting: 1 call",
        "    if n0 % 8 == 0",
        "    traced because n0 = 16 breaks n0 % 8 >= 1",
    ]
    graph = block.graph(np.ones((3, 2)))
    assert (graph.types["%0"], graph.symbolic_types["%0"]) == ("float32[6]", "float32[n0 * n1]")
    for text in ("float32[n0 * n1]", "n0 = 3, n1 = 2", "if n0 % 8 >= 1 (at test_symbolic_sizes.py:", "because n0 = 16"):
        assert text in graph.to_dot()


def test_an_exception_holds_plain_numbers():
    def function(x):
        raise KeyError(len(x), x.shape)

    block = Counted(function)
    block.hybridize()
    with pytest.raises(KeyError) as caught:
        block(np.ones((3, 2)))
    assert json.dumps(caught.value.args) == "[3, [3, 2]]"
