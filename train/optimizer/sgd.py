"""Gradient descent, with and without momentum."""

from collections.abc import Sequence
from typing import Any

from glueball.pyx.array import ndarray
from glueball.train.checks import not_negative
from glueball.train.optimizer.base import register
from glueball.train.optimizer.fused_update import FusedOptimizer


class MomentumOptimizer(FusedOptimizer):
    __glueball_default_rate__ = 0.1

    def __init__(self, momentum: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = not_negative(self, "momentum", momentum)

    @property
    def __glueball_state_names__(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        return rate, self.momentum

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        rate, momentum = coefficients
        if state is None:
            return weight - rate * grad
        velocity: ndarray = momentum * state - rate * grad
        state[...] = velocity
        return weight + velocity


@register
class SGD(MomentumOptimizer):
    """`velocity = momentum * velocity - learning_rate * gradient`, then `weight += velocity`.

    The learning rate defaults to 0.1. With `lazy_update`, a row-sparse gradient changes only its own rows of the
    weight and of the state. See `Optimizer` for the other settings.
    """

    def __init__(
        self,
        learning_rate: float | None = None,
        momentum: float = 0.0,
        lazy_update: bool = False,
        multi_precision: bool = True,
        use_fused_step: bool = True,
        aggregate_num: int = 1,
        **kwargs: Any,
    ) -> None:
        kwargs.update(multi_precision=multi_precision, use_fused_step=use_fused_step, aggregate_num=aggregate_num)
        super().__init__(momentum, learning_rate=learning_rate, **kwargs)
        self.lazy_update = lazy_update

    def __glueball_row_rule__(self, state: Any) -> tuple[str, Sequence[ndarray]]:
        return ("sgd", ()) if state is None else ("momentum", (state,))


@register
class NAG(MomentumOptimizer):
    """Nesterov's momentum: SGD's velocity, then `weight += momentum * velocity - learning_rate * gradient`.

    The learning rate defaults to 0.1. See `Optimizer` for the other settings.
    """

    def __init__(
        self,
        learning_rate: float | None = None,
        momentum: float = 0.9,
        multi_precision: bool = True,
        use_fused_step: bool = True,
        **kwargs: Any,
    ) -> None:
        kwargs.update(multi_precision=multi_precision, use_fused_step=use_fused_step)
        super().__init__(momentum, learning_rate=learning_rate, **kwargs)

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        rate, momentum = coefficients
        descent = rate * grad
        if state is None:
            return weight - descent
        velocity: ndarray = momentum * state - descent
        state[...] = velocity
        return weight + (momentum * velocity - descent)
