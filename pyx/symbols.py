"""The unknown sizes of one trace, and the conditions that it has come to rely on."""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NoReturn

from glueball.pyx import formulas
from glueball.pyx.formulas import OPPOSITES, RELATIONS, Condition, Formula, Range


class Symbols:
    """Each symbol has the value that it has in the example. `where` gives the line to blame for a condition.

    While it is open, a question about sizes gets the example's answer, and that answer becomes a condition. The trace
    is thus right for all sizes that meet the conditions. Once it is closed there are no new conditions: two sizes are
    equal only if they always are, and any other question that the conditions leave open is an error.
    """

    shapes_operators = True  # or else only the Python between the operators sees these sizes

    def __init__(self, where: Callable[[], str] = str) -> None:
        self.names: list[str] = []
        self.examples: list[int] = []
        self.is_open, self.are_all_fixed = True, False
        self.is_suspended = False
        self.computes = False  # whether the trace computes the example's arrays as it goes, without relying on them
        self.version = 0  # which changes when a formula may have become simpler
        self.calls: dict[Hashable, Any] = {}  # of operators, which would otherwise be cached by their sizes' values
        self._where, self._is_about_layout = where, False
        self._conditions: dict[Hashable, Condition] = {}
        self._ranges: dict[Formula, Range] = {}
        self._replacements: dict[Formula, Formula] = {}
        self._answers: dict[Hashable, bool] = {}

    def new(self, name: str, example: int, least: float = 1) -> Formula:
        """That it is at least `least` is taken for granted, and is not among the conditions."""
        symbol = "symbol", len(self.names)
        self.names.append(name)
        self.examples.append(example)
        self._ranges[symbol] = least, math.inf
        return symbol

    @property
    def conditions(self) -> list[Condition]:
        return list(self._conditions.values())

    @property
    def remaining_conditions(self) -> list[Condition]:
        """Without the equations that have replaced a symbol, which the shapes show, and what the others imply."""
        replaced = {factor: formula for factor, formula in self._replacements.items() if factor[0] == "symbol"}
        sides = ((x, *(formulas.substituted(side, replaced) for side in (x.left, x.right))) for x in self.conditions)
        return [
            condition._replace(left=left, right=right)
            for condition, left, right in sides
            if left != right and not (formulas.is_constant(left) and formulas.is_constant(right))
            if not (condition.is_about_layout and self.known(left, condition.relation, right))
        ]

    def is_free(self, number: int) -> bool:
        return ("symbol", number) not in self._replacements

    def simplified(self, formula: Formula) -> Formula:
        """With the equalities among the conditions put in."""
        return formulas.substituted(formula, self._replacements) if self._replacements else formula

    def known(self, left: Formula, relation: str, right: Formula) -> bool | None:
        """The answer, if the conditions so far imply it."""
        if left == right:
            return "=" in relation and relation != "!="
        if formulas.is_float(left) or formulas.is_float(right):
            return None
        low, high = formulas.range_of(formulas.add(left, right, -1), self._ranges)
        answers = {RELATIONS[relation](difference, 0) for difference in (low, high, max(low, min(high, 0)))}
        return answers.pop() if len(answers) == 1 else None

    def decide(self, left: Formula, relation: str, right: Formula) -> bool:
        question = left, relation, right, self._is_about_layout
        if not self.is_open:
            return self._without_conditions(left, relation, right)
        if (answer := self._answers.get(question)) is not None:
            return answer
        if (answer := self.known(left, relation, right)) is None:
            answer = Condition(left, relation, right).holds(self.examples)
            self._assume(left, relation if answer else OPPOSITES[relation], right)
        self._answers[question] = answer
        return answer

    def _without_conditions(self, left: Formula, relation: str, right: Formula) -> bool:
        if relation in ("==", "!="):
            return RELATIONS[relation](left, right)
        if (answer := self.known(left, relation, right)) is None:
            self._refuse(Condition(left, relation, right).text(self.names))
        return answer

    def fixed(self, formula: Formula) -> Any:
        """The example's value, which from now on is the only one that the trace is for."""
        if not self.is_open:
            self._refuse(formulas.text_of(formula, self.names))
        value = formulas.evaluate(formula, self.examples)
        if formulas.is_float(formula):  # equal floats may still differ, as 0.0 and -0.0 do
            for number in formulas.symbols_in(formula):
                self.fixed(("symbol", number))
        elif not formulas.is_constant(simple := self.simplified(formula)):
            with self.about_layout(False):
                self._assume(simple, "==", value)
        return value

    def fix_all(self) -> None:
        """Every size is then a plain number, as when a trace gives way to imperative mode."""
        if self.is_suspended:
            return
        self.are_all_fixed = True
        for number, example in enumerate(self.examples):
            if self._replacements.get(symbol := ("symbol", number)) != example:
                self._conditions.setdefault((symbol, "=="), Condition(symbol, "==", example, self._where()))
                self._replace(symbol, example)

    def clamped_slice(self, size: Any, start: Any, stop: Any, step: Any) -> tuple[Any, Any, Any] | None:
        """A slice's start, count and step for all sizes, or None if conditions are to say where it clamps."""
        return None

    def close(self) -> None:
        self.is_open = False
        self.calls.clear()
        self._answers.clear()

    @contextlib.contextmanager
    def closed(self) -> Iterator[None]:
        """For a look at a graph whose trace goes on."""
        was_open, self.is_open = self.is_open, False
        try:
            yield
        finally:
            self.is_open = was_open

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Sizes are the example's plain numbers here, without a condition. It is for code that every call repeats."""
        outer, self.is_suspended = self.is_suspended, True
        try:
            yield
        finally:
            self.is_suspended = outer

    @contextlib.contextmanager
    def about_layout(self, is_so: bool = True) -> Iterator[None]:
        """Conditions made here are marked, and nothing is concluded from them, so that a converter may drop them."""
        outer, self._is_about_layout = self._is_about_layout, is_so
        try:
            yield
        finally:
            self._is_about_layout = outer

    def _refuse(self, question: str) -> NoReturn:
        raise RuntimeError(f"the value of {question} is needed after its trace has ended; this is a fault in Glueball")

    def _assume(self, left: Formula, relation: str, right: Formula) -> None:
        if self._is_about_layout and relation in ("==", "!="):  # so that `32 * n != 32` is the same as `n != 1`
            terms = formulas.terms_of(formulas.add(left, right, -1))
            offset = terms.pop((), 0)
            match list(terms.items()):
                case [((factor,), scale)] if offset % scale == 0:
                    left, right = factor, -offset // scale
        condition = Condition(left, relation, right, self._where(), self._is_about_layout)
        if not (self._is_about_layout or formulas.is_float(left) or formulas.is_float(right)):
            terms = formulas.terms_of(formulas.add(left, right, -1))
            offset = terms.pop((), 0)
            match list(terms.items()):
                case [((factor,), scale)] if self._narrow(factor, scale, offset, condition):
                    return
            if relation == "==":
                self._solve(terms, offset)
        self._conditions.setdefault((*condition[:3], self._is_about_layout), condition)

    def _narrow(self, factor: Formula, scale: int, offset: int, condition: Condition) -> bool:
        """Takes `scale * factor + offset`, related to 0, as a bound on the factor if it is one."""
        old_low, old_high = low, high = formulas.range_of(factor, self._ranges)
        root = -offset // scale
        # The relation can change only next to the root.
        below, at, above = (RELATIONS[condition.relation](scale * x + offset, 0) for x in (root - 1, root, root + 1))
        if below and above:
            low, high = low + (not at and low == root), high - (not at and high == root)
            if (low, high) == (old_low, old_high):
                return False
        if not below:
            low = max(low, root if at else root + 1)
        if not above:
            high = min(high, root if at else root - 1)
        self._ranges[factor] = low, high
        bounds = [(">=", low)] * (low > old_low) + [("<=", high)] * (high < old_high)
        if low == high:
            bounds = [("==", low)]
            for relation in (">=", "<="):
                self._conditions.pop((factor, relation), None)
            self._replace(factor, int(low))
        for relation, bound in bounds:
            self._conditions[factor, relation] = Condition(factor, relation, int(bound), condition.line)
        return True

    def _solve(self, terms: formulas.Terms, offset: int) -> None:
        """Where the terms and the offset add up to 0, puts the others in place of the latest symbol that allows it."""
        lone = [factors[0] for factors, count in terms.items() if len(factors) == 1 and abs(count) == 1]
        for symbol in sorted((factor for factor in lone if factor[0] == "symbol"), reverse=True):
            others = formulas.polynomial({**terms, (symbol,): 0, (): offset})
            if symbol[1] not in formulas.symbols_in(others):
                return self._replace(symbol, formulas.multiply(others, -terms[symbol,]))
        return None

    def _replace(self, factor: Formula, formula: Formula) -> None:
        self._replacements[factor] = formula
        self.version += 1
