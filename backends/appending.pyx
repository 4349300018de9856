"""The CPU's kernel for the buffers of a key-value cache, and the program that lets it append in place.

The kernel is a pure function: its result has the used tokens of its source, then the new ones, and is undefined after
those. So the result may lie in the source's memory, as long as no other has claimed the places past those tokens.
"""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset
from libcpp.vector cimport vector

from glueball.pyx.array cimport data_of, ndarray
from glueball.pyx.kernels cimport Kernel
from glueball.pyx.memory cimport Storage, new_storage
from glueball.pyx.program cimport Program

from collections import Counter

TOO_FULL = (
    "the cache has a capacity of {limit} tokens, but would need {}; it cannot grow here, as in a loop or an exported "
    "model, so begin it with a larger capacity"
)
NEGATIVE = "the length of a cache cannot be negative, but is {}"

# Of an array of (batch, heads, tokens, width) whose last axis is dense. The strides count bytes.
cdef struct Tokens:
    int64_t count, sample_stride, head_stride, token_stride

# Positions among a program's outputs and inputs. The last two are negative if the result needs a buffer of its own.
cdef struct Handover:
    Py_ssize_t result, source, lengths


cdef Tokens tokens_of(buffer) except *:
    sample, head, token, _ = [stride * buffer.dtype.itemsize for stride in buffer.strides]
    return Tokens(buffer.shape[2], sample, head, token)


@cython.final
cdef class TokenCopy(Kernel):
    """Its operands are the source, int64 lengths, any `new` tokens or order of samples, and the result.

    The lengths are 0-d or go with the result's samples. If it `clears`, zeros follow the tokens.
    """

    cdef Tokens source, new
    cdef int64_t batch, heads, capacity, token_bytes
    cdef bint per_sample, appends, reorders, clears, keeps_layout

    def __init__(self, result, source, lengths, new, bint reorders, bint clears):
        self.batch, self.heads, self.capacity, width = result.shape
        self.token_bytes = width * result.dtype.itemsize
        self.source = tokens_of(source)
        self.new = Tokens(0, 0, 0, 0) if new is None else tokens_of(new)
        self.per_sample, self.appends, self.reorders, self.clears = lengths.ndim > 0, new is not None, reorders, clears
        self.keeps_layout = self.appends and source.shape == result.shape and source.is_dense()

    cdef int run(self, char** data) except -1 nogil:
        cdef const int64_t* lengths = <int64_t*>data[1]
        cdef char* result = data[2 + (self.appends or self.reorders)]
        cdef char* to = result
        cdef int64_t sample, head, used, chosen, end
        for sample in range(self.batch):
            used = lengths[sample * self.per_sample]
            if used < 0 or used > self.source.count or used + self.new.count > self.capacity:
                with gil:
                    raise ValueError(self.complaint(used))
        for sample in range(self.batch):
            used = lengths[sample * self.per_sample]
            end = used + self.new.count
            chosen = (<int64_t*>data[2])[sample] if self.reorders else sample
            for head in range(self.heads):
                if result != data[0]:
                    self.copy(to, data[0], self.source, chosen, head, used)
                if self.appends:
                    self.copy(to + used * self.token_bytes, data[2], self.new, sample, head, self.new.count)
                if self.clears:
                    memset(to + end * self.token_bytes, 0, (self.capacity - end) * self.token_bytes)
                to += self.capacity * self.token_bytes
        return 0

    cdef void copy(
        self, char* to, const char* start, const Tokens& tokens, int64_t sample, int64_t head, int64_t count
    ) noexcept nogil:
        cdef int64_t token
        if count == 0:
            return
        start += sample * tokens.sample_stride + head * tokens.head_stride
        if tokens.token_stride == self.token_bytes:
            memcpy(to, start, count * self.token_bytes)
        else:
            for token in range(count):
                memcpy(to + token * self.token_bytes, start + token * tokens.token_stride, self.token_bytes)

    cdef str complaint(self, used):
        if used < 0:
            return NEGATIVE.format(used)
        return TOO_FULL.format(used + self.new.count, limit=self.source.count)


@cython.final
cdef class SharedBuffer:
    """The memory of several versions of a cache. Each has a storage of its own, whose `owner` this is."""

    cdef Storage memory
    cdef void* newest  # the storage that may append; it is only compared
    cdef vector[int64_t] earlier_lengths  # of the version before that one

    cdef bint claim(self, Storage storage, ndarray lengths) except -1:
        """It never lets go of the GIL, so of several threads that continue one version only one succeeds."""
        cdef const int64_t* first = <int64_t*>data_of(lengths)
        cdef size_t sample
        if self.newest != <void*>storage:
            return False
        for sample in range(self.earlier_lengths.size()):
            if first[sample] < self.earlier_lengths[sample]:  # it was cut short, and the earlier one shows those places
                return False
        self.earlier_lengths.assign(first, first + lengths.count)
        self.newest = NULL
        return True


def has_undefined_places(ndarray array not None):
    return type(array._storage.owner) is SharedBuffer


cdef SharedBuffer claimed_buffer(ndarray source, ndarray lengths):
    data_of(source)  # which settles its storage
    cdef Storage storage = source._storage
    if type(storage.owner) is SharedBuffer and (<SharedBuffer>storage.owner).claim(storage, lengths):
        return storage.owner
    return None


@cython.final
cdef class AppendingProgram(Program):
    """Gives the outputs that `TokenCopy` makes a shared buffer: that of their source if it can, and else a new one."""

    cdef vector[Handover] handovers

    def __init__(self, handovers, *parts):
        Program.__init__(self, *parts)
        for result, source, lengths in handovers:
            self.handovers.push_back(Handover(result, source, lengths))

    cdef int fill(self, tuple inputs, tuple outputs) except -1:
        cdef SharedBuffer buffer
        cdef Storage storage
        for handover in self.handovers:
            storage = (<ndarray?>outputs[handover.result])._storage
            buffer = None
            if handover.source >= 0:
                buffer = claimed_buffer(inputs[handover.source], inputs[handover.lengths])
            if buffer is None:
                buffer = SharedBuffer.__new__(SharedBuffer)
                buffer.memory = new_storage(storage.nbytes, storage.device)
                buffer.memory.allocate()
            storage.owner, storage.data = buffer, buffer.memory.data
            buffer.newest = <void*>storage
        return Program.fill(self, inputs, outputs)


def handovers_of(steps, Py_ssize_t input_count, Py_ssize_t output_count):
    """What an `AppendingProgram` needs to know of these placed kernels. Nothing if a plain one will do."""
    copies = [step for step in steps if type(step.kernel) is TokenCopy and not (<TokenCopy>step.kernel).clears]
    if not copies:
        return []
    writers = Counter([base for step in steps for base, _ in step.writes])
    found = []
    for step in copies:
        (result, _), (source, source_offset), (lengths, lengths_offset) = step.writes[0], step.reads[0], step.reads[1]
        # Another kernel's result may take the place of one that has died.
        if input_count <= result < input_count + output_count and writers[result] == 1:
            are_inputs = max(source, lengths) < input_count and not (source_offset or lengths_offset)
            may_share = are_inputs and (<TokenCopy>step.kernel).keeps_layout
            found.append((result - input_count, *((source, lengths) if may_share else (-1, -1))))
    return found
