"""Adam and its relatives."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from glueball.nd.ops.primitives.elementwise import maximum, sqrt, square
from glueball.pyx.array import ndarray
from glueball.train.checks import fraction, not_negative
from glueball.train.optimizer.base import register
from glueball.train.optimizer.fused_update import FusedOptimizer


class MomentsOptimizer(FusedOptimizer):
    """Keeps running means of the gradient and of its square, of which the shares `beta1` and `beta2` stay."""

    __glueball_default_rate__ = 0.001
    __glueball_state_names__: tuple[str, ...] = ("mean", "variance")

    def __init__(self, learning_rate: float | None, beta1: float, beta2: float, epsilon: float, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2 = fraction(self, "beta1", beta1), fraction(self, "beta2", beta2)
        self.epsilon = not_negative(self, "epsilon", epsilon)

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        rate, *shares, epsilon = coefficients
        mean, variance = updated_moments(grad, state, shares)
        return weight - rate * mean / (sqrt(variance) + epsilon)


def shares_of(optimizer: MomentsOptimizer) -> tuple[float, ...]:
    return optimizer.beta1, 1 - optimizer.beta1, optimizer.beta2, 1 - optimizer.beta2


def _corrected_rate(optimizer: MomentsOptimizer, rate: float, age: int) -> float:
    return rate * math.sqrt(1 - optimizer.beta2**age) / (1 - optimizer.beta1**age)


def updated_moments(grad: ndarray, state: Any, shares: Sequence[ndarray]) -> tuple[ndarray, ndarray]:
    beta1, rest1, beta2, rest2 = shares
    mean, variance = beta1 * state[0] + rest1 * grad, beta2 * state[1] + rest2 * square(grad)
    state[0][...], state[1][...] = mean, variance
    return mean, variance


@register
class Adam(MomentsOptimizer):
    """Adam (Kingma and Ba, 2015), in the form of their section 2, where the rate corrects the moments' bias.

    The learning rate defaults to 0.001. With `lazy_update`, a row-sparse gradient changes only its own rows of the
    weight and of the state. See `Optimizer` for the other settings.
    """

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = False,
        use_fused_step: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, use_fused_step=use_fused_step, **kwargs)
        self.lazy_update = lazy_update

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        return _corrected_rate(self, rate, age), *shares_of(self), self.epsilon

    def __glueball_row_rule__(self, state: Any) -> tuple[str, Sequence[ndarray]]:
        first, second = state
        return "adam", (first, second)


class _OptionallyCorrected(MomentsOptimizer):
    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        correct_bias: bool = True,
        use_fused_step: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, use_fused_step=use_fused_step, **kwargs)
        self.correct_bias = correct_bias

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        return _corrected_rate(self, rate, age) if self.correct_bias else rate, *shares_of(self), self.epsilon


@register
class AdamW(_OptionallyCorrected):
    """Adam with decoupled decay (Loshchilov and Hutter, 2019): each step takes `learning_rate * wd` of the weight.

    Without `correct_bias`, the moments are used as they are. The learning rate defaults to 0.001. See `Optimizer` for
    the other settings.
    """

    __glueball_couples_decay__ = False
    # Gluon's rule corrects the decay's rate too, and not epsilon. It is saved with the states that it made.
    __glueball_gluon_rule__ = False

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        corrected, *shares, epsilon = super().__glueball_coefficients__(rate, decay, age)
        if self.__glueball_gluon_rule__:
            return corrected * decay, corrected, *shares, epsilon
        if self.correct_bias:  # the same as adding it to the corrected moment's root
            epsilon *= math.sqrt(1 - self.beta2**age)
        return rate * decay, corrected, *shares, epsilon

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        decay, *others = coefficients
        return super().__glueball_rule__(weight - decay * weight, grad, state, *others)


@register
class AdaBelief(_OptionallyCorrected):
    """AdaBelief (Zhuang and others, 2020): Adam with the gradient's variance about its running mean.

    The learning rate defaults to 0.001. Without `correct_bias`, the moments are used as they are. See `Optimizer` for
    the other settings.
    """

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        rate, beta1, rest1, beta2, rest2, epsilon = coefficients
        mean: ndarray = beta1 * state[0] + rest1 * grad
        variance = beta2 * state[1] + rest2 * square(grad - mean) + epsilon
        state[0][...], state[1][...] = mean, variance
        return weight - rate * mean / (sqrt(variance) + epsilon)


@register
class Adamax(MomentsOptimizer):
    """Adam with a decaying maximum of the gradient's size in place of its second moment (Kingma and Ba, 2015).

    The learning rate defaults to 0.002. See `Optimizer` for the other settings.
    """

    __glueball_default_rate__ = 0.002
    __glueball_state_names__ = ("mean", "peak")

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        use_fused_step: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, use_fused_step=use_fused_step, **kwargs)

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        return rate / (1 - self.beta1**age), *shares_of(self), self.epsilon

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        rate, beta1, rest1, beta2, _, epsilon = coefficients
        mean: ndarray = beta1 * state[0] + rest1 * grad
        peak = maximum(beta2 * state[1], abs(grad))
        state[0][...], state[1][...] = mean, peak
        return weight - rate * mean / (peak + epsilon)


def _scheduled_momentum(beta1: float, decay: float, age: int) -> float:
    return beta1 * (1 - 0.5 * math.pow(0.96, age * decay))


@functools.lru_cache(64)
def _momentum_product(beta1: float, decay: float, age: int) -> float:
    """It is only ever subtracted from 1 and soon vanishes, so it is cheap to compute and need not be state."""
    product = 1.0
    for step in range(1, age + 1):
        product *= _scheduled_momentum(beta1, decay, step)
        if product < 1e-17:
            break
    return product


@register
class Nadam(MomentsOptimizer):
    """Adam with Nesterov's momentum (Dozat, 2016), which rises towards `beta1` at the pace `schedule_decay`.

    The learning rate defaults to 0.001. See `Optimizer` for the other settings.
    """

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        use_fused_step: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, use_fused_step=use_fused_step, **kwargs)
        self.schedule_decay = not_negative(self, "schedule_decay", schedule_decay)

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        now, ahead = (_scheduled_momentum(self.beta1, self.schedule_decay, step) for step in (age, age + 1))
        product = _momentum_product(self.beta1, self.schedule_decay, age)
        of_grad, of_mean = rate * (1 - now) / (1 - product), rate * ahead / (1 - product * ahead)
        return of_grad, of_mean, 1 / (1 - self.beta2**age), *shares_of(self), self.epsilon

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        of_grad, of_mean, correction, *shares, epsilon = coefficients
        mean, variance = updated_moments(grad, state, shares)
        return weight - (of_grad * grad + of_mean * mean) / (sqrt(variance * correction) + epsilon)
