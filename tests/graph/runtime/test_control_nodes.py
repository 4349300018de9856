"""A hybridized cond, while_loop or foreach is one node, with the values, gradients and draws of imperative mode."""

import _thread
import random
import threading

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, gluon, np, npx
from glueball.gluon import nn
from helpers import Counted, falls_back, seeds, variable

pytestmark = pytest.mark.usefixtures("device")


def random_function(rng, depth):
    """Of two vectors and a matrix with rows like those, from nested loops and branches that close over them."""
    kinds = ["mix", "mix", "first", "constant", "detached", "dropout", "write", "root"]
    kind = rng.choice(["cond", "while", "foreach"] if depth else kinds)
    if not depth:
        scale = rng.uniform(0.3, 1)

        def write(a, b, rows):
            result = a * scale
            result[1:] = b[:-1] * rows[0, 1:]
            return result

        return {
            "mix": lambda a, b, rows: np.sin(a * b + scale) + rows.mean(0) / len(rows),
            "first": lambda a, b, rows: a,
            "constant": lambda a, b, rows: np.ones_like(a) * scale,
            "detached": lambda a, b, rows: np.tanh(a.detach() * b),
            "dropout": lambda a, b, rows: npx.dropout(np.cos(a), 0.3) * b,
            "write": write,
            "root": lambda a, b, rows: np.sqrt(a * a + 1) * np.random.uniform(size=()),
        }[kind]
    f, g = (random_function(rng, rng.randrange(depth)) for _ in range(2))
    limit, is_stacked = rng.choice([0, 2, 5]), rng.random() < 0.5

    def branch(a, b, rows):
        return npx.cond(a[0] > b[1], lambda: f(a, b, rows), lambda: g(b * 2, a, rows))

    def loop(a, b, rows):
        def step(i, x, y):
            return g(x, b, rows) if is_stacked else None, (i + 1, f(y, x, rows), x)

        limited = limit if is_stacked else None
        stack, (_, x, _) = npx.while_loop(lambda i, x, y: i < abs(rows[0, 0]) * 3, step, (0, a, b), limited)
        return x + stack.sum(0) if is_stacked else x

    def scan(a, b, rows):
        stack, state = npx.foreach(lambda row, x: (g(row, x, rows), f(x, row * b, rows)), rows, a)
        return stack.mean(0) + state if is_stacked else state

    return {"cond": branch, "while": loop, "foreach": scan}[kind]


def derivatives(function, inputs, output):
    """Everything that a call lets one see. A variable that backward does not reach keeps the 7 in its gradient."""
    mx.random.seed(1)
    arrays = [variable(x, "float64") for x in inputs]
    for x in arrays:
        x.grad[...] = 7
    with autograd.record():
        results = function(*arrays)
        loss = (results[output] ** 2).sum() + arrays[0].sum()
    loss.backward(retain_graph=True)
    first = [x.grad.copy() for x in arrays]
    with autograd.record():
        curvature = (autograd.grad(loss, arrays[0], create_graph=True) * arrays[0]).sum()
    return [*results, *first, autograd.grad(curvature, arrays[0]), np.random.uniform()]


def check_random_nesting(seed):
    rng, values = random.Random(seed), numpy.random.default_rng(seed)
    f, g = random_function(rng, 2), random_function(rng, 1)

    def function(a, b, rows):
        return f(a, b, rows), g(b, a, rows) * np.random.uniform(size=())

    block = Counted(function)
    for call, (length, width) in enumerate([(3, 4), (2, 3), (5, 5), (4, 3)]):
        inputs = [values.normal(size=shape) for shape in (width, width, (length, width))]
        found = [derivatives(each, inputs, call % 2) for each in (block, function)]
        for actual, wanted in zip(*found, strict=True):
            assert_allclose(actual.asnumpy(), wanted.asnumpy(), rtol=1e-9, atol=1e-12)
    assert block.runs == 1


def test_random_nestings_at_many_sizes():
    for seed in seeds(0, 12, on_gpu=1):
        check_random_nesting(seed)


class Decoder(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.table, self.cell, self.head = nn.Embedding(9, 4, sparse_grad=True), gluon.rnn.GRUCell(5), nn.Dense(3)

    def forward(self, tokens):
        def step(ids, state):
            output, state = self.cell(self.table(ids), state)
            return self.head(output), state

        return npx.foreach(step, tokens, [np.zeros((tokens.shape[1], 5))])[0]


def test_one_trace_of_a_model_serves_all_lengths():
    def run(hybridize):
        mx.random.seed(0)
        net, found = Decoder(), []
        net.initialize()
        net.hybridize(hybridize, strict=True)
        for length, batch in ((3, 2), (1, 2), (8, 3), (2, 5)):
            with autograd.record():
                logits = net(np.arange(length * batch, dtype="int64").reshape(length, batch) % 7)
                loss = (logits * logits).sum()
            loss.backward()
            *dense, table = (p.grad() for p in reversed(net.collect_params().values()))
            found += [x.asnumpy() for x in (logits, *dense, table.todense())]
        return net, found

    (net, found), (_, expected) = run(True), run(False)
    for actual, wanted in zip(found, expected, strict=True):
        assert_allclose(actual, wanted, rtol=1e-4, atol=1e-8)
    assert net.explain().count("graph for") == 1
    assert "foreach at" in net.explain()
    assert "4 plans" in net.explain()


def test_states_that_start_as_numbers_still_give_a_loop():
    block = Counted(lambda x: npx.foreach(lambda row, total: (total + row, total + row), x, 0)[0])
    for length in (4, 2, 7):
        assert_array_equal(block(np.arange(length)).asnumpy(), numpy.arange(length).cumsum())
    assert block.runs == 1


def test_a_body_that_writes_outside_is_unrolled():
    def function(x):
        total = np.zeros(())

        def add(row, states):
            total[...] += row
            return total, states

        return npx.foreach(add, x, [])[0]

    block = Counted(function)
    assert [block(np.arange(length)).tolist() for length in (4, 3)] == [[0, 1, 3, 6], [0, 1, 3]]
    assert "is unrolled, because it writes into an array from outside" in block.explain()


def test_a_loop_may_write_into_its_variables():
    def fill(i, squares):
        squares[i] = i * i
        i += 1
        return None, (i, squares)

    block = Counted(lambda x, n: npx.while_loop(lambda i, _: i < n, fill, (np.array(0, "int64"), x))[1][1])
    x = np.full(4, -1)
    assert [block(x, np.array(n)).tolist() for n in (3, 0)] == [[0, 1, 4, -1], [-1] * 4]
    assert (block.runs, x.tolist()) == (1, [-1] * 4)


UNUSED_ROOTS = {
    "a branch": lambda x, root: npx.cond(x[0] > 0, lambda: root * x, lambda: x),
    "no iteration": lambda x, root: npx.while_loop(lambda y: y[0] > 0, lambda y: (None, y - root), x)[1],
    "the last state": lambda x, root: npx.foreach(lambda row, s: (row, np.sqrt(s * row)), x, root[0])[0],
    "another output": lambda x, root: npx.cond(x[0] < 0, lambda: (x, root), lambda: (root, x))[0],
}


@pytest.mark.parametrize("name", UNUSED_ROOTS)
@pytest.mark.parametrize("is_inside", [False, True])
def test_what_was_not_used_puts_no_nan_into_gradients(name, is_inside):
    function = UNUSED_ROOTS[name]
    block = Counted((lambda x: function(x, np.sqrt(x))) if is_inside else function)
    x = variable([-1, 0])
    with autograd.record():
        y = block(x) if is_inside else block(x, np.sqrt(x))
    y.backward()
    assert x.grad.tolist() == [1, 1]


def test_an_output_without_a_gradient_puts_no_nan_into_the_others():
    block = Counted(lambda x: npx.foreach(lambda row, states: ((row * 2, np.sqrt(row)), states), x, [])[0])
    x = variable([-1, 0])
    with autograd.record():
        doubled, _ = block(x)
    doubled.backward()
    assert x.grad.tolist() == [2, 2]


def test_an_output_without_a_gradient_does_not_stand_in_for_a_branch():
    def function(x):
        root = np.sqrt(x)
        return npx.cond(x[0] > 0, lambda: root, lambda: x), root * 2

    x = variable([-1, 0])
    with autograd.record():
        chosen, _ = Counted(function)(x)
    chosen.backward()
    assert x.grad.tolist() == [1, 1]


def test_a_weight_that_an_iteration_leaves_without_a_gradient():
    def function(x, weight):
        return (npx.foreach(lambda row, s: (s, np.sqrt(np.log(row) @ weight + s)), x, x[0] * 0)[0],)

    inputs = [[[[2, 3]], [[4, 5]], [[0, 1]]], [[1, 2], [3, 4]]]
    for actual, wanted in zip(derivatives(Counted(function), inputs, 0), derivatives(function, inputs, 0), strict=True):
        assert_allclose(actual.asnumpy(), wanted.asnumpy(), rtol=1e-12, equal_nan=False)


def test_outputs_without_a_limit():
    def function(x):
        def step(y):
            return npx.dropout(y * x, 0.5), y / 2

        rows, last = npx.while_loop(lambda y: y.max() > 1, step, x)
        return rows.sum(0) * np.random.uniform(size=()) + last, rows

    block = Counted(function)
    for values in ([9, 2, 3], [0.5, 0, 1], [2, 300, 1]):
        for actual, wanted in zip(derivatives(block, [values], 0), derivatives(function, [values], 0), strict=True):
            assert_allclose(actual.asnumpy(), wanted.asnumpy(), rtol=1e-12, strict=True)
    assert block.runs == 1


def test_exact_gradients_have_the_bits_of_imperative_mode():
    block = Counted(lambda x, w: npx.foreach(lambda row, s: (None, np.sin(s @ w) @ w + row), x, x[0])[1] @ w)
    block.hybridize(exact=True, check=True)  # which raises at any difference
    x, weight = (variable(numpy.random.default_rng(0).normal(size=shape)) for shape in ((9, 3, 4), (4, 4)))
    with autograd.record():
        recorded = block(x, weight)
    assert_array_equal(recorded.asnumpy(), block(x, weight).asnumpy())


def test_parameters_of_a_branch_that_is_not_taken_get_no_gradient():
    first, second = variable([2]), variable([3])
    block = Counted(lambda x: npx.cond(x > 0, lambda: np.where(first > 0, x * first, 0), lambda: x * second))
    found = []
    for value in (5, -4, 6):
        with autograd.record():
            y = block(np.array([value]))
        y.backward()
        found.append((first.grad.item(), second.grad.item()))
    assert (found, block.runs) == ([(5, 0), (5, -4), (6, -4)], 1)


def test_an_operand_may_be_overwritten_before_backward():
    x, offset = variable([1, 2]), np.ones(())
    block = Counted(lambda x, offset: npx.foreach(lambda row, s: ((row + offset) ** 2, s), x, [])[0])
    with autograd.record():
        y = block(x, offset)
    offset += 5
    y.backward()
    assert x.grad.tolist() == [4, 6]


def test_an_error_comes_from_the_iteration_that_makes_it():
    def function(x, limit):
        return npx.while_loop(lambda i: x[i] > 0, lambda i: (x[i], i + 1), np.array(0, "int64"), limit)[0]

    block = Counted(function)
    assert block(np.ones(3), 3).tolist() == [1, 1, 1]
    assert block(np.array([1, 0, 1]), 4).tolist() == [1, 0, 0, 0]
    with pytest.raises(IndexError, match=r"index 3 .*test_control_nodes\.py"):
        block(np.ones(3), 4)


def test_a_body_without_a_gradient_fails_only_if_backward_reaches_it():
    def spoiled(x):
        y = x * 2
        with autograd.pause():
            y += 1
        return y

    block, x = Counted(lambda x: npx.cond(x[0] > 0, np.square, spoiled, x)), variable([1, 2])
    with falls_back("not recorded"), autograd.record():
        y, z = block(x), block(-x)
    y.backward()
    assert x.grad.tolist() == [2, 4]
    with pytest.raises(RuntimeError, match="not recorded"):
        z.backward()


def test_a_trace_that_falls_back_after_a_loop():
    def function(x):
        y = npx.foreach(lambda row, s: (npx.dropout(row * s, 0.5), s * row), x, x[0])[0]
        return y * np.random.uniform() * x[0, 0].item(), y

    inputs = [numpy.arange(1.0, 7).reshape(3, 2)]
    with falls_back("reads an array's value"):
        found = derivatives(Counted(function), inputs, 0)
    for actual, wanted in zip(found, derivatives(function, inputs, 0), strict=True):
        assert_allclose(actual.asnumpy(), wanted.asnumpy(), rtol=1e-12)


def test_a_loop_after_a_size_that_depends_on_values():
    def function(x):
        mean = x[x > 0].mean()
        return npx.foreach(lambda row, s: (npx.dropout(row * s, 0.5), s * row), x, mean)

    block = Counted(function)
    for values in ([1, -2, 3], [2, 4, -1]):
        for actual, wanted in zip(derivatives(block, [values], 0), derivatives(function, [values], 0), strict=True):
            assert_allclose(actual.asnumpy(), wanted.asnumpy(), rtol=1e-12)
    assert block.runs == 1


def test_grad_fn_of_a_loop_inside_a_graph():
    product = autograd.grad_fn(lambda x: npx.foreach(lambda row, s: (None, s * row), x, x[0] * 0 + 1)[1])
    block = Counted(lambda x: (product(x),))
    assert block(np.array([2, 3, 4]))[0].tolist() == [12, 8, 6]
    for actual, wanted in zip(*(derivatives(f, [[2, 3, 4]], 0) for f in (block, block.function)), strict=True):
        assert_allclose(actual.asnumpy(), wanted.asnumpy(), rtol=1e-12)


@pytest.mark.parametrize("options", [{"check": True}, {"exact": True}, {"checkpoint": True}])
def test_draws_in_checked_exact_and_recomputed_graphs(options):
    def function(x):
        y = npx.cond(x[0] > 0, lambda: npx.dropout(x * x, 0.5), lambda: np.sin(x))
        return (npx.dropout(y, 0.5) * x,)

    block = autograd.checkpoint(function) if "checkpoint" in options else Counted(function)
    block.hybridize(**({} if "checkpoint" in options else options))
    for sign in (1, -1, 1):
        inputs = [sign * numpy.arange(1.0, 9)]
        for actual, wanted in zip(derivatives(block, inputs, 0), derivatives(function, inputs, 0), strict=True):
            assert_allclose(actual.asnumpy(), wanted.asnumpy(), rtol=1e-12)


def test_draws_in_a_loader_are_those_of_imperative_mode():
    def load(hybridize):
        mx.random.seed(0)
        block = Counted(lambda x: npx.cond(x > 1, lambda: np.random.uniform(size=()), lambda: x), hybridize)
        data = gluon.data.SimpleDataset(range(4)).transform(lambda x: block(np.array(x)))
        return [x.tolist() for x in gluon.data.DataLoader(data, 2, num_workers=1, thread_pool=True)]

    assert load(True) == load(False)


def test_threads_that_run_one_loop_draw_different_numbers():
    block = Counted(lambda x: npx.foreach(lambda row, s: (npx.dropout(row, 0.5, mode="always"), s), x, [])[0])
    x, masks = np.ones((2000 if npx.current_device().device_type == "cpu" else 3, 64)), []
    block(x)

    def draw():
        for result in [block(x) for _ in range(5)]:
            masks.extend(map(bytes, result.asnumpy()))

    threads = [threading.Thread(target=draw) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(masks)) == 15 * len(x)


def test_ctrl_c_ends_an_endless_loop():
    def function(x):
        return npx.cond(x > 0, lambda: npx.while_loop(lambda y: y > 0, lambda y: (None, y * x), x)[1], lambda: x)

    block = Counted(function)
    assert block(np.array(-1)).item() == -1
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        block(np.array(1))
    assert block(np.array(0.5)).item() == 0


def test_saved_graphs_show_the_bodies(tmp_path):
    block = Counted(lambda x: npx.foreach(lambda row, s: (np.tanh(row * s), s), x, x[0])[0])
    block.hybridize(save_graphs=tmp_path)
    with autograd.record():
        y = block(variable([1, 2]))
    y.backward()
    assert all("  body(" in path.read_text() for path in tmp_path.iterdir())
    assert "fused[multiply, tanh]" in next(tmp_path.glob("*forward*fusion.txt")).read_text()


def test_listings_and_drawings_show_the_bodies():
    def function(x, weight):
        def step(row, total):
            return None, npx.cond(row > 0, lambda: np.tanh(total * weight), lambda: total)

        return npx.foreach(step, x, weight)[1]

    with autograd.record():
        graph = Counted(function).graph(variable([1, 2]), variable(3))
    (loop,) = graph.nodes
    (body,) = loop.bodies
    then, otherwise = body.nodes[-1].bodies
    assert (loop.name, body.nodes[-1].name, otherwise.nodes) == ("loop", "if", [])
    assert [(node.name, node.inputs[1]) for node in then.nodes] == [("fused(multiply, tanh)", "x1")]
    assert "loop_gradient" in [node.name for node in graph.backward.nodes]
    assert "\n        then(" in str(graph)
    assert graph.to_dot().count("subgraph cluster") == 3
