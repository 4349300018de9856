"""Losses for quantities."""

import math

from glueball.blocks.loss import domains
from glueball.blocks.loss.base import Loss, PointwiseLoss, alike, per_sample, weighted_terms
from glueball.blocks.loss.classification import times
from glueball.blocks.settings import checked_flag
from glueball.nd.ops.primitives.elementwise import exp, log, maximum, square, where
from glueball.pyx.array import ndarray


class L2Loss(PointwiseLoss):
    """Half the squared difference between predictions and labels, averaged within each sample."""

    def __init__(self, weight: float | None = 1.0, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)

    def __glueball_terms__(self, pred: ndarray, label: ndarray) -> ndarray:
        return square(label - pred) * 0.5


class L1Loss(PointwiseLoss):
    """The absolute difference between predictions and labels, averaged within each sample."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)

    def __glueball_terms__(self, pred: ndarray, label: ndarray) -> ndarray:
        return abs(label - pred)


class HuberLoss(PointwiseLoss):
    """For a distance `d` between prediction and label, `d ** 2 / (2 * rho)` up to `rho` and `d - rho / 2` beyond."""

    rho: float

    def __init__(self, rho: float = 1, weight: float | None = None, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)
        self.rho = _checked_rho(rho)

    def __glueball_terms__(self, pred: ndarray, label: ndarray) -> ndarray:
        error, rho = label - pred, _checked_rho(self.rho)
        is_far = abs(error) > rho
        # The square of an infinite error would make the gradient NaN, even in the branch that is not taken.
        return where(is_far, abs(error) - rho / 2, square(where(is_far, 0, error)) * (0.5 / rho))


def _checked_rho(rho: float) -> float:
    if not rho > 0:
        raise ValueError(f"HuberLoss: rho must be above 0, not {rho}; L1Loss is the limit at 0")
    return rho


class PoissonNLLLoss(Loss):
    """`rate - target * log(rate)` for counts, where `pred` is the rate's logarithm or, without `from_logits`, the rate.

    `compute_full` adds Stirling's approximation of `log(target!)` for targets above 1.
    """

    from_logits: bool
    compute_full: bool

    def __init__(
        self, weight: float | None = None, from_logits: bool = True, batch_axis: int = 0, compute_full: bool = False
    ) -> None:
        super().__init__(weight, batch_axis)
        self.from_logits = checked_flag(self, "from_logits", from_logits)
        self.compute_full = checked_flag(self, "compute_full", compute_full)

    def forward(
        self, pred: ndarray, target: ndarray, sample_weight: ndarray | None = None, epsilon: float = 1e-8
    ) -> ndarray:
        def formula(pred: ndarray, target: ndarray) -> ndarray:
            if self.from_logits:
                # An infinite rate outweighs its logarithm.
                terms = exp(pred) - times(target, where(pred == math.inf, 0, pred))
            else:
                terms = pred - times(target, log(where(pred == math.inf, 1, pred) + epsilon))
            if not self.compute_full:
                return terms
            count = maximum(target, 1)
            return terms + where(target > 1, (count + 0.5) * log(count) - count + math.log(math.tau) / 2, 0)

        dtype, pred, target = alike(pred, target)
        operands = [(pred, domains.ANY if self.from_logits else domains.RATES), (target, domains.COUNTS)]
        return per_sample(self, weighted_terms(self, formula, operands, sample_weight), dtype)
