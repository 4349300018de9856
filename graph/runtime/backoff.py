"""When to spend time on a trace or a proof that may not pay."""

GRAPHS_KEPT = 64


class Backoff:
    """Says when to try again something that has failed: after 1, 2, 4 and so on calls."""

    def __init__(self) -> None:
        self.interval, self._waiting = 1, 0

    def is_due(self) -> bool:
        self._waiting -= 1
        return self._waiting < 0

    def fail(self) -> None:
        self._waiting, self.interval = self.interval, 2 * self.interval
