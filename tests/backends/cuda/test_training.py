"""Whole models on a GPU."""

import numpy
import pytest
from numpy.testing import assert_allclose

import glueball as mx
from emulated_gpu import memory
from glueball import autograd, gluon, np
from glueball.backends.cuda.program import GpuProgram
from glueball.gluon import nn

pytestmark = pytest.mark.gpu


def _training(device, loss, labels, hybridize=True, optimizer="adam"):
    """A function that takes a step of a CNN, which starts the same on every device."""
    mx.random.seed(0)
    net = nn.HybridSequential()
    net.add(nn.Conv2D(6, 3, padding=1, use_bias=False), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(2))
    net.add(nn.Conv2D(6, 3, groups=6), nn.AdaptiveAvgPool2D(2), nn.Dropout(0.25), nn.Dense(3))
    net.initialize(mx.init.Xavier())
    x = np.random.normal(size=(4, 2, 10, 10))
    net(x)
    net.reset_device(device)
    net.hybridize(hybridize)
    loss.hybridize(hybridize)
    x, labels = x.to_device(device), np.array(labels, device=device)
    trainer = gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.02})

    def step():
        with autograd.record():
            losses = loss(net(x), labels)
        losses.backward()
        trainer.set_learning_rate(trainer.learning_rate * 0.99)
        trainer.step(len(x))
        return losses

    return step


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_cnn_trains_as_on_the_cpu(hybridize):
    curves = []
    for device in (mx.cpu(), mx.gpu()):
        step = _training(device, gluon.loss.SoftmaxCrossEntropyLoss(), [0, 1, 2, 1], hybridize)
        curves.append([step().asnumpy() for _ in range(8)])
    assert_allclose(curves[1], curves[0], rtol=1e-3)
    assert curves[0][-1].sum() < curves[0][0].sum()


@pytest.mark.emulated
@pytest.mark.usefixtures("reusing_memory")
@pytest.mark.parametrize(
    ("loss", "labels"), [(gluon.loss.L2Loss, numpy.ones((4, 3))), (gluon.loss.SoftmaxCrossEntropyLoss, [0, 1, 2, 1])]
)
def test_a_steady_step_neither_allocates_nor_waits(loss, labels):
    step = _training(mx.gpu(), loss(), labels)
    for _ in range(8):
        step()
    memory.counts.clear()
    for _ in range(5):
        step()
    assert (memory.counts["mallocs"], memory.counts["waits"], memory.counts["to_host"]) == (0, 0, 0)


@pytest.mark.emulated
def test_a_composite_is_one_kernel_each_way(gpu, monkeypatch):
    class Swell(gluon.Composite):
        def forward(self, x):
            return 1 / (1 + np.exp(-x)) * np.exp(x)

    block, x, head = Swell(), np.linspace(-1, 1, 50), np.ones(50)
    x.attach_grad()
    run, launches = GpuProgram.run, []

    def counted(program, inputs, outputs):
        memory.counts.clear()
        run(program, inputs, outputs)
        launches.append((program._stages[0][0].name, memory.counts["launches"]))

    monkeypatch.setattr(GpuProgram, "run", counted)
    for _ in range(2):
        launches.clear()
        with autograd.record():
            y = block(x)
        y.backward(head)
    graphs = [each for each in launches if each[0] != "store"]  # which is autograd's copy into x.grad
    assert graphs == [("Swell", 1), ("Swell.backward", 1)]


@pytest.mark.emulated
def test_empty_cache_empties_the_pool_of_each_gpu():
    for number in range(2):
        np.empty(1000, device=mx.gpu(number))
    mx.empty_cache()
    memory.counts.clear()
    for number in range(2):
        np.empty(1000, device=mx.gpu(number))
    assert memory.counts["mallocs"] == 2
