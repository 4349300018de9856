"""The attributes of the nodes that hold graphs of their own: `if`, `loop` and `loop_gradient`.

Bodies share the symbols of the trace that they are part of. Each node's `symbols` lists those, so that a call for
particular sizes has their values there. A body that draws random numbers takes the next key as an ordinary operand, and
gives the key that follows its last draw.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from glueball.graph.ir.graph import Graph
from glueball.pyx import sizes
from glueball.pyx.array import ndarray

ArrayFunction: TypeAlias = Callable[..., list[ndarray]]
Sizing: TypeAlias = Callable[[Any], Any]  # gives a tree with the sizes of one call


@dataclass(eq=False, slots=True)
class Body:
    """A graph that reads nothing but its inputs. `function(sizing)` repeats its steps, which can put them on a tape.

    With `keeps_checks`, an operator that may raise runs even if nothing uses its result.
    """

    graph: Graph
    function: Callable[[Sizing], ArrayFunction]
    keeps_checks: bool = True
    derived: dict[Hashable, Any] = field(default_factory=dict)  # what has been made of it


class If(NamedTuple):
    """The node's last input is a scalar bool. Both bodies take the other inputs, and give the node's outputs."""

    then: Body
    otherwise: Body
    symbols: tuple[int, ...] = ()


class Loop(NamedTuple):
    """The node's inputs are so many `carried` values, so many `scanned` arrays, and then what the bodies close over.

    The body takes those, with one row of each scanned array. It gives the next carried values, and then a row for each
    stack. The node's outputs are the last carried values, the stacks, and the number of iterations as a scalar int64.

    `foreach` has scanned arrays, and an iteration for each of their rows. If it `keeps_history`, further stacks come
    before the number of iterations, with the carried values that each iteration took.

    `while_loop` has a `condition` instead, which takes what the body takes, and gives a scalar bool before each
    iteration. It is not asked after `limit` iterations. Stacks have `limit` rows, of which the unused are zero; without
    a limit there are no stacks.
    """

    body: Body
    carried: int
    scanned: int = 0
    condition: Body | None = None
    limit: int | None = None
    keeps_history: bool = False
    symbols: tuple[int, ...] = ()


class LoopGradient(NamedTuple):
    """A loop from the last row to the first, with the inputs and outputs of a `Loop` but for the number of iterations.

    A `while_loop` keeps no history, whose length no plan can know. Then the last input is its number of iterations, the
    first scanned inputs are its initial values, and `forward` computes the history from those and what is closed over.
    """

    body: Body
    carried: int
    scanned: int
    forward: Body | None = None
    symbols: tuple[int, ...] = ()


ControlFlow: TypeAlias = If | Loop | LoopGradient


def bodies_of(attrs: object) -> dict[str, Body]:
    """By their roles."""
    if not isinstance(attrs, If | Loop | LoopGradient):
        return {}
    return {role: value for role, value in attrs._asdict().items() if isinstance(value, Body)}


def sizing_of(attrs: ControlFlow) -> Sizing:
    """In their own trace, Sizes stay as they are."""
    if sizes.symbols_of(attrs.symbols) is not None:
        return lambda tree: tree
    return sizes.Valuation(sizes.fixed(attrs.symbols))
