"""The losses whose results in MXNet 1.9 differ from those of version 2."""

from glueball.blocks.loss import classification, regression, similarity
from glueball.compat.gluon.layers import adapted
from glueball.nd.ops import selection, views
from glueball.nd.ops.creation import as_arrays
from glueball.pyx.array import ndarray


class KLDivLoss(adapted(classification.KLDivLoss)):  # type: ignore[misc]
    """`label * (log(label) - pred)`, summed over each sample."""

    def _per_sample(self, losses: ndarray, sample_weight: ndarray | None, factor: float = 1) -> ndarray:
        total: ndarray = self._each_weighted(losses, sample_weight).sum(self._other_axes(losses))
        return total


class SDMLLoss(adapted(similarity.SDMLLoss)):  # type: ignore[misc]
    """Smoothed deep metric learning, summed over the rows that each sample is compared with."""

    def _scaled(self, losses: ndarray, factor: float = 1) -> ndarray:
        total: ndarray = super()._scaled(losses, factor * len(losses))
        return total


class PoissonNLLLoss(adapted(regression.PoissonNLLLoss)):  # type: ignore[misc]
    """`rate - target * log(rate)`, averaged over the batch too."""

    def _other_axes(self, x: ndarray) -> list[int]:
        return list(range(x.ndim))


class CosineEmbeddingLoss(adapted(similarity.CosineEmbeddingLoss)):  # type: ignore[misc]
    """A column with `1 - cos` for each pair of vectors whose label is 1, and `max(0, cos - margin)` for the others."""

    def _per_sample(self, losses: ndarray, sample_weight: ndarray | None, factor: float = 1) -> ndarray:
        each: ndarray = self._each_weighted(losses, sample_weight)
        return each.reshape(-1, 1)


class _Masking(classification.SoftmaxCrossEntropyLoss):
    def forward(self, pred: ndarray, label: ndarray, sample_weight: ndarray | None = None) -> ndarray:
        if self._sparse_label and sample_weight is not None:
            pred, label, sample_weight = as_arrays(pred, label, sample_weight)
            label = label if label.ndim == pred.ndim else views.expand_dims(label, self._axis)
            lengths = zip(sample_weight.shape[::-1], label.shape[::-1], strict=False)
            if sample_weight.ndim <= label.ndim and all(ours in (1, theirs) for ours, theirs in lengths):
                label = selection.where(sample_weight == 0, 0, label)
        return super().forward(pred, label, sample_weight)


class SoftmaxCrossEntropyLoss(adapted(classification.SoftmaxCrossEntropyLoss), _Masking):  # type: ignore[misc]
    """The cross-entropy of the softmax of scores. A label whose `sample_weight` is 0 may be any number, such as -1."""
