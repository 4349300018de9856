"""Accumulating, freezing, sharing, casting and hooks in a training loop."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import autograd, cpu, init, np, random
from glueball.blocks.parameter import Constant
from glueball.gluon import HybridBlock, Trainer, nn

X = numpy.random.default_rng(0).normal(size=(6, 3)).astype("float32")


@pytest.fixture
def make_net(chain, hybridize):
    def make():
        random.seed(1)
        net = chain(nn.Dense(3, "tanh", in_units=3), nn.Dense(3, in_units=3))
        net.initialize(init.Uniform(0.5))
        net.hybridize(hybridize, strict=True)
        return net

    return make


def backward(net, x):
    with autograd.record():
        losses = (net(np.array(x, x.dtype)) - 1) ** 2
    losses.backward()


def values(net):
    return numpy.concatenate([parameter.data().asnumpy().ravel() for parameter in net.collect_params().values()])


def test_accumulated_parts_train_like_the_whole_batch(make_net):
    def trained(parts):
        net = make_net()
        net.setattr("grad_req", "add")
        trainer = Trainer(net.collect_params(), "nag")
        for _ in range(3):
            for part in numpy.split(X, parts):
                backward(net, part)
            trainer.step(6)
            net.zero_grad()
        return values(net)

    assert_allclose(trained(3), trained(1), 1e-5, 1e-6)


def test_a_frozen_layer_escapes_momentum_and_decay_until_it_thaws(make_net):
    net, moved = make_net(), []
    trainer = Trainer(net.collect_params(), "adamw", {"wd": 0.1})
    for grad_req in ("write", "null", "write"):
        net[0].setattr("grad_req", grad_req)
        before = list(map(values, net))
        backward(net, X)
        trainer.step(6)
        moved.append([(values(layer) != old).mean() for layer, old in zip(net, before, strict=True)])
    assert moved == [[1, 1], [0, 1], [1, 1]]


def test_a_misspelt_attribute_freezes_nothing_silently(make_net):
    with pytest.raises(AttributeError, match="no 'requires_grad'; use grad_req"):
        make_net().setattr("requires_grad", False)


def test_a_weight_shared_on_two_devices_is_summed_once(make_net):
    def trained(devices):
        net = make_net()
        net[1].share_parameters(net[0].collect_params())
        net.reset_device(devices)
        with autograd.record():
            outputs = [net(np.array(X, device=device)) for device in devices]
        autograd.backward(outputs)
        Trainer(net.collect_params(), "sgd").step(len(devices))
        return values(net)

    assert_array_equal(trained([cpu(0), cpu(1)]), trained([cpu(0)]))


def test_a_trainer_goes_on_after_a_cast(make_net):
    net = make_net()
    trainer = Trainer(net.collect_params(), "adam", {"learning_rate": 0.25, "epsilon": 0})
    for dtype in ("float32", "float64"):
        net.cast(dtype)
        before = values(net)
        backward(net, X.astype(dtype))
        trainer.step(6)
        assert_allclose(abs(values(net) - before), 0.25, 100 * numpy.finfo(dtype).eps)  # as a first step does


def test_a_constant_is_saved_and_moved_but_neither_trained_nor_rounded(hybridize, tmp_path):
    class Shuffle(HybridBlock):
        def __init__(self):
            super().__init__()
            self.order, self.factor = Constant(numpy.array([2049, 0])), Constant([2.0])

        def forward(self, x):
            return x[self.order.data()] * self.factor.data()

    net = Shuffle()
    net.initialize(init.Zero(), cpu(1))
    net.setattr("grad_req", "write")
    net.cast("float16")
    net.hybridize(hybridize, strict=True)
    result = net((np.arange(2050, dtype="int64", device=cpu(1)) % 10).astype("float16"))
    assert (result.tolist(), result.dtype, net.factor.grad_req) == ([18, 0], "float16", "null")
    net.save_parameters(tmp_path / "net.npz")
    with numpy.load(tmp_path / "net.npz") as saved:
        assert saved["order"].tolist() == [2049, 0]


def test_apply_visits_children_first(chain):
    first, second, seen = nn.Dense(1), nn.Dense(1), []
    net = chain(inner := chain(first), second)
    assert net.apply(seen.append) is net
    assert seen == [first, inner, second, net]


def test_hooks_see_each_devices_call_until_they_are_detached(make_net):
    net, seen = make_net(), []
    net.reset_device([cpu(0), cpu(1)])
    with (
        net.register_forward_pre_hook(lambda block, args: seen.append(args[0].device)),
        net.register_forward_hook(lambda block, args, result: seen.append(result)),
    ):
        results = [net(np.array(X, device=cpu(at))) for at in (0, 1)]
    net(np.array(X))
    assert list(map(id, seen)) == list(map(id, [cpu(0), results[0], cpu(1), results[1]]))
