"""The optimizers of MXNet 1, where their arguments, defaults or formulas differ from those of version 2."""

from collections.abc import Hashable, Sequence
from typing import Any

from glueball.backends.dtypes import FLOAT32
from glueball.blocks.registry import Registry
from glueball.compat.legacy.bridge import in_dialect, through_core
from glueball.compat.legacy.dialect import plain
from glueball.nd.core.modes import pause
from glueball.nd.ops.primitives import elementwise
from glueball.pyx.array import ndarray
from glueball.train import trainer
from glueball.train.optimizer import adam, adaptive, base, sgd


class Optimizer(base.Optimizer):
    """A subclass defines `create_state(index, weight)` and `update(index, weight, grad, state)`, for one weight."""

    __glueball_default_replaces_base_lr__ = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.__glueball_default_replaces_base_lr__ and hasattr(self.lr_scheduler, "base_lr"):
            self.lr_scheduler.base_lr = self.lr

    def create_state(self, index: Hashable, weight: Any) -> Any:
        return through_core(super().create_state, index, weight)

    def create_state_multi_precision(self, index: Hashable, weight: ndarray) -> Any:
        if not _takes_one_weight(self):
            return super().create_state_multi_precision(index, weight)
        if not base.has_master(self, weight):
            return plain(self.create_state(index, in_dialect(weight)))
        with pause():
            master = plain(weight).astype(FLOAT32)
        return master, plain(self.create_state(index, in_dialect(master)))

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Change a weight and its state in place, or each of lists of them."""
        given = plain([index, weight, grad, state])
        super().update(*(given if isinstance(weight, list | tuple) else ([x] for x in given)))

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        if not isinstance(weight, list | tuple):
            return self.update_multi_precision(*([x] for x in plain([index, weight, grad, state])))
        if not _takes_one_weight(self):
            return super().update_multi_precision(index, weight, grad, state)
        base.update_through_masters(self, self.__update_each, index, weight, grad, state)

    def __update_each(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        with pause():
            for index, *arrays in zip(indices, weights, base.as_taken(self, grads), states, strict=True):
                self.update(index, *in_dialect(arrays))

    @staticmethod
    def register(klass: Any) -> Any:
        """A class decorator that lets an optimizer be named by its class name, in any case."""
        _registry.add(klass)
        return klass

    @staticmethod
    def create_optimizer(name: Any, **kwargs: Any) -> Any:
        """The optimizer with this name and these settings."""
        return _registry.create(name, **kwargs)


def _takes_one_weight(optimizer: Optimizer) -> bool:
    return type(optimizer).update is not Optimizer.update


_registry: Registry[base.Optimizer] = Registry("optimizer", base.Optimizer)
register, create = Optimizer.register, Optimizer.create_optimizer


@register
class SGD(Optimizer, sgd.SGD):
    """Its rate defaults to 0.01, and row-sparse gradients are applied lazily."""

    __glueball_default_rate__ = 0.01

    def __init__(self, momentum: float = 0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(momentum=momentum, lazy_update=lazy_update, **kwargs)


@register
class NAG(Optimizer, sgd.NAG):
    """Its rate defaults to 0.01, and its momentum to 0."""

    __glueball_default_rate__ = 0.01

    def __init__(self, momentum: float = 0, **kwargs: Any) -> None:
        super().__init__(momentum=momentum, **kwargs)


@register
class Adam(Optimizer, adam.Adam):
    """Row-sparse gradients are applied lazily."""

    __glueball_clips_after_decay__ = __glueball_default_replaces_base_lr__ = True

    def __init__(self, *args: Any, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, lazy_update=lazy_update, **kwargs)


@register
class AdaGrad(Optimizer, adaptive.AdaGrad):
    """`weight -= learning_rate * (gradient / sqrt(history + eps) + wd * weight)`"""

    __glueball_couples_decay__ = False

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(epsilon=eps, lazy_update=False, **kwargs)

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        return rate, self.epsilon, decay

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        rate, epsilon, decay = coefficients
        state[...] = history = state + elementwise.square(grad)
        return weight - rate * (grad / elementwise.sqrt(history + epsilon) + decay * weight)


@register
class AdaDelta(Optimizer, adaptive.AdaDelta):
    """It has no learning rate, and takes `wd * weight` off directly."""

    __glueball_couples_decay__ = False

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(rho=rho, epsilon=epsilon, **kwargs)

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        return decay, *super().__glueball_coefficients__(1, decay, age)

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        return super().__glueball_rule__(weight, grad, state, *coefficients[1:]) - coefficients[0] * weight


@register
class RMSProp(Optimizer, adaptive.RMSProp):
    """`gamma1` is the share of the mean square that stays, and `gamma2` the momentum of the centered rule.

    `epsilon` is under the root.
    """

    __glueball_clips_after_decay__ = __glueball_default_replaces_base_lr__ = True

    def __init__(
        self, learning_rate: float | None = None, gamma1: float = 0.9, gamma2: float = 0.9, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, gamma1, gamma2, *args, **kwargs)
        if not self.centered:
            self.momentum = 0.0

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        if isinstance(state, tuple):
            return super().__glueball_rule__(weight, grad, state, *coefficients)
        negative_rate, rho, rest, _, epsilon, low, high = coefficients
        state[...] = variance = rho * state + rest * elementwise.square(grad)
        return elementwise.clip(weight + negative_rate * grad / elementwise.sqrt(variance + epsilon), low, high)


@register
class Adamax(Optimizer, adam.Adamax):
    """As in version 2, but it clips the gradient with its weight decay."""

    __glueball_clips_after_decay__ = __glueball_default_replaces_base_lr__ = True


@register
class Nadam(Optimizer, adam.Nadam):
    """As in version 2, but it clips the gradient with its weight decay."""

    __glueball_clips_after_decay__ = __glueball_default_replaces_base_lr__ = True


@register
class Ftrl(Optimizer, adaptive.Ftrl):
    """As in version 2, with `lamda1` first. Its rate never replaces that of a schedule."""

    def __init__(self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any) -> None:
        super().__init__(learning_rate if kwargs.get("lr_scheduler") is None else None, lamda1, beta, **kwargs)


class Trainer(trainer.Trainer):
    """A name means one of MXNet 1's optimizers."""

    def __init__(self, params: Any, optimizer: Any, optimizer_params: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(params, create(optimizer, **(optimizer_params or {})), None, *args, **kwargs)
