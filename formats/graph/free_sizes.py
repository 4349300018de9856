"""Finds which sizes of a graph's inputs are free, and which have to be equal, by looking for a second example.

No result depends on this search, since a replay checks all that it relies on. It only decides what the file declares,
and it runs the stored calls on shapes, never the model's code.
"""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from glueball.backends.device import cpu
from glueball.backends.shapes import Shape
from glueball.formats.graph.expressions import Condition
from glueball.formats.graph.model import Exported
from glueball.formats.graph.replay import Frame, Replay
from glueball.formats.graph.shape_tracer import ShapeTracer, without_values
from glueball.graph.trace import symbolic_sizes
from glueball.graph.trace.base import UnrepeatableError
from glueball.pyx import formulas
from glueball.pyx.state import Scope, Tracing
from glueball.pyx.symbols import Symbols

Axis: TypeAlias = tuple[int, int]  # of an input, by its position
Group: TypeAlias = tuple[Axis, ...]  # whose sizes are equal
Sizes: TypeAlias = dict[Axis, int]

_STEP = 6  # by at least which a size grows, to be beyond the small ones that are special
_MOST_SUBSETS = 32
_MOST_VALUES = 600  # that are held against the conditions


class _Unconditional(Replay):
    def require(self, condition: Condition, frame: Frame) -> None:
        """It shows what the stored calls themselves take."""


class Search:
    """The `graph` must declare all its sizes as free and distinct. `sizes` is always an example that it takes."""

    def __init__(self, graph: Exported) -> None:
        self._graph, self._replay = graph, Replay(graph)
        self._parameters = [without_values(x.shape, x.dtype, cpu()) for x in graph.parameters]
        self.sizes = {(n, axis): size for n, x in enumerate(graph.inputs) for axis, size in enumerate(x.example)}
        self.free: list[Group] = []
        self.obstacles: dict[Axis, BaseException] = {}  # to moving each axis that is not free
        self._taken = {size for x in self._parameters for size in x.shape} | set(self.sizes.values())
        self._axes = [axis for axis, size in self.sizes.items() if size]  # by their symbols
        self._symbols = self._explore()

    def shapes(self, sizes: Sizes) -> list[Shape]:
        return [tuple(sizes[n, axis] for axis in range(len(x.shape))) for n, x in enumerate(self._graph.inputs)]

    def _inputs(self, sizes: Sizes) -> list[Any]:
        return [
            without_values(shape, x.dtype, cpu())
            for shape, x in zip(self.shapes(sizes), self._graph.inputs, strict=True)
        ]

    def _run(self, replay: Replay, inputs: Sequence[Any]) -> None:
        with Scope(False, False, inspector=None), Tracing(ShapeTracer([*inputs, *self._parameters])):
            replay(inputs, self._parameters)

    def failure(self, changes: Sizes, replay: Replay | None = None) -> BaseException | None:
        try:
            self._run(replay or self._replay, self._inputs(self.sizes | changes))
        except (Exception, UnrepeatableError) as error:
            return error
        return None

    def failure_at(self, group: Group, size: int) -> BaseException | None:
        return self.failure(self._with_dependents(dict.fromkeys(group, size), list(filter(self.is_free, self.sizes))))

    def is_fixed_by_conditions(self, axis: Axis) -> bool:
        """As opposed to the weights."""
        alike = [x for x, size in self.sizes.items() if size == self.sizes[axis] and x in self.obstacles]
        larger = self.sizes[axis] + _STEP
        replay = _Unconditional(self._graph)
        return any(self.failure(dict.fromkeys(group, larger), replay) is None for group in ([axis], alike))

    def observe(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        """Runs the graph on the second example, with these in place of some stored functions."""
        self.failure({}, Replay(self._graph, functions))

    def _explore(self) -> Symbols:
        """A trace's conditions suggest which sizes go together, and which values are worth a try."""
        inputs = self._inputs(self.sizes)
        symbols = symbolic_sizes.make_symbolic(inputs)
        with contextlib.suppress(Exception, UnrepeatableError), symbolic_sizes.using(symbols):
            self._run(self._replay, inputs)
        return symbols

    def _formula(self, axis: Axis) -> formulas.Formula:
        return self._symbols.simplified(("symbol", self._axes.index(axis))) if axis in self._axes else 0

    def _with_dependents(self, changes: Sizes, movable: Collection[Axis]) -> Sizes:
        """Such as a mask's length, which is the sum of two others."""
        values = [changes.get(axis, self.sizes[axis]) for axis in self._axes]
        sums = {x: self._formula(x) for x in movable if x not in changes}
        derived = {x: formulas.evaluate(f, values) for x, f in sums.items() if type(f) is not int and f[0] != "symbol"}
        return changes | {axis: size for axis, size in derived.items() if size != self.sizes[axis]}

    def _conditions_on(self, group: Group) -> list[formulas.Condition]:
        own = {self._axes.index(axis) for axis in group if axis in self._axes}
        return [x for x in self._symbols.conditions if not x.is_about_layout and own & x.symbols]

    def _candidates(self, group: Group, movable: Collection[Axis]) -> Iterator[Sizes]:
        old, conditions = self.sizes[group[0]], self._conditions_on(group)
        start = old + _STEP
        larger = (size for size in itertools.count(start) if size not in self._taken)
        values = list(itertools.islice(larger, _MOST_VALUES))
        # Where a product of sizes is fixed, a neighbour may round to the same, which makes no size free.
        if not any(x.relation == "==" and _is_fixing(x) for x in conditions):
            smaller = (size for size in range(start - 1, max(1, start - _MOST_VALUES), -1) if size != old)
            values += sorted(smaller, key=self._taken.__contains__)

        def meets_conditions(changes: Sizes) -> bool:
            sizes = [changes.get(axis, self.sizes[axis]) for axis in self._axes]
            return all(condition.holds(sizes) for condition in conditions)

        def moved(size: int) -> Sizes:
            return self._with_dependents(dict.fromkeys(group, size), movable)

        if all(type(self._formula(axis)) is not int for axis in group):
            yield from itertools.islice(filter(meets_conditions, map(moved, values)), 1)
        yield moved(values[0])
        if old == 1:  # which the trace may have fixed, so that it shows no bound
            yield moved(next(size for size in itertools.count(2) if size not in self._taken))
        multiple = old * (start // old + 1) if old else 0
        related = {self._axes[n] for x in conditions for n in x.symbols}.intersection(movable)
        if scaled := {x: n * multiple // old for x in related if (n := self.sizes[x]) > old and n % old == 0}:
            yield dict.fromkeys(group, multiple) | scaled

    def move(self, group: Group, movable: Collection[Axis] = ()) -> bool:
        """Whether it has found another size for the group. Other `movable` axes may have to follow."""
        tried: list[Sizes] = []
        for changes in self._candidates(group, movable):
            if changes not in tried and self.try_out(changes, group):
                return True
            tried.append(changes)
        return False

    def try_out(self, changes: Sizes, group: Group) -> bool:
        if (error := self.failure(changes)) is not None:
            for axis in group:
                self.obstacles.setdefault(axis, error)
            return False
        self.free = [rest for old in self.free if (rest := tuple(x for x in old if x not in group))] + [group]
        followers = [x for x in changes if not any(x in each for each in self.free)]
        for size in dict.fromkeys(changes[x] for x in followers):
            self.free.append(tuple(x for x in followers if changes[x] == size))
        self.sizes |= changes
        self._taken.update(changes.values())
        return True

    def free_all(self, units: Sequence[Group]) -> None:
        """Moves as many of the units as it can, and leaves together only those that have to be."""
        movable = [axis for unit in units for axis in unit]
        first = dict(self.sizes)
        for alike in _grouped(units, lambda unit: first[unit[0]]):
            for subset in self._subsets(alike, first[alike[0][0]]):
                group = tuple(axis for unit in subset for axis in unit)
                if not any(map(self.is_free, group)) and self.move(group, movable):
                    self._split(subset, movable)
        self.obstacles = {axis: error for axis, error in self.obstacles.items() if not self.is_free(axis)}

    def is_free(self, axis: Axis) -> bool:
        return any(axis in group for group in self.free)

    def _subsets(self, units: Sequence[Group], size: int) -> Iterator[Sequence[Group]]:
        """The likeliest first. Sizes of 1 broadcast, so those that belong together have to move at once."""
        by_formula = _grouped(units, lambda unit: self._formula(unit[0]))
        by_place = _grouped(units, lambda unit: unit[0][1])
        counts = range(len(units), 0, -1) if size == 1 else range(1, len(units) + 1)
        others = itertools.chain.from_iterable(itertools.combinations(units, count) for count in counts)
        likely = [units, *by_place] if size == 1 else [*by_formula, *by_place, units]
        yield from dict.fromkeys(map(tuple, [*likely, *itertools.islice(others, _MOST_SUBSETS)]))

    def _split(self, units: Sequence[Group], movable: Collection[Axis]) -> None:
        if len(units) == 1:
            return
        by_place = _grouped(units, lambda unit: unit[0][1])
        parts = [*_grouped(units, lambda unit: self._formula(unit[0])), *by_place, *([unit] for unit in units)]
        for part in itertools.islice(dict.fromkeys(map(tuple, parts)), _MOST_SUBSETS):
            if len(part) < len(units) and self.move(tuple(axis for unit in part for axis in unit), movable):
                self._split(part, movable)
                self._split([unit for unit in units if unit not in part], movable)
                return


def _grouped(units: Sequence[Group], key: Callable[[Group], Any]) -> list[list[Group]]:
    groups: dict[Any, list[Group]] = {}
    for unit in units:
        groups.setdefault(key(unit), []).append(unit)
    return list(groups.values())


def _is_fixing(equality: formulas.Condition) -> bool:
    sides = sorted((equality.left, equality.right), key=formulas.is_constant)
    return formulas.is_constant(sides[1]) and sides[0][0] != "%"
