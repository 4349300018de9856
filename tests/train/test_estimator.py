"""The fit loop, against the same training written out."""

import copy
import io
import logging
import math
import multiprocessing
import re
import sys

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import glueball as mx
from glueball import autograd, gluon, np
from glueball.gluon import metric, nn
from glueball.gluon.contrib import estimator as E
from glueball.gluon.data import ArrayDataset, DataLoader

X = numpy.random.default_rng(0).normal(size=(21, 3)).astype("float32")
DATA = ArrayDataset(X, X.argmax(1))
BATCHES, HELD_OUT = DataLoader(DATA, 10), DataLoader(DATA.take(7), 4)
LOSS = gluon.loss.SoftmaxCELoss()


def estimator(net=None, loss=LOSS, **options):
    net = nn.Dense(3, in_units=3) if net is None else net
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.5, "momentum": 0.5})
    return E.Estimator(net, loss, trainer=trainer, **options)


def test_it_is_the_usual_loop(chain, hybridize, capsys):
    net = chain(nn.Dense(8, "relu", in_units=3), nn.Dropout(0.3), nn.Dense(3, in_units=8))
    net.initialize()
    twin = copy.deepcopy(net)
    net.hybridize(hybridize)
    mx.random.seed(1)
    history = estimator(net).fit(BATCHES, HELD_OUT, epochs=3)

    mx.random.seed(1)
    trainer, expected = estimator(twin).trainer, []
    for _ in range(3):
        totals = numpy.zeros(2)
        for x, y in BATCHES:
            with autograd.record():
                losses = LOSS(logits := twin(x), y)
            losses.backward()
            trainer.step(len(x))
            totals += (logits.argmax(1) == y).sum().item(), losses.sum().item()
        logits, y = twin(np.array(X[:7])), np.array(X[:7].argmax(1))
        expected.append([*totals / 21, (logits.argmax(1) == y).mean().item(), LOSS(logits, y).mean().item()])
    names = [f"{phase} {name}" for phase in ("training", "validation") for name in ("accuracy", type(LOSS).__name__)]
    assert (list(history), history.epochs) == (names, [0, 1, 2])
    assert_allclose(numpy.transpose(list(history.values())), expected, rtol=1e-5)
    assert_allclose(net[0].weight.data().asnumpy(), twin[0].weight.data().asnumpy(), atol=1e-6)
    printed = capsys.readouterr()
    assert printed.err == ""
    assert re.fullmatch(rf"\[Epoch 2] .* s, .*{names[3]}: {history[names[3]][2]:.4g}", printed.out.splitlines()[2])


@pytest.mark.parametrize("variation", ["devices", "loss scaling"])
def test_other_ways_to_the_same_parameters(variation):
    plain = estimator()
    other = estimator(
        copy.deepcopy(plain.net), ctx=[mx.cpu(1), mx.cpu(2), mx.cpu(3)] if variation == "devices" else None
    )
    if variation == "loss scaling":
        mx.amp.init_trainer(other.trainer)
    histories = [list(each.fit(BATCHES, HELD_OUT, 2).values()) for each in (plain, other)]
    assert_allclose(*histories, rtol=1e-5)
    assert len(other.net.weight.list_data()) == (3 if variation == "devices" else 1)


class Diary(E.TrainBegin, E.TrainEnd, E.EpochBegin, E.EpochEnd, E.BatchBegin, E.BatchEnd):
    def __init__(self):
        self.text = ""
        for event, mark in zip(("train", "epoch", "batch"), ("{}", "[]", "()"), strict=True):
            setattr(self, f"{event}_begin", lambda estimator, mark=mark, **details: self.note(mark[0]))
            setattr(self, f"{event}_end", lambda estimator, mark=mark, **details: self.note(mark[1]))

    def note(self, mark):
        self.text += mark


def test_events_periods_and_a_limit_on_batches(capsys):
    model, diary = estimator(), Diary()
    validation = E.ValidationHandler(HELD_OUT, model.evaluate, 2, event_handlers=diary)
    history = model.fit(BATCHES, event_handlers=[diary, validation, E.LoggingHandler(2)], batches=7)
    assert diary.text == "{[()()()][()()()[()()]][()]}"
    assert [math.isnan(value) for value in history["validation accuracy"]] == [True, False, True]
    lines = capsys.readouterr().out.splitlines()
    assert ["validation" in line for line in lines] == [False, False, False, True, False, False]
    assert lines[2].startswith("[Epoch 1][Batch 1] training accuracy")
    assert model.evaluate(HELD_OUT) == dict(each.get() for each in model.val_metrics)
    assert capsys.readouterr().out.startswith("[Validation]")


def test_a_handler_stops_the_fit_and_an_error_leaves_no_worker():
    class Impatient(E.BatchEnd):
        def batch_end(self, estimator, pred, **details):
            return pred[0].shape == (10, 3) or 1 / 0

    model = estimator()
    assert model.fit(BATCHES, epochs=5, event_handlers=Impatient()).epochs == [0]
    assert model.train_metrics[0].num_inst == 10
    with pytest.raises(ZeroDivisionError):
        model.fit(DataLoader(DATA, 2, num_workers=1), epochs=1, event_handlers=Impatient())
    assert multiprocessing.active_children() == []


def scripted(values):
    """An estimator whose validation metric takes these values in turn, over one batch."""
    remaining = iter(values)
    return estimator(val_metrics=metric.CustomMetric(lambda label, pred: next(remaining), "score"))


ONE_BATCH = DataLoader(DATA, 21)


@pytest.mark.parametrize(
    ("options", "values", "epochs"),
    [
        ({"mode": "min"}, [3, 2, 2, 1, 0], 3),
        ({"mode": "min", "patience": 2}, [3, 4, 2, 2, 5, 1, 0], 5),
        ({"mode": "max", "min_delta": 0.5, "patience": 2}, [1, 1.3, 1.6, 2, 2.1, 9], 5),
        ({"mode": "max", "baseline": 5, "patience": 2}, [1, 2, 3], 2),
        ({"mode": "max", "patience": 2}, [1, math.nan, math.nan, 2], 3),
    ],
)
def test_early_stopping(options, values, epochs):
    handler = E.EarlyStoppingHandler("validation score", **options)
    for _ in range(2):
        assert len(scripted(values).fit(ONE_BATCH, ONE_BATCH, len(values), handler).epochs) == epochs


def test_patience_counts_only_validated_epochs_and_metrics_know_their_direction():
    model = scripted([1, 2, 3, 3])
    handlers = [
        E.ValidationHandler(ONE_BATCH, model.evaluate, 2),
        E.EarlyStoppingHandler(model.val_metrics[0], mode="max"),
    ]
    assert len(model.fit(ONE_BATCH, None, 20, handlers).epochs) == 8
    handlers = [
        E.EarlyStoppingHandler("validation loss"),
        E.EarlyStoppingHandler("training accuracy", baseline=-1, patience=3),
    ]
    assert len(estimator().fit(ONE_BATCH, ONE_BATCH, 3, handlers).epochs) == 3


def weights(path):
    with numpy.load(path) as saved:
        return saved["weight"]


def test_checkpoints_keep_the_best_and_the_latest_and_resume(tmp_path):
    folder = tmp_path / "模型 1"

    def fit(model, epochs, **options):
        handler = E.CheckpointHandler(folder, "a.b", "validation score", save_best=True, mode="max", **options)
        return model.fit(BATCHES, ONE_BATCH, epochs, handler)

    def stems():
        return sorted(path.stem.removeprefix("a.b-") for path in folder.glob("*.params"))

    first = scripted([1, 5, math.nan])
    fit(first, 3, max_checkpoints=2, resume_from_checkpoint=True)
    assert stems() == ["best", "epoch1batch6", "epoch2batch9"]
    best = weights(folder / "a.b-epoch1batch6.params")
    assert_array_equal(weights(folder / "a.b-best.params"), best)

    (folder / "a.b-epoch7batch99.params").write_bytes(b"a checkpoint that was never finished")
    second = scripted([4, 3])
    assert fit(second, 3, resume_from_checkpoint=True).epochs == [0, 1, 2]
    assert_array_equal(second.net.weight.data().asnumpy(), first.net.weight.data().asnumpy())
    history = fit(second, 5, resume_from_checkpoint=True, batch_period=7, max_checkpoints=3)
    assert_array_equal(history["validation score"], [1, 5, math.nan, 4, 3])
    assert stems() == ["best", "epoch3batch12", "epoch4batch14", "epoch4batch15", "epoch7batch99"]
    assert_array_equal(weights(folder / "a.b-best.params"), best)


def test_defaults_and_a_partly_initialized_net(chain):
    net = chain(nn.Dense(2, in_units=3), nn.Dense(1))
    net[0].initialize("ones", mx.cpu(1))
    error = metric.MAE()
    with pytest.warns(UserWarning, match="SGD at a rate of 0.001"):
        model = E.Estimator(net, gluon.loss.L2Loss(), error, [error, "rmse"], mx.init.Constant(2))
    values = model.evaluate([(X, 4 * X.sum(1) + 3)])
    assert values == pytest.approx({"validation mae": 3, "validation rmse": 3, "validation L2Loss": 4.5})
    assert (model.train_metrics[0], error.name, error.num_inst, model.device) == (error, "training mae", 0, [mx.cpu(1)])
    model.fit([(X, X[:, 0])], epochs=1, event_handlers=E.MetricHandler(error))
    assert [each.num_inst for each in model.train_metrics] == [21, 21]


def test_a_terminal_gets_a_bar_unless_the_logger_is_quiet(monkeypatch, capsys):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    model = estimator()
    for level in (logging.INFO, logging.WARNING):
        monkeypatch.setattr(sys, "stderr", Terminal())
        model.logger.setLevel(level)
        model.fit(BATCHES, HELD_OUT, 1)
        is_shown = re.search(r"(?s)Epoch 0: .*0/3.*Validation: .*0/2", sys.stderr.getvalue())
        assert bool(is_shown) == bool(capsys.readouterr().out) == (level == logging.INFO)


def test_the_history_plots_itself(tmp_path, monkeypatch):
    model = estimator(train_metrics=["acc", metric.F1(class_type="multiclass", average=None)])
    history = model.fit(BATCHES, epochs=4, event_handlers=E.ValidationHandler(HELD_OUT, model.evaluate, 2))
    accuracy, f1, _ = history.plot(tmp_path / "history.png").axes
    training, validation = (line.get_xydata().T.tolist() for line in accuracy.lines)
    assert training == [[0, 1, 2, 3], history["training accuracy"]]
    assert validation == [[1, 3], history["validation accuracy"][1::2]]
    assert (f1.get_title(), len(f1.lines)) == ("f1", 6)
    with Image.open(tmp_path / "history.png") as picture:
        assert picture.format == "PNG"
    assert history._repr_png_().startswith(b"\x89PNG")
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert history._repr_png_() is None
    with pytest.raises(ImportError, match=r"pip install.*plot"):
        history.plot()


class Forgetful(E.EpochEnd):
    def batch_end(self, estimator, **details):
        pass


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: m.fit(BATCHES), "either epochs or batches"),
        (lambda m: m.fit(BATCHES, epochs=0), "epochs must be at least 1"),
        (lambda m: m.fit(DATA, epochs=1), "wrap it in a DataLoader"),
        (lambda m: m.fit(BATCHES, 5, 1), "val_data must give batches"),
        (lambda m: m.fit(iter(BATCHES), batches=9), "serves only once"),
        (lambda m: m.fit([(X, X, X)], epochs=1), "not 3 fields"),
        (lambda m: m.fit(BATCHES, None, 1, E.LoggingHandler), "must be an instance"),
        (lambda m: m.fit(BATCHES, None, 1, Forgetful()), "only if it inherits BatchEnd"),
        (lambda m: m.fit(BATCHES, None, 1, E.EarlyStoppingHandler("loss")), "one of .*'validation loss'"),
        (lambda m: m.fit(BATCHES, None, 1, E.EarlyStoppingHandler("validation loss")), "no val_data"),
        (lambda m: m.fit(BATCHES, None, 1, E.EarlyStoppingHandler(metric.Accuracy())), "has no value"),
        (lambda m: m.fit(BATCHES, None, 1, E.EarlyStoppingHandler(metric.create(max))), "mode='min' or mode='max'"),
        (lambda m: E.CheckpointHandler("unused", save_best=True), "needs a monitor"),
        (lambda m: estimator(loss=gluon.loss.L2Loss), "must be an instance"),
        (lambda m: estimator(train_metrics=["f1", "f1"]), "names of their own"),
        (lambda m: estimator(m.net, initializer="ones"), "initializer is not used"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises((TypeError, ValueError, UserWarning), match=message):
        mistake(estimator())


def fitted_with_checkpoints(folder, epochs, val_net=None, **options):
    net, batches = gluon.nn.Dense(1), [(np.ones((2, 2)), np.ones(2))]
    model = E.Estimator(net, gluon.loss.L2Loss(), trainer=gluon.Trainer(net.collect_params(), "sgd"), val_net=val_net)
    model.fit(batches, batches, epochs, E.CheckpointHandler(folder, "m", "validation loss", save_best=True, **options))
    return model


def test_an_earlier_fit_s_checkpoints_are_neither_overwritten_nor_resumed(tmp_path):
    fitted_with_checkpoints(tmp_path, 3)
    earlier = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    weight = fitted_with_checkpoints(tmp_path, 1).net.weight.data()
    assert {path.name: path.read_bytes() for path in (tmp_path / "m-earlier.1").iterdir()} == earlier
    resumed = fitted_with_checkpoints(tmp_path, 1, resume_from_checkpoint=True)
    assert (resumed.history.epochs, resumed.net.weight.data().tolist()) == ([0], weight.tolist())


def test_parameters_that_only_val_net_has_are_resumed(tmp_path):
    first, second = gluon.nn.Dense(1), gluon.nn.Dense(1)
    fitted_with_checkpoints(tmp_path, 1, first)
    fitted_with_checkpoints(tmp_path, 2, second, resume_from_checkpoint=True)
    assert second.weight.data().tolist() == first.weight.data().tolist()


def test_a_failed_plot_keeps_the_old_file(tmp_path, monkeypatch):
    history = fitted_with_checkpoints(tmp_path, 1).history
    (path := tmp_path / "history.svg").write_text("old")
    monkeypatch.setattr("matplotlib.backends.backend_svg.RendererSVG.finalize", None)
    with pytest.raises(TypeError):
        history.plot(path)
    assert path.read_text() == "old"
