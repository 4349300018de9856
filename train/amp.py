"""Dynamic loss scaling, which keeps float16 gradients from vanishing."""

import contextlib
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from glueball.backends.device import Device
from glueball.backends.dtypes import FLOAT16, computing
from glueball.blocks.members import Tree
from glueball.blocks.parameter import Parameter
from glueball.blocks.rollback import Rollback, models
from glueball.nd.autograd.row_sparse import RowSparse
from glueball.nd.core.modes import pause, stop_tracing
from glueball.nd.core.tape import leaf_of
from glueball.nd.core.writes import assign
from glueball.nd.ops.primitives.elementwise import isfinite
from glueball.pyx.array import ndarray
from glueball.pyx.state import Scope
from glueball.train.unrounded import Unrounded, behind, best_values

if TYPE_CHECKING:
    from glueball.train.trainer import Trainer

_SMALLEST_SCALE, _LARGEST_SCALE = 2.0**-14, 2.0**24
_WRITER = "loss scaling"

trainers: "weakref.WeakSet[Trainer]" = weakref.WeakSet()
_with_scalers: "weakref.WeakSet[Trainer]" = weakref.WeakSet()

Gradients = Iterable[ndarray | RowSparse]


def _stored(gradients: Gradients) -> list[ndarray]:
    return [x.values if isinstance(x, RowSparse) else x for x in gradients]


def _overflows(gradients: Gradients) -> bool:
    """Waits for each device once."""
    stop_tracing("it looks for overflow")
    finite: dict[Device, ndarray] = {}
    with pause():
        for gradient in _stored(gradients):
            finite[gradient.device] = isfinite(gradient).all() & finite.get(gradient.device, True)
    return not all(finite.values())


def _multiply(gradients: Gradients, factor: float) -> list[Unrounded]:
    unrounded = []
    with pause():
        for gradient in _stored(gradients):
            product = best_values(gradient).astype(computing(gradient.dtype), copy=False) * factor
            if gradient.dtype == FLOAT16:
                unrounded.append(Unrounded(gradient, product, _WRITER))
            else:
                assign(gradient, product, _WRITER)
    return unrounded


def _widest(gradient: ndarray | RowSparse) -> ndarray | RowSparse:
    if not isinstance(gradient, RowSparse):
        return best_values(gradient)
    found = behind(gradient.values)
    return gradient if found is None else RowSparse._unchecked(gradient.indices, found.values, gradient.shape)


class LossScaler:
    """Finds the largest factor for the loss at which its gradients do not overflow.

    The factor starts at `init_scale`, halves on each overflow and doubles, up to 2**24, after `growth_interval` steps
    without one.
    """

    def __init__(self, *, init_scale: float = 2.0**16, growth_interval: int = 2000) -> None:
        if not _SMALLEST_SCALE <= init_scale <= _LARGEST_SCALE:
            raise ValueError(f"LossScaler: init_scale must lie between 2**-14 and 2**24, not {init_scale}")
        if not growth_interval >= 1:
            raise ValueError(f"LossScaler: growth_interval must be at least 1, not {growth_interval}")
        self.__loss_scale, self.__growth_interval, self.__good_steps = float(init_scale), growth_interval, 0

    @property
    def loss_scale(self) -> float:
        """The factor for the next loss."""
        return self.__loss_scale

    def has_overflow(self, params: Mapping[str, Parameter] | Iterable[Parameter]) -> bool:
        """Whether a gradient holds an infinity or NaN. This counts as a step, and adapts `loss_scale`."""
        parameters = params.values() if isinstance(params, Mapping) else params
        overflows = _overflows(x for p in parameters if p.grad_req != "null" for x in p.list_grad())
        self.__glueball_adapt__(overflows)
        return overflows

    def __glueball_adapt__(self, overflows: bool) -> None:
        self.__good_steps = 0 if overflows else self.__good_steps + 1
        if overflows:
            if self.__loss_scale == _SMALLEST_SCALE:
                warnings.warn(
                    "LossScaler: the gradients hold an infinity or NaN even at the smallest scale, so no step is "
                    "taken; look for its source with autograd.detect_anomaly()",
                    RuntimeWarning,
                    stacklevel=5,
                )
            self.__loss_scale = max(self.__loss_scale / 2, _SMALLEST_SCALE)
        elif self.__good_steps >= self.__growth_interval:
            self.__loss_scale, self.__good_steps = min(self.__loss_scale * 2, _LARGEST_SCALE), 0


def _with_their_models(trained: set[Parameter]) -> set[Parameter]:
    found = set(trained)
    for tree in map(Tree, list(models.values())):
        members = [block.__glueball_parameters__ | tree.parameters_in_containers(block) for _, block in tree.walk()]
        if not trained.isdisjoint(own := {parameter for named in members for parameter in named.values()}):
            found |= own
    return found


class ScaledGradients:
    """Knows the factor that one trainer's gradients carry, from the first scaled loss of a step to its update."""

    def __init__(self, scaler: LossScaler, trainer: "Trainer") -> None:
        self.scaler, self._rollback = scaler, Rollback(_with_their_models(set(trainer.__glueball_by_index__.values())))
        self._factor: float | None = None
        self._is_divided = self._has_overflowed = False
        self._unrounded: list[Unrounded] = []

    @property
    def present_factor(self) -> float:
        return 1.0 if self._factor is None or self._is_divided else self._factor

    def factor_for_loss(self, trainer: "Trainer") -> float:
        """The same for all losses of a step, since their gradients may be added."""
        if self._factor is None:
            self._factor = self.scaler.loss_scale
        elif self._is_divided:
            _multiply(trainer.__glueball_new_gradients__(), self._factor)
        self._is_divided = self._has_overflowed = False
        return self._factor

    def _carried(self, caller: str) -> float:
        if self._factor is None:
            raise RuntimeError(
                f"{caller}: the trainer uses loss scaling, but no loss has been scaled for it since its last step; "
                "call backward inside `with amp.scale_loss(loss, trainer) as scaled:`"
            )
        return self.present_factor

    def divide(self, gradients: Sequence[ndarray | RowSparse]) -> None:
        factor = self._carried("amp.unscale")
        if not self._is_divided:
            self._has_overflowed = _overflows(gradients)  # now, since clipping could hide it
            self._unrounded = _multiply(gradients, 1 / factor)
            self._is_divided = True

    def finish_step(self, gradients: list[ndarray | RowSparse], has_masters: bool) -> float | None:
        """What the gradients have to be divided by, or None if the step must be skipped.

        For master weights, the list gets the float32 values of those that have been unscaled.
        """
        factor = self._carried("Trainer.step")
        overflows = self._has_overflowed or _overflows(gradients)
        if self._unrounded and has_masters:
            gradients[:] = map(_widest, gradients)
        self._factor, self._is_divided, self._has_overflowed, self._unrounded = None, False, False, []
        if overflows:
            self._rollback.undo()
        else:
            self._rollback.accept()
        self.scaler.__glueball_adapt__(overflows)
        return None if overflows else factor


class Written(NamedTuple):
    """A parameter's gradient at one moment."""

    name: str
    gradient: ndarray | RowSparse
    values: ndarray
    version: int

    def is_current(self) -> bool:
        return _stored([self.gradient])[0] is self.values and self.values._storage.version == self.version


def _gradients_beyond(trainer: "Trainer", other: "Trainer") -> list[Written]:
    own, found = set(trainer.__glueball_by_index__.values()), []
    for _, parameter, name in other.__glueball_parameters__:
        if parameter not in own and parameter.grad_req != "null":
            gradients = [leaf_of(copy).gradient for copy in parameter.__glueball_copies__]
            for gradient, values in zip(gradients, _stored(gradients), strict=True):
                found.append(Written(name, gradient, values, values._storage.version))
    return found


@contextlib.contextmanager
def _noting_other_trainers(trainer: "Trainer", factor: float) -> Iterator[None]:
    """A scaled loss may pass through their parameters, as in a GAN, if they compute those gradients again."""
    before = {other: _gradients_beyond(trainer, other) for other in list(trainers) if other is not trainer}
    yield
    for other, earlier in before.items():
        if reached := {x.name for x in earlier if not x.is_current()}:
            other.__glueball_scaled_by_another__ = (
                factor,
                [x for x in _gradients_beyond(trainer, other) if x.name in reached],
            )


def refuse_anothers_scale(trainer: "Trainer") -> None:
    assert trainer.__glueball_scaled_by_another__ is not None
    factor, gradients = trainer.__glueball_scaled_by_another__
    names = [x.name for x in gradients if x.is_current()]
    if names and factor != (1 if trainer.__glueball_scaled__ is None else trainer.__glueball_scaled__.present_factor):
        raise RuntimeError(
            f"Trainer.step: the gradient of '{names[0]}' is {factor:g} times too large, since its loss was scaled for "
            "another trainer; give one trainer all the parameters that this loss trains, and set lr_mult where they "
            "need other rates"
        )
    trainer.__glueball_scaled_by_another__ = None


def refuse_scaled(caller: str, arrays: Iterable[ndarray]) -> None:
    if not _with_scalers:
        return
    storages = {x._storage for x in arrays}
    for trainer in list(_with_scalers):
        factor = 1 if trainer.__glueball_scaled__ is None else trainer.__glueball_scaled__.present_factor
        if factor != 1 and any(x._storage in storages for x in _stored(trainer.__glueball_new_gradients__())):
            raise RuntimeError(
                f"{caller}: the gradients still carry the loss scale of {factor:g}; call amp.unscale(trainer) first"
            )


def _require_trainer(caller: str, trainer: object) -> None:
    if not hasattr(trainer, "__glueball_scaled__"):
        raise TypeError(f"amp.{caller}: expected a gluon.Trainer, not a {type(trainer).__name__}")


def _scaled_gradients(caller: str, trainer: "Trainer") -> ScaledGradients:
    stop_tracing(f"it calls amp.{caller}")
    _require_trainer(caller, trainer)
    if trainer.__glueball_scaled__ is None:
        raise RuntimeError(f"amp.{caller}: the trainer has no loss scaler; call amp.init_trainer(trainer) first")
    return trainer.__glueball_scaled__


def init_trainer(optimizer_or_trainer: "Trainer", *, scaler: LossScaler | None = None) -> None:
    """Have this Trainer undo the scaling of `scale_loss`, and skip each step whose gradients have overflowed.

    A skipped step also takes back what its forward passes wrote into parameters, such as BatchNorm's statistics.
    `scaler` defaults to a new `LossScaler()`.
    """
    _require_trainer("init_trainer", optimizer_or_trainer)
    if not isinstance(scaler, LossScaler | None):
        raise TypeError(f"amp.init_trainer: scaler must be a LossScaler, not {scaler!r}")
    optimizer_or_trainer.__glueball_scaled__ = ScaledGradients(scaler or LossScaler(), optimizer_or_trainer)
    _with_scalers.add(optimizer_or_trainer)


@contextlib.contextmanager
def scale_loss(loss: ndarray | Sequence[ndarray], optimizer_or_trainer: "Trainer") -> Iterator[Any]:
    """A `with` block that gives the loss, or a list of losses, times the trainer's loss scale, to call backward on.

    Everything that those losses reach gets scaled gradients, which another trainer's step refuses.
    """
    scaled = _scaled_gradients("scale_loss", optimizer_or_trainer)
    losses: list[Any] = list(loss) if isinstance(loss, list | tuple) else [loss]
    if not all(isinstance(x, ndarray) for x in losses):
        raise TypeError(f"amp.scale_loss: the loss must be an array or a list of arrays, not {loss!r}")
    factor = scaled.factor_for_loss(optimizer_or_trainer)
    with Scope(True, None):
        results = [x.astype(computing(x.dtype), copy=False) * factor for x in losses]
    with _noting_other_trainers(optimizer_or_trainer, factor):
        yield results if isinstance(loss, list | tuple) else results[0]


def unscale(optimizer_or_trainer: "Trainer") -> None:
    """Sum the gradients over devices and divide them by the loss scale in place, so that they can be read or clipped.

    The step does not divide them again. It and `clip_global_norm` use the float32 quotient of a float16 gradient,
    unless you write to that gradient yourself.
    """
    scaled = _scaled_gradients("unscale", optimizer_or_trainer)
    optimizer_or_trainer.allreduce_grads()
    scaled.divide(optimizer_or_trainer.__glueball_new_gradients__())
