"""What can look on while operators run."""

from collections.abc import Callable
from typing import Any

from glueball.nd.core.tape import Flow, Node
from glueball.pyx.array import ndarray


class Inspector:
    """This one changes nothing, except that hybridized blocks run imperatively under it."""

    runs_graphs = False
    reads_values = False  # of the arrays that operators take and give
    # If it is a list, every kernel's label and its start and end in nanoseconds are added to it.
    timeline: list[tuple[Any, int, int]] | None = None

    def origin(self) -> str | None:
        """What a new node of the tape remembers."""
        return None

    def intercept(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of an operator or an operation, or NotImplemented to let it run as usual."""
        return NotImplemented

    def backward(self, node: Node, gradients: dict[int, ndarray | None]) -> Flow:
        return node.backward(gradients)
