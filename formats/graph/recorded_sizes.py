"""The symbols of a recording. Each is the size of one array along one axis, and exists once Python asks for it."""

import os
from collections.abc import Callable
from typing import Any

from glueball.formats.graph import expressions
from glueball.formats.graph.expressions import Condition, Expression, SizeOf
from glueball.nd.core.callsite import user_line
from glueball.pyx import formulas
from glueball.pyx.array import ndarray
from glueball.pyx.sizes import Size, settled
from glueball.pyx.symbolic_layout import SymbolicLayout
from glueball.pyx.symbols import Symbols


class Moment:
    """The start of a body or the end of a step, from which on some sizes are known, and can be checked."""

    def __init__(self, order: int) -> None:
        self.order, self.is_in_scope = order, True
        self.conditions: list[Condition] = []


class RecordedSymbols(Symbols):
    """Unless `are_shown()`, arrays give their example's plain sizes, so that nothing becomes a condition."""

    shapes_operators = False

    def __init__(self, are_shown: Callable[[], bool]) -> None:
        super().__init__(lambda: os.path.basename(user_line()))
        self.are_shown = are_shown
        self.fixings: set[Expression] = set()  # what Python has needed as a plain number
        self._sources: list[tuple[SizeOf, Moment]] = []
        self._layouts: list[_Layout] = []

    def attach(self, array: ndarray, number: int, moment: Moment) -> None:
        array._symbolic = None
        if array.ndim:
            layout = array._symbolic = _Layout(self, array, number, moment)
            self._layouts.append(layout)

    def size(self, source: SizeOf, moment: Moment, example: int) -> Size:
        self._sources.append((source, moment))
        return Size(self, self.new(f"%{source.array}.shape[{source.axis}]", example, least=0))

    def expression(self, size: Size) -> Expression | None:
        """None if it is a size from within a branch or a loop that has ended."""
        formula = size.formula
        if not all(self._sources[symbol][1].is_in_scope for symbol in formulas.symbols_in(formula)):
            return None
        return self._expression(formula)

    def _expression(self, formula: formulas.Formula) -> Expression:
        return expressions.of_formula(formula, lambda symbol: self._sources[symbol][0])

    def fixed(self, formula: formulas.Formula) -> Any:
        self.fixings.add(self._expression(self.simplified(formula)))
        return super().fixed(formula)

    def fix_all(self) -> None:
        """Those that exist so far, which decide every layout so far."""
        if self.are_shown():
            for layout in self._layouts:
                for size in layout.shape if layout.moment.is_in_scope else ():
                    int(size)

    def _solve(self, terms: formulas.Terms, offset: int) -> None:
        """No size stands in for another, which may not be known yet, or only within a branch."""

    def hand_out_conditions(self) -> None:
        """Each goes to the first moment at which all its sizes are known."""
        for left, relation, right, line, _ in self.conditions:
            moments = [self._sources[symbol][1] for x in (left, right) for symbol in formulas.symbols_in(x)]
            condition = Condition(self._expression(left), relation, self._expression(right), line)
            max(moments, key=lambda moment: moment.order).conditions.append(condition)


class _Layout(SymbolicLayout):
    """Its strides are the example's."""

    __slots__ = ("_examples", "_is_contiguous", "_number", "moment")
    symbols: RecordedSymbols

    def __init__(self, symbols: RecordedSymbols, array: ndarray, number: int, moment: Moment) -> None:
        self.symbols, self._number, self.moment = symbols, number, moment
        self._shape, self._examples, self._is_contiguous = (), (array.shape, array._strides), array._contiguous

    @property
    def shape(self) -> tuple[Any, ...]:
        examples = self._examples[0]
        if not self.symbols.are_shown():
            return examples
        if not self._shape:
            sources = (SizeOf(self._number, axis) for axis in range(len(examples)))
            self._shape = tuple(self.symbols.size(x, self.moment, n) for x, n in zip(sources, examples, strict=True))
        return tuple(map(settled, self._shape))

    @property
    def strides(self) -> tuple[Any, ...]:
        return self._examples[1]

    @property
    def key(self) -> Any:
        return self._examples

    def varies(self) -> bool:
        return False  # operators run only within a stored call, on the example's sizes

    def is_contiguous(self) -> bool:
        return self._is_contiguous
