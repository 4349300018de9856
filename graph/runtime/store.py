"""Where a function's traces are kept, and the plans that have been made from them for particular sizes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from glueball.graph.guards.guard import Guard
from glueball.graph.runtime.backoff import GRAPHS_KEPT
from glueball.graph.runtime.executable import Executable
from glueball.graph.runtime.history import Miss, Record
from glueball.graph.trace.cache_lengths import Room
from glueball.graph.trace.graph_breaks import SegmentedExecutable
from glueball.graph.trace.symbolic_sizes import kind_of, values_of
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import layout_key
from glueball.pyx.formulas import Condition
from glueball.pyx.sizes import Valuation

# Of graphs for the same arrays, such as one for each value of a flag. What varies more than that is retraced.
VARIANTS_KEPT = 8
# Plans are quickly made again, and have the same bits then.
PLANS_KEPT = 256
_MOST_CONSTANT_BYTES = 64 << 20

# The arguments' description and layouts, recording, training and the default device.
Key: TypeAlias = tuple[Hashable, bytes, bool, bool, Hashable]


@dataclass(slots=True, eq=False)
class Trace:
    """It serves the calls of its kind for which its guard and its conditions hold."""

    guard: Guard
    conditions: Sequence[Condition]
    executable: Executable | SegmentedExecutable | None  # None if the function has to run imperatively
    record: Record
    rooms: Sequence[Room] = ()
    written: Sequence[int] = ()  # see `GraphTracer.written_arguments`

    def broken_condition(self, values: Sequence[int]) -> Condition | None:
        return next((condition for condition in self.conditions if not condition.holds(values)), None)


class Request(NamedTuple):
    """A call that has no plan yet."""

    key: Key
    kind: Hashable  # all that a trace cannot vary
    values: Sequence[int]  # of the symbols
    arrays: tuple[ndarray, ...]

    @classmethod
    def of(cls, key: Key, arrays: tuple[ndarray, ...]) -> "Request":
        return cls(key, (key[0], tuple(map(kind_of, arrays)), *key[2:]), values_of(arrays), arrays)


class Entry(NamedTuple):
    """A trace, with its executable for particular layouts."""

    guard: Guard
    executable: Executable | SegmentedExecutable | None
    record: Record
    rooms: Sequence[Room]
    written: Sequence[int]
    constant_bytes: int = 0


class Store:
    """It may be read by several threads, and written by them at the cost of a lost entry."""

    def __init__(self) -> None:
        self.entries: dict[Key, list[Entry]] = {}
        self._traces: dict[Trace, Hashable] = {}  # with their kinds, the oldest first

    @property
    def has_traces(self) -> bool:
        return bool(self._traces)

    def _alike(self, kind: Hashable) -> list[Trace]:
        """The newest first."""
        return [trace for trace, own in reversed(self._traces.copy().items()) if own == kind]

    def resize(self, request: Request, owner: object = None) -> Entry | None:
        """Adds an entry for this call, if there is a trace that serves it."""
        for trace in self._alike(request.kind):
            if trace.broken_condition(request.values) is None and trace.guard.holds(owner, request.arrays):
                executable = trace.executable
                if executable is None or layout_key(executable.captured, True) == executable.captured_key:
                    return self.enter(request, trace)
        return None

    def add(self, trace: Trace, kind: Hashable) -> None:
        self._traces[trace] = kind
        for oldest in list(self._traces)[:-GRAPHS_KEPT]:
            self._drop(oldest)

    def enter(self, request: Request, trace: Trace) -> Entry:
        key, rooms = request.key, Valuation(request.values)(trace.rooms)
        entry = Entry(trace.guard, trace.executable, trace.record, rooms, trace.written)
        if isinstance(trace.executable, Executable):
            executable = trace.executable.at(request.arrays, request.values)
            entry = entry._replace(executable=executable, constant_bytes=executable.plan.constant_bytes)
        trace.record.plans += 1
        self.entries[key] = [entry, *self.entries.pop(key, ())[: VARIANTS_KEPT - 1]]
        kept = list(self.entries.items())
        surplus = sum(x.constant_bytes for _, entries in kept for x in entries) - _MOST_CONSTANT_BYTES
        for position, (oldest, entries) in enumerate(kept[:-1]):
            if surplus <= 0 and len(kept) - position <= PLANS_KEPT:
                break
            surplus -= sum(x.constant_bytes for x in entries)
            self.entries.pop(oldest, None)
        return entry

    def drop_stale(self, request: Request) -> Miss | None:
        """Keeps the traces of this kind that may hold again, and says why the newest does not now."""
        traces, values = self._alike(request.kind), request.values
        changes = {trace: trace.guard.change() for trace in traces}
        fitting = [trace for trace in traces if trace.broken_condition(values) is None]
        for trace, change in changes.items():
            if not (change.is_plain if change else trace not in fitting):
                self._drop(trace)
        if fitting:
            change = changes[fitting[0]]
            return Miss(change.what if change else "whether a parameter or captured array is on the tape")
        if traces and traces[0].record.names and (condition := traces[0].broken_condition(values)):
            return traces[0].record.miss_of(condition, values)
        return None

    def drop_all(self, request: Request) -> None:
        for trace in self._alike(request.kind):
            self._drop(trace)

    def _drop(self, trace: Trace) -> None:
        self._traces.pop(trace, None)
        trace.record.is_cached = False
        for key, entries in list(self.entries.items()):
            if not (others := [entry for entry in entries if entry.record is not trace.record]):
                self.entries.pop(key, None)
            elif len(others) < len(entries):
                self.entries[key] = others
