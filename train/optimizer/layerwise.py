"""Optimizers for large batches, whose step for each parameter is in proportion to that parameter's norm."""

import math
from collections.abc import Sequence
from typing import Any

from glueball.nd.ops.primitives.elementwise import clip, sqrt, square, where
from glueball.pyx.array import ndarray
from glueball.train.checks import not_negative
from glueball.train.optimizer.adam import MomentsOptimizer, shares_of, updated_moments
from glueball.train.optimizer.base import register
from glueball.train.optimizer.sgd import MomentumOptimizer


def _norm(x: ndarray) -> ndarray:
    return sqrt(square(x).sum())


@register
class LARS(MomentumOptimizer):
    """SGD with each parameter's rate multiplied by `eta * |weight| / (|gradient| + wd * |weight| + epsilon)`.

    That factor (You and others, 2017) is 1 where either norm is 0, and is taken before clipping. The learning rate
    defaults to 0.1. See `Optimizer` for the other settings.
    """

    def __init__(
        self,
        learning_rate: float | None = None,
        momentum: float = 0.0,
        eta: float = 0.001,
        epsilon: float = 1e-8,
        lazy_update: bool = False,
        use_fused_step: bool = True,
        aggregate_num: int = 1,
        **kwargs: Any,
    ) -> None:
        if lazy_update:
            raise NotImplementedError("LARS reads the whole weight for its norm; leave out lazy_update, or use SGD")
        kwargs.update(use_fused_step=use_fused_step, aggregate_num=aggregate_num)
        super().__init__(momentum, learning_rate=learning_rate, **kwargs)
        self.eta, self.epsilon = not_negative(self, "eta", eta), not_negative(self, "epsilon", epsilon)

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        return *super().__glueball_coefficients__(rate, decay, age), self.eta, decay, self.epsilon

    def __glueball_adapted__(self, weight: ndarray, grad: ndarray, *coefficients: ndarray) -> Sequence[ndarray]:
        rate, momentum, eta, decay, epsilon = coefficients
        weight_norm, grad_norm = _norm(weight), _norm(grad)
        has_zero_norm = (weight_norm == 0) | (grad_norm == 0)
        return rate * where(has_zero_norm, 1, eta * weight_norm / (grad_norm + decay * weight_norm + epsilon)), momentum


@register
class LAMB(MomentsOptimizer):
    """LAMB (You and others, 2020): AdamW's direction, scaled to the weight's norm, or left as it is if that is 0.

    The norm counts as at least `lower_bound` and at most `upper_bound`. The learning rate defaults to 0.001. See
    `Optimizer` for the other settings.
    """

    __glueball_couples_decay__ = False

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        aggregate_num: int = 4,
        use_fused_step: bool = True,
        **kwargs: Any,
    ) -> None:
        kwargs.update(use_fused_step=use_fused_step, aggregate_num=aggregate_num)
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)
        self.lower_bound, self.upper_bound, self.bias_correction = lower_bound, upper_bound, bias_correction
        low, high = self.__bounds
        if not (0 <= low <= high and high > 0):
            raise ValueError(f"LAMB: a norm cannot lie between lower_bound={lower_bound} and upper_bound={upper_bound}")

    @property
    def __bounds(self) -> tuple[float, float]:
        return self.lower_bound or 0, math.inf if self.upper_bound is None else self.upper_bound

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        corrections = [1 / (1 - beta**age) if self.bias_correction else 1 for beta in (self.beta1, self.beta2)]
        return rate, decay, *corrections, *self.__bounds, *shares_of(self), self.epsilon

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        rate, decay, correction1, correction2, low, high, *shares, epsilon = coefficients
        mean, variance = updated_moments(grad, state, shares)
        direction = mean * correction1 / (sqrt(variance * correction2) + epsilon) + decay * weight
        weight_norm, step_norm = clip(_norm(weight), low, high), _norm(direction)
        return weight - rate * where((weight_norm == 0) | (step_norm == 0), 1, weight_norm / step_norm) * direction
