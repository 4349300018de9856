"""A hybridized block replays a cached graph where it can, and always means what `forward` means."""

import collections
import copy
import gc
import operator
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, np
from glueball.gluon import nn
from glueball.graph.runtime.cache import GRAPHS_KEPT
from helpers import Counted, falls_back, recorded, variable


def network(*layers, hybridize=True):
    net = nn.HybridSequential()
    net.add(*layers)
    net.initialize()
    net.hybridize(hybridize)
    return net


both_ways = pytest.mark.parametrize("hybridize", [False, True])


def test_replay_does_not_run_forward():
    block = Counted(lambda x: x * 2)
    assert [block(np.array(n)).item() for n in range(3)] == [0, 2, 4]
    assert block.runs == 1
    block.hybridize(False)
    assert [block(np.array(n)).item() for n in range(3)] == [0, 2, 4]
    assert block.runs == 4


def test_graphs_are_kept_by_dtype_layout_and_device():
    block = Counted(lambda x: x.sum() / x.shape[0])
    inputs = [np.ones(2), np.ones(6), np.ones(2, "float64"), np.ones(4)[::2], np.ones(2, device=mx.cpu(1))]
    for x in inputs * 2:
        y = block(x)
        assert (y.item(), y.dtype, y.device) == (1, x.dtype, x.device)
    assert block.runs == len(inputs) - 1  # the first two share a trace


def test_graphs_are_kept_by_mode():
    block = Counted(lambda x: x + 2 * autograd.is_recording() + autograd.is_training())
    for _ in range(2):
        for wanted, scope in enumerate(
            [autograd.pause(), autograd.train_mode(), autograd.record(False), autograd.record()]
        ):
            with scope:
                assert block(np.zeros(1)).item() == wanted
    assert block.runs == 4


def test_graphs_are_kept_by_python_arguments():
    block, x = Counted(lambda x, k: x * k), np.ones(1, "int32")
    numbers = [1, 1.0, True, 0.0, -0.0, float("nan")]
    for k in numbers * 2:
        assert repr(block(x, k=k)) == repr(x * k)
    assert block.runs == len(numbers)


Pair = collections.namedtuple("Pair", "first second")


def test_arguments_and_results_may_be_nested():
    block = Counted(lambda pair, scale: {"sum": [pair.first + pair.second[0] * scale["by"], None], 1: Pair("a", 2.5)})
    for n in range(2):
        assert block(Pair(np.array(n), [np.array(2)]), {"by": 3}) == {"sum": [n + 6, None], 1: Pair("a", 2.5)}
    assert block.runs == 1


def test_passing_one_array_twice_or_a_parameter_does_not_tie_the_graph_to_it():
    weight = np.array(3)
    block = Counted(lambda a, b: a * 10 + b + weight)
    pairs = [(weight, weight), (np.array(1), np.array(2)), (weight, np.array(2))]
    assert [block(*pair).item() for pair in pairs] == [36, 15, 35]


def test_the_cache_is_bounded_and_says_what_keeps_changing():
    block, count = Counted(lambda x: sum(x[i] for i in range(len(x)))), GRAPHS_KEPT + 5
    with pytest.warns(UserWarning, match=r"a size that .*test_hybridize.py:\d+ relies on keeps changing") as caught:
        assert [block(np.ones(n)).item() for n in range(1, count)] == list(range(1, count))
    assert (len(caught), len(block.__glueball_graphs__.entries)) == (1, GRAPHS_KEPT)


def test_a_changed_attribute_of_a_child_is_seen():
    child = Counted(lambda x: x * child.k)
    net = network(child)
    for child.k in (2, 5, 5):
        assert net(np.ones(1)).item() == child.k
    assert child.runs == 2


def test_new_layers_and_parameters_are_seen():
    def dense(value):
        layer = nn.Dense(1, in_units=1, use_bias=False)
        layer.initialize(mx.init.Constant(value))
        return layer

    block, x = Counted(lambda x: block.layer(x)), np.ones((1, 1))
    block.layer = dense(1)
    assert block(x).item() == 1
    block.layer = dense(2)
    assert block(x).item() == 2
    block.layer.weight = dense(3).weight
    assert block(x).item() == 3
    block.initialize(mx.init.Constant(4), force_reinit=True)
    assert block(x).item() == 4
    block.layer.weight.set_data([[5]])
    assert block(x).item() == 5
    block.load_dict({"layer.weight": np.array([[6]])})
    assert block(x).item() == 6


def test_a_parameter_can_be_frozen_and_thawed():
    net, x = network(nn.Dense(1)), variable([[2]])
    for grad_req in ("null", "write", "null", "add"):
        net[0].weight.grad_req = grad_req
        recorded(net, x).backward()
        assert x.grad.item() == net[0].weight.data().item()
        assert grad_req == "null" or net[0].weight.grad().item() == 2


def test_a_captured_array_is_an_input():
    captured = variable([2])
    block = Counted(lambda x: x * captured)
    for value in (2, 5):
        captured[...] = value
        y = recorded(block, np.array([3]))
        y.backward()
        assert (y.item(), captured.grad.item()) == (3 * value, 3)
    assert block.runs == 1


def paused_copy(x):
    with autograd.pause():
        return x.copy()


@pytest.mark.parametrize("cut", [paused_copy, np.ndarray.detach])
def test_the_tape_can_be_cut(cut):
    x = variable([3])
    recorded(Counted(lambda x: x * cut(x)), x).backward()
    assert x.grad.item() == 3


def test_inputs_and_captured_arrays_can_be_returned():
    x, weight = variable([1]), variable([2])
    block = Counted(lambda x: (x, weight))
    for _ in range(2):
        results = recorded(block, x)
        assert (results[0] is x, results[1] is weight) == (True, True)
    autograd.backward(results)
    assert (x.grad.item(), weight.grad.item()) == (1, 1)


def test_outputs_alias_as_they_do_imperatively():
    block = Counted(lambda x: (h := x + 1, h, h[1:], x[:1], h.copy(), np.zeros(1)))
    for _ in range(2):
        x = np.zeros(2)
        h, same, tail, head, separate, constant = block(x)
        tail += 1
        head += 5
        constant += 1
        assert same is h
        assert (h.tolist(), x.tolist(), separate.tolist(), constant.item()) == ([1, 2], [5, 0], [1, 1], 1)


def test_each_call_keeps_its_own_outputs_and_saved_values():
    block, inputs = Counted(lambda x: (x * x).sum() * x), [variable([1]), variable([2])]
    outputs = [recorded(block, x) for x in inputs]
    autograd.backward(outputs)
    assert ([y.item() for y in outputs], [x.grad.item() for x in inputs]) == ([1, 8], [3, 12])


@both_ways
def test_backward_from_some_outputs(hybridize):
    a, b = variable([0]), variable([1])
    b.grad[...] = 7
    doubled, _, _ = recorded(Counted(lambda a, b: (a * 2, np.log(a) * b, a > 0), hybridize), a, b)
    doubled.backward()
    assert (a.grad.item(), b.grad.item()) == (2, 7)


@both_ways
def test_independent_outputs_each_have_a_backward_pass(hybridize):
    x = variable([3])
    first, second, after_second = recorded(Counted(lambda x: (x * x, h := x * 5, h + 1), hybridize), x)
    first.backward()
    assert x.grad.item() == 6
    second.backward()
    assert x.grad.item() == 5
    for spent in (first, after_second):
        with pytest.raises(RuntimeError, match="retain_graph"):
            spent.backward()


def test_retain_graph():
    x = variable([3])
    y = recorded(Counted(lambda x: np.square(x + 1)), x)
    for cotangent in (1, 2):
        y.backward([cotangent], retain_graph=True)
        assert x.grad.item() == 8 * cotangent


def test_running_statistics_are_updated_once_for_each_call():
    net = network(nn.BatchNorm())
    for wanted in (1, 1.9):
        recorded(net, np.array([[9], [11]]))
        assert net[0].running_mean.data().item() == pytest.approx(wanted)


def test_seeded_draws_are_the_same_from_the_first_call_on():
    def outputs(hybridize):
        mx.random.seed(1)
        noise = Counted(lambda x: (np.random.uniform(), x + np.random.normal(size=x.shape))[1])
        net = network(nn.Dropout(0.5), nn.Dense(8), noise, nn.Dense(8), nn.Dropout(0.5), hybridize=hybridize)
        return [recorded(net, np.ones((4, 8))).asnumpy() for _ in range(3)]

    hybridized = outputs(True)
    assert_allclose(hybridized, outputs(False), atol=1e-6)
    assert (hybridized[0] != hybridized[1]).any()


def scale_tail(x, k):
    x[1:] *= k
    return x.sum()


def test_a_write_into_an_input_happens_once_for_each_call():
    block, x = Counted(scale_tail), np.ones(4)
    assert [block(x[::2], 2).item() for _ in range(3)] == [3, 5, 9]
    assert (x.tolist(), block.runs) == ([1, 1, 8, 1], 1)


def test_a_recorded_write_into_an_input():
    block, x, k = Counted(scale_tail), variable([1, 2, 3]), variable(4)
    for _ in range(2):
        with autograd.record():
            h = x * 1
            block(h[1:], k)
        h.backward()
        assert (h.tolist(), x.grad.tolist(), k.grad.item()) == ([1, 2, 12], [1, 1, 4], 3)
    assert block.runs == 1


@pytest.mark.filterwarnings("ignore:.*runs imperatively")
@pytest.mark.parametrize("traced_before", [False, True])
def test_a_recorded_write_into_a_view_made_under_pause(traced_before):
    block, x = Counted(lambda view: view.__setitem__(0, 5)), variable([1, 2, 3])
    with autograd.record():
        if traced_before:
            block(np.zeros(2))
        h = x * 1
        with autograd.pause():
            view = h[1:]
        block(view)
    h.backward()
    assert (h.tolist(), x.grad.tolist()) == ([1, 5, 3], [1, 0, 1])


@pytest.mark.filterwarnings("ignore:.*runs imperatively")
@pytest.mark.parametrize("traced_before", [False, True])
def test_inputs_that_overlap_with_a_written_one(traced_before):
    block, x = Counted(lambda a, b: a.__iadd__(1) * b), np.arange(3)
    if traced_before:
        block(np.zeros(2), np.zeros(2))
    assert block(x[:2], x[1:]).tolist() == [2, 4]


@both_ways
@pytest.mark.parametrize(("body", "wanted"), [(lambda h: np.square(h + 1), 5), (lambda h: (h + 1) * (h - 4), 0)])
def test_a_residual_sum_in_place(hybridize, body, wanted):
    x = variable([1])
    with autograd.record():
        h = x * 1
        h += Counted(body, hybridize)(h)
    h.backward()
    assert x.grad.item() == wanted


@both_ways
def test_overwriting_an_input_that_backward_reads_is_an_error(hybridize):
    x = variable([3])
    y = recorded(Counted(np.square, hybridize), x)
    x[...] = 10
    with pytest.raises(RuntimeError, match=r"overwritten by an assignment at .*test_hybridize"):
        y.backward()


@both_ways
def test_an_input_may_be_overwritten_once_it_has_been_copied(hybridize):
    x, k = np.array([3]), variable([1])
    y = recorded(Counted(lambda x, k: x.copyto(np.zeros(1)) * k, hybridize), x, k)
    x[...] = 10
    y.backward()
    assert k.grad.item() == 3


def test_reading_a_value_falls_back_once_and_keeps_the_children_hybridized():
    child = Counted(lambda x: x + 0)
    block = Counted(lambda x: child(x * 2 if x.sum() > 0 else x * 3))
    with falls_back(r"reads an array's value \(at .*test_hybridize.py:\d+") as caught:
        assert [block(np.array([n])).item() for n in (1, -1, 1)] == [2, -3, 2]
    assert ([warning.filename for warning in caught], block.runs, child.runs) == ([__file__], 3, 1)


def test_a_fallback_keeps_the_writes_and_the_tape_from_before_it():
    def body(h):
        h *= 2
        return h * h.item(), h

    x = variable([3])
    with autograd.record(), falls_back("reads"):
        h = x * 1
        y, same = Counted(body)(h)
    autograd.backward([y, h])
    assert same is h
    assert (h.item(), y.item(), x.grad.item()) == (6, 36, 14)


def test_stored_state_is_stored_on_every_call():
    block = Counted(lambda x: setattr(block, "last", x * 2))
    assert [(block(np.array(n)), block.last.item())[1] for n in range(3)] == [0, 2, 4]


def test_a_list_argument_that_is_changed():
    block, x, log = Counted(lambda x, log: log.extend([x, x * 2])), np.array(1), [np.array(0)]
    first = log[0]
    block(x, log)
    assert (log[0] is first, log[1] is x, log[2].item()) == (True, True, 2)


def test_opaque_arguments_and_results():
    assert Counted(lambda x, part: x[: len(part)])(np.arange(3), {"a"}).tolist() == [0]
    assert Counted(lambda x: collections.deque([x * 2]))(np.array(1))[0].item() == 2


def test_gradients_inside_forward():
    def body(x):
        x.attach_grad()
        recorded(np.square, x).backward()
        return x.grad

    x = np.array([3])
    with falls_back("attach_grad"):
        assert Counted(body)(x).item() == x.grad.item() == 6
    with falls_back("reads a gradient"):
        assert Counted(lambda x: x.grad * 2)(x).item() == 12


def test_a_written_detached_array_still_shares_its_memory():
    def body(x, k):
        detached = x.detach()
        detached += k
        return detached

    x, k = np.zeros(1), variable([1])
    with falls_back("detached"):
        y = recorded(Counted(body), x, k)
    y.backward()
    x += 1
    assert (y.item(), k.grad.item()) == (2, 1)


def test_a_backward_pass_that_would_fail_only_fails_when_it_runs():
    with falls_back("backward pass would fail"):
        y = recorded(Counted(lambda x: operator.iadd(np.exp(x), 1)), variable([0]))
    assert y.item() == 2
    with pytest.raises(RuntimeError, match=r"overwritten by \+="):
        y.backward()


def test_an_error_keeps_earlier_writes_and_leaves_the_block_usable():
    block, x = Counted(lambda a, b: a.__iadd__(1) + b), np.zeros(2)
    with pytest.raises(ValueError, match="broadcast"):
        block(x, np.ones(3))
    assert block(x, np.ones(2)).tolist() == [3, 3]


def test_four_threads_make_the_first_call_together():
    net, barrier = network(nn.Dense(64, activation="tanh"), nn.Dense(3)), threading.Barrier(4)
    inputs = [np.random.normal(size=(32, 16)) for _ in range(4)]

    def call(x):
        barrier.wait()
        return [net(x).asnumpy() for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(call, inputs))
    assert_array_equal(results, [[net(x).asnumpy()] * 20 for x in inputs])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda block: pickle.loads(pickle.dumps(block))])
def test_a_clone_is_equal_and_independent(clone):
    net, x = network(nn.Dense(2)), np.ones((1, 3))
    wanted = recorded(net, x).tolist()
    other = clone(net)
    net[0].weight.set_data(np.zeros((2, 3)))
    y = recorded(other, x)
    y.backward()
    assert y.tolist() == wanted
    assert (other[0].bias.grad().tolist(), net[0].bias.grad().tolist()) == ([1, 1], [0, 0])


def test_nothing_holds_on_to_the_first_call():
    net, x = network(nn.Dense(2, activation="tanh")), variable([[1, 2]])
    gc.disable()
    try:
        y = recorded(net, x)
        y.backward()
        first, second, third = x._storage, x.grad._storage, y._storage
        del x, y
        alone = object()
        counts = [sys.getrefcount(first), sys.getrefcount(second), sys.getrefcount(third)]
        fewest = sys.getrefcount(alone)  # which depends on the version of Python
    finally:
        gc.enable()
    assert counts == [fewest] * 3
