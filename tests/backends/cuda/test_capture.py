"""Plans that are replayed as CUDA graphs."""

import contextlib
import logging

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from emulated_gpu import memory
from emulated_gpu import runtime as emulated
from glueball import autograd, gluon, np, npx
from glueball.backends.cuda import capture, fallback
from glueball.backends.cuda.libraries import cublaslt
from glueball.gluon import nn

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu", "reusing_memory")]


class Counting(gluon.HybridBlock):
    """Its state shows whether a call has run once, and only once."""

    def __init__(self):
        super().__init__()
        self.calls = gluon.Parameter(shape=3, init="zeros", grad_req="null")
        self.initialize()
        self.hybridize(strict=True)

    def forward(self, x):
        self.calls.data()[...] += 1
        return (x * self.calls.data()).sum(0) + (x * x).max(0), x.sum(1)


def _assert_counts(calls=24):
    block = Counting()
    for call in range(1, calls + 1):
        host = numpy.arange(6.0).reshape(2, 3) - call
        first, second = block(np.array(host, "float32"))
        assert_array_equal(first.asnumpy(), (host * call).sum(0) + (host * host).max(0))
        assert_array_equal(second.asnumpy(), host.sum(1))


@pytest.fixture
def launched(monkeypatch):
    """A list that grows with each launch of a graph."""
    graphs, launch = [], capture._Graph.launch
    monkeypatch.setattr(capture._Graph, "launch", lambda self, gpu: (graphs.append(self), launch(self, gpu))[1])
    monkeypatch.setattr(fallback, "noted", {})
    return graphs


def test_a_graph_does_the_work_once_on_each_call_s_values(launched):
    _assert_counts()
    assert len(launched) >= 6
    assert not fallback.noted


def test_results_that_are_kept_are_not_overwritten():
    block, x = Counting(), np.ones((1, 3))
    results = [block(x)[0] for _ in range(20)]
    assert [result[0].item() for result in results] == list(range(2, 22))


def test_graphs_outlive_the_arena_that_they_were_made_for():
    block, x = Counting(), np.ones((1, 3))
    for call in range(1, 30):
        if call % 10 == 0:
            mx.empty_cache()
            neighbour = np.zeros(128)
        assert block(x)[0].tolist() == [call + 1] * 3
    assert not neighbour.any()


def _losses(calls):
    mx.random.seed(0)
    net = nn.HybridSequential()
    net.add(nn.Dense(8), nn.BatchNorm(), nn.Dropout(0.5), nn.Dense(3))
    net.initialize()
    x, labels, loss = np.random.normal(size=(4, 5)), np.array([0, 1, 2, 1]), gluon.loss.SoftmaxCrossEntropyLoss()
    net.hybridize()
    trainer, losses = gluon.Trainer(net.collect_params(), "adam"), []
    for step in range(calls):
        with autograd.record():
            total = loss(net(x), labels).sum()
        total.backward()
        trainer.set_learning_rate(0.1 / (1 + step))
        trainer.step(4)
        losses.append(total.item())
    return losses


def test_training_has_the_same_bits_with_graphs(launched, monkeypatch):
    """Dropout's masks and the learning rate change at every step."""
    with_graphs = _losses(24)
    assert len(launched) >= 7
    monkeypatch.setattr(capture.Replays, "is_worth_capturing", lambda self, key: False)
    assert _losses(24) == with_graphs


def test_a_loop_of_fixed_length_is_captured(launched):
    class Halving(gluon.HybridBlock):
        def forward(self, rows, total):
            return npx.foreach(lambda row, total: (total, total / 2 + row), rows, total)[1] * rows.sum(0).max()

    block = Halving()
    block.hybridize(strict=True)
    for call in range(16):
        assert_allclose(block(np.full((40, 2), float(call)), np.zeros(2)).asnumpy(), 80 * call * call, 1e-6)
    assert launched


@pytest.mark.emulated
@pytest.mark.parametrize("fault", ["drops a kernel", "cannot be made"])
def test_a_faulty_graph_is_logged_once_and_not_used(fault, launched, monkeypatch, caplog):
    def make(self, work):
        if fault == "cannot be made":
            raise emulated.CUDARuntimeError(901)
        self._work, self._device = work[:-1], memory.current_device()

    monkeypatch.setattr(emulated.Graph, "__init__", make)
    with caplog.at_level(logging.WARNING):
        _assert_counts()
        _assert_counts()
    assert len(launched) == (2 if fault == "drops a kernel" else 0)
    assert [record.getMessage().split(",")[0] for record in caplog.records] == ["Doing without a CUDA graph"]


def test_imperative_operators_of_many_launches_become_graphs(launched):
    rng, nets = numpy.random.default_rng(0), {}
    for device in (mx.cpu(), mx.gpu()):
        nets[device] = net = nn.Sequential()
        net.add(nn.Embedding(9, 4), gluon.rnn.GRU(4))
        net.initialize(mx.init.Constant(0.1), device)
    for _ in range(6):
        ids = rng.integers(9, size=(6, 90))
        for device, net in nets.items():
            with autograd.record():
                loss = net(np.array(ids, device=device)).sum()
            loss.backward()
        on_cpu, on_gpu = (net[0].weight.grad().asnumpy() for net in nets.values())
        assert_allclose(on_gpu, on_cpu, rtol=1e-5)
    assert len(set(map(id, launched))) >= (3 if cublaslt.library() else 1)  # CuPy's cuBLAS cannot be captured
    assert not fallback.noted


def test_a_bad_index_during_the_first_comparison_does_not_rule_out_graphs(launched):
    class Picking(gluon.HybridBlock):
        def forward(self, x, total, ids):
            total += x.sum(0)
            return (x * total).sum(1)[ids] * x.max()

    block, x, total, ids = Picking(), np.ones((2, 3)), np.zeros(3), np.array([0, 1])
    block.hybridize(strict=True)
    for call in range(8):
        ids[0] = 7 if call == 1 else 0
        with pytest.raises(IndexError) if call == 1 else contextlib.nullcontext():
            block(x, total, ids).wait_to_read()
    assert len(launched) >= 4
    assert not fallback.noted
