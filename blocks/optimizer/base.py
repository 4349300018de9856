"""What all optimizers share, and their names."""

import math
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from glueball.blocks.optimizer.precision import MasterWeights
from glueball.blocks.parameter import Parameter
from glueball.blocks.registry import Registry
from glueball.nd.dtypes import FLOAT16, FLOAT32
from glueball.nd.modes import pause
from glueball.nd.row_sparse import RowSparse
from glueball.pyx.array import ndarray

OptimizerClass = TypeVar("OptimizerClass", bound="type[Optimizer]")

_device_of = operator.attrgetter("device")


def not_negative(owner: object, name: str, value: float) -> float:
    try:
        if 0 <= value < math.inf:
            return value
    except TypeError:
        raise TypeError(f"{type(owner).__name__}: {name} must be a number, not {value!r}") from None
    raise ValueError(f"{type(owner).__name__}: {name} must be finite and not negative, but is {value}")


class Optimizer:
    """The base of optimizers. A subclass overrides `step`, and `create_state` if it keeps any.

    A gradient is multiplied by `rescale_grad` and clipped to `clip_gradient`; then `wd` times the weight is added.
    `lr_scheduler`, if given, maps the number of updates to the learning rate; a `learning_rate` beside it becomes its
    `base_lr`. With `multi_precision`, a float16 weight is updated through a float32 master copy.

    A subclass's `step` gets dense gradients, even for row-sparse parameters, and `aggregate_num` weights of one device
    at a time. With `use_fused_step`, its `fused_step` is called instead. Built-in optimizers need neither setting.
    """

    _default_learning_rate = 0.01

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Hashable, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Any = None,
        sym: None = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Hashable, Parameter] | None = None,
        aggregate_num: float | None = None,
        use_fused_step: bool | None = None,
    ) -> None:
        name = type(self).__name__
        if clip_gradient is not None and not clip_gradient > 0:
            raise ValueError(f"{name}: clip_gradient must be positive or None, not {clip_gradient}")
        if lr_scheduler is not None and not callable(lr_scheduler):
            raise TypeError(f"{name}: lr_scheduler must map a number of updates to a rate, but is {lr_scheduler!r}")
        if sym is not None:
            raise TypeError(f"{name}: there are no symbols, so sym must be None; set lr_mult and wd_mult on parameters")
        self.rescale_grad, self.wd, self.clip_gradient = rescale_grad, not_negative(self, "wd", wd), clip_gradient
        rate = self._default_learning_rate if learning_rate is None else learning_rate
        self.lr = not_negative(self, "the learning rate", rate)
        self.lr_scheduler = lr_scheduler
        if learning_rate is not None and hasattr(lr_scheduler, "base_lr"):
            lr_scheduler.base_lr = learning_rate
        self.begin_num_update = self.num_update = begin_num_update
        self.multi_precision, self.use_fused_step = multi_precision, bool(use_fused_step)
        self.aggregate_num = 1 if aggregate_num is None else aggregate_num
        self.param_dict, self.idx2name = dict(param_dict or {}), dict(param_idx2name or {})
        self.lr_mult: dict[Hashable, float] = {}
        self.wd_mult: dict[Hashable, float] = {}
        self._index_update_count: dict[Hashable, int] = {}
        self._masters = MasterWeights()

    @staticmethod
    def register(klass: OptimizerClass) -> OptimizerClass:
        """A class decorator that lets an optimizer be named by its class name, in any case."""
        _registry.add(klass)
        return klass

    @staticmethod
    def create_optimizer(name: "str | Optimizer", **kwargs: Any) -> "Optimizer":
        """The optimizer with this name and these settings."""
        return _registry.create(name, **kwargs)

    @property
    def learning_rate(self) -> float:
        """The present learning rate, before each parameter's `lr_mult`."""
        rate = self.lr if self.lr_scheduler is None else float(self.lr_scheduler(self.num_update))
        return not_negative(self, "the learning rate", rate)

    def set_learning_rate(self, lr: float) -> None:
        """Change the learning rate, which is an error while a scheduler sets it."""
        if self.lr_scheduler is not None:
            raise ValueError("the learning rate cannot be set, because the optimizer's lr_scheduler decides it")
        self.lr = not_negative(self, "the learning rate", lr)

    def set_lr_mult(self, args_lr_mult: Mapping[Hashable, float]) -> None:
        """Factors on the learning rate, by parameter path or index, on top of each parameter's own `lr_mult`."""
        self.lr_mult = self._factors("lr_mult", args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Hashable, float]) -> None:
        """Factors on the weight decay, by parameter path or index, on top of each parameter's own `wd_mult`."""
        self.wd_mult = self._factors("wd_mult", args_wd_mult)

    def _factors(self, name: str, factors: Mapping[Hashable, float]) -> dict[Hashable, float]:
        return {key: not_negative(self, f"the {name} of {key!r}", factor) for key, factor in factors.items()}

    def create_state(self, index: Hashable, weight: ndarray) -> Any:
        """What the optimizer remembers about one weight, before its first update."""
        return None

    def create_state_multi_precision(self, index: Hashable, weight: ndarray) -> Any:
        """`create_state`; for a float16 weight with `multi_precision`, a float32 master copy and the state of that."""
        if not self._has_master(weight):
            return self.create_state(index, weight)
        with pause():
            master = weight.astype(FLOAT32)
        return master, self.create_state(index, master)

    def _has_master(self, weight: ndarray) -> bool:
        return self.multi_precision and weight.dtype == FLOAT16

    @property
    def _state_names(self) -> tuple[str, ...]:
        """Of the arrays that `create_state` makes, if they depend on a setting that may change."""
        return ()

    def update(
        self,
        indices: Sequence[Hashable],
        weights: Sequence[ndarray],
        grads: Sequence[ndarray | RowSparse],
        states: Sequence[Any],
    ) -> None:
        """Change the weights and their states in place. Nothing is recorded."""
        step = self.fused_step if self.use_fused_step else self.step
        with pause():
            for arguments in self._portions(indices, weights, self._as_taken(grads), states):
                step(*arguments)

    def _portions(self, *arguments: Sequence[Any]) -> Iterator[Sequence[Sequence[Any]]]:
        """`update`'s arguments, divided between calls of `step`."""
        for group in by_device(*arguments):
            size = int(max(1, min(self.aggregate_num, len(group[0]))))
            for start in range(0, len(group[0]), size):
                yield [items[start : start + size] for items in group]

    def update_multi_precision(
        self,
        indices: Sequence[Hashable],
        weights: Sequence[ndarray],
        grads: Sequence[ndarray | RowSparse],
        states: Sequence[Any],
    ) -> None:
        """`update` for states from `create_state_multi_precision`."""
        if not self.multi_precision:
            return self.update(indices, weights, grads, states)
        weights, grads, states = list(weights), list(self._as_taken(grads)), list(states)
        halves = [
            (at, weight, grads[at], states[at][0]) for at, weight in enumerate(weights) if self._has_master(weight)
        ]
        groups = by_device(*zip(*halves, strict=True)) if halves else []
        with pause():
            for places, *arrays in groups:
                for at, grad in zip(places, self._masters.before_update(*arrays), strict=True):
                    grads[at], (weights[at], states[at]) = grad, states[at]
            self.update(indices, weights, grads, states)
            for _, *arrays in groups:
                self._masters.after_update(*arrays)

    @property
    def _takes_rows(self) -> bool:
        """Whether `step` gets row-sparse gradients as they are, and changes only their rows."""
        return False

    def _as_taken(self, grads: Sequence[ndarray | RowSparse]) -> Sequence[Any]:
        if self._takes_rows or RowSparse not in map(type, grads):
            return grads
        return [grad.todense() if isinstance(grad, RowSparse) else grad for grad in grads]

    def step(
        self, indices: Sequence[Hashable], weights: Sequence[ndarray], grads: Sequence[ndarray], states: Sequence[Any]
    ) -> None:
        """The rule that `update` applies."""
        raise NotImplementedError(f"{type(self).__name__} must override step")

    def fused_step(
        self, indices: Sequence[Hashable], weights: Sequence[ndarray], grads: Sequence[ndarray], states: Sequence[Any]
    ) -> None:
        """What `update` applies with `use_fused_step`; `step`, unless a subclass has a faster way."""
        self.step(indices, weights, grads, states)

    # Gluon's own optimizers and those of its users are written with the following five.

    def _update_count(self, index: Hashable | list[Hashable]) -> None:
        counts = self._index_update_count
        for each in index if isinstance(index, list | tuple) else (index,):
            count = counts[each] = counts.get(each, self.begin_num_update) + 1
            if count > self.num_update:
                self.num_update = count

    def _get_lr(self, index: Hashable) -> float:
        return self._get_lrs([index])[0]

    def _get_wd(self, index: Hashable) -> float:
        return self._get_wds([index])[0]

    def _get_lrs(self, indices: Sequence[Hashable]) -> list[float]:
        return self._multiplied(self.learning_rate, "lr_mult", indices)

    def _get_wds(self, indices: Sequence[Hashable]) -> list[float]:
        return self._multiplied(self.wd, "wd_mult", indices) if self.wd else [0.0] * len(indices)

    def _multiplied(self, value: float, name: str, indices: Sequence[Hashable]) -> list[float]:
        factors = [getattr(parameter, name, 1) for parameter in map(self.param_dict.get, indices)]
        extra = getattr(self, name)
        if not extra and factors.count(1) == len(factors):
            return [value] * len(factors)
        for at, index in enumerate(indices):
            path = self.idx2name.get(index, index)
            factor = not_negative(self, f"the {name} of {path!r}", factors[at])
            factors[at] = value * factor * extra.get(index, extra.get(path, 1))
        return factors


def by_device(*columns: Sequence[Any]) -> list[list[list[Any]]]:
    """Columns of equal length, divided by the device of the arrays in the second."""
    if len(set(map(_device_of, columns[1]))) == 1:
        return [list(map(list, columns))]
    groups: dict[object, list[tuple[Any, ...]]] = {}
    for row in zip(*columns, strict=True):
        groups.setdefault(row[1].device, []).append(row)
    return [list(map(list, zip(*rows, strict=True))) for rows in groups.values()]


_registry = Registry(
    "optimizer", Optimizer, [f"glueball.blocks.optimizer.{name}" for name in ("adam", "layerwise", "rules")]
)
register = Optimizer.register
create = Optimizer.create_optimizer
