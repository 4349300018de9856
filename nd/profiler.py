"""Measures where time goes, kernel by kernel."""

import json
import os
import threading
from collections import defaultdict
from typing import Any, NamedTuple, Self

from glueball.backends.builder import Label
from glueball.nd.core.inspector import Inspector
from glueball.nd.core.modes import stop_tracing
from glueball.nd.files import replacing
from glueball.pyx.state import Scope


class Event(NamedTuple):
    """One run of an operator or a fused group. Times are in seconds; `block` and `line` are empty outside graphs."""

    name: str
    block: str
    line: str
    start: float
    duration: float


class _Timer(Inspector):
    runs_graphs = True

    def __init__(self) -> None:
        self.timeline: list[tuple[Label, int, int]] = []


class Profiler(Scope):
    """A context that times every operator that runs in it on this thread, imperative or in a graph."""

    def __init__(self) -> None:
        self._timer = _Timer()
        super().__init__(None, None, inspector=self._timer)
        self._thread = 0

    def _prepare(self) -> Self:
        stop_tracing("it starts a profiler")
        self._thread = threading.get_native_id()
        return self

    @property
    def events(self) -> list[Event]:
        """What ran, in order. Times count from the first event."""
        timeline = self._timer.timeline
        events = []
        for (name, site), start, end in timeline:
            block, line = (site.path, site.line) if site else ("", "")
            events.append(Event(name, block, line, start=(start - timeline[0][1]) / 1e9, duration=(end - start) / 1e9))
        return events

    def table(self, by: str = "operator") -> str:
        """The calls and the time of each 'operator' or each 'block', the slowest first."""
        if by not in ("operator", "block"):
            raise ValueError(f"Profiler.table: by must be 'operator' or 'block', not {by!r}")
        durations = defaultdict(list)
        for event in self.events:
            durations[event.name if by == "operator" else event.block or "(outside graphs)"].append(event.duration)
        total = sum(map(sum, durations.values())) or 1
        lines = [f"{'Calls':>7} {'Total ms':>10} {'Mean us':>10} {'Share':>6}  {by.capitalize()}"]
        for name, times in sorted(durations.items(), key=lambda item: -sum(item[1])):
            spent = sum(times)
            lines.append(
                f"{len(times):7} {spent * 1e3:10.3f} {spent * 1e6 / len(times):10.1f} {spent / total:6.1%}  {name}"
            )
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.table()

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as a Chrome trace, which Perfetto and chrome://tracing open."""
        shared: dict[str, Any] = {"cat": "operator", "ph": "X", "pid": os.getpid(), "tid": self._thread}
        events = [
            {"name": name, "ts": start * 1e6, "dur": duration * 1e6, "args": {"block": block, "line": line}, **shared}
            for name, block, line, start, duration in self.events
        ]
        with replacing(path) as file:
            file.write(json.dumps({"traceEvents": events}).encode())
