"""Log lines and progress bars."""

import contextlib
import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from glueball.train.checks import as_count
from glueball.train.estimator.events import BatchEnd, EpochBegin, EpochEnd, TrainBegin, TrainEnd
from glueball.train.estimator.handlers import single_metrics, values_of
from glueball.train.estimator.state import EstimatorLike, state_of
from glueball.train.metric.base import EvalMetric


def shown(values: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        return " ".join(f"{number:.4g}" for number in numpy.ravel(numpy.asarray(value, float)))

    return ", ".join(f"{name}: {text(value)}" for name, value in values.items())


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), sys.stdout)


class OwnLogger(logging.Logger):
    """Outside the tree of loggers, so that silencing one estimator leaves the others alone."""

    def __init__(self) -> None:
        super().__init__("Estimator", logging.INFO)
        self.addHandler(_AboveBars())

    def isEnabledFor(self, level: int) -> bool:
        # The base class caches this, and `setLevel` clears the cache only for loggers in the tree.
        return not self.disabled and level >= self.level and level > self.manager.disable


@contextlib.contextmanager
def progress_bar(
    logger: logging.Logger, title: str, data: Any, most: float, metrics: list[EvalMetric]
) -> Iterator[Callable[[], None]]:
    """A function to call after each batch. The bar appears only in terminals and notebooks."""
    from tqdm.auto import tqdm

    with contextlib.suppress(TypeError):
        most = min(most, len(data))
    total = None if most == math.inf else most
    disable = None if logger.isEnabledFor(logging.INFO) else True  # None leaves it to tqdm
    with tqdm(desc=title, total=total, unit="batch", leave=False, disable=disable) as bar:

        def advance() -> None:
            if not bar.disable:
                values = {name.partition(" ")[2]: value for name, value in values_of(metrics).items()}
                bar.set_postfix_str(shown(values), refresh=False)
                bar.update()

        yield advance


class LoggingHandler(TrainBegin, TrainEnd, EpochBegin, EpochEnd, BatchEnd):
    """Writes metrics to the estimator's `logger` after each epoch, and if `log_interval` is a number, of batches too.

    By default they are all of the estimator's that have just been measured.
    """

    def __init__(self, log_interval: int | str = "epoch", metrics: Any = None, priority: float = math.inf) -> None:
        if isinstance(log_interval, str) and log_interval != "epoch":
            raise ValueError(
                f"LoggingHandler: log_interval must be 'epoch' or a number of batches, not {log_interval!r}"
            )
        if not isinstance(log_interval, str):
            log_interval = as_count("LoggingHandler", "log_interval", log_interval, 1)
        self.log_interval = log_interval
        self.metrics, self.priority = single_metrics(metrics), priority

    def train_begin(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        self.__train_start = time.monotonic()

    def epoch_begin(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        state = state_of(estimator)
        self.__epoch_start = time.monotonic()
        self.__batches, self.__evaluations = 0, state.evaluations
        self.__title = "[Validation]" if state.is_evaluating else f"[Epoch {state.epochs_done}]"

    def batch_end(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        self.__batches += 1
        if isinstance(self.log_interval, int) and self.__batches % self.log_interval == 0:
            estimator.logger.info("%s[Batch %d] %s", self.__title, self.__batches - 1, self.__values(estimator, False))

    def epoch_end(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        values = self.__values(estimator, state_of(estimator).evaluations != self.__evaluations)
        estimator.logger.info("%s %.1f s, %s", self.__title, time.monotonic() - self.__epoch_start, values)

    def train_end(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        seconds = time.monotonic() - self.__train_start
        estimator.logger.info("Trained for %d epoch(s) in %.1f s", len(estimator.history.epochs), seconds)

    def __values(self, estimator: EstimatorLike, with_validation: bool) -> str:
        own = [*estimator.train_metrics, *(estimator.val_metrics if with_validation else ())]
        return shown(values_of(self.metrics or (estimator.val_metrics if state_of(estimator).is_evaluating else own)))
