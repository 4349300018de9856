"""Pieces of Python's state, each remembered as it was so that it can say how it has changed."""

import collections
import operator
import weakref
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from types import CellType, FunctionType
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.graph.ir import descriptions
from glueball.graph.trace.base_guard import Change
from glueball.graph.trace.symbolic_sizes import original
from glueball.pyx.snapshot import Snapshot, dict_of

ABSENT: Any = object()
# Python adds these to a class when it is first copied or inspected.
_CACHED_ON_CLASSES = frozenset(["__slotnames__", "__annotations__", "__annotations_cache__", "__annotate_func__"])


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else type(value) in descriptions.CONSTANT_TYPES


def _change(what: str, old: Any, new: Any) -> Change | None:
    if old is new:
        return None
    is_plain = _is_plain(old) and _is_plain(new)
    return None if is_plain and descriptions.flatten(old)[1] == descriptions.flatten(new)[1] else Change(what, is_plain)


def _changed_names(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [name for name in {**before, **now} if before.get(name, ABSENT) is not now.get(name, ABSENT)]


def _put(mapping: dict[str, Any], name: str, value: Any) -> None:
    if value is ABSENT:
        del mapping[name]
    else:
        mapping[name] = value


class Watch:
    def change(self) -> Change | None:
        raise NotImplementedError

    def undo(self) -> None:
        """Put back what was there, where that is possible."""

    def rewrite(self, rewrite: Callable[[Any], Any]) -> None:
        """Replace each new value by `rewrite(value)`, where that is possible."""

    def forget_unnamed(self) -> None:
        """Let go of what no code can reach, now that all the names are known."""

    def add_to(self, snapshot: Snapshot) -> None:
        """Have the snapshot hold for as long as this is just as it is now."""
        snapshot.add_test(lambda: self.change() is None)


class Attributes(Watch):
    """An object's class, and those entries of its dict that are among `names`, which may still grow."""

    def __init__(self, label: str, owner: Any, names: Container[str], is_weak: bool) -> None:
        self.label, self.names, self.kind, self.before = label, names, type(owner), dict(dict_of(owner))
        self.owner = weakref.ref(owner) if is_weak else lambda: owner

    def accept(self, names: Iterable[str]) -> None:
        now = dict_of(self.owner())
        self.before.update((name, now[name]) for name in names if name in now)

    def forget_unnamed(self) -> None:
        self.before = {name: value for name, value in self.before.items() if name in self.names}

    def change(self) -> Change | None:
        if type(owner := self.owner()) is not self.kind:
            return Change(f"the class of {self.label}", False)
        now = dict(dict_of(owner))
        for name in filter(self.names.__contains__, _changed_names(self.before, now)):
            if change := _change(f"{self.label}.{name}", self.before.get(name, ABSENT), now.get(name, ABSENT)):
                return change
        return None

    def undo(self) -> None:
        now = dict_of(self.owner())
        for name in filter(self.names.__contains__, _changed_names(self.before, now)):
            _put(now, name, self.before.get(name, ABSENT))

    def rewrite(self, rewrite: Callable[[Any], Any]) -> None:
        now = dict_of(self.owner())
        now.update(
            {
                name: rewrite(now[name])
                for name in _changed_names(self.before, now)
                if name in now and name in self.names
            }
        )

    def add_to(self, snapshot: Snapshot) -> None:
        snapshot.add_object(self.owner(), self.names)


class Class(Watch):
    """A class's bases, its special methods and those of its attributes that are among `names`."""

    def __init__(self, kind: type, names: Container[str]) -> None:
        self.kind, self.names, self.bases, self.before = kind, names, kind.__bases__, dict(vars(kind))

    def _changed_names(self) -> list[str]:
        changed = _changed_names(self.before, dict(vars(self.kind)))
        return [x for x in changed if x in self.names or (x.startswith("__") and x not in _CACHED_ON_CLASSES)]

    def change(self) -> Change | None:
        label, now = self.kind.__name__, vars(self.kind)
        for name in self._changed_names():
            if change := _change(f"{label}.{name}", self.before.get(name, ABSENT), now.get(name, ABSENT)):
                return change
        return _change(f"the bases of {label}", self.bases, self.kind.__bases__)

    def undo(self) -> None:
        for name in self._changed_names():
            if name in self.before:
                setattr(self.kind, name, self.before[name])
            else:
                delattr(self.kind, name)

    def rewrite(self, rewrite: Callable[[Any], Any]) -> None:
        for name in vars(self.kind).keys() & self._changed_names():
            type.__setattr__(self.kind, name, rewrite(vars(self.kind)[name]))

    def add_to(self, snapshot: Snapshot) -> None:
        snapshot.add_class(self.kind)


class Code(Watch):
    """A function's code and defaults, which IPython's autoreload replaces."""

    def __init__(self, function: FunctionType) -> None:
        self.function, self.before = function, _parts_of(function)

    def change(self) -> Change | None:
        is_same = all(map(operator.is_, self.before, _parts_of(self.function)))
        return None if is_same else Change(f"the code of {self.function.__qualname__}", False)

    def add_to(self, snapshot: Snapshot) -> None:
        snapshot.add_function(self.function)


def _parts_of(function: FunctionType) -> tuple[Any, ...]:
    return function.__code__, function.__defaults__, function.__kwdefaults__


class Global(Watch):
    def __init__(self, mapping: dict[str, Any], name: str) -> None:
        self.mapping, self.name, self.before = mapping, name, original(mapping.get(name, ABSENT))

    def change(self) -> Change | None:
        return _change(f"the global '{self.name}'", self.before, original(self.mapping.get(self.name, ABSENT)))

    def undo(self) -> None:
        _put(self.mapping, self.name, self.before)

    def rewrite(self, rewrite: Callable[[Any], Any]) -> None:
        if self.name in self.mapping:
            self.mapping[self.name] = rewrite(self.mapping[self.name])

    def add_to(self, snapshot: Snapshot) -> None:
        snapshot.add_entry(self.mapping, self.name)


class Cell(Watch):
    def __init__(self, cell: CellType, name: str) -> None:
        self.cell, self.name = cell, name
        self.before = self._contents()

    def _contents(self) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:
            return ABSENT

    def change(self) -> Change | None:
        return _change(f"the closure variable '{self.name}'", self.before, self._contents())

    def undo(self) -> None:
        if self.before is ABSENT:
            del self.cell.cell_contents
        else:
            self.cell.cell_contents = self.before

    def rewrite(self, rewrite: Callable[[Any], Any]) -> None:
        if (contents := self._contents()) is not ABSENT:
            self.cell.cell_contents = rewrite(contents)

    def add_to(self, snapshot: Snapshot) -> None:
        snapshot.add_cell(self.cell)


class _Listed(Watch):
    """Something whose contents can be read as a list."""

    def __init__(self, label: str, container: Any) -> None:
        self.label, self.container = label, container
        self.before = self.read()

    def read(self) -> list[Any]:
        raise NotImplementedError

    def change(self) -> Change | None:
        now = self.read()
        if len(now) != len(self.before):
            return Change(self.label, False)
        return next(filter(None, (_change(self.label, *pair) for pair in zip(self.before, now, strict=True))), None)


class Items(_Listed):
    """The contents of an instance of the built-in container `base`, whatever methods its own class has."""

    def __init__(self, label: str, container: Any, base: Any) -> None:
        self.base = collections.OrderedDict if issubclass(type(container), collections.OrderedDict) else base
        super().__init__(label, container)

    def read(self) -> list[Any]:
        values = self.base.values(self.container) if issubclass(self.base, dict) else ()
        return [*self.base.__iter__(self.container), *values]

    def undo(self) -> None:
        descriptions.refill(self.container, self.before)

    def rewrite(self, rewrite: Callable[[Any], Any]) -> None:
        contents = self.read()
        if not all(map(operator.is_, contents, rewritten := list(map(rewrite, contents)))):
            descriptions.refill(self.container, rewritten)

    def add_to(self, snapshot: Snapshot) -> None:
        if self.base is list:
            snapshot.add_list(self.container)
        elif self.base is dict:
            snapshot.add_dict(self.container)
        else:
            super().add_to(snapshot)


class Slots(_Listed):
    def __init__(self, label: str, owner: Any, names: Sequence[str]) -> None:
        self.names = names
        super().__init__(label, owner)

    def read(self) -> list[Any]:
        return [getattr(self.container, name, ABSENT) for name in self.names]

    def undo(self) -> None:
        for name, old, new in zip(self.names, self.before, self.read(), strict=True):
            if old is not ABSENT:
                object.__setattr__(self.container, name, old)
            elif new is not ABSENT:
                object.__delattr__(self.container, name)

    def rewrite(self, rewrite: Callable[[Any], Any]) -> None:
        for name, value in zip(self.names, self.read(), strict=True):
            if value is not ABSENT:
                object.__setattr__(self.container, name, rewrite(value))


class Reading(Watch):
    """A value that `read` gives."""

    def __init__(self, label: str, read: Callable[[], Any]) -> None:
        self.label, self.read, self.before = label, read, read()

    def change(self) -> Change | None:
        return None if self.read() == self.before else Change(self.label, False)


class HostArray(Reading):
    """A graph holds NumPy's values as constants, and nothing counts the writes to them."""

    def __init__(self, label: str, array: NDArray[Any]) -> None:
        super().__init__(f"the values of {label}", lambda: (array.shape, array.dtype, array.tobytes()))
        self.array = array

    def undo(self) -> None:
        shape, dtype, contents = self.before
        self.array[...] = numpy.frombuffer(contents, dtype).reshape(shape)
