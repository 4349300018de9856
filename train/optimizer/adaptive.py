"""AdaGrad and its relatives, which adapt the rate of each element."""

import math
from collections.abc import Sequence
from typing import Any

from glueball.nd.core.views import broadcast_to
from glueball.nd.ops.primitives.elementwise import clip, maximum, sign, sqrt, square, where
from glueball.pyx.array import ndarray
from glueball.train.checks import fraction, not_negative
from glueball.train.optimizer.base import register
from glueball.train.optimizer.fused_update import FusedOptimizer


@register
class AdaGrad(FusedOptimizer):
    """`history += gradient**2`, then `weight -= learning_rate * gradient / (sqrt(history) + epsilon)`.

    The learning rate defaults to 0.01. With `lazy_update`, a row-sparse gradient changes only its own rows of the
    weight and of the state. See `Optimizer` for the other settings.
    """

    __glueball_state_names__ = ("history",)

    def __init__(
        self,
        learning_rate: float | None = None,
        epsilon: float = 1e-6,
        use_fused_step: bool = True,
        *,
        lazy_update: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, use_fused_step=use_fused_step, **kwargs)
        self.epsilon, self.lazy_update = not_negative(self, "epsilon", epsilon), lazy_update

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        return rate, self.epsilon

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        rate, epsilon = coefficients
        history: ndarray = state + square(grad)
        state[...] = history
        return weight - rate * grad / (sqrt(history) + epsilon)

    def __glueball_row_rule__(self, state: Any) -> tuple[str, Sequence[ndarray]]:
        return "adagrad", (state,)


@register
class AdaDelta(FusedOptimizer):
    """AdaDelta (Zeiler, 2012): the gradient, times the ratio of recent steps' size to recent gradients' size.

    `rho` is the share of each running mean that stays. The learning rate defaults to 1. See `Optimizer` for the other
    settings.
    """

    __glueball_default_rate__ = 1.0
    __glueball_state_names__ = ("variance", "step_variance")

    def __init__(
        self,
        learning_rate: float | None = None,
        rho: float = 0.9,
        epsilon: float = 1e-6,
        use_fused_step: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, use_fused_step=use_fused_step, **kwargs)
        self.rho, self.epsilon = fraction(self, "rho", rho), not_negative(self, "epsilon", epsilon)

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        return rate, self.rho, 1 - self.rho, self.epsilon

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        rate, rho, rest, epsilon = coefficients
        variance = rho * state[0] + rest * square(grad)
        step: ndarray = sqrt(state[1] + epsilon) / sqrt(variance + epsilon) * grad
        state[0][...], state[1][...] = variance, rho * state[1] + rest * square(step)
        return weight - rate * step


@register
class RMSProp(FusedOptimizer):
    """Divides the gradient by the root of its running mean square, of which the share `rho` stays.

    `centered` (Graves, 2013) subtracts the squared mean from that. `momentum` defaults to 0.9 there, and otherwise to
    0. `clip_weights` bounds the new weights. The learning rate defaults to 0.001. See `Optimizer` for the other
    settings.
    """

    __glueball_default_rate__ = 0.001

    def __init__(
        self,
        learning_rate: float | None = None,
        rho: float = 0.9,
        momentum: float | None = None,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        use_fused_step: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, use_fused_step=use_fused_step, **kwargs)
        if clip_weights is not None and not clip_weights > 0:
            raise ValueError(f"RMSProp: clip_weights must be positive or None, not {clip_weights}")
        if momentum is None:
            momentum = 0.9 if centered else 0.0
        self.rho, self.momentum = fraction(self, "rho", rho), not_negative(self, "momentum", momentum)
        self.epsilon, self.clip_weights = not_negative(self, "epsilon", epsilon), clip_weights
        self.__glueball_centered__ = centered

    @property
    def centered(self) -> bool:
        """Whether this is Graves's version. That decides the state, so it cannot change."""
        return self.__glueball_centered__

    @property
    def __glueball_state_names__(self) -> tuple[str, ...]:
        if self.centered:
            return "mean", "variance", "velocity"
        return ("variance", "velocity") if self.momentum else ("variance",)

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        bound = self.clip_weights or math.inf
        return -rate, self.rho, 1 - self.rho, self.momentum, self.epsilon, -bound, bound

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        negative_rate, rho, rest, momentum, epsilon, low, high = coefficients
        if self.centered:
            mean, variance = rho * state[0] + rest * grad, rho * state[1] + rest * square(grad)
            spread = maximum(variance - square(mean), 0)  # rounding takes it below zero for a constant gradient
            step = momentum * state[2] + negative_rate * grad / sqrt(spread + epsilon)
            state[0][...], state[1][...], state[2][...] = mean, variance, step
        elif isinstance(state, tuple):
            variance = rho * state[0] + rest * square(grad)
            step = momentum * state[1] + negative_rate * grad / (sqrt(variance) + epsilon)
            state[0][...], state[1][...] = variance, step
        else:
            state[...] = variance = rho * state + rest * square(grad)
            step = negative_rate * grad / (sqrt(variance) + epsilon)
        return clip(weight + step, low, high)


@register
class Ftrl(FusedOptimizer):
    """FTRL-Proximal (McMahan and others, 2013), whose L1 penalty `lamda1` makes weights exactly zero.

    `wd` is its L2 penalty. The learning rate defaults to 0.1; while it is 0, nothing changes. See `Optimizer` for the
    other settings.
    """

    __glueball_default_rate__ = 0.1
    __glueball_state_names__ = ("linear", "history")
    __glueball_couples_decay__ = False

    def __init__(
        self,
        learning_rate: float | None = None,
        lamda1: float = 0.01,
        beta: float = 1.0,
        use_fused_step: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, use_fused_step=use_fused_step, **kwargs)
        self.lamda1, self.beta = not_negative(self, "lamda1", lamda1), not_negative(self, "beta", beta)

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        return rate or 1, rate > 0, self.lamda1, self.beta, decay

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        rate, is_on, lamda1, beta, decay = coefficients
        grad = grad * is_on
        old_root = sqrt(state[1])  # first, so that the history can be updated in place
        history = state[1] + square(grad)
        linear = state[0] + grad - (sqrt(history) - old_root) * weight / rate
        state[0][...], state[1][...] = linear, history
        shrunk = (sign(linear) * lamda1 - linear) / ((beta + sqrt(history)) / rate + decay)
        return where(broadcast_to(is_on, weight.shape) > 0, where(abs(linear) <= lamda1, 0, shrunk), weight)
