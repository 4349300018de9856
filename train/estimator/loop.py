"""The training loop."""

import copy
import logging
import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from glueball.blocks.block import Block
from glueball.blocks.initializer import Initializer
from glueball.blocks.loss.classification import SoftmaxCrossEntropyLoss
from glueball.blocks.replicas import Devices, chosen_devices
from glueball.nd.core.ctx import accepts_ctx
from glueball.train.checks import optional_count
from glueball.train.data.loader import DataLoader
from glueball.train.data.position import Batches
from glueball.train.distributed.mpi import allreduce, merge_over_ranks
from glueball.train.estimator.batch_processor import BatchProcessor
from glueball.train.estimator.data_checks import classes_of, require_batches, require_same_classes, sharded_for
from glueball.train.estimator.events import GivenHandlers, Handlers
from glueball.train.estimator.handlers import (
    GradientUpdateHandler,
    MetricHandler,
    Recorder,
    StoppingHandler,
    ValidationHandler,
    measured_metrics,
    single_metrics,
    values_of,
)
from glueball.train.estimator.history import History
from glueball.train.estimator.monitoring import EarlyStoppingHandler
from glueball.train.estimator.reporting import LoggingHandler, OwnLogger, progress_bar
from glueball.train.estimator.state import FitState, state_of
from glueball.train.metric.base import EvalMetric
from glueball.train.metric.classification import Accuracy
from glueball.train.metric.regression import Loss
from glueball.train.trainer import Trainer


class Estimator:
    """Trains `net` to lower `loss(net(data), label)`, and measures it on other data with `val_net` and `val_loss`.

    Metrics are anything that `metric.create` takes, and get 'training' or 'validation' before their names. The default
    is accuracy for a softmax loss on class numbers, and validation copies the training metrics. The loss is always
    among them. Parameters without values get them from `initializer`. All move to `device` if that is given; with a
    list of devices, each batch is split between them. Without a `trainer`, it warns and uses SGD at a rate of 0.001.
    """

    @accepts_ctx
    def __init__(
        self,
        net: Block,
        loss: Callable[..., Any],
        train_metrics: Any = None,
        val_metrics: Any = None,
        initializer: Initializer | str | None = None,
        trainer: Trainer | None = None,
        device: Devices = None,
        val_net: Block | None = None,
        val_loss: Callable[..., Any] | None = None,
        batch_processor: BatchProcessor | None = None,
    ) -> None:
        if not isinstance(net, Block) or not isinstance(trainer, Trainer | None):
            raise TypeError(
                f"Estimator needs a Block and a Trainer, not {type(net).__name__} and {type(trainer).__name__}"
            )
        if not callable(loss) or isinstance(loss, type):
            raise TypeError(f"Estimator: loss must be an instance such as gluon.loss.L2Loss(), not {loss!r}")
        self.net, self.val_net = net, net if val_net is None else val_net
        self.loss, self.val_loss = loss, loss if val_loss is None else val_loss
        self.batch_processor = batch_processor or BatchProcessor()
        self.__choose_metrics(train_metrics, val_metrics)
        self.__place_parameters(initializer, device)
        if trainer is None:
            warnings.warn("Estimator: there is no trainer, so SGD at a rate of 0.001 is used", stacklevel=3)
        self.trainer = trainer or Trainer(net.collect_params(), "sgd", {"learning_rate": 0.001})
        self.history, self.batch_axis = History(), 0
        self.logger: logging.Logger = OwnLogger()
        if self.trainer.__glueball_world__ is not None and self.trainer.__glueball_world__.rank:
            self.logger.setLevel(logging.ERROR)
        self.max_epoch: int | None = None
        self.max_batch: int | None = None
        self.__glueball_state__ = FitState()

    def __choose_metrics(self, train_metrics: Any, val_metrics: Any) -> None:
        if train_metrics is None and isinstance(self.loss, SoftmaxCrossEntropyLoss) and self.loss.sparse_label:
            train_metrics = Accuracy(self.loss.axis)
        training = single_metrics(train_metrics)
        validation = training if val_metrics is None else single_metrics(val_metrics)
        validation = [copy.deepcopy(metric) if metric in training else metric for metric in validation]
        self.__train_metrics = _named("training", training, self.loss)
        self.__val_metrics = _named("validation", validation, self.val_loss)

    def __place_parameters(self, initializer: Initializer | str | None, device: Devices) -> None:
        parameters = dict.fromkeys(p for net in (self.net, self.val_net) for p in net.collect_params().values())
        places = (x.__glueball_devices__ or x.__glueball_default_devices__ for x in parameters)
        self.device = list(chosen_devices(device, next(filter(None, places), ())))
        if initializer is not None and all(x.__glueball_devices__ for x in parameters):
            warnings.warn("Estimator: the net is initialized already, so the initializer is not used", stacklevel=4)
        for parameter in parameters:
            if not parameter.__glueball_devices__:
                parameter.initialize(None, self.device, initializer)
            elif device is not None and list(parameter.__glueball_devices__) != self.device:
                parameter.reset_device(self.device)

    @property
    def train_metrics(self) -> list[EvalMetric]:
        """The metrics of the present epoch's training batches so far."""
        return self.__train_metrics

    @property
    def val_metrics(self) -> list[EvalMetric]:
        """The metrics of the last `evaluate`."""
        return self.__val_metrics

    def fit(
        self,
        train_data: Iterable[Any],
        val_data: Iterable[Any] | None = None,
        epochs: int | None = None,
        event_handlers: GivenHandlers = None,
        batches: int | None = None,
        batch_axis: int = 0,
    ) -> History:
        """Train for a number of `epochs` or of `batches`, and validate after each epoch. Returns `self.history`.

        A handler that updates, validates or logs replaces the default one of its class.
        """
        if (epochs is None) == (batches is None):
            raise ValueError(f"Estimator.fit: give either epochs or batches, not epochs={epochs} and batches={batches}")
        self.max_epoch = optional_count(self, "epochs", epochs)
        self.max_batch = optional_count(self, "batches", batches)
        self.history, self.batch_axis = History(), batch_axis
        state = state_of(self)
        state.epochs_done = state.batches_done = 0
        require_batches("train_data", train_data)
        state.classes = classes_of(train_data)
        knows_position = isinstance(train_data, DataLoader) and type(train_data).__iter__ is DataLoader.__iter__
        state.train_data = train_data if knows_position else Batches(train_data)
        state.handlers = handlers = self.__handlers_of_fit(val_data, event_handlers)
        state.is_fitting, state.resume_epoch = True, None
        try:
            handlers.fire("train_begin", self)
            if stops := self.__is_over():
                state.train_data.__glueball_leave_pass__()
            # A run that was killed after its last batch still has to end that epoch.
            while not stops or (state.resume_epoch and state.batches_done == self.max_batch):
                if state.resume_epoch:  # again, since the run had this event behind it
                    handlers.afterwards.append(state.resume_epoch)
                handlers.fire("epoch_begin", self)
                with sharded_for(train_data, "pad"):
                    stops = stops or self.__run_batches(state.train_data, handlers, batch_axis)
                state.train_data.__glueball_leave_pass__()
                self.__merge_metrics(handlers)
                state.epochs_done, state.resume_epoch = state.epochs_done + 1, None
                stops |= handlers.fire("epoch_end", self)
            handlers.fire("train_end", self)
        finally:
            state.is_fitting, state.resume_epoch = False, None
            state.train_data, state.handlers = None, Handlers()
        return self.history

    def __merge_metrics(self, handlers: Handlers) -> None:
        if self.trainer.__glueball_world__ is not None:
            for metric in dict.fromkeys(measured_metrics(handlers)):
                merge_over_ranks(self.trainer.__glueball_world__, metric)

    def __is_over(self) -> bool:
        handlers = state_of(self).handlers
        stoppers = [*handlers.of_kind(StoppingHandler), *handlers.of_kind(EarlyStoppingHandler)]
        return any(handler.__glueball_is_reached__(self) for handler in stoppers)

    def __handlers_of_fit(self, val_data: Iterable[Any] | None, given: GivenHandlers) -> Handlers:
        handlers = Handlers(given)
        handlers.add_default(GradientUpdateHandler())
        _measure(handlers, self.train_metrics)
        if val_data is not None:
            require_batches("val_data", val_data)
            handlers.add_default(ValidationHandler(val_data, self.evaluate))
        validators = handlers.of_kind(ValidationHandler)
        for validator in validators:
            require_same_classes(state_of(self).classes, validator.val_data)
        state_of(self).validates = bool(validators)
        handlers.add(Recorder(max(handler.priority for handler in [*validators, *handlers.of_kind(MetricHandler)])))
        handlers.add(StoppingHandler(self.max_epoch, self.max_batch))
        handlers.add_default(LoggingHandler())
        return handlers

    def evaluate(
        self, val_data: Iterable[Any], batch_axis: int = 0, event_handlers: GivenHandlers = None
    ) -> dict[str, Any]:
        """Measure `val_metrics` in one pass, which to the handlers is one epoch. Returns their values by name."""
        handlers, state = Handlers(event_handlers), state_of(self)
        require_same_classes(state.classes, val_data)
        _measure(handlers, self.val_metrics)
        if not state.is_fitting:
            handlers.add_default(LoggingHandler())
        state.is_evaluating = True
        try:
            handlers.fire("epoch_begin", self)
            with sharded_for(val_data, "keep"):
                self.__run_batches(val_data, handlers, batch_axis)
            self.__merge_metrics(handlers)
            state.evaluations += 1
            handlers.fire("epoch_end", self)
        finally:
            state.is_evaluating = False
        return values_of(self.val_metrics)

    def __run_batches(self, data: Iterable[Any], handlers: Handlers, batch_axis: int) -> bool:
        """One pass, which tells whether a handler has cut it short."""
        state = state_of(self)
        trains = not state.is_evaluating
        if trains:
            name, title, metrics = "train_data", f"Epoch {state.epochs_done}", self.train_metrics
        else:
            name, title, metrics = "val_data", "Validation", self.val_metrics
        require_batches(name, data)
        process = self.batch_processor.fit_batch if trains else self.batch_processor.evaluate_batch
        is_empty = not (trains and state.resume_epoch)
        stops = False
        most = self.max_batch - state.batches_done if trains and self.max_batch else math.inf
        with progress_bar(self.logger, title, data, most, metrics) as advance:
            for batch in data:
                is_empty = False
                handlers.fire("batch_begin", self, batch=batch)
                _, label, pred, loss = process(self, batch, batch_axis)
                if trains:
                    state.batches_done += 1
                if handlers.fire("batch_end", self, batch=batch, pred=pred, label=label, loss=loss):
                    stops = True
                    break
                advance()
        if not trains and self.trainer.__glueball_world__ is not None:  # a rank's share of little data may be empty
            is_empty = not allreduce(not is_empty)
        if is_empty:
            raise ValueError(
                f"Estimator: {name} gave no batch; a generator serves only once, so pass a DataLoader or list"
            )
        return stops


def _named(phase: str, metrics: list[EvalMetric], loss: object) -> list[EvalMetric]:
    if not any(isinstance(metric, Loss) for metric in metrics):
        metrics = [*metrics, Loss(getattr(loss, "__name__", type(loss).__name__).strip("<>"))]
    names = [metric.name.removeprefix("training ").removeprefix("validation ") for metric in metrics]
    if len(set(names)) < len(names):
        raise ValueError(f"Estimator: the {phase} metrics {names} need names of their own; pass name= to them")
    for metric, name in zip(metrics, names, strict=True):
        metric.name = f"{phase} {name}"
    return metrics


def _measure(handlers: Handlers, metrics: list[EvalMetric]) -> None:
    """The estimator's metrics are always updated, but never twice."""
    covered = measured_metrics(handlers)
    handlers.add(MetricHandler([metric for metric in metrics if metric not in covered]))
