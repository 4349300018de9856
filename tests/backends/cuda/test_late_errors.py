"""Bad ids and labels in training, which a GPU reports at the next wait."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from numpy.testing import assert_array_equal

import glueball as mx
from glueball import autograd, gluon, np, npx
from glueball.gluon import nn

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu", "reusing_memory")]

GOOD = [0, 1, 2, 1]


class Tagger(gluon.HybridBlock):
    def __init__(self, hybridize=True, grad_req="write", sparse=False):
        super().__init__()
        self.table, self.dense = nn.Embedding(3, 4, sparse_grad=sparse), nn.Dense(3, in_units=4)
        self.initialize()
        self.setattr("grad_req", grad_req)
        self.hybridize(hybridize)

    def forward(self, ids):
        return self.dense(self.table(ids))  # the line of the ids

    def back(self, ids, labels):
        with autograd.record():
            losses = gluon.loss.SoftmaxCrossEntropyLoss()(self(np.array(ids)), np.array(labels))  # that of the labels
        losses.backward()
        return losses

    def values(self):
        return numpy.concatenate([each.data().asnumpy().ravel() for each in self.collect_params().values()])


def _line(comment):
    lines, first = inspect.getsourcelines(Tagger)
    return next(f"test_late_errors.py:{first + at}" for at, line in enumerate(lines) if comment in line)


BAD = {
    "id": (([0, 7, 2, -5], GOOD), f"id 7 at position 1 .*{_line('of the ids')}"),
    "label": ((GOOD, [0, 1, 3, 9]), f"label 3 at position 2 .*{_line('of the labels')}"),
}


@pytest.mark.parametrize(("batch", "message"), BAD.values(), ids=BAD)
@pytest.mark.parametrize("good_steps", [0, 8])
def test_the_error_names_its_line_and_no_weight_changes(hybridize, batch, message, good_steps):
    net = Tagger(hybridize)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9, "wd": 0.1})

    def steps(*batches):
        for each in batches:
            net.back(*each)
            trainer.step(4)

    steps(*[(GOOD, GOOD)] * good_steps)
    before = net.values()
    steps(batch, (GOOD, GOOD), ([-1] * 4, [-1] * 4))
    unrelated = np.arange(3) + 1
    with pytest.raises(IndexError, match=message):
        npx.waitall()
    assert_array_equal(net.values(), before)
    assert unrelated.tolist() == [1, 2, 3]
    steps((GOOD, GOOD))
    assert numpy.isfinite(net.values()).all()
    assert (net.values() != before).any()


def _by_hand(net):
    for parameter in net.collect_params().values():
        parameter.data()[...] -= parameter.grad() + 1


class OwnRule(mx.optimizer.Optimizer):
    def step(self, indices, weights, grads, states):
        for weight, grad in zip(weights, grads, strict=True):
            weight -= grad + 1


@pytest.mark.parametrize(
    ("sparse", "update"),
    [
        (False, _by_hand),
        (False, lambda net: gluon.Trainer(net.collect_params(), OwnRule()).step(1)),
        (True, lambda net: gluon.Trainer(net.collect_params(), "sgd", {"lazy_update": True}).step(1)),
    ],
    ids=["by hand", "own optimizer", "lazy"],
)
def test_other_updates_change_nothing_either(sparse, update):
    net = Tagger(sparse=sparse)
    before = net.values()
    with pytest.raises(IndexError, match="label 3"):  # noqa: PT012
        net.back(*BAD["label"][0])
        update(net)
        npx.waitall()
    assert_array_equal(net.values(), before)


def test_a_bad_batch_adds_nothing_to_gradients():
    net = Tagger(grad_req="add")
    net.back(GOOD, GOOD)
    before = [each.grad().asnumpy() for each in net.collect_params().values()]
    with pytest.raises(IndexError, match="id 7"):
        net.back(*BAD["id"][0]).wait_to_read()
    for parameter, gradient in zip(net.collect_params().values(), before, strict=True):
        assert_array_equal(parameter.grad().asnumpy(), gradient)


WAYS_OUT = {
    "asnumpy": lambda x: x.asnumpy(),
    "item": lambda x: x[0, 0].item(),
    "print": str,
    "pinned": lambda x: x.to_device(mx.cpu_pinned()),
    "dlpack": lambda x: x.__dlpack__(stream=-1),
    "array interface": lambda x: x.__cuda_array_interface__,
}


@pytest.mark.parametrize("read", WAYS_OUT.values(), ids=WAYS_OUT)
def test_no_value_leaves_the_gpu_before_the_error(read):
    scores = Tagger()(np.array([0, 3]))
    with pytest.raises(IndexError, match="id 3"):
        read(scores)


@pytest.mark.emulated
def test_nor_does_one_reach_another_gpu():
    scores = Tagger()(np.array([0, 3]))
    with pytest.raises(IndexError, match="id 3"):
        scores.to_device(mx.gpu(1))


def test_outside_graphs_and_training_the_call_itself_raises():
    with pytest.raises(IndexError, match="id 3"):
        Tagger(hybridize=False)(np.array([0, 3]))


def test_a_thread_gets_its_own_error_and_cannot_swallow_the_main_one():
    net, bad = Tagger(), np.array([0, 3])
    net(np.array([0, 1])).wait_to_read()
    with ThreadPoolExecutor(1) as pool:
        assert "id 3" in str(pool.submit(net, bad).exception())
        npx.waitall()
        scores = net(bad)
        assert "id 3" in str(pool.submit(scores.asnumpy).exception())
    with pytest.raises(IndexError, match="id 3"):
        scores.asnumpy()


def test_a_bad_first_batch_leaves_no_parameter_without_its_first_values(chain):
    net = chain(nn.Embedding(3, 4), nn.BatchNorm(), nn.Dense(2, weight_initializer="ones"))
    net.initialize()
    with pytest.raises(IndexError, match="id 7"), autograd.record():
        net(np.array([0, 7])).wait_to_read()
    net(np.array([0, 1]))
    for parameter in (net[1].gamma, net[1].running_var, net[2].weight):
        assert_array_equal(parameter.data().asnumpy(), 1)


def test_a_forward_pass_still_fills_its_new_arrays_but_no_older_one():
    net, older = Tagger(), np.zeros(2)
    with autograd.record():
        net(np.array(GOOD))
        between = np.zeros(2)
        net(np.array([0, 7]))
        identity, table = np.eye(2), np.empty(4)
        table[::2], table[1::2], older[...], between[...] = 1, 2, 3, 4
    with pytest.raises(IndexError, match="id 7"):
        npx.waitall()
    assert (identity.tolist(), table.tolist()) == ([[1, 0], [0, 1]], [1, 2, 1, 2])
    assert older.tolist() == between.tolist() == [0, 0]


def test_tracing_a_branch_does_not_swallow_the_error():
    class Branching(gluon.HybridBlock):
        def forward(self, x, flag):
            return npx.cond(flag, lambda: x * 2, lambda: x)

    block, x, flag = Branching(), np.ones(2), np.array(True)
    block.hybridize(strict=True)
    Tagger()(np.array([0, 3]))
    with pytest.raises(IndexError, match="id 3"):
        block(x, flag)
    assert block(x, flag).tolist() == [2, 2]
