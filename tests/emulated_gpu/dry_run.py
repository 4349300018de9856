"""Turns the emulator into one that only counts: no work is done, and memory is address space that reads as zeros.

Every comparison of two results therefore passes.
"""

import collections
import ctypes
import sys

from emulated_gpu import compiler, memory, runtime, stand_in
from emulated_gpu.pool import Pool

_COPIES = "memsets and copies"
_ORIGINS = {compiler.__name__: "Glueball's kernels", runtime.__name__: _COPIES}

# All that the GPU was given to do, also inside CUDA graphs, by whose code it is.
launches = collections.Counter()


class _Function:
    def __init__(self, module, funcname):
        self.ptr = id(self)

    def __call__(self, grid, block, args, shared_mem=0):
        _count_when_run(_ORIGINS[compiler.__name__])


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


def new_pool():
    """All later allocations come from it."""
    pool = Pool()
    memory.new_block, memory.MemoryPool.free_all_blocks = pool.new_block, staticmethod(pool.free_all_blocks)
    return pool


def begin(capacity):
    """For the rest of the process. From now on `memory.counts` also has the "calls" that queue work directly."""
    memory.CAPACITY = capacity
    new_pool()
    compiler.Function, runtime.enqueue = _Function, _enqueue
    stand_in.CUPY.cuda.runtime.memcpyAsync = _copy
    stand_in.CUPY.cuda.cublas.gemmStridedBatchedEx = lambda *arguments: _count_when_run("cublas")
