"""Follows a metric to see whether training still improves it."""

import math
import warnings
from typing import Any

import numpy

from glueball.train.checks import as_count
from glueball.train.distributed.objects import from_first
from glueball.train.estimator.events import EpochEnd, TrainBegin, TrainEnd
from glueball.train.estimator.state import EstimatorLike, state_of
from glueball.train.metric.base import EvalMetric
from glueball.train.metric.regression import Loss


def require_mode(owner: str, mode: str) -> str:
    if mode not in ("auto", "min", "max"):
        raise ValueError(f"{owner}: mode must be 'auto', 'min' or 'max', not {mode!r}")
    return mode


class Monitor:
    """The best value of a metric within one fit."""

    def __init__(
        self, owner: str, estimator: EstimatorLike, given: object, mode: str, best: float | None = None
    ) -> None:
        self._owner, self.estimator, self.evaluations = owner, estimator, state_of(estimator).evaluations
        self.metric = given if isinstance(given, EvalMetric) else self._named(given)
        higher_is_better = self.metric.__glueball_higher_is_better__ if mode == "auto" else mode == "max"
        if higher_is_better is None:
            raise ValueError(f"{owner}: say which way {self.metric.name!r} improves, with mode='min' or mode='max'")
        self._sign = 1 if higher_is_better else -1
        self.best = -self._sign * math.inf if best is None else best
        self._is_validation = any(self.metric is metric for metric in estimator.val_metrics)
        if self._is_validation and not state_of(estimator).validates:
            warnings.warn(f"{owner} follows {self.metric.name!r}, but fit was given no val_data", stacklevel=2)

    def _named(self, name: object) -> EvalMetric:
        metrics = [*self.estimator.train_metrics, *self.estimator.val_metrics]
        losses = {f"{metric.name.partition(' ')[0]} loss": metric for metric in metrics if isinstance(metric, Loss)}
        known = losses | {metric.name: metric for metric in metrics}
        if not isinstance(name, str) or name not in known:
            raise ValueError(f"{self._owner}: monitor must be a metric or one of {list(known)}, not {name!r}")
        return known[name]

    def has_improved(self, margin: float = 0) -> bool | None:
        """Whether the metric beats its best by more than `margin`, or None if it has no new value. NaN never does."""
        seen, self.evaluations = self.evaluations, state_of(self.estimator).evaluations
        if self._is_validation and seen == self.evaluations:
            return None
        # Within an epoch the ranks have different training values, but must decide alike.
        name, value = from_first(self.estimator.trainer.__glueball_world__, self._owner, self.metric.get)
        if numpy.size(value) != 1:
            raise ValueError(f"{self._owner} needs one number, but {name!r} gives {value}")
        value = numpy.asarray(value, float).item()
        if math.isnan(value) and not self.metric.num_inst:
            message = f"{self._owner}: {name!r} has no value; use one of the estimator's train_metrics or val_metrics"
            warnings.warn(message, stacklevel=2)
            return None
        if not self._sign * (value - self.best) > margin:
            return False
        self.best = value
        return True


class EarlyStoppingHandler(TrainBegin, EpochEnd, TrainEnd):
    """Ends the fit once `monitor` has failed to improve in `patience` epochs in a row, and at least one.

    `monitor` is one of the estimator's metrics, its name, 'validation loss' or 'training loss'. To improve, it must
    beat its best, at first `baseline`, by more than `min_delta`. `mode` is 'min' or 'max'; built-in metrics know it.
    """

    def __init__(
        self,
        monitor: EvalMetric | str,
        min_delta: float = 0,
        patience: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
    ) -> None:
        self.monitor, self.min_delta, self.baseline = monitor, abs(min_delta), baseline
        self.patience = as_count("EarlyStoppingHandler", "patience", patience)
        self.__mode = require_mode("EarlyStoppingHandler", mode)

    def train_begin(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        self.__monitor = Monitor("EarlyStoppingHandler", estimator, self.monitor, self.__mode, self.baseline)
        self.__failures = 0

    def epoch_end(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> bool:
        if (has_improved := self.__monitor.has_improved(self.min_delta)) is not None:
            self.__failures = 0 if has_improved else self.__failures + 1
        return self.__glueball_is_reached__(estimator)

    def get_state(self) -> Any:
        return self.__monitor.best, self.__monitor.evaluations, self.__failures

    def set_state(self, state: Any) -> None:
        self.__monitor.best, self.__monitor.evaluations, self.__failures = state

    def __glueball_is_reached__(self, estimator: EstimatorLike) -> bool:
        return self.__failures >= max(self.patience, 1)

    def train_end(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        if self.__glueball_is_reached__(estimator):
            estimator.logger.info(
                "Stopped early: %s has not beaten %.4g", self.__monitor.metric.name, self.__monitor.best
            )
