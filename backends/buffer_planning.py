"""Buffer planning: places temporaries in one stretch of memory, reusing what is dead."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

_Events: TypeAlias = Sequence[tuple[int, bool, int]]  # the step, whether a lifetime ends there, and its index

_CACHE_LINE = 64
_MOST_SPARE_BYTES = 2 << 20


class Lifetime(NamedTuple):
    nbytes: int
    first_step: int
    last_step: int


def plan_scratch(lifetimes: Sequence[Lifetime]) -> tuple[list[int], int]:
    """The offset of each temporary, and the bytes that they need together."""
    # An odd number of lines keeps buffers of equal size from starting in the same cache sets.
    sizes = [(-(-lifetime.nbytes // _CACHE_LINE) | 1) * _CACHE_LINE for lifetime in lifetimes]
    events = sorted(
        event
        for index, lifetime in enumerate(lifetimes)
        for event in ((lifetime.first_step, False, index), (lifetime.last_step, True, index))
    )
    packed = _packed(sizes, events)
    return _centred(sizes, events, packed[1] + min(packed[1] // 2, _MOST_SPARE_BYTES)) or packed


def _centred(sizes: Sequence[int], events: _Events, most_bytes: int) -> tuple[list[int], int] | None:
    """Temporaries take turns in a few slots, and lie in the middle of them. None if that needs over `most_bytes`.

    Threads divide a buffer in order, so each half of them keeps writing memory that it wrote last, whatever the sizes.
    Taking memory over from a core with another cache can double the time of a light kernel.
    """
    lengths: list[int] = []
    free: list[tuple[int, int]] = []  # lengths and slots, in order
    slots = [0] * len(sizes)
    for _, ends, index in events:
        if ends:
            bisect.insort(free, (lengths[slots[index]], slots[index]))
        elif free:
            _, slot = free.pop(min(bisect.bisect_left(free, (sizes[index], 0)), len(free) - 1))
            slots[index], lengths[slot] = slot, max(lengths[slot], sizes[index])
        else:
            slots[index] = len(lengths)
            lengths.append(sizes[index])
    *starts, total = itertools.accumulate(lengths, initial=0)
    if total > most_bytes:
        return None
    # All sizes are odd numbers of lines, so half a difference is whole lines.
    return [starts[slot] + (lengths[slot] - size) // 2 for slot, size in zip(slots, sizes, strict=True)], total


def _packed(sizes: Sequence[int], events: _Events) -> tuple[list[int], int]:
    offsets = [0] * len(sizes)
    space = _Space()
    for _, ends, index in events:
        if ends:
            space.free(offsets[index], offsets[index] + sizes[index])
        else:
            offsets[index] = space.take(sizes[index])
    return offsets, space.size


class _Space:
    def __init__(self) -> None:
        self.size = 0
        self._gap_ends: dict[int, int] = {}  # by start
        self._gap_starts: dict[int, int] = {}  # by end

    def take(self, nbytes: int) -> int:
        """From the smallest gap that fits, or else from the end."""
        fitting = [(end - start, start) for start, end in self._gap_ends.items() if end - start >= nbytes]
        start = min(fitting)[1] if fitting else self._gap_starts.get(self.size, self.size)
        end = self._gap_ends.pop(start, start)
        self._gap_starts.pop(end, None)
        if start + nbytes < end:
            self.free(start + nbytes, end)
        self.size = max(self.size, start + nbytes)
        return start

    def free(self, start: int, end: int) -> None:
        start, end = self._gap_starts.pop(start, start), self._gap_ends.pop(end, end)
        self._gap_ends[start], self._gap_starts[end] = end, start
