import copy

import numpy
import pytest
from numpy.testing import assert_allclose

from glueball import autograd, init, np, optimizer
from glueball.gluon import Parameter, Trainer, data, loss, nn
from helpers import Counter


def one(name="weight", **settings):
    parameter = Parameter(name, shape=1, **settings)
    parameter.initialize("ones")
    return parameter


def set_gradients(value, *parameters):
    with autograd.record():
        total = sum(parameter.data() * value for parameter in parameters)
    total.backward()


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_rules_in_double_precision(name):
    parameter = one(dtype="float64", lr_mult=2, wd_mult=3)
    settings = {"learning_rate": 0.01, "wd": 0.1, "clip_gradient": 0.6, "rescale_grad": 0.5}
    trainer = Trainer([parameter], name, settings | ({"momentum": 0.8} if name == "sgd" else {}))
    weight, mean, variance = 1, 0, 0
    for count, given in enumerate([1, -9, 2, 7], 1):
        set_gradients(given, parameter)
        trainer.step(4)
        gradient = numpy.clip(given / 8, -0.6, 0.6) + 0.3 * weight
        if name == "sgd":
            mean = 0.8 * mean - 0.02 * gradient
            weight += mean
        else:
            mean, variance = 0.9 * mean + 0.1 * gradient, 0.999 * variance + 0.001 * gradient**2
            weight -= 0.02 * (1 - 0.999**count) ** 0.5 / (1 - 0.9**count) * mean / (variance**0.5 + 1e-8)
        assert_allclose(parameter.data().item(), weight, rtol=1e-13)
        assert parameter.grad().item() == given


def test_adam_in_half_precision_survives_small_gradients():
    parameter = one(dtype="float16")
    set_gradients(1e-3, parameter)
    Trainer([parameter], "adam", {"learning_rate": 0.25}).step(1)
    assert parameter.data().item() == 0.75


def test_stale_gradient_stops_the_whole_step():
    used, unused, frozen = one(), one(), one(grad_req="null")
    trainer = Trainer({"used": used, "unused": unused, "frozen": frozen}, "sgd", {"learning_rate": 0.5, "wd": 1})
    set_gradients(2, used)
    with pytest.raises(UserWarning, match="reached 'unused' since"):
        trainer.step(1)
    assert used.data().item() == 1
    trainer.step(1, ignore_stale_grad=True)
    trainer.step(1, ignore_stale_grad=True)
    assert [p.data().item() for p in (used, unused, frozen)] == [-0.5, 1, 1]
    with pytest.raises(UserWarning, match="'used', 'unused'"):
        trainer.step(1)


def test_layer_that_forward_skips_is_stale(hybridize):
    class Skipping(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.used, self.skipped = (nn.Dense(1, use_bias=False, in_units=1) for _ in range(2))

        def forward(self, x):
            self.skipped(x)
            return self.used(x)

    net = Skipping()
    net.initialize()
    net.hybridize(hybridize)
    with autograd.record():
        y = net(np.ones((1, 1)))
    y.backward()
    with pytest.raises(UserWarning, match=r"reached 'skipped\.weight' since"):
        Trainer(net.collect_params(), "sgd").step(1)


def test_new_rate_and_batch_size_need_no_new_trace():
    traces = Counter()

    class Watched(optimizer.SGD):
        def __glueball_rule__(self, *args):
            traces.add()
            return super().__glueball_rule__(*args)

    parameter = one()
    trainer = Trainer([parameter], Watched())
    for rate, batch_size in ((1, 1), (0.5, 2), (0.25, 4)):
        trainer.set_learning_rate(rate)
        set_gradients(1, parameter)
        trainer.step(batch_size)
    assert (parameter.data().item(), trainer.learning_rate, traces.count) == (-0.3125, 0.25, 1)


def test_scheduler_decides_the_rate():
    parameter = one()
    trainer = Trainer([parameter], "sgd", {"lr_scheduler": lambda count: 2.0**-count})
    for _ in range(2):
        set_gradients(1, parameter)
        trainer.step(1)
    assert parameter.data().item() == 0.25
    with pytest.raises(ValueError, match="lr_scheduler"):
        trainer.set_learning_rate(1)


def test_custom_optimizer():
    @optimizer.register
    class Summing(optimizer.Optimizer):
        def create_state(self, index, weight):
            return np.zeros_like(weight)

        def step(self, indices, weights, grads, states):
            for index, weight, grad, state in zip(indices, weights, grads, states, strict=True):
                self._update_count(index)
                state += grad * self.rescale_grad
                weight[:] -= self._get_lr(index) * state

    parameter = one(lr_mult=2)
    trainer = Trainer([parameter], "summing", {"learning_rate": 0.25})
    for _ in range(2):
        set_gradients(4, parameter)
        trainer.step(2)
    assert (parameter.data().item(), trainer.optimizer.num_update) == (-2, 2)


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_trainers_that_share_an_optimizer_do_not_disturb_each_other(name):
    def train(optimizers):
        parameters, trainers = [one(lr_mult=3), one()], []
        for parameter, rule in zip(parameters, optimizers, strict=True):
            trainers.append(Trainer([parameter], rule))
            set_gradients(1, parameter)
            trainers[-1].step(8)
        for parameter, trainer in zip(parameters, trainers, strict=True):
            set_gradients(2, parameter)
            trainer.step(8)
        return [parameter.data().item() for parameter in parameters]

    assert train([optimizer.create(name)] * 2) == train([name, name])


def test_adam_starts_afresh_on_a_reinitialised_parameter():
    parameter, results = one(), []
    trainer = Trainer([parameter], "adam")
    for _ in range(2):
        parameter.initialize("ones", force_reinit=True)
        set_gradients(1, parameter)
        trainer.step(1)
        results.append(parameter.data().item())
    assert results[0] == results[1]


def test_copied_trainer_continues_alike():
    parameter = one()
    trainer = Trainer([parameter], "adam")
    set_gradients(1, parameter)
    trainer.step(1)
    pairs = [(parameter, trainer), copy.deepcopy((parameter, trainer))]
    for parameter, trainer in pairs:
        set_gradients(-3, parameter)
        trainer.step(1)
    assert pairs[0][0].data().item() == pairs[1][0].data().item()


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: Trainer(nn.Dense(1), "sgd"), TypeError, "Parameters"),
        (lambda: Trainer([np.ones(1)], "sgd"), TypeError, "collect_params"),
        (lambda: Trainer([Parameter()], "adamm"), ValueError, "use 'adam'"),
        (lambda: Trainer([Parameter()], "sgd", {"lr": 1}), TypeError, "'lr'"),
        (lambda: Trainer([Parameter()], optimizer.SGD(), {"wd": 1}), ValueError, "wd"),
        (lambda: Trainer([Parameter()], "sgd").step(0), ValueError, "batch_size"),
        (lambda: Trainer([Parameter()], "sgd").step(1), UserWarning, "no values yet"),
    ],
)
def test_mistakes(act, error, message):
    with pytest.raises(error, match=message):
        act()


def test_small_cnn_learns(chain, hybridize):
    labels = numpy.arange(64) % 2
    images = numpy.random.default_rng(0).normal(size=(64, 1, 6, 6))
    images[labels == 1, :, :3] += 2
    net = chain(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dropout(0.1), nn.Dense(2))
    net.initialize(init.Xavier())
    net.hybridize(hybridize)
    trainer = Trainer(net.collect_params(), "adam", {"learning_rate": 0.03})
    for _ in range(15):
        for x, y in data.DataLoader(data.ArrayDataset(images, labels), 24, shuffle=True):
            with autograd.record():
                losses = loss.SoftmaxCELoss()(net(x), y)
            losses.backward()
            trainer.step(len(x))
    assert (net(np.array(images)).argmax(1).asnumpy() == labels).mean() > 0.95
