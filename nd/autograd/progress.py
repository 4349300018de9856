"""Tells listeners of each gradient as soon as `backward` has finished it, so that they can start to send it."""

import threading
import weakref
from collections import Counter
from collections.abc import Collection, Iterable
from contextvars import ContextVar
from typing import Protocol

from glueball.nd.core.tape import Edge, Leaf, Node
from glueball.pyx.array import ndarray


class Listener(Protocol):
    def begin_pass(self) -> Collection[Leaf]:
        """The variables that it wants to hear of in this backward pass."""

    def receive(self, leaf: Leaf, gradient: ndarray) -> None:
        """What the pass will write or add to the variable's gradient, unless it fails. Some come without notice."""

    def end_pass(self, reached: Collection[Leaf]) -> None:
        """These variables now have their gradients."""


listeners: "list[weakref.ref[Listener]]" = []


def listen(listener: Listener) -> None:
    """For as long as it lives."""
    listeners.append(weakref.ref(listener, listeners.remove))


class Progress:
    """Of one backward pass. A gradient is finished once the oldest node that uses its variable has had its turn."""

    def __init__(self, starts: Iterable[Edge]) -> None:
        self._listeners = [listener for each in listeners.copy() if (listener := each()) is not None]
        self._waiting: dict[Node, Listener] = {}
        if threading.current_thread() is threading.main_thread():
            self._waiting = {leaf: listener for listener in self._listeners for leaf in listener.begin_pass()}
        self._uses: Counter[Node] = Counter()
        self._last_users: dict[Node, Node] = {}
        self._finished_by: dict[Node, list[Node]] = {}
        if self._waiting:
            self._survey([node for node, _ in starts])

    def _survey(self, pending: list[Node]) -> None:
        self._uses.update(pending)
        pending = list(self._uses)
        while pending:
            node = pending.pop()
            for source, _ in filter(None, node.sources):
                self._uses[source] += 1
                if self._uses[source] == 1:
                    pending.append(source)
                if source in self._waiting and node.sequence <= self._last_users.get(source, node).sequence:
                    self._last_users[source] = node
        for leaf, node in self._last_users.items():
            self._finished_by.setdefault(node, []).append(leaf)

    def finished_by(self, node: Node) -> list[Node]:
        """The variables that are still waited for, and that nothing reaches after this node."""
        return [leaf for leaf in self._finished_by.get(node, ()) if leaf in self._waiting]

    def is_only_user(self, node: Node, variable: Node) -> bool:
        return variable in self._waiting and self._uses[variable] == 1 and self._last_users.get(variable) is node

    def announce(self, variable: Node, gradient: ndarray) -> None:
        assert isinstance(variable, Leaf)
        self._waiting.pop(variable).receive(variable, gradient)

    def end(self, reached: Collection[Leaf]) -> None:
        for listener in self._listeners:
            listener.end_pass(reached)


current_progress: ContextVar[Progress | None] = ContextVar("glueball_progress", default=None)
