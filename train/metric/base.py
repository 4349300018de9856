"""The base of metrics, their names, and those made of functions or other metrics."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias, TypeVar

from glueball.blocks.registry import Registry
from glueball.graph.guards.purity import is_ours
from glueball.nd.core.modes import stop_tracing, unrecorded
from glueball.pyx.array import ndarray
from glueball.train.metric.inputs import Host, on_host, outputs_in

Names: TypeAlias = Sequence[str] | None


def _off_the_tape(update: Callable[..., Any]) -> Callable[..., Any]:
    """A metric has no gradient, so its `update` may read arrays in any way, even while its caller records."""

    @functools.wraps(update)
    def unrecorded_update(*args: Any, **kwargs: Any) -> Any:
        with unrecorded():
            return update(*args, **kwargs)

    return unrecorded_update


def _pairs(labels: list[ndarray], preds: list[ndarray]) -> Iterable[tuple[ndarray, ndarray]]:
    if len(labels) != len(preds):
        raise ValueError(f"got {len(labels)} array(s) of labels, but {len(preds)} of predictions")
    return zip(labels, preds, strict=True)


class EvalMetric:
    """The base of metrics. A subclass defines `update`, which adds to `sum_metric` and `num_inst`.

    `output_names` and `label_names` choose the entries that `update_dict` uses. `kwargs` go into `get_config`.
    """

    __glueball_higher_is_better__: bool | None = None

    def __init__(self, name: str, output_names: Names = None, label_names: Names = None, **kwargs: Any) -> None:
        self.name, self.output_names, self.label_names = str(name), output_names, label_names
        self.__glueball_kwargs__ = kwargs
        self.reset()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if inspect.isfunction(update := vars(cls).get("update")):
            cls.update = _off_the_tape(update)  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def reset(self) -> None:
        """Forget all updates."""
        self.num_inst, self.sum_metric = 0, 0.0

    def update(self, labels: Any, preds: Any) -> None:
        """Take in a batch: an array of labels and one of predictions, or equally long lists of arrays."""
        stop_tracing("it updates a metric")
        try:
            with unrecorded():
                for label, pred in _pairs(outputs_in(labels), outputs_in(preds)):
                    if label.size or pred.size:
                        self.__glueball_add__(on_host(label), pred)
        except (ValueError, IndexError) as error:
            error.args = (f"{type(self).__name__}: {error}",)
            raise

    def __glueball_add__(self, label: Host, pred: ndarray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def __glueball_count__(self, values: Host) -> None:
        self.sum_metric += float(values.sum())
        self.num_inst += values.size

    def merge(self, other: Self) -> None:
        """Take in the updates that another metric like this one has had. A subclass with more state extends this."""
        self.num_inst, self.sum_metric = self.num_inst + other.num_inst, self.sum_metric + other.sum_metric

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """`update` with arrays by name."""
        self.update(
            [label[name] for name in (label if self.label_names is None else self.label_names)],
            [pred[name] for name in (pred if self.output_names is None else self.output_names)],
        )

    def get(self) -> tuple[Any, Any]:
        """The name, and the value over all updates since the last reset: NaN if there was none."""
        return self.name, self.__glueball_value__() if self.num_inst else math.nan

    def __glueball_value__(self) -> Any:
        with unrecorded():
            mean = self.sum_metric / self.num_inst
            return mean if getattr(mean, "size", 1) != 1 else float(mean)

    def get_name_value(self) -> list[tuple[str, Any]]:
        """`get` as a list of pairs."""
        names, values = self.get()
        return list(zip(names, values, strict=True)) if isinstance(names, list) else [(names, values)]

    def get_config(self) -> dict[str, Any]:
        """The settings from which `create` makes a new metric like this one."""
        names = {"name": self.name, "output_names": self.output_names, "label_names": self.label_names}
        settings = self.__glueball_kwargs__
        if is_ours(type(self).__module__):  # whose attributes are the settings, and may have been assigned since
            settings = {name: getattr(self, name) for name in settings}
        return {**settings, "metric": type(self).__name__, **names}


METRICS = Registry(
    "evaluation metric",
    EvalMetric,
    [f"glueball.train.metric.{name}" for name in ("classification", "confusion", "regression")],
)
Metric = TypeVar("Metric", bound=EvalMetric)


def register(klass: type[Metric]) -> type[Metric]:
    """A class decorator that lets `create` make a metric by its name, in any case."""
    METRICS.add(klass)
    return klass


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """A metric from its name and settings, its `get_config()`, a function as for `CustomMetric`, or a list of those."""
    if isinstance(metric, Mapping):
        return create(*args, **{**metric, **kwargs})
    if isinstance(metric, list | tuple):
        return CompositeEvalMetric([create(each, *args, **kwargs) for each in metric])
    if isinstance(metric, type):
        raise TypeError(f"expected a metric such as {metric.__name__}(), not the class itself")
    if callable(metric) and not isinstance(metric, EvalMetric):
        return CustomMetric(metric, *args, **kwargs)
    return METRICS.create(metric, *args, **kwargs)


class CompositeEvalMetric(EvalMetric):
    """Several metrics, or whatever `create` takes, that are updated together. `get` gives two lists."""

    def __init__(
        self,
        metrics: Iterable[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics: list[EvalMetric] = []
        super().__init__(name, output_names, label_names)
        self.metrics += map(create, metrics or ())

    def add(self, metric: Any) -> None:
        """Append a metric."""
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        """The metric at this position."""
        return self.metrics[index]

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def merge(self, other: Self) -> None:
        for metric, theirs in zip(self.metrics, other.metrics, strict=True):
            metric.merge(theirs)

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        if self.label_names is not None:
            label = {name: label[name] for name in self.label_names}
        if self.output_names is not None:
            pred = {name: pred[name] for name in self.output_names}
        for metric in self.metrics:
            metric.update_dict(label, pred)

    def get(self) -> tuple[Any, Any]:
        pairs = [pair for metric in self.metrics for pair in metric.get_name_value()]
        return [name for name, _ in pairs], [value for _, value in pairs]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "metrics": [metric.get_config() for metric in self.metrics]}


METRICS.add(CompositeEvalMetric, "composite")


@register
class CustomMetric(EvalMetric):
    """The mean of `feval(label, pred)` over batches, each of which weighs as much as it has samples.

    If the function returns a sum and a count, those are added up. With `allow_extra_outputs`, arrays of predictions
    beyond those that have labels are ignored.
    """

    def __init__(
        self,
        feval: Callable[[Any, Any], Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if name is None:
            name = _name_of(feval)
        super().__init__(name, output_names, label_names, feval=feval, allow_extra_outputs=allow_extra_outputs)
        self.feval, self.allow_extra_outputs = feval, allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        labels, preds = outputs_in(labels), outputs_in(preds)
        for label, pred in _pairs(labels, preds[: len(labels)] if self.allow_extra_outputs else preds):
            result = self.feval(label, pred)
            if isinstance(result, tuple):
                total, count = result
            else:
                count = self.__glueball_batch_weight__(label)
                total = float(result) * count if count else 0
            self.sum_metric += float(total)
            self.num_inst += count.item() if isinstance(count, ndarray) else count

    def __glueball_batch_weight__(self, label: ndarray) -> int:
        return len(label) if label.ndim else 1


def _name_of(function: Callable[..., Any]) -> str:
    name: str = getattr(function, "__name__", type(function).__name__)
    return f"custom({name})" if name.startswith("<") else name


def np(
    numpy_feval: Callable[[Any, Any], Any], name: str | None = None, allow_extra_outputs: bool = False
) -> EvalMetric:
    """A `CustomMetric` whose function is given NumPy's arrays."""

    def feval(label: ndarray, pred: ndarray) -> Any:
        return numpy_feval(label.asnumpy(), pred.asnumpy())

    return CustomMetric(feval, _name_of(numpy_feval) if name is None else name, allow_extra_outputs)
