"""Buffer planning: gives each operand an address. Results take over the memory of temporaries that are dead."""

import bisect
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from glueball.backends.buffer import Block, Buffer
from glueball.backends.interface import Address, Kernel, PlacedKernel

_Uses: TypeAlias = dict[Block, list[int]]  # the steps that touch each block, in order
_Events: TypeAlias = Sequence[tuple[int, bool, int]]  # the step, whether a lifetime ends there, and its index

_CACHE_LINE = 64
_MOST_SPARE_BYTES = 2 << 20


class KernelCall(NamedTuple):
    kernel: Kernel
    label: Any
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    in_place: Collection[tuple[Buffer, Buffer]]  # (read, written) pairs of one layout that could share memory
    is_idle_in_place: bool  # a plain copy, which has nothing to do if they do share it


def place(
    steps: Sequence[KernelCall], uses: _Uses, fixed: Sequence[Block], redirected: Mapping[Block, Block]
) -> tuple[list[PlacedKernel], int]:
    """The steps with their addresses, and the size of the scratch space, which is the base after `fixed`."""
    addresses = {block: (base, 0) for base, block in enumerate(fixed)}
    addresses |= {block: addresses[target] for block, target in redirected.items()}
    donated_to = _donate(steps, uses, redirected)
    scratch = [block for block in uses if block not in addresses and block not in donated_to]
    offsets, scratch_bytes = plan_scratch([Lifetime(x.nbytes, uses[x][0], uses[x][-1]) for x in scratch])
    addresses |= {block: (len(fixed), offset) for block, offset in zip(scratch, offsets, strict=True)}

    def address(buffer: Buffer) -> Address:
        base, offset = addresses[donated_to.get(buffer.block, buffer.block)]
        return base, offset + buffer.offset * buffer.dtype.itemsize

    placed = [
        PlacedKernel(step.kernel, list(map(address, step.reads)), list(map(address, step.writes)), step.label)
        for step in steps
        if not (step.is_idle_in_place and address(step.reads[0]) == address(step.writes[0]))
    ]
    return placed, scratch_bytes


def can_redirect(steps: Sequence[KernelCall], uses: _Uses, value: Buffer, target: Buffer) -> bool:
    """Whether `value` can be computed straight into the input `target`, without any kernel noticing."""
    if not (value.block in uses and value.fills_scratch() and target.offset == 0 and target.is_dense(value.order)):
        return False
    first_write, last_read = uses[value.block][0], uses.get(target.block, [-1])[-1]
    if last_read != first_write:
        return last_read < first_write
    # One kernel does both, so it has to be able to work in place.
    step = steps[first_write]
    reads = [read for read in step.reads if read.block is target.block]
    replaceable = [read for read, written in step.in_place if written.block is value.block]
    return all(read == target and read in replaceable for read in reads)


def _donate(steps: Sequence[KernelCall], uses: _Uses, redirected: Collection[Block]) -> dict[Block, Block]:
    """Buffer donation: puts a temporary where the result that it dies into will be. Gives that result for each."""
    donated_to: dict[Block, Block] = {}
    for index, step in reversed(list(enumerate(steps))):
        for read, written in step.in_place:
            receiver = donated_to.get(written.block, written.block)
            if (
                uses[read.block][-1] == index == uses[receiver][0]
                and read.block not in donated_to
                and receiver not in redirected  # an input, which has to keep its old values until now
                and read.fills_scratch()
                and written.size * written.dtype.itemsize == written.block.nbytes == read.block.nbytes
                and all(other == read for other in step.reads if other.block is read.block)
            ):
                donated_to[read.block] = receiver
                uses[receiver] = [uses[read.block][0], uses[receiver][-1]]
    return donated_to


class Lifetime(NamedTuple):
    nbytes: int
    first_step: int
    last_step: int


def plan_scratch(lifetimes: Sequence[Lifetime]) -> tuple[list[int], int]:
    """The offset of each temporary, and the bytes that they need together."""
    # An odd number of cache lines keeps buffers of equal size from starting in the same cache sets.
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
    slot_sizes: list[int] = []
    free: list[tuple[int, int]] = []  # slot_sizes and slots, in order
    slots = [0] * len(sizes)
    for _, ends, index in events:
        if ends:
            bisect.insort(free, (slot_sizes[slots[index]], slots[index]))
        elif free:
            _, slot = free.pop(min(bisect.bisect_left(free, (sizes[index], 0)), len(free) - 1))
            slots[index], slot_sizes[slot] = slot, max(slot_sizes[slot], sizes[index])
        else:
            slots[index] = len(slot_sizes)
            slot_sizes.append(sizes[index])
    *starts, total = itertools.accumulate(slot_sizes, initial=0)
    if total > most_bytes:
        return None
    # All sizes are odd numbers of cache lines, so half a difference is whole lines.
    return [starts[slot] + (slot_sizes[slot] - size) // 2 for slot, size in zip(slots, sizes, strict=True)], total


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
