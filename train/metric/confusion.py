"""Metrics of the counts of true and predicted classes. The counts span all batches, so no batch size changes them."""

import math
from collections import Counter
from typing import Any, Self

import numpy

from glueball.backends.dtypes import for_numpy
from glueball.pyx.array import ndarray
from glueball.train.metric.base import EvalMetric, Names, register
from glueball.train.metric.inputs import (
    NO_ANSWER,
    Host,
    aligned,
    as_classes,
    best_classes,
    chosen_classes,
    classes_last,
    require_probabilities,
    yes_or_no,
)


def _binary(label: Host, pred: ndarray, threshold: Any) -> tuple[Host, Host]:
    if pred.shape[-1:] == (2,) and pred.size == 2 * label.size:
        if threshold == 0.5:  # for probabilities this is the same test, and it suits logits too
            truth = as_classes(aligned(label, pred.shape[:-1], pred), 2)
            return truth.reshape(-1, 1), best_classes(pred).reshape(-1, 1)
        pred = pred[..., 1]
        require_probabilities(for_numpy(pred.asnumpy()), "for a threshold on two logits, take their softmax first")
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
    classes' values) or None (a NumPy array of those). A class that is neither true nor predicted scores 0 there,
    and is left out of a macro average. The 'micro' value of a 'binary' metric is that of class 1.
    """

    __glueball_higher_is_better__ = True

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
        settings = {"class_type": class_type, "beta": beta, "threshold": threshold, "average": average}
        super().__init__(name, output_names, label_names, **settings)
        self.class_type, self.beta, self.threshold, self.average = settings.values()
        self.__check_settings()

    def __check_settings(self) -> None:
        name, class_type, average = type(self).__name__, self.class_type, self.average
        if class_type not in ("binary", "multiclass", "multilabel") or average not in ("micro", "macro", None):
            raise ValueError(
                f"{name}: class_type must be 'binary', 'multiclass' or 'multilabel' and average 'micro', 'macro' or "
                f"None, not {class_type!r} and {average!r}"
            )
        if class_type == "multiclass" and (numpy.ndim(self.threshold) or self.threshold != 0.5):
            raise ValueError(f"{name}: the highest score wins in a 'multiclass' metric, so leave out the threshold")

    def reset(self) -> None:
        super().reset()
        self.__counts: Any = 0  # rows: both true and predicted, true, predicted; a column for each class

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.__counts = self.__counts + other.__counts

    def __glueball_add__(self, label: Host, pred: ndarray) -> None:
        if self.class_type == "multiclass":
            label, scores = classes_last(label, pred, -1)
            truth, answer = as_classes(label, scores.shape[-1]).ravel(), best_classes(scores).ravel()
            counted = truth[truth == answer], truth, answer[answer != NO_ANSWER]
            rows = [numpy.bincount(x, minlength=scores.shape[-1]) for x in counted]
        else:
            truth, answer = (_binary if self.class_type == "binary" else yes_or_no)(label, pred, self.threshold)
            answer = numpy.where(answer == NO_ANSWER, 1 - truth, answer)
            rows = [x.reshape(-1, *x.shape[-1:]).sum(0).reshape(-1) for x in (truth & answer, truth, answer)]
        if self.num_inst and len(rows[0]) != self.__counts.shape[1]:
            raise ValueError(f"this batch has {len(rows[0])} classes, but earlier ones had {self.__counts.shape[1]}")
        self.__counts = self.__counts + numpy.array(rows)
        self.num_inst += len(truth)

    def __glueball_value__(self) -> Any:
        self.__check_settings()
        hits, true, predicted = self.__glueball_averaged__(self.__counts)
        weighted = self.beta**2 * true + predicted
        values = (1 + self.beta**2) * hits / numpy.where(weighted == 0, 1, weighted)
        return values if self.average is None else float(values.sum() / max(len(values), 1))

    def __glueball_averaged__(self, counts: Host) -> Host:
        """The columns of counts whose values make up the result."""
        if self.average == "micro":
            hits, true, predicted = counts.sum(1, keepdims=True)
            # NaN scores predict no class, but they count as a wrong prediction.
            return numpy.array([hits, true, true if self.class_type == "multiclass" else predicted])
        if self.class_type == "binary":
            hits, true, predicted = counts
            of_zeros = self.num_inst - numpy.array([true + predicted - hits, true, predicted])
            counts = numpy.hstack([of_zeros, counts])
        return counts if self.average is None else counts[:, counts.any(0)]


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
        del self.__glueball_kwargs__["beta"]


@register
class PCC(EvalMetric):
    """Matthews' correlation for any number of classes, from scores along axis 1 or class numbers.

    It is NaN if the labels or the predictions are all of one class.
    """

    __glueball_higher_is_better__, __glueball_if_constant__ = True, math.nan

    def __init__(self, name: str = "pcc", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def reset(self) -> None:
        super().reset()
        # Python's integers, since products of counts outgrow int64.
        self.__hits, self.__true, self.__predicted = 0, Counter[int](), Counter[int]()

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.__hits += other.__hits
        self.__true, self.__predicted = self.__true + other.__true, self.__predicted + other.__predicted

    def __glueball_classes__(self, label: Host, pred: ndarray) -> tuple[Host, Host]:
        return chosen_classes(label, pred, 1)

    def __glueball_add__(self, label: Host, pred: ndarray) -> None:
        truth, answer = self.__glueball_classes__(label, pred)
        self.__true.update(truth.ravel().tolist())
        self.__predicted.update(answer.ravel().tolist())
        self.__hits += int((truth == answer).sum())
        self.num_inst += truth.size

    def __glueball_value__(self) -> float:
        def overlap(first: Counter[int], second: Counter[int]) -> int:
            return sum(count * second[key] for key, count in first.items())

        true, predicted, total = self.__true, self.__predicted, self.num_inst
        spread = (total**2 - overlap(true, true)) * (total**2 - overlap(predicted, predicted))
        if not spread:
            return self.__glueball_if_constant__
        return (self.__hits * total - overlap(true, predicted)) / math.sqrt(spread)


@register
class MCC(PCC):
    """Matthews' correlation for labels of 0 and 1, from scores as in a binary `F1`. It is 0 where `PCC` is NaN."""

    __glueball_if_constant__ = 0.0

    def __init__(
        self, name: str = "mcc", output_names: Names = None, label_names: Names = None, *, threshold: float = 0.5
    ) -> None:
        super().__init__(name, output_names, label_names)
        self.threshold = self.__glueball_kwargs__["threshold"] = threshold

    def __glueball_classes__(self, label: Host, pred: ndarray) -> tuple[Host, Host]:
        return _binary(label, pred, self.threshold)
