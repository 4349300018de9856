"""Ends the whole job when one rank raises, leaves or falls silent. Left to itself, MPI would wait for ever."""

import atexit
import os
import sys
import time
from collections.abc import Callable
from types import TracebackType
from typing import Any, NoReturn

import numpy

from glueball.train.distributed.sentinel import Sentinel
from glueball.train.stopwatch import Stopwatch

timeout = 600.0

_GOODBYE, _WAITING = 0, 1
# A transfer moves on only while it is polled, so short waits never sleep.
_EAGER_SECONDS, _NAP_SECONDS = 0.05, 0.0005
_ROLL_CALL_SECONDS = 2.0


def named(ranks: list[int]) -> str:
    return f"rank {ranks[0]}" if len(ranks) == 1 else f"ranks {', '.join(map(str, ranks))}"


class Watchdog:
    """Waits for exchanges, and meanwhile listens to what the other ranks say about themselves."""

    def __init__(self, mpi: Any, communicator: Any, when_all_have_left: Callable[[], None]) -> None:
        self._communicator, self._rank = communicator, communicator.Get_rank()
        self._others = [rank for rank in range(communicator.Get_size()) if rank != self._rank]
        self._mpi, self._when_all_have_left = mpi, when_all_have_left
        self._process, self._exchanges, self._has_left = os.getpid(), 0, False
        self._gone: dict[int, int] = {}  # how many exchanges each had finished
        self._waiting: set[int] = set()
        self._sent: list[tuple[Any, Any]] = []  # a buffer must outlive its request
        if self._others:
            self._show_exception, sys.excepthook = sys.excepthook, self._on_exception
            atexit.register(self._leave)
            self._sentinel = Sentinel(self._rank)
            # MPI_Finalize deletes this attribute, should the program call it before it ends.
            mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=lambda *_: self._leave()), None)

    def wait(self, is_done: Callable[[], bool], activity: str) -> None:
        stopwatch = Stopwatch()
        while not is_done():
            if (waited := stopwatch.read()) < _EAGER_SECONDS:
                os.sched_yield()
                continue
            self._listen()
            if gone := [rank for rank, finished in self._gone.items() if finished <= self._exchanges]:
                self._abort(
                    f"{named(gone)} exited, but rank {self._rank} waits for it in {activity}; every rank must make "
                    "the same calls, so give each the same number of batches"
                )
            if waited > timeout or self._waiting:
                self._call_the_roll(activity)
            time.sleep(_NAP_SECONDS)
        self._exchanges += 1

    def _tell(self, news: int) -> None:
        message = numpy.array([self._rank, news, self._exchanges], numpy.int64)
        self._sent += [(self._communicator.Isend(message, rank), message) for rank in self._others]

    def _listen(self) -> None:
        message = numpy.empty(3, numpy.int64)
        while self._communicator.Iprobe():
            self._communicator.Recv(message)
            rank, news, exchanges = message.tolist()
            if news == _GOODBYE:
                self._gone[rank] = exchanges
            else:
                self._waiting.add(rank)

    def _call_the_roll(self, activity: str) -> NoReturn:
        """Every rank that waits answers, so the others are at fault."""
        self._tell(_WAITING)
        end = time.monotonic() + _ROLL_CALL_SECONDS
        while time.monotonic() < end:
            self._listen()
            time.sleep(_NAP_SECONDS)
        if any(rank < self._rank for rank in self._waiting):  # one report is enough
            time.sleep(_ROLL_CALL_SECONDS)
        silent = [rank for rank in self._others if rank not in self._waiting]
        fault = f"{named(silent)} did not reach {activity}" if silent else f"the network did not finish {activity}"
        self._abort(f"{fault} within {timeout:g} s; if that is no fault, allow more with mpi.set_timeout")

    def _on_exception(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        self._show_exception(kind, error, trace)
        if os.getpid() == self._process:
            self._abort(f"rank {self._rank} raised {kind.__name__}")

    def _abort(self, reason: str) -> NoReturn:
        sys.stdout.flush()
        sys.stderr.write(f"Glueball ends the job: {reason}\n")
        sys.stderr.flush()
        time.sleep(0.3)  # the launcher drops what it has not passed on yet
        self._sentinel.dismiss()
        self._communicator.Abort(1)
        os._exit(1)

    def _leave(self) -> None:
        """Stays until all have left, as `MPI_Finalize` would, but asleep."""
        if os.getpid() != self._process or self._has_left:
            return
        self._has_left = True
        self._tell(_GOODBYE)
        while len(self._gone) < len(self._others):
            self._listen()
            time.sleep(20 * _NAP_SECONDS)
        self._mpi.Request.Waitall([request for request, _ in self._sent])
        self._when_all_have_left()
        self._sentinel.dismiss()
