"""Whatever a block is given is trained and saved, or refused."""

import collections
import copy
import dataclasses
import functools
import io
import logging
from types import MappingProxyType, SimpleNamespace

import numpy
import pytest

from glueball import autograd, gluon, init, np
from glueball.gluon import nn


class Holder(gluon.HybridBlock):
    def __init__(self, **attributes):
        super().__init__()
        for name, value in attributes.items():
            setattr(self, name, value)


def dense():
    return nn.Dense(2, in_units=2, use_bias=False)


def initialized(block):
    block.initialize()
    return block


class Nested(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.stages = [(dense(), nn.BatchNorm(in_channels=2))]
        self.heads = {"main": collections.deque([dense()])}
        self.gains = [gluon.Parameter(shape=(2,), init="ones")]

    def forward(self, x):
        for layer, norm in self.stages:
            x = norm(layer(x))
        return self.heads["main"][0](x) * self.gains[0].data()


@pytest.mark.parametrize("hybridized", [False, True])
def test_members_in_containers_are_trained_saved_and_cast(hybridized):
    net, other, x = initialized(Nested()), Nested(), np.array([[1, 2], [3, 5], [0, 7]])
    net.hybridize(hybridized, strict=True)
    before = {path: p.data().asnumpy() for path, p in net.collect_params().items()}
    assert {"gains.0", "stages.0.0.weight", "stages.0.1.gamma", "heads.main.0.weight"} < before.keys()
    trainer = gluon.Trainer(net.collect_params(), "adam")
    with autograd.record():
        loss = (net(x) - x) ** 2
    loss.backward()
    trainer.step(3)
    assert all((p.data().asnumpy() != before[path]).any() for path, p in net.collect_params().items())
    net.save_parameters(file := io.BytesIO())
    other.load_parameters(io.BytesIO(file.getvalue()))
    assert other(x).tolist() == pytest.approx(net(x).asnumpy(), rel=1e-5)
    net.cast("float64")
    assert {p.dtype.name for p in net.collect_params().values()} == {"float64"}
    assert "(stages.0.1): BatchNorm" in repr(net)


def test_a_registered_block_in_a_list_keeps_its_one_path():
    net = Holder(layers=[dense()])
    net.register_child(net.layers[0])
    assert list(net.collect_params()) == ["0.weight"]


def test_owners_and_data_are_no_members():
    net = Holder(inner=Holder(layer=dense()), log=logging.getLogger("x"), words=dict.fromkeys(range(20_000), "a"))
    net.other, net.inner.parent = dense(), [net]
    net.experiment = SimpleNamespace(generator=net, critic=dense())
    net.trainer = gluon.Trainer(dense().collect_params(), "sgd")
    assert list(net.collect_params()) == ["inner.layer.weight", "other.weight"]
    assert list(net.inner.collect_params()) == ["layer.weight"]


@dataclasses.dataclass(slots=True)
class Stage:
    layer: object


def attached():
    x = np.ones(2)
    x.attach_grad()
    return x


@pytest.mark.parametrize(
    "make",
    [
        lambda: {dense()},
        lambda: [Stage(dense())],
        lambda: SimpleNamespace(inner=SimpleNamespace(p=gluon.Parameter(shape=1))),
        lambda: {(0, 1): dense()},
        lambda: dense().forward,
        lambda: functools.partial(dense()),
        lambda: functools.partial(max, key=dense()),
        lambda: MappingProxyType({"layer": dense()}),
        lambda: {"layer": dense()}.values(),
        lambda: numpy.array([dense(), None]),
        attached,
        lambda: [attached()],
    ],
)
def test_what_cannot_be_registered_is_refused(make):
    net = Holder(inner=Holder(part=make()))
    for use in (net.collect_params, net.initialize, lambda: net.save_parameters(io.BytesIO())):
        with pytest.raises(TypeError, match=r"'inner\.part.*neither trained nor saved"):
            use()


def test_methods_and_partials_of_members_and_callbacks_are_free():
    class Experiment:
        def __init__(self):
            self.critic = dense()

        def log(self):
            pass

    net = Holder(layer=dense(), log=Experiment().log)
    net.encode, net.again, net.half = net.layer.forward, net.forward, functools.partial(net.layer, np.ones((1, 2)))
    net.register_forward_hook(dense().forward)
    assert list(net.collect_params()) == ["layer.weight"]


def test_a_block_as_a_function_or_an_activation_keeps_its_path_in_files():
    assert list(nn.HybridLambda(dense()).collect_params()) == ["_function.weight"]
    cell = gluon.rnn.LSTMCell(2, activation=nn.PReLU(), recurrent_activation=nn.PReLU())
    assert list(cell.collect_params())[-2:] == ["_activation.alpha", "_recurrent_activation.alpha"]


def test_an_activation_that_forward_keeps_is_no_weight():
    class Keeping(gluon.Block):
        def forward(self, x):
            self.last = x

    net = Keeping()
    net(attached())
    assert net.collect_params() == {}


@pytest.mark.parametrize("name", ["grad_req", "lr_mult", "wd_mult", "requires_grad", "trainable", "training"])
def test_a_setting_that_would_do_nothing_on_a_block_is_refused(name):
    with pytest.raises(AttributeError, match=f"setting {name} on a Dense would change nothing; "):
        setattr(dense(), name, 0)
    own = Holder(**{name: 1})
    setattr(own, name, 0)
    assert getattr(copy.deepcopy(own), name) == 0


def test_a_setting_that_the_blocks_own_methods_read_can_be_set_from_outside():
    class Model(gluon.HybridBlock):
        def forward(self, x):
            return x * self.lr

        def freeze(self, parameter):
            return parameter.grad_req

    class Derived(Model):
        pass

    net = Derived()
    net.hybridize()
    for rate in (2, 3):
        net.lr = rate
        assert net(np.ones(1)).tolist() == [rate]
    with pytest.raises(AttributeError, match="would change nothing; "):
        net.grad_req = "null"


@pytest.mark.parametrize("name", ["requires_grad", "trainable", "lr", "data", "grad", "device"])
def test_a_setting_that_would_do_nothing_on_a_parameter_is_refused(name):
    with pytest.raises(AttributeError, match="would change nothing; "):
        setattr(dense().weight, name, False)


def test_a_trainer_needs_parameters_and_refuses_the_optimizers_settings():
    net = Holder(layer=nn.Dense(1))
    with pytest.raises(ValueError, match="no parameters to train"):
        gluon.Trainer(net.collect_params("bias"), "sgd")
    with pytest.raises(AttributeError, match="set_learning_rate"):
        gluon.Trainer(net.collect_params(".*bias"), "sgd").lr = 0.1
    with pytest.raises(TypeError, match="set_data"):
        net.layer.weight = np.ones(1)


@pytest.mark.parametrize("grad_req", ["write", "null"])
def test_set_data_keeps_the_gradient_in_every_step(grad_req):
    p, w = gluon.Parameter(shape=(2,), grad_req=grad_req), attached()
    p.initialize()
    for _ in range(2):
        with autograd.record():
            p.set_data(w * 3)
            y = p.data() ** 2
        y.backward()
        assert w.grad.tolist() == [18, 18]


def test_a_running_mean_can_be_set_while_recording():
    mean, w = gluon.Parameter(shape=(2,), grad_req="null", init="zeros"), attached()
    mean.initialize()
    for _ in range(3):
        with autograd.record():
            y = w * 2 - mean.data()
            mean.set_data(0.5 * mean.data() + w)
        y.backward()
        assert w.grad.tolist() == [2, 2]
    assert mean.data().tolist() == [1.75, 1.75]


@pytest.mark.parametrize(
    ("dtype", "message"), [("int8", "is trained"), ("float16", "holds 100000"), ("bool", "trained")]
)
def test_a_cast_that_would_change_values_changes_nothing(dtype, message):
    net = initialized(Holder(first=dense(), second=dense()))
    net.second.weight.data()[0, 0] = 1e5
    arrays = [p.data() for p in net.collect_params().values()]
    with pytest.raises(ValueError, match=message):
        net.cast(dtype)
    assert all(
        p.data() is x and p.dtype == "float32" for p, x in zip(net.collect_params().values(), arrays, strict=True)
    )


@pytest.mark.parametrize(("dtype", "value"), [("float16", 1e5), ("int32", 0.5), ("uint8", -1), ("float32", 1e300)])
def test_values_that_do_not_fit_are_not_loaded(dtype, value):
    net = initialized(Holder(p=gluon.Parameter(shape=(1,), dtype=dtype, grad_req="null", init="ones")))
    with pytest.raises(ValueError, match=f"'p' holds .*{dtype} cannot"):
        net.load_dict({"p": numpy.array([value])}, cast_dtype=True)
    with pytest.raises(ValueError, match=f"{dtype} cannot"):
        net.p.set_data(numpy.array([value]))
    assert net.p.data().tolist() == [1]


def test_an_initial_value_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match=r"holds 100000\.0, which float16 cannot"):
        gluon.Parameter(shape=(1,), dtype="float16", init=init.Constant(1e5)).initialize()


def test_a_partial_load_says_what_it_missed_and_must_match_something():
    net, ones = initialized(Holder(first=dense(), second=dense())), np.ones((2, 2))
    result = net.load_dict({"first.weight": ones, "third.weight": ones}, allow_missing=True, ignore_extra=True)
    assert (result.missing, result.extra) == (["second.weight"], ["third.weight"])
    with pytest.raises(ValueError, match=r"no name matches: it has 'module.first.weight', but the block has 'first"):
        net.load_dict({"module.first.weight": ones}, allow_missing=True, ignore_extra=True)
