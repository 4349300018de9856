"""What all optimizers share, and their names."""

import copy
import difflib
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from glueball.backends.dtypes import FLOAT32, is_16_bit_float
from glueball.blocks import stray_settings
from glueball.blocks.parameter import Parameter
from glueball.blocks.registry import Registry
from glueball.graph.guards.purity import is_ours
from glueball.nd.autograd.row_sparse import RowSparse
from glueball.nd.core.modes import pause
from glueball.pyx.array import ndarray
from glueball.train.checks import not_negative
from glueball.train.optimizer.master_weights import MasterWeights

OptimizerClass = TypeVar("OptimizerClass", bound="type[Optimizer]")

_device_of = operator.attrgetter("device")
_STRAYS = {
    "weight_decay": "set wd",
    "eps": "set epsilon",
    "betas": "set beta1 and beta2",
    "scheduler": "set lr_scheduler",
    "nesterov": "use NAG",
    **dict.fromkeys(("momentum", "beta1", "beta2", "rho", "epsilon"), "its rule has no such setting"),
}
# By the id of a schedule, the latest optimizer to follow it.
_followers: "WeakValueDictionary[int, Optimizer]" = WeakValueDictionary()


class Optimizer:
    """The base of optimizers. A subclass overrides `step`, and `create_state` if it keeps any.

    A gradient is multiplied by `rescale_grad` and clipped to `clip_gradient`; then `wd` times the weight is added.
    `lr_scheduler`, if given, maps the number of updates to the learning rate; a `learning_rate` beside it becomes its
    `base_lr`. A 16-bit weight is updated through a float32 master copy, unless `multi_precision` is False.

    A subclass's `step` gets dense gradients, even for row-sparse parameters, and `aggregate_num` weights of one device
    at a time. With `use_fused_step`, its `fused_step` is called instead. Built-in optimizers need neither setting.
    """

    __glueball_default_rate__ = 0.01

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
        multi_precision: bool = True,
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
        self.rescale_grad = rescale_grad
        self.wd = not_negative(self, "wd", wd)
        self.clip_gradient = clip_gradient
        rate = self.__glueball_default_rate__ if learning_rate is None else learning_rate
        self.lr = not_negative(self, "the learning rate", rate)
        self.lr_scheduler: Any = None if lr_scheduler is None else _followed(self, lr_scheduler, learning_rate)
        self.begin_num_update = self.num_update = begin_num_update
        self.multi_precision, self.use_fused_step = multi_precision, bool(use_fused_step)
        self.aggregate_num = 1 if aggregate_num is None else aggregate_num
        self.param_dict, self.idx2name = dict(param_dict or {}), dict(param_idx2name or {})
        self.lr_mult: dict[Hashable, float] = {}
        self.wd_mult: dict[Hashable, float] = {}
        self._index_update_count: dict[Hashable, int] = {}
        self.__glueball_paths__: dict[Hashable, list[str]] = {}  # a trainer's, by index
        self.__glueball_masters__ = MasterWeights()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _STRAYS:
            stray_settings.refuse(self, name, _STRAYS)
        elif name == "lr" and vars(self).get("lr_scheduler") is not None and is_ours(type(self).__module__):
            raise AttributeError("setting lr would change nothing, since lr_scheduler decides it; set its base_lr")
        super().__setattr__(name, value)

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
        self.lr_mult = checked_factors(self, "lr_mult", args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Hashable, float]) -> None:
        """Factors on the weight decay, by parameter path or index, on top of each parameter's own `wd_mult`."""
        self.wd_mult = checked_factors(self, "wd_mult", args_wd_mult)

    def create_state(self, index: Hashable, weight: ndarray) -> Any:
        """What the optimizer remembers about one weight, before its first update."""
        return None

    def create_state_multi_precision(self, index: Hashable, weight: ndarray) -> Any:
        """`create_state`; for a 16-bit weight with `multi_precision`, a float32 master copy and the state of that."""
        if not has_master(self, weight):
            return self.create_state(index, weight)
        with pause():
            master = weight.astype(FLOAT32)
        return master, self.create_state(index, master)

    @property
    def __glueball_state_names__(self) -> tuple[str, ...]:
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
            for arguments in self.__glueball_portions__(indices, weights, as_taken(self, grads), states):
                step(*arguments)

    def __glueball_portions__(self, *arguments: Sequence[Any]) -> Iterator[Sequence[Sequence[Any]]]:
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
        update_through_masters(self, self.update, indices, weights, grads, states)

    @property
    def __glueball_takes_rows__(self) -> bool:
        """Whether `step` gets row-sparse gradients as they are, and changes only their rows."""
        return False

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

    # Gluon's own optimizers and those of its users are written with the following five, and `_index_update_count`.

    def _update_count(self, index: Hashable | list[Hashable]) -> None:
        counts = self._index_update_count
        for each in index if isinstance(index, list | tuple) else (index,):
            count = counts[each] = counts.get(each, self.begin_num_update) + 1
            if count > self.num_update:
                object.__setattr__(self, "num_update", count)  # spares each step the check for stray settings

    def _get_lr(self, index: Hashable) -> float:
        return self._get_lrs([index])[0]

    def _get_wd(self, index: Hashable) -> float:
        return self._get_wds([index])[0]

    def _get_lrs(self, indices: Sequence[Hashable]) -> list[float]:
        return multiplied(self, self.learning_rate, "lr_mult", indices)

    def _get_wds(self, indices: Sequence[Hashable]) -> list[float]:
        return multiplied(self, self.wd, "wd_mult", indices) if self.wd else [0.0] * len(indices)


def _followed(optimizer: Optimizer, schedule: Any, rate: float | None) -> Any:
    """The schedule, starting from `rate` if one is given."""
    if rate is not None and hasattr(schedule, "base_lr"):
        other = _followers.get(id(schedule))
        if schedule.base_lr != rate and other is not None and other.lr_scheduler is schedule:
            schedule = copy.copy(schedule)  # or the other optimizer would lose its own rate
        schedule.base_lr = rate
    elif rate is not None and type(optimizer).__module__.startswith(__package__):  # a subclass may pass its default
        raise ValueError(
            f"{type(optimizer).__name__}: learning_rate={rate} would have no effect, since lr_scheduler has no base_lr "
            "and gives the whole rate; leave out learning_rate, and multiply by it in the function"
        )
    _followers[id(schedule)] = optimizer
    return schedule


def keys_of(optimizer: Optimizer, index: Hashable) -> list[Hashable]:
    """What may stand for a parameter among the optimizer's factors. A shared one has several paths."""
    return [index, optimizer.idx2name.get(index, index), *optimizer.__glueball_paths__.get(index, ())]


def factor_of(optimizer: Optimizer, name: str, index: Hashable) -> float | None:
    """The optimizer's own factor for a parameter, if any. Here and below, `name` is 'lr_mult' or 'wd_mult'."""
    factors: Mapping[Hashable, float] = getattr(optimizer, name)
    return next((factors[key] for key in keys_of(optimizer, index) if key in factors), None)


def checked_factors(optimizer: Optimizer, name: str, factors: Mapping[Hashable, float]) -> dict[Hashable, float]:
    kind = type(optimizer).__name__
    if not isinstance(factors, Mapping):
        raise TypeError(f"{kind}: {name} must be a dict of factors by parameter path, not {factors!r}")
    if optimizer.__glueball_paths__:  # without a trainer, any index may yet come
        known = {key for index in optimizer.param_dict for key in keys_of(optimizer, index)}
        if strays := [key for key in factors if key not in known]:
            nearest = difflib.get_close_matches(str(strays[0]), map(str, known), n=1, cutoff=0)
            raise ValueError(
                f"{kind}: {name} has a factor for {strays[0]!r}, which is no parameter of its trainers; use a whole "
                f"path from collect_params(), such as {nearest[0]!r}"
            )
    return {key: not_negative(optimizer, f"the {name} of {key!r}", factor) for key, factor in factors.items()}


def multiplied(optimizer: Optimizer, value: float, name: str, indices: Sequence[Hashable]) -> list[float]:
    factors = [getattr(parameter, name, 1) for parameter in map(optimizer.param_dict.get, indices)]
    if not getattr(optimizer, name) and factors.count(1) == len(factors):
        return [value] * len(factors)
    for at, index in enumerate(indices):
        own = not_negative(optimizer, f"the {name} of {optimizer.idx2name.get(index, index)!r}", factors[at])
        extra = factor_of(optimizer, name, index) if getattr(optimizer, name) else None
        factors[at] = value * own * (1 if extra is None else extra)
    return factors


def has_master(optimizer: Optimizer, weight: ndarray) -> bool:
    return optimizer.multi_precision and is_16_bit_float(weight.dtype)


def as_taken(optimizer: Optimizer, grads: Sequence[ndarray | RowSparse]) -> Sequence[Any]:
    """The gradients in the form that the optimizer's `step` takes."""
    if optimizer.__glueball_takes_rows__ or RowSparse not in map(type, grads):
        return grads
    return [grad.todense() if isinstance(grad, RowSparse) else grad for grad in grads]


def update_through_masters(
    optimizer: Optimizer,
    update: Callable[..., None],
    indices: Sequence[Hashable],
    weights: Sequence[ndarray],
    grads: Sequence[Any],
    states: Sequence[Any],
) -> None:
    """Call `update` with each 16-bit weight's master in its place."""
    halves = [at for at, weight in enumerate(weights) if is_16_bit_float(weight.dtype)]
    if not (halves and optimizer.multi_precision):
        return update(indices, weights, grads, states)
    weights, grads, states = list(weights), list(as_taken(optimizer, grads)), list(states)
    groups = by_device(*zip(*[(at, weights[at], grads[at], states[at][0]) for at in halves], strict=True))
    masters = optimizer.__glueball_masters__
    with pause():
        for places, *arrays in groups:
            for at, grad in zip(places, masters.before_update(*arrays), strict=True):
                grads[at] = grad
                weights[at], states[at] = states[at]  # the master, and the state of that
        update(indices, weights, grads, states)
        for _, *arrays in groups:
            masters.after_update(*arrays)


def by_device(*columns: Sequence[Any]) -> list[list[list[Any]]]:
    """Columns of equal length, divided by the device of the arrays in the second."""
    if len(set(map(_device_of, columns[1]))) == 1:
        return [list(map(list, columns))]
    groups: dict[object, list[tuple[Any, ...]]] = {}
    for row in zip(*columns, strict=True):
        groups.setdefault(row[1].device, []).append(row)
    return [list(map(list, zip(*rows, strict=True))) for rows in groups.values()]


_registry = Registry(
    "optimizer", Optimizer, [f"glueball.train.optimizer.{name}" for name in ("adam", "adaptive", "layerwise", "sgd")]
)
register = Optimizer.register
create = Optimizer.create_optimizer
