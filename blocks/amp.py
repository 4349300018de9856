"""Dynamic loss scaling, which keeps float16 gradients from vanishing."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from glueball.blocks.parameter import Parameter
from glueball.nd.device import Device
from glueball.nd.dtypes import computing
from glueball.nd.modes import pause, stop_tracing
from glueball.nd.ops.elementwise import isfinite
from glueball.nd.row_sparse import RowSparse
from glueball.nd.writes import assign
from glueball.pyx.array import ndarray
from glueball.pyx.state import Scope

if TYPE_CHECKING:
    from glueball.blocks.trainer import Trainer

_SMALLEST_SCALE, _LARGEST_SCALE = 2.0**-14, 2.0**24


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


def _multiply(gradients: Gradients, factor: float) -> None:
    with pause():
        for gradient in _stored(gradients):
            assign(gradient, gradient.astype(computing(gradient.dtype), copy=False) * factor, "loss scaling")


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
        self._loss_scale, self._growth_interval, self._good_steps = float(init_scale), growth_interval, 0

    @property
    def loss_scale(self) -> float:
        """The factor for the next loss."""
        return self._loss_scale

    def has_overflow(self, params: Mapping[str, Parameter] | Iterable[Parameter]) -> bool:
        """Whether a gradient holds an infinity or NaN. This counts as a step, and adapts `loss_scale`."""
        parameters = params.values() if isinstance(params, Mapping) else params
        overflows = _overflows(x for p in parameters if p.grad_req != "null" for x in p.list_grad())
        self._adapt(overflows)
        return overflows

    def _adapt(self, overflows: bool) -> None:
        self._good_steps = 0 if overflows else self._good_steps + 1
        if overflows:
            if self._loss_scale == _SMALLEST_SCALE:
                warnings.warn(
                    "LossScaler: the gradients hold an infinity or NaN even at the smallest scale, so no step is "
                    "taken; look for its source with autograd.detect_anomaly()",
                    RuntimeWarning,
                    stacklevel=4,
                )
            self._loss_scale = max(self._loss_scale / 2, _SMALLEST_SCALE)
        elif self._good_steps >= self._growth_interval:
            self._loss_scale, self._good_steps = min(self._loss_scale * 2, _LARGEST_SCALE), 0


class ScaledGradients:
    """Knows the factor that one trainer's gradients carry, from the first scaled loss of a step to its update."""

    def __init__(self, scaler: LossScaler) -> None:
        self.scaler = scaler
        self._factor: float | None = None
        self._is_divided = self._has_overflowed = False

    def factor_for_loss(self, gradients: Callable[[], Gradients]) -> float:
        """The same for all losses of a step, since their gradients may be added."""
        if self._factor is None:
            self._factor = self.scaler.loss_scale
        elif self._is_divided:
            _multiply(gradients(), self._factor)
        self._is_divided = self._has_overflowed = False
        return self._factor

    def _carried(self, caller: str) -> float:
        if self._factor is None:
            raise RuntimeError(
                f"{caller}: the trainer uses loss scaling, but no loss has been scaled for it since its last step; "
                "call backward inside `with amp.scale_loss(loss, trainer) as scaled:`"
            )
        return 1.0 if self._is_divided else self._factor

    def divide(self, gradients: Sequence[ndarray | RowSparse]) -> None:
        factor = self._carried("amp.unscale")
        if not self._is_divided:
            self._has_overflowed = _overflows(gradients)  # now, since clipping could hide it
            _multiply(gradients, 1 / factor)
            self._is_divided = True

    def finish_step(self, gradients: Gradients) -> float | None:
        """What the gradients have to be divided by, or None if the step must be skipped."""
        factor = self._carried("Trainer.step")
        overflows = self._has_overflowed or _overflows(gradients)
        self._factor, self._is_divided, self._has_overflowed = None, False, False
        self.scaler._adapt(overflows)
        return None if overflows else factor


def _require_trainer(caller: str, trainer: object) -> None:
    if not hasattr(trainer, "_scaled"):
        raise TypeError(f"amp.{caller}: expected a gluon.Trainer, not a {type(trainer).__name__}")


def _scaled_gradients(caller: str, trainer: "Trainer") -> ScaledGradients:
    stop_tracing(f"it calls amp.{caller}")
    _require_trainer(caller, trainer)
    if trainer._scaled is None:
        raise RuntimeError(f"amp.{caller}: the trainer has no loss scaler; call amp.init_trainer(trainer) first")
    return trainer._scaled


def init_trainer(optimizer_or_trainer: "Trainer", *, scaler: LossScaler | None = None) -> None:
    """Have this Trainer undo the scaling of `scale_loss`, and skip each step whose gradients have overflowed.

    `scaler` defaults to a new `LossScaler()`.
    """
    _require_trainer("init_trainer", optimizer_or_trainer)
    if not isinstance(scaler, LossScaler | None):
        raise TypeError(f"amp.init_trainer: scaler must be a LossScaler, not {scaler!r}")
    optimizer_or_trainer._scaled = ScaledGradients(scaler or LossScaler())


@contextlib.contextmanager
def scale_loss(loss: ndarray | Sequence[ndarray], optimizer_or_trainer: "Trainer") -> Iterator[Any]:
    """A `with` block that gives the loss, or a list of losses, times the trainer's loss scale, to call backward on.

    Everything that those losses reach gets scaled gradients, so the one trainer must hold all that is trained by them.
    """
    scaled = _scaled_gradients("scale_loss", optimizer_or_trainer)
    losses: list[Any] = list(loss) if isinstance(loss, list | tuple) else [loss]
    if not all(isinstance(x, ndarray) for x in losses):
        raise TypeError(f"amp.scale_loss: the loss must be an array or a list of arrays, not {loss!r}")
    factor = scaled.factor_for_loss(optimizer_or_trainer._new_gradients)
    with Scope(True, None):
        results = [x.astype(computing(x.dtype), copy=False) * factor for x in losses]
    yield results if isinstance(loss, list | tuple) else results[0]


def unscale(optimizer_or_trainer: "Trainer") -> None:
    """Sum the gradients over devices and divide them by the loss scale in place, so that they can be read or clipped.

    The step does not divide them again. Values too small for a float16 gradient are lost.
    """
    scaled = _scaled_gradients("unscale", optimizer_or_trainer)
    optimizer_or_trainer.allreduce_grads()
    scaled.divide(optimizer_or_trainer._new_gradients())
