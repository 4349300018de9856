"""Turns traces into plans, and runs as plans the functions that do nothing but repeat recorded steps."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from glueball.graph.guards.guard import Guard
from glueball.graph.ir import descriptions
from glueball.graph.runtime.checking import checked_call
from glueball.graph.runtime.executable import NO_BOUNDARY, Boundary, Executable
from glueball.graph.runtime.history import Record
from glueball.graph.runtime.options import Planner
from glueball.graph.runtime.store import Entry, Key, Request, Store, Trace
from glueball.graph.runtime.tape_node import collector_paused
from glueball.graph.trace.base import StepFunction, UnprovedError, UnrepeatableError
from glueball.graph.trace.cache_lengths import GROWS, has_room
from glueball.graph.trace.symbolic_sizes import kind_of, using, values_of
from glueball.graph.trace.tracer import GraphTracer
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import layout_key
from glueball.pyx.state import current_state


def executable_of(
    planner: Planner, tracer: GraphTracer, description: Hashable, results: Sequence[ndarray], boundary: Boundary
) -> Executable | None:
    """None if the tracer had to fall back instead, which gives the results their values."""
    end_of_forward = tracer.mark()
    try:
        if not tracer.admit(results):
            return None
        with collector_paused(), using(tracer.symbols):
            return Executable(planner, tracer, description, results, boundary)
    except UnrepeatableError as error:
        tracer.forget_since(end_of_forward)
        if isinstance(error, UnprovedError):
            tracer.leave_to_retracing(str(error))
        else:
            tracer.fall_back(str(error), with_line=False)
        return None


def first_run(
    executable: Executable, tracer: GraphTracer, arguments: Sequence[ndarray], imperative: Callable[[], Any]
) -> Any:
    """With the random keys that the trace has drawn."""
    keys = [key.array for key in tracer.keys]
    if executable.planner.options.check:
        return checked_call(executable.planner, executable, arguments, imperative, keys)
    return executable.run((*arguments, *executable.captured), keys)


class Segment:
    """A function from arrays to a list of them that depends on nothing else, and so needs no guard.

    Its inputs' sizes are symbols, but for those of frozen weights. Where it cannot be a graph, say because it writes
    into one of two inputs that overlap, its steps run one by one.
    """

    def __init__(self, planner: Planner, function: StepFunction, boundary: Boundary = NO_BOUNDARY) -> None:
        self._planner, self._function, self._boundary = planner, function, boundary
        self._store, self._guard = Store(), Guard()
        self._entries = self._store.entries
        self._guard.finish()

    def __call__(self, *arrays: ndarray) -> Any:
        state = current_state()
        if state.tracer is not None or (state.inspector is not None and not state.inspector.runs_graphs):
            return self.imperatively(*arrays)
        key = None, layout_key(arrays, True), state.recording, False, None
        if entries := self._entries.get(key):
            entry: Entry | None = entries[0]
        else:
            recorded = self._as_recorded(arrays)
            if (entry := self._store.resize(request := self._request(key, arrays, recorded))) is None:
                return self._first_call(request, recorded)
        executable = entry and entry.executable
        if not isinstance(executable, Executable) or (executable.may_write and executable.writes_reach_further(arrays)):
            return self.imperatively(*arrays)
        if entry and entry.rooms and not has_room(entry.rooms, arrays):
            return self.imperatively(*arrays)
        if self._planner.options.check:
            return checked_call(self._planner, executable, arrays, lambda: self._function(*arrays))
        return executable.run(arrays)

    def imperatively(self, *arrays: ndarray) -> list[ndarray]:
        results: list[ndarray] = self._function(*self._as_recorded(arrays))
        return results

    def _as_recorded(self, arrays: Sequence[ndarray]) -> list[ndarray]:
        loose = self._boundary.loose_inputs
        return [x.copy() if position in loose and not x._contiguous else x for position, x in enumerate(arrays)]

    def _request(self, key: Key, arrays: tuple[ndarray, ...], recorded: Sequence[ndarray]) -> Request:
        frozen = self._boundary.frozen_inputs
        symbolic = [x for position, x in enumerate(recorded) if position not in frozen]
        kind = layout_key(tuple(arrays[position] for position in frozen), True), tuple(map(kind_of, symbolic)), key[2]
        return Request(key, kind, values_of(symbolic), arrays)

    def _first_call(self, request: Request, recorded: Sequence[ndarray]) -> Any:
        tracer = GraphTracer(recorded, is_symbolic=True, concrete=self._boundary.frozen_inputs)
        results = tracer.run(self._function, (tuple(recorded), {}))
        if tracer.active and tracer.cache_lengths.has_grown:
            tracer.fall_back(GROWS)
            return tracer.given.restored(results)
        distinct, description = descriptions.flatten(results)
        made = executable_of(self._planner, tracer, description, distinct, self._boundary) if tracer.active else None
        tracer.active = False
        conditions = tracer.symbols.conditions if made else tracer.conditions_before_fixing
        trace = Trace(self._guard, conditions, made, Record("", None), tracer.cache_lengths.rooms)
        self._store.add(trace, request.kind)
        executable, arrays = self._store.enter(request, trace).executable, request.arrays
        if not isinstance(executable, Executable):
            return tracer.given.restored(results)
        return first_run(executable, tracer, arrays, lambda: self._function(*arrays))
