"""Turns the emulator into one that only counts: no work is done, and memory is address space that reads as zeros.

Every comparison of two results therefore passes.
"""

import collections
import ctypes
import mmap
import sys
import weakref

import numpy

from emulated_gpu import compiler, memory, runtime, stand_in

_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE
_COPIES = "memsets and copies"
_ORIGINS = {compiler.__name__: "Glueball's kernels", runtime.__name__: _COPIES}

# All that the GPU was given to do, also inside CUDA graphs, by whose code it is.
launches = collections.Counter()
allocated_bytes = 0


class _Function:
    def __init__(self, module, funcname):
        self.ptr = id(self)

    def __call__(self, grid, block, args, shared_mem=0):
        _count_when_run(_ORIGINS[compiler.__name__])


def _add_allocated(nbytes):
    global allocated_bytes
    allocated_bytes += nbytes


def _untouched_block(nbytes):
    block = numpy.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | _NO_RESERVE), "uint8")
    _add_allocated(nbytes)
    weakref.finalize(block, _add_allocated, -nbytes)
    return block


def _count_when_run(origin, stream=None, enqueue=runtime.enqueue):
    before = launches.total()
    enqueue(lambda: launches.update([origin]), stream)
    memory.counts["calls"] += launches.total() - before  # none, if it was captured


def _enqueue(work, stream=None):
    caller = sys._getframe(1).f_globals["__name__"]
    _count_when_run(_ORIGINS.get(caller, caller.rpartition(".")[2]), stream)


def _copy(dst, src, size, kind, stream):
    runtime.memcpyAsync(dst, src, size, kind, stream)
    if memory.device_of(dst) != memory.device_of(src):  # the others are enqueued
        _count_when_run(_COPIES, stream)
    if memory.device_of(src) < 0:  # or the values would turn up in the next array at this address
        ctypes.memset(memory.on_host(dst, size), 0, size)


def begin(capacity):
    """For the rest of the process. From now on `memory.counts` also has the "calls" that queue work directly."""
    memory.CAPACITY, memory.new_block = capacity, _untouched_block
    compiler.Function, runtime.enqueue = _Function, _enqueue
    stand_in.CUPY.cuda.runtime.memcpyAsync = _copy
    stand_in.CUPY.cuda.cublas.gemmStridedBatchedEx = lambda *arguments: _count_when_run("cublas")
