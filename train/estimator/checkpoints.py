"""Saves checkpoints during a fit, and takes up a fit again."""

import collections
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from glueball.blocks.parameter import Parameter
from glueball.blocks.parameter_files import arrays_by_path
from glueball.train.checkpoints.runs import extra_of, load_checkpoint, save_checkpoint
from glueball.train.checks import as_count, optional_count
from glueball.train.distributed.objects import Value, from_first
from glueball.train.estimator.events import BatchEnd, EpochEnd, EventHandler, TrainBegin
from glueball.train.estimator.handlers import is_due, measured_metrics
from glueball.train.estimator.monitoring import Monitor, require_mode
from glueball.train.estimator.state import EstimatorLike, state_of
from glueball.train.metric.base import EvalMetric
from glueball.train.serialization.packing import attributes_of, set_attributes


class Progress(NamedTuple):
    """What a fit knows beyond its net, trainer and data. It is a checkpoint's `extra`."""

    epochs: int
    batches: int
    evaluations: int
    is_in_epoch: bool
    best: float | None
    history: list[tuple[int, dict[str, Any]]]
    metrics: dict[str, dict[str, Any]]
    handlers: dict[str, Any]
    val_parameters: dict[str, Any] | None = None


def _labelled(owners: Iterable[Any]) -> dict[str, Any]:
    """By class, name and turn, so that adding a metric or handler to a resumed fit disturbs no other."""
    labelled, seen = {}, collections.Counter[str]()
    for owner in owners:
        label = type(owner).__name__ + (f" {owner.name}" if isinstance(owner, EvalMetric) else "")
        labelled[f"{label} {seen[label]}"] = owner
        seen[label] += 1
    return labelled


def _metrics(estimator: EstimatorLike) -> dict[str, EvalMetric]:
    return _labelled([*measured_metrics(state_of(estimator).handlers), *estimator.val_metrics])


def _handlers(estimator: EstimatorLike) -> dict[str, EventHandler]:
    return _labelled(state_of(estimator).handlers.of_kind(EventHandler))


def _only_in_val_net(estimator: EstimatorLike) -> dict[str, Parameter]:
    """Such as an average of the weights. One that still waits for its shape has nothing to save."""
    trained = set(estimator.net.collect_params().values())
    parameters = estimator.val_net.collect_params()
    return {path: x for path, x in parameters.items() if x not in trained and x.__glueball_copies__}


def _progress_of(estimator: EstimatorLike, is_in_epoch: bool, best: float | None) -> Progress:
    state = state_of(estimator)
    counts = state.epochs_done, state.batches_done, state.evaluations
    history = list(zip(estimator.history.epochs, estimator.history.__glueball_rows__, strict=True))
    metrics = {label: attributes_of(metric) for label, metric in _metrics(estimator).items()}
    handlers = {label: handler.get_state() for label, handler in _handlers(estimator).items()}
    val_parameters = arrays_by_path(_only_in_val_net(estimator), deduplicate=False)
    return Progress(*counts, is_in_epoch, best, history, metrics, handlers, val_parameters)


def _restore(estimator: EstimatorLike, saved: Progress) -> None:
    state = state_of(estimator)
    state.epochs_done, state.batches_done, state.evaluations = saved.epochs, saved.batches, saved.evaluations
    estimator.history.epochs = [epoch for epoch, _ in saved.history]
    estimator.history.__glueball_rows__ = [row for _, row in saved.history]
    for path, parameter in estimator.val_net.collect_params().items():
        if path in (values := saved.val_parameters or {}):
            parameter.set_data(values[path])
    for label, metric in _metrics(estimator).items():
        set_attributes(metric, saved.metrics.get(label, {}))
    for label, handler in _handlers(estimator).items():
        if (own := saved.handlers.get(label)) is not None:
            handler.set_state(own)


def _after_handlers(estimator: EstimatorLike, action: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    state_of(estimator).handlers.afterwards.append(functools.partial(action, estimator, *args, **kwargs))


class CheckpointHandler(TrainBegin, BatchEnd, EpochEnd):
    """Saves `model_dir/<model_prefix>-epoch<E>batch<B>.params` every `epoch_period` epochs and `batch_period` batches.

    Beside it, `.states` is the whole run as `save_checkpoint` writes it. The last `max_checkpoints` are kept. With
    `save_best`, `<model_prefix>-best` is written whenever `monitor` improves; that and `mode` are as in
    `EarlyStoppingHandler`. `verbose` logs each save. With `resume_from_checkpoint`, the fit goes on from the latest
    checkpoint, if there is one, as if it had never stopped. Without it, an earlier fit's files move to the folder
    `<model_prefix>-earlier.<N>`. Saving and resuming wait for an event's other handlers.
    """

    def __init__(
        self,
        model_dir: str | os.PathLike[str],
        model_prefix: str = "model",
        monitor: EvalMetric | str | None = None,
        verbose: int = 0,
        save_best: bool = False,
        mode: str = "auto",
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        max_checkpoints: int = 5,
        resume_from_checkpoint: bool = False,
    ) -> None:
        if save_best and monitor is None:
            raise ValueError("CheckpointHandler: save_best needs a monitor, such as 'validation loss'")
        self.model_dir, self.model_prefix, self.monitor, self.verbose = model_dir, model_prefix, monitor, verbose
        self.save_best, self.resume_from_checkpoint = save_best, resume_from_checkpoint
        self.__mode = require_mode("CheckpointHandler", mode)
        self.epoch_period = optional_count(self, "epoch_period", epoch_period)
        self.batch_period = optional_count(self, "batch_period", batch_period)
        self.max_checkpoints = as_count("CheckpointHandler", "max_checkpoints", max_checkpoints, 1)

    def __path(self, stem: str, kind: str) -> Path:
        return Path(self.model_dir).expanduser() / f"{self.model_prefix}-{stem}.{kind}"

    def train_begin(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        self.__world = estimator.trainer.__glueball_world__
        self.__saved = self.__on_disk(self.__found)
        if not self.resume_from_checkpoint:
            if folder := self.__on_disk(self.__set_aside):
                estimator.logger.warning("Moved the checkpoints of an earlier fit to %s", folder)
            self.__saved = []
        elif self.__saved:
            _after_handlers(estimator, self.__resume, self.__saved[-1])
        self.__monitor: Monitor | None = None
        if self.save_best:
            has_best = self.resume_from_checkpoint and self.__on_disk(self.__path("best", "states").exists)
            best = self.__progress("best").best if has_best else None
            self.__monitor = Monitor("CheckpointHandler", estimator, self.monitor, self.__mode, best)

    def __on_disk(self, action: Callable[[], Value]) -> Value:
        return from_first(self.__world, "CheckpointHandler", action)

    def __found(self) -> list[str]:
        """The stems of whole checkpoints, oldest first."""
        example = self.__path("", "states")
        example.parent.mkdir(parents=True, exist_ok=True)
        pattern = re.compile(re.escape(example.stem) + r"(epoch\d+batch(\d+))\.states")
        matches = filter(None, map(pattern.fullmatch, os.listdir(example.parent)))
        return [match[1] for match in sorted(matches, key=lambda match: int(match[2]))]

    def __set_aside(self) -> str | None:
        """An earlier fit's files would be overwritten, or mistaken for this one's on resuming."""
        stems = [*self.__found(), "best"]
        paths = [path for stem in stems for kind in ("params", "states") if (path := self.__path(stem, kind)).exists()]
        if not paths:
            return None
        candidates = (self.__path("earlier", str(number)) for number in itertools.count(1))
        folder = next(path for path in candidates if not path.exists())
        folder.mkdir()
        for path in paths:
            path.rename(folder / path.name)
        return str(folder)

    def __progress(self, stem: str) -> Progress:
        path = self.__path(stem, "states")
        extra = extra_of(path, self.__world)
        if not isinstance(extra, dict) or extra.keys() | {"val_parameters"} != set(Progress._fields):
            raise ValueError(f"cannot resume from {path}: CheckpointHandler has not written it; remove it")
        return Progress(**extra)

    def __resume(self, estimator: EstimatorLike, stem: str) -> None:
        state, saved = state_of(estimator), self.__progress(stem)
        load_checkpoint(self.__path(stem, "states"), estimator.net, estimator.trainer, state.train_data)
        _restore(estimator, saved)
        state.resume_epoch = functools.partial(self.__resume, estimator, stem) if saved.is_in_epoch else None

    def get_state(self) -> Any:
        return None if self.__monitor is None else self.__monitor.evaluations

    def set_state(self, state: Any) -> None:
        if self.__monitor is not None:
            self.__monitor.evaluations = state

    def batch_end(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        if is_due(state_of(estimator).batches_done, self.batch_period):
            _after_handlers(estimator, self.__save_due, is_latest_due=True, is_in_epoch=True)

    def epoch_end(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        is_latest_due = is_due(state_of(estimator).epochs_done, self.epoch_period)
        _after_handlers(estimator, self.__save_due, is_latest_due, is_in_epoch=False)

    def __save_due(self, estimator: EstimatorLike, is_latest_due: bool, is_in_epoch: bool) -> None:
        if self.__monitor is not None and self.__monitor.has_improved():
            self.__save(estimator, "best", is_in_epoch)
        if not is_latest_due:
            return
        state = state_of(estimator)
        epoch = state.epochs_done if is_in_epoch else state.epochs_done - 1
        stem = f"epoch{epoch}batch{state.batches_done}"
        self.__save(estimator, stem, is_in_epoch)
        self.__saved = [*(other for other in self.__saved if other != stem), stem]
        while len(self.__saved) > self.max_checkpoints:
            oldest = self.__saved.pop(0)
            for kind in ("params", "states"):  # in this order, so that a resumed fit finds what is left to remove
                self.__on_disk(functools.partial(self.__path(oldest, kind).unlink, missing_ok=True))

    def __save(self, estimator: EstimatorLike, stem: str, is_in_epoch: bool) -> None:
        """Resuming needs only the second file."""
        self.__on_disk(lambda: estimator.net.save_parameters(self.__path(stem, "params")))
        best = None if self.__monitor is None else self.__monitor.best
        extra = _progress_of(estimator, is_in_epoch, best)._asdict()
        loader = state_of(estimator).train_data
        save_checkpoint(self.__path(stem, "states"), estimator.net, estimator.trainer, loader, extra)
        if self.verbose:
            estimator.logger.info("Saved %s", self.__path(stem, "params"))
