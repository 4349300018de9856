"""Finds all the state that a function can depend on, or else says why that cannot be known.

Python code can use only what it can reach: its arguments, constants, globals and closure cells, and from any object
the items and the attributes that some code names. So the search collects all that is reachable in this way, whether or
not a call would use it. Each value must be of a kind that is accounted for: a constant, a pure function, Glueball's
own, or plain Python that is searched in turn. Anything else, and any way to reach more, such as `getattr` or `import`,
is an `obstacle`, and then nothing is proved.
"""

import abc
import collections
import enum
import functools
import itertools
import operator
import types
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy

from glueball.backends.dtypes import is_bfloat16_scalar
from glueball.graph.guards import purity
from glueball.graph.guards.bytecode import facts_of, is_of_dataclass, names_in
from glueball.graph.guards.watches import (
    ABSENT,
    Attributes,
    Cell,
    Class,
    Code,
    Global,
    HostArray,
    Items,
    Reading,
    Slots,
    Watch,
)
from glueball.graph.ir import descriptions
from glueball.graph.trace.base_guard import BaseGuard
from glueball.graph.trace.symbolic_sizes import original
from glueball.nd.autograd.function import Function
from glueball.nd.core.operator import Operator
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation
from glueball.pyx.sizes import Size
from glueball.pyx.snapshot import Snapshot, dict_of

# Beyond these, comparing on every call would cost more than running `forward`.
_MOST_HOST_BYTES, _MOST_ITEMS, _MOST_FUNCTIONS = 4096, 1024, 300

_CACHES = {"__glueball_graphs__", "__glueball_checkpoint__"}  # which change no result
_CONTAINERS = (list, dict, set, collections.deque)
# Glueball's functions and NumPy's look for these on whatever they are given.
_DUCK_TYPING = ("shape", "ndim", "size", "dtype", "device", "item", "tolist", "keys", "items", "_fields")
_OF_ENUMS = ("_value_", "_member_map_", "_missing_")
_CONSTRUCTING = ("__new__", "__init__", "__post_init__", "__setattr__", "__del__")
_SETTING, _FORMATTING = ("__setattr__", "__delattr__"), ("__repr__", "__str__", "__format__")
# Python calls all other special methods without any code naming them.
_NOT_IMPLICIT = frozenset(
    {*_CONSTRUCTING, *_SETTING, *_FORMATTING, "__init_subclass__", "__annotate__", "__annotate_func__", "__replace__"}
    | {"__setstate__", "__getstate__", "__reduce__", "__reduce_ex__", "__deepcopy__", "__copy__", "__getnewargs__"}
)


class _EveryName:
    def __contains__(self, name: object) -> bool:
        return True


class Reachable(BaseGuard):
    """What can be reached from the values given to `watch`, as a list of watches.

    `owner` is held weakly, since it holds the result. A search that is `thorough` goes on after an obstacle, within the
    packages of the model's blocks, for callers that only want to see and undo changes.

    Glueball's classes may list the attributes that their own code reads in `__glueball_reads__`, and those that a
    first call may set in `__glueball_settles__`. Instances of one with `__glueball_unguarded__` never matter.
    """

    def __init__(self, owner: object = None, thorough: bool = False) -> None:
        self.obstacle: str | None = None
        self.compares_identity = False
        self.can_tell_sizes = self._may_keep_sizes = False
        self.arrays: list[ndarray] = []
        self.snapshot = Snapshot(owner)  # of the watches, once it is taken
        self._watches: list[Watch] = []
        self._is_thorough, self._packages = thorough, {"__main__"}
        self._names: set[str] = set(_DUCK_TYPING)
        self._seen: dict[object, object] = {}  # by id; the values are kept so that their ids stay their own
        self._pending: list[tuple[str, Any]] = []
        self._unnamed: dict[str, list[tuple[str, Any]]] = collections.defaultdict(list)  # values by attribute name
        self._modules: list[types.ModuleType] = []
        self._open: list[dict[str, Any]] = []  # of modules and functions, which may gain `_optional` attributes
        self._optional: set[str] = set()
        self._classes: list[type] = []
        self._settling: list[tuple[Attributes, Iterable[str]]] = []
        self._storing_harmlessly: set[int] = set()
        self._items = self._functions = 0
        self._sets_attributes = self._mutates = self._has_containers = self._constructs_any = False

    @property
    def may_store(self) -> bool:
        """A guess, made before the call, of whether it will change what it can reach."""
        return self._sets_attributes or (self._mutates and self._has_containers)

    @property
    def needs_plain_sizes(self) -> bool:
        """Whether the code could tell a Size from an int, by `type` or `is`, or leave one where no guard sees it."""
        return self.can_tell_sizes or self._may_keep_sizes

    def ignore(self, value: object) -> None:
        self._seen[id(value)] = value

    def has_seen(self, value: object) -> bool:
        return id(value) in self._seen

    def watch(self, value: object, label: str = "") -> None:
        self._pending.append((label or type(value).__name__, value))
        while self._pending and (self._is_thorough or self.obstacle is None):
            self._visit(*self._pending.pop())
        for mapping, name in itertools.product(self._open, self._optional):
            self._global(mapping, name)

    def obstruct(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def _end_search(self) -> None:
        self._seen, self._pending, self._modules, self._classes, self._settling = {}, [], [], [], []
        self._unnamed.clear()
        self._open.clear()

    def _visit(self, label: str, value: Any) -> None:
        kind = type(value)
        if kind in descriptions.CONSTANT_TYPES or kind is Size or value is ABSENT or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if kind is ndarray:
            self.arrays.append(value)
        elif purity.is_pure(value):
            self._visit_pure(value)
        elif kind is types.FunctionType:
            self._visit_function(label, value)
        elif issubclass(kind, type):
            self._visit_class(label, value)
            self._construct(value)
            self._may_keep_sizes |= _may_keep_sizes(value)
        elif issubclass(kind, types.ModuleType):
            self._modules.append(value)
            self._open.append(vars(value))
            self._visit_module(value, self._names)
        elif kind is numpy.ndarray and value.nbytes <= _MOST_HOST_BYTES and not value.dtype.hasobject:
            self._has_containers = True
            self._watches.append(HostArray(label, value))
            self._offer(label, {"base": value.base})
        elif (
            (issubclass(kind, numpy.dtype | numpy.number | numpy.bool_) and purity.is_library(kind.__module__))
            or is_bfloat16_scalar(value)
            or kind is operation
            or issubclass(kind, Operator)
        ):
            pass
        elif (parts := self._parts_of_wrapper(value)) is not None:
            self._pending += [(label, part) for part in parts]
            if kind is functools.partial:
                self._watch_own_attributes(label, value)
        else:
            self._visit_object(label, value)

    def _watch_virtual_subclasses(self) -> None:
        if abc not in self._seen:
            self._seen[abc] = abc
            self._watches.append(Reading("the classes registered with an ABC", abc.get_cache_token))

    def _visit_pure(self, function: Any) -> None:
        if type(function) is abc.ABCMeta:
            self._watch_virtual_subclasses()
        if function is type:
            self.can_tell_sizes = True
            self._visit_type()
        elif any(function is each for each in (str, repr, format, print, operator.mod)):
            self._add_names((*_FORMATTING, "write", "flush") if function is print else _FORMATTING)

    def _visit_type(self) -> None:
        self._add_names(["__init_subclass__"])
        self._construct_any()

    def _parts_of_wrapper(self, value: Any) -> Iterable[Any] | None:
        """The objects that one of Python's own wrappers holds for good, and passes work on to."""
        kind = type(value)
        if kind is classmethod:
            self._construct_any()
        if kind in (staticmethod, classmethod):
            return (value.__func__,)
        if kind is types.MethodType:
            return value.__func__, value.__self__
        if kind is property:
            return value.fget, value.fset, value.fdel
        if kind is functools.cached_property:
            return (value.func,)
        if kind is functools.partial:
            return value.func, value.args, value.keywords
        if kind is slice:
            return value.start, value.stop, value.step
        if kind is types.MemberDescriptorType and not purity.is_library(value.__objclass__.__module__):
            return ()
        return None

    def _visit_object(self, label: str, value: Any) -> None:
        kind = type(value)
        if _of_class(kind, "__glueball_unguarded__"):
            return None
        if purity.is_ours(kind.__module__):
            is_layer = purity.is_layer_code(kind.__module__)
            if not (is_layer or isinstance(value, tuple) or hasattr(kind, "__glueball_reads__")):
                return self._refuse(label, kind)
        if not self._visit_class(label, kind):
            return None
        if issubclass(kind, (*_CONTAINERS, tuple, frozenset)):
            self._visit_items(label, value)
        if _of_class(kind, "__glueball_stored__"):  # a trace reads what it stores, which a write to its items outdates
            self._watches.append(Reading(label, lambda: pytree.stored_form(value)[0]))
        if _of_class(kind, "__array_interface__") or (kind.__dictoffset__ and "__array_interface__" in dict_of(value)):
            return self._refuse(label, kind)  # NumPy reads its memory
        if reads := _of_class(kind, "__glueball_reads__"):
            self._packages.update(base.__module__.partition(".")[0] for base in kind.__mro__)
            label = kind.__name__ if "forward" in reads else label
        if kind.__dictoffset__:
            is_namespace = any(base.__name__ in ("SimpleNamespace", "Namespace") for base in kind.__mro__)
            watch = self._watch_attributes(label, value, every=is_namespace)  # whose `==` and `repr` read them all
            if settled := _of_class(kind, "__glueball_settles__"):
                self._settling.append((watch, settled))
        if slots := [name for base in kind.__mro__ if "__slots__" in vars(base) for name in _slots_of(base)]:
            self._watches.append(slots_watch := Slots(label, value, slots))
            self._watches.append(Reading(f"the class of {label}", functools.partial(type, value)))
            self._pending += [(label, part) for part in slots_watch.before]
        return None

    def _visit_items(self, label: str, container: Any) -> None:
        base = next(base for base in (*_CONTAINERS, tuple, frozenset) if issubclass(type(container), base))
        first = None
        if base is dict or type(container) is base:  # so that no subclass's `__iter__` runs
            first = next(iter(dict.values(container) if base is dict else container), None)
        count = base.__len__(container)
        is_data = not _of_class(type(first), "__glueball_reads__")  # a model may have any number of layers
        if is_data and (base is not tuple or count > _MOST_ITEMS):
            self._items += count
        if is_data and self._items > _MOST_ITEMS:
            return self.obstruct(f"{label} has too many items to compare on each call")
        watch = Items(label, container, base)
        if base in _CONTAINERS:
            self._has_containers |= is_data and not label.endswith("__")
            self._watches.append(watch)
        self._pending += [(label, part) for part in watch.before]
        return None

    def _visit_class(self, label: str, kind: type) -> bool:
        """Whether it is accounted for."""
        bases = [base for base in kind.__mro__ if not purity.is_plain_base(base)]
        for base in bases:
            if (base, "class") in self._seen:
                continue
            module = base.__module__
            is_foreign = not purity.is_ours(module) and (purity.is_library(module) or purity.is_compiled(base))
            if is_foreign or purity.is_outward(module):
                self._refuse(label, kind)
                return False
            self._seen[base, "class"] = base
            self._classes.append(base)
            if issubclass(type(base), abc.ABCMeta):
                self._watch_virtual_subclasses()
            self._watches.append(watch := Class(base, self._names))
            members = {name: x for name, x in watch.before.items() if not purity.is_generated(x)}
            if purity.is_ours(module):
                members.pop("__repr__", None)
            self._add_names(name for name, x in members.items() if _is_implicit(name, x))
            self._add_names(members.get("__glueball_reads__", ()))
            if issubclass(base, Function):  # whose instance is mostly new on each call
                self._storing_harmlessly.add(id(members.get("forward")))
            if issubclass(base, enum.Enum):
                self._add_names(_OF_ENUMS)
            self._offer(base.__name__, members)
            if not purity.is_ours(module) and ("__get__" in members or issubclass(base, type)):
                self._construct_any()  # its methods are given classes
            if self._constructs_any:
                self._construct(base)
        return type(kind) is type or self._visit_class(label, type(kind))

    def _construct(self, kind: type) -> None:
        """Instances of Glueball's own classes start from nothing but their arguments."""
        if not purity.is_ours(kind.__module__):
            for base in filter(self._classes.__contains__, kind.__mro__):
                methods = filter(None, map(vars(base).get, _CONSTRUCTING))
                self._pending += [(base.__name__, x) for x in methods if not purity.is_generated(x)]

    def _construct_any(self) -> None:
        """Code that gets hold of an object's class can call it."""
        if not self._constructs_any:
            self._constructs_any = True
            for kind in self._classes:
                self._construct(kind)

    def _visit_function(self, label: str, function: types.FunctionType) -> None:
        module = str(function.__globals__.get("__name__"))
        if purity.is_repr_wrapper(function):
            self._pending.append((label, vars(function)["__wrapped__"]))
        elif purity.is_library(module) or purity.is_outward(module) or module in purity.AMBIENT_MODULES:
            self.obstruct(f"it can call {module}.{function.__qualname__}")
        elif purity.is_ours(module):
            self._visit_own_function(module, function)
        elif self.obstacle is None or module.partition(".")[0] in self._packages:
            self._visit_users_function(function)

    def _visit_own_function(self, module: str, function: types.FunctionType) -> None:
        """It is trusted, but a layer's reads attributes, and a closure such as `grad_fn`'s may hold the user's code."""
        if purity.is_layer_code(module) and module not in purity.MACHINERY:
            self._add_names(names := names_in(function.__code__) - _NOT_IMPLICIT)
            helpers = ((name, function.__globals__.get(name)) for name in names)
            self._pending += [(name, x) for name, x in helpers if type(x) is types.FunctionType and _is_helper(x)]
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if callable(held := Cell(cell, name).before) and name != "__class__":
                self._pending.append((f"'{name}'", held))

    def _visit_users_function(self, function: types.FunctionType) -> None:
        facts, name = facts_of(function.__code__), function.__qualname__
        self._functions += 1
        if facts.obstacle or self._functions > _MOST_FUNCTIONS:
            self.obstruct(f"{name} {facts.obstacle or 'is one of too many functions to search'}")
        is_constructor = function.__name__ in _CONSTRUCTING
        if facts.sets_attributes and not is_constructor:
            self._sets_attributes |= id(function) not in self._storing_harmlessly
            self._add_names(_SETTING)
        self._mutates |= facts.mutates
        self.can_tell_sizes |= facts.may_identify_sizes
        self.compares_identity |= facts.compares_identity
        self._add_names(facts.attributes.difference(_CONSTRUCTING) if is_constructor else facts.attributes)
        self._optional |= facts.optional
        if facts.formats:
            self._add_names(_FORMATTING)
        if "__class__" in facts.attributes and not is_of_dataclass(function.__code__):
            self._construct_any()
        self._watches.append(Code(function))
        self._watch_own_attributes(name, function)
        self._pending += [(f"a default of {name}", x) for x in (function.__defaults__, function.__kwdefaults__)]
        for chain in facts.chains:
            label, value = self._follow(function, chain)
            if chain == ("type",) and value is type and not facts.takes_types:
                self._visit_type()
            else:
                self._pending.append((label, value))
        for label, value in (self._follow(function, chain) for chain in facts.tested):
            if issubclass(type(value), type) and not purity.is_pure(value):
                self._visit_class(label, value)
            else:
                self._pending.append((label, value))
        for builtin in facts.builtins:
            if self._global(function.__globals__, builtin) is not ABSENT:
                self.obstruct(f"{name} has a {builtin} of its own")
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._watches.append(watch := Cell(cell, variable))
            if variable == "__class__":  # for super(), which makes no instance
                self._visit_class(variable, watch.before)
            else:
                self._pending.append((f"'{variable}'", watch.before))

    def _follow(self, function: types.FunctionType, chain: Sequence[str]) -> tuple[str, Any]:
        """Of a module that is only a step on the way, as in `math.pi`, nothing else is reachable."""
        label, value = chain[0], self._global(function.__globals__, chain[0])
        if value is ABSENT:
            value = self._global(cast(Any, function).__builtins__, chain[0])
        for name in chain[1:]:
            if not issubclass(type(value), types.ModuleType):
                break
            label, value = f"{label}.{name}", self._member(value, name)
        return f"'{label}'", value

    def _visit_module(self, module: types.ModuleType, names: Iterable[str]) -> None:
        public: list[str] = []
        if purity.is_ours(module.__name__):
            public = dir(module)  # with the names that it has yet to load
        elif "__getattr__" in vars(module) or type(module) is not types.ModuleType:
            self.obstruct(f"the module {module.__name__} computes attributes")
        for name in set(names).intersection([*vars(module), *public]):
            if not name.startswith("__"):
                self._pending.append((f"'{module.__name__}.{name}'", self._member(module, name)))

    def _member(self, module: types.ModuleType, name: str) -> Any:
        if purity.is_ours(module.__name__):
            getattr(module, name, None)  # which loads it
        elif type(module) is not types.ModuleType or (name not in vars(module) and "__getattr__" in vars(module)):
            self.obstruct(f"the module {module.__name__} computes {name}")
        return self._global(vars(module), name)

    def _global(self, mapping: dict[str, Any], name: str) -> Any:
        if (id(mapping), name) not in self._seen:
            self._seen[id(mapping), name] = mapping
            self._watches.append(Global(mapping, name))
        return original(mapping.get(name, ABSENT))

    def _watch_own_attributes(self, label: str, function: Any) -> None:
        """Most functions have none, and then cost a call nothing."""
        if vars(function):
            self._watch_attributes(label, function)
        else:
            self._open.append(vars(function))

    def _watch_attributes(self, label: str, owner: Any, every: bool = False) -> Attributes:
        names = _EveryName() if every else self._names
        self._watches.append(watch := Attributes(label, owner, names, is_weak=self.snapshot.is_owned_by(owner)))
        self._offer(label, watch.before, every)
        return watch

    def _offer(self, label: str, mapping: dict[str, Any], every: bool = False) -> None:
        for name, value in mapping.items():
            if type(value) not in descriptions.CONSTANT_TYPES:
                queue = self._pending if every or name in self._names else self._unnamed[name]
                queue.append((f"{label}.{name}", value))

    def _add_names(self, names: Iterable[str]) -> None:
        if new := set(names) - self._names - _CACHES:
            self._names |= new
            for name in new:
                self._pending += self._unnamed.pop(name, ())
            for module in self._modules:
                self._visit_module(module, new)

    def _refuse(self, label: str, kind: type) -> None:
        self.obstruct(f"{label} is a {kind.__name__}, whose state no guard can see")


def _of_class(kind: type, name: str) -> Any:
    """Without running a metaclass's code."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def _may_keep_sizes(kind: type) -> bool:
    """Whether its instances could be returned with attributes. Named tuples are looked into, as all pytrees are."""
    is_own = purity.is_ours(kind.__module__) or _of_class(kind, "__glueball_reads__")
    has_constructor = any("__init__" in vars(base) or "__new__" in vars(base) for base in kind.__mro__[:-1])
    return has_constructor and not (is_own or issubclass(kind, tuple | enum.Enum))


def _is_implicit(name: str, member: Any) -> bool:
    is_special = name.startswith("__") and not name.startswith("__glueball_") and name not in _NOT_IMPLICIT
    return is_special and (callable(member) or type(member) in (property, classmethod))


def _is_helper(function: types.FunctionType) -> bool:
    return purity.is_layer_code(function.__globals__.get("__name__"))


def _slots_of(kind: type) -> list[str]:
    return [name for name, member in vars(kind).items() if type(member) is types.MemberDescriptorType]
