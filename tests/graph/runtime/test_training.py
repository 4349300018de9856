"""Whole models, hybridized against imperative."""

import pytest
from numpy.testing import assert_array_equal

import glueball as mx
from glueball import autograd, gluon, np
from glueball.gluon import nn
from helpers import Counter


def trained(hybridize, layout):
    mx.random.seed(0)
    net = nn.HybridSequential()
    for channels in (19, 40):
        net.add(nn.Conv2D(channels, 3, padding=1, layout=layout), nn.BatchNorm(axis=layout.index("C")))
        net.add(nn.Activation("relu"), nn.MaxPool2D(layout=layout))
    net.add(nn.Dropout(0.2), nn.Dense(5))
    net.initialize()
    net.hybridize(hybridize)
    # In float64, a different order of addition shows at once.
    for parameter in net.collect_params().values():
        parameter.__glueball_dtype__ = np.dtype("float64")
        if parameter.__glueball_array__ is not None:
            parameter.initialize(force_reinit=True)
    trainer = gluon.Trainer(net.collect_params(), "adam")
    for _ in range(2):
        images = np.random.normal(size=[{"N": 9, "C": 2, "H": 21, "W": 18}[axis] for axis in layout], dtype="float64")
        with autograd.record():
            losses = gluon.loss.SoftmaxCrossEntropyLoss()(net(images), np.random.randint(5, size=9))
        losses.backward()
        trainer.step(9)
    return {name: parameter.data().asnumpy() for name, parameter in net.collect_params().items()}


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_cnn_trains_to_the_same_bits(instruction_set, layout):
    imperative, hybridized = trained(False, layout), trained(True, layout)
    for name, values in imperative.items():
        assert_array_equal(hybridized[name], values, err_msg=name)


def test_a_layer_made_inside_forward_is_no_reason_to_fall_back():
    class Inline(gluon.HybridBlock):
        def forward(self, x):
            calls.add()
            return nn.Activation("relu")(x)

    calls, block = Counter(), Inline()
    block.hybridize()
    assert [block(np.array([value])).item() for value in (-1, 2)] == [0, 2]
    assert calls.count == 1
