"""What a tracer needs of a guard. Whoever starts a trace hands it a real one, from `graph.guards`, if it needs that."""

from collections.abc import Callable
from typing import Any, NamedTuple

from glueball.graph.ir.descriptions import TracedArguments


class Change(NamedTuple):
    what: str
    is_plain: bool  # a number or a string was replaced, which may well come back


class BaseGuard:
    """It watches nothing, which is enough for a trace that runs none of the user's code."""

    def watch(self, value: object, label: str = "") -> None:
        """The trace relies on this value, and on all that can be reached from it."""

    def ignore(self, value: object) -> None:
        """For an object that is new on each call, so that changing it leaves nothing behind."""

    def obstruct(self, obstacle: str) -> None:
        """Nothing is proved, for this reason."""

    def change(self) -> Change | None:
        """The first thing that is no longer as it was when it was watched."""

    def undo(self) -> Change | None:
        """Put back what has changed since it was watched, and tell the first such thing."""

    def rewrite_changes(self, rewrite: Callable[[Any], Any]) -> None:
        """Passes what a call has stored through `rewrite`."""

    def finish_call(self, given: TracedArguments, result: Any) -> tuple[str, bool]:
        """Why the call that has just returned is not proved, if so, and whether that is because it stores state."""
        return "", False
