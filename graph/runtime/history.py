"""What a cache of graphs has done, and why."""

import reprlib
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from glueball.backends.device import current_device
from glueball.graph.inspect.display import type_of
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import edge_of
from glueball.pyx.state import current_state

_RECORDS_KEPT = 64


class Miss(NamedTuple):
    """Why a call needed a trace. `subject` stays the same when the same thing changes again."""

    subject: str
    detail: str = ""
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.subject} changed{self.detail}"


class Signature(NamedTuple):
    """What a cache key holds, in words: by subject, its value and what to do if that keeps changing."""

    facts: dict[str, tuple[str, str]]
    summary: str

    @classmethod
    def of(cls, description: Hashable, arrays: Sequence[ndarray]) -> "Signature":
        args, kwargs = pytree.unflatten(description, arrays)
        state, facts, shown = current_state(), {}, []
        for label, value in [*_leaves("argument", args), *_leaves("argument", kwargs)]:
            if isinstance(value, ndarray):
                facts[f"the shape of {label}"] = str(value.shape), "pad the arguments to a few shapes"
                facts[f"the dtype of {label}"] = str(value.dtype), ""
                facts[f"the device of {label}"] = str(value.device), ""
                facts[f"the strides of {label}"] = str(value._strides), "pass a copy"
                facts[f"whether {label} is on the tape"] = str(edge_of(value) is not None), ""
            else:
                facts[f"the Python value of {label}"] = reprlib.repr(value), ""
            shown.append(type_of(value) if isinstance(value, ndarray) else reprlib.repr(value))
        facts["the number of arguments and items in them"] = str(len(shown)), "stack a list into one array"
        facts["recording"], facts["training mode"] = (str(state.recording), ""), (str(state.training), "")
        facts["the default device"] = str(current_device()), ""
        modes = ("recording, " if state.recording else "") + ("training" if state.training else "predicting")
        return cls(facts, f"({', '.join(shown[:6])}{', ...' * (len(shown) > 6)}), {modes}")

    def since(self, old: "Signature") -> Miss:
        for subject, (value, remedy) in self.facts.items():
            if subject in old.facts and old.facts[subject][0] != value:
                return Miss(subject, f" from {old.facts[subject][0]} to {value}", remedy)
        return Miss("the nesting or the aliasing of the arguments")


def _leaves(label: str, tree: Any) -> Iterator[tuple[str, Any]]:
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        path = f"{label} {key!r}" if label == "argument" else f"{label}[{key!r}]"
        yield from _leaves(path, item) if pytree.is_container(item) else [(path, item)]


@dataclass(slots=True)
class Record:
    """One trace."""

    summary: str
    miss: Miss | None
    reason: str = ""  # why it gave no graph
    doubt: str = ""  # why it is traced on every call
    stages: bool = False
    calls: int = 1
    is_cached: bool = True

    def __str__(self) -> str:
        graph = "graphs with steps between" if self.stages else "retraced graph" if self.doubt else "graph"
        outcome = "imperative" if self.reason else graph
        lines = [f"{outcome} for {self.summary}: {self.calls} call{'s' * (self.calls != 1)}"]
        lines[0] += "" if self.is_cached else ", since dropped"
        lines += [f"  traced because {self.miss}"] if self.miss else []
        lines += [f"  forward runs on every call because {self.doubt}"] if self.doubt and not self.reason else []
        lines += [f"  imperative because {self.reason}"] if self.reason else []
        return "\n".join(lines)


class History:
    def __init__(self) -> None:
        self.records: deque[Record] = deque(maxlen=_RECORDS_KEPT)
        self.traces = 0
        self.untraced: Counter[str] = Counter()  # calls that ran imperatively without a trace, by the reason
        self._last: Signature | None = None

    def add(self, signature: Signature, miss: Miss | None) -> Record:
        record = Record(signature.summary, miss or (self._last and signature.since(self._last)))
        self.records.append(record)
        self.traces += 1
        self._last = signature
        return record

    def commonest_miss(self) -> Miss:
        misses = [record.miss for record in self.records.copy() if record.miss]
        ((subject, _),) = Counter(miss.subject for miss in misses).most_common(1)
        return next(miss for miss in reversed(misses) if miss.subject == subject)

    def lines(self) -> list[str]:
        records, untraced = self.records.copy(), dict(self.untraced)  # which other threads may add to
        forgotten = self.traces - len(records)
        return [
            *([f"{forgotten} earlier traces"] if forgotten else []),
            *(line for record in records for line in str(record).splitlines()),
            *(f"imperative because {reason}: {count} call{'s' * (count != 1)}" for reason, count in untraced.items()),
        ]
