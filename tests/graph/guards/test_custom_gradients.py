"""A `Function`'s backward sees the state of the backward pass, and has its effects then, although a graph traces it."""

import array
import collections
import contextlib
import sys
import types

import numpy
import pytest

from glueball import autograd, gluon, np
from helpers import Counted, falls_back, recorded, variable

FACTOR = 2
THIS = sys.modules[__name__]


class Through(autograd.Function):
    """The identity, with `rule(gradient, input)` for its backward."""

    def __init__(self, rule):
        self.rule = rule

    def forward(self, x):
        self.save_for_backward(x)
        return x

    def backward(self, dy):
        return self.rule(dy, *self.saved_tensors)


def passing(rule):
    return lambda x: Through(rule)(x)


class Reversed(autograd.Function):
    def forward(self, x):
        return x

    def backward(self, dy):
        return -dy * FACTOR


def gradient(block, between=lambda: None, **options):
    x = variable([3.0])
    y = recorded(block, x)
    between()
    y.backward(**options)
    return x.grad.item()


def test_a_global_that_only_backward_names(monkeypatch):
    block = Counted(lambda x: Reversed()(x) * 3)
    assert [gradient(block), gradient(block)] == [-6, -6]
    monkeypatch.setattr(THIS, "FACTOR", 5)
    assert [gradient(block), gradient(block), block.runs] == [-15, -15, 2]


@pytest.mark.parametrize("hybridize", [False, True])
def test_state_that_changes_between_forward_and_backward(hybridize, monkeypatch):
    block = Counted(lambda x: Reversed()(x * x) * x, hybridize)
    assert gradient(block) == 9 - 18 * 2
    assert gradient(block, lambda: monkeypatch.setattr(THIS, "FACTOR", 5)) == 9 - 18 * 5


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_later_backward_may_read_what_the_traced_one_did_not(hybridize):
    flags = {"cut": True}
    through = passing(lambda dy, x: None if flags["cut"] else dy * x)
    block = Counted(lambda x: through(np.square(x + 1)) + x, hybridize)
    assert gradient(block, lambda: flags.update(cut=False)) == 16 * 8 + 1


@pytest.mark.parametrize("hybridize", [False, True])
def test_an_array_that_is_written_between_forward_and_backward(hybridize):
    scale = np.array([2.0])
    through = passing(lambda dy, x: dy * scale)
    block = Counted(lambda x: through(x) + scale, hybridize)
    assert [gradient(block), gradient(block, lambda: scale.__iadd__(3)), gradient(block)] == [2, 5, 5]


@pytest.mark.parametrize("hybridize", [False, True])
def test_backward_in_prediction_mode(hybridize):
    through = passing(lambda dy, x: dy * (2 if autograd.is_training() else 5))
    block = Counted(through, hybridize)
    assert [gradient(block), gradient(block, train_mode=False)] == [2, 5]


def counter_in_a_cell():
    count = 0

    def bump():
        nonlocal count
        count += 1

    return bump, lambda: count


def counter_in_a_global():
    def bump():
        global FACTOR
        FACTOR += 1

    return bump, lambda: FACTOR - 2


def counter_in_an_attribute(holder):
    return lambda: setattr(holder, "count", getattr(holder, "count", 0) + 1), lambda: getattr(holder, "count", 0)


def counter_in_an_item(items):
    return lambda: items.__setitem__(0, items[0] + 1), lambda: items[0]


def counter_in_a_length(items, add):
    return lambda: add(items, len(items)), lambda: len(items)


COUNTERS = {
    "cell": counter_in_a_cell,
    "global": counter_in_a_global,
    "attribute": lambda: counter_in_an_attribute(types.SimpleNamespace()),
    "class attribute": lambda: counter_in_an_attribute(type("Holder", (), {"count": 0})),
    "new class attribute": lambda: counter_in_an_attribute(type("Holder", (), {})),
    "slot": lambda: counter_in_an_attribute(type("Holder", (), {"__slots__": ("count",)})()),
    "Counter": lambda: counter_in_an_item(collections.Counter()),
    "NumPy array": lambda: counter_in_an_item(numpy.zeros(1)),
    "array.array": lambda: counter_in_an_item(array.array("i", [0])),
    "list": lambda: counter_in_a_length([], list.append),
    "set": lambda: counter_in_a_length(set(), set.add),
}


@pytest.mark.parametrize("name", COUNTERS)
def test_what_backward_stores_is_stored_once_for_each_backward(name, monkeypatch):
    monkeypatch.setattr(THIS, "FACTOR", 2)
    bump, count = COUNTERS[name]()
    through = passing(lambda dy, x: bump() or dy * 2)
    block, seen = Counted(through), []
    assert [gradient(block, lambda: seen.append(count())) for _ in range(5)] == [2] * 5
    assert [*seen, count()] == [0, 1, 2, 3, 4, 5]


def test_gradients_that_backward_logs_have_values():
    log = []
    through = passing(lambda dy, x: log.append(dy) or dy)
    block = Counted(lambda x: through(x) * x)
    assert [gradient(block), gradient(block)] == [6, 6]
    assert [dy.item() for dy in log] == [3, 3]


def test_a_backward_that_closes_over_an_array_of_forward():
    def body(x):
        twice = x * 2
        return Through(lambda dy, x: dy * twice)(x)

    block, found = Counted(body), []
    with falls_back("not given to keep"):
        for value in (1, 2):
            x = variable([value], "float32")
            with autograd.record():
                (first,) = autograd.grad(block(x), [x], create_graph=True)
            first.backward()
            found.append((first.item(), x.grad.item()))
    assert found == [(2, 2), (4, 2)]


def test_asking_for_a_graph_leaves_no_mark_of_backward():
    log = []
    block = Counted(passing(lambda dy, x: log.append(dy) or dy))
    with pytest.raises(gluon.HybridizeError, match="a Function's backward changes"):
        recorded(block.graph, variable([1.0]))
    assert log == []


class Fork(autograd.Function):
    def forward(self, x):
        return x, x * 2

    def backward(self, first, second):
        return np.cos(first) + np.exp(second)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        (lambda x: (passing(lambda dy, x: np.full(1, 7))(x), x * 2), [7, 2]),
        (lambda x: Fork()(x), [numpy.cos(1) + 1, 1 + numpy.e]),
    ],
)
def test_a_backward_that_is_not_linear_from_one_of_two_results(body, wanted, hybridize):
    block = Counted(body, hybridize)
    assert [gradient(lambda x, at=at: block(x)[at]) for at in (0, 1)] == pytest.approx(wanted)


def test_a_backward_that_catches_everything():
    def rule(dy, x):
        with contextlib.suppress(BaseException):
            return dy * dy.item()
        return dy * 0

    block = Counted(lambda x: passing(rule)(x) * 3)
    assert [gradient(block), gradient(block)] == [9, 9]


class Keeping(autograd.Function):
    """Its gradient is `make(input)`, which forward has computed."""

    def __init__(self, make):
        self.make = make

    def forward(self, x):
        self.kept = self.make(x)
        return x * 2

    def backward(self, dy):
        return self.kept


@pytest.mark.parametrize(("make", "wanted"), [(np.square, 9), (np.ones_like, 1), (np.flip, 3), (lambda x: x, 3)])
def test_backward_may_give_an_array_of_forward_as_it_is(make, wanted):
    block = Counted(lambda x: Keeping(make)(x))
    assert [gradient(block), gradient(block), block.runs] == [wanted, wanted, 1]
