"""cond, while_loop and foreach do what Python's if, while and for do, without leaving the graph."""

import contextlib
import functools

import pytest
from numpy.testing import assert_allclose

import glueball as mx
from glueball import autograd, gluon, np, npx
from glueball.gluon import nn
from helpers import Counted, falls_back, recorded, variable

both_modes = pytest.mark.parametrize("hybridize", [False, True])


def assert_same(body, plain, inputs, hybridize, is_retraced=False):
    """In values and in first and second derivatives, with one trace."""
    block = Counted(body, hybridize)
    for values in inputs:
        found = []
        for function in (block, plain):
            mx.random.seed(0)
            x = variable(values, "float64")
            with autograd.record():
                y = function(x)
                derivative = autograd.grad((y * y).sum(), x, create_graph=True)
            y.backward(retain_graph=True)
            found.append([y, x.grad.copy(), derivative, autograd.grad(derivative, x), np.random.uniform()])
        for actual, wanted in zip(*found, strict=True):
            assert_allclose(actual.asnumpy(), wanted.asnumpy(), rtol=1e-12, strict=True)
    assert block.runs == (1 if hybridize and not is_retraced else len(inputs))


def noisy(x):
    return x * np.random.uniform(size=x.shape)


BRANCHES = {
    "closures": (
        lambda x: npx.cond(x.sum() > 0, lambda: x * x, lambda: np.sin(x)) + x,
        lambda x: (x * x if x.sum() > 0 else np.sin(x)) + x,
    ),
    "inputs": (
        lambda x: sum(npx.cond(lambda a, b: a[0] > b[1], lambda a, b: (a, a * b), lambda a, b: (b, b), [x, x * 2])),
        lambda x: x + 2 * x * x if x[0] > 2 * x[1] else 4 * x,
    ),
    "draws": (
        lambda x: noisy(npx.cond(x[0] > 0, noisy, np.exp, x)),
        lambda x: noisy(noisy(x) if x[0] > 0 else np.exp(x)),
    ),
    "a constant branch": (
        lambda x: npx.cond(x[0] > 0, lambda: np.ones_like(x), lambda: x) * x,
        lambda x: x if x[0] > 0 else x * x,
    ),
    "other sizes": (
        lambda x: npx.cond(x[0] > 0, lambda: x[:1], lambda: x * x).mean(),
        lambda x: x[0] if x[0] > 0 else (x * x).mean(),
    ),
    "nested": (
        lambda x: npx.cond(x[0] > 0, lambda: npx.cond(x[1] > 0, lambda: x * x, lambda: x) * 3, lambda: -x),
        lambda x: (x * x if x[1] > 0 else x) * 3 if x[0] > 0 else -x,
    ),
}


@both_modes
@pytest.mark.parametrize("name", BRANCHES)
def test_cond(name, hybridize):
    assert_same(*BRANCHES[name], [[1, 2], [-1, -2], [3, -1], [-1, 0.5]], hybridize, name == "other sizes")


@both_modes
def test_only_the_branch_that_is_taken_runs(hybridize):
    def body(x, index):
        def look_up():
            x[0] += 1
            return x[index]

        return npx.cond(index < 2, look_up, lambda: x.sum())

    block, x = Counted(body, hybridize), np.array([10, 20])
    assert [block(x, np.array(index, "int64")).item() for index in (7, 0, 1, 9)] == [30, 11, 20, 32]


def halving(x):
    count, rows = 0, []
    while x.sum() > 1 and count < 4:
        rows.append(x * x)
        x, count = np.where(x[0] > 2, x / 3, x * x / 4), count + 1
    return np.stack([*rows, *[0 * x] * (4 - count), x])


def halving_in_graph(x):
    def step(y):
        return y * y, npx.cond(y[0] > 2, lambda: y / 3, lambda: y * y / 4)

    rows, last = npx.while_loop(lambda y: y.sum() > 1, step, x, max_iterations=4)
    return np.concatenate([rows, last[None]])


@both_modes
@pytest.mark.parametrize("first", [[0.1, 0.2], [5, 1]])
def test_while_loop(first, hybridize):
    assert_same(halving_in_graph, halving, [first, [1, 1], [900, 3], [0, 0.5]], hybridize)


@both_modes
def test_a_loop_without_a_limit_that_fills_an_array(hybridize):
    def body(x):
        squares = np.zeros_like(x)

        def step(i, total):
            squares[i] = x[i] * x[i]
            return [total], [i + 1, total + x[i]]

        (totals,), _ = npx.while_loop(lambda i, total: total < 4, step, [0, x[0] * 0])
        return squares + totals.sum()

    def plain(x):
        count = int((np.cumsum(x) < 4).sum()) + 1
        return x * x * (np.arange(4) < count) + np.cumsum(x)[: count - 1].sum()

    assert_same(body, plain, [[1, 2, 3, 4], [5, 1, 1, 1], [1, 1, 1, 1]], hybridize, is_retraced=True)


@both_modes
def test_foreach(hybridize):
    def body(x):
        outputs, (total, product) = npx.foreach(
            lambda row, s: (row[0] * s[0], [s[0] + row[0], s[1] * row[1]]), [x, x + 1], [0, 1]
        )
        return outputs + total * product

    assert_same(body, lambda x: x * (np.cumsum(x) - x) + x.sum() * (x + 1).prod(), [[1, 2, 3], [4, 5, 6]], hybridize)


@both_modes
def test_foreach_over_no_rows(hybridize):
    block = Counted(lambda x, state: npx.foreach(lambda row, s: (np.outer(row, s), s + 1), x, state), hybridize)
    outputs, state = block(np.ones((0, 2)), np.ones(3))
    assert (outputs.shape, state.tolist()) == ((0, 2, 3), [1, 1, 1])


class Repeater(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense, self.norm, self.gain = nn.Dense(2), nn.BatchNorm(), 2

    def forward(self, x, times):
        step = lambda i, y: (None, (i + 1, self.norm(self.dense(y)) * self.gain))  # noqa: E731
        return npx.while_loop(lambda i, y: i < times, step, (0, x))[1][1]


def test_layers_in_a_loop():
    def run(hybridize):
        mx.random.seed(0)
        net = Repeater()
        net.initialize()
        net.hybridize(hybridize, strict=True)
        for times, net.gain in ((2, 2), (3, 2), (1, 5)):
            y = recorded(net, np.random.uniform(size=(4, 2)), np.array(times))
            y.backward(np.arange(8).reshape(4, 2))
        return [x.asnumpy() for x in (y, net.dense.weight.grad(), net.norm.running_mean.data())]

    for actual, wanted in zip(run(True), run(False), strict=True):
        assert_allclose(actual, wanted, rtol=1e-5)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (lambda x: x * float(x), "Python reads"),
        (lambda x: x.astype("float64") * x, "different nestings, orders of keys, dtypes or ranks"),
        (lambda x: x[x < 0] * x, "a size that depends"),
    ],
)
def test_a_branch_that_cannot_be_traced(other, reason):
    block = Counted(lambda x: npx.cond(x > 0, np.negative, other, x))
    with falls_back(f"given to cond, .*{reason}"):
        assert [block(np.array([value])).item() for value in (2, -3)] == [-2, 9]


def test_a_branch_that_stores_state():
    log = []
    block = Counted(lambda x: npx.cond(x > 0, lambda: log.append(x.item()) or x, lambda: x))
    with falls_back("reads an array's value"):
        for value in (1, -2, 3):
            block(np.array(value))
    assert log == [1, 3]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: npx.cond(np.ones(2), list, list), ValueError, r"one element, not shape \(2,\)"),
        (lambda: npx.while_loop(bool, np.exp, np.ones(1)), TypeError, "must return a pair"),
        (
            lambda: npx.while_loop(bool, lambda x: (x, [x, x]), np.ones(1)),
            ValueError,
            "got 1 loop variables but returned 2",
        ),
        (lambda: npx.while_loop(bool, bool, np.ones(1), -1), ValueError, "cannot be negative"),
        (lambda: npx.foreach(max, [np.ones(2), np.ones(3)], []), ValueError, r"equally long.*\(2,\), \(3,\)"),
        (lambda: npx.foreach(lambda x, s: (np.ones(s), s + 1), np.ones(2), 1), ValueError, "iteration 1 gives"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_a_branch_that_is_not_taken_stores_nothing():
    log = []
    block = Counted(lambda x: npx.cond(x.sum() > 0, lambda: x * 2, lambda: log.append(x * 3) or x))
    assert [block(np.array(value)).item() for value in (1, 2, -1, 3)] == [2, 4, -1, 6]
    assert [x.item() for x in log] == [-3]


def test_a_loop_that_changes_a_local_of_forward():
    def body(x):
        count = 0

        def halve(y):
            nonlocal count
            count += 1
            return None, y / 2

        return npx.while_loop(lambda y: y > 1, halve, x)[1] + count

    block = Counted(body)
    assert [block(np.array(value)).item() for value in (4, 8, 1, 2)] == [3, 4, 1, 2]


def test_a_cache_that_only_the_other_branch_fills():
    ramp = functools.cache(lambda: np.arange(2) + 1)
    block = Counted(lambda x: npx.cond(x.sum() > 0, lambda: x * 2, lambda: x * ramp()))
    assert [block(np.full(2, value)).tolist() for value in (1, -1, -2)] == [[2, 2], [-1, -2], [-2, -4]]


def test_a_loop_that_never_runs_stores_nothing():
    log = []
    outputs, _ = npx.foreach(lambda row, states: (log.append(row) or row * 2, states), np.ones((0, 3)), [])
    assert (outputs.shape, log) == ((0, 3), [])


def test_a_branch_that_catches_everything():
    def other(x):
        with contextlib.suppress(BaseException):
            return x * x.item()
        return x * 0

    block = Counted(lambda x: npx.cond(x > 0, np.negative, other, x))
    with falls_back("reads an array's value"):
        assert [block(np.array(value)).item() for value in (1, -3)] == [-1, 9]


def in_two_orders(x):
    return npx.cond(x > 0, lambda: {"a": x, "b": x * 2}, lambda: {"b": x * 3, "a": x * 4})["a"]


def reordered_in_a_loop(x):
    def step(state):
        return None, [{"count": state["count"] + 1, "y": state["y"] / 2}]

    return npx.while_loop(lambda state: state["y"] > 1, step, [{"y": x, "count": x * 0}])[1][0]["count"]


def with_a_number_of_two_types(x):
    y, factor = npx.cond(x > 0, lambda: (x, 1), lambda: (x, 1.0))
    return y * isinstance(factor, int)


def changing_its_argument(x):
    def double(items):
        items[0] = items[0] * 2
        return items[0]

    items = [x]
    return npx.cond(x > 0, double, lambda items: items[0], [items]) + items[0]


def filling_a_local_once(x):
    memo = {}

    def squared():
        if not memo:
            memo["square"] = x * x
        return memo["square"]

    return npx.cond(x > 0, squared, lambda: x)


@pytest.mark.parametrize("inputs", [(4, -1, 8), (-1, 4, 8)])
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (in_two_orders, "different nestings, orders of keys"),
        (reordered_in_a_loop, "change their nesting, order of keys"),
        (with_a_number_of_two_types, "different nestings"),
    ],
)
def test_functions_that_one_trace_cannot_stand_for(body, reason, inputs):
    block = Counted(body)
    with falls_back(reason):
        assert [block(np.array(x)).item() for x in inputs] == [body(np.array(x)).item() for x in inputs]


@pytest.mark.parametrize("inputs", [(4, -1, 8), (-1, 4, 8)])
@pytest.mark.parametrize("body", [changing_its_argument, filling_a_local_once])
def test_functions_that_store_state_are_traced_again(body, inputs):
    block = Counted(body)
    assert [block(np.array(x)).item() for x in inputs] == [body(np.array(x)).item() for x in inputs]


def test_outputs_are_stacked_by_key():
    def body(row, is_first):
        return {"a": row, "b": -row} if is_first else {"b": -row, "a": row}, False

    stacked, _ = npx.foreach(body, np.array([1, 2]), True)
    assert {key: x.tolist() for key, x in stacked.items()} == {"a": [1, 2], "b": [-1, -2]}
