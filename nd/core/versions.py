"""Notices when a value that backward needs has been overwritten."""

import sys
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.nd.core.callsite import user_line
from glueball.pyx.array import ndarray
from glueball.pyx.state import current_state

# Bounds the memory that a buffer which is never written whole can come to hold.
_MOST_WRITES_MAPPED = 1 << 22


class _WriteMap:
    """Which write last reached each element, so that a loop may keep one row for backward and then fill the next."""

    def __init__(self, array: ndarray) -> None:
        self._start = array._storage.version
        self._earlier_write = array._storage.last_write
        self._itemsize = array.itemsize
        # Counted from 1; the pages of a large map are only claimed when they are written.
        self._numbers = numpy.zeros(array._storage.nbytes // array.itemsize, numpy.uint32)
        self._writes: list[str] = []

    def _window(self, array: ndarray) -> NDArray[Any]:
        strides = [stride * self._numbers.itemsize for stride in array._strides]
        offset = array._offset * self._numbers.itemsize
        return numpy.ndarray(array.shape, self._numbers.dtype, self._numbers, offset, strides)

    def can_note(self, target: ndarray) -> bool:
        return target.itemsize == self._itemsize and len(self._writes) < _MOST_WRITES_MAPPED

    def note(self, target: ndarray, write: str) -> None:
        self._writes.append(write)
        self._window(target)[...] = len(self._writes)

    def write_since(self, array: ndarray, version: int) -> str | None:
        if version < self._start or array.itemsize != self._itemsize:
            return self._earlier_write or self._writes[-1]
        latest = int(self._window(array).max(initial=0))
        return self._writes[latest - 1] if self._start + latest > version else None


class Saved(NamedTuple):
    array: ndarray
    version: int

    def check(self, role: str) -> ndarray:
        storage = self.array._storage
        if storage.version != self.version:
            known: _WriteMap | None = storage.write_map
            write = storage.last_write if known is None else known.write_since(self.array, self.version)
            if known is None or write is not None:
                raise RuntimeError(
                    f"backward needs {role} ({self.array.dtype}, shape {self.array.shape}), but it was overwritten by "
                    f"{write} after it was recorded; write to a copy, or call backward first"
                )
        return self.array


def save(array: ndarray) -> Saved:
    """Keeps an alias: the array itself may come to point at the node, which would make a cycle."""
    alias, storage = array._alias(), array._storage
    tracer = current_state().tracer
    if tracer is not None:
        tracer.alias(alias, array)
    storage.saved = True
    if array._is_part:
        storage.saved_in_part = True
    return Saved(alias, storage.version)


def announce_write(target: ndarray, what: str) -> None:
    """Call before the contents of an array change."""
    storage = target._storage
    if storage.copies_on_write:
        references, storage.copies_on_write = storage.copies_on_write, None
        for reference in references:
            if (copy_on_write := reference()) is not None:
                copy_on_write.take_copy()
    if storage.saved_in_part:
        _map_write(target, what)
    if storage.saved:
        storage.last_write, storage.saved = f"{what} at {user_line()}", False
    storage.version += 1
    storage.packed = None


def _map_write(target: ndarray, what: str) -> None:
    storage = target._storage
    known: _WriteMap | None = storage.write_map
    if target._is_part and (known is None or known.can_note(target)):
        storage.write_map = known = known or _WriteMap(target)
        known.note(target, sys.intern(f"{what} at {user_line()}"))
    else:
        storage.write_map, storage.saved_in_part, storage.saved = None, False, True
