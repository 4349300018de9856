"""Python data as JSON and named arrays, and back. The data never chooses a class, so nothing in it can run."""

import collections
import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy

from glueball.backends.device import Device, cpu
from glueball.backends.dtypes import any_dtype, dtype_kind, is_numeric
from glueball.nd.files import Entry
from glueball.nd.files.numpy_io import array_from
from glueball.pyx.array import ndarray
from glueball.train.optimizer.schedules import LRScheduler

_DEEPEST = 25  # a level here takes up to three of JSON's


class NotDataError(TypeError):
    pass


def _is_record(value: Any) -> bool:
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type) and hasattr(value, "__dict__")
    return is_dataclass or isinstance(value, SimpleNamespace | LRScheduler)


class Packer:
    """Collects the arrays of the values that it packs, under names that say where they were."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}

    def add(self, name: str, array: Any) -> str:
        while name in self.arrays:
            name += "'"
        self.arrays[name] = array
        return name

    def pack(self, value: Any, name: str, labels: Sequence[str] = (), depth: int = 0) -> Any:
        """`labels` name the items of a tuple."""

        def inner(item: Any, label: object) -> Any:
            return self.pack(item, f"{name}/{label}", depth=depth + 1)

        if depth > _DEEPEST:
            raise NotDataError(f"cannot save {name}: it contains itself, or is nested too deeply")
        if isinstance(value, ndarray):
            return {"array": self.add(name, value)}
        if isinstance(value, numpy.ndarray) and is_numeric(value.dtype):
            return {"numpy": self.add(name, value)}
        if isinstance(value, numpy.generic) and dtype_kind(value.dtype) in "biuf" and value.itemsize <= 8:
            return {"scalar": [value.dtype.name, inner(value.item(), "")]}
        if type(value) is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if value is None or type(value) in (bool, int, str):
            return value
        if isinstance(value, list | tuple):
            items = [inner(item, labels[at] if at < len(labels) else at) for at, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, dict):
            return {"dict": [[inner(key, "key"), inner(item, key)] for key, item in value.items()]}
        if isinstance(value, LRScheduler):
            return {"record": self.attributes(value, name, depth=depth + 1)}
        if _is_record(value):
            return {"record": {key: inner(item, key) for key, item in vars(value).items()}}
        raise NotDataError(
            f"cannot save {name}: it is a {type(value).__name__}, and nothing is pickled; use arrays, numbers, "
            "strings, and tuples, lists, dicts or dataclasses of them"
        )

    def attributes(self, owner: Any, name: str, skipped: Collection[str] = (), depth: int = 0) -> dict[str, Any]:
        """Those that are data. The others, such as functions and blocks, belong to the program."""
        packed = {}
        for key, value in getattr(owner, "__dict__", {}).items():
            count = len(self.arrays)
            try:
                if key not in skipped:
                    packed[key] = self.pack(value, f"{name}/{key}", depth=depth)
            except NotDataError:
                while len(self.arrays) > count:
                    self.arrays.popitem()
        return packed


def attributes_of(owner: Any, skipped: Collection[str] = ()) -> dict[str, Any]:
    """Its attributes that can be packed, as they are."""
    return {key: vars(owner)[key] for key in Packer().attributes(owner, "", skipped)}


def unpack(packed: Any, entries: Mapping[str, Entry]) -> Any:
    """Arrays come in main memory, and records as namespaces."""
    match packed:
        case None | bool() | int() | float() | str():
            return packed
        case list():
            return [unpack(item, entries) for item in packed]
        case {"array": str(name)}:
            return array_from(entries[name], cpu())
        case {"numpy": str(name)}:
            return entries[name].read()
        case {"scalar": [str(dtype), value]} if dtype_kind(any_dtype(dtype)) in "biuf":
            return any_dtype(dtype).type(unpack(value, entries))
        case {"float": str(text)}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(unpack(items, entries))
        case {"dict": list(pairs)}:
            return dict(unpack(pairs, entries))
        case {"record": dict(attributes)}:
            return SimpleNamespace(**unpack_attributes(attributes, entries))
    raise ValueError(f"it is damaged: {packed!r:.80} stands for no value")


def unpack_attributes(packed: Mapping[str, Any], entries: Mapping[str, Entry]) -> dict[str, Any]:
    return {key: unpack(value, entries) for key, value in packed.items()}


def modelled_on(model: Any, value: Any, device: Device | None = None) -> Any:
    """An unpacked value with the classes and devices of the one that it replaces. A record is changed in place."""
    if isinstance(value, ndarray):
        return value.to_device(model.device if isinstance(model, ndarray) else device or value.device)
    if isinstance(value, SimpleNamespace):
        return set_attributes(model if _is_record(model) else SimpleNamespace(), vars(value), device)
    if isinstance(value, dict):
        known = model if isinstance(model, dict) else {}
        items = {key: modelled_on(known.get(key), item, device) for key, item in value.items()}
        if isinstance(model, collections.defaultdict):
            return collections.defaultdict(model.default_factory, items)
        return type(model)(items) if type(model) in (collections.Counter, collections.OrderedDict) else items
    if isinstance(value, list | tuple):
        models = model if isinstance(model, list | tuple) and len(model) == len(value) else [None] * len(value)
        return getattr(models, "_make", type(value))(map(modelled_on, models, value, [device] * len(value)))
    return value


def set_attributes(owner: Any, values: Mapping[str, Any], device: Device | None = None) -> Any:
    """Methods are never hidden."""
    for key, value in with_present_names(owner, values).items():
        if not callable(getattr(type(owner), key, None)):
            vars(owner)[key] = modelled_on(vars(owner).get(key), value, device)
    return owner


def with_present_names(owner: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 stored Glueball's private attributes as `_name`, which now belongs to the user's subclass."""
    ours = [kind.__name__.lstrip("_") for kind in type(owner).__mro__ if kind.__module__.startswith("glueball.")]

    def present(key: str) -> str:
        spellings = [f"__glueball{key}__", *(f"_{kind}_{key}" for kind in ours)] if key.startswith("_") else []
        return next((name for name in spellings if hasattr(owner, name) and name not in values), key)

    return {present(key): value for key, value in values.items()}
