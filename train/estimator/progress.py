"""What a fit knows beyond its net, trainer and data."""

import collections
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from glueball.blocks.parameter import Parameter
from glueball.blocks.parameter_files import arrays_by_path
from glueball.train.estimator.events import EventHandler
from glueball.train.estimator.handlers import MetricHandler
from glueball.train.estimator.state import state_of
from glueball.train.metric.base import EvalMetric
from glueball.train.serialization.packing import attributes_of, set_attributes

if TYPE_CHECKING:
    from glueball.train.estimator.loop import Estimator


class Progress(NamedTuple):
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


def _metrics(estimator: "Estimator") -> dict[str, EvalMetric]:
    measured = [metric for handler in state_of(estimator).handlers.of_kind(MetricHandler) for metric in handler.metrics]
    return _labelled([*measured, *estimator.val_metrics])


def _handlers(estimator: "Estimator") -> dict[str, EventHandler]:
    return _labelled(state_of(estimator).handlers.of_kind(EventHandler))


def _only_in_val_net(estimator: "Estimator") -> dict[str, Parameter]:
    """Such as an average of the weights. One that still waits for its shape has nothing to save."""
    trained = set(estimator.net.collect_params().values())
    return {
        path: x for path, x in estimator.val_net.collect_params().items() if x not in trained and x.__glueball_copies__
    }


def of(estimator: "Estimator", is_in_epoch: bool, best: float | None) -> Progress:
    counts = state_of(estimator).epochs_done, state_of(estimator).batches_done, state_of(estimator).evaluations
    history = list(zip(estimator.history.epochs, estimator.history.__glueball_rows__, strict=True))
    metrics = {label: attributes_of(metric) for label, metric in _metrics(estimator).items()}
    handlers = {label: handler.get_state() for label, handler in _handlers(estimator).items()}
    val_parameters = arrays_by_path(_only_in_val_net(estimator), deduplicate=False)
    return Progress(*counts, is_in_epoch, best, history, metrics, handlers, val_parameters)


def checked(extra: Any, path: os.PathLike[str]) -> Progress:
    if not isinstance(extra, dict) or extra.keys() | {"val_parameters"} != set(Progress._fields):
        raise ValueError(f"cannot resume from {path}: CheckpointHandler has not written it; remove it")
    return Progress(**extra)


def restore(estimator: "Estimator", saved: Progress) -> None:
    state_of(estimator).epochs_done, state_of(estimator).batches_done, state_of(estimator).evaluations = saved[:3]
    estimator.history.epochs = [epoch for epoch, _ in saved.history]
    estimator.history.__glueball_rows__ = [row for _, row in saved.history]
    for path, parameter in estimator.val_net.collect_params().items():
        if path in (values := saved.val_parameters or {}):
            parameter.set_data(values[path])
    for label, metric in _metrics(estimator).items():
        set_attributes(metric, saved.metrics.get(label, {}))
    for label, handler in _handlers(estimator).items():
        if (state := saved.handlers.get(label)) is not None:
            handler.set_state(state)
