"""Whatever `forward` reads of Python's state, a change to it is seen; whatever it stores is stored on every call."""

import collections
import dataclasses
import functools
import operator
import sys
import types

import numpy
import pytest

from glueball import autograd, gluon, np
from glueball.gluon import nn
from helpers import Counted, Counter, falls_back, recorded, variable

K = 2
TABLE = {"k": [2]}
settings = types.ModuleType("settings")
settings.k = 2


def scaled_by_global(x):
    return x * K


@dataclasses.dataclass
class Config:
    k: int = 2


@dataclasses.dataclass(slots=True)
class SlottedConfig:
    k: int = 2


class Base(gluon.HybridBlock):
    inherited = 2


class Reader(Base):
    shared = 2

    def __init__(self, read):
        super().__init__()
        self.read, self.runs = read, Counter()
        self.k, self.items, self.table, self.members = 2, [1, (2,), [2]], {"k": 2}, {2}
        self.config, self.slotted, self.namespace = Config(), SlottedConfig(), types.SimpleNamespace(k=2)
        self.ordered, self.queue = collections.OrderedDict(a=2, b=5), collections.deque([2])
        self.host, self.child = numpy.array([2.0]), Counted(None)
        self.child.k = 2
        self.hybridize()

    @property
    def doubled(self):
        return self.k + self.k

    def helper(self):
        return self.k

    def forward(self, x):
        self.runs.add()
        return x * self.read(self)


def setting(path, name):
    return lambda block, patch: patch.setattr(path(block), name, 5, raising=False)


THIS = sys.modules[__name__]
CASES = {
    "attribute": (lambda self: self.k, setting(lambda b: b, "k")),
    "attribute, set in the dict": (lambda self: self.k, lambda b, patch: vars(b).update(k=5)),
    "attribute with a computed name": (lambda self: getattr(self, chr(107)), setting(lambda b: b, "k")),
    "attribute that appears": (lambda self: getattr(self, "later", 2), setting(lambda b: b, "later")),
    "property": (lambda self: self.doubled / 2, setting(lambda b: b, "k")),
    "method": (lambda self: self.helper(), setting(lambda b: b, "k")),
    "replaced method": (lambda self: self.helper(), lambda b, patch: patch.setattr(Reader, "helper", lambda self: 5)),
    "attribute of a child": (lambda self: self.child.k, setting(lambda b: b.child, "k")),
    "class attribute": (lambda self: self.shared, setting(type, "shared")),
    "class attribute of a base": (lambda self: self.inherited, setting(lambda b: Base, "inherited")),
    "class attribute, shadowed by the class": (lambda self: self.inherited, setting(type, "inherited")),
    "class attribute, shadowed by the block": (lambda self: self.shared, setting(lambda b: b, "shared")),
    "attribute of another class": (lambda self: Config.k, setting(lambda b: Config, "k")),
    "list item": (lambda self: self.items[2][0], lambda b, patch: b.items[2].insert(0, 5)),
    "list length": (lambda self: len(self.items) - 1, lambda b, patch: b.items.extend([0] * 3)),
    "dict item": (lambda self: self.table["k"], lambda b, patch: b.table.update(k=5)),
    "dict order": (lambda self: next(iter(self.ordered.values())), lambda b, patch: b.ordered.move_to_end("a")),
    "set": (lambda self: max(self.members), lambda b, patch: b.members.add(5)),
    "deque": (lambda self: self.queue[-1], lambda b, patch: b.queue.append(5)),
    "dataclass": (lambda self: self.config.k, setting(lambda b: b.config, "k")),
    "slots": (lambda self: self.slotted.k, setting(lambda b: b.slotted, "k")),
    "namespace": (lambda self: self.namespace.k, setting(lambda b: b.namespace, "k")),
    "NumPy array": (lambda self: self.host, lambda b, patch: b.host.fill(5)),
    "global": (lambda self: K, setting(lambda b: THIS, "K")),
    "global in a comprehension": (lambda self: sum(K for _ in "a"), setting(lambda b: THIS, "K")),
    "global of a helper": (lambda self: scaled_by_global(1), setting(lambda b: THIS, "K")),
    "global behind a partial": (
        functools.partial(lambda f, self: f(1), scaled_by_global),
        setting(lambda b: THIS, "K"),
    ),
    "item of a global": (lambda self: TABLE["k"][0], lambda b, patch: patch.setitem(TABLE, "k", [5])),
    "item of a default": (lambda self, table=TABLE: table["k"][0], lambda b, patch: patch.setitem(TABLE, "k", [5])),
    "attribute of a module": (lambda self: settings.k, setting(lambda b: settings, "k")),
}


RETRACED = {"attribute with a computed name"}


@pytest.mark.parametrize("name", CASES)
def test_a_change_is_seen(name, monkeypatch):
    read, change = CASES[name]
    block = Reader(read)
    assert [block(np.ones(1)).item() for _ in range(2)] == [2, 2]
    change(block, monkeypatch)
    assert [block(np.ones(1)).item() for _ in range(2)] == [5, 5]
    assert block.runs.count == (4 if name in RETRACED else 2)


def test_a_closure_cell():
    k = 2
    block = Counted(lambda x: autograd.grad_fn(lambda x: x * k)(x))
    assert block(np.ones(1)).item() == 2
    k = 5
    assert block(np.ones(1)).item() == 5


def test_what_forward_does_not_name_and_equal_values_need_no_trace():
    block = Reader(lambda self: self.k)
    block.losses = []
    for step in range(5):
        block.k, block.step_number = float("2"), step
        block.losses.append(block(np.ones(1)).item())
    assert block.runs.count == 1


def test_a_flag_that_comes_back_finds_its_graph():
    block = Reader(lambda self: self.k)
    for block.k in (2, 5, 2, 5, 2.0, True):
        assert block(np.ones(1, "int32")).asnumpy().tobytes() == (np.ones(1, "int32") * block.k).asnumpy().tobytes()
    assert block.runs.count == 4


def test_the_batch_size_is_not_baked_in():
    block = Counted(lambda x: x.sum() / x.shape[0])
    assert [block(np.ones(size)).item() for size in (2, 6)] == [1, 1]


def test_a_branch_on_the_mode():
    block = Counted(lambda x: x * (2 if autograd.is_training() else 3))
    assert [block(np.ones(1)).item(), recorded(block, np.ones(1)).item(), block(np.ones(1)).item()] == [3, 2, 3]


@pytest.mark.parametrize(
    "store",
    [
        lambda block, log, x: block.log.append(x),
        lambda block, log, x: log.append(x),
        lambda block, log, x: operator.iadd(log, [x]) and None,
        lambda block, log, x: setattr(block.holder, "log", [*block.holder.log, x]),
    ],
)
def test_stored_state_is_stored_on_every_call(store):
    log = []
    block = Counted(lambda x: store(block, log, x * 2) or x)
    block.log, block.holder = log, types.SimpleNamespace(log=log)
    for value in range(20):
        block(np.array(value))
    assert [x.item() for x in block.holder.log] == list(range(0, 40, 2))
    assert "retraced graph" in block.explain()


def test_a_counter_in_a_cell():
    count = 0

    def body(x):
        nonlocal count
        count += 1
        return x * count

    block = Counted(body)
    assert [block(np.ones(1)).item() for _ in range(6)] == [1, 2, 3, 4, 5, 6]


def test_a_cache_that_forward_fills_once():
    @functools.cache
    def ramp(length):
        return np.arange(length) * 2

    block = Counted(lambda x: x + ramp(len(x)))
    assert [block(np.ones(2)).tolist() for _ in range(4)] == [[1, 3]] * 4
    assert ramp.cache_info().misses == 1


def test_only_one_warning_for_a_value_that_a_child_reads():
    net = nn.HybridSequential()
    net.add(Counted(lambda x: x * (2 if x.sum() > 0 else 3)), Counted(np.negative))
    net.hybridize()
    with falls_back(r"reads an array's value \(at .*test_guards.py") as caught:
        assert [net(np.array([value])).item() for value in (1, -1, 1, -1)] == [-2, 3, -2, 3]
    assert (len(caught), net[1].runs) == (1, 1)


def test_a_value_that_depends_on_no_input_may_be_read():
    def body(x):
        sizes = np.ones(2, "int32") * 2
        sizes[1] += 1
        return x.reshape(sizes)[np.arange(2) > 0] * float(np.arange(4).sum())

    block = Counted(body)
    assert [block(np.arange(6)).tolist() for _ in range(2)] == [[[18, 24, 30]]] * 2
    assert "steps between" not in block.explain()


def dense(value, units=1):
    layer = nn.Dense(units, in_units=1, use_bias=False)
    layer.initialize()
    layer.weight.set_data(np.full((units, 1), value))
    return layer


def test_parameters_that_are_shared_anew():
    first, second = dense(2), dense(5)
    first.hybridize()
    assert first(np.ones((1, 1))).item() == 2
    assert first.share_parameters(second.collect_params()) is first
    recorded(first, np.full((1, 1), 3)).backward()
    assert (first(np.ones((1, 1))).item(), second.weight.grad().item()) == (5, 3)


@pytest.mark.parametrize(
    ("shared", "message"),
    [({"bias": dense(1).weight}, "has no 'bias', only weight"), (dense(1, 2).collect_params(), r"offered \(2, 1\)")],
)
def test_sharing_what_does_not_fit(shared, message):
    with pytest.raises(ValueError, match=message):
        dense(2).share_parameters(shared)


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_a_cast_after_a_call(dtype):
    net = nn.HybridSequential()
    net.add(dense(2), nn.BatchNorm(epsilon=0))
    net[1].initialize()
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "adam")
    for each in ("float32", dtype):
        net.cast(each)
        assert net(np.ones((1, 1), each)).dtype == each
        recorded(net, np.array([[1], [3]], each)).backward()
        trainer.step(2)
    assert net[0].weight.grad().dtype == dtype
    assert net[1].running_mean.data().dtype == ("float32" if dtype == "float16" else dtype)


def test_weights_that_are_set_loaded_or_written_from_outside(tmp_path):
    layer, x = dense(2), np.ones((1, 1))
    layer.hybridize()
    assert layer(x).item() == 2
    layer.weight.set_data([[3]])
    assert layer(x).item() == 3
    dense(4).save_parameters(tmp_path / "four")
    layer.load_parameters(tmp_path / "four")
    assert layer(x).item() == 4
    outside = numpy.from_dlpack(layer.weight.data())
    for outside[...] in (5, 6):
        assert layer(x).item() == outside.item()


def test_a_child_s_hook_is_called_on_every_call():
    net, seen = nn.HybridSequential(), []
    net.add(Counted(lambda x: x + 1), Counted(lambda x: x * 2))
    net.hybridize()
    net(np.array(0))
    hook = net[0].register_forward_hook(lambda block, args, out: seen.append((block, args[0].item(), out.item())))
    with hook, falls_back("HybridSequential.0 has a forward hook"):
        assert [net(np.array(value)).item() for value in range(4)] == [2, 4, 6, 8]
    assert seen == [(net[0], value, value + 1) for value in range(4)]
    runs = net[1].runs
    for _ in range(3):
        net(np.array(0))
    assert (len(seen), net[1].runs) == (4, runs + 1)


def test_a_block_s_own_hooks_leave_it_hybridized():
    block, seen = Counted(np.negative), []
    block.register_forward_hook(lambda block, args, out: seen.append(out.item()))
    block.register_forward_pre_hook(lambda block, args: seen.append(args[0].item()))
    for value in (1, 2):
        block(variable(value))
    assert (seen, block.runs) == ([1, -1, 2, -2], 1)


def test_a_block_that_stops_storing_state_is_proved():
    log = []
    block = Counted(lambda x: (block.logs and log.append(x)) or x * 2)
    block.logs = True
    for _ in range(100):
        block(np.ones(1))
    assert len(log) == 100
    block.logs = False
    for _ in range(300):
        block(np.ones(1))
    runs = block.runs
    assert (block(np.ones(1)).item(), block.runs) == (2, runs)


def test_strict_forgets_hooks_that_have_been_removed():
    net = nn.HybridSequential()
    net.add(Counted(np.negative))
    net.hybridize(strict=True)
    for _ in range(4):
        with net[0].register_forward_hook(lambda *_: None), pytest.raises(gluon.HybridizeError, match="forward hook"):
            net(np.ones(1))
    assert net(np.ones(1)).item() == -1
