"""A thread that makes sums while the program goes on, as far as all ranks offer the same ones in the same order.

Before each, the ranks compare its name. At the first difference they drop their offers up to the next `settle`. So no
rank has to promise what its backward passes will reach, and NCCL never starts a sum that another rank will not join.
"""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy
from numpy.typing import NDArray

_SETTLING = -1  # in place of a name
_EAGER_POLLS, _SHORT_NAPS, _NAP_SECONDS = 20, 500, 0.0001


class Offer(Protocol):
    def add_up(
        self, over_mpi: Callable[[NDArray[Any]], None], wait_until: Callable[[Callable[[], bool]], None]
    ) -> None:
        """The end of it may be left to a GPU."""

    def rejoin(self) -> None:
        """Makes it safe for the main thread to use or to free."""


def poll(is_done: Callable[[], bool]) -> None:
    """A blocking call would spin on a core that backward needs. It is the main thread that keeps the deadline."""
    polls = 0
    while not is_done():
        polls += 1
        if polls > _EAGER_POLLS:
            time.sleep(_NAP_SECONDS if polls < _SHORT_NAPS else 10 * _NAP_SECONDS)


class Background:
    """`start_sum(communicator, vector)` gives MPI's requests."""

    def __init__(self, mpi: Any, communicator: Any, start_sum: Callable[[Any, NDArray[Any]], Sequence[Any]]) -> None:
        self._mpi, self._communicator, self._start_sum = mpi, communicator, start_sum
        self.is_available: bool = mpi.Query_thread() == mpi.THREAD_MULTIPLE
        self._offers: queue.SimpleQueue[tuple[int, Offer] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._started: list[Offer] = []
        self._error: BaseException | None = None

    def offer(self, name: int, offer: Offer) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="glueball-sums", daemon=True)
            self._thread.start()
        self._offers.put((name, offer))

    def settle(self, wait_until: Callable[[Callable[[], bool]], None]) -> None:
        """All ranks call it together. Each offer has then been dropped, or is summed before a GPU's later work."""
        if (thread := self._thread) is None:
            self._all_name(_SETTLING, wait_until)
            return

        def has_ended() -> bool:
            thread.join(10 * _NAP_SECONDS)
            return not thread.is_alive()

        self._offers.put(None)
        wait_until(has_ended)
        while self._started:
            self._started.pop().rejoin()
        self._thread, error, self._error = None, self._error, None
        if error is not None:
            self._offers = queue.SimpleQueue()
            raise error

    def _all_name(self, name: int, wait_until: Callable[[Callable[[], bool]], None]) -> bool:
        own, names = numpy.array([name], numpy.int64), numpy.empty(self._communicator.Get_size(), numpy.int64)
        wait_until(self._communicator.Iallgather(own, names).Test)
        return bool((names == name).all())

    def _over_mpi(self, vector: NDArray[Any]) -> None:
        self._mpi.Request.Waitall(self._start_sum(self._communicator, vector))  # all ranks are known to be there

    def _serve(self) -> None:
        is_in_step = True
        try:
            for name, offer in iter(self._offers.get, None):
                if is_in_step := is_in_step and self._all_name(name, poll):
                    self._started.append(offer)
                    offer.add_up(self._over_mpi, poll)
            if is_in_step:
                self._all_name(_SETTLING, poll)
        except BaseException as error:
            self._error = error
