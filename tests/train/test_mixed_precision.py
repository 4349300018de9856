import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import amp, autograd, cpu, init, np, optimizer, random
from glueball.gluon import HybridBlock, Parameter, Trainer, loss, nn, utils
from optimizer_references import CASES, reference
from training_steps import backward_with, parameter_of

BOTH = [cpu(0), cpu(1)]


def halves(*values):
    return numpy.array(values, "float16")


@pytest.mark.parametrize("case", CASES)
def test_a_weight_is_the_rounding_of_float32_training(case):
    name, settings = CASES[case]
    start, *gradients = numpy.random.default_rng(0).normal(size=(31, 16)).astype("float16")
    narrow, wide = parameter_of(start), parameter_of(start.astype("float32"))
    trainer = Trainer([narrow, wide], name, settings | {"learning_rate": 0.01, "wd": 0.1})
    for gradient in gradients:
        backward_with(gradient, narrow, wide)
        trainer.step(1)
    assert_array_equal(narrow.data().asnumpy(), wide.data().asnumpy().astype("float16"), strict=True)
    assert_allclose(wide.data().asnumpy(), reference(name, settings, start, gradients, [0.01] * 30, 0.1), 1e-5, 1e-6)


@pytest.mark.parametrize(("multi_precision", "expected"), [(False, 1), (True, 1 - 2**-10)])
@pytest.mark.parametrize(("stype", "lazy"), [("default", False), ("row_sparse", False), ("row_sparse", True)])
def test_small_updates_add_up_only_in_a_master(multi_precision, expected, stype, lazy):
    parameter = parameter_of(halves([1], [1]), BOTH, grad_stype=stype)
    settings = {"learning_rate": 2**-14, "multi_precision": multi_precision, "lazy_update": lazy}
    trainer = Trainer([parameter], "sgd", settings)
    for _ in range(16):
        backward_with([[0], [1]], parameter)
        trainer.step(2)
    assert [x.tolist() for x in parameter.list_data()] == [[[1], [expected]]] * 2


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_a_weight_set_later_takes_precedence_over_its_master(stype):
    parameter = parameter_of(halves([1], [1]), grad_stype=stype)
    trainer = Trainer([parameter], "sgd", {"learning_rate": 1, "lazy_update": True})
    for start in (8, 4):
        parameter.set_data([[start], [start]])
        backward_with(1, parameter)
        trainer.step(1)
        assert parameter.data().tolist() == [[start - 1]] * 2


@pytest.mark.parametrize("base", [optimizer.Optimizer, optimizer.SGD])
def test_ones_own_step_sees_only_float32(base):
    class Plain(base):
        def step(self, indices, weights, grads, states):
            weights[0][:] -= grads[0] * 2**-28 * 2**14  # which vanishes in float16

    parameter = parameter_of(halves(0))
    trainer = Trainer([parameter], Plain())
    for step in range(33):
        if step == 1:
            parameter.set_data([1])
        backward_with(1, parameter)
        trainer.step(1)
    assert parameter.data().item() == 1 - 2**-9


def test_masters_may_be_switched_on_and_off():
    parameter = parameter_of(halves(0))
    trainer = Trainer([parameter], "adam", {"learning_rate": 1})
    for trainer.optimizer.multi_precision in (False, True, False):
        backward_with(1, parameter)
        trainer.step(1)
    assert parameter.data().item() == -3


def scaled_trainer(*parameters, **settings):
    trainer, scaler = Trainer(parameters, "sgd", {"learning_rate": 1}), amp.LossScaler(**settings)
    amp.init_trainer(trainer, scaler=scaler)
    return trainer, scaler


def scaled_backward(trainer, parameter, factor):
    with autograd.record():
        losses = [x.astype("float32") * np.array(factor, device=x.device) for x in parameter.list_data()]
        with amp.scale_loss(losses, trainer) as scaled:
            autograd.backward(scaled)


def test_scaling_rescues_a_gradient_that_float16_would_lose():
    parameter = parameter_of(halves(0))
    trainer, _ = scaled_trainer(parameter)
    trainer.set_learning_rate(2**30)
    scaled_backward(trainer, parameter, 2.0**-30)
    trainer.step(1)
    assert parameter.data().item() == -1


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_overflow_skips_the_step_and_the_scale_adapts(stype):
    parameter, path = parameter_of(halves([0]), grad_stype=stype), []
    trainer, scaler = scaled_trainer(parameter, growth_interval=2)
    for _ in range(6):
        scaled_backward(trainer, parameter, 2.0)
        trainer.step(2)
        path.append((parameter.data().item(), numpy.log2(scaler.loss_scale), trainer.optimizer.num_update))
    assert path == [(0, 15, 0), (0, 14, 0), (-1, 14, 1), (-2, 15, 2), (-2, 14, 2), (-3, 14, 3)]


def test_a_sum_over_devices_that_overflows_is_skipped():
    parameter, path = parameter_of(halves(0), BOTH), []
    trainer, _ = scaled_trainer(parameter, init_scale=2**15)
    for _ in range(2):
        scaled_backward(trainer, parameter, 1.0)
        trainer.step(1)
        path.append([x.item() for x in parameter.list_data()])
    assert path == [[0, 0], [-2, -2]]


@pytest.mark.parametrize("devices", [BOTH[:1], BOTH], ids=len)
def test_unscaled_gradients_can_be_clipped(devices):
    parameter = parameter_of(halves(0, 0), devices)
    trainer, _ = scaled_trainer(parameter, init_scale=64)
    scaled_backward(trainer, parameter, [6 / len(devices), 8 / len(devices)])
    amp.unscale(trainer)
    amp.unscale(trainer)
    assert [x.tolist() for x in parameter.list_grad()] == [[6, 8]] * len(devices)
    utils.clip_global_norm([parameter.grad(cpu(0))], 5)
    trainer.step(1)
    assert parameter.data().tolist() == [-3, -4]


def test_clipping_does_not_hide_an_overflow():
    parameter = parameter_of(halves(0))
    trainer, scaler = scaled_trainer(parameter)
    scaled_backward(trainer, parameter, 1.0)
    amp.unscale(trainer)
    parameter.grad()[...] = parameter.grad().clip(-1, 1)
    trainer.step(1)
    assert (parameter.data().item(), scaler.loss_scale) == (0, 2**15)


@pytest.mark.parametrize("unscales", [False, True])
def test_accumulated_losses_share_one_scale(unscales):
    parameter = parameter_of(halves(0), BOTH, grad_req="add")
    trainer, _ = scaled_trainer(parameter, init_scale=8, growth_interval=1)
    for _ in range(2):
        parameter.zero_grad()
        for factor in (1.0, 2.0):
            scaled_backward(trainer, parameter, factor)
            if unscales:
                amp.unscale(trainer)
        trainer.step(1)
    assert parameter.data().item() == -12


def test_endless_overflow_warns():
    parameter = parameter_of(halves(0))
    trainer, scaler = scaled_trainer(parameter, init_scale=2**-14)
    scaled_backward(trainer, parameter, numpy.nan)
    with pytest.warns(RuntimeWarning, match="even at the smallest scale") as caught:
        trainer.step(1)
    assert (parameter.data().item(), scaler.loss_scale, caught[0].filename) == (0, 2**-14, __file__)


def test_a_scaler_works_alone():
    parameters, scaler = (
        {"w": parameter_of([0.0], BOTH), "frozen": parameter_of([0.0], grad_req="null")},
        amp.LossScaler(),
    )
    assert not scaler.has_overflow(parameters)
    parameters["w"].grad(cpu(1))[0] = numpy.inf
    assert (scaler.has_overflow(parameters), scaler.loss_scale) == (True, 2**15)


def test_a_half_precision_cnn_follows_the_float32_one(chain, hybridize):
    labels = np.arange(16, dtype="int64") % 2
    images = np.random.normal(size=(16, 1, 6, 6)) + labels.reshape(-1, 1, 1, 1).astype("float32")

    def curve(dtype):
        random.seed(0)
        net = chain(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(2))
        net.initialize(init.Xavier())
        net(images)
        net.cast(dtype)
        net.hybridize(hybridize, strict=True)
        trainer = Trainer(net.collect_params(), "sgd", {"learning_rate": 0.05})
        amp.init_trainer(trainer, scaler=amp.LossScaler(init_scale=256, growth_interval=5))
        for _ in range(10):
            with autograd.record():
                losses = loss.SoftmaxCELoss()(net(images.astype(dtype)).astype("float32"), labels)
            with amp.scale_loss(losses, trainer) as scaled:
                scaled.backward()
            trainer.step(16)
            yield losses.mean().item()
        assert (net[0].weight.grad().dtype, net[1].gamma.dtype) == (dtype, "float32")

    narrow, wide = list(curve("float16")), list(curve("float32"))
    assert wide[-1] < wide[0] / 2
    assert_allclose(narrow, wide, 0.01)


class Counting(HybridBlock):
    """Has a state of its own, which it writes as Gluon's users do."""

    def __init__(self):
        super().__init__()
        self.calls = Parameter("calls", "null", (), init="zeros")

    def forward(self, x):
        with autograd.pause():
            self.calls.data()[...] += 1
        return x


def stateful(chain, hybridize, select=None):
    """Its shapes are deferred, so the first step both makes and writes the statistics."""
    net = chain(nn.Dense(2, dtype="float16"), nn.BatchNorm(), Counting())
    net.initialize("ones")
    net.hybridize(hybridize)
    trainer = Trainer(net.collect_params(select), "sgd", {"learning_rate": 0})
    amp.init_trainer(trainer, scaler=amp.LossScaler(init_scale=4))

    def step(value, factor=1, passes=1):
        for _ in range(passes):
            with autograd.record():
                losses = net(np.array([[0], [value]], "float16")).astype("float32") * factor
            with amp.scale_loss(losses, trainer) as scaled:
                scaled.backward()
        trainer.step(2)
        return [x.data().reshape(-1)[0].item() for x in (net[1].running_mean, net[1].running_var, net[2].calls)]

    return net, step


@pytest.mark.parametrize("select", [None, "0"])
@pytest.mark.parametrize("overflow", [(numpy.inf, 1), (8, 1e9), (8, 1e9, 3)], ids=["forward", "backward", "passes"])
def test_a_skipped_step_leaves_the_running_state_unchanged(chain, hybridize, select, overflow):
    net, step = stateful(chain, hybridize, select)
    assert step(*overflow) == [0, 1, 0]
    moved = step(4)
    assert_allclose(moved, [0.2, 1.3, 1], 1e-6)
    assert step(*overflow) == step(*overflow) == moved
    net[1].running_mean.set_data([7, 7])
    assert step(*overflow) == [7, *moved[1:]]


def test_a_skipped_step_keeps_what_another_trainer_has_accepted(chain):
    net, step = stateful(chain, False)
    other = Trainer(net.collect_params(), "sgd", {"learning_rate": 0})
    for _ in range(3):
        with autograd.record():
            losses = net(np.array([[0], [4]], "float16"))
        losses.backward()
        other.step(2)
    assert step(numpy.inf)[2] == 3


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("bound", [1, 2.0**-32])
def test_unscaling_and_clipping_keep_what_float16_cannot_hold(stype, bound):
    parameter = parameter_of(halves([0]), grad_stype=stype)
    trainer, _ = scaled_trainer(parameter)
    trainer.set_learning_rate(2**30)
    trainer.optimizer.lazy_update = True
    scaled_backward(trainer, parameter, 2.0**-30)
    amp.unscale(trainer)
    assert utils.clip_global_norm([parameter.grad()], bound) == 2.0**-30
    trainer.step(1)
    assert parameter.data().item() == (-1 if bound == 1 else -0.25)


def test_an_unscaled_gradient_may_be_overwritten():
    parameter = parameter_of(halves(0, 0))
    trainer, _ = scaled_trainer(parameter, init_scale=4)
    scaled_backward(trainer, parameter, 3.0)
    amp.unscale(trainer)
    parameter.grad()[0] = 0
    trainer.step(1)
    assert parameter.data().tolist() == [0, -3]


def test_clipping_refuses_gradients_that_are_still_scaled():
    parameter = parameter_of(halves(0))
    trainer, _ = scaled_trainer(parameter, init_scale=4)
    scaled_backward(trainer, parameter, 3.0)
    assert utils.clip_global_norm([np.ones(1)], 1) == 1
    with pytest.raises(RuntimeError, match=r"loss scale of 4; call amp\.unscale"):
        utils.clip_global_norm([parameter.grad()], 1)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("size", [1, 5000])
def test_another_trainer_refuses_scaled_gradients_until_they_are_replaced(stype, size):
    own, other = parameter_of([[1.0]]), parameter_of(numpy.zeros((1, size), "float32"), grad_stype=stype)
    (trainer, _), second = scaled_trainer(own, init_scale=4), Trainer({"other": other}, "sgd", {"learning_rate": 1})
    with autograd.record(), amp.scale_loss(own.data() * other.data(), trainer) as scaled:
        scaled.backward()
    trainer.step(1)
    with pytest.raises(RuntimeError, match="'other' is 4 times too large"):
        second.step(1)
    backward_with(1, other)
    second.step(1)
    assert (other.data() == -1).all()


def test_a_step_refuses_a_loss_that_was_not_scaled():
    parameter = parameter_of([0.0])
    trainer, _ = scaled_trainer(parameter)
    backward_with(1, parameter)
    with pytest.raises(RuntimeError, match="no loss has been scaled"):
        trainer.step(1)


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: amp.init_trainer("sgd"), TypeError, r"gluon\.Trainer, not a str"),
        (lambda: amp.init_trainer(Trainer([parameter_of(0.0)], "sgd"), scaler=2), TypeError, "LossScaler"),
        (lambda: amp.unscale(Trainer([parameter_of(0.0)], "sgd")), RuntimeError, "init_trainer"),
        (lambda: amp.unscale(scaled_trainer(parameter_of(0.0))[0]), RuntimeError, "scale_loss"),
        (lambda: amp.scale_loss(1.0, scaled_trainer(parameter_of(0.0))[0]).__enter__(), TypeError, "must be an array"),
        (lambda: amp.LossScaler(init_scale=0), ValueError, "init_scale"),
        (lambda: amp.LossScaler(growth_interval=0), ValueError, "growth_interval"),
    ],
)
def test_mistakes(act, error, message):
    with pytest.raises(error, match=message):
        act()
