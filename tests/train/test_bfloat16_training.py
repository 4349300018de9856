"""Training in bfloat16, from the loader to the metric."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import amp, autograd, cpu, gluon, init, np
from glueball.gluon import Trainer, data, loss, metric, nn
from optimizer_references import CASES
from training_steps import backward_with, parameter_of


def narrow(values):
    return np.array(values, "bfloat16").asnumpy()


@pytest.mark.parametrize("case", CASES)
def test_a_weight_is_the_rounding_of_float32_training(case):
    name, settings = CASES[case]
    start, *gradients = narrow(numpy.random.default_rng(0).normal(size=(9, 16)))
    short, wide = parameter_of(start), parameter_of(start.astype("float32"))
    trainer = Trainer([short, wide], name, settings | {"learning_rate": 0.01, "wd": 0.1})
    for gradient in gradients:
        backward_with(gradient, short, wide)
        trainer.step(1)
    assert (short.data().dtype, short.data().tobytes()) == (start.dtype, wide.data().astype("bfloat16").tobytes())


@pytest.mark.parametrize(("multi_precision", "expected"), [(False, 1), (True, 1 - 2**-7)])
@pytest.mark.parametrize(("stype", "lazy"), [("default", False), ("row_sparse", False), ("row_sparse", True)])
def test_small_updates_add_up_only_in_a_master(multi_precision, expected, stype, lazy):
    parameter = parameter_of(narrow([[1], [1]]), [cpu(0), cpu(1)], grad_stype=stype)
    settings = {"learning_rate": 2**-11, "multi_precision": multi_precision, "lazy_update": lazy}
    trainer = Trainer([parameter], "sgd", settings)
    for _ in range(16):
        backward_with([[0], [1]], parameter)
        trainer.step(2)
    assert [x.tolist() for x in parameter.list_data()] == [[[1], [expected]]] * 2


def test_rows_are_updated_without_a_master(device):
    parameter = parameter_of(narrow([[1, 2], [3, 4]]), device, grad_stype="row_sparse")
    trainer = Trainer([parameter], "sgd", {"learning_rate": 0.25, "multi_precision": False, "lazy_update": True})
    backward_with([[0, 0], [1, -2]], parameter)
    trainer.step(1)
    assert parameter.data().tolist() == [[1, 2], [2.75, 4.5]]


def test_clipping(device):
    gradient = np.full(1024, 3, "bfloat16")
    assert gluon.utils.clip_global_norm([gradient], 16) == 96
    assert (gradient == 0.5).all()


@pytest.mark.parametrize("start", [init.Xavier(), init.Orthogonal(), init.Normal(0.3), init.Constant(0.1)], ids=type)
def test_initializers_round_what_they_give_float32(start):
    def drawn(dtype):
        np.random.seed(0)
        parameter = gluon.Parameter("weight", shape=(4, 6), dtype=dtype, init=start)
        parameter.initialize()
        return parameter.data()

    assert drawn(np.bfloat16).dtype == "bfloat16"
    assert_allclose(drawn("bfloat16").astype("float32").asnumpy(), drawn("float32").asnumpy(), 2**-8, 1e-7)


def test_a_cast_keeps_batch_norm_wide_and_refuses_an_overflow(chain):
    net = chain(nn.Dense(2, in_units=1), nn.BatchNorm(in_channels=2))
    net.initialize()
    net[0].bias.set_data([1, 3.4e38])
    with pytest.raises(ValueError, match="which bfloat16 cannot"):
        net.cast("bfloat16")
    net[0].bias.set_data([1, 1e30])
    net.cast("bfloat16")
    assert (net[0].bias.dtype, net[1].running_var.dtype) == ("bfloat16", "float32")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_keeps_the_dtype(workers):
    values = narrow(numpy.arange(12).reshape(6, 2))
    samples = data.ArrayDataset(values, np.asarray(values), values[:, 0])
    for dataset in (samples, samples.transform(lambda *sample: sample)):
        batch, *_ = data.DataLoader(dataset, 3, num_workers=workers)
        assert [(x.dtype, x.tolist()) for x in batch] == [
            (values.dtype, x[:3].tolist()) for x in (values, values, values[:, 0])
        ]


@pytest.mark.parametrize("name", ["BinaryAccuracy", "F1", "MSE", "PearsonCorrelation"])
def test_metrics_see_the_same_numbers(name):
    scores = np.random.uniform(size=1000, dtype="bfloat16")
    labels, results = (np.random.uniform(size=1000) < scores).astype("bfloat16"), []
    for dtype in ("bfloat16", "float32"):
        (counter := getattr(metric, name)()).update([labels.astype(dtype)], [scores.astype(dtype)])
        results.append(counter.get()[1])
    assert_array_equal(*results)


@pytest.mark.parametrize("scales_loss", [False, True])
def test_a_net_learns_as_in_float32(chain, hybridize, scales_loss):
    ids = np.random.randint(0, 300, (64, 4))
    labels, criterion = ids[:, 0] % 3, loss.SoftmaxCrossEntropyLoss()

    def curve(dtype):
        np.random.seed(1)
        net = chain(nn.Embedding(300, 8), nn.LayerNorm(), nn.Conv1D(4, 3), nn.BatchNorm(), nn.GELU(), nn.Dense(3))
        net.initialize(init.Xavier())
        net(ids)
        net.cast(dtype)
        net.hybridize(hybridize)
        trainer = Trainer(net.collect_params(), "adam", {"learning_rate": 0.01})
        if scales_loss:
            amp.init_trainer(trainer)
        for _ in range(20):
            with autograd.record():
                losses = criterion(net(ids), labels)
                if scales_loss:
                    with amp.scale_loss(losses, trainer) as scaled:
                        scaled.backward()
                else:
                    losses.backward()
            trainer.step(len(ids))
            assert losses.dtype == "float32"
            yield losses.astype("float32").mean().item()

    found, expected = list(curve("bfloat16")), list(curve("float32"))
    assert found[-1] < found[0] / 2
    assert_allclose(found, expected, atol=0.02)
