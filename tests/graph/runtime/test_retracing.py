"""A `forward` that cannot be proved runs once on every call, and gives what imperative mode does through plans."""

import argparse
import collections
import contextlib
import dataclasses
import functools
import gc
import importlib
import itertools
import logging
import operator
import os
import random
import re
import signal
import sys
import threading
import time
import weakref

import numpy
import pytest
from numpy.testing import assert_allclose

import glueball as mx
from glueball import autograd, gluon, np, npx
from glueball.gluon import nn
from glueball.nd.core.operator import OPERATORS
from helpers import Counted, Counter, recorded, variable


def strictly(function):
    block = Counted(function)
    block.hybridize(strict=True)
    return block


def plans(block):
    return block.__glueball_graphs__.retraced.schedules.plans_made


def kernels_of(function):
    with mx.profiler.Profiler() as profiler:
        function()
    return [event.name for event in profiler.events]


def from_a_file(tmp_path):
    path, numbers = tmp_path / "k", itertools.count()
    return lambda: float(path.read_text()), lambda: path.write_text(str(next(numbers)))


def from_the_environment(tmp_path):
    numbers = itertools.count()
    return lambda: int(os.environ["GLUEBALL_TEST_K"]), lambda: os.environ.update(GLUEBALL_TEST_K=str(next(numbers)))


def from_a_namespace(tmp_path):
    args, numbers, i = argparse.Namespace(), itertools.count(), 3
    return lambda: getattr(args, f"weight_{i}"), lambda: vars(args).update(weight_3=next(numbers))


def from_a_logger(tmp_path):
    log, numbers = logging.getLogger("retracing"), itertools.count(1)
    return lambda: log.debug("seen") or (re.match("a", "a") and log.level), lambda: log.setLevel(100 + next(numbers))


SOURCES = {
    "random": lambda _: (lambda: 2 if random.random() < 0.5 else 1, lambda: None),
    "numpy.random": lambda _: (lambda: numpy.random.beta(1, 1), lambda: None),
    "generator": lambda _: (numpy.random.default_rng(0).normal, lambda: None),
    "host array": lambda _: (lambda: numpy.random.permutation(2), lambda: None),
    "iterator": lambda _: (lambda numbers=itertools.count(): next(numbers), lambda: None),  # noqa: B008
    "file": from_a_file,
    "environment": from_the_environment,
    "namespace": from_a_namespace,
    "logger": from_a_logger,
}


def in_a_child(body):
    net = nn.HybridSequential()
    net.add(nn.Lambda(body))
    net.hybridize(strict=True)
    return net


class Applying(gluon.Composite):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("wrap", [strictly, in_a_child, autograd.checkpoint, Applying])
@pytest.mark.parametrize("source", SOURCES)
def test_state_that_no_guard_sees_is_read_on_every_call(source, wrap, tmp_path, monkeypatch):
    monkeypatch.setenv("GLUEBALL_TEST_K", "0")

    def run(wrap):
        random.seed(0)
        numpy.random.seed(0)
        read, change = SOURCES[source](tmp_path)
        block, seen = wrap(lambda x: np.sin(x * read()) + x), []
        for _ in range(8):
            change()
            y = recorded(block, x := variable([1, 2]))
            y.backward()
            seen.append((y.tolist(), x.grad.tolist()))
        return block, seen

    block, seen = run(wrap)
    assert seen == run(lambda body: body)[1]
    assert len(set(map(repr, seen))) > 1
    assert plans(block) == 1  # numbers are its inputs


def test_the_clock():
    block = strictly(lambda x: x + time.monotonic())
    first = block(np.zeros(1, "float64")).item()
    assert first < block(np.zeros(1, "float64")).item() <= time.monotonic()


def test_a_retraced_call_is_fused():
    block, x = strictly(lambda x: np.exp(np.sin(x * random.random())) + 1), np.ones(8)
    block(x)
    assert kernels_of(lambda: block(x)) == ["fused(multiply, sin, exp, add)"]
    assert "forward runs on every call because 'random.random'" in block.explain()


@pytest.mark.parametrize("folder", ["source", "site-packages"])
def test_where_code_is_installed_decides_nothing(folder, tmp_path, monkeypatch):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "some_flags.py").write_text("K = 2\n\nclass Flags:\n    def k(self):\n        return K\n")
    monkeypatch.syspath_prepend(tmp_path / folder)
    module = importlib.import_module("some_flags")
    del sys.modules["some_flags"]
    flags = module.Flags()
    block = strictly(lambda x: x * flags.k())
    assert [block(np.ones(1)).item() for _ in range(2)] == [2, 2]
    module.K = 5
    assert ([block(np.ones(1)).item() for _ in range(2)], block.runs) == ([5, 5], 2)


@pytest.mark.parametrize("how", ["code", "defaults", "class", "bases", "dict", "ours", "builtin"])
def test_reloaded_code_is_used(how, monkeypatch):
    class Base(gluon.HybridBlock):
        j = 1

    class Old(Base):
        def forward(self, x, k=2):
            return np.abs(x) * k * self.j * divmod(1, 1)[0]

    class New(gluon.HybridBlock):
        j = 2.5

        def forward(self, x, k=2):
            return x * 5

    block = Old()
    block.hybridize(strict=True)
    assert [block(np.ones(1)).item() for _ in range(3)] == [2] * 3
    {
        "code": lambda: setattr(Old.forward, "__code__", New.forward.__code__),
        "defaults": lambda: setattr(Old.forward, "__defaults__", (5,)),
        "class": lambda: setattr(block, "__class__", New),
        "bases": lambda: setattr(Old, "__bases__", (New,)),
        "dict": lambda: setattr(block, "__dict__", vars(block) | {"j": 2.5}),
        "ours": lambda: monkeypatch.setattr(np, "abs", lambda x: x * 2.5),
        "builtin": lambda: monkeypatch.setitem(globals(), "divmod", lambda *_: [2.5]),
    }[how]()
    assert block(np.ones(1)).item() == 5


def test_identity():
    block = strictly(lambda x: x * (2 if x is block.kept else 3))
    block.kept = np.ones(1)
    assert [block(x).item() for x in (np.ones(1), block.kept) * 3] == [3, 2] * 3
    given, returning = [], strictly(lambda x, items: items)
    assert all(returning(np.ones(1), given) is given for _ in range(3))


@pytest.mark.parametrize("is_child", [False, True])
def test_an_error_that_depends_on_values_is_caught_where_it_arises(is_child):
    inner = nn.HybridLambda(np.linalg.cholesky) if is_child else np.linalg.cholesky

    def with_except(m):
        try:
            return inner(m * 1)
        except np.linalg.LinAlgError:
            return -m

    def with_suppress(m):
        with contextlib.suppress(np.linalg.LinAlgError):
            return inner(m * 1)
        return -m

    for block in map(strictly, (with_except, with_suppress)):
        assert [block(np.array([[value]])).item() for value in (4, -3, 9, -1)] == [2, 3, 3, 1]


@pytest.mark.parametrize("retraced", [False, True])
@pytest.mark.parametrize(
    "check", [lambda x: npx.constraint_check(x < 2, "too large"), lambda x: np.ones(2)[x], lambda x: npx.one_hot(x, 2)]
)
def test_a_check_whose_result_is_unused_still_raises(check, retraced):
    block = strictly((lambda x: [random.random(), check(x), x][2]) if retraced else lambda x: [check(x), x][1])
    assert block(np.array([1])).item() == 1
    with pytest.raises((ValueError, IndexError)):
        block(np.array([2]))


@dataclasses.dataclass
class Output:
    logits: object


def test_numpy_inputs_and_any_kind_of_result_stay_in_the_graph():
    block = strictly(lambda x: collections.OrderedDict(out=Output(np.sin(np.array(x)) * 2)))
    for value in (1, 2):
        assert block(numpy.array([value], "float32"))["out"].logits.item() == pytest.approx(2 * numpy.sin(value))
    assert (kernels_of(lambda: block(numpy.ones(1, "float32"))), plans(block)) == (["fused(sin, multiply)"], 1)


def test_stored_arrays_have_values_and_gradients():
    class Keeping(gluon.HybridBlock):
        def forward(self, x):
            self.hidden = x * 3
            return np.square(self.hidden)

    block = Keeping()
    block.hybridize(strict=True)
    for value in (1, 2):
        with autograd.record():
            loss = block(x := variable([value])) + block.hidden
        assert autograd.grad(loss, block.hidden, retain_graph=True).item() == 6 * value + 1
        loss.backward()
        assert (block.hidden.item(), x.grad.item()) == (3 * value, 18 * value + 3)


@pytest.mark.parametrize("as_argument", [False, True])
def test_a_number_that_keeps_changing_becomes_an_input(as_argument):
    block = strictly((lambda x, k: x * k) if as_argument else lambda x, k: x * block.k)
    for block.k in range(200):
        assert block(np.ones(1), block.k if as_argument else None).item() == block.k
    assert block.__glueball_graphs__.history.traces + plans(block) <= 10


def test_big_tables_are_neither_copied_nor_compared():
    table, words = numpy.zeros((10_000, 4), "float32"), dict.fromkeys(map(str, range(5000)), 1)
    block = strictly(lambda x: x + table[: len(x)] * words["7"])
    for value in range(3):
        table[0], words["7"] = value, 10 * value
        assert block(np.zeros((2, 4)))[0, 0].item() == 10 * value * value
    assert (block.runs, plans(block)) == (3, 1)


class Residual(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = nn.Conv2D(4, 3, padding=1), nn.BatchNorm(), nn.Conv2D(4, 3, padding=1)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        if random.random() < 0.5:
            return x
        return npx.relu(x + self.dropout(self.second(npx.relu(self.norm(self.first(x))))))


def train_with_stochastic_depth(hybridize, steps, rehybridize_at=None):
    mx.random.seed(0)
    random.seed(0)
    net = nn.HybridSequential()
    net.add(nn.Conv2D(4, 3), *(Residual() for _ in range(8)), nn.Flatten(), nn.Dense(1))
    net.initialize()
    x = np.random.normal(size=(2, 1, 6, 6))
    for block in net:
        for _ in range(20):
            y = block(x)
        x = y
    net.hybridize(hybridize, strict=True)
    trainer, x = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.5}), np.random.normal(size=(2, 1, 6, 6))
    for step in range(steps):
        if step == rehybridize_at:
            net.hybridize(strict=True)
        with autograd.record():
            loss = (net(x) - 1) ** 2
        loss.backward()
        trainer.step(20, ignore_stale_grad=True)
    return net, numpy.concatenate([p.data().asnumpy().ravel() for p in net.collect_params().values()])


def test_stochastic_depth_needs_a_plan_for_each_layer_and_not_for_each_combination():
    net, weights = train_with_stochastic_depth(True, 120)
    assert_allclose(weights, train_with_stochastic_depth(False, 120)[1], atol=1e-5)
    assert plans(net) <= 2 * len(net)


def test_bits_do_not_depend_on_the_plans_that_earlier_calls_have_left():
    assert train_with_stochastic_depth(True, 30)[1].tobytes() == train_with_stochastic_depth(True, 30, 20)[1].tobytes()


@pytest.mark.filterwarnings("ignore:.*has been traced more than")
@pytest.mark.parametrize("retraced", [False, True])
def test_bits_do_not_depend_on_the_shapes_that_came_before(retraced):
    layer = nn.Conv2D(64, 3, in_channels=64)
    layer.initialize()
    x = np.random.normal(size=(2, 64, 26, 26))
    fresh, used = (Counted((lambda x: layer(x) * (random.random() < 2)) if retraced else layer) for _ in range(2))
    for width in range(3, 135):
        recorded(used, np.ones((1, 64, 3, width)))
    layer.hybridize(False)
    assert recorded(used, x).tobytes() == recorded(fresh, x).tobytes() != recorded(layer, x).tobytes()


def test_a_proved_child_is_skipped_until_what_it_reads_changes():
    child = Counted(lambda x: x * child.k)

    def body(x):
        child.k = next(factors)
        return child(x)

    factors, block = iter([2] * 5 + [3] * 5), strictly(body)
    assert [block(np.ones(1)).item() for _ in range(10)] == [2] * 5 + [3] * 5
    assert (block.runs, child.runs) == (10, 2)


@pytest.mark.parametrize("kind", ["proved", "retraced", "checkpoint", "masked"])
def test_a_dropped_model_is_freed_without_the_collector(kind):
    class Net(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.layer = nn.Dense(3)

        def forward(self, x):
            y = (autograd.checkpoint(self.layer) if kind == "checkpoint" else self.layer)(x)
            return y[y > -9] if kind == "masked" else y

    class Random(Net):
        def forward(self, x):
            return super().forward(x) * random.random()

    def train():
        net = (Random if kind == "retraced" else Net)()
        net.initialize()
        net.hybridize(kind != "checkpoint")
        trainer = gluon.Trainer(net.collect_params(), "adam")
        for _ in range(3):
            recorded(net, np.ones((2, 2))).backward()
            trainer.step(1)
            net(np.ones((2, 2)))
        weight = net.layer.weight
        return [weakref.ref(x) for x in (net, trainer, weight.data()._storage, weight.grad()._storage)]

    gc.collect()
    gc.disable()
    try:
        assert [reference() for reference in train()] == [None] * 4
    finally:
        gc.enable()


@contextlib.contextmanager
def on_another_thread(function):
    """Calls it again and again."""
    done, interval = threading.Event(), sys.getswitchinterval()

    def repeat():
        while not done.is_set():
            function()

    thread = threading.Thread(target=repeat)
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)


def test_packed_weights_are_right_once_a_write_has_ended():
    layer, x = nn.Dense(512, in_units=512, use_bias=False), np.ones((16, 512))
    layer.initialize()
    layer.hybridize()
    with on_another_thread(lambda: layer(x)):
        for value in range(150):
            layer.weight.set_data(np.full((512, 512), value))
            assert (layer(x) == 512 * value).all()


@pytest.mark.filterwarnings("ignore:.*has been traced more than")
def test_explain_while_another_thread_traces():
    block, sizes = Counted(lambda x: x * float(len(x))), itertools.count(1)
    with on_another_thread(lambda: recorded(block, np.ones(next(sizes)))):
        while block.runs < 150:
            assert block.explain().startswith("Counted:")


def test_ctrl_c_stops_a_plan_at_the_next_kernel():
    counter = Counter()

    def body(x, ids):
        for _ in range(2000):
            x = np.tanh(x @ x)
        return x[ids]  # which shows whether the plan came to its end

    def handler(*_):
        counter.add()
        raise KeyboardInterrupt

    block, x = Counted(body), np.eye(256)
    block(x, np.array([0]))
    previous = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        with pytest.raises(KeyboardInterrupt) as raised:
            block(x, np.array([999]))
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert (counter.count, raised.value.__context__) == (1, None)
    assert any("replay" in entry.name for entry in raised.traceback)


class Decoder(gluon.HybridBlock):
    def __init__(self, wrap):
        super().__init__()
        self.embed, self.seen, self.cache = wrap(nn.Embedding(4, 2)), [], [np.zeros((1, 2))]

    def forward(self, ids):
        self.seen.append(ids * 2)
        self.cache.append(self.embed(ids) + self.cache[-1])
        return self.cache[-1]


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: Counted(x, hybridize=False)])
def test_a_call_that_fails_leaves_the_state_that_imperative_mode_does(wrap):
    states = []
    for active in (False, True):
        block = Decoder(wrap)
        (block.embed.function if isinstance(block.embed, Counted) else block.embed).initialize("ones")
        block.hybridize(active, strict=True)
        for token in (9, 1, 2, 9, 3):
            with pytest.raises(IndexError) if token == 9 else contextlib.nullcontext():
                block(np.array([token], "int64"))
        states.append([x.tolist() for x in block.seen + block.cache])
    assert states[0] == states[1]


def test_a_call_of_many_small_plans_keeps_them_all():
    def forward(x):
        random.random()
        for count in range(1, 100):
            x = functools.reduce(operator.add, [x] * 50)[np.zeros(count, "int64")] / 50
        return x

    for op in OPERATORS.values():  # a cache that earlier tests had nearly filled would start afresh on the way
        op.calls.clear()
    block = strictly(forward)
    block(np.ones(1))
    made = plans(block)
    assert (block(np.ones(1)).tolist(), plans(block)) == ([1] * 99, made)


@pytest.mark.parametrize("kind", [list, dict])
def test_a_child_that_fills_a_container_of_its_parent(kind):
    def fill(x, cache):
        cache[0] = x * 2
        return x + 1

    def forward(x):
        cache = [None] if kind is list else {}
        return child(x, cache) * cache[0] * (random.random() < 2)

    child, block = Counted(fill), strictly(forward)
    assert [block(np.array(value)).item() for value in range(6)] == [2 * x * (x + 1) for x in range(6)]


def test_a_child_that_returns_a_list_is_proved_unless_it_was_given_that():
    def forward(x):
        given = [x]
        return new(given)[0] * (same(given) is given) * (random.random() < 2)

    new, same, block = Counted(lambda xs: [xs[0] * 2]), Counted(lambda xs: xs), strictly(forward)
    assert [block(np.array(value)).item() for value in range(4)] == [0, 2, 4, 6]
    assert (new.runs, same.runs) == (1, 4)


def test_a_cell_that_remembers_during_unroll_is_not_skipped():
    def run(active):
        mx.random.seed(0)
        cell = gluon.rnn.ZoneoutCell(gluon.rnn.RNNCell(3, input_size=3), zoneout_outputs=0.5)
        cell.initialize()
        block = Counted(lambda x: cell.unroll(5, x, merge_outputs=True)[0] * (random.random() < 2), active)
        return [recorded(block, np.ones((2, 5, 3))).asnumpy() for _ in range(3)]

    assert_allclose(run(True), run(False), atol=1e-6)


def test_a_view_taken_under_pause_after_a_recorded_write_stays_off_the_tape():
    def forward(x, w):
        random.random()
        x *= w
        with autograd.pause():
            part = x[:2]
        return part * w[:2]

    block, w = strictly(forward), variable([2.0, 3, 5])
    for _ in range(2):
        with autograd.record():
            y = block(np.ones(3), w)
        y.backward()
        assert w.grad.tolist() == [2, 3, 0]


def test_host_indices_end_a_segment_only_if_they_are_out_of_range():
    def forward(x):
        y = (x * 2)[positions]
        y[y > 3] = 0
        y[positions] = random.random()
        reached.append(True)
        return y

    block, positions, reached = strictly(forward), [1, -2], []
    assert block(np.arange(3.0)).shape == (2,)
    assert plans(block) == 1
    positions = [1, 3]
    with pytest.raises(IndexError, match="3"):
        block(np.arange(3.0))
    assert reached == [True]
