cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Block:
    cdef readonly int64_t nbytes
    cdef public bint is_scratch


@cython.final
cdef class Buffer:
    cdef readonly Block block
    cdef readonly int64_t offset
    cdef readonly tuple shape, strides
    cdef readonly object dtype

    cpdef Buffer on(self, Block block)
    cpdef bint is_dense(self, order=*) except -1
    cpdef bint fills_scratch(self) except -1
    cpdef Buffer view(self, shape, strides, int64_t offset=*)
