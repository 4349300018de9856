"""`mx.metric` of MXNet 1, which takes legacy arrays and averages some scores over batches rather than samples."""

from typing import Any

from glueball.blocks.registry import Registry
from glueball.compat.conventions import losses_and_metrics
from glueball.compat.legacy.dialect import Legacy, plain
from glueball.train.metric import base, classification, confusion, inputs, regression


class EvalMetric(base.EvalMetric):
    """A subclass defines `update`, which adds to `sum_metric` and `num_inst`."""

    def reset(self) -> None:
        """Forget all updates."""
        self.global_num_inst, self.global_sum_metric = 0, 0.0  # which old subclasses add to as well
        super().reset()

    def update(self, labels: Any, preds: Any) -> None:
        """Take in a batch: an array of labels and one of predictions, or equally long lists of arrays."""
        super().update(plain(labels), plain(preds))


_registry: Registry[base.EvalMetric] = Registry("evaluation metric", base.EvalMetric)


def register(klass: Any, *aliases: str) -> Any:
    """A class decorator that lets `create` make a metric by its name, in any case."""
    _registry.add(klass, *aliases)
    return klass


def create(metric: Any, *args: Any, **kwargs: Any) -> base.EvalMetric:
    """A metric from its name and settings, from a function as for `CustomMetric`, or from a list of those."""
    if isinstance(metric, list | tuple):
        return CompositeEvalMetric([create(each, *args, **kwargs) for each in metric])
    if callable(metric) and not isinstance(metric, base.EvalMetric):
        return CustomMetric(metric, *args, **kwargs)
    return _registry.create(metric, *args, **kwargs)


def np(numpy_feval: Any, name: str | None = None, allow_extra_outputs: bool = False) -> base.EvalMetric:
    """A metric from a function of NumPy's arrays of labels and predictions."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Both, if they have equal lengths or with `shape` equal shapes. `wrap` puts a lone array in a list."""
    labels, preds = inputs.check_label_shapes(labels, preds, wrap, shape)
    labels, preds = ([x] if wrap and isinstance(x, Legacy) else x for x in (labels, preds))
    return labels, preds


class _MeanOfBatches(EvalMetric):
    __glueball_of_one_batch__: type[base.EvalMetric]

    def __init__(self, name: str | None = None, output_names: Any = None, label_names: Any = None) -> None:
        super().__init__(name or type(self).__name__.lower(), output_names, label_names)

    def __glueball_add__(self, label: Any, pred: Any) -> None:
        batch = self.__glueball_of_one_batch__(name=self.name)
        batch.__glueball_add__(label, pred)
        self.sum_metric, self.num_inst = self.sum_metric + batch.get()[1], self.num_inst + 1


@register
class MAE(_MeanOfBatches):
    """The mean over batches of the mean absolute error."""

    __glueball_of_one_batch__ = regression.MAE


@register
class MSE(_MeanOfBatches):
    """The mean over batches of the mean squared error."""

    __glueball_of_one_batch__ = regression.MSE


@register
class RMSE(_MeanOfBatches):
    """The mean over batches of the root of the mean squared error."""

    __glueball_of_one_batch__ = regression.RMSE


class _MacroOrMicro(_MeanOfBatches):
    def __init__(
        self, name: str | None = None, output_names: Any = None, label_names: Any = None, average: str = "macro"
    ) -> None:
        if average not in ("macro", "micro"):
            raise ValueError(f"{type(self).__name__}: average must be 'macro' or 'micro', not {average!r}")
        self.average = average
        super().__init__(name, output_names, label_names)

    def reset(self) -> None:
        super().reset()
        self.__overall = self.__glueball_of_one_batch__(name=self.name)

    def __glueball_add__(self, label: Any, pred: Any) -> None:
        super().__glueball_add__(label, pred)
        self.__overall.__glueball_add__(label, pred)

    def __glueball_value__(self) -> Any:
        return super().__glueball_value__() if self.average == "macro" else self.__overall.get()[1]


@register
class F1(_MacroOrMicro):
    """The F1 score of two classes: its mean over batches ('macro'), or that of all samples ('micro')."""

    __glueball_of_one_batch__ = confusion.F1


@register
class MCC(_MacroOrMicro):
    """Matthews's correlation, averaged as `F1` is."""

    __glueball_of_one_batch__ = confusion.MCC


class PearsonCorrelation(_MacroOrMicro):
    """Pearson's correlation, averaged as `F1` is."""

    __glueball_of_one_batch__ = regression.PearsonCorrelation

    def __init__(self, name: str = "pearsonr", *args: Any, **kwargs: Any) -> None:
        super().__init__(name, *args, **kwargs)


class Accuracy(EvalMetric, classification.Accuracy):
    """The share of samples whose class is predicted."""


class TopKAccuracy(EvalMetric, classification.TopKAccuracy):
    """The share of samples whose class is among the `top_k` highest logits."""


class CrossEntropy(EvalMetric, classification.CrossEntropy):
    """The mean of `-log(p + eps)` for the probability of each true class."""

    def __init__(self, eps: float = 1e-12, name: str = "cross-entropy", *args: Any, **kwargs: Any) -> None:
        super().__init__(eps, None, -1, False, name, *args, **kwargs)


class NegativeLogLikelihood(CrossEntropy):
    """`CrossEntropy` by another name."""

    def __init__(self, eps: float = 1e-12, name: str = "nll-loss", *args: Any, **kwargs: Any) -> None:
        super().__init__(eps, name, *args, **kwargs)


@register
class Perplexity(EvalMetric, classification.Perplexity):
    """The exponential of the cross-entropy, without the samples that have `ignore_label`."""

    def __init__(self, ignore_label: int | None, axis: int = -1, name: str = "perplexity", **kwargs: Any) -> None:
        super().__init__(ignore_label=ignore_label, axis=axis, name=name, **kwargs)


@register
class PCC(EvalMetric, confusion.PCC):
    """Matthews's correlation for any number of classes."""


@register
class Loss(EvalMetric, regression.Loss):
    """The mean of the predictions, which are losses."""


class CustomMetric(EvalMetric, losses_and_metrics.CustomMetric):
    """The mean of `feval(label, pred)`, which gets NumPy's arrays."""


class CompositeEvalMetric(EvalMetric, base.CompositeEvalMetric):
    """Several metrics that are updated together."""

    def add(self, metric: Any) -> None:
        """Add whatever `create` takes."""
        super().add(create(metric))

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)


for _kind, _alias in {
    Accuracy: "acc",
    TopKAccuracy: "top_k_accuracy top_k_acc",
    CrossEntropy: "ce",
    NegativeLogLikelihood: "nll_loss",
    PearsonCorrelation: "pearsonr",
    CompositeEvalMetric: "composite",
}.items():
    register(_kind, *_alias.split())
