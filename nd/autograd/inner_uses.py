"""Uses of a value that the tape does not show, because they lie inside a node that stands for many operators.

`backward` does not need them. `grad` does, when it is asked about such a value.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from glueball.nd.core.tape import Edge, Node
from glueball.pyx.array import ndarray


class InnerUses(NamedTuple):
    """`gradient` gives what comes to the value from inside the node, from the gradients of some other `edges`."""

    edges: Sequence[Edge]
    gradient: Callable[[Sequence[ndarray | None]], ndarray | None]


Finder: TypeAlias = Callable[[], InnerUses | None]


class CompoundNode(Node):
    """Stands for many operators, some of which may read its own outputs."""

    __slots__ = ()

    def inner_uses(self, output: int) -> InnerUses | None:
        raise NotImplementedError


# For each node that repeats a view or a write made inside a compound node, what finds the uses of the original.
repeated: weakref.WeakKeyDictionary[Node, Finder] = weakref.WeakKeyDictionary()


def inner_uses_of(edge: Edge) -> InnerUses | None:
    node, output = edge
    if isinstance(node, CompoundNode):
        return node.inner_uses(output)
    return repeated[node]() if node in repeated else None
