cimport cython


@cython.final
cdef class KernelCall:
    cdef readonly object kernel, label
    cdef readonly list reads, writes, in_place
    cdef readonly bint is_idle_in_place


cpdef note_uses(dict uses, KernelCall step, position)
