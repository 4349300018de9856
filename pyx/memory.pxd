cimport cython
from libc.stdint cimport int64_t


@cython.final
@cython.no_gc
cdef class Storage:
    cdef char* data  # null while a trace has only promised the contents
    cdef readonly int64_t nbytes
    cdef readonly object device
    cdef public int64_t version  # counts writes
    cdef public int64_t tape_epoch  # counts recorded writes, after which views must be linked again
    cdef public bint saved  # the tape has kept this since the last write
    cdef public object last_write
    cdef public object copies_on_write
    cdef public bint saved_in_part  # the tape has kept a part of this since it was last written whole
    cdef public object write_map  # then says which elements were written when
    cdef readonly object owner  # of the memory, if it is not from the pool
    cdef public bint exposed  # outside code can write to the memory without the version showing it
    cdef readonly bint on_gpu  # then `data` is an address that only the GPU can follow
    cdef readonly object holder  # of memory from a registered allocator
    cdef public object pending  # an event after which a GPU's copy from or to this host memory is over
    cdef public object packed  # what graphs have made from the present contents, such as packed weights
    cdef int64_t serial  # 0, or a number that no other storage ever has, nor this one after a write has ended
    cdef object __weakref__

    cdef int allocate(self) except -1


cdef bint is_gpu(device) except -1
cdef Storage new_storage(int64_t nbytes, device)
cdef char* allocate(int64_t nbytes) except NULL
cdef void release(char* data) noexcept
