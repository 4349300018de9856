"""The memory behind arrays."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint64_t, uintptr_t

import os
from _thread import start_new_thread
from sys import is_finalizing
from time import process_time, sleep

from glueball.pyx.reclaiming import TICK_SECONDS, headroom, ticks_to_keep


cdef extern from "allocator.hpp" namespace "glueball":
    cdef cppclass Allocator:
        size_t cached_bytes, cache_limit
        int64_t headroom
        uint64_t tick
        char* allocate(size_t)
        void release(char*)
        void trim(size_t)
        void trim_older_than(uint64_t)

    void trim_heap() nogil


cdef Allocator* allocator = new Allocator()
cdef dict allocators = {}
cdef set gpus = set()
cdef size_t WORTH_RECLAIMING = 16 << 20
cdef bint is_reclaiming = False


def register_allocator(device, function, bint on_gpu):
    """From now on this device's memory comes from `function(nbytes)`, as the `ptr` of an object that holds it."""
    allocators[device] = function
    if on_gpu:
        gpus.add(device)


cdef bint is_gpu(device) except -1:
    return len(gpus) != 0 and device in gpus


cdef char* allocate(int64_t nbytes) except NULL:
    cdef char* data = allocator.allocate(nbytes)
    if data == NULL:
        raise MemoryError(f"cannot allocate {nbytes:,} bytes; use smaller arrays or a smaller batch")
    return data


cdef void release(char* data) noexcept:
    allocator.release(data)
    if allocator.cached_bytes > WORTH_RECLAIMING and not is_reclaiming:
        start_reclaiming()


cdef void start_reclaiming() noexcept:
    global is_reclaiming
    is_reclaiming = True
    try:
        if not is_finalizing():
            start_new_thread(_reclaim, ())  # `threading` would take locks, which code that frees an array may hold
    except (RuntimeError, MemoryError):  # no thread can be had, so the blocks go at once
        allocator.trim(0)
        is_reclaiming = False


def _reclaim():
    """The thread that gives back blocks that have waited too long, or that the system needs. It ends with its work."""
    global is_reclaiming
    try:
        while allocator.cached_bytes > WORTH_RECLAIMING:
            allocator.headroom = min(headroom(), INT64_MAX)
            if allocator.headroom < 0:
                give_back(-allocator.headroom)
            started = process_time()
            sleep(TICK_SECONDS)
            ticks = ticks_to_keep(process_time() - started)
            before = allocator.cached_bytes
            allocator.tick += 1
            allocator.trim_older_than(ticks)
            if before - allocator.cached_bytes > WORTH_RECLAIMING:
                with nogil:
                    trim_heap()
    except MemoryError:
        allocator.trim(0)
    finally:
        allocator.headroom = INT64_MAX
        is_reclaiming = False


def give_back(size_t nbytes):
    """Return at least so many of the `cached_bytes` to the system, or all."""
    allocator.trim(allocator.cached_bytes - min(nbytes, allocator.cached_bytes))
    with nogil:
        trim_heap()


def _start_afresh():
    """A forked child has no such thread, and its copies of the freed blocks would keep the parent's pages in use."""
    global is_reclaiming
    if is_reclaiming:
        allocator.trim(0)
    allocator.headroom = INT64_MAX
    is_reclaiming = False


os.register_at_fork(after_in_child=_start_afresh)


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Storage:
    """One buffer, with what all the arrays that look into it share."""

    cdef int allocate(self) except -1:
        if len(allocators) != 0 and self.device in allocators:
            self.holder = allocators[self.device](max(self.nbytes, 1))
            self.data = <char*><uintptr_t>self.holder.ptr
        else:
            self.data = allocate(self.nbytes)
        return 0

    def __dealloc__(self):
        if self.data != NULL and self.owner is None and self.holder is None:
            release(self.data)


cdef Storage new_storage(int64_t nbytes, device):
    cdef Storage storage = Storage.__new__(Storage)
    storage.nbytes = nbytes
    storage.device = device
    storage.on_gpu = is_gpu(device)
    return storage


def cached_bytes():
    """The size of the freed blocks that wait for reuse."""
    return allocator.cached_bytes


def set_cache_limit(size_t nbytes):
    """Bound `cached_bytes`, and return the previous bound."""
    previous = allocator.cache_limit
    allocator.cache_limit = nbytes
    allocator.trim(nbytes)
    return previous
