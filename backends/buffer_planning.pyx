"""Buffer planning: gives each operand an address. Results take over the memory of temporaries that are dead.

`uses` lists for each block the steps that touch it, in order.
"""

cimport cython
from libc.stdint cimport int64_t
from libcpp.algorithm cimport sort
from libcpp.map cimport map as ordered_map
from libcpp.set cimport set as ordered_set
from libcpp.utility cimport pair
from libcpp.vector cimport vector

from cython.operator cimport dereference, predecrement

from glueball.backends.buffer cimport Block, Buffer

from glueball.backends.interface import PlacedKernel

cdef enum:
    CACHE_LINE = 64
    MOST_SPARE_BYTES = 2 << 20

# A lifetime starts or ends: twice the step, and one more for an end; then the lifetime's index.
ctypedef pair[int64_t, int64_t] Event
ctypedef pair[int64_t, int64_t] Slot  # its size and its number


@cython.final
cdef class KernelCall:
    """`in_place` has the (read, written) pairs of one layout that could share memory.

    One that `is_idle_in_place` is a plain copy, which has nothing to do if they do share it.
    """

    def __init__(self, kernel, label, reads, writes, in_place, bint is_idle_in_place):
        self.kernel, self.label, self.is_idle_in_place = kernel, label, is_idle_in_place
        self.reads, self.writes, self.in_place = list(reads), list(writes), list(in_place)


cpdef note_uses(dict uses, KernelCall step, position):
    cdef Buffer buffer
    cdef list known
    for buffer in step.reads + step.writes:
        known = uses.get(buffer.block)
        if known is None:
            uses[buffer.block] = [position]
        elif last_of(known) != position:
            known.append(position)


cdef inline last_of(list steps):
    return steps[len(steps) - 1]


def place(list steps, dict uses, fixed, dict redirected, int64_t alignment):
    """The steps with their addresses, and the size of the scratch space, which is the base after `fixed`."""
    cdef Block block
    cdef KernelCall step
    cdef dict addresses = {block: (base, 0) for base, block in enumerate(fixed)}
    addresses.update({block: addresses[target] for block, target in redirected.items()})
    cdef dict donated_to = donate(steps, uses, redirected)
    scratch = [block for block in uses if block not in addresses and block not in donated_to]
    scale = alignment // CACHE_LINE  # offsets come as whole cache lines, which stand for larger units
    lifetimes = [(-(-block.nbytes // scale), uses[block][0], last_of(uses[block])) for block in scratch]
    offsets, scratch_bytes = plan_scratch(lifetimes)
    addresses.update({block: (len(fixed), scale * offset) for block, offset in zip(scratch, offsets)})
    addresses.update({block: addresses[receiver] for block, receiver in donated_to.items()})
    placed = []
    for step in steps:
        reads, writes = addresses_of(step.reads, addresses), addresses_of(step.writes, addresses)
        if not (step.is_idle_in_place and reads[0] == writes[0]):
            placed.append(tuple.__new__(PlacedKernel, (step.kernel, reads, writes, step.label)))
    return placed, scale * scratch_bytes


cdef list addresses_of(list buffers, dict addresses):
    cdef Buffer buffer
    cdef list found = []
    for buffer in buffers:
        address = addresses[buffer.block]
        found.append((address[0], address[1] + buffer.offset * buffer.dtype.itemsize) if buffer.offset else address)
    return found


def count_elements(list steps):
    """Those that the kernels read and write, as a measure of the work."""
    cdef KernelCall step
    return sum([buffer.size for step in steps for buffer in step.reads + step.writes])


def can_redirect(list steps, dict uses, Buffer value not None, Buffer target not None):
    """Whether `value` can be computed straight into the input `target`, without any kernel noticing."""
    if not (value.block in uses and value.fills_scratch() and target.offset == 0 and target.is_dense(value.order)):
        return False
    first_write, last_read = uses[value.block][0], last_of(uses.get(target.block, [-1]))
    if last_read != first_write:
        return last_read < first_write
    # One kernel does both, so it has to be able to work in place.
    cdef KernelCall step = steps[first_write]
    replaceable = [read for read, written in step.in_place if written.block is value.block]
    return all([read == target and read in replaceable for read in step.reads if read.block is target.block])


cdef dict donate(list steps, dict uses, dict redirected):
    """Buffer donation: puts a temporary where the result that it dies into will be. Gives that result for each."""
    cdef dict donated_to = {}
    cdef KernelCall step
    cdef Buffer read, written, other
    cdef Py_ssize_t index
    for index in range(len(steps) - 1, -1, -1):
        step = steps[index]
        for read, written in step.in_place:
            receiver = donated_to.get(written.block, written.block)
            if (
                last_of(uses[read.block]) == index == uses[receiver][0]
                and read.block not in donated_to
                and receiver not in redirected  # an input, which has to keep its old values until now
                and read.fills_scratch()
                and written.size * written.dtype.itemsize == written.block.nbytes == read.block.nbytes
                and all([other == read for other in step.reads if other.block is read.block])
            ):
                donated_to[read.block] = receiver
                uses[receiver] = [uses[read.block][0], last_of(uses[receiver])]
    return donated_to


def plan_scratch(lifetimes):
    """The offset of each temporary, and the bytes that they need together.

    A lifetime is a number of bytes, the first step and the last.
    """
    cdef vector[int64_t] sizes
    cdef vector[Event] events
    cdef int64_t nbytes, first, last, total = 0
    for nbytes, first, last in lifetimes:
        if nbytes > (1 << 60) - total:  # so that no offset overflows
            raise MemoryError(f"a temporary array of {nbytes} bytes does not fit in memory")
        events.push_back(Event(2 * first, sizes.size()))
        events.push_back(Event(2 * last + 1, sizes.size()))
        # An odd number of cache lines keeps buffers of equal size from starting in the same cache sets.
        sizes.push_back(((nbytes + CACHE_LINE - 1) // CACHE_LINE | 1) * CACHE_LINE)
        total += nbytes
    sort(events.begin(), events.end())
    offsets, total = packed(sizes, events)
    return centred(sizes, events, total + min(total // 2, <int64_t>MOST_SPARE_BYTES)) or (offsets, total)


cdef tuple centred(vector[int64_t]& sizes, vector[Event]& events, int64_t most_bytes):
    """Temporaries take turns in a few slots, and lie in the middle of them. None if that needs over `most_bytes`.

    Threads divide a buffer in order, so each half of them keeps writing memory that it wrote last, whatever the sizes.
    Taking memory over from a core with another cache can double the time of a light kernel.
    """
    cdef vector[int64_t] slot_sizes, starts, slots
    cdef ordered_set[Slot] free
    cdef ordered_set[Slot].iterator chosen
    cdef int64_t index, slot, total = 0
    slots.resize(sizes.size())
    for event in events:
        index = event.second
        if event.first % 2:
            free.insert(Slot(slot_sizes[slots[index]], slots[index]))
        elif free.empty():
            slots[index] = slot_sizes.size()
            slot_sizes.push_back(sizes[index])
        else:  # the smallest that fits, or else the largest
            chosen = free.lower_bound(Slot(sizes[index], 0))
            if chosen == free.end():
                predecrement(chosen)
            slot = slots[index] = dereference(chosen).second
            slot_sizes[slot] = max(slot_sizes[slot], sizes[index])
            free.erase(chosen)
    for size in slot_sizes:
        starts.push_back(total)
        total += size
    if total > most_bytes:
        return None
    # All sizes are odd numbers of cache lines, so half a difference is whole lines.
    return [starts[slots[at]] + (slot_sizes[slots[at]] - sizes[at]) // 2 for at in range(sizes.size())], total


cdef tuple packed(vector[int64_t]& sizes, vector[Event]& events):
    cdef vector[int64_t] offsets
    cdef Space space = Space()
    offsets.resize(sizes.size())
    for event in events:
        if event.first % 2:
            space.free(offsets[event.second], offsets[event.second] + sizes[event.second])
        else:
            offsets[event.second] = space.take(sizes[event.second])
    return offsets, space.size


@cython.final
cdef class Space:
    cdef int64_t size
    cdef ordered_map[int64_t, int64_t] gap_ends  # by start
    cdef ordered_map[int64_t, int64_t] gap_starts  # by end

    cdef int64_t take(self, int64_t nbytes) except -1:
        """From the smallest gap that fits, or else from the end."""
        cdef int64_t start = self.gap_starts[self.size] if self.gap_starts.count(self.size) else self.size
        cdef int64_t end, smallest = -1
        for gap in self.gap_ends:
            if gap.second - gap.first >= nbytes and (smallest < 0 or gap.second - gap.first < smallest):
                start, smallest = gap.first, gap.second - gap.first
        end = self.remove_gap_at(start)
        if start + nbytes < end:
            self.free(start + nbytes, end)
        self.size = max(self.size, start + nbytes)
        return start

    cdef int64_t remove_gap_at(self, int64_t start) except -1:
        """Gives its end, or the start if there is none."""
        if not self.gap_ends.count(start):
            return start
        cdef int64_t end = self.gap_ends[start]
        self.gap_ends.erase(start)
        self.gap_starts.erase(end)
        return end

    cdef int free(self, int64_t start, int64_t end) except -1:
        end = self.remove_gap_at(end)
        if self.gap_starts.count(start):
            start = self.gap_starts[start]
            self.remove_gap_at(start)
        self.gap_ends[start], self.gap_starts[end] = end, start
        return 0
