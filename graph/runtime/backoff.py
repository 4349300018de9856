"""When to spend time on a trace or a proof that may not pay."""

from collections import Counter
from collections.abc import Hashable

from glueball.nd.core import interrupts

GRAPHS_KEPT = 64
_LIKE_CALLS = 8


class Backoff:
    """Says when to try again something that has failed: after 1, 2, 4 and so on calls."""

    def __init__(self) -> None:
        self.interval, self._waiting = 1, 0

    def is_due(self) -> bool:
        self._waiting -= 1
        return self._waiting < 0

    def fail(self) -> None:
        self._waiting, self.interval = self.interval, 2 * self.interval


class RareCalls:
    """Tracing costs more than running imperatively, so where something keeps changing it waits for several like calls.

    The two ways round differently, and a resumed run must get the bits of an unbroken one, whatever calls came before.
    So nothing waits in a program that trains.
    """

    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()
        self._updates = interrupts.updates

    def is_worth_tracing(self, key: Hashable, trains: bool) -> bool:
        if trains or interrupts.updates != self._updates:
            return True
        if len(self._counts) > 16 * GRAPHS_KEPT:
            self._counts.clear()
        self._counts[key] += 1
        return self._counts[key] % _LIKE_CALLS == 0
