"""Each pass by itself: fusion, dead code, recomputation and scratch planning."""

import collections
import itertools
import random
from collections import Counter

import pytest
from numpy.testing import assert_array_equal

from glueball import autograd, np, npx
from glueball.backends.buffer_planning import plan_scratch
from glueball.graph.ir.graph import Fused
from glueball.graph.passes.folding import MOST_FOLDED_BYTES, with_constants_folded
from glueball.graph.passes.fusion import MOST_NODES, fuse
from glueball.graph.passes.simplify import (
    without_common_subexpressions,
    without_dead_code,
)
from glueball.graph.runtime.cache import GraphCache
from glueball.pyx import kernels
from glueball.pyx.sizes import example

Lifetime = collections.namedtuple("Lifetime", "nbytes first_step last_step")


def compiled(function, *inputs):
    """The executable of one call, and what it returned."""
    cache = GraphCache("function", "function")
    result = cache.call(function, inputs, {})
    ((entry,),) = cache.entries.values()
    return entry.executable, result


def compiled_for_training(function, *inputs):
    for x in inputs:
        x.attach_grad()
    with autograd.record():
        executable, result = compiled(function, *inputs)
    result.backward()
    (backward,) = executable.backward._plans.values()
    return executable, backward.plan


def groups(executable):
    steps = fuse(without_dead_code(executable.graph))
    return [[node.call.op.name for node in step.nodes] for step in steps if isinstance(step, Fused)]


def chain(x):
    return np.exp(x) * (1 / (1 + np.exp(-x)))


def test_a_chain_is_one_kernel_forward_and_backward():
    executable, backward = compiled_for_training(chain, np.ones(5000))
    for plan in (executable.plan, backward):
        assert (len(plan.program.kernels), plan.program.scratch_bytes) == (1, 0)


def test_a_reduction_divides_a_group():
    executable, _ = compiled(lambda x: (h := np.exp(-x)) / h.sum() + 1, np.ones(4))
    assert groups(executable) == [["negative", "exp"], ["divide", "add"]]


def test_a_smaller_operand_is_not_computed_for_every_element():
    executable, _ = compiled(lambda x, row: x * np.exp(row), np.ones((3, 4)), np.ones(4))
    assert groups(executable) == [["exp"], ["multiply"]]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_long_groups_with_many_operands_are_divided(dtype):
    def select(x, *others):
        for condition, other in zip(others[::2], others[1::2], strict=True):
            x = np.where(condition, x, other)
        return x

    inputs = [np.random.randint(0, 40, (300,)).astype(dtype) for _ in range(4 * MOST_NODES + 1)]
    executable, result = compiled(select, *inputs)
    assert list(map(len, groups(executable))) == [MOST_NODES] * 2
    assert_array_equal(result.asnumpy(), select(*inputs).asnumpy())


def test_dead_code_is_dropped():
    executable, _ = compiled(lambda x: (np.exp(x @ x).sum(), -x)[1], np.ones((2, 2)))
    assert [node.call.op.name for node in without_dead_code(executable.graph).nodes] == ["negative"]
    assert len(executable.plan.program.kernels) == 1


def test_a_chain_is_recomputed_from_its_input():
    executable, _ = compiled_for_training(chain, np.ones(100))
    assert list(executable.backward.residuals.saved) == list(executable.graph.inputs)


def test_a_value_is_saved_if_its_operands_would_take_more_memory():
    executable, _ = compiled_for_training(lambda x: np.sin(x.sum(0) + x.sum(1)), np.ones((9, 9)))
    assert [example(value.shape) for value in executable.backward.residuals.saved] == [(9,)]
    assert "add" not in [node.call.op.name for node in executable.backward.residuals.recomputed]


def test_live_buffers_never_overlap():
    for seed in range(200):
        rng = random.Random(seed)
        spans = [sorted(rng.choices(range(15), k=2)) for _ in range(rng.randint(0, 25))]
        lifetimes = [Lifetime(rng.choice([0, 1, 64, rng.randrange(3000)]), *span) for span in spans]
        offsets, size = plan_scratch(lifetimes)
        placed = list(zip(offsets, lifetimes, strict=True))
        assert all(offset % 64 == 0 and 0 <= offset <= size - x.nbytes for offset, x in placed)
        for (a_offset, a), (b_offset, b) in itertools.combinations(placed, 2):
            if a.first_step <= b.last_step and b.first_step <= a.last_step:
                assert a_offset + a.nbytes <= b_offset or b_offset + b.nbytes <= a_offset


def test_scratch_does_not_grow_with_depth():
    def scratch(depth):
        def power(x):
            for _ in range(depth):
                x = np.tanh(x @ x)
            return x

        return compiled(power, np.ones((64, 64)))[0].plan.program.scratch_bytes

    assert 0 < scratch(20) == scratch(5)


def test_idle_views_do_not_cut_a_group():
    def function(x):
        return np.exp((x + 1).detach()[...].reshape(x.shape)) * 2

    assert len(compiled(function, np.ones((3, 3)))[0].plan.program.kernels) == 1
    assert len(compiled(lambda x: (x + 1).T * 2, np.ones((3, 3)))[0].plan.program.kernels) > 1


def test_an_update_of_inputs_is_one_kernel_in_place():
    def update(weight, velocity, gradient):
        velocity[...] = 0.5 * velocity - gradient
        weight += velocity

    weight, velocity = np.ones(1000), np.full(1000, 4)
    program = compiled(update, weight, velocity, np.ones(1000))[0].plan.program
    assert (len(program.kernels), program.scratch_bytes) == (1, 0)
    assert_array_equal(weight.asnumpy(), 2)
    assert_array_equal(velocity.asnumpy(), 1)


def test_a_result_takes_the_place_of_an_operand_that_dies():
    x = np.full((40, 40), 0.5)
    assert compiled(lambda x: (x @ x) * 2, x)[0].plan.program.scratch_bytes == 0

    def still_needed(x):
        product = x @ x
        return (product * 2) @ product

    assert_array_equal(compiled(still_needed, x)[1].asnumpy(), 8000)


def test_an_input_is_not_overwritten_in_place_in_another_order():
    def update(x, y):
        x.swapaxes(0, 1)[...] = y.swapaxes(0, 1) + x

    x, y = np.random.normal(size=(2, 14, 14, 14)).asnumpy()
    written = np.array(x)
    compiled(update, written, np.array(y))
    update(x, y)
    assert_array_equal(written.asnumpy(), x)


def traced(function, *inputs):
    return without_dead_code(compiled(function, *inputs)[0].graph)


def names(graph):
    return [node.name for node in graph.nodes if node.inputs]


def test_constants_are_folded():
    graph = traced(lambda x: x * np.exp(np.arange(3) * 0).T + np.zeros((2, 3)), np.ones(3))
    folded = with_constants_folded(graph)
    assert names(folded) == ["transpose", "multiply", "fill", "add"]
    assert folded.nodes[0].call.attrs.values().tolist() == [1, 1, 1]


def test_draws_and_large_values_are_not_folded():
    graph = traced(lambda x: (np.exp(np.zeros(MOST_FOLDED_BYTES)), np.random.uniform(size=2)), np.ones(1))
    assert {"exp", "draw"} <= set(names(with_constants_folded(graph)))


def test_an_error_among_constants_is_raised_on_every_call():
    cache = GraphCache("function", "function")
    for _ in range(2):
        with pytest.raises(IndexError, match="index 5"):
            cache.call(lambda x: x + np.arange(2)[[5]], (np.ones(1),), {})


def test_common_subexpressions_are_computed_once():
    def body(x):
        return (
            np.exp(x + 1) * np.exp(x + 1),
            x + 1.5,
            x.sum(0) - x.sum(1),
            x * 0.0 + x * -0.0,
            npx.dropout(x, mode="always") - npx.dropout(x, mode="always"),
        )

    counts = Counter(names(without_common_subexpressions(traced(body, np.ones((2, 2))))))
    assert counts == {"add": 3, "exp": 1, "multiply": 3, "sum": 2, "subtract": 2, "dropout": 2}


@pytest.mark.parametrize("reduction", [np.sum, np.mean, np.max, np.prod])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((300_001,), None), ((20_000, 5), 1), ((20_000, 5), 0), ((70, 2500), 0), ((6, 700, 30), 1), ((9, 8, 7), (0, 2))],
)
def test_a_trailing_reduction_stores_no_operand_and_keeps_its_bits(reduction, shape, axis, instruction_set):
    def body(x, w):
        kept = np.tanh(x[..., ::-1] * w)
        return reduction(kept * 1e-3 + 1, axis), kept

    x, w = np.random.normal(size=shape, dtype="float64"), np.random.normal(size=shape[-1])
    executable, results = compiled(body, x, w)
    for actual, wanted in zip(results, body(x, w), strict=True):
        assert_array_equal(actual.asnumpy(), wanted.asnumpy(), strict=True)
    assert isinstance(executable.plan.program.kernels[0], kernels.TilesReduction)


def test_a_reduction_in_backward_is_fused_too():
    backward = compiled_for_training(lambda x, w: np.tanh(x * w), np.ones((500, 40)), np.ones(40))[1]
    assert isinstance(backward.program.kernels[0], kernels.TilesReduction)
    assert backward.program.scratch_bytes < 500 * 40
