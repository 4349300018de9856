"""Gradients that exist only if the values say so, as those from a branch of a traced `cond`.

Zeros cannot stand for them, because zero times an infinite derivative is NaN. So each travels with its condition, and
becomes zero only where it meets another gradient or ends. They occur only in traces.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from glueball.nd.core.tape import Edge, Node, Owned, Patch, Rows
from glueball.nd.ops.primitives.elementwise import where
from glueball.pyx.array import ndarray

Term: TypeAlias = ndarray | Patch | Rows | Owned

_numbers = itertools.count()


class _Flag:
    __slots__ = ("array", "number")

    def __init__(self, array: ndarray) -> None:
        self.array, self.number = array, next(_numbers)


# It holds if any of its flags is true. Equal conditions are found without their values.
Condition: TypeAlias = frozenset[_Flag]


class Conditional(NamedTuple):
    """Unless the condition holds there is no gradient, and `term` has meaningless values."""

    term: Term | None
    condition: Condition


class Presence(NamedTuple):
    """When there is a gradient, if not always. If it `is_always_reached`, it is known to be zero otherwise."""

    condition: Condition | None = None
    is_always_reached: bool = True


class BranchingNode(Node):
    """It is told the conditions of its outputs' gradients, and gives each of its sources' a condition of its own."""

    __slots__ = ()

    def backward_if(
        self, gradients: Mapping[int, ndarray | None], conditions: Mapping[int, Condition | None]
    ) -> Iterable[tuple[Edge, Any]]:
        raise NotImplementedError


def condition_of(flag: ndarray) -> Condition:
    """For a scalar bool."""
    return frozenset([_Flag(flag)])


def truth_of(condition: Condition) -> ndarray:
    flags = sorted(condition, key=operator.attrgetter("number"))
    return functools.reduce(operator.or_, (flag.array for flag in flags))


def zero_unless(condition: Condition, term: Term) -> Term:
    flag = truth_of(condition)
    if isinstance(term, Patch):
        return term._replace(values=where(flag, term.values, 0))
    if isinstance(term, Rows):
        return term._replace(arrays=(where(flag, term.arrays[0], 0), *term.arrays[1:]))
    masked: ndarray = where(flag, term.array if isinstance(term, Owned) else term, 0)
    return masked
