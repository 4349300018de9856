"""The symbols of an expansion, each of which the running model can compute, and the conditions that it must check."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from glueball.graph.ir.graph import Value
from glueball.graph.trace.base import Tracer, current_tracer
from glueball.pyx import formulas, sizes
from glueball.pyx.formulas import Condition, Formula
from glueball.pyx.sizes import Size
from glueball.pyx.symbols import Symbols


class InputSize(NamedTuple):
    input: str
    axis: int


class MaskCount(NamedTuple):
    mask: Value


class SlicePart(NamedTuple):
    """The first position that a slice takes from an axis or, if it `is_count`, how many it takes. All are formulas."""

    is_count: bool
    size: Formula
    start: Formula | None
    stop: Formula | None
    step: Formula
    is_backwards: bool

    def value(self, values: Mapping[int, int]) -> int:
        size, *bounds = (None if x is None else formulas.evaluate(x, values) for x in self[1:5])
        taken = range(size or 0)[slice(*bounds)]
        return len(taken) if self.is_count else max(taken.start, 0)


Definition: TypeAlias = InputSize | MaskCount | SlicePart


def formula_of(number: Any) -> Formula:
    return number.formula if type(number) is Size else formulas.constant(number)


def _from_start(bound: Any, size: Any, default: Any) -> Any:
    return default if bound is None else size + bound if type(bound) is int and bound < 0 else bound


def _takes_at_most_one(start: Any, stop: Any, step: Any) -> bool:
    if not sizes.holds_sizes((start, stop, step)):
        return len(range(2**62)[start:stop:step]) < 2
    return start is not None and stop is not None and type(span := stop - start) is int and abs(span) < 2


def _current_line() -> str:
    tracer = current_tracer()
    return "" if tracer is None else tracer.place.line


class RuntimeSizes(Symbols):
    """The trace takes a size that varies to be at least 1, and the converters see to it that 0 comes out right too.

    A slice gets symbols of its own in place of conditions, so that it clamps in the model as it does in Python.
    """

    def __init__(self) -> None:
        super().__init__(_current_line)
        self.definitions: list[Definition] = []
        self.fixings: dict[int, str] = {}  # the symbols whose plain value was needed, with the line
        self.line = ""  # to blame, once the trace has ended
        self._required: list[Condition] = []
        self._layout_questions: list[tuple[Tracer, int, Condition]] = []  # with the number of steps before each

    def size(self, definition: Definition, name: str, example: int, least: int = 1) -> Size:
        if definition not in self.definitions:
            self.definitions.append(definition)
            self.new(name, example, least)
        return Size(self, self.simplified(("symbol", self.definitions.index(definition))))

    def require(self, left: Any, relation: str, right: Any, line: str = "") -> None:
        """A condition that is checked even where it only rules out a size of 0."""
        condition = Condition(formula_of(left), relation, formula_of(right), line or self._where() or self.line)
        if condition.left != condition.right and condition.symbols:
            self._required.append(condition)

    @contextlib.contextmanager
    def requiring_apart(self) -> Iterator[list[Condition]]:
        """What is required here goes into the list, for a body that checks it only if it runs."""
        outer, self._required = self._required, []
        try:
            yield self._required
        finally:
            self._required = outer

    def sources_of(self, formula: Formula) -> set[int]:
        """The symbols of inputs and masks that it follows from."""
        found = set[int]()
        for symbol in formulas.symbols_in(formula):
            if isinstance(part := self.definitions[symbol], SlicePart):
                found.update(*(self.sources_of(x) for x in part[1:5] if x is not None))
            else:
                found.add(symbol)
        return found

    def is_about_inputs(self, condition: Condition) -> bool:
        sources = self.sources_of(condition.left) | self.sources_of(condition.right)
        return all(isinstance(self.definitions[symbol], InputSize) for symbol in sources)

    def fixed(self, formula: Formula) -> Any:
        for symbol in self.sources_of(self.simplified(formula)):
            self.fixings.setdefault(symbol, self._where() or self.line)
        return super().fixed(formula)

    def fix_all(self) -> None:
        for symbol in range(len(self.names)):
            self.fixed(("symbol", symbol))

    def _solve(self, terms: formulas.Terms, offset: int) -> None:
        """Only the latest symbol gives way, since the others may be needed before the model knows that one."""
        latest = "symbol", max(formulas.symbols_in(formulas.polynomial(terms)), default=0)
        others = formulas.polynomial({**terms, (latest,): 0})
        if abs(terms.get((latest,), 0)) == 1 and latest[1] not in formulas.symbols_in(others):
            super()._solve(terms, offset)

    def decide(self, left: Formula, relation: str, right: Formula) -> bool:
        answer = super().decide(left, relation, right)
        if self._is_about_layout and (tracer := current_tracer()) and self.known(left, relation, right) is None:
            condition = Condition(left, relation if answer else formulas.OPPOSITES[relation], right, self._where())
            self._layout_questions.append((tracer, len(tracer.steps), condition))
        return answer

    def _told_by_writes(self) -> Iterator[Condition]:
        """Whether an array is a view or a copy matters only if it, or what it came from, is written to afterwards."""
        for tracer, position, condition in self._layout_questions:
            later = tracer.steps[position:]
            written = {step.inputs[0]._storage for step in later if isinstance(step.what, str) and step.what == "write"}
            involved = {x._storage for step in later[:1] for x in (*step.inputs, *step.outputs)}
            if written & involved or (written and condition.relation == "=="):  # an equality may have spared a step
                yield condition

    def to_check(self) -> list[Condition]:
        relied_on = [condition for condition in self.conditions if not condition.is_about_layout]
        distinct = {x[:3]: x for x in reversed([*self._required, *relied_on, *self._told_by_writes()])}
        return list(distinct.values())[::-1]

    def refused_among(self, given: Mapping[InputSize, int]) -> set[str]:
        """The names of those of the inputs' sizes that are in a condition which they break."""
        values: dict[int, int] = {}
        for symbol, definition in enumerate(self.definitions):
            if isinstance(definition, InputSize):
                values[symbol] = given[definition]
            elif isinstance(definition, SlicePart):
                with contextlib.suppress(KeyError, ArithmeticError, ValueError):  # as where it follows from a mask
                    values[symbol] = definition.value(values)
        broken = [x for x in self.to_check() if x.symbols <= values.keys() and not x.holds(values)]
        return {self.names[symbol] for x in broken for side in (x.left, x.right) for symbol in self.sources_of(side)}

    def _is_never_negative(self, number: Any) -> bool:
        ranges = {("symbol", symbol): (0, float("inf")) for symbol in range(len(self.names))}
        return formulas.range_of(formula_of(number), ranges)[0] >= 0

    def clamped_slice(self, size: Any, start: Any, stop: Any, step: Any) -> tuple[Any, Any, Any] | None:
        step = 1 if step is None else step
        taken = range(sizes.example(size))[sizes.example(slice(start, stop, step))]
        is_backwards, is_whole_axis = bool(step < 0), start is None and stop is None
        if is_whole_axis and type(step) is int:
            return size - 1 if is_backwards else 0, (size - 1) // abs(step) + 1, step
        if len(taken) < 2 and _takes_at_most_one(start, stop, step):  # the trace has to know, since that broadcasts
            if taken:
                self.require(size, ">=", 1)
            return None
        if sizes.is_certainly(step, "==", 1):
            first, end = _from_start(start, size, 0), _from_start(stop, size, size)
            if all(map(self._is_never_negative, (first, end - first, size - end))) and self._is_positive(end - first):
                return first, end - first, 1
        given = [None if x is None else formula_of(x) for x in (size, start, stop, step)]
        text = ":".join("" if x is None else formulas.text_of(x, self.names) for x in given[1 : 3 + (given[3] != 1)])
        shown = f"range({formulas.text_of(given[0], self.names)})[{text}]"
        part = SlicePart(True, given[0], given[1], given[2], given[3], is_backwards)
        count = self.size(part, f"len({shown})", len(taken))
        if not is_backwards and (start is None or (type(start) is int and start >= 0)):
            return start or 0, sizes.settled(count), step  # if it lies beyond the end, nothing is taken
        first = self.size(part._replace(is_count=False), f"{shown}.start", max(taken.start, 0), least=0)
        return sizes.settled(first), sizes.settled(count), step

    def _is_positive(self, number: Any) -> bool:
        return sizes.is_certainly(number, ">=", 1)
