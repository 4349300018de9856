"""A run that is stopped and resumed, against one that never stops."""

import copy
import io
import itertools
import logging
import math
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy
import pytest

import glueball as mx
from glueball import autograd, gluon, lr_scheduler, np
from glueball.gluon import nn
from glueball.gluon.contrib import estimator as E
from glueball.gluon.data import ArrayDataset, DataLoader
from glueball.gluon.utils import load_checkpoint, save_checkpoint, split_and_load

X = numpy.random.default_rng(0).normal(size=(14, 3)).astype("float32")
PLAIN = ArrayDataset(X, X.argmax(1))
OWN_NOISE = PLAIN.transform_first(lambda x: np.array(x, device=mx.cpu()) + np.random.normal(size=3, device=mx.cpu()))
ALL_NOISE = OWN_NOISE.transform_first(lambda x: x * (numpy.random.normal() + random.random()))
LOSS = gluon.loss.SoftmaxCELoss()


def seed_all(seed):
    for module in (mx.random, numpy.random, random):
        module.seed(seed)


def make(seed, device=None):
    seed_all(seed)
    net = nn.HybridSequential()
    net.add(nn.Dense(4, in_units=3), nn.BatchNorm(in_channels=4), nn.Dropout(0.3), nn.Dense(3, in_units=4))
    net.initialize(device=device)
    return net, gluon.Trainer(net.collect_params(), "adam", {"lr_scheduler": lr_scheduler.CosineScheduler(20, 0.1)})


def bits(net):
    return {path: [x.tobytes() for x in parameter.list_data()] for path, parameter in net.collect_params().items()}


def run(net, trainer, loader, first_epoch=0):
    """Returns a checkpoint from after each batch and each epoch."""
    files, devices = [], net[0].weight.list_device()

    def save(epoch):
        save_checkpoint(file := io.BytesIO(), net, trainer, loader, {"epoch": epoch})
        files.append(file.getvalue())

    for epoch in range(first_epoch, 2):
        for x, y in loader:
            with autograd.record():
                parts = zip(split_and_load(x, devices), split_and_load(y, devices), strict=True)
                losses = [LOSS(net(part), label) for part, label in parts]
            autograd.backward(losses)
            trainer.step(len(x))
            save(epoch)
        save(epoch + 1)
    return files


class Lazy:
    """Draws each index only when it is asked for, between the model's own draws."""

    def __init__(self, draw):
        self.draw = draw

    def __iter__(self):
        return (self.draw() for _ in range(16))


def with_own_generators(workers):
    order, noise, legacy = random.Random(0), numpy.random.default_rng(1), numpy.random.RandomState(2)
    data = PLAIN.transform_first(lambda x: x * noise.normal() + legacy.normal())
    return DataLoader(data, 4, sampler=Lazy(lambda: order.randrange(14)), num_workers=workers)


LOADERS = {
    "own generators": lambda: with_own_generators(0),
    "own generators in a process": lambda: with_own_generators(1),
    "shuffled": lambda: DataLoader(ALL_NOISE, 4, shuffle=True),
    "rollover": lambda: DataLoader(PLAIN, 4, shuffle=True, last_batch="rollover"),
    "threads": lambda: DataLoader(OWN_NOISE, 4, last_batch="rollover", num_workers=2, thread_pool=True),
    "processes": lambda: DataLoader(ALL_NOISE, 6, shuffle=True, num_workers=1),
    "lazy sampler": lambda: DataLoader(PLAIN, 4, sampler=Lazy(lambda: int(np.random.randint(14)))),
    "lazy sampler ahead": lambda: DataLoader(
        PLAIN, 4, sampler=Lazy(lambda: int(np.random.randint(14))), num_workers=1, thread_pool=True
    ),
    "NumPy's sampler": lambda: DataLoader(
        PLAIN, 4, sampler=Lazy(lambda: numpy.random.randint(14)), num_workers=1, thread_pool=True
    ),
}


def assert_resumes_anywhere(new_loader, device=None, hybridize=False, every=1):
    net, trainer = make(1, device)
    net.hybridize(hybridize)
    files = run(net, trainer, new_loader())
    for at, file in list(enumerate(files))[::every]:
        (other, its_trainer), loader = make(2, device), new_loader()
        other.hybridize(hybridize)
        epoch = load_checkpoint(io.BytesIO(file), other, its_trainer, loader)["epoch"]
        assert run(other, its_trainer, loader, epoch) == files[at + 1 :]
        assert bits(other) == bits(net)


@pytest.mark.parametrize("kind", LOADERS)
def test_a_loop_resumes_after_any_batch(kind):
    assert_resumes_anywhere(LOADERS[kind])


def test_hybridized_on_each_kind_of_device(device):
    assert_resumes_anywhere(LOADERS["rollover"], hybridize=True, every=4)


def test_each_device_keeps_its_running_statistics():
    assert_resumes_anywhere(LOADERS["rollover"], [mx.cpu(0), mx.cpu(1)], every=4)


def stopped_in_a_pass(loader, net):
    batches = iter(loader)
    next(batches), next(batches)
    save_checkpoint(file := io.BytesIO(), net, loader=loader)
    return io.BytesIO(file.getvalue()), batches


def test_earlier_samples_are_not_loaded_again_and_a_position_can_be_passed_on():
    (net, _), loaded = make(1), []
    data = PLAIN.transform(lambda x, y: (loaded.append(y), x)[1])
    file, rest = stopped_in_a_pass(DataLoader(data, 4, shuffle=True), net)
    for _ in range(2):
        load_checkpoint(file, net, loader=(loader := DataLoader(data, 4, shuffle=True)))
        save_checkpoint(file := io.BytesIO(), net, loader=loader)
        file.seek(0)
    loaded.clear()
    resumed = [x.tolist() for x in copy.copy(loader)]
    assert len(loaded) == 6
    assert resumed == [x.tolist() for x in rest]


def test_a_sampler_with_a_state_of_its_own_is_noticed():
    net, _ = make(1)
    loader = DataLoader(PLAIN, 4, sampler=Lazy(itertools.cycle(range(14)).__next__))
    load_checkpoint(stopped_in_a_pass(loader, net)[0], net, loader=loader)
    with pytest.raises(RuntimeError, match="another order"):
        list(loader)


def test_everything_that_does_not_fit_is_listed_and_nothing_changes():
    net, trainer = make(1)
    file = io.BytesIO(run(net, trainer, DataLoader(PLAIN, 4))[0])
    other, _ = make(2)
    other.add(nn.Dense(1, in_units=3))
    other[4].initialize()
    parts = other, gluon.Trainer(other.collect_params(), "sgd"), DataLoader(PLAIN.take(9), 3)
    save_checkpoint(before := io.BytesIO(), *parts)
    with pytest.raises(ValueError, match="run, which is unchanged") as caught:
        load_checkpoint(file, *parts)
    for words in ("  '4.bias' is missing", "is Adam", "samples is 14", "batch size is 4"):
        assert words in str(caught.value)
    save_checkpoint(after := io.BytesIO(), *parts)
    assert after.getvalue() == before.getvalue()


def test_lists_extras_and_nets_without_values(tmp_path):
    (first, trainer), (second, _) = make(1), make(2)
    run(first, trainer, DataLoader(PLAIN, 7))
    extra = {"best": -math.inf, 3: (None, [True, "é", 2**70]), "scalar": numpy.float16(0.5), "ema": np.arange(2)}
    save_checkpoint(tmp_path / "a", [first, second], [trainer], extra=extra)
    blank = [nn.HybridSequential() for _ in range(2)]
    for net in blank:
        net.add(nn.Dense(4), nn.BatchNorm(), nn.Dropout(0.3), nn.Dense(3))
    its_trainer = gluon.Trainer(blank[0].collect_params(), "adam", {"lr_scheduler": lr_scheduler.CosineScheduler(9)})
    assert repr(load_checkpoint(tmp_path / "a", blank, its_trainer)) == repr(extra)
    assert (list(map(bits, blank)), its_trainer.learning_rate) == ([bits(first), bits(second)], trainer.learning_rate)
    with pytest.raises(ValueError, match=r"(?s)2 net\(s\), not 1.*0 loader\(s\), not 1"):
        load_checkpoint(tmp_path / "a", first, loader=DataLoader(PLAIN, 7))
    with pytest.raises(TypeError, match="extra/f: it is a builtin"):
        save_checkpoint(tmp_path / "a", first, extra={"f": print})
    with pytest.raises(TypeError, match="net must be a Block"):
        save_checkpoint(tmp_path / "a", trainer, first)


class Interfering(E.EpochBegin, E.BatchBegin, E.EpochEnd):
    """Changes the run at events on either side of a checkpoint, and may end it."""

    priority = 5

    def __init__(self, last, end):
        self.batches, self.last, self.end = 0, last, end

    def get_state(self):
        return self.batches

    def set_state(self, state):
        self.batches = state

    def epoch_begin(self, estimator):
        estimator.trainer.optimizer.wd += 0.01

    def batch_begin(self, estimator, batch):
        self.batches += 1
        if self.batches == self.last:
            self.end()

    def epoch_end(self, estimator):
        estimator.trainer.optimizer.lr_scheduler.base_lr *= 1 - 1 / self.batches


class Reshuffled(DataLoader):
    """With a loop of its own, a loader is like any other iterable."""

    def __init__(self):
        super().__init__(PLAIN, 4)

    def __iter__(self):
        return iter(DataLoader(OWN_NOISE, 4, shuffle=True))


def interrupt():
    raise KeyboardInterrupt


def fitted(folder, seed, data, last=None, end=interrupt, period=1, patience=9, **length):
    net, trainer = make(seed)
    model = E.Estimator(net, LOSS, ["acc", "pcc"], trainer=trainer)
    model.logger.setLevel(logging.ERROR)
    handlers = [
        E.CheckpointHandler(folder, "m", "validation loss", 0, True, "auto", 1, period, 1, resume_from_checkpoint=True),
        E.EarlyStoppingHandler("validation loss", 10, patience),
        Interfering(last, end),
    ]
    history = model.fit(data, DataLoader(PLAIN, 14), event_handlers=handlers, **length or {"epochs": 3})
    return bits(net), history.epochs, repr(dict(history)), Path(folder, "m-best.params").read_bytes()


@pytest.mark.parametrize(("last", "period"), [(5, 1), (7, 3), (7, None)])
@pytest.mark.parametrize("data", [LOADERS["shuffled"], Reshuffled], ids=["loader", "iterable"])
def test_a_fit_resumes(tmp_path, data, last, period):
    with pytest.raises(KeyboardInterrupt):
        fitted(tmp_path / "broken", 1, data(), last, period=period)
    assert fitted(tmp_path / "broken", 2, data(), period=period) == fitted(tmp_path / "whole", 1, data(), period=period)


def test_early_stopping_remembers(tmp_path):
    data = LOADERS["shuffled"]
    whole = fitted(tmp_path / "whole", 1, data(), period=None, patience=2, epochs=9)
    with pytest.raises(KeyboardInterrupt):
        fitted(tmp_path / "broken", 1, data(), 10, period=None, patience=2, epochs=9)
    assert whole[1] == [0, 1, 2]
    for _ in range(2):
        assert fitted(tmp_path / "broken", 2, data(), period=None, patience=2, epochs=9) == whole


def test_a_fit_that_dies_after_its_last_batch_ends_the_epoch(tmp_path, monkeypatch):
    data = LOADERS["shuffled"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Interfering, "epoch_end", lambda *_: interrupt())
        fitted(tmp_path / "broken", 1, data(), batches=2)
    assert fitted(tmp_path / "broken", 2, data(), batches=2) == fitted(tmp_path / "whole", 1, data(), batches=2)


def test_a_killed_process_with_workers_resumes_in_another(tmp_path):
    program = (
        "import runpy, signal, sys; test = runpy.run_path(sys.argv[1]); "
        "test['fitted'](sys.argv[2], 1, test['LOADERS']['processes'](), 5, lambda: signal.raise_signal(signal.SIGKILL))"
    )
    assert subprocess.run([sys.executable, "-c", program, __file__, tmp_path / "broken"]).returncode == -signal.SIGKILL
    assert (tmp_path / "broken" / "m-epoch1batch4.states").exists()
    data = LOADERS["processes"]
    assert fitted(tmp_path / "broken", 2, data()) == fitted(tmp_path / "whole", 1, data())
