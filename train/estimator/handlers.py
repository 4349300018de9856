"""The handlers that every fit has: they update, measure, validate and stop."""

from collections.abc import Callable, Iterable
from typing import Any

from glueball.train.checks import optional_count
from glueball.train.distributed.mpi import allreduce
from glueball.train.estimator.events import BatchEnd, EpochBegin, EpochEnd, GivenHandlers, Handlers
from glueball.train.estimator.state import EstimatorLike, state_of
from glueball.train.metric.base import CompositeEvalMetric, EvalMetric, create
from glueball.train.metric.inputs import outputs_in
from glueball.train.metric.regression import Loss


def single_metrics(given: Any) -> list[EvalMetric]:
    metric = create([] if given is None else given)
    if isinstance(metric, CompositeEvalMetric):
        return [single for part in metric.metrics for single in single_metrics(part)]
    return [metric]


def values_of(metrics: Iterable[EvalMetric]) -> dict[str, Any]:
    return dict(pair for metric in metrics for pair in metric.get_name_value())


def measured_metrics(handlers: Handlers) -> list[EvalMetric]:
    return [metric for handler in handlers.of_kind(MetricHandler) for metric in handler.metrics]


def is_due(count: int, period: int | None) -> bool:
    return period is not None and count % period == 0


class GradientUpdateHandler(BatchEnd):
    """Calls the trainer's `step` after each batch, with its number of samples on all ranks."""

    def __init__(self, priority: float = -2000) -> None:
        self.priority = priority

    def batch_end(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        losses = outputs_in(kwargs["loss"])
        size = sum(len(loss) if loss.ndim else 1 for loss in losses)
        if estimator.trainer.__glueball_world__ is not None:
            size = allreduce(size)
        # A short last batch may leave devices without a sample.
        estimator.trainer.step(size, ignore_stale_grad=len(losses) < len(estimator.device))


class MetricHandler(EpochBegin, BatchEnd):
    """Resets metrics before each epoch and updates them after each batch. A `metric.Loss` is given the losses."""

    def __init__(self, metrics: Any, priority: float = -1000) -> None:
        self.metrics, self.priority = single_metrics(metrics), priority

    def epoch_begin(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        for metric in self.metrics:
            metric.reset()

    def batch_end(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        for metric in self.metrics:
            metric.update(kwargs["label"], kwargs["loss" if isinstance(metric, Loss) else "pred"])


class ValidationHandler(BatchEnd, EpochEnd):
    """Calls `eval_fn`, usually the estimator's `evaluate`, every `epoch_period` epochs and `batch_period` batches."""

    def __init__(
        self,
        val_data: Iterable[Any],
        eval_fn: Callable[..., Any],
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        priority: float = -1000,
        event_handlers: GivenHandlers = None,
    ) -> None:
        self.val_data, self.eval_fn, self.priority, self.event_handlers = val_data, eval_fn, priority, event_handlers
        self.epoch_period = optional_count(self, "epoch_period", epoch_period)
        self.batch_period = optional_count(self, "batch_period", batch_period)

    def batch_end(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        if is_due(state_of(estimator).batches_done, self.batch_period):
            self.__validate(estimator)

    def epoch_end(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        if is_due(state_of(estimator).epochs_done, self.epoch_period):
            self.__validate(estimator)

    def __validate(self, estimator: EstimatorLike) -> None:
        self.eval_fn(val_data=self.val_data, batch_axis=estimator.batch_axis, event_handlers=self.event_handlers)


class StoppingHandler(BatchEnd, EpochEnd):
    """Ends the fit after `max_epoch` epochs or `max_batch` batches, counting those before a resumed checkpoint."""

    def __init__(self, max_epoch: int | None = None, max_batch: int | None = None) -> None:
        self.max_epoch = optional_count(self, "max_epoch", max_epoch)
        self.max_batch = optional_count(self, "max_batch", max_batch)

    def __glueball_is_reached__(self, estimator: EstimatorLike) -> bool:
        state = state_of(estimator)
        counts = (state.epochs_done, self.max_epoch), (state.batches_done, self.max_batch)
        return any(limit is not None and done >= limit for done, limit in counts)

    def batch_end(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> bool:
        return self.__glueball_is_reached__(estimator)

    def epoch_end(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> bool:
        return self.__glueball_is_reached__(estimator)


class Recorder(EpochBegin, EpochEnd):
    """Adds a row to the history after each epoch."""

    def __init__(self, priority: float) -> None:
        self.priority = priority

    def epoch_begin(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        self.__evaluations = state_of(estimator).evaluations

    def get_state(self) -> Any:
        return self.__evaluations

    def set_state(self, state: Any) -> None:
        self.__evaluations = state

    def epoch_end(self, estimator: EstimatorLike, *args: Any, **kwargs: Any) -> None:
        validated = estimator.val_metrics if state_of(estimator).evaluations != self.__evaluations else []
        estimator.history.epochs.append(state_of(estimator).epochs_done - 1)
        estimator.history.__glueball_rows__.append(values_of([*estimator.train_metrics, *validated]))
