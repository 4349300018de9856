"""A trainer in a file: each parameter's state by name, the optimizer's settings, its schedule, the loss scale."""

import collections
import itertools
import numbers
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from glueball.blocks.parameter import Parameter
from glueball.blocks.parameter_files import Commit, commit_all, missing_lines, require_fit
from glueball.nd.core.modes import pause
from glueball.nd.files import Entry, File
from glueball.pyx.array import ndarray
from glueball.pyx.pytree import array_leaves
from glueball.train.loss_scaling import LossScaler
from glueball.train.optimizer.adam import AdamW
from glueball.train.optimizer.adaptive import RMSProp
from glueball.train.optimizer.base import Optimizer, factor_of, has_master, keys_of
from glueball.train.optimizer.fused_update import FusedOptimizer
from glueball.train.serialization import archive
from glueball.train.serialization.packing import Packer, modelled_on, set_attributes, unpack_attributes
from glueball.train.trainer_state import TrainerState

# The optimizer's tables by index, which are saved with each parameter, since indices may differ in another run.
_COUNTS = {"updates": "_index_update_count", "updates_before_state": "__glueball_count_at_creation__"}
_FACTORS = ("lr_mult", "wd_mult")
_NOT_SETTINGS = {*_COUNTS.values(), *_FACTORS, "param_dict", "idx2name", "lr_scheduler"}
_NOT_SETTINGS |= {"__glueball_masters__", "__glueball_graphs__", "__glueball_paths__"}
_GLUON_RULE = "__glueball_gluon_rule__"


def _named(trainer: TrainerState) -> dict[str, tuple[Hashable, Parameter]]:
    """Parameters that came in a list may have the same name, so later ones are numbered."""
    named, seen = {}, collections.Counter[str]()
    for index, parameter, name in trainer.parameters:
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name}#{seen[name]}"] = index, parameter
    return named


def _class_of(value: Any) -> str | None:
    return None if value is None else type(value).__name__


def _scaler_of(trainer: TrainerState) -> LossScaler | None:
    return None if trainer.scaled is None else trainer.scaled.scaler


def packed(trainer: TrainerState, packer: Packer, prefix: str) -> dict[str, Any]:
    optimizer, scaler = trainer.optimizer, _scaler_of(trainer)
    records = {}
    for name, (index, parameter) in _named(trainer).items():
        record: dict[str, Any] = {key: table[index] for key, table in _count_tables(trainer) if index in table}
        record |= {key: factor_of(optimizer, key, index) for key in _FACTORS}
        record = {key: packer.pack(value, key) for key, value in record.items() if value is not None}
        if (state := trainer.current_state(index)) is not None:
            labels = ("master", "state") if has_master(optimizer, state.weight) else optimizer.__glueball_state_names__
            record |= {"shape": parameter.shape, "dtype": parameter.dtype.name}
            record["state"] = packer.pack(state.value, f"{prefix}/{name}", labels)
        records[name] = record
    settings = packer.attributes(optimizer, f"{prefix}.optimizer", _NOT_SETTINGS)
    if isinstance(optimizer, AdamW):
        settings[_GLUON_RULE] = optimizer.__glueball_gluon_rule__
    return {
        "optimizer": _class_of(optimizer),
        "settings": settings,
        "scheduler": _class_of(optimizer.lr_scheduler),
        "schedule": packer.attributes(optimizer.lr_scheduler, f"{prefix}.scheduler"),
        "loss_scaler": None if scaler is None else packer.attributes(scaler, f"{prefix}.scaler"),
        "state_kind": trainer.kind,
        "parameters": records,
    }


def _count_tables(trainer: TrainerState) -> list[tuple[str, dict[Hashable, int]]]:
    return [(key, getattr(trainer.optimizer, attribute, {})) for key, attribute in _COUNTS.items()]


def mismatches(trainer: TrainerState, saved: Mapping[str, Any], coming: Mapping[Parameter, Entry]) -> Iterator[str]:
    """`coming` has the values that parameters are about to get."""
    for key, own in (("optimizer", trainer.optimizer), ("scheduler", trainer.optimizer.lr_scheduler)):
        if saved[key] != _class_of(own):
            yield f"the saved {key} is {saved[key]}, but the trainer's is {_class_of(own)}"
    if saved["loss_scaler"] is not None and trainer.scaled is None:
        yield "it has a loss scale, but the trainer has none; call amp.init_trainer first"
    named, records = _named(trainer), saved["parameters"]
    extra = [name for name in records if name not in named]
    yield from (f"the state of {line}" for line in missing_lines([x for x in named if x not in records], extra))
    yield from (f"the state of '{name}' is for no parameter of the trainer" for name in extra)
    for name, (_, parameter) in named.items():
        if "state" not in (record := records.get(name, {})):
            continue
        weight: Entry | ndarray | None = coming.get(parameter, parameter.__glueball_array__)
        shape, dtype = tuple(record["shape"]), record["dtype"]
        if weight is None:
            yield f"'{name}' has no values yet; call load_parameters first"
        elif (shape, dtype) != (weight.shape, weight.dtype.name):
            yield f"the state of '{name}' is for shape {shape} of {dtype}, not {weight.shape} of {weight.dtype}"


def _settings(owner: Any, saved: Mapping[str, Any], entries: Mapping[str, Entry]) -> dict[str, Any]:
    values = unpack_attributes({key: saved[key] for key in saved if key not in _NOT_SETTINGS}, entries)
    for key, value in values.items():
        if isinstance(getattr(owner, key, None), numbers.Real) and isinstance(value, str | dict):
            raise ValueError(f"{key} is {value!r:.80}, not a number")
    return values | _of_first_version(owner, values) if isinstance(owner, Optimizer) else values


def _of_first_version(optimizer: Optimizer, settings: Mapping[str, Any]) -> dict[str, Any]:
    """What keeps the rule that version 1 of the format stood for, if the settings come from there."""
    if isinstance(optimizer, AdamW) and _GLUON_RULE not in settings:
        return {_GLUON_RULE: True}
    if isinstance(optimizer, RMSProp) and "__glueball_centered__" not in settings and not settings["_centered"]:
        return {"momentum": 0.0}
    return {}


def staged(trainer: TrainerState, saved: Mapping[str, Any], entries: Mapping[str, Entry]) -> Commit:
    """Reads a section that has no `mismatches`."""
    optimizer, scaler, named = trainer.optimizer, _scaler_of(trainer), _named(trainer)
    sections = [(optimizer, "settings"), (optimizer.lr_scheduler, "schedule"), (scaler, "loss_scaler")]
    settings = [(owner, _settings(owner, saved[key], entries)) for owner, key in sections if saved[key]]
    records = {name: unpack_attributes(saved["parameters"][name], entries) for name in named}
    has_masters, state_names = saved["state_kind"]
    kind = bool(has_masters), tuple(map(str, state_names))
    is_built_in = type(optimizer).create_state is FusedOptimizer.create_state
    for name, record in records.items():
        record |= {key: archive.count(int(record[key])) for key in _COUNTS if key in record}
        shapes = {x.shape for x in array_leaves(record["state"])} if "state" in record else set()
        if is_built_in and shapes - {tuple(record.get("shape", ()))}:
            raise ValueError(f"the state of '{name}' has another shape than its parameter")

    def commit() -> None:
        for owner, values in settings:
            set_attributes(owner, values)
        trainer.reset(kind)
        if scaler is not None:
            trainer.start_scaling(scaler)
        for name, (index, parameter) in named.items():
            _restore(trainer, index, parameter, records[name])

    return commit


def _restore(trainer: TrainerState, index: Hashable, parameter: Parameter, record: Mapping[str, Any]) -> None:
    optimizer = trainer.optimizer
    if "state" in record:
        # A new state shows the classes that the file cannot name, and lets the optimizer note what it always does.
        weight = parameter.__glueball_copies__[0]
        with pause():
            model = optimizer.create_state_multi_precision(index, weight)
            trainer.keep_state(index, weight, modelled_on(model, record["state"], weight.device))
    for name, key in itertools.product(_FACTORS, keys_of(optimizer, index)):
        getattr(optimizer, name).pop(key, None)
    for key, table in (*_count_tables(trainer), *((key, getattr(optimizer, key)) for key in _FACTORS)):
        table.pop(index, None)
        if key in record:
            table[index] = record[key]


def save(trainer: TrainerState, file: File) -> None:
    packer = Packer()
    archive.write(file, {"trainers": [packed(trainer, packer, "trainer")]}, packer)


def load(trainer: TrainerState, file: File) -> None:
    with archive.opened(file) as (name, document, entries):
        if len(sections := document["trainers"]) != 1:
            raise ValueError(f"{name} holds {len(sections)} trainers, not one; use load_checkpoint")
        require_fit(name, "trainer", mismatches(trainer, sections[0], {}))
        commit = staged(trainer, sections[0], entries)
    commit_all([commit])
