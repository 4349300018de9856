"""Steps whose gradients may be summed during backward. `python overlapping.py cpu|gpu|emulated` checks them."""

import contextlib
import sys
from unittest import TestCase

import numpy
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import amp, autograd, gluon, mpi, np
from glueball.gluon import nn
from glueball.graph.runtime import stages
from glueball.train.distributed import early_sums, sums
from glueball.train.distributed.world import joined

RANK, SIZE, LAYERS = mpi.rank(), mpi.size(), 4
LOSS = gluon.loss.SoftmaxCrossEntropyLoss()
sums.BUCKET_BYTES, stages._FEWEST_BYTES = 400, 1  # a bucket for each layer

events = []


def noting(owner, name, event):
    original = getattr(owner, name)
    setattr(owner, name, lambda *args: (events.extend(event(*args)), original(*args))[1])


noting(sums, "dense_over_ranks", lambda world, groups, links: ["late"] * len(groups))
noting(early_sums, "Bucket", lambda values, link: ["early"])
noting(stages.Plan, "run", lambda plan, inputs: ["plan"])


def backward(net, step, trainer=None, label=None):
    random = numpy.random.default_rng([RANK, step])
    x, labels = np.array(random.normal(size=(3, 9)), "float32"), np.array(random.integers(9, size=3), "int64")
    with autograd.record():
        losses = LOSS(net(x), labels if label is None else np.array([label] * 3, "int64"))
        if trainer is not None:
            with amp.scale_loss(losses, trainer) as scaled:
                return scaled.backward()
    losses.backward()


def plain(net, step):
    backward(net, step)


def twice_in_one_pass(net, step):
    backward(lambda x: net(net(x)), step)


def accumulated(net, step):
    net.setattr("grad_req", "add")
    net.zero_grad()
    for part in range(2):
        backward(net, 2 * step + part)


def more_passes_on_one_rank(net, step):
    for part in range(1 + (step == 3 and RANK == 1)):
        backward(net, 2 * step + part)


def fewer_layers_on_one_rank(net, step):
    net.zero_grad()
    backward(net[1:] if RANK else net, step)


def idle_rank(net, step):
    net.zero_grad()
    if not (RANK == 1 and step == 3):
        backward(net, step)


def changed_once(net, step):
    backward(net, step)
    if RANK == 0 and step == 3:
        net[1].bias.grad()[0] = 5


def changed_always(net, step):
    backward(net, step)
    net[1].bias.grad()[0] = 5


def after_a_failed_pass(net, step):
    class Failing(autograd.Function):
        def forward(self, x):
            return x.copy()

        def backward(self, g):
            raise ZeroDivisionError

    if RANK == 1 and step == 3:
        with contextlib.suppress(ZeroDivisionError):
            backward(lambda x: net[1:](Failing()(net[0](x))), 99)
    backward(net, step)


# With the number of buckets that rank 0 sends during the fourth step's backward, and at that step.
CASES = [
    (plain, 4, 0),
    (twice_in_one_pass, 4, 0),
    (accumulated, 4, 0),
    (more_passes_on_one_rank, 4, 4),
    (fewer_layers_on_one_rank, 4, 1),
    (idle_rank, 4, 4),
    (changed_once, 4, 1),
    (changed_always, 0, 4),
    (after_a_failed_pass, 4, 4),
]


def started(hybridized):
    mx.random.seed(0)
    net = nn.HybridSequential()
    net.add(*(nn.Dense(9, "tanh", in_units=9) for _ in range(LAYERS)))
    net.initialize(mx.init.Xavier())
    net.hybridize(hybridized)
    return net, gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1}, "mpi")


def flat(arrays):
    return numpy.concatenate([x.asnumpy().ravel() for x in arrays])


def weights_of(net):
    return flat(x.data() for x in net.collect_params().values())


def of_all_ranks(values):
    return numpy.array([numpy.frombuffer(data, values.dtype) for data in joined().gather(values.tobytes())])


def trained(case, hybridized, may_overlap=True):
    joined().background.is_available = may_overlap
    net, trainer = started(hybridized)
    for step in range(4):
        events.clear()
        case(net, step)
        gradients = of_all_ranks(flat(x.grad() for x in net.collect_params().values()))
        wanted = weights_of(net) - gradients.sum(0, "float64") / 8
        trainer.step(8)
        assert_allclose(weights_of(net), wanted, atol=1e-6, err_msg=case.__name__)
    assert (of_all_ranks(weights_of(net)) == weights_of(net)).all()
    return weights_of(net)


def check_cases(cases):
    for case, early, late in cases:
        for hybridized in (False, True):
            weights = trained(case, hybridized)
            counts = events.count("early"), events.count("late")
            assert RANK or counts == (early, late), (case.__name__, hybridized, counts)
            if case is plain:
                assert not hybridized or "plan" in events[events.index("early") : events.index("early", -6)]
                assert_array_equal(trained(case, hybridized, may_overlap=False), weights)


def check_scaled_and_clipped():
    """An overflow on one rank skips the step on all. Another sum between backward and the step does no harm."""
    net, trainer = started(hybridized=True)
    amp.init_trainer(trainer, scaler=amp.LossScaler(init_scale=4))
    for step in range(3):
        events.clear()
        before, factor = weights_of(net), numpy.inf if (RANK, step) == (1, 2) else 1.0
        backward(lambda x: net(x) * np.array(factor), step, trainer)  # noqa: B023
        assert mpi.allreduce(np.ones(1)).item() == SIZE
        amp.unscale(trainer)
        if step < 2:
            gluon.utils.clip_global_norm([x.grad() for x in net.collect_params().values()], 0.5)
        trainer.update(1)
        assert_allclose(numpy.linalg.norm(weights_of(net) - before), 0.5 * (step < 2), rtol=1e-4)
    assert (events.count("early"), events.count("late")) == (LAYERS, 1)


def check_bad_label():
    net, trainer = started(hybridized=True)
    for step in range(5):
        before, is_bad = weights_of(net), step % 3 == 0
        backward(net, step, label=9 if RANK == 1 and is_bad else None)
        if is_bad:
            with TestCase().assertRaisesRegex(IndexError if RANK == 1 else RuntimeError, "label"):  # noqa: PT027
                trainer.step(8)
        trainer.step(8)  # after the error, with zeros
        assert (weights_of(net) == before).all() == is_bad


def check_on_gpu(number):
    with mx.gpu(number):
        check_cases(CASES[:1] + CASES[4:5])
        check_bad_label()


def check_emulated():
    from emulated_gpu import nccl, stand_in
    from glueball.backends.cuda import runtime

    runtime.cupy, runtime.nccl = lambda: stand_in.CUPY, lambda: nccl
    check_on_gpu(0)
    assert not nccl.sums
    check_on_gpu(RANK)
    assert nccl.sums


if __name__ == "__main__":
    if sys.argv[1] == "emulated":
        check_emulated()
    else:
        with mx.Device(sys.argv[1]):
            check_cases(CASES)
            check_scaled_and_clipped()
            if sys.argv[1] == "gpu":
                check_bad_label()
    last = started(hybridized=False)
    backward(last[0], 0)
    last[1].step(8)
    if RANK == 0:  # offers that nobody answers must not keep the job from ending
        backward(last[0], 1)
    print("checked")
