"""The code that guards trust. It is told by its identity or its module's name, never by where it is installed."""

import abc
import builtins
import collections
import collections.abc
import enum
import functools
import itertools
import math
import numbers
import operator
import sys
import types
import typing
from typing import Any

import numpy

from glueball.pyx.array import ndarray

# The starts of the names of Glueball's modules whose objects hold a model's state. A higher folder may add more.
LAYER_MODULES = ["glueball.blocks.", "glueball.train.", "glueball.models."]
# Those among them that read files or talk to other processes.
_OUTWARD = (
    *(f"glueball.train.{name}." for name in ("data", "distributed", "estimator", "checkpoints", "serialization")),
    "glueball.models.vision.pretrained",
    "glueball.blocks.parameter_files",
)
_INWARD = ("glueball.train.data.transforms.", "glueball.train.distributed.batch_norm")
# Modules whose functions read or change settings of the process that no key holds.
AMBIENT_MODULES: set[str] = set()
# Their classes list what they read in `__glueball_reads__`.
MACHINERY = frozenset(["glueball.blocks.block", "glueball.blocks.parameter", "glueball.blocks.settings"])

_BUILTINS = """abs all any bool bytes callable complex dict divmod enumerate filter float format frozenset hash int
isinstance issubclass iter len list map max min next object pow print range repr reversed round set slice sorted str sum
super tuple type zip"""
_OF_NUMPY = """arange array asarray ceil clip concatenate cumsum dtype eye full isscalar linspace max mean min
ndarray ones prod round stack sum tril triu zeros"""
_PURE = {
    id(value): value
    for value in (
        *(getattr(builtins, name) for name in _BUILTINS.split()),
        *(getattr(numpy, name) for name in _OF_NUMPY.split()),
        *(value for module in (math, itertools) for name, value in vars(module).items() if name[0] != "_"),
        *(value for value in vars(operator).values() if type(value) is types.BuiltinFunctionType),
        *(
            value
            for module in (collections.abc, numbers)
            for value in vars(module).values()
            if type(value) is abc.ABCMeta
        ),
        *(functools.reduce, functools.partial, operator.itemgetter, typing.cast, NotImplemented, ndarray),
    )
}
_PLAIN_BASES = frozenset(
    [
        *(object, int, float, str, tuple, list, dict, set, frozenset, types.SimpleNamespace, typing.Generic, abc.ABC),
        *(collections.OrderedDict, collections.deque, enum.Enum, enum.IntEnum, enum.StrEnum, enum.ReprEnum),
        *(type, abc.ABCMeta, enum.EnumType),
    ]
)
_COMPILED_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)


def is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == "glueball"


def is_layer_code(module: object) -> bool:
    return str(module).startswith(tuple(LAYER_MODULES)) and not is_outward(module)


def is_outward(module: object) -> bool:
    return str(module).startswith(_OUTWARD) and not str(module).startswith(_INWARD)


def is_library(module: object) -> bool:
    """Python's own and NumPy's code is never searched: what is not known to be pure in it counts as impure."""
    package = str(module).partition(".")[0]
    return package in sys.stdlib_module_names or package in ("numpy", "ml_dtypes")


def is_pure(value: Any) -> bool:
    """Whether it is a function or class whose results follow from its arguments, and which changes only those."""
    kind = type(value)
    if id(value) in _PURE:
        return True
    if kind is numpy.ufunc:
        return getattr(numpy, value.__name__, None) is value
    if kind in _COMPILED_METHODS:
        return value.__objclass__ in (int, float, str, tuple, list, dict, set) and "format" not in value.__name__
    return kind is type and is_library(value.__module__) and issubclass(value, numpy.generic | BaseException)


def is_plain_base(kind: type) -> bool:
    """Whether its instances have no state but their attributes and items."""
    return kind in _PLAIN_BASES or (kind.__module__, kind.__name__) in _NAMESPACE_CLASSES


_NAMESPACE_CLASSES = {("argparse", "Namespace"), ("argparse", "_AttributeHolder")}


def is_compiled(kind: type) -> bool:
    is_own_method = (type(x) in _COMPILED_METHODS and x.__objclass__ is kind for x in vars(kind).values())
    return type(vars(kind).get("__new__")) is types.BuiltinFunctionType or any(is_own_method)


def is_generated(value: Any) -> bool:
    """Whether `collections.namedtuple` or `enum` put this attribute in a class."""
    function = getattr(value, "__func__", value) if type(value) in (staticmethod, classmethod) else value
    if type(function) is enum.property:
        return function.fget is None  # it stands for a member
    if type(function) is not types.FunctionType:
        return type(value).__name__ == "_tuplegetter"
    module = str(function.__globals__.get("__name__"))
    return (
        module == "enum" or module.startswith("namedtuple_") or function.__code__.co_qualname.startswith("namedtuple.")
    )


def is_repr_wrapper(function: types.FunctionType) -> bool:
    """Such as the one around a dataclass's `__repr__`, which only stops recursion."""
    return is_library(function.__globals__.get("__name__")) and "recursive_repr." in function.__code__.co_qualname
