"""Notices when the Python state that a function can reach has changed."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from glueball.graph.guards.reach import Reachable
from glueball.graph.ir import descriptions
from glueball.graph.trace.base_guard import Change
from glueball.pyx.array import ndarray
from glueball.pyx.snapshot import Snapshot


class Guard(Reachable):
    """`watch` what a call starts from before it runs, and `finish` after. Then `holds` says if all is as it was.

    Without an `obstacle`, that proves that the call would do the same again.
    """

    @classmethod
    def of_call(cls, function: Any, owner: object, description: Hashable, arrays: Sequence[ndarray]) -> "Guard":
        """`description` is that of the arguments, and `arrays` are those among them."""
        guard = cls(owner)
        guard.watch(function)
        for kind in descriptions.classes_in(description):
            guard.watch(kind, "an argument")
        if any(map(guard.has_seen, arrays)) or (guard.compares_identity and descriptions.holds_containers(description)):
            guard.obstruct("it could tell an argument from an equal one by `is`")
        return guard

    def change(self) -> Change | None:
        for watch, names in self._settling:
            watch.accept(names)
        return next(filter(None, (watch.change() for watch in self._watches)), None)

    def undo(self) -> Change | None:
        change = self.change()
        for watch in self._watches:
            if watch.change() is not None:
                watch.undo()
        return change

    def rewrite_changes(self, rewrite: Callable[[Any], Any]) -> None:
        for watch in self._watches:
            if watch.change() is not None:
                watch.rewrite(rewrite)

    def finish(self) -> Change | None:
        """What the call itself changed, if anything."""
        change = self.change()
        for watch in self._watches:
            watch.forget_unnamed()
        self._end_search()
        self.snapshot.add_arrays(self.arrays)
        return change

    def finish_call(self, given: descriptions.TracedArguments, result: Any) -> tuple[str, bool]:
        containers = (x for _, x in descriptions.subtrees(result) if type(x) in (list, dict))
        is_own = not any(self.has_seen(x) or given.has_given(x) for x in containers)
        shares_fields = self._shares_fields(given, result)
        if change := self.finish():
            return f"it changes {change.what}", True
        if given.changed():
            return "it changes a list or dict that it was given", True
        if shares_fields and not self.obstacle:
            return "it returns a key-value cache or one of its fields, which something else holds too", False
        return self.obstacle or ("" if is_own else "it returns a list or dict that it did not make"), False

    def _shares_fields(self, given: descriptions.TracedArguments, result: Any) -> bool:
        """A graph would return such a field as an array of its own, which later writes to the other would not reach."""
        caches = descriptions.showing(result)
        fields = [field._storage for cache in caches for field in cache]
        fields += (field._storage for field, _ in given.shown_fields)
        if len(set(fields)) < len(fields) or any(map(self.has_seen, caches)):
            return True
        return bool(fields) and not set(fields).isdisjoint(x._storage for x in descriptions.arrays_in(result))

    def holds(self, owner: object = None, arguments: Sequence[ndarray] = ()) -> bool:
        """Not if an argument is an array that the function can also reach, since `is` could tell."""
        if self.snapshot.holds(owner, tuple(arguments)):
            return True
        if not self.snapshot.admits(owner, tuple(arguments)) or self.change() is not None:
            return False
        snapshot = Snapshot(owner)
        snapshot.add_arrays(self.arrays)
        for watch in self._watches:
            watch.add_to(snapshot)
        if self.change() is not None:  # by another thread, while the snapshot was taken
            return False
        snapshot.is_taken, self.snapshot = True, snapshot
        return True
