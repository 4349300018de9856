"""Repeats a traced step at other sizes. Its Sizes take their values from the shapes of further inputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from glueball.graph.trace.base import StepFunction
from glueball.pyx import formulas, sizes
from glueball.pyx.array import ndarray
from glueball.pyx.formulas import Formula
from glueball.pyx.symbols import Symbols

# Of no trace, so nothing can fix them, and equal formulas give equal Sizes.
_PLACEHOLDERS = Symbols()
_PLACEHOLDERS.close()


def placeholder(formula: Formula) -> Any:
    return sizes.settled(sizes.Size(_PLACEHOLDERS, formula))


def with_placeholders(tree: Any) -> tuple[Any, list[int]]:
    """The tree with Sizes that outlive their trace, and the numbers of the symbols in them."""
    used: set[int] = set()

    def replaced(size: sizes.Size) -> Any:
        used.update(formulas.symbols_in(size.formula))
        return placeholder(size.formula)

    return sizes.mapped(replaced, tree), sorted(used)


class Sized(NamedTuple):
    """`function` is a tuple that holds placeholders. For each of the `symbols`, there is an input after its own."""

    function: StepFunction
    symbols: Sequence[tuple[int, int]]  # the number of each, and the axis of that input whose size it is

    def __call__(self, *arrays: ndarray) -> Any:
        own = len(arrays) - len(self.symbols)
        values = {number: x.shape[axis] for (number, axis), x in zip(self.symbols, arrays[own:], strict=True)}
        return sizes.Valuation(values)(self.function)(*arrays[:own])
