"""Calls a function through cached graphs: without running it if it is proved, and otherwise by tracing it again."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from glueball.backends.device import _entered as entered_devices
from glueball.graph.guards.guard import Guard
from glueball.graph.ir import descriptions
from glueball.graph.runtime.backoff import GRAPHS_KEPT, Backoff, RareCalls
from glueball.graph.runtime.checking import checked_call
from glueball.graph.runtime.executable import NO_BOUNDARY, Executable
from glueball.graph.runtime.history import History, Miss, Record, Signature
from glueball.graph.runtime.options import HybridizeError, Options, Planner, warn_caller
from glueball.graph.runtime.retracing import Retraced, Retracer
from glueball.graph.runtime.segments import Segment, executable_of, first_run
from glueball.graph.trace.graph_breaks import SegmentedExecutable, SegmentedFunction, captured_by
from glueball.graph.trace.tracer import OVERLAP, GraphTracer
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import layout_key
from glueball.pyx.state import current_state

# Of graphs for the same arrays, such as one for each value of a flag. What varies more than that is retraced.
VARIANTS_KEPT = 8

# The arguments' description and layouts, recording, training and the default device.
_Key: TypeAlias = tuple[Hashable, bytes, bool, bool, Hashable]


class _Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    arrays: tuple[ndarray, ...]
    key: _Key
    opaque: str = ""  # the class of an argument that a key cannot stand for

    @property
    def owner(self) -> object:
        return getattr(self.function, "__self__", None)

    def guard(self) -> Guard:
        return Guard.of_call(self.function, self.owner, self.key[0], self.arrays)

    def imperatively(self) -> Any:
        return self.function(*self.args, **self.kwargs)


@dataclass(slots=True, eq=False)
class _Entry:
    guard: Guard
    executable: Executable | SegmentedExecutable | None  # None if the function has to run imperatively
    record: Record


@dataclass(slots=True, eq=False)
class _Retracing:
    """Why calls are retraced, if they are. Now and then a guard watches, to see whether that has ended."""

    reason: str = ""
    cuts: bool = False  # see `Retracer`
    is_final: bool = False  # whether the reason is one that never ends
    has_ended: bool = False
    backoff: Backoff = field(default_factory=Backoff)
    guard: Guard | None = None
    description: Hashable = None
    unchanged_calls: int = 0

    def ends_with(self, call: _Call) -> bool:
        if self.guard is None:
            if not self.is_final and self.backoff.is_due():
                self.start_watching(call.guard(), call)
            return False
        if call.key[0] != self.description or not self.guard.holds(call.owner, call.arrays):
            self.guard = None
            self.backoff.fail()
            return False
        self.unchanged_calls += 1
        return self.unchanged_calls >= self.backoff.interval

    def start_watching(self, guard: Guard, call: _Call) -> None:
        guard.finish()
        self.cuts = guard.obstacle is not None
        self.guard = None if self.cuts else guard
        self.description, self.unchanged_calls = call.key[0], 0
        if self.cuts:
            self.backoff.fail()


class GraphCache:
    """The graphs of one function, by its arguments' nesting, shapes, dtypes and layouts, and by the modes.

    `name` is for warnings, and `writer` says who wrote to an array in errors. Caches that share `warned` warn of each
    thing once between them. The function is passed on each call so that the cache does not keep its owner in a cycle.
    """

    def __init__(
        self, name: str, writer: str, options: Options | None = None, warned: set[Hashable] | None = None
    ) -> None:
        self.name, self.options = name, options or Options()
        self.entries: dict[_Key, list[_Entry]] = {}
        self.latest: _Key | None = None  # of the calls that were traced, and that it stands for
        self.history = History()
        self._planner, self._warned = Planner(name, writer, self.options), set() if warned is None else warned
        self._variants: Counter[Hashable] = Counter()
        self._retracings: dict[Hashable, _Retracing] = {}
        self._retraced_records: dict[Hashable, Record] = {}
        self._rare = RareCalls()
        self._has_fallen_back = False

    @functools.cached_property
    def retraced(self) -> Retraced:
        return Retraced(self._planner)

    def __reduce__(self) -> tuple[type, tuple[str, str, Options]]:
        return GraphCache, tuple(self._planner)  # type: ignore[return-value]

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        state = current_state()
        if state.tracer is not None or (state.inspector is not None and not state.inspector.runs_graphs):
            return function(*args, **kwargs)  # under a tracer, it becomes part of the caller's graph
        # Every Python call from here to the plan counts against a small block, so each check is written out.
        opaque = ""
        try:
            found, description = pytree.flatten((args, kwargs), descriptions.describe_leaf)
        except descriptions.OpaqueValueError as error:
            opaque, (found, description) = str(error), pytree.flatten((args, kwargs), descriptions.describe_by_class)
        arrays, owner = tuple(found), getattr(function, "__self__", None)
        key = (description, layout_key(arrays, True), state.recording, state.training, entered_devices.get()[-1])
        for entry in self.entries.get(key, ()):
            if entry.guard.snapshot.holds(owner, arrays) or entry.guard.holds(owner, arrays):
                executable = entry.executable
                if executable is None:
                    entry.record.calls += 1
                    self._fall_back(entry.record.reason)
                    return function(*args, **kwargs)
                if executable.captured and layout_key(executable.captured, True) != executable.captured_key:
                    continue
                if executable.may_write and executable.writes_reach_further(arrays):
                    self.history.untraced[reason := f"{OVERLAP}, or that hides a part of the tape"] += 1
                    self._fall_back(reason)
                    return function(*args, **kwargs)
                entry.record.calls += 1
                if self.options.check:
                    return checked_call(self._planner, executable, arrays, functools.partial(function, *args, **kwargs))
                return executable.run(arrays + executable.captured)
        return self._without_graph(_Call(function, args, kwargs, arrays, key, opaque))

    def _without_graph(self, call: _Call) -> Any:
        kind = *call.key[2:4], bool(call.opaque)
        retracing = self._retracings.get(kind) or self._retracings.setdefault(kind, _Retracing())
        if retracing.reason:
            if not retracing.ends_with(call):
                return self._retrace(call, retracing)
            retracing.reason, retracing.guard, retracing.has_ended = "", None, True
            self._variants[call.key[1:]] = VARIANTS_KEPT - 1
        varies = self._variants[call.key[1:]] >= VARIANTS_KEPT
        if not (varies or self._is_worth_tracing(call.key)):
            self.history.untraced["it was traced too often, and this kind of call is still rare"] += 1
            return call.imperatively()
        guard = call.guard()
        if guard.obstacle or call.opaque:
            retracing.reason = guard.obstacle or f"one argument is a {call.opaque}"
            retracing.is_final = bool(call.opaque)
        elif varies:
            retracing.reason = f"{(self._drop_stale(call.key) or Miss('a Python argument')).subject} keeps changing"
            self._set(call.key, [])
            retracing.backoff.fail()
        elif guard.may_store and not retracing.has_ended:
            retracing.reason = "it may store state"
        else:
            return self._first_call(call, guard, retracing)
        retracing.start_watching(guard, call)
        if call.opaque:
            retracing.guard = None
        return self._retrace(call, retracing)

    def _is_worth_tracing(self, key: _Key) -> bool:
        is_early = self.history.traces <= GRAPHS_KEPT or self.options.strict
        return is_early or self._rare.is_worth_tracing(key, trains=key[2] or key[3])

    def _retrace(self, call: _Call, retracing: _Retracing) -> Any:
        if (record := self._retraced_records.get(call.key[1:])) is None:
            signature = Signature.of(call.key[0], call.arrays)
            record = self._retraced_records[call.key[1:]] = self.history.add(signature, None)
            record.calls = 0
            for oldest in list(self._retraced_records)[:-GRAPHS_KEPT]:
                self._retraced_records.pop(oldest, None)
            self._warn_of_churn()
        if not call.opaque:
            self.latest = call.key
        record.calls, record.unproved = record.calls + 1, retracing.reason
        tracer = Retracer(self.retraced, call.owner, retracing.cuts)
        result = tracer.run(call.function, call.args, call.kwargs)
        record.reason = tracer.reason
        if tracer.reason:
            self._fall_back(tracer.reason)
        return result

    def _first_call(self, call: _Call, guard: Guard, retracing: _Retracing) -> Any:
        signature, miss = Signature.of(call.key[0], call.arrays), self._drop_stale(call.key)
        segment = functools.partial(Segment, self._planner._replace(options=self.options._replace(check=False)))
        tracer = GraphTracer(call.arrays, guard, segment)
        result = tracer.run(call.function, (call.args, call.kwargs))
        executable = self._finish(tracer, result) if tracer.active else None
        tracer.active, self.latest = False, call.key
        if tracer.unproved:  # the trace has run everything
            retracing.reason = tracer.unproved
            retracing.cuts, retracing.is_final = guard.obstacle is not None, not tracer.stores
            retracing.backoff.fail()
            return tracer.given.restored(result)
        record = self.history.add(signature, miss)
        record.reason, record.has_graph_breaks = tracer.reason, isinstance(executable, SegmentedExecutable)
        self._keep(call.key, _Entry(guard, executable, record))
        if executable is None:
            self._fall_back(tracer.reason)
        else:
            self._warn_of_churn()
        if not isinstance(executable, Executable):
            return tracer.given.restored(result)
        return first_run(executable, tracer, call.arrays, call.imperatively)

    def _finish(self, tracer: GraphTracer, result: Any) -> Executable | SegmentedExecutable | None:
        try:
            results, description = descriptions.flatten(result)
        except descriptions.OpaqueValueError as error:
            tracer.leave_to_retracing(f"it returns a {error}")
            return None
        if not tracer.intercepts:
            return executable_of(self._planner, tracer, description, results, NO_BOUNDARY)
        arguments = [argument.array for argument in tracer.arguments]
        captured = captured_by(tracer.steps, arguments, results)
        function = SegmentedFunction(tracer.steps, [*arguments, *captured], description, results, tracer.compiler)
        return SegmentedExecutable(function, captured)

    def _drop_stale(self, key: _Key) -> Miss | None:
        """Keeps the entries for these arguments that may hold again, and says why the newest does not now."""
        entries = self.entries.get(key, [])
        changes = [entry.guard.change() for entry in entries]
        self._set(key, [x for x, change in zip(entries, changes, strict=True) if change and change.is_plain])
        if not entries:
            return None
        return Miss(changes[0].what if changes[0] else "whether a parameter or captured array is on the tape")

    def _keep(self, key: _Key, entry: _Entry) -> None:
        self._set(key, [entry, *self.entries.get(key, ())[: VARIANTS_KEPT - 1]])
        self._variants[key[1:]] += 1
        for oldest in list(self.entries)[:-GRAPHS_KEPT]:
            self._set(oldest, [])
            self._variants.pop(oldest[1:], None)

    def _set(self, key: _Key, entries: list[_Entry]) -> None:
        for old in self.entries.pop(key, ()):
            old.record.is_cached = old in entries
        if entries:
            self.entries[key] = entries

    def _warn_of_churn(self) -> None:
        if self.history.traces > GRAPHS_KEPT and not self.was_warned((id(self), "churn")):
            miss = self.history.commonest_miss()
            warn_caller(
                f"{self.name} has been traced more than {GRAPHS_KEPT} times, because {miss.subject} keeps changing"
                f"{miss.detail and ', last' + miss.detail}{miss.remedy and '; ' + miss.remedy}"
            )

    def _fall_back(self, reason: str) -> None:
        if self.options.strict:
            raise HybridizeError(f"{self.name} cannot run as a graph, as strict=True demands, because {reason}")
        if not self._has_fallen_back:
            self._has_fallen_back = True
            if not self.was_warned(reason):
                warn_caller(f"{self.name} runs imperatively although it is hybridized, because {reason}")

    def was_warned(self, subject: Hashable) -> bool:
        if subject in self._warned:
            return True
        self._warned.add(subject)
        return False
