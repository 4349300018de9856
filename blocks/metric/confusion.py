"""Metrics of the counts of true and predicted classes. The counts span all batches, so no batch size changes them."""

import math
from collections import Counter
from typing import Any, Self

import numpy

from glueball.blocks.metric.base import EvalMetric, Names, register
from glueball.blocks.metric.inputs import Host, as_classes, chosen_classes, classes_last, yes_or_no
from glueball.pyx.array import ndarray


def _binary(label: Host, pred: ndarray, threshold: Any) -> tuple[Host, Host]:
    if pred.shape[-1:] == (2,) and pred.size == 2 * label.size:
        # For probabilities this is the same test, and it is right for scores before the softmax too.
        pred = pred[..., 1] > pred[..., 0] if threshold == 0.5 else pred[..., 1]
    elif pred.size > label.size:
        raise ValueError(
            f"predictions of shape {pred.shape} have more than two scores for each of {label.size} labels; "
            "for more classes, use PCC or class_type='multiclass'"
        )
    truth, answer = yes_or_no(label, pred, threshold)
    return truth.reshape(-1, 1), answer.reshape(-1, 1)


@register
class Fbeta(EvalMetric):
    """The harmonic mean of precision and recall, in which recall weighs `beta ** 2` times as much.

    `class_type` is 'binary' (one score or two for a label of 0 or 1), 'multiclass' (the highest score wins) or
    'multilabel' (a label of 0 or 1 for each score). `average` is 'micro' (of the summed counts), 'macro' (of the
    classes' values) or None (a NumPy array of those). A class that is neither true nor predicted scores 0.
    """

    _higher_is_better = True

    def __init__(
        self,
        name: str = "fbeta",
        output_names: Names = None,
        label_names: Names = None,
        class_type: str = "binary",
        beta: float = 1,
        threshold: Any = 0.5,
        average: str | None = "micro",
    ) -> None:
        if class_type not in ("binary", "multiclass", "multilabel") or average not in ("micro", "macro", None):
            raise ValueError(
                f"{type(self).__name__}: class_type must be 'binary', 'multiclass' or 'multilabel' and average "
                f"'micro', 'macro' or None, not {class_type!r} and {average!r}"
            )
        settings = {"class_type": class_type, "beta": beta, "threshold": threshold, "average": average}
        super().__init__(name, output_names, label_names, **settings)
        self.class_type, self.beta, self.threshold, self.average = settings.values()

    def reset(self) -> None:
        super().reset()
        self._counts: Any = 0  # rows: both true and predicted, true, predicted; a column for each class

    def merge(self, other: Self) -> None:
        super().merge(other)
        self._counts = self._counts + other._counts

    def _add(self, label: Host, pred: ndarray) -> None:
        if self.class_type == "multiclass":
            label, scores = classes_last(label, pred, -1)
            truth, answer = as_classes(label, scores.shape[-1]).ravel(), scores.argmax(-1).asnumpy().ravel()
            rows = [numpy.bincount(x, minlength=scores.shape[-1]) for x in (truth[truth == answer], truth, answer)]
        else:
            truth, answer = (_binary if self.class_type == "binary" else yes_or_no)(label, pred, self.threshold)
            rows = [x.reshape(-1, *x.shape[-1:]).sum(0).reshape(-1) for x in (truth & answer, truth, answer)]
        if self.num_inst and len(rows[0]) != self._counts.shape[1]:
            raise ValueError(f"this batch has {len(rows[0])} classes, but earlier ones had {self._counts.shape[1]}")
        self._counts = self._counts + numpy.array(rows)
        self.num_inst += len(truth)

    def _value(self) -> Any:
        hits, true, predicted = self._counts.sum(1, keepdims=True) if self.average == "micro" else self._counts
        weighted = self.beta**2 * true + predicted
        values = (1 + self.beta**2) * hits / numpy.where(weighted == 0, 1, weighted)
        return values if self.average is None else float(values.mean())


@register
class F1(Fbeta):
    """`Fbeta` with precision and recall weighing the same."""

    def __init__(
        self,
        name: str = "f1",
        output_names: Names = None,
        label_names: Names = None,
        class_type: str = "binary",
        threshold: Any = 0.5,
        average: str | None = "micro",
    ) -> None:
        super().__init__(name, output_names, label_names, class_type, 1, threshold, average)
        del self._kwargs["beta"]


@register
class PCC(EvalMetric):
    """Matthews' correlation for any number of classes, from scores along axis 1 or class numbers.

    It is NaN if the labels or the predictions are all of one class.
    """

    _higher_is_better, _if_constant = True, math.nan

    def __init__(self, name: str = "pcc", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def reset(self) -> None:
        super().reset()
        # Python's integers, since products of counts outgrow int64.
        self._hits, self._true, self._predicted = 0, Counter[int](), Counter[int]()

    def merge(self, other: Self) -> None:
        super().merge(other)
        self._hits += other._hits
        self._true, self._predicted = self._true + other._true, self._predicted + other._predicted

    def _classes(self, label: Host, pred: ndarray) -> tuple[Host, Host]:
        return chosen_classes(label, pred, 1)

    def _add(self, label: Host, pred: ndarray) -> None:
        truth, answer = self._classes(label, pred)
        self._true.update(truth.ravel().tolist())
        self._predicted.update(answer.ravel().tolist())
        self._hits += int((truth == answer).sum())
        self.num_inst += truth.size

    def _value(self) -> float:
        def overlap(first: Counter[int], second: Counter[int]) -> int:
            return sum(count * second[key] for key, count in first.items())

        true, predicted, total = self._true, self._predicted, self.num_inst
        spread = (total**2 - overlap(true, true)) * (total**2 - overlap(predicted, predicted))
        return (self._hits * total - overlap(true, predicted)) / math.sqrt(spread) if spread else self._if_constant


@register
class MCC(PCC):
    """Matthews' correlation for labels of 0 and 1, from scores as in a binary `F1`. It is 0 where `PCC` is NaN."""

    _if_constant = 0.0

    def __init__(self, name: str = "mcc", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _classes(self, label: Host, pred: ndarray) -> tuple[Host, Host]:
        return _binary(label, pred, 0.5)
