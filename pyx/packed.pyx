"""Weights in the forms that kernels like, kept beside the weights until those are written."""

cimport cython
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from glueball.pyx.array cimport ndarray
from glueball.pyx.memory cimport Storage

cdef int64_t last_serial = 0


@cython.final
cdef class PackedWeight:
    cdef ndarray array
    cdef vector[int64_t] origins  # what `origins_of` gave for the sources that it was made from


@cython.final
cdef class Packing:
    """`program` makes an array from the inputs at these positions. Plans that have the same `key` share it.

    It is kept on the storage of the first input, where a write drops it. A write to another shows in its version.
    """

    cdef vector[Py_ssize_t] positions
    cdef object key, program

    def __init__(self, positions, key, program):
        self.positions = positions
        self.key = frozenset([key])  # which remembers its hash, unlike a tuple
        self.program = program

    cdef ndarray result(self, list inputs):
        cdef ndarray first = inputs[self.positions[0]]
        cdef Storage storage = first._storage
        cdef vector[int64_t] origins
        if not self.origins_of(inputs, origins):
            storage.packed = None
            return self.computed(inputs)
        if storage.packed is None:
            storage.packed = {}
        cdef dict known = storage.packed
        key = (self.key, first.offset) if first.offset else self.key
        cdef PackedWeight packed = known.get(key)
        if packed is None or packed.origins != origins:
            packed = PackedWeight()
            packed.array, packed.origins = self.computed(inputs), origins
            known[key] = packed
        return packed.array

    cdef bint origins_of(self, list inputs, vector[int64_t]& origins) except -1:
        """Numbers that stand for the present contents of the sources, unless another library can write to one."""
        global last_serial
        cdef ndarray source
        origins.reserve(3 * self.positions.size())
        for position in self.positions:
            source = inputs[position]
            if source._storage.exposed:
                return False
            if source._storage.serial == 0:
                last_serial += 1
                source._storage.serial = last_serial
            origins.push_back(source._storage.serial)
            origins.push_back(source._storage.version)
            origins.push_back(source.offset)
        return True

    cdef ndarray computed(self, list inputs):
        sources = [inputs[position] for position in self.positions]
        return self.program(sources, (sources[0].device,))[0]


def with_packed_weights(inputs, packings):
    """The inputs, and after them the result of each packing."""
    cdef list arrays = list(inputs)
    cdef Packing packing
    for packing in packings:
        arrays.append(packing.result(arrays))
    return arrays
