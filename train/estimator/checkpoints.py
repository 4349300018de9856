"""Saves checkpoints during a fit, and takes up a fit again."""

import functools
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from glueball.train.checkpoints.runs import extra_of, load_checkpoint, save_checkpoint
from glueball.train.data.sampler import as_count
from glueball.train.distributed.values import from_first
from glueball.train.estimator import progress
from glueball.train.estimator.events import BatchEnd, EpochEnd, TrainBegin
from glueball.train.estimator.handlers import is_due, optional_count
from glueball.train.estimator.monitoring import Monitor, require_mode
from glueball.train.estimator.state import state_of
from glueball.train.metric.base import EvalMetric

if TYPE_CHECKING:
    from glueball.train.estimator.loop import Estimator

Result = TypeVar("Result")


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

    def train_begin(self, estimator: "Estimator", *args: Any, **kwargs: Any) -> None:
        self.__world = estimator.trainer.__glueball_world__
        self.__saved, best = self.__on_disk(self.__found), None
        if self.__saved and self.resume_from_checkpoint:
            state_of(estimator).handlers.afterwards.append(
                functools.partial(self.__resume, estimator, self.__saved[-1])
            )
        elif not self.resume_from_checkpoint:
            if folder := self.__on_disk(self.__set_aside):
                estimator.logger.warning("Moved the checkpoints of an earlier fit to %s", folder)
            self.__saved = []
        if self.save_best and self.resume_from_checkpoint and self.__on_disk(self.__path("best", "states").exists):
            best = self.__progress("best").best
        self.__monitor = (
            Monitor("CheckpointHandler", estimator, self.monitor, self.__mode, best) if self.save_best else None
        )

    def __on_disk(self, action: Callable[[], Result]) -> Result:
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

    def __progress(self, stem: str) -> progress.Progress:
        path = self.__path(stem, "states")
        return progress.checked(extra_of(path, self.__world), path)

    def __resume(self, estimator: "Estimator", stem: str) -> None:
        saved = self.__progress(stem)
        load_checkpoint(self.__path(stem, "states"), estimator.net, estimator.trainer, state_of(estimator).train_data)
        progress.restore(estimator, saved)
        state_of(estimator).resume_epoch = (
            functools.partial(self.__resume, estimator, stem) if saved.is_in_epoch else None
        )

    def get_state(self) -> Any:
        return None if self.__monitor is None else self.__monitor.evaluations

    def set_state(self, state: Any) -> None:
        if self.__monitor is not None:
            self.__monitor.evaluations = state

    def batch_end(self, estimator: "Estimator", *args: Any, **kwargs: Any) -> None:
        if is_due(state_of(estimator).batches_done, self.batch_period):
            state_of(estimator).handlers.afterwards.append(lambda: self.__save_due(estimator, True, is_in_epoch=True))

    def epoch_end(self, estimator: "Estimator", *args: Any, **kwargs: Any) -> None:
        is_latest_due = is_due(state_of(estimator).epochs_done, self.epoch_period)
        state_of(estimator).handlers.afterwards.append(
            lambda: self.__save_due(estimator, is_latest_due, is_in_epoch=False)
        )

    def __save_due(self, estimator: "Estimator", is_latest_due: bool, is_in_epoch: bool) -> None:
        if self.__monitor is not None and self.__monitor.has_improved():
            self.__save(estimator, "best", is_in_epoch)
        if not is_latest_due:
            return
        stem = f"epoch{state_of(estimator).epochs_done - (not is_in_epoch)}batch{state_of(estimator).batches_done}"
        self.__save(estimator, stem, is_in_epoch)
        self.__saved = [*(other for other in self.__saved if other != stem), stem]
        while len(self.__saved) > self.max_checkpoints:
            oldest = self.__saved.pop(0)
            for kind in ("params", "states"):  # in this order, so that a resumed fit finds what is left to remove
                self.__on_disk(functools.partial(self.__path(oldest, kind).unlink, missing_ok=True))

    def __save(self, estimator: "Estimator", stem: str, is_in_epoch: bool) -> None:
        """Resuming needs only the second file."""
        self.__on_disk(lambda: estimator.net.save_parameters(self.__path(stem, "params")))
        best = None if self.__monitor is None else self.__monitor.best
        extra = progress.of(estimator, is_in_epoch, best)._asdict()
        save_checkpoint(
            self.__path(stem, "states"), estimator.net, estimator.trainer, state_of(estimator).train_data, extra
        )
        if self.verbose:
            estimator.logger.info("Saved %s", self.__path(stem, "params"))
