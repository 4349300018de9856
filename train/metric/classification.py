"""Metrics that average a score over labelled samples."""

import operator
from typing import Any

import numpy

from glueball.backends.dtypes import INT64, computing, floating
from glueball.nd.core.asarray import array
from glueball.nd.ops.indexing.selecting import take_along_axis
from glueball.nd.ops.nn.softmax import cross_entropy
from glueball.nd.ops.primitives.elementwise import isnan
from glueball.nd.ops.primitives.filling import arange
from glueball.pyx.array import ndarray
from glueball.train.metric.base import METRICS, EvalMetric, Names, register
from glueball.train.metric.inputs import (
    Host,
    as_classes,
    chosen_classes,
    classes_last,
    on_host,
    require_probabilities,
    yes_or_no,
)


class Accuracy(EvalMetric):
    """The share of labels whose class has the highest score along `axis`. Predictions may also be class numbers.

    Here and in the other metrics of classes, a sample with a NaN score is wrong.
    """

    __glueball_higher_is_better__ = True

    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis)
        self.axis = axis

    def __glueball_add__(self, label: Host, pred: ndarray) -> None:
        self.__glueball_count__(numpy.equal(*chosen_classes(label, pred, self.axis)))


def _column(label: Host, scores: ndarray) -> ndarray:
    return array(as_classes(label, scores.shape[-1])[..., None], INT64, scores.device)


class TopKAccuracy(EvalMetric):
    """The share of labels among the `top_k` highest scores along the last axis. Ties go to the lower class."""

    __glueball_higher_is_better__ = True

    def __init__(
        self, top_k: int = 1, name: str = "top_k_accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        if operator.index(top_k) < 1:
            raise ValueError(f"TopKAccuracy: top_k must be at least 1, not {top_k}")
        super().__init__(f"{name.removesuffix(f'_{top_k}')}_{top_k}", output_names, label_names, top_k=top_k)
        self.top_k = top_k

    def __glueball_add__(self, label: Host, pred: ndarray) -> None:
        label, scores = classes_last(label, pred, -1)
        column, classes = _column(label, scores), arange(scores.shape[-1], dtype=INT64, device=scores.device)
        own = take_along_axis(scores, column, -1)
        is_behind = (scores < own) | ((scores == own) & (classes >= column))
        is_right = ((~is_behind).sum(-1) < self.top_k) & ~isnan(scores).any(-1)
        self.__glueball_count__(is_right.asnumpy())


@register
class BinaryAccuracy(EvalMetric):
    """The share of labels, 0 or 1, that say whether their score is above `threshold`."""

    __glueball_higher_is_better__ = True

    def __init__(
        self, name: str = "binary_accuracy", output_names: Names = None, label_names: Names = None, threshold: Any = 0.5
    ) -> None:
        super().__init__(name, output_names, label_names, threshold=threshold)
        self.threshold = threshold

    def __glueball_add__(self, label: Host, pred: ndarray) -> None:
        self.__glueball_count__(numpy.equal(*yes_or_no(label, pred, self.threshold)))


class CrossEntropy(EvalMetric):
    """The mean of `-log(max(p, eps))` for each label's probability `p` along `axis`, leaving out `ignore_label`.

    With `from_logits` the predictions are logits.
    """

    __glueball_higher_is_better__ = False

    def __init__(
        self,
        eps: float = 1e-12,
        ignore_label: int | None = None,
        axis: int = -1,
        from_logits: bool = False,
        name: str = "cross-entropy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        settings = {"eps": eps, "ignore_label": ignore_label, "axis": axis, "from_logits": from_logits}
        super().__init__(name, output_names, label_names, **settings)
        self.eps, self.ignore_label, self.axis, self.from_logits = eps, ignore_label, axis, from_logits

    def __glueball_add__(self, label: Host, pred: ndarray) -> None:
        label, scores = classes_last(label, pred, self.axis)
        is_kept = label != (numpy.nan if self.ignore_label is None else self.ignore_label)
        column = _column(numpy.where(is_kept, label, 0), scores)
        if self.from_logits:
            wide = scores.astype(computing(floating(scores.dtype)), copy=False)
            probabilities = numpy.exp(-on_host(cross_entropy(wide, column, -1))[is_kept])
        else:
            probabilities = on_host(take_along_axis(scores, column, -1))[..., 0][is_kept]
            require_probabilities(probabilities, "for logits, pass from_logits=True")
        self.__glueball_count__(-numpy.log(numpy.maximum(probabilities, self.eps)))


@register
class Perplexity(CrossEntropy):
    """The exponential of `CrossEntropy`."""

    def __init__(
        self,
        eps: float = 1e-12,
        ignore_label: int | None = None,
        axis: int = -1,
        from_logits: bool = False,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(eps, ignore_label, axis, from_logits, name, output_names, label_names)

    def __glueball_value__(self) -> float:
        return float(numpy.exp(super().__glueball_value__()))


METRICS.add(Accuracy, "acc")
METRICS.add(TopKAccuracy, "top_k_acc", "top_k_accuracy")
METRICS.add(CrossEntropy, "ce")
