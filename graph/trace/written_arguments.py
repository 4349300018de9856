"""A trace writes into a traced array, and the write is recorded again for the argument itself.

What was computed from the traced array has to count as a use of the argument, or `autograd.grad` would miss it.
"""

import functools
from collections.abc import Sequence

from glueball.nd.autograd.backward import propagate
from glueball.nd.autograd.inner_uses import Finder, InnerUses, repeated
from glueball.nd.core import views, writes
from glueball.nd.core.tape import Edge, Flat, OperatorNode
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call, edge_of


def record_again(argument: ndarray, written: Edge) -> None:
    """For a trace whose own tape stays in use. `written` is the traced array's place on it."""
    node, output = written
    # From a clone, so that only the uses inside the trace reach `written`.
    writes.record_write(argument, (node.clone(node.sources, node.saved), output))
    count_uses(argument, lambda: InnerUses([written], lambda cotangents: cotangents[0]))


def count_uses(argument: ndarray, find: Finder) -> None:
    """For an argument that has just been written, and for its base if it is a view."""
    base, chain = views.chain_to(argument, writes.is_tape_root)
    if edge := edge_of(argument):
        repeated[edge[0]] = find
    if chain and (edge := edge_of(base)):
        repeated[edge[0]] = functools.partial(_through_views, list(map(views.call_of, chain)), find)


def _through_views(calls: Sequence[Call], find: Finder) -> InnerUses | None:
    uses = find()
    if uses is None:
        return None

    def gradient(cotangents: Sequence[ndarray | None]) -> ndarray | None:
        base: Edge = (Flat(), 0)
        view = functools.reduce(lambda edge, call: (OperatorNode(call, [edge]), 0), calls, base)
        return propagate([(view, uses.gradient(cotangents))], release=False, boundary={base})[base]

    return InnerUses(uses.edges, gradient)
