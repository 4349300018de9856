"""Finds the Python state that a function can read, and notices when that changes.

From the function it follows the globals and closure cells that its code names, and from every object that it meets the
attributes that any of that code names, and all the contents of containers.
"""

import array
import collections
import contextvars
import functools
import gc
import operator
import queue
import sys
import threading
import types
from collections.abc import Collection, Iterable
from typing import Any

import numpy

from glueball.graph import trees
from glueball.graph.source import is_layer_code, is_ours, named_by, origin_of
from glueball.graph.watches import Attributes, Cell, Change, Global, HostArray, Items, Memo, Slots, Watch, items_of
from glueball.graph.wrappers import wrapped_by
from glueball.nd.function import Function
from glueball.pyx.array import ndarray
from glueball.pyx.snapshot import Snapshot

# A NumPy array has to be compared on every call.
MOST_HOST_BYTES = 64 << 20
_COMPUTED_NAMES = frozenset(["getattr", "hasattr", "setattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"])
# Their own code, which is not followed, reads and writes their attributes.
_HOLDERS = (Collection, queue.Queue, threading.Event)
# Another thread is not traced, so its results would pass for captured arrays.
_RUNS_THREADS = frozenset(["Thread", "ThreadPool", "ThreadPoolExecutor"])
_THREADS = "it may hand work to another thread"
_CALLED_IN_MAKING = ("__new__", "__init__", "__post_init__", "__setattr__")
# Python calls the other special methods without any code naming them.
_NOT_CALLED_IN_USE = frozenset(
    {"__init__", "__new__", "__post_init__", "__init_subclass__", "__repr__", "__setattr__", "__delattr__"}
    | {"__setstate__", "__getstate__", "__reduce__", "__deepcopy__", "__copy__"}
)


class _EveryName:
    def __contains__(self, name: object) -> bool:
        return True


class Guard:
    """`watch` what a trace starts from before it runs, and `finish` after. Then `holds` says if it is still valid.

    A class can list in `__glueball_settles__` the attributes that a first call may set, or have
    `__glueball_unguarded__`.
    """

    def __init__(self, follows_like: "Guard | None" = None) -> None:
        self.obstacle: str | None = None
        self.arrays: list[ndarray] = []  # those that it has come across, until it is finished
        self._watches: list[Watch] = []
        self._names: set[str] = set()
        self._seen: dict[object, object] = {}  # by id; the values are kept so that their ids stay their own
        self._pending: list[tuple[str, Any]] = []
        self._unnamed: dict[str, list[tuple[str, Any]]] = collections.defaultdict(list)  # values by attribute name
        self._modules: list[types.ModuleType] = []
        self._user_objects: list[Attributes] = []
        self._settling: list[tuple[Attributes, Iterable[str]]] = []
        self._ignored: set[int] = set()
        self._packages: set[str] = follows_like._packages if follows_like else set()
        self._computes_names = False
        self.snapshot = Snapshot()  # if it holds, so does the guard

    def ignore(self, value: object) -> None:
        """For an object that is new on each call, so that changing it leaves nothing behind."""
        self._seen[id(value)] = value
        self._ignored.add(id(value))

    def ignores(self, value: object) -> bool:
        return id(value) in self._ignored

    def watch(self, value: object, label: str = "") -> None:
        if id(value) not in self._seen:
            self._pending.append((label or type(value).__name__, value))
            while self._pending:
                self._visit(*self._pending.pop())

    def follow_package_of(self, kind: type) -> None:
        """An installed package's code is taken to be fixed, unless a model comes from it."""
        self._packages.update(base.__module__.partition(".")[0] for base in kind.__mro__)

    def change(self) -> Change | None:
        for watch, names in self._settling:
            watch.before.update((name, watch.mapping[name]) for name in names if name in watch.mapping)
        return next(filter(None, (watch.change() for watch in self._watches)), None)

    def undo(self) -> Change | None:
        """Put back what has changed since it was watched, and tell the first such thing."""
        change = self.change()
        for watch in self._watches:
            if watch.change() is not None:
                watch.undo()
        return change

    def finish(self) -> Change | None:
        """What the trace itself changed, if anything."""
        change = self.change()
        for watch in self._watches:
            if isinstance(watch, Attributes):
                watch.forget_unnamed()
        self._seen, self._unnamed, self._modules, self._user_objects, self._settling = {}, {}, [], [], []
        self.arrays = []
        self.snapshot.add_test(lambda: False)  # so that the first check takes a real one
        return change

    def holds(self) -> bool:
        if self.snapshot.holds():
            return True
        snapshot = Snapshot()
        for watch in self._watches:
            watch.add_to(snapshot)
        if self.change() is not None:
            return False
        self.snapshot = snapshot  # only something that does not matter has changed
        return True

    def _visit(self, label: str, value: Any) -> None:
        kind = type(value)
        is_inert = trees.is_plain(value) and not (issubclass(kind, type) or self._is_followed(kind.__module__))
        if id(value) in self._seen or is_inert:
            return
        self._seen[id(value)] = value
        if kind is ndarray:
            self.arrays.append(value)
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif issubclass(kind, type):
            self._visit_class(value)
            bases = [x for x in value.__mro__ if self._is_followed(x.__module__) or is_layer_code(x.__module__)]
            self._pending += [(label, vars(base).get(name)) for base in bases for name in _CALLED_IN_MAKING]
        elif issubclass(kind, types.ModuleType):
            if self._is_followed(value.__name__):
                self._modules.append(value)
                self._watch_globals(vars(value), self._names & vars(value).keys())
        elif issubclass(kind, numpy.ndarray):
            self._visit_host_array(label, value)
        else:
            self._visit_parts(label, value)
            self._visit_object(label, value)

    def _visit_host_array(self, label: str, value: Any) -> None:
        if value.nbytes > MOST_HOST_BYTES:
            self.obstacle = f"it uses {label}, a NumPy array too large to check on each call; make it Glueball's"
            return
        self._watches.append(HostArray(label, value))
        if value.dtype == object:
            self._pending += [(label, item) for item in value.flat]
        if hasattr(value, "_mask"):
            self._watches.append(watch := Items(label, value, lambda masked: [masked._mask]))
            self._pending.append((label, watch.before[0]))

    def _visit_parts(self, label: str, value: Any) -> None:
        parts: Iterable[Any] = ()
        if isinstance(value, list | dict | set | collections.deque | bytearray | array.array):
            self._watches.append(watch := Items(label, value, items_of))
            parts = watch.before
        elif isinstance(value, contextvars.ContextVar | threading.local):
            self._watches.append(watch := Items(label, value, _values_in_this_context))
            parts = watch.before
        elif isinstance(value, operator.attrgetter | operator.methodcaller):
            self._compute_names()
        elif isinstance(value, functools._lru_cache_wrapper) and self._is_followed(value.__module__):
            self._watches.append(Memo(label, value))
            parts = (value.__wrapped__,)
        else:
            parts = wrapped_by(value)
        self._pending += [(label, part) for part in parts]

    def _visit_object(self, label: str, value: Any) -> None:
        kind = type(value)
        if hasattr(kind, "__glueball_unguarded__") or kind.__module__ == "builtins":
            return
        if is_ours(kind.__module__) and not is_layer_code(kind.__module__):
            return
        if not _RUNS_THREADS.isdisjoint(base.__name__ for base in kind.__mro__):
            self.obstacle = _THREADS
        self._visit_class(kind)
        label = kind.__name__ if hasattr(kind, "forward") else label
        if type(mapping := getattr(value, "__dict__", None)) is dict:
            watch = self._watch_attributes(label, mapping, self._is_followed(kind.__module__))
            if issubclass(kind, _HOLDERS):
                self._name_all(watch)
            if settled := getattr(kind, "__glueball_settles__", ()):
                self._settling.append((watch, settled))
                self._add_names(settled)
        if slots := [x for base in kind.__mro__ if self._is_followed(base.__module__) for x in _slots_of(base)]:
            self._watches.append(items := Slots(label, value, slots))
            self._pending += [(label, part) for part in items.before]

    def _visit_class(self, kind: type) -> None:
        if issubclass(kind, Function):
            self._add_names(["forward", "backward"])
        if self._is_followed(type(kind).__module__):
            self._visit_class(type(kind))
        for base in kind.__mro__:
            is_followed = self._is_followed(base.__module__)
            if (base, "class") in self._seen or not (is_followed or is_layer_code(base.__module__)):
                continue
            self._seen[base, "class"] = base
            (mapping,) = gc.get_referents(vars(base))  # the dict behind the proxy
            self._add_names(
                name
                for name, x in mapping.items()
                if name.startswith("__") and callable(x) and not name.startswith("__glueball_")
            )
            if is_followed:
                self._watch_attributes(base.__name__, mapping, True, base)
            else:
                self._offer(base.__name__, mapping)

    def _visit_function(self, function: types.FunctionType) -> None:
        module = str(function.__globals__.get("__name__"))
        if is_layer_code(module):  # Glueball's own globals never change, but its helpers name attributes too
            code = named_by(function.__code__)
            self._add_names(code.names)
            self._pending += [
                (name, x) for name in code.globals if type(x := function.__globals__.get(name)) is type(function)
            ]
        elif self._is_followed(module):
            code = named_by(function.__code__)
            self._add_names(code.names)
            names_any_global = not code.globals.isdisjoint(["globals", "eval"])
            self._watch_globals(function.__globals__, [*function.__globals__] if names_any_global else code.globals)
            self._pending += [
                (f"a default of {function.__name__}", x) for x in (function.__defaults__, function.__kwdefaults__)
            ]
            self._pending += [(name, sys.modules.get(name)) for name in code.names]  # imported inside the function
            if vars(function):
                self._watch_attributes(function.__name__, vars(function), True)
            if not _COMPUTED_NAMES.isdisjoint(code.names):
                self._compute_names()
            if not _RUNS_THREADS.isdisjoint(code.names):
                self.obstacle = _THREADS
        elif is_ours(module) and "<locals>" not in function.__code__.co_qualname:
            return
        elif module == "functools":  # singledispatch
            self._pending.append((function.__name__, getattr(function, "registry", None)))
        # Another package's decorator, or grad_fn, holds the user's function in a cell.
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            watch_of_cell = Cell(cell, name)
            if self._is_followed(module):
                self._watches.append(watch_of_cell)
            if name == "__class__" and isinstance(watch_of_cell.before, type):  # for super(), which makes no instance
                self._visit_class(watch_of_cell.before)
            elif self._is_followed(module) or callable(watch_of_cell.before):
                self._pending.append((f"'{name}'", watch_of_cell.before))

    def _compute_names(self) -> None:
        if not self._computes_names:
            self._computes_names = True
            for watch in self._user_objects:
                self._name_all(watch)

    def _watch_globals(self, mapping: dict[str, Any], names: Iterable[str]) -> None:
        for name in names:
            if (id(mapping), name) not in self._seen and not name.startswith("__"):
                self._seen[id(mapping), name] = mapping
                self._watches.append(watch := Global(mapping, name))
                self._pending.append((f"'{name}'", watch.before))

    def _watch_attributes(
        self, label: str, mapping: dict[str, Any], is_users: bool, kind: type | None = None
    ) -> Attributes:
        self._watches.append(watch := Attributes(label, mapping, self._names, kind))
        self._offer(label, watch.before)
        if is_users:
            self._user_objects.append(watch)
            if self._computes_names:
                self._name_all(watch)
        return watch

    def _name_all(self, watch: Attributes) -> None:
        watch.names = _EveryName()
        self._pending += [(f"{watch.label}.{name}", x) for name, x in watch.before.items() if not name.startswith("__")]

    def _offer(self, label: str, mapping: dict[str, Any]) -> None:
        for name, value in mapping.items():
            (self._pending if name in self._names else self._unnamed[name]).append((f"{label}.{name}", value))

    def _add_names(self, names: Iterable[str]) -> None:
        new = set(names) - self._names - _NOT_CALLED_IN_USE
        self._names |= new
        for name in new:
            self._pending += self._unnamed.pop(name, ())
        for module in self._modules:
            self._watch_globals(vars(module), new & vars(module).keys())

    def _is_followed(self, module: str) -> bool:
        package = str(module).partition(".")[0]
        if package in ("glueball", "numpy") or origin_of(package) == "python":
            return False
        return package in self._packages or origin_of(package) == "user"


def _values_in_this_context(holder: "contextvars.ContextVar[Any] | threading.local") -> list[Any]:
    if isinstance(holder, threading.local):
        return items_of(vars(holder))
    try:
        return [holder.get()]
    except LookupError:
        return []


def _slots_of(kind: type) -> list[str]:
    return [name for name, member in vars(kind).items() if isinstance(member, types.MemberDescriptorType)]
