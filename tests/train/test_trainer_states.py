"""A trainer that has loaded its states takes the same steps as the one that saved them."""

import collections
import dataclasses
import io

import numpy
import pytest

import glueball as mx
from glueball import amp, autograd, gluon, lr_scheduler, np, optimizer
from glueball.gluon import nn

BUILT_IN = sorted(
    name
    for name, value in vars(optimizer).items()
    if isinstance(value, type) and issubclass(value, optimizer.Optimizer) and value is not optimizer.Optimizer
)


def make(name="adam", dtype="float32", device=None, units=3, **settings):
    net = nn.HybridSequential()
    net.add(nn.Dense(units, "tanh", in_units=2), nn.Dense(1, in_units=units))
    net.initialize(device=device)
    net.cast(dtype)
    return net, gluon.Trainer(net.collect_params(), name, settings)


def train(net, trainer, steps=3):
    for step in range(steps):
        first = net[0].weight
        with autograd.record():
            losses = [net(np.full((2, 2), step + 1, first.dtype, device=at)) ** 2 for at in first.list_device()]
        if trainer.__glueball_state__.scaled is None:
            autograd.backward(losses)
        else:
            with amp.scale_loss(losses, trainer) as scaled:
                autograd.backward(scaled)
        trainer.step(2)
    return {path: p.list_data()[0].tobytes() for path, p in net.collect_params().items()}


def saved(trainer):
    file = io.BytesIO()
    trainer.save_states(file)
    return io.BytesIO(file.getvalue())


def assert_goes_on(first, second):
    """The second has trained too, so whatever is not loaded shows."""
    train(*first), train(*second, steps=1)
    second[0].load_dict(first[0].collect_params())
    second[1].load_states(saved(first[1]))
    assert train(*second) == train(*first)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_optimizer(name):
    settings = {"momentum": 0.9} if name in ("SGD", "NAG", "LARS") else {}
    assert_goes_on(make(name, wd=0.01, **settings), make(name))


def test_master_weights_schedule_and_loss_scale(device):
    def run(rate, scale):
        schedule = lr_scheduler.CosineScheduler(9, rate, warmup_steps=2)
        net, trainer = make("adam", "float16", multi_precision=True, lr_scheduler=schedule)
        amp.init_trainer(trainer, scaler=amp.LossScaler(init_scale=scale, growth_interval=2))
        return net, trainer

    first, second = run(1e-4, 4), run(0.5, 64)
    assert_goes_on(first, second)
    assert second[1].__glueball_state__.scaled.scaler.loss_scale == 32


def test_rates_that_were_set_and_another_order_of_parameters():
    first, (net, _) = make(), make()
    first[1].set_learning_rate(0.3)
    first[1].optimizer.set_lr_mult({0: 0.5, "1.bias": 3})
    backwards = gluon.Trainer(dict(reversed(net.collect_params().items())), "adam")
    backwards.optimizer.set_lr_mult({"0.bias": 7})
    assert_goes_on(first, (net, backwards))


def test_several_devices_and_a_list_of_parameters_with_equal_names():
    nets = [make(device=[mx.cpu(2 * k), mx.cpu(2 * k + 1)])[0] for k in range(2)]
    assert_goes_on(*[(net, gluon.Trainer(list(net.collect_params().values()), "adam")) for net in nets])


def test_states_from_before_the_first_step_start_a_trainer_again():
    fresh, used = make(), make()
    train(*used)
    used[0].load_dict(fresh[0].collect_params())
    used[1].load_states(saved(fresh[1]))
    assert train(*used) == train(*fresh)


Pair = collections.namedtuple("Pair", "total more")


@dataclasses.dataclass
class More:
    seen: dict


class Own(optimizer.Optimizer):
    def __init__(self, extra=None):
        super().__init__()
        self.calls, self.squash, self.extra = 0, np.tanh, extra

    def create_state(self, index, weight):
        return Pair(np.zeros_like(weight), More({"steps": numpy.float32(0), 1: self.extra}))

    def step(self, indices, weights, grads, states):
        self.calls += 1
        for weight, grad, state in zip(weights, grads, states, strict=True):
            assert isinstance(state.more, More)
            state.total[...] += grad
            state.more.seen["steps"] += 1
            weight -= self.squash(state.total) / (state.more.seen["steps"] + self.calls)


def test_an_optimizer_of_the_user_s():
    assert_goes_on(make(Own()), make(Own()))


def test_a_state_that_is_no_data_is_refused(tmp_path):
    net, trainer = make(Own(extra=print))
    train(net, trainer)
    with pytest.raises(TypeError, match=r"trainer/0\.weight/1.*builtin_function"):
        trainer.save_states(tmp_path / "a")
    assert list(tmp_path.iterdir()) == []


def test_numpy_finds_the_states_by_parameter():
    net, trainer = make(beta1=0.5)
    train(net, trainer, 1)
    with numpy.load(saved(trainer)) as arrays:
        numpy.testing.assert_allclose(arrays["trainer/0.weight/mean"], net[0].weight.grad().asnumpy() / 4, 1e-6)


def test_every_mismatch_is_listed_and_nothing_changes():
    net, trainer = make(lr_scheduler=lr_scheduler.FactorScheduler(2))
    train(net, trainer)
    amp.init_trainer(trainer)
    other, _ = make(units=4)
    parameters = other.collect_params()
    parameters["1.bias_"] = parameters.pop("1.bias")
    target = gluon.Trainer(parameters, "sgd", {"momentum": 0.5})
    train(other, target)
    before = saved(target).getvalue()
    with pytest.raises(ValueError, match="trainer, which is unchanged") as caught:
        target.load_states(saved(trainer))
    for words in ("is Adam", "is FactorScheduler", "init_trainer", "(nearest: '1.bias')", "(3, 2)", "'0.bias' is for"):
        assert words in str(caught.value)
    assert saved(target).getvalue() == before


def test_wrong_moments_and_wrong_files(tmp_path):
    net, trainer = make()
    train(net, trainer)
    waiting = nn.HybridSequential()
    waiting.add(nn.Dense(3), nn.Dense(1))
    waiting.initialize()
    with pytest.raises(ValueError, match="call load_parameters first"):
        gluon.Trainer(waiting.collect_params(), "adam").load_states(saved(trainer))
    net.save_parameters(tmp_path / "net.params")
    with pytest.raises(ValueError, match=r"net\.params.*use load_parameters"):
        trainer.load_states(tmp_path / "net.params")
    (tmp_path / "old.states").write_bytes(b"\x80\x04pickled")
    with pytest.raises(ValueError, match=r"old\.states.*pickle"):
        trainer.load_states(tmp_path / "old.states")


def test_load_parameters_says_what_opens_them_even_if_it_may_skip_everything():
    net, trainer = make()
    with pytest.raises(ValueError, match=r"holds a checkpoint or trainer states; use .*load_states"):
        net.load_parameters(saved(trainer), allow_missing=True, ignore_extra=True)
