"""Gradients are announced during backward, in stages, and are those that the whole plan gives."""

import numpy
import pytest
from numpy.testing import assert_array_equal

import glueball as mx
from glueball import amp, autograd, gluon, np, npx
from glueball.gluon import nn, rnn
from glueball.graph.runtime import stages
from glueball.nd.autograd import progress
from glueball.nd.core.tape import leaf_of


class Mixed(gluon.HybridBlock):
    """With a tied table, a shared layer, a checkpoint, a loop and a layout that is not C's."""

    def __init__(self):
        super().__init__()
        self.table, self.shared, self.lstm = nn.Embedding(7, 4), nn.Dense(4, "tanh", flatten=False), rnn.LSTM(4)
        self.checkpointed = autograd.checkpoint(nn.TransformerEncoderLayer(4, 2, 8, dropout=0))
        self.convolution, self.norm, self.step = nn.Conv1D(3, 3, padding=1), nn.BatchNorm(), nn.Dense(4, in_units=4)

    def forward(self, ids):
        x = self.shared(self.checkpointed(self.shared(self.table(ids))))
        x = self.lstm(x + npx.relu(self.norm(self.convolution(x))))
        x, _ = npx.foreach(lambda row, state: (self.step(row) + state, state + row), x, np.zeros_like(x[0]))
        return x @ self.table.weight.data().T


class Recorder:
    def __init__(self, leaves):
        self.leaves, self.heard = leaves, {}

    def begin_pass(self):
        return self.leaves

    def receive(self, leaf, gradient):
        assert not leaf.fresh
        self.heard[self.leaves[leaf]] = gradient.asnumpy()

    def end_pass(self, reached):
        assert set(reached) == set(self.leaves)


@pytest.mark.parametrize(("hybridized", "dtype"), [(False, "float32"), (True, "float32"), (True, "bfloat16")])
def test_announced_gradients_are_the_final_ones(hybridized, dtype, monkeypatch):
    monkeypatch.setattr(stages, "_FEWEST_BYTES", 1)
    monkeypatch.setattr(stages, "_MOST_STAGES", 100)
    net = amp.convert_hybrid_block(Mixed(), dtype)
    net.initialize(mx.init.Xavier())
    net(ids := np.array(numpy.random.default_rng(0).integers(7, size=(5, 3))))
    net.hybridize(hybridized, strict=True)
    trained = {name: x for name, x in net.collect_params().items() if x.grad_req != "null"}

    def gradients():
        for parameter in trained.values():
            leaf_of(parameter.data()).fresh = False
        with autograd.record():
            loss = np.sin(net(ids)).sum()
        loss.backward()
        return {name: parameter.grad().asnumpy() for name, parameter in trained.items()}

    wanted = gradients()
    progress.listen(recorder := Recorder({leaf_of(x.data()): name for name, x in trained.items()}))
    try:
        found = gradients()
    finally:
        progress.listeners.pop()
    assert recorder.heard.keys() == trained.keys() - {"table.weight"}
    order = [name.partition(".")[0] for name in recorder.heard]
    assert order.index("step") < order.index("lstm") < order.index("convolution") < order.index("checkpointed")
    for name, gradient in wanted.items():
        assert_array_equal(found[name], gradient, name)
        assert_array_equal(recorder.heard.get(name, gradient), gradient, name)
