"""What a cache of graphs has done, and why."""

import reprlib
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from glueball.backends.device import current_device
from glueball.graph.ir import descriptions
from glueball.graph.ir.graph import Value
from glueball.graph.ir.listing import type_of
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import edge_of
from glueball.pyx.formulas import Condition
from glueball.pyx.state import current_state

_RECORDS_KEPT = 64


class Miss(NamedTuple):
    """Why a call needed a trace. `subject` stays the same when the same thing changes again."""

    subject: str
    detail: str = ""
    remedy: str = ""
    sentence: str = ""  # if it has one of its own

    def __str__(self) -> str:
        return self.sentence or f"{self.subject} changed{self.detail}"


class Signature(NamedTuple):
    """What a cache key holds, in words: by subject, its value and what to do if that keeps changing."""

    facts: dict[str, tuple[str, str]]
    summary: str

    @classmethod
    def of(cls, description: Hashable, arrays: Sequence[ndarray], names: Sequence[str] = ()) -> "Signature":
        """With the `names` of symbols, the summary shows those in place of the sizes."""
        remaining = iter(names)
        shapes: dict[int, Any] = {
            id(x): tuple(size and next(remaining) for size in x.shape) if names else x.shape for x in arrays
        }
        state, facts, shown = current_state(), {}, []
        for label, value in _arguments(*pytree.unflatten(description, arrays)):
            if isinstance(value, ndarray):
                facts[f"the shape of {label}"] = str(value.shape), ""
                facts[f"the dtype of {label}"] = str(value.dtype), ""
                facts[f"the device of {label}"] = str(value.device), ""
                facts[f"the strides of {label}"] = str(value._strides), "pass a copy"
                facts[f"whether {label} is on the tape"] = str(edge_of(value) is not None), ""
            else:
                facts[f"the Python value of {label}"] = reprlib.repr(value), ""
            shown.append(
                type_of(Value(shapes[id(value)], value.dtype, value.device))
                if isinstance(value, ndarray)
                else reprlib.repr(value)
            )
        facts["the number of arguments and items in them"] = str(len(shown)), "stack a list into one array"
        facts["recording"] = str(state.recording), ""
        facts["training mode"] = str(state.training), ""
        facts["the default device"] = str(current_device()), ""
        modes = ("recording, " if state.recording else "") + ("training" if state.training else "predicting")
        return cls(facts, f"({', '.join(shown[:6])}{', ...' * (len(shown) > 6)}), {modes}")

    def since(self, old: "Signature") -> Miss:
        for subject, (value, remedy) in self.facts.items():
            if subject in old.facts and old.facts[subject][0] != value:
                return Miss(subject, f" from {old.facts[subject][0]} to {value}", remedy)
        return Miss("the nesting or the aliasing of the arguments")


def _arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Their leaves, with labels such as `argument 0['mask']`."""
    for name, argument in (*enumerate(args), *kwargs.items()):
        for path, value in descriptions.subtrees(argument):
            if not pytree.is_container(value):
                yield f"argument {name!r}" + "".join(f"[{key!r}]" for key in path), value


@dataclass(slots=True)
class Record:
    """One trace."""

    summary: str
    miss: Miss | None
    reason: str = ""  # why it gave no graph
    unproved: str = ""  # why it is traced on every call
    has_graph_breaks: bool = False
    calls: int = 1
    plans: int = 0
    is_cached: bool = True
    names: Sequence[str] = ()  # of the symbols
    conditions: Sequence[Condition] = ()
    remarks: Sequence[str] = ()

    def miss_of(self, condition: Condition, values: Sequence[int]) -> Miss:
        used = sorted(condition.symbols)
        now = " and ".join(f"{self.names[number]} = {values[number]}" for number in used)
        text, subject = condition.text(self.names), f"a size that {condition.line} relies on"
        remedy = "`range`, `int`, hashing and NumPy need a size's value, while arithmetic and comparisons do not"
        sentence = f"{now} breaks {text} (at {condition.line})"
        return Miss(subject, f" to {now}", remedy if condition.relation == "==" else "", sentence)

    def __str__(self) -> str:
        outcome, because = "graph", ""
        if self.reason:
            outcome, because = "imperative", f"\n  imperative because {self.reason}"
        elif self.unproved:
            outcome, because = "retraced graph", f"\n  forward runs on every call because {self.unproved}"
        elif self.has_graph_breaks:
            outcome = "graphs with steps between"
        dropped = "" if self.is_cached else ", since dropped"
        miss = f"\n  traced because {self.miss}" if self.miss else ""
        plans = f", {self.plans} plans" if self.plans > 1 and not self.reason else ""
        conditions = "".join(f"\n  if {each.text(self.names)} (at {each.line})" for each in self.conditions)
        remarks = "".join(f"\n  {line}" for line in self.remarks)
        return f"{outcome} for {self.summary}: {_calls(self.calls)}{plans}{dropped}{conditions}{remarks}{miss}{because}"


def _calls(count: int) -> str:
    return "1 call" if count == 1 else f"{count} calls"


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

    def latest_misses(self) -> list[str]:
        return [str(record.miss) for record in self.records.copy() if record.miss][-3:]

    def lines(self) -> list[str]:
        records, untraced = self.records.copy(), dict(self.untraced)  # which other threads may add to
        forgotten = self.traces - len(records)
        return [
            *([f"{forgotten} earlier traces"] if forgotten else []),
            *(line for record in records for line in str(record).splitlines()),
            *(f"imperative because {reason}: {_calls(count)}" for reason, count in untraced.items()),
        ]
