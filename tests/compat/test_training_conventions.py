"""The alias keeps MXNet's optimizers and normalization where Glueball's differ."""

import io

import numpy
import pytest
from numpy.testing import assert_allclose

import glueball
from optimizer_references import reference
from training_steps import backward_with, parameter_of

ADAMW = {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-6}


def trained(trainer, parameter, gradients):
    for gradient in gradients:
        backward_with(gradient, parameter)
        trainer.step(1)
    return parameter.data().item()


def test_adamw_is_mxnets_however_it_is_named_and_wherever_it_resumes(mx2):
    settings = {"learning_rate": 0.1, "wd": 0.1}
    expected = reference("gluon_adamw", ADAMW, 1, [0] * 20, [0.1] * 20, 0.1)
    for given in [("AdamW", settings), [mx2.optimizer.AdamW(**settings)], [mx2.optimizer.create("adamw", **settings)]]:
        parameter = parameter_of([1.0])
        trainer = mx2.gluon.Trainer([parameter], *given)
        trained(trainer, parameter, [0] * 10)
        trainer.save_states(file := io.BytesIO())
        trainer = glueball.gluon.Trainer([parameter], "adamw")
        trainer.load_states(io.BytesIO(file.getvalue()))
        assert_allclose(trained(trainer, parameter, [0] * 10), expected, 1e-6)


def test_rmsprop_has_momentum_only_if_it_is_centered(mx2):
    parameter, settings = parameter_of([1.0]), {"rho": 0.9, "epsilon": 1e-8}
    trainer = mx2.gluon.Trainer([parameter], "rmsprop", {"learning_rate": 0.1, "momentum": 0.9})
    assert_allclose(trained(trainer, parameter, [1] * 3), reference("rmsprop", settings, 1, [1] * 3, [0.1] * 3), 1e-6)


def test_batch_norm_takes_gamma_to_be_one_by_default(mx2):
    arrays = [mx2.np.full(shape, value) for shape, value in [((2, 1), 2.0), (1, 3.0), (1, 0.0), (1, 0.0), (1, 1.0)]]
    assert mx2.npx.batch_norm(*arrays, eps=0).tolist() == [[2], [2]]
    assert mx2.npx.batch_norm(*arrays, eps=0, fix_gamma=False).tolist() == [[6], [6]]


def test_scaled_gradients_may_be_clipped_to_a_scaled_norm(mx2):
    parameter = parameter_of([0.0])
    trainer = mx2.gluon.Trainer([parameter], "sgd", {"learning_rate": 1})
    mx2.amp.init_trainer(trainer)
    with mx2.autograd.record(), mx2.amp.scale_loss(8 * parameter.data(), trainer) as scaled:
        scaled.backward()
    mx2.gluon.utils.clip_global_norm([parameter.grad()], 2 * 2**16)
    trainer.step(1)
    assert parameter.data().item() == -2


def test_mixed_precision_gives_a_copy_in_the_first_version(mx):
    net, x = mx.gluon.nn.Dense(1, weight_initializer="ones"), mx.nd.array([[1 + 2**-12]])
    net.initialize()
    net.hybridize()
    converted = mx.contrib.amp.convert_hybrid_block(net, "float16", cast_optional_params=True)
    assert (converted(x).asscalar(), net(x).asscalar()) == (1, 1 + 2**-12)
    with pytest.raises(NotImplementedError, match="operators cannot be chosen"):
        mx.contrib.amp.convert_hybrid_block(net, fp32_ops=["FullyConnected"])


def test_mixed_precision_takes_an_example_in_the_second_version(mx2):
    net, x = mx2.gluon.nn.Dense(1), mx2.np.ones((1, 2))
    net.initialize()
    assert mx2.amp.convert_hybrid_block(net, x, "bfloat16", device=mx2.cpu())(x).dtype == "bfloat16"
    assert mx2.amp.convert_hybrid_block(net, [x])(x).dtype == "float16"


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_an_old_programs_own_update_gets_master_weights(mx, stype):
    class Plain(mx.optimizer.Optimizer):
        def create_state(self, index, weight):
            return mx.nd.zeros_like(weight)

        def update(self, index, weight, grad, state):
            state[:] = grad * 2**-14
            weight[:] -= state

    parameter = parameter_of(numpy.ones((1, 1), "float16"), grad_stype=stype)
    assert trained(mx.gluon.Trainer([parameter], Plain()), parameter, [1] * 16) == 1 - 2**-10


@pytest.mark.parametrize("version", ["mx", "mx2"])
def test_old_code_reaches_mxnets_private_attributes(version, request):
    mx = request.getfixturevalue(version)
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.BatchNorm(epsilon=0), mx.gluon.nn.Dropout(0.5))
    net.initialize()
    norm, dropout = net._children.values()
    norm._use_global_stats, dropout._rate, norm._reg_params["beta"]._grad_req = True, 0, "null"
    with mx.autograd.record():
        result = net((mx.nd if version == "mx" else mx.np).array([[1], [3]]))
    assert (result.asnumpy().tolist(), norm.beta.grad_req) == ([[1], [3]], "null")
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.25})
    assert (trainer._optimizer.lr, trainer._params[0]) == (0.25, norm.gamma)


@pytest.mark.parametrize("version", ["mx", "mx2"])
def test_one_recurrent_layer_takes_a_dropout_and_ignores_it(version, request):
    mx = request.getfixturevalue(version)
    layer, x = mx.gluon.rnn.GRU(2, dropout=1), (mx.nd if version == "mx" else mx.np).ones((2, 1, 3))
    assert repr(layer).startswith("GRU(-1 -> 2")
    layer.initialize()
    expected = layer(x).asnumpy()
    with mx.autograd.train_mode():
        assert_allclose(layer(x).asnumpy(), expected)
