"""Applies an optimizer to parameters."""

import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from glueball.backends.device import Device
from glueball.backends.dtypes import FLOAT16
from glueball.blocks import replicas, rollback, stray_settings
from glueball.blocks.parameter import Parameter
from glueball.nd.autograd.row_sparse import RowSparse
from glueball.nd.core.interrupts import atomically, count_update, saving
from glueball.nd.core.modes import pause, stop_tracing
from glueball.nd.core.tape import leaf_of
from glueball.nd.files import File
from glueball.pyx.array import ndarray
from glueball.train import amp
from glueball.train.checkpoints import trainers
from glueball.train.distributed.agreement import Agreement
from glueball.train.distributed.world import World, if_several
from glueball.train.optimizer.base import Optimizer, as_taken, create
from glueball.train.optimizer.multipliers import checked_factors

_SUMMER = "the sum of gradients over devices"
_IN_ONE_PROCESS, _OVER_MPI = (None, "device", "local"), ("mpi", "dist_sync", "horovod")


class _State(NamedTuple):
    """An optimizer's state, with the array and the initialization of its parameter that it belongs to."""

    value: Any
    weight: ndarray
    initializations: int


class _Sum(NamedTuple):
    """Says that `gradient` holds a sum that awaits its update, and which devices' backward passes are in it."""

    gradient: ndarray | RowSparse
    devices: set[Device]


class Trainer:
    """Updates `params`, as `collect_params()` gives them, with an optimizer or the name and settings of one.

    A parameter on several devices is updated on the first, with the sum of its gradients, and copied to the others.
    With `kvstore` 'mpi', also spelled 'dist_sync' or 'horovod', parameters start from rank 0's values, and gradients
    are summed over all ranks too. `update_on_kvstore` changes nothing.
    """

    def __init__(
        self,
        params: Mapping[str, Parameter] | Iterable[Parameter],
        optimizer: Optimizer | str,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: str | None = "device",
        compression_params: None = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        if not isinstance(params, Iterable):
            raise TypeError(f"Trainer: params must be a dict or list of Parameters, not a {type(params).__name__}")
        if kvstore not in (*_IN_ONE_PROCESS, *_OVER_MPI):
            raise NotImplementedError(f"Trainer: kvstore={kvstore!r} is not supported; use 'device' or 'mpi'")
        if compression_params is not None:
            raise NotImplementedError("Trainer: gradients are never compressed; leave out compression_params")
        if not isinstance(optimizer_params, Mapping | None):
            raise TypeError(
                f"Trainer: optimizer_params must be a dict such as {{'learning_rate': 0.1}}, not {optimizer_params!r}"
            )
        paths: dict[Parameter, list[str]] = {}
        for path, parameter in params.items() if isinstance(params, Mapping) else ((None, p) for p in params):
            if not isinstance(parameter, Parameter):
                raise TypeError(f"Trainer: got a {type(parameter).__name__} as a Parameter; pass net.collect_params()")
            paths.setdefault(parameter, []).append(path or parameter.name)
        names = {parameter: own[0] for parameter, own in paths.items()}  # a shared parameter is updated once
        if not names:
            raise ValueError(
                "Trainer: there are no parameters to train; a pattern for collect_params must match from the start of "
                "a path, as '.*bias' does"
            )
        self.__optimizer = create(optimizer, **(optimizer_params or {}))
        # Trainers may share an optimizer, so a parameter's index must be its own among all of theirs.
        taken = self.__optimizer.param_dict
        known = {parameter: index for index, parameter in taken.items()}
        free = (index for index in itertools.count() if index not in taken)
        self.__glueball_parameters__ = [(known[p] if p in known else next(free), p, name) for p, name in names.items()]
        self.__glueball_by_index__ = {index: parameter for index, parameter, _ in self.__glueball_parameters__}
        taken.update(self.__glueball_by_index__)
        for index, parameter, name in self.__glueball_parameters__:
            self.__optimizer.idx2name.setdefault(index, name)
            self.__optimizer.__glueball_paths__.setdefault(index, []).extend(paths[parameter])
        self.__states: dict[Hashable, _State] = {}
        self.__glueball_state_settings__: tuple[bool, tuple[str, ...]] = (False, ())
        self.__glueball_sums__: dict[Parameter, _Sum] = {}
        self.__glueball_scaled__: amp.ScaledGradients | None = None  # set by amp.init_trainer
        self.__glueball_scaled_by_another__: tuple[float, list[amp.Written]] | None = None  # set by amp.scale_loss
        amp.trainers.add(self)
        self.__glueball_world__: World | None = if_several() if kvstore in _OVER_MPI else None
        self.__agreement = Agreement(self.__glueball_world__, names) if self.__glueball_world__ else None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in stray_settings.OF_TRAINERS:
            stray_settings.refuse(self, name, stray_settings.OF_TRAINERS)
        super().__setattr__(name, value)

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer in use."""
        return self.__optimizer

    @property
    def learning_rate(self) -> float:
        """The optimizer's present learning rate."""
        return self.__optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        """Change the optimizer's learning rate."""
        self.__optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Update the parameters once, with their gradients summed over devices and divided by `batch_size`.

        A parameter that no `backward` has reached since the last step is an error, or with `ignore_stale_grad`
        is skipped. So is a device. Over MPI, `batch_size` counts the samples of all ranks.
        """
        stop_tracing("it updates parameters")
        if not batch_size > 0:
            raise ValueError(f"Trainer.step: batch_size must be positive, not {batch_size}")
        if self.__glueball_scaled_by_another__ is not None:
            amp.refuse_anothers_scale(self)
        if self.__agreement is not None:
            self.__agreement.begin_step(batch_size)
            self.__sum_over_ranks(self.__agreement)
        with atomically():
            self.__step(batch_size, ignore_stale_grad)
            count_update()

    def __step(self, batch_size: float, ignore_stale_grad: bool) -> None:
        indices, weights, replicated = self.__due(ignore_stale_grad)
        for parameter in replicated:
            self.__sum(parameter)
        grads = [leaf_of(weight).gradient for weight in weights]
        scaled = self.__glueball_scaled__
        loss_scale = 1.0 if scaled is None else scaled.finish_step(grads, self.__optimizer.multi_precision)
        if loss_scale is not None:
            self.__apply(indices, weights, grads, float(batch_size) * loss_scale)
            for parameter in replicated:
                replicas.spread(parameter.__glueball_copies__, self.__optimizer.__glueball_takes_rows__)
        if self.__glueball_world__ is not None and self.__glueball_world__.rank:
            for parameter in self.__glueball_sums__:
                if parameter.grad_req == "add":  # rank 0 keeps the sum, so that adding can go on
                    parameter.zero_grad()
        self.__glueball_sums__.clear()
        for weight in weights:
            leaf_of(weight).fresh = False

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """The rest of `step` after `allreduce_grads`. It takes each sum from its parameter's first device."""
        self.step(batch_size, ignore_stale_grad)

    def allreduce_grads(self) -> None:
        """Sum each gradient over devices and ranks now, so that it can be read or clipped before `update`.

        Every device gets the sum; with `grad_req='add'` the first does and the others get zeros, so that adding can
        go on. No gradient is ever summed twice.
        """
        stop_tracing("it sums gradients over devices")
        if self.__agreement is not None:
            self.__sum_over_ranks(self.__agreement)
        for _, parameter, _ in self.__glueball_parameters__:
            if len(parameter.__glueball_copies__) > 1 and parameter.grad_req != "null":
                self.__sum(parameter)

    def save_states(self, fname: File) -> None:
        """Write each parameter's optimizer state by name, the optimizer's settings, its schedule and the loss scale.

        The file is an npz, and a path is replaced atomically.
        """
        with saving("a trainer"):
            trainers.save(self, fname)

    def load_states(self, fname: File) -> None:
        """Read what `save_states` or `save_checkpoint` wrote, once the parameters have values.

        The optimizer and its schedule must be of the saved classes, and take on the saved settings. If anything does
        not fit, nothing is changed.
        """
        trainers.load(self, fname)

    def __sum(self, parameter: Parameter) -> None:
        leaves, adds = [leaf_of(copy) for copy in parameter.__glueball_copies__], parameter.grad_req == "add"
        if not any(leaf.fresh for leaf in leaves):
            return
        with pause():
            parts = [leaf.gradient for leaf in leaves if leaf.fresh or adds]
            self.__hold_sum(parameter, replicas.total(parts, leaves[0].gradient.device), self.__reached(parameter))

    def __sum_over_ranks(self, agreement: Agreement) -> None:
        for parameter, total in agreement.totals().items():
            leaf = leaf_of(parameter.__glueball_copies__[0])
            is_summed = parameter in self.__glueball_sums__ and parameter.__glueball_summed__ == leaf.sequence
            if parameter.grad_req == "add" and is_summed:
                raise RuntimeError(
                    f"Trainer: backward has added to the gradient of '{parameter.name}' since allreduce_grads summed "
                    "it over ranks; call allreduce_grads only once, just before update, or call zero_grad after it"
                )
            with pause():
                self.__hold_sum(parameter, total, self.__reached(parameter) or set(parameter.__glueball_devices__))
            parameter.__glueball_summed__ = leaf.sequence

    def __hold_sum(self, parameter: Parameter, total: ndarray | RowSparse, devices: set[Device]) -> None:
        leaves, adds = [leaf_of(copy) for copy in parameter.__glueball_copies__], parameter.grad_req == "add"
        self.__glueball_sums__[parameter] = _Sum(leaves[0].gradient, devices)
        for leaf in leaves:
            replicas.overwrite(leaf.gradient, None if adds and leaf is not leaves[0] else total, _SUMMER)
            leaf.fresh = False

    def __reached(self, parameter: Parameter) -> set[Device]:
        """The devices with a gradient that no update has used yet."""
        devices = {copy.device for copy in parameter.__glueball_copies__ if leaf_of(copy).fresh}
        earlier = self.__glueball_sums__.get(parameter)
        if earlier is None or earlier.gradient is not parameter.__glueball_copies__[0].grad:
            return devices
        return devices | earlier.devices if parameter.grad_req == "add" else devices or earlier.devices

    def __due(self, ignore_stale_grad: bool) -> tuple[list[Hashable], list[ndarray], list[Parameter]]:
        """The indices and first copies of the parameters that have a new gradient, and those with other copies."""
        indices, weights, replicated, stale = [], [], [], []
        for index, parameter, name in self.__glueball_parameters__:
            if parameter.__glueball_grad_req__ == "null":
                continue
            copies = parameter.__glueball_copies__
            if len(copies) != 1 or not leaf_of(copies[0]).fresh:
                if not copies or not (reached := self.__reached(parameter)):
                    stale.append(f"'{name}'" if copies else f"'{name}' (which has no values yet)")
                    continue
                stale += [f"'{name}' on {copy.device}" for copy in copies if copy.device not in reached]
                replicated += [parameter] * (len(copies) > 1)
            indices.append(index)
            weights.append(copies[0])
        if stale and not ignore_stale_grad:
            # Gluon raises this class, and programs catch it.
            raise UserWarning(
                f"Trainer.step: no backward has reached {', '.join(stale)} since the last step; compute the loss "
                "inside `with autograd.record():` and call backward, or pass ignore_stale_grad=True to skip them"
            )
        return indices, weights, replicated

    def __glueball_new_gradients__(self) -> list[ndarray | RowSparse]:
        """Those that the next step would use, on all their devices."""
        _, weights, replicated = self.__due(ignore_stale_grad=True)
        others = [copy for parameter in replicated for copy in parameter.__glueball_copies__[1:]]
        return [leaf_of(copy).gradient for copy in weights + others]

    def __apply(self, indices: list[Hashable], weights: list[ndarray], grads: list[Any], divisor: float) -> None:
        optimizer, states = self.__optimizer, self.__states_of(indices, weights)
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

    def __states_of(self, indices: list[Hashable], weights: list[ndarray]) -> list[Any]:
        """They start again if a changed setting asks for another kind."""
        optimizer, (had_masters, names) = self.__optimizer, self.__glueball_state_settings__
        has_masters, new_names = bool(optimizer.multi_precision), optimizer.__glueball_state_names__
        if len(new_names) > len(names):
            self.__glueball_state_settings__ = has_masters, new_names
            self.__states.clear()
        elif has_masters != had_masters:
            self.__glueball_state_settings__ = has_masters, names
            self.__states = {index: state for index, state in self.__states.items() if state.weight.dtype != FLOAT16}
        return [
            state.value if state is not None and state.weight is weight else self.__new_state(index, weight)
            for index, weight, state in zip(indices, weights, map(self.__states.get, indices), strict=True)
        ]

    def __glueball_current_state__(self, index: Hashable) -> _State | None:
        """A state moves with its parameter, and starts again if that has been initialized again or cast."""
        state, parameter = self.__states.get(index), self.__glueball_by_index__[index]
        present = parameter.__glueball_initializations__, parameter.dtype
        return state if state and (state.initializations, state.weight.dtype) == present else None

    def __new_state(self, index: Hashable, weight: ndarray) -> Any:
        with pause():
            if (old := self.__glueball_current_state__(index)) is not None:
                value = replicas.moved(old.value, weight.device)
            else:
                value = self.__optimizer.create_state_multi_precision(index, weight)
        self.__glueball_keep_state__(index, weight, value)
        return value

    def __glueball_keep_state__(self, index: Hashable, weight: ndarray, value: Any) -> None:
        self.__states[index] = _State(value, weight, self.__glueball_by_index__[index].__glueball_initializations__)

    def __glueball_start_again__(self, state_settings: tuple[bool, tuple[str, ...]]) -> None:
        self.__states, self.__glueball_sums__, self.__glueball_state_settings__ = {}, {}, state_settings
