"""What a Trainer remembers between steps. `serialization/trainers.py` saves and loads it."""

import itertools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

from glueball.backends.device import Device
from glueball.backends.dtypes import is_16_bit_float
from glueball.blocks import replicas, rollback
from glueball.blocks.parameter import Parameter
from glueball.nd.autograd.row_sparse import RowSparse
from glueball.nd.core.modes import pause
from glueball.pyx.array import ndarray
from glueball.train.loss_scaling import GradientVersion, LossScaler, ScaledGradients
from glueball.train.optimizer.base import Optimizer, as_taken, checked_factors

StateKind: TypeAlias = tuple[bool, tuple[str, ...]]  # whether there are master weights, and the names of the arrays


class _State(NamedTuple):
    """An optimizer's state, with the array and the initialization of its parameter that it belongs to."""

    value: Any
    weight: ndarray
    initializations: int


class GradientSum(NamedTuple):
    """Says that `gradient` holds a sum that awaits its update, and which devices' backward passes are in it."""

    gradient: ndarray | RowSparse
    devices: set[Device]


class TrainerState:
    def __init__(self, optimizer: Optimizer, paths: Mapping[Parameter, list[str]]) -> None:
        self.optimizer = optimizer
        self.parameters: list[tuple[Hashable, Parameter, str]] = []  # each with its index and its first path
        # Trainers may share an optimizer, so a parameter's index must be its own among all of theirs.
        known = {parameter: index for index, parameter in optimizer.param_dict.items()}
        free = (index for index in itertools.count() if index not in optimizer.param_dict)
        for parameter, own_paths in paths.items():
            index = known[parameter] if parameter in known else next(free)
            self.parameters.append((index, parameter, own_paths[0]))
            optimizer.param_dict[index] = parameter
            optimizer.idx2name.setdefault(index, own_paths[0])
            optimizer.__glueball_paths__.setdefault(index, []).extend(own_paths)
        self.by_index = {index: parameter for index, parameter, _ in self.parameters}
        self.scaled: ScaledGradients | None = None
        self.scaled_by_another: tuple[float, list[GradientVersion]] | None = None  # set by amp.scale_loss
        self.reset((False, ()))

    def reset(self, kind: StateKind) -> None:
        self.kind = kind
        self.sums: dict[Parameter, GradientSum] = {}
        self._states: dict[Hashable, _State] = {}

    def start_scaling(self, scaler: LossScaler) -> None:
        self.scaled = ScaledGradients(scaler, self.by_index.values())

    @property
    def gradient_scale(self) -> float:
        """The loss scale that the gradients carry now."""
        return 1 if self.scaled is None else self.scaled.present_factor

    def refuse_anothers_scale(self, factor: float, gradients: list[GradientVersion]) -> None:
        names = [x.name for x in gradients if x.is_current()]
        if names and factor != self.gradient_scale:
            raise RuntimeError(
                f"Trainer.step: the gradient of '{names[0]}' is {factor:g} times too large, since its loss was scaled "
                "for another trainer; give one trainer all the parameters that this loss trains, and set lr_mult where "
                "they need other rates"
            )
        self.scaled_by_another = None

    def update(self, indices: list[Hashable], weights: list[ndarray], grads: list[Any], divisor: float) -> None:
        optimizer, states = self.optimizer, self._states_of(indices, weights)
        if optimizer.lr_mult != {} or optimizer.wd_mult != {}:  # they may have been set before there was a trainer
            checked_factors(optimizer, "lr_mult", optimizer.lr_mult)
            checked_factors(optimizer, "wd_mult", optimizer.wd_mult)
        scale = optimizer.rescale_grad
        object.__setattr__(optimizer, "rescale_grad", scale / divisor)  # spares each step the check for stray settings
        try:
            optimizer.update_multi_precision(indices, weights, as_taken(optimizer, grads), states)
        finally:
            object.__setattr__(optimizer, "rescale_grad", scale)
        rollback.updates += 1

    def _states_of(self, indices: list[Hashable], weights: list[ndarray]) -> list[Any]:
        """They start again if a changed setting asks for another kind."""
        had_masters, old_names = self.kind
        has_masters, names = bool(self.optimizer.multi_precision), self.optimizer.__glueball_state_names__
        if len(names) > len(old_names):
            self.kind = has_masters, names
            self._states.clear()
        elif has_masters != had_masters:
            self.kind = has_masters, old_names
            self._states = {
                index: state for index, state in self._states.items() if not is_16_bit_float(state.weight.dtype)
            }
        return [
            state.value if state is not None and state.weight is weight else self._new_state(index, weight)
            for index, weight, state in zip(indices, weights, map(self._states.get, indices), strict=True)
        ]

    def current_state(self, index: Hashable) -> _State | None:
        """A state moves with its parameter, and starts again if that has been initialized again or cast."""
        state, parameter = self._states.get(index), self.by_index[index]
        present = parameter.__glueball_initializations__, parameter.dtype
        return state if state and (state.initializations, state.weight.dtype) == present else None

    def _new_state(self, index: Hashable, weight: ndarray) -> Any:
        with pause():
            if (old := self.current_state(index)) is not None:
                value = replicas.moved(old.value, weight.device)
            else:
                value = self.optimizer.create_state_multi_precision(index, weight)
        self.keep_state(index, weight, value)
        return value

    def keep_state(self, index: Hashable, weight: ndarray, value: Any) -> None:
        self._states[index] = _State(value, weight, self.by_index[index].__glueball_initializations__)
