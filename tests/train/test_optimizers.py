import pickle
import sys
from pathlib import Path

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import amp, autograd, cpu, lr_scheduler, np, optimizer, profiler
from glueball.gluon import Parameter, Trainer
from optimizer_references import CASES, reference
from training_steps import backward_with, parameter_of

NAMES = sorted({name for name, _ in CASES.values()})
SHARED = {"learning_rate": 0.05, "wd": 0.1, "clip_gradient": 0.7, "rescale_grad": 0.5}


def draws(*shape):
    return numpy.random.default_rng(len(shape)).normal(size=shape)


def trained(name, settings, start, gradients, **parameter_settings):
    parameter = parameter_of(start, **parameter_settings)
    trainer = Trainer([parameter], name, settings)
    for gradient in gradients:
        backward_with(gradient, parameter)
        trainer.step(1)
    return parameter.data().asnumpy()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-5)])
def test_rules_follow_their_formulas(case, dtype, tolerance):
    name, settings = CASES[case]
    start, gradients = draws(3, 7).astype(dtype), (4 * draws(8, 3, 7)).astype(dtype)
    multipliers = [(1, 1), (2, 0.5), (0.5, 0)]
    parameters = [parameter_of(start, lr_mult=lr_mult, wd_mult=wd_mult) for lr_mult, wd_mult in multipliers]
    trainer = Trainer(parameters, name, SHARED | settings | {"learning_rate": None, "lr_scheduler": lambda t: 0.1 / t})
    for gradient in gradients:
        backward_with(gradient, *parameters)
        trainer.step(2)
    for parameter, (lr_mult, wd_mult) in zip(parameters, multipliers, strict=True):
        rates = 0.1 * lr_mult / numpy.arange(1, 9)
        expected = reference(name, settings, start, gradients / 4, rates, 0.1 * wd_mult, 0.7)
        assert_allclose(parameter.data().asnumpy(), expected, tolerance, tolerance)
        assert_array_equal(parameter.grad().asnumpy(), gradients[-1])


@pytest.mark.parametrize("name", NAMES)
def test_changing_numbers_trace_once(name):
    parameters = [parameter_of(draws(3)), parameter_of(draws(2, 2).astype("float16"))]
    schedule = lr_scheduler.CosineScheduler(10, warmup_steps=2)
    trainer = Trainer(parameters, name, SHARED | {"lr_scheduler": schedule, "multi_precision": True})
    for step in range(1, 5):
        parameters[0].lr_mult = trainer.optimizer.wd = trainer.optimizer.clip_gradient = 1 / step
        backward_with(1, *parameters)
        trainer.step(step)
    (line,) = trainer.optimizer.__glueball_graphs__.together.history.lines()
    assert line.startswith("graph for")


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"lamb", "lars"}))
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_elementwise_rule_is_one_kernel_for_all_parameters(name, dtype):
    def kernels(count):
        parameters = [parameter_of(draws(9).astype(dtype)) for _ in range(count)]
        trainer = Trainer(parameters, name, SHARED | {"multi_precision": True})
        for _ in range(2):
            backward_with(1, *parameters)
            with profiler.Profiler() as profile:
                trainer.step(1)
        return [event.name for event in profile.events]

    assert len(kernels(5)) == len(kernels(1)) > 0, kernels(5)


@pytest.mark.parametrize("case", CASES)
def test_zeros_and_odd_shapes_stay_finite(case):
    name, settings = CASES[case]
    parameters = [parameter_of(numpy.zeros(shape, "float32")) for shape in [(), (0, 2), (2,)]]
    trainer = Trainer(parameters, name, settings)
    backward_with(0, *parameters)
    trainer.step(1)
    assert [parameter.data().tolist() for parameter in parameters] == [0, [], [0, 0]]


@pytest.mark.parametrize("name", NAMES)
def test_a_rate_of_zero_changes_nothing(name):
    assert_array_equal(trained(name, {"learning_rate": 0, "wd": 0.1}, draws(4), draws(2, 4)), draws(4))


@pytest.mark.parametrize("name", NAMES)
def test_nan_gradients_are_not_hidden(name):
    assert numpy.isnan(trained(name, {"clip_gradient": 1}, draws(2), [[numpy.nan, 1]])[0])


def test_centred_rmsprop_survives_a_steady_gradient():
    gradients = [100 * draws(64).astype("float32")] * 40
    assert numpy.isfinite(trained("rmsprop", {"centered": True, "rho": 0.5}, gradients[0], gradients)).all()


@pytest.mark.parametrize("name", NAMES)
def test_a_pickled_trainer_continues_alike(name):
    parameter = parameter_of(draws(3))
    trainer = Trainer([parameter], name, {"lr_scheduler": lr_scheduler.FactorScheduler(1, 0.5)})
    backward_with(1, parameter)
    trainer.step(1)
    pairs = [(parameter, trainer), pickle.loads(pickle.dumps((parameter, trainer)))]
    for parameter, trainer in pairs:
        backward_with(-3, parameter)
        trainer.step(1)
    assert pairs[0][0].data().tolist() == pairs[1][0].data().tolist()


def test_momentum_may_be_switched_on_and_off():
    parameter, path = parameter_of([0.0]), []
    trainer = Trainer([parameter], "sgd", {"learning_rate": 1})
    for momentum in (0, 0.5, 0.5, 0, 0.5):
        trainer.optimizer.momentum = momentum
        backward_with(1, parameter)
        trainer.step(1)
        path.append(parameter.data().item())
    assert path == [-1, -2, -3.5, -4.5, -6]


def test_multipliers_by_path_and_index_add_to_the_parameters_own():
    parameters = {"a": parameter_of([1.0], lr_mult=2), "b": parameter_of([1.0]), "c": parameter_of([1.0])}
    trainer = Trainer(parameters, "sgd", {"learning_rate": 0.25, "wd": 1})
    trainer.optimizer.set_lr_mult({"a": 3, 1: 0})
    trainer.optimizer.set_wd_mult({"c": 0})
    backward_with(1, *parameters.values())
    trainer.step(1)
    assert [parameter.data().item() for parameter in parameters.values()] == [-2, 1, 0.75]


def test_an_optimizer_works_without_a_trainer():
    rule, weight = optimizer.create("NAG", learning_rate=0.5, momentum=0.5), np.ones(1)
    state = rule.create_state("w", weight)
    rule.update(["w"], [weight], [np.ones(1)], [state])
    assert (weight.item(), state.item(), rule.num_update) == (0.25, -0.5, 1)


def test_ones_own_optimizer_gets_portions_of_one_device():
    calls = []

    @optimizer.register
    class Signs(optimizer.Optimizer):
        def __init__(self, size=1, **kwargs):
            super().__init__(aggregate_num=2, **kwargs)
            self.size = size

        def step(self, indices, weights, grads, states):
            calls.append((list(indices), autograd.is_recording()))
            self._update_count(indices)
            for weight, grad, rate, wd in zip(
                weights, grads, self._get_lrs(indices), self._get_wds(indices), strict=True
            ):
                weight[:] -= rate * (self.size * np.sign(grad) + wd * weight)

    parameters = [parameter_of([1.0], cpu(at == 1), lr_mult=at) for at in range(4)]
    backward_with(-7, *parameters)
    with autograd.record():
        Trainer(parameters, "SIGNS", {"size": 3, "learning_rate": 0.5, "wd": 1}).step(1)
    assert calls == [([0, 2], False), ([3], False), ([1], False)]
    assert [parameter.data().item() for parameter in parameters] == [1, 2, 3, 4]


def test_use_fused_step_chooses_the_method():
    class Either(optimizer.Optimizer):
        def step(self, indices, weights, grads, states):
            weights[0][:] = 1

        def fused_step(self, indices, weights, grads, states):
            weights[0][:] = 2

    assert [trained(Either(use_fused_step=flag), None, [0.0], [1]).item() for flag in (None, True)] == [1, 2]


def test_trainer_and_optimizer_make_no_call_for_each_parameter():
    def calls(count):
        parameters, events = [parameter_of([1.0]) for _ in range(count)], []
        trainer = Trainer(parameters, "adam", {"wd": 0.1, "lr_scheduler": lr_scheduler.CosineScheduler(9)})
        for listener in (None, None, lambda frame, event, _: events.append((event, frame.f_code.co_filename))):
            backward_with(1, *parameters)
            outer = sys.getprofile()
            sys.setprofile(listener)
            try:
                trainer.step(1)
            finally:
                sys.setprofile(outer)
        return sum(
            event == "call" and Path(file).parent.name in ("blocks", "train", "optimizer") for event, file in events
        )

    assert 0 < calls(2) == calls(12)


def test_adamw_decays_by_the_rate_alone():
    assert_allclose(trained("adamw", {"learning_rate": 0.1, "wd": 0.1}, [1.0], [0] * 100), 0.99**100, 1e-5)


def test_a_factor_may_name_any_path_of_a_shared_parameter():
    parameter = parameter_of([0.0])
    trainer = Trainer({"encoder": parameter, "decoder": parameter}, "sgd", {"learning_rate": 1})
    trainer.optimizer.set_lr_mult({"decoder": 3})
    backward_with(1, parameter)
    trainer.step(1)
    assert parameter.data().item() == -3


def test_optimizers_that_share_a_schedule_keep_their_own_rates():
    schedule = lr_scheduler.FactorScheduler(9)
    rules = [optimizer.SGD(rate, lr_scheduler=schedule) for rate in (2, 2, 3)]
    assert [(x.learning_rate, x.lr_scheduler is schedule) for x in rules] == [(2, True), (2, True), (3, False)]


@pytest.mark.parametrize(("stype", "lazy"), [("default", False), ("row_sparse", True)])
def test_a_built_in_rule_takes_the_rate_and_decay_of_a_subclass(stype, lazy):
    class Own(optimizer.SGD):
        def _get_lr(self, index):
            return 2 * super()._get_lr(index)

        def _get_wd(self, index):
            return 3

    assert trained(Own(1, lazy_update=lazy), None, [[1.0]], [1], grad_stype=stype).item() == 1 - 2 * (1 + 3)


def test_a_subclass_may_use_any_private_name_but_gluons():
    gluons = {"_update_count", "_index_update_count", "_get_lr", "_get_lrs", "_get_wd", "_get_wds"}
    schedules = [lr_scheduler.FactorScheduler(1), lr_scheduler.MultiFactorScheduler([1])]
    schedules += [lr_scheduler.PolyScheduler(9), lr_scheduler.CosineScheduler(9)]
    for instance in (*map(optimizer.create, NAMES), *schedules, amp.LossScaler()):
        assert {name for name in dir(instance) if name[0] == "_" and "__" not in name} <= gluons


def stepped(parameter, **attributes):
    rule = optimizer.SGD()
    vars(rule).update(attributes)
    backward_with(1, parameter)
    Trainer({"w": parameter}, rule).step(1)


def rule_of(*paths):
    return Trainer({path: parameter_of([1.0]) for path in paths}, "sgd").optimizer


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: optimizer.SGD(-1), ValueError, "SGD: the learning rate must be finite and not negative, but is -1"),
        (lambda: optimizer.Adam("0.1"), TypeError, "Adam: the learning rate must be a number, not '0.1'"),
        (lambda: optimizer.Adam().set_learning_rate(numpy.nan), ValueError, "learning rate.*nan"),
        (lambda: optimizer.SGD(lr_scheduler=lambda count: -1).learning_rate, ValueError, "learning rate"),
        (lambda: optimizer.SGD(lr_scheduler=0.1), TypeError, "lr_scheduler"),
        (lambda: optimizer.Adam(0.1, lr_scheduler=lambda count: 1), ValueError, "learning_rate=0.1 would have no eff"),
        (lambda: rule_of("0.bias", "1.weight").set_wd_mult({"bias": 0}), ValueError, r"for 'bias'.*as '0\.bias'"),
        (lambda: stepped(parameter_of([1.0]), wd_mult={"v": 0}), ValueError, "wd_mult has a factor for 'v'"),
        (lambda: stepped(parameter_of([1.0]), lr_mult=0), TypeError, "lr_mult must be a dict"),
        (lambda: setattr(optimizer.SGD(), "weight_decay", 1), AttributeError, "change nothing; set wd"),
        (lambda: optimizer.SGD(wd=-1), ValueError, "wd"),
        (lambda: optimizer.SGD(clip_gradient=0), ValueError, "clip_gradient"),
        (lambda: optimizer.SGD().set_lr_mult({"w": -1}), ValueError, "lr_mult of 'w'"),
        (lambda: optimizer.AdamW(beta2=1), ValueError, "AdamW: beta2 must be at least 0 and below 1, not 1"),
        (lambda: optimizer.RMSProp(clip_weights=-1), ValueError, "clip_weights"),
        (lambda: optimizer.LAMB(lower_bound=2, upper_bound=1), ValueError, "lower_bound=2 and upper_bound=1"),
        (lambda: optimizer.LARS(lazy_update=True), NotImplementedError, "leave out lazy_update"),
        (lambda: optimizer.create("rmsprop", gamma1=0.9), TypeError, "no setting 'gamma1'.*rho"),
        (lambda: optimizer.register(Parameter), TypeError, "subclass of Optimizer"),
        (lambda: stepped(parameter_of([1.0], lr_mult=-1)), ValueError, "lr_mult of 'w'"),
        (lambda: trained(optimizer.Optimizer(), None, [0.0], [1]), NotImplementedError, "override step"),
    ],
)
def test_mistakes(act, error, message):
    with pytest.raises(error, match=message):
        act()
