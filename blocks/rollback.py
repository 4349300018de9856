"""Takes back what forward passes wrote into parameters, such as running statistics, when their step is skipped.

A watched array is copied on write, so a parameter that no forward pass writes costs no memory.
"""

import weakref
from collections.abc import Iterable
from typing import Any, Protocol

from glueball.blocks.replicas import block_arguments
from glueball.graph.trace.graph_breaks import repeats_forward
from glueball.nd.core.conversion import COPY
from glueball.nd.core.modes import is_training, pause
from glueball.nd.core.writes import store
from glueball.pyx.array import ndarray

# By id, the blocks whose parameters have been listed. A trainer may have been given only some of a model's.
models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
# Those of all trainers. What was written before an update has been accepted, whichever trainer made that.
updates = 0


class _Parameter(Protocol):
    __glueball_copies__: tuple[ndarray, ...]


class _Watch:
    """`before` has the array's values from before the forward passes that followed update number `since`."""

    def __init__(self, array: ndarray) -> None:
        self.array, self.since = array, updates
        self.before: ndarray | None = None
        self._await_write()

    def _await_write(self) -> None:
        storage = self.array._storage
        storage.copies_on_write = [*(storage.copies_on_write or ()), weakref.ref(self)]

    def take_copy(self) -> None:
        """Called before each write."""
        if not (is_training() or block_arguments.get() or repeats_forward.get()):
            self.before = None  # values that are loaded or set must stay
        elif self.before is None or self.since < updates:
            (self.before,) = COPY.execute(self.array)
            self.since = updates
        self._await_write()


_watches: weakref.WeakKeyDictionary[_Parameter, list[_Watch]] = weakref.WeakKeyDictionary()


def follow(parameter: _Parameter) -> None:
    """Call when a parameter has got new arrays."""
    if parameter in _watches:
        _watches[parameter] = list(map(_Watch, parameter.__glueball_copies__))


class Rollback:
    """Undoes the writes into these parameters that have come since one trainer's last update."""

    def __init__(self, parameters: Iterable[_Parameter]) -> None:
        self._parameters, self._start = set(parameters), updates
        for parameter in self._parameters:
            _watches[parameter] = list(map(_Watch, parameter.__glueball_copies__))

    def __reduce__(self) -> tuple[type, tuple[set[_Parameter]]]:
        return Rollback, (self._parameters,)  # so that a copy watches its own arrays

    def accept(self) -> None:
        """Call before the trainer's update."""
        self._start = updates + 1

    def undo(self) -> None:
        with pause():
            for watch in (x for parameter in self._parameters for x in _watches.get(parameter, ())):
                if watch.before is not None and watch.since >= self._start:
                    store(watch.array, watch.before, "a skipped step")
