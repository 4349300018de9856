"""The trainer in mixed precision and on two GPUs. Warnings are errors, so nothing here falls back."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from emulated_gpu import memory
from glueball import amp, autograd, gluon, np, npx
from glueball.backends.cuda.faults import RECORD_BYTES
from glueball.gluon import nn
from training_steps import backward_with, parameter_of

pytestmark = pytest.mark.gpu

LABELS = numpy.arange(8) % 2
IMAGES = numpy.random.default_rng(0).normal(size=(8, 1, 6, 6)) + LABELS.reshape(-1, 1, 1, 1)


@pytest.fixture
def both():
    if npx.num_gpus() < 2:
        pytest.skip("needs two GPUs")
    return [mx.gpu(0), mx.gpu(1)]


def _started(layers, x, devices, hybridize):
    """With the same weights on any devices."""
    mx.random.seed(0)
    net = nn.HybridSequential()
    net.add(*layers)
    net.initialize(mx.init.Xavier())
    net(x)
    net.reset_device(devices)
    net.hybridize(hybridize, strict=True)
    return net


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_half_precision_cnn_follows_the_cpus_float32_one(hybridize):
    def curve(dtype, device):
        layers = [nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(2)]
        net = _started(layers, np.array(IMAGES), device, hybridize)
        net.cast(dtype)
        trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.05, "multi_precision": True})
        amp.init_trainer(trainer, scaler=amp.LossScaler(init_scale=256, growth_interval=5))
        images, labels = np.array(IMAGES, dtype, device), np.array(LABELS, device=device)
        for _ in range(10):
            with autograd.record():
                losses = gluon.loss.SoftmaxCELoss()(net(images).astype("float32"), labels)
            with amp.scale_loss(losses, trainer) as scaled:
                scaled.backward()
            trainer.step(len(images))
            yield losses.mean().item()
        assert (net[0].weight.grad().dtype, net[0].weight.data().device) == (dtype, device)

    memory.counts.clear()
    narrow, wide = list(curve("float16", mx.gpu())), list(curve("float32", mx.cpu()))
    assert wide[-1] < wide[0] / 2
    assert_allclose(narrow, wide, 0.01)
    assert memory.counts["largest_download"] <= RECORD_BYTES


def test_float16_products_add_up_in_float32(gpu):
    ones = np.ones((2, 4096), "float16")  # a float16 sum would stop at 2,048
    assert ((ones @ ones.T).tolist(), ones.sum().item()) == ([[4096] * 2] * 2, 8192)


@pytest.mark.parametrize(("multi_precision", "expected"), [(False, 1), (True, 1 - 2**-10)])
@pytest.mark.parametrize(("stype", "lazy"), [("default", False), ("row_sparse", True)])
def test_small_updates_add_up_only_in_a_master(multi_precision, expected, stype, lazy):
    parameter = parameter_of(numpy.ones((2, 1), "float16"), mx.gpu(), grad_stype=stype)
    settings = {"learning_rate": 2**-14, "multi_precision": multi_precision, "lazy_update": lazy}
    trainer = gluon.Trainer([parameter], "sgd", settings)
    for _ in range(16):
        backward_with([[0], [1]], parameter)
        trainer.step(1)
    assert parameter.data().tolist() == [[1], [expected]]


@pytest.mark.parametrize("count", [1, 2])
def test_overflow_skips_the_step_and_the_scale_adapts(count, request):
    devices = request.getfixturevalue("both") if count == 2 else [mx.gpu()]
    parameter, path = parameter_of(numpy.zeros(1, "float16"), devices), []
    trainer = gluon.Trainer([parameter], "sgd", {"learning_rate": 1, "multi_precision": True})
    amp.init_trainer(trainer, scaler=(scaler := amp.LossScaler(growth_interval=2)))
    for _ in range(6):
        with autograd.record():
            losses = [x.astype("float32") * (2 / count) for x in parameter.list_data()]
            with amp.scale_loss(losses, trainer) as scaled:
                autograd.backward(scaled)
        trainer.step(2)
        path.append((parameter.list_data()[-1].item(), numpy.log2(scaler.loss_scale)))
    assert path == [(0, 15), (0, 14), (-1, 14), (-2, 15), (-2, 14), (-3, 14)]


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_two_gpus_train_like_the_cpu_with_the_whole_batch(both, is_sparse, hybridize):
    ids = np.array([[1, 7], [7, 2], [0, 0], [1, 3]], "int64")

    def trained(devices):
        layers = [nn.Embedding(9, 3, sparse_grad=is_sparse), nn.Dense(4, "tanh"), nn.Dense(2)]
        net = _started(layers, ids, devices, hybridize)
        trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.1, "lazy_update": is_sparse})
        memory.counts.clear()
        for step in range(3):
            with autograd.record():
                losses = [(net(part) - 1) ** 2 for part in gluon.utils.split_and_load((ids + step) % 9, devices)]
            autograd.backward(losses)
            trainer.step(len(ids))
        assert memory.counts["largest_download"] <= RECORD_BYTES
        return net.collect_params()

    replicated = trained(both)
    for path, single in trained([mx.cpu()]).items():
        assert replicated[path].list_device() == both
        first, second = (x.asnumpy() for x in replicated[path].list_data())
        assert_allclose(first, single.data().asnumpy(), 1e-4, 1e-6, err_msg=path)
        assert_array_equal(second, first)
