"""Measures waiting, without the time for which the job was suspended."""

import time

POLL_SECONDS = 0.1


class Stopwatch:
    """To be read at least every `POLL_SECONDS`. A much longer gap means that nobody ran, so nobody was late."""

    def __init__(self) -> None:
        self._seconds, self._last = 0.0, time.monotonic()

    def read(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._last, 2 * POLL_SECONDS)
        self._last = now
        return self._seconds
