"""The stored samples of each format still open, and no checkpoint, however altered, is half loaded."""

import copy
import io
import json
import random
import runpy
from pathlib import Path

import numpy
import pytest
from numpy.testing import assert_allclose

from glueball import amp, autograd, gluon, lr_scheduler, np, npx
from glueball.gluon import nn
from glueball.gluon.contrib import estimator as E
from glueball.gluon.data import ArrayDataset, DataLoader
from glueball.gluon.utils import load_checkpoint, save_checkpoint

SAMPLES = Path(__file__).parents[1] / "samples"
X = numpy.arange(12, dtype="float32").reshape(6, 2) / 8


def new_run(rate=0.5, scales=True):
    net = nn.Dense(1, in_units=2)
    net.initialize("ones")
    schedule = lr_scheduler.FactorScheduler(1, 0.5, base_lr=rate)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.5, "lr_scheduler": schedule})
    if scales:
        amp.init_trainer(trainer)
    return net, trainer, DataLoader(ArrayDataset(X, X[:, 0]), 2, shuffle=True)


def step(net, trainer, x):
    with autograd.record(), amp.scale_loss(net(x), trainer) as scaled:
        scaled.backward()
    trainer.step(1)


def fit(folder, epochs, rate=0.5):
    net, trainer, loader = new_run(rate, scales=False)
    handler = E.CheckpointHandler(folder, "format-1-fit", resume_from_checkpoint=True)
    return E.Estimator(net, gluon.loss.L2Loss(), trainer=trainer).fit(loader, epochs=epochs, event_handlers=handler)


def test_the_samples_of_arrays():
    net = nn.HybridSequential()
    net.add(nn.Dense(2))
    net.load_parameters(SAMPLES / "format-1.safetensors")
    assert (net[0].weight.data().tolist(), net[0].bias.data().tolist()) == ([[0, 1, 2], [3, 4, 5]], [0.5, -1])
    assert npx.load(SAMPLES / "format-1.npy").tolist() == [[0, 1, 2], [3, 4, 5]]


def test_the_sample_of_a_trainer():
    """It took one step at a rate of 0.5 with a gradient of 1."""
    net, trainer, _ = new_run(rate=9)
    trainer.load_states(SAMPLES / "format-1.states")
    step(net, trainer, np.ones((1, 2)))
    assert net.weight.data().tolist() == [[1 - 0.5 * 0.5 - 0.25] * 2]


def test_the_sample_of_a_run():
    """It was saved after its first batch; `extra` has what that run went on to give."""
    net, trainer, loader = new_run(rate=9)
    expected = load_checkpoint(SAMPLES / "format-1.checkpoint", net, trainer, loader)
    for x, _ in loader:
        step(net, trainer, x)
    assert net.weight.data().tolist() == expected["weight"]
    assert (numpy.random.random(), random.random()) == expected["draws"]


def test_the_sample_of_a_run_between_two_steps():
    """It has added up a gradient of 1 for each weight."""
    net, trainer, loader = new_run(rate=9, scales=False)
    net.setattr("grad_req", "add")
    assert load_checkpoint(SAMPLES / "format-2.checkpoint", net, trainer, loader) == {"epoch": 0}
    trainer.step(1)
    assert (net.weight.data().tolist(), len(list(loader))) == ([[0.5, 0.5]], 2)


def test_the_sample_of_a_fit(tmp_path):
    name = "format-1-fit-epoch0batch3.states"
    (tmp_path / name).write_bytes((SAMPLES / name).read_bytes())
    whole = fit(tmp_path / "whole", 2)
    assert_allclose(fit(tmp_path, 2, rate=9)["training L2Loss"], whole["training L2Loss"], 1e-5)


RULES = runpy.run_path(str(SAMPLES / "rules_1.py"))


@pytest.mark.parametrize("saves_again", [False, True])
def test_old_states_resume_by_their_own_rules(saves_again):
    nets, trainers = RULES["new_runs"]()
    expected = load_checkpoint(SAMPLES / "format-1-rules.checkpoint", nets, trainers)
    trainers[0].load_states(SAMPLES / "format-1-adamw.states")
    if saves_again:
        save_checkpoint(file := io.BytesIO(), nets, trainers)
        nets, trainers = RULES["new_runs"]()
        load_checkpoint(io.BytesIO(file.getvalue()), nets, trainers)
    for weight, wanted in zip(RULES["train"](nets, trainers), expected, strict=True):
        assert_allclose(weight, wanted, 1e-6)


def test_new_states_bring_the_new_rule_back():
    (nets, trainers), fresh = RULES["new_runs"](), RULES["new_runs"]()
    save_checkpoint(file := io.BytesIO(), *fresh)
    load_checkpoint(SAMPLES / "format-1-rules.checkpoint", nets, trainers)
    load_checkpoint(io.BytesIO(file.getvalue()), nets, trainers)
    assert RULES["train"](nets, trainers) == RULES["train"](*fresh)


def with_document(arrays, document):
    text = numpy.frombuffer(json.dumps(document).encode(), "uint8")
    numpy.savez(file := io.BytesIO(), **arrays | {"checkpoint.json": text})
    return io.BytesIO(file.getvalue())


@pytest.fixture
def sample():
    with numpy.load(SAMPLES / "format-1.checkpoint") as arrays:
        return dict(arrays), json.loads(arrays["checkpoint.json"].tobytes())


def test_a_newer_version_is_refused(sample):
    arrays, document = sample
    with pytest.raises(ValueError, match=r"version 3.*upgrade Glueball"):
        load_checkpoint(with_document(arrays, document | {"version": 3}), *new_run())


def places_in(value):
    for key in value if isinstance(value, dict) else range(min(len(value), 6)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


def test_an_altered_document_loads_or_changes_nothing(sample):
    """The checksums are right, as they would be in a file made by hand."""
    (arrays, document), rng, refusals = sample, random.Random(0), []
    strays = [None, -1, 2**70, 1.5, "x", [], {}, [[]], {"array": "checkpoint.json"}, {"numpy": "?"}, {"tuple": [1]}]

    def snapshot(parts):
        save_checkpoint(file := io.BytesIO(), *parts)
        return file.getvalue()

    for _ in range(150):
        altered, parts = copy.deepcopy(document), new_run()
        holder, key = rng.choice(list(places_in(altered)))
        holder[key] = rng.choice(strays)
        if rng.random() < 0.2:
            del holder[key]
        before = snapshot(parts)
        try:
            load_checkpoint(with_document(arrays, altered), *parts)
        except ValueError as error:
            refusals.append(str(error))
            assert snapshot(parts) == before
    assert len(refusals) > 50
    assert all("the file" in message for message in refusals)
