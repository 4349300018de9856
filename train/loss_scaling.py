"""Dynamic loss scaling, which keeps float16 gradients from vanishing. `amp.py` has the functions that users call."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from glueball.backends.device import Device
from glueball.backends.dtypes import computing, is_16_bit_float
from glueball.blocks.members import Tree
from glueball.blocks.parameter import Parameter
from glueball.blocks.rollback import Rollback, models
from glueball.nd.autograd.row_sparse import RowSparse
from glueball.nd.core.modes import pause, stop_tracing
from glueball.nd.core.writes import assign, store
from glueball.nd.ops.primitives.elementwise import isfinite
from glueball.pyx.array import ndarray

_SMALLEST_SCALE, _LARGEST_SCALE = 2.0**-14, 2.0**24
_WRITER = "loss scaling"

Gradients = Iterable[ndarray | RowSparse]


class Float32Gradient:
    """The float32 `values` of an unscaled 16-bit `gradient`, whose own elements have been rounded again.

    They replace it until something else writes to it, or this object is dropped.
    """

    def __init__(self, gradient: ndarray, values: ndarray, writer: str) -> None:
        self.gradient, self.values = gradient, values
        self.round(writer)
        _by_storage[id(gradient._storage)] = self

    def round(self, writer: str) -> None:
        """Call after `values` have changed."""
        store(self.gradient, self.values, writer)
        self.version: int = self.gradient._storage.version


_by_storage: WeakValueDictionary[int, Float32Gradient] = WeakValueDictionary()


def float32_gradient_of(gradient: ndarray) -> Float32Gradient | None:
    found = _by_storage.get(id(gradient._storage))
    is_current = found and found.version == gradient._storage.version and found.gradient._same_elements(gradient)
    return found if is_current else None


def _most_precise(gradient: ndarray) -> ndarray:
    return gradient if (found := float32_gradient_of(gradient)) is None else found.values


def stored_values(gradient: ndarray | RowSparse) -> ndarray:
    return gradient.values if isinstance(gradient, RowSparse) else gradient


def _overflows(gradients: Gradients) -> bool:
    """Waits for each device once."""
    stop_tracing("it looks for overflow")
    finite: dict[Device, ndarray] = {}
    with pause():
        for gradient in map(stored_values, gradients):
            finite[gradient.device] = isfinite(gradient).all() & finite.get(gradient.device, True)
    return not all(finite.values())


def _multiply(gradients: Gradients, factor: float) -> list[Float32Gradient]:
    in_float32 = []
    with pause():
        for gradient in map(stored_values, gradients):
            scaled = _most_precise(gradient).astype(computing(gradient.dtype), copy=False) * factor
            if is_16_bit_float(gradient.dtype):
                in_float32.append(Float32Gradient(gradient, scaled, _WRITER))
            else:
                assign(gradient, scaled, _WRITER)
    return in_float32


def _widest(gradient: ndarray | RowSparse) -> ndarray | RowSparse:
    if not isinstance(gradient, RowSparse):
        return _most_precise(gradient)
    found = float32_gradient_of(gradient.values)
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
        self.__loss_scale = float(init_scale)
        self.__growth_interval = growth_interval
        self.__good_steps = 0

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
        own = {parameter for named in members for parameter in named.values()}
        if not trained.isdisjoint(own):
            found |= own
    return found


class ScaledGradients:
    """Knows the factor that one trainer's gradients carry, from the first scaled loss of a step to its update."""

    def __init__(self, scaler: LossScaler, trained: Iterable[Parameter]) -> None:
        self.scaler = scaler
        self._rollback = Rollback(_with_their_models(set(trained)))
        self._factor: float | None = None
        self._is_divided = self._has_overflowed = False
        self._in_float32: list[Float32Gradient] = []

    @property
    def present_factor(self) -> float:
        return 1.0 if self._factor is None or self._is_divided else self._factor

    def factor_for_loss(self, new_gradients: Callable[[], Gradients]) -> float:
        """The same for all losses of a step, since their gradients may be added."""
        if self._factor is None:
            self._factor = self.scaler.loss_scale
        elif self._is_divided:
            _multiply(new_gradients(), self._factor)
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
            self._in_float32 = _multiply(gradients, 1 / factor)
            self._is_divided = True

    def finish_step(self, gradients: list[ndarray | RowSparse], has_masters: bool) -> float | None:
        """What the gradients have to be divided by, or None if the step must be skipped.

        For master weights, the list gets the float32 values of those that have been unscaled.
        """
        factor = self._carried("Trainer.step")
        overflows = self._has_overflowed or _overflows(gradients)
        if self._in_float32 and has_masters:
            gradients[:] = map(_widest, gradients)
        self._factor, self._is_divided, self._has_overflowed, self._in_float32 = None, False, False, []
        if overflows:
            self._rollback.undo()
        else:
            self._rollback.accept()
        self.scaler.__glueball_adapt__(overflows)
        return None if overflows else factor


class GradientVersion(NamedTuple):
    """Tells whether a parameter's gradient has been written since."""

    name: str
    gradient: ndarray | RowSparse
    values: ndarray
    version: int

    def is_current(self) -> bool:
        return stored_values(self.gradient) is self.values and self.values._storage.version == self.version
