"""The emulated GPUs' memory. Its addresses are not the host's, and it starts and ends as garbage between guards."""

import bisect
import collections
import ctypes
import sys
import threading

import numpy

COUNT = 2
CAPACITY = 4 << 30
_TAG_SHIFT = 56
_GUARD = 256
_GARBAGE = 0xF7  # as a float it is huge, and as an index out of range

# How often the driver allocated ("mallocs"), the host waited ("waits") and a kernel started ("launches"), and the bytes
# that went "to_host" and "to_device", and those of the "largest_download".
counts = collections.Counter()
_local = threading.local()
_lock = threading.RLock()
_starts, _blocks = [], {}
_pooled = collections.Counter()


class OutOfMemoryError(MemoryError):
    pass


def count_download(nbytes):
    counts["to_host"] += nbytes
    counts["largest_download"] = max(counts["largest_download"], nbytes)


def current_device():
    return getattr(_local, "device", 0)


def use_device(device):
    assert 0 <= device < COUNT, f"there is no GPU {device}"
    _local.device = device


def new_block(nbytes):
    return numpy.full(nbytes, _GARBAGE, "uint8")


class BaseMemory:
    ptr = size = device_id = 0


class _Pooled(BaseMemory):
    """The pool keeps sizes only. The bytes are always new, so that a use after freeing shows."""

    def __init__(self, size):
        self.size, self.device_id = size, current_device()
        self._class = (self.device_id, -(-size // 512))
        block = new_block(size + 2 * _GUARD)
        with _lock:
            if _pooled[self._class]:
                _pooled[self._class] -= 1
            else:
                counts["mallocs"] += 1
            self.ptr = block.ctypes.data + _GUARD + ((self.device_id + 1) << _TAG_SHIFT)
            _blocks[self.ptr] = block
            bisect.insort(_starts, self.ptr)

    def __del__(self, is_finalizing=sys.is_finalizing):
        if is_finalizing():
            return
        with _lock:
            _pooled[self._class] += 1
            _starts.remove(self.ptr)
            del _blocks[self.ptr]


class UnownedMemory(BaseMemory):
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self._owner = ptr, size, owner
        self.device_id = device_of(ptr)
        assert device_id in (-1, self.device_id), f"memory of GPU {self.device_id} is said to be on GPU {device_id}"
        on_host(ptr, size, self.device_id)


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


def alloc(size):
    if size > CAPACITY:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
    return MemoryPointer(_Pooled(size) if size else BaseMemory(), 0)


class MemoryPool:
    def free_all_blocks(self):
        with _lock:
            for size_class in [x for x in _pooled if x[0] == current_device()]:
                del _pooled[size_class]


class PinnedMemoryPool:
    def free_all_blocks(self):
        """The emulator keeps no pinned blocks."""


def get_default_memory_pool():
    return MemoryPool()


def get_default_pinned_memory_pool():
    return PinnedMemoryPool()


def used_bytes(device):
    with _lock:
        return sum(len(block) - 2 * _GUARD for start, block in list(_blocks.items()) if device_of(start) == device)


def device_of(address):
    """-1 for the host."""
    return (address >> _TAG_SHIFT) - 1


def block_at(address):
    """The start and the bytes of the live allocation that an address lies in or at the end of."""
    with _lock:
        start = _starts[bisect.bisect(_starts, address) - 1] if _starts else 0
        block = _blocks.get(start, ())
    assert start <= address <= start + len(block) - 2 * _GUARD, f"{address:#x} is in no live allocation"
    return start, block


def on_host(address, nbytes=0, device=None):
    """Where these bytes of the current or the given GPU really are."""
    device = current_device() if device is None else device
    assert device_of(address) == device, f"{address:#x} is not an address on GPU {device}"
    start, block = block_at(address)
    assert address + nbytes <= start + len(block) - 2 * _GUARD, f"{nbytes} bytes at {address:#x} leave their allocation"
    return address & ((1 << _TAG_SHIFT) - 1)


def check_guards(address):
    block, intact = block_at(address)[1], bytes([_GARBAGE]) * _GUARD
    assert block[:_GUARD].tobytes() == intact == block[-_GUARD:].tobytes(), "a kernel wrote outside an allocation"


def view(address, shape, dtype, strides, device=None):
    """NumPy's array on a GPU's memory."""
    dtype = numpy.dtype(dtype)
    if 0 in shape:
        return numpy.empty(shape, dtype)
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    before, nbytes = -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + dtype.itemsize
    buffer = (ctypes.c_char * nbytes).from_address(on_host(address - before, nbytes, device))
    return numpy.ndarray(shape, dtype, buffer, before, strides)
