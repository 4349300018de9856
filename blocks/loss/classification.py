"""Losses for classes and distributions."""

from glueball.backends.dtypes import FLOAT64, computing
from glueball.backends.shapes import one_axis
from glueball.blocks.loss import domains
from glueball.blocks.loss.base import (
    TINY,
    Loss,
    PointwiseLoss,
    alike,
    loss_dtype,
    per_sample,
    real_pair,
    weighted_terms,
)
from glueball.blocks.loss.domains import Domain
from glueball.blocks.loss.weights import times_pos_weight
from glueball.blocks.settings import checked_axis, checked_flag
from glueball.nd.core.asarray import as_arrays
from glueball.nd.core.views import expand_dims
from glueball.nd.ops.nn.softmax import labelled_scores, labels_for, log_softmax, wide_cross_entropy
from glueball.nd.ops.primitives.elementwise import floor, isfinite, isinf, log, relu, softplus, square, where
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def times(factor: ndarray, x: ndarray) -> ndarray:
    """0 times infinity is 0 here: a class that both the label and the prediction rule out counts for nothing."""
    return factor * where((factor == 0) & isinf(x), 0, x)


@operation
def _without_padding(pred: ndarray, label: ndarray, is_idle: ndarray, axis: int) -> tuple[ndarray, ndarray]:
    """Where the weight is 0, harmless values replace a label that is no class and logits that have no softmax."""
    axis = one_axis("softmax_cross_entropy", axis, pred.ndim)
    label = expand_dims(labels_for(pred, label, axis), axis).astype(FLOAT64)
    is_class = (label >= 0) & (label < pred.shape[axis]) & (floor(label) == label)
    has_softmax = isfinite(pred.detach().max(axis, keepdims=True))
    return where(is_idle & ~has_softmax, 0, pred), where(is_idle & ~is_class, 0, label)


class SoftmaxCrossEntropyLoss(Loss):
    """The cross-entropy between the softmax of logits along `axis` and labels.

    Labels are class numbers or, without `sparse_label`, distributions with the shape of `pred`. With `from_logits`,
    `pred` holds log-probabilities already.
    """

    axis: int
    sparse_label: bool
    from_logits: bool

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
    ) -> None:
        super().__init__(weight, batch_axis)
        self.axis = checked_axis(self, "axis", axis)
        self.sparse_label = checked_flag(self, "sparse_label", sparse_label)
        self.from_logits = checked_flag(self, "from_logits", from_logits)

    def forward(self, pred: ndarray, label: ndarray, sample_weight: ndarray | None = None) -> ndarray:
        if not self.sparse_label:
            dtype, pred, label = alike(pred, label)
            domain = domains.LOG_PROBABILITIES if self.from_logits else domains.ANY
            operands = [(pred, domain), (label, domains.DISTRIBUTIONS)]
            terms = weighted_terms(self, self.__of_distributions, operands, sample_weight, (self.axis,))
            return per_sample(self, terms, dtype)
        pred, label = real_pair(pred, label)
        dtype = loss_dtype(pred.dtype, label)
        if sample_weight is None:
            return per_sample(self, self.__of_classes(pred, label), dtype)
        weights = self.__glueball_aligned__(sample_weight, pred, (self.axis,))
        is_idle = weights == 0
        pred, label = _without_padding(pred, label, is_idle, self.axis)
        if self.from_logits:
            pred = where(is_idle & (pred > 0), 0, pred.astype(computing(dtype), copy=False))
        return per_sample(self, times(weights, self.__of_classes(pred, label)), dtype)

    def __of_distributions(self, pred: ndarray, label: ndarray) -> ndarray:
        return -times(label, pred if self.from_logits else log_softmax(pred, self.axis)).sum(self.axis, keepdims=True)

    def __of_classes(self, pred: ndarray, label: ndarray) -> ndarray:
        if self.from_logits:
            losses = -labelled_scores(self.__glueball_checked__(pred, domains.LOG_PROBABILITIES), label, self.axis)
            losses = losses.astype(computing(losses.dtype), copy=False)
        else:
            losses = wide_cross_entropy(pred, label, self.axis)
        return expand_dims(losses, self.axis)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """The cross-entropy between the sigmoid of logits, or with `from_sigmoid` probabilities, and labels from 0 to 1.

    `pos_weight`, which broadcasts to `pred`, multiplies the part of the loss that a label of 1 brings.
    """

    from_sigmoid: bool

    def __init__(self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)
        self.from_sigmoid = checked_flag(self, "from_sigmoid", from_sigmoid)

    def forward(
        self, pred: ndarray, label: ndarray, sample_weight: ndarray | None = None, pos_weight: ndarray | None = None
    ) -> ndarray:
        def formula(pred: ndarray, label: ndarray) -> ndarray:
            ones = label if pos_weight is None else times_pos_weight(*as_arrays(label, pos_weight))
            if self.from_sigmoid:
                return -(ones * log(pred + TINY) + (1 - label) * log(1 - pred + TINY))
            return _log_losses(pred, ones, 1 - label)

        dtype, pred, label = alike(pred, label)
        operands = [(pred, domains.PROBABILITIES if self.from_sigmoid else domains.ANY), (label, domains.BINARY)]
        return per_sample(self, weighted_terms(self, formula, operands, sample_weight), dtype)


def _log_losses(logits: ndarray, ones: ndarray, zeros: ndarray) -> ndarray:
    return times(ones, softplus(-logits)) + times(zeros, softplus(logits))


class KLDivLoss(Loss):
    """`label * (log(label) - pred)` for log-probabilities `pred`, averaged over the classes too.

    Without `from_logits`, `pred` holds scores, whose log-softmax along `axis` is taken first.
    """

    from_logits: bool
    axis: int

    def __init__(
        self, from_logits: bool = True, axis: int = -1, weight: float | None = None, batch_axis: int = 0
    ) -> None:
        super().__init__(weight, batch_axis)
        self.from_logits, self.axis = checked_flag(self, "from_logits", from_logits), checked_axis(self, "axis", axis)

    def forward(self, pred: ndarray, label: ndarray, sample_weight: ndarray | None = None) -> ndarray:
        dtype, pred, label = alike(pred, label)
        if not self.from_logits:
            if sample_weight is not None:
                is_idle = (self.__glueball_aligned__(sample_weight, pred, ()) == 0).all(self.axis, keepdims=True)
                pred = where(is_idle & ~isfinite(pred.detach().max(self.axis, keepdims=True)), 0, pred)
            pred = log_softmax(pred, self.axis)
        domain = domains.LOG_PROBABILITIES if self.from_logits else domains.ANY
        terms = weighted_terms(self, _divergences, [(pred, domain), (label, domains.DISTRIBUTIONS)], sample_weight)
        return per_sample(self, terms, dtype)


def _divergences(log_probabilities: ndarray, label: ndarray) -> ndarray:
    return times(label, log(label + TINY) - log_probabilities)


class HingeLoss(PointwiseLoss):
    """`max(0, margin - pred * label)` for labels of -1 and 1."""

    margin: float

    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)
        self.margin = margin

    def __glueball_labels__(self) -> Domain:
        return domains.SIGNS

    def __glueball_terms__(self, pred: ndarray, label: ndarray) -> ndarray:
        return relu(self.margin - pred * label)


class SquaredHingeLoss(HingeLoss):
    """`max(0, margin - pred * label) ** 2` for labels of -1 and 1."""

    def __glueball_terms__(self, pred: ndarray, label: ndarray) -> ndarray:
        return square(super().__glueball_terms__(pred, label))


class LogisticLoss(PointwiseLoss):
    """`log(1 + exp(-pred * label))` for 'signed' labels of -1 and 1. The `label_format` 'binary' has 0 for -1."""

    label_format: str

    def __init__(self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed") -> None:
        super().__init__(weight, batch_axis)
        self.label_format = label_format
        self.__glueball_labels__()

    def __glueball_labels__(self) -> Domain:
        if self.label_format not in ("signed", "binary"):
            raise ValueError(f"LogisticLoss: label_format must be 'signed' or 'binary', not {self.label_format!r}")
        return domains.SIGNS if self.label_format == "signed" else domains.BINARY

    def __glueball_terms__(self, pred: ndarray, label: ndarray) -> ndarray:
        chance = (label + 1) / 2 if self.label_format == "signed" else label
        return _log_losses(pred, chance, 1 - chance)
