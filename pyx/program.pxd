from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

cdef struct Address:
    int64_t base, offset

cdef struct KernelCall:
    PyObject* kernel
    int first_operand


cdef class Program:
    cdef vector[KernelCall] steps
    cdef vector[Address] operands
    cdef readonly tuple kernels
    cdef readonly int64_t scratch_bytes
    cdef tuple outputs, constants, labels
    cdef int input_count
    cdef bint releases_gil

    cdef int fill(self, tuple inputs, tuple outputs) except -1
    cdef explain(self, error, size_t step)
    cdef int replay(self, char** data, size_t* step, size_t stop) except -1 nogil
    cdef int replay_interruptibly(self, char** data, size_t* step) except -1 nogil
    cdef int replay_timed(self, char** data, size_t* step, list timeline) except -1


cdef tuple promise(tuple layouts, device)
