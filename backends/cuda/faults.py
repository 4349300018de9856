"""Bad ids and labels that kernels have met, which the host learns of when it next waits."""

import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy
from numpy.typing import NDArray

# Takes the position of the first bad value, and the two int64 words that the kernel reported with it.
Explanation: TypeAlias = Callable[[int, NDArray[Any]], Exception]

RECORD_BYTES = 40  # of a `FaultRecord` in checks.cuh
_TO_HOST = 2  # cudaMemcpyKind
_FOUND_LATE = (
    "The GPU found this after the call had returned. From then until now it has skipped all writes into older arrays, "
    "such as weights. What was computed from the bad value, or by a call that skipped a write, is meaningless."
)
check_numbers = itertools.count(1)


class CallingLine(NamedTuple):
    """Where an operator outside a graph was called."""

    file: str
    number: int

    def explain(self, error: BaseException) -> None:
        vars(error)["_site"] = self  # so that a graph which happens to be waiting does not claim it
        error.args = (f"{error.args[0]} (called at {self.file}:{self.number})",)


def calling_line() -> CallingLine:
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("glueball."):
        frame = frame.f_back
    return CallingLine(frame.f_code.co_filename, frame.f_lineno)


class Faults:
    """A record in a GPU's memory, which keeps the first fault until it has been raised."""

    def __init__(self, cuda: Any, stream: Any, is_deferred: bool) -> None:
        self._runtime, self._stream, self.is_deferred = cuda.runtime, stream, is_deferred
        self._record = cuda.alloc(RECORD_BYTES)
        self.address: int = self._record.ptr
        # By their numbers, the checks that were queued since the record was last read, each with its site.
        self.outstanding: dict[int, tuple[Explanation, Any]] = {}
        self.newer_arrays: set[int] = set()  # than all checks, by address; they hold nothing from before a fault
        self._clear()

    def expect(self, checks: Mapping[int, tuple[Explanation, Any]]) -> None:
        if checks:
            self.outstanding.update(checks)
            self.newer_arrays.clear()

    def _clear(self) -> None:
        self._runtime.memsetAsync(self.address, 0, RECORD_BYTES, self._stream.ptr)

    def raise_first(self, forgets: bool = True) -> None:
        """Waits for the GPU, which has to be the current one."""
        words = numpy.empty(RECORD_BYTES // 8, numpy.int64)
        self._runtime.memcpyAsync(words.ctypes.data, self.address, words.nbytes, _TO_HOST, self._stream.ptr)
        self._stream.synchronize()
        if not words[0]:
            return self.outstanding.clear()
        explanation, site = self.outstanding[int(words[0])]
        error = explanation(int(words[1]), words[2:4])
        if site is not None:
            site.explain(error)
        if self.is_deferred:
            error.add_note(_FOUND_LATE)
        if forgets:
            self._clear()
            self.outstanding.clear()
        raise error
