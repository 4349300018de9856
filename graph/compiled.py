"""Calls a function through cached graphs, or imperatively where a graph would change what it means."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from glueball.graph import display, trees
from glueball.graph.checking import checked_call
from glueball.graph.executable import Executable, collector_paused
from glueball.graph.graph import Fused, Graph, Node
from glueball.graph.guards import Guard
from glueball.graph.history import History, Miss, Record, Signature
from glueball.graph.notes import UnrepeatableError
from glueball.graph.options import HybridizeError, Options, warn_caller
from glueball.graph.script import Script, ScriptedCall, captured_by
from glueball.graph.tracer import OVERLAP, Tracer
from glueball.nd.device import _entered as entered_devices
from glueball.nd.files import replacing
from glueball.pyx import nesting
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import layout_key
from glueball.pyx.state import current_state

GRAPHS_KEPT = 64
# For the same arguments, such as one for each value of a flag.
VARIANTS_KEPT = 4
# A function that fills a cache on its first call has a graph on its second; one that always stores state never does.
ATTEMPTS = 3
# Tracing costs more than running imperatively, so where something keeps changing it waits for this many like calls.
PATIENCE = 8

_Key: TypeAlias = tuple[Hashable, bytes, bool, bool, Hashable]
_file_numbers = itertools.count(1)


@dataclass(slots=True, eq=False)
class _Entry:
    guard: Guard
    executable: Executable | ScriptedCall | None  # None if the function has to run imperatively
    record: Record


class GraphCache:
    """The graphs of one function, by its arguments' nesting, shapes, dtypes and layouts, and by the modes.

    `name` is for warnings, and `writer` says who wrote to an array in errors. Caches that share `warned` warn of each
    thing once between them, and with None they never warn. The function is passed on each call so that the cache does
    not keep its owner in a cycle.
    """

    def __init__(self, name: str, writer: str, options: Options | None = None, warned: Any = ...) -> None:
        self.name, self._writer, self.options = name, writer, options or Options()
        self._warned: set[Hashable] | None = set() if warned is ... else warned
        self.entries: dict[_Key, list[_Entry]] = {}
        self.history = History()
        self._failures: Counter[_Key] = Counter()
        self._waiting: Counter[_Key] = Counter()
        self._has_fallen_back = False

    def __reduce__(self) -> tuple[type, tuple[str, str, Options]]:
        return GraphCache, (self.name, self._writer, self.options)

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        state = current_state()
        if state.tracer is not None or (state.inspector is not None and not state.inspector.runs_graphs):
            return function(*args, **kwargs)  # under a tracer, it becomes part of the caller's graph
        try:
            found, description = nesting.flatten((args, kwargs), trees.describe_leaf)
        except trees.OpaqueValueError as error:
            return self._untraced(
                f"one argument is a {error}, not an array, a number or a string", function, args, kwargs
            )
        # Every Python call from here to the plan counts against a small block, so each check is written out.
        arrays = tuple(found)
        key = (description, layout_key(arrays, True), state.recording, state.training, entered_devices.get()[-1])
        for entry in self.entries.get(key, ()):
            executable = entry.executable
            if executable is None:
                if self._waits_to_try_again(key, entry) or entry.guard.holds():
                    entry.record.calls += 1
                    self._fall_back(entry.record.reason)
                    return function(*args, **kwargs)
            elif (entry.guard.snapshot.holds() or entry.guard.holds()) and (
                not executable.captured or layout_key(executable.captured, True) == executable.captured_key
            ):
                if executable.may_write and executable.writes_reach_further(arrays):
                    return self._untraced(f"{OVERLAP}, or that hides a part of the tape", function, args, kwargs)
                entry.record.calls += 1
                if self.options.check:
                    imperative = functools.partial(function, *args, **kwargs)
                    return checked_call(self.name, executable, arrays, imperative, [], self.options.exact)
                return executable.run(arrays + executable.captured)
        if self._is_worth_tracing(key):
            return self._first_call(function, key, arrays, (args, kwargs))
        self.history.untraced["it was traced too often, and this kind of call is still rare"] += 1
        return function(*args, **kwargs)

    def _untraced(
        self, reason: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self.history.untraced[reason] += 1
        self._fall_back(reason)
        return function(*args, **kwargs)

    def _waits_to_try_again(self, key: _Key, entry: _Entry) -> bool:
        """What keeps a block imperative may end, as logging does, so it waits twice as long after each failure."""
        surplus = self._failures[key] - ATTEMPTS
        return surplus >= 0 and not self.options.strict and entry.record.calls < 2 * PATIENCE << surplus

    def _is_worth_tracing(self, key: _Key) -> bool:
        if self.history.traces <= GRAPHS_KEPT or self.options.strict:
            return True
        if len(self._waiting) > 16 * GRAPHS_KEPT:
            self._waiting.clear()
        self._waiting[key] += 1
        return self._waiting[key] % PATIENCE == 0

    def _first_call(self, function: Callable[..., Any], key: _Key, arrays: Sequence[ndarray], given: Any) -> Any:
        signature, miss = Signature.of(key[0], arrays), self._drop_stale(key)
        tracer = Tracer(arrays, compiler=self._compile_stretch)
        result = tracer.run(function, key[0], given)
        executable = self._finish(tracer, result) if tracer.active else None
        tracer.active = False
        record = self.history.add(signature, miss)
        record.reason, record.stages = tracer.reason, isinstance(executable, ScriptedCall)
        self._keep(key, _Entry(tracer.guard, executable, record))
        if executable is None:
            self._fall_back(tracer.reason)
        elif self.history.traces > GRAPHS_KEPT:
            self._warn_of_churn()
        if not isinstance(executable, Executable):  # the trace has run everything
            return tracer.handover.restored(result)
        keys = [random_key.array for random_key in tracer.keys]
        if self.options.check:
            imperative, drawn = functools.partial(function, *given[0], **given[1]), [tuple(x.tolist()) for x in keys]
            return checked_call(self.name, executable, arrays, imperative, drawn, self.options.exact)
        return executable.run((*arrays, *executable.captured), keys)

    def _finish(self, tracer: Tracer, result: Any) -> Executable | ScriptedCall | None:
        end_of_forward = tracer.mark()
        try:
            results, description = trees.flatten(result)
            if tracer.intercepts:
                arguments = [argument.array for argument in tracer.arguments]
                captured = captured_by(tracer.steps, arguments, results)
                script = Script(tracer.steps, [*arguments, *captured], description, results, self._compile_stretch)
                return ScriptedCall(script, captured)
            if not tracer.admit(results):
                return None
            saver = self._save_graph if self.options.save_graphs else None
            with collector_paused():
                return Executable(tracer, description, results, self._writer, self.options.exact, saver)
        except trees.OpaqueValueError as error:
            reason = f"it returns a {error}, not arrays in tuples, lists or dicts"
        except UnrepeatableError as error:
            reason = str(error)
        tracer.forget_since(end_of_forward)
        tracer.give_up(reason, with_line=False)
        return None

    def _compile_stretch(self, function: Callable[..., list[ndarray]]) -> Callable[..., list[ndarray]]:
        cache = GraphCache(self.name, self._writer, self.options._replace(strict=False, check=False), None)
        return lambda *arrays: cache.call(function, arrays, {})

    def _drop_stale(self, key: _Key) -> Miss | None:
        """Keeps the entries for these arguments that may hold again, and says why the newest does not now."""
        entries = self.entries.get(key, [])
        changes = [entry.guard.change() for entry in entries]
        kept = [x for x, change in zip(entries, changes, strict=True) if x.executable and change and change.is_plain]
        self._set(key, kept[: VARIANTS_KEPT - 1])
        if not entries:
            return None
        if changes[0] is None:
            return Miss("whether a parameter or captured array is on the tape")
        return Miss(changes[0].what, remedy="keep a number that changes in an array, and write to that")

    def _keep(self, key: _Key, entry: _Entry) -> None:
        self._set(key, [entry, *self.entries.get(key, ())])
        self._failures[key] = self._failures[key] + 1 if entry.executable is None else 0
        for oldest in list(self.entries)[:-GRAPHS_KEPT]:
            self._set(oldest, [])
            self._failures.pop(oldest, None)

    def _set(self, key: _Key, entries: list[_Entry]) -> None:
        for old in self.entries.pop(key, ()):
            old.record.is_cached = old in entries
        if entries:
            self.entries[key] = entries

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

    def _warn_of_churn(self) -> None:
        if not self.was_warned((id(self), "churn")):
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
        if self._warned is None or subject in self._warned:
            return True
        self._warned.add(subject)
        return False
