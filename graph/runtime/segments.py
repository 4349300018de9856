"""Turns traces into plans, and runs as plans the functions that do nothing but repeat recorded steps."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from glueball.graph.inspect import display
from glueball.graph.ir import descriptions
from glueball.graph.ir.graph import Fused, Graph, Node
from glueball.graph.runtime.checking import checked_call
from glueball.graph.runtime.executable import Boundary, Executable, collector_paused
from glueball.graph.runtime.options import Options
from glueball.graph.trace.base import UnprovedError, UnrepeatableError
from glueball.graph.trace.tracer import GraphTracer
from glueball.nd.files import replacing
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import layout_key
from glueball.pyx.state import current_state

_PLANS_KEPT = 16  # of one segment, whose inputs can differ only in their strides and roles on the tape
_file_numbers = itertools.count(1)


class Planner(NamedTuple):
    """`name` is the function's in messages, and `writer` says who wrote to an array in errors."""

    name: str
    writer: str
    options: Options

    def executable(
        self, tracer: GraphTracer, description: Hashable, results: Sequence[ndarray], boundary: Boundary | None = None
    ) -> Executable | None:
        """None if the tracer had to give up instead, which gives the results their values."""
        end_of_forward, saver = tracer.mark(), self._save_graph if self.options.save_graphs else None
        try:
            if not tracer.admit(results):
                return None
            with collector_paused():
                return Executable(tracer, description, results, self.writer, self.options.exact, saver, boundary)
        except UnrepeatableError as error:
            tracer.forget_since(end_of_forward)
            if isinstance(error, UnprovedError):
                tracer.leave_to_retracing(str(error))
            else:
                tracer.fall_back(str(error), with_line=False)
            return None

    def checked(self, executable: Any, arrays: Sequence[ndarray], imperative: Callable[[], Any], keys: Any = ()) -> Any:
        drawn = [tuple(key.tolist()) for key in keys]
        return checked_call(self.name, executable, arrays, imperative, drawn, self.options.exact)

    def _save_graph(self, direction: str) -> Callable[[str, Graph, Sequence[Node | Fused]], None]:
        folder, stem, passes = self.options.save_graphs, f"{self.name}-{next(_file_numbers)}", itertools.count()
        assert folder is not None

        def save(stage: str, graph: Graph, steps: Sequence[Node | Fused]) -> None:
            names = {value: f"x{position}" for position, value in enumerate(graph.inputs)}
            text = display.Graph(self.name, graph, steps, names, is_fused=stage == "fusion")
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(folder / f"{stem}-{direction}-{next(passes)}-{stage}.txt") as file:
                file.write(f"{text}\n".encode())

        return save


class Segment:
    """A function from arrays to a list of them that depends on nothing else, and so needs no guard.

    Where it cannot be a graph, say because it writes into one of two inputs that overlap, its steps run one by one.
    """

    def __init__(
        self, planner: Planner, function: Callable[..., list[ndarray]], boundary: Boundary | None = None
    ) -> None:
        self._planner, self._function, self._boundary = planner, function, boundary or Boundary()
        self._executables: dict[tuple[bytes, bool], Executable | None] = {}

    def __call__(self, *arrays: ndarray) -> Any:
        state = current_state()
        if state.tracer is not None or (state.inspector is not None and not state.inspector.runs_graphs):
            return self.imperatively(*arrays)
        key = layout_key(arrays, True), state.recording
        executable = self._executables.get(key)
        if executable is None:
            return self.imperatively(*arrays) if key in self._executables else self._first_call(key, arrays)
        if executable.may_write and executable.writes_reach_further(arrays):
            return self.imperatively(*arrays)
        if self._planner.options.check:
            return self._planner.checked(executable, arrays, lambda: self._function(*arrays))
        return executable.run(arrays)

    def imperatively(self, *arrays: ndarray) -> list[ndarray]:
        return self._function(*self._as_recorded(arrays))

    def _as_recorded(self, arrays: Sequence[ndarray]) -> list[ndarray]:
        loose = self._boundary.loose_inputs
        return [x.copy() if position in loose and not x._contiguous else x for position, x in enumerate(arrays)]

    def _first_call(self, key: tuple[bytes, bool], arrays: tuple[ndarray, ...]) -> Any:
        recorded = self._as_recorded(arrays)
        tracer = GraphTracer(recorded)
        results = tracer.run(self._function, (tuple(recorded), {}))
        distinct, description = descriptions.flatten(results)
        boundary = self._boundary._replace(layouts=arrays)
        executable = self._planner.executable(tracer, description, distinct, boundary) if tracer.active else None
        tracer.active = False
        if len(self._executables) >= _PLANS_KEPT:
            self._executables.clear()
        self._executables[key] = executable
        if executable is None:
            return tracer.handover.restored(results)
        keys = [random_key.array for random_key in tracer.keys]
        if self._planner.options.check:
            return self._planner.checked(executable, arrays, lambda: self._function(*arrays), keys)
        return executable.run(arrays, keys)
