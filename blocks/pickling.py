"""Makes pickles of blocks, parameters and initializers name public paths, which stay when private modules move.

`pickle` names a class or function by its `__module__`. That has to stay true, since guards, `inspect` and the alias go
by it. So each of Glueball's is stored as a call that looks it up.
"""

import copy
import dataclasses
import functools
import operator
import pkgutil
from types import FunctionType
from typing import Any, SupportsIndex

from glueball.graph.guards.purity import is_ours
from glueball.nd.core.on_demand import NAMESPACES, imported
from glueball.pyx.operation import operation

_PUBLIC_MODULES = ["gluon", "initializer", "gluon.nn", "gluon.rnn", "gluon.loss"]
_PUBLIC_MODULES += ["gluon.data.vision.transforms", "gluon.model_zoo.vision"]

# What blocks hold that has no public name. The keys are stored, so they are permanent; the places may change.
_PARTS = {
    "ActivationCheckpoint": "blocks.composite:Checkpoint",
    "Adapter": "blocks.layers.adapter:Adapter",
    "BottleneckV1b": "models.vision.resnet:BottleneckV1b",
    "ChannelsLastWeight": "blocks.layers.convolution:_ChannelsLastWeight",
    "ConvolutionGeometry": "blocks.layers.convolution:_Geometry",
    "Described": "blocks.initializer:Described",
    "FlatParameter": "blocks.rnn.layers:_FlatParameter",
    "FunctionTransform": "train.data.transforms.base:_Function",
    "GraphCache": "graph.runtime.cache:GraphCache",
    "Hook": "blocks.hooks:Hook",
    "HybridizeOptions": "graph.runtime.options:Options",
    "LinearBottleneck": "models.vision.mobilenet:LinearBottleneck",
    "PendingInitialization": "blocks.parameter:_Pending",
    "QuantizedPart": "blocks.layers.quantized_weight:QuantizedPart",
    "QuantizedWeight": "blocks.layers.quantized_weight:QuantizedWeight",
    "RELU6": "models.vision.mobilenet:RELU6",
    "Recurrence": "nd.ops.nn.recurrent:Recurrence",
    "Replay": "formats.graph.replay:Replay",
    "ResizeTarget": "train.data.transforms.geometry:Target",
    "brightness": "train.data.transforms.pixels:_brightness",
    "contrast": "train.data.transforms.pixels:_contrast",
    "hue": "train.data.transforms.pixels:_hue",
    "replay_of": "formats.graph.replay:replay_of",
    "resized": "train.data.transforms.resampling:resized",
    "saturation": "train.data.transforms.pixels:_saturation",
}
_PART_NAMES = {f"glueball.{place}": name for name, place in _PARTS.items()}


def part_named(name: str) -> Any:
    """Pickles reach this as `gluon.Block.__glueball_part__`."""
    return pkgutil.resolve_name(f"glueball.{_PARTS[name]}")


class _Reduced:
    """Is pickled and copied as the object that a result of `__reduce__` describes."""

    def __init__(self, *reduction: Any) -> None:
        self._reduction = reduction

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction


def _call(function: Any, *args: Any) -> _Reduced:
    return _Reduced(operator.call, (function, *args))


def _part_name(definition: Any) -> str | None:
    return _PART_NAMES.get(f"{definition.__module__}:{definition.__qualname__}")


@functools.cache
def _lookup(definition: Any) -> Any:
    """For a class or function of Glueball's. One that is neither public nor a part is left to `pickle`."""
    if part := _part_name(definition):
        return _call(_call(pkgutil.resolve_name, "glueball.gluon:Block.__glueball_part__"), part)
    modules = [f"glueball.{name}" for name in _PUBLIC_MODULES] if isinstance(definition, type) else NAMESPACES.values()
    name = definition.__name__
    for module in modules:
        if getattr(imported(module), name, None) is definition:
            return _call(pkgutil.resolve_name, f"{module}:{name}")
    return definition


def _public(value: Any) -> Any:
    """What to pickle in place of an attribute's value."""
    kind: Any = type(value)
    if kind is tuple:
        return tuple(map(_public, value))
    if issubclass(kind, type | FunctionType | operation):
        return _lookup(value) if is_ours(value.__module__) else value
    if _part_name(kind) is None or kind.__reduce_ex__ is reduce_publicly:
        return value
    if isinstance(value, tuple):
        return _call(*_public((kind, *value)))
    if dataclasses.is_dataclass(value):
        return _call(*_public((kind, *(getattr(value, field.name) for field in dataclasses.fields(value)))))
    function, args = value.__reduce__()
    return _call(*_public((function, *args)))


def reduce_publicly(self: Any, protocol: SupportsIndex) -> Any:
    """A `__reduce_ex__`."""
    reduction = object.__reduce_ex__(self, protocol)
    if isinstance(reduction, str):  # from a subclass's own `__reduce__`
        return reduction
    function, args, *rest = reduction
    if rest and type(rest[0]) is dict:
        rest[0] = {name: _public(value) for name, value in rest[0].items()}
    return operator.call, _public((function, *args)), *rest


def shallow_copy(self: Any) -> Any:
    """A `__copy__`, without which `copy.copy` would keep the lookups in place of what they find."""
    reduction = object.__reduce_ex__(self, 4)
    return self if isinstance(reduction, str) else copy.copy(_Reduced(*reduction))
