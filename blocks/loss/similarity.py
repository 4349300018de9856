"""Losses that draw embeddings together or push them apart."""

from glueball.blocks.layers.basic import checked_fraction
from glueball.blocks.loss import domains
from glueball.blocks.loss.base import TINY, Loss, alike, other_axes, per_sample, shaped_like, weighted_terms
from glueball.nd.core.asarray import as_arrays
from glueball.nd.ops.creation.matrices import eye
from glueball.nd.ops.nn.softmax import log_softmax
from glueball.nd.ops.primitives.elementwise import log, maximum, relu, sqrt, square, where
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


class TripletLoss(Loss):
    """`max(0, margin + sum((positive - pred) ** 2) - sum((negative - pred) ** 2))`, summed within each sample."""

    margin: float

    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)
        self.margin = margin

    def forward(
        self, pred: ndarray, positive: ndarray, negative: ndarray, sample_weight: ndarray | None = None
    ) -> ndarray:
        def formula(pred: ndarray, positive: ndarray, negative: ndarray) -> ndarray:
            return relu((square(positive - pred) - square(negative - pred)).sum(joined, keepdims=True) + self.margin)

        dtype, pred, positive = alike(pred, positive)
        _, pred, negative = alike(pred, negative)
        joined = other_axes(pred, self.batch_axis)
        operands = [(x, domains.ANY) for x in (pred, positive, negative)]
        return per_sample(self, weighted_terms(self, formula, operands, sample_weight, joined), dtype)


class CosineEmbeddingLoss(Loss):
    """For the cosine between vectors along the last axis, `1 - cos` if the label is 1, else `max(0, cos - margin)`.

    The other label is -1 or 0.
    """

    margin: float

    def __init__(self, weight: float | None = None, batch_axis: int = 0, margin: float = 0) -> None:
        super().__init__(weight, batch_axis)
        self.margin = margin

    def forward(
        self, input1: ndarray, input2: ndarray, label: ndarray, sample_weight: ndarray | None = None
    ) -> ndarray:
        dtype, input2, input1 = alike(input2, input1)
        label = shaped_like(*as_arrays(input1.detach().sum(-1), label))[..., None].astype(input1.dtype)
        operands = [(input1, domains.ANY), (input2, domains.ANY), (label, domains.PAIRINGS)]
        terms = weighted_terms(self, self.__terms, operands, sample_weight, (-1,))
        return per_sample(self, terms.squeeze(-1), dtype)

    def __terms(self, input1: ndarray, input2: ndarray, label: ndarray) -> ndarray:
        cosine = (_direction(input1) * _direction(input2)).sum(-1, keepdims=True)
        return where(label == 1, 1 - cosine, relu(cosine - self.margin))


def _direction(x: ndarray) -> ndarray:
    """Vectors of length 1, or 0. Dividing by the largest element first keeps the squares within range."""
    largest = abs(x.detach()).max(-1, keepdims=True)
    x = x / where(largest == 0, 1, largest)
    # Only a zero vector meets the floor, which is under the root because that has an infinite derivative there.
    return x / sqrt(maximum(square(x).sum(-1, keepdims=True), 0.25))


class SDMLLoss(Loss):
    """Smoothed deep metric learning: each row of `x1` should be nearer to the same row of `x2` than to the others.

    It is the `KLDivLoss` of the softmax of minus the squared distances from a distribution that gives the right row
    `1 - smoothing_parameter`, and shares the rest among the others.
    """

    smoothing_parameter: float

    def __init__(self, smoothing_parameter: float = 0.3, weight: float | None = 1.0, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)
        self.smoothing_parameter = checked_fraction(self, "smoothing_parameter", smoothing_parameter)

    def forward(self, x1: ndarray, x2: ndarray) -> ndarray:
        rows = [x.transpose(self.batch_axis, *other_axes(x, self.batch_axis)) for x in as_arrays(x1, x2)]
        dtype, x1, x2 = alike(*_require_pairs(*rows))
        smoothing = checked_fraction(self, "smoothing_parameter", self.smoothing_parameter)
        return per_sample(self, _divergences(x1, x2, smoothing), dtype, 0)


@operation
def _require_pairs(x1: ndarray, x2: ndarray) -> tuple[ndarray, ndarray]:
    if x1.ndim != 2 or x1.shape != x2.shape or len(x1) < 2:
        raise ValueError(
            f"SDMLLoss needs two matrices of one shape with at least two samples, not {x1.shape} and {x2.shape}; "
            "a DataLoader's last_batch='discard' avoids a last batch of one"
        )
    return x1, x2


@operation
def _divergences(x1: ndarray, x2: ndarray, smoothing: float) -> ndarray:
    matches = eye(len(x1), dtype=x1.dtype, device=x1.device)
    wanted = matches * (1 - smoothing) + (1 - matches) * (smoothing / (len(x1) - 1))
    return wanted * (log(wanted + TINY) - log_softmax(-square(x1[:, None] - x2).sum(-1)))
