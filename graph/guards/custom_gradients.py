"""What the traced `backward` of a user's `autograd.Function` relies on.

Imperatively it is called in each backward pass, and sees the state of that moment. A graph traces it along with
`forward`, so its backward plan is valid only while that state is the same.
"""

import contextlib
from collections.abc import Iterable, Iterator

from glueball.graph.guards.guard import Guard
from glueball.graph.trace.base import UnprovedError, UnrepeatableError
from glueball.graph.trace.tracer import GraphTracer
from glueball.nd.autograd.function import _FunctionNode
from glueball.nd.core.modes import is_training
from glueball.nd.core.tape import Node


class CustomGradients:
    def __init__(self, tracer: GraphTracer, nodes: Iterable[_FunctionNode]) -> None:
        self._guard = Guard(thorough=True)
        for node in nodes:
            self._guard.watch((node.function, node.description), node.name)
        if self._guard.obstacle:
            raise UnprovedError(f"in a Function's backward {self._guard.obstacle}")
        captured = {id(given.array) for given in tracer.captured}
        if any(tracer.knows(x) and id(x) not in captured for x in self._guard.arrays):
            raise UnrepeatableError("a Function's backward uses an array of forward that it was not given to keep")
        self._storages = [x._storage for x in self._guard.arrays]

    @classmethod
    def among(cls, tracer: GraphTracer, nodes: Iterable[Node]) -> "CustomGradients | None":
        found = [node for node in nodes if isinstance(node, _FunctionNode)]
        return cls(tracer, found) if found else None

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """No backward pass has been asked for yet, so tracing one must leave nothing behind."""
        try:
            yield
        finally:
            change = self._guard.undo()
        if change is not None:
            raise UnprovedError(f"a Function's backward changes {change.what}")
        self._guard.finish()

    def versions(self) -> list[int]:
        """Of the arrays that it can reach without their having been saved."""
        return [storage.version for storage in self._storages]

    def are_as_traced(self, versions_after_forward: list[int]) -> bool:
        return is_training() and self.versions() == versions_after_forward and self._guard.holds()
