"""Devices, the one stream, events and copies. Kernels run at once, but a copy with pinned memory ends at a wait."""

import ctypes
import itertools
import threading
import weakref

import numpy

from emulated_gpu import memory

_TO_DEVICE, _TO_HOST, _WITHIN_DEVICE = 1, 2, 3
_pinned = weakref.WeakSet()
_unfinished = []  # of (time, what ends the copy)
_clock = itertools.count()
_MOST_UNFINISHED = 64
_streams = threading.local()


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status


class _PinnedMemoryPointer:
    def __init__(self, size):
        self._bytes = numpy.full(size, 0xF7, "uint8")
        self.ptr, self.end = self._bytes.ctypes.data, self._bytes.ctypes.data + size
        _pinned.add(self)


def alloc_pinned_memory(size):
    if size > memory.CAPACITY:
        raise CUDARuntimeError(2)
    return _PinnedMemoryPointer(size)


def _finish(until=float("inf")):
    while _unfinished and _unfinished[0][0] < until:
        _unfinished.pop(0)[1]()


def wait(until=float("inf")):
    memory.counts["waits"] += 1
    _finish(until)


class Device:
    def __init__(self, device=None):
        self.id = memory.current_device() if device is None else device

    def __enter__(self):
        self._before = memory.current_device()
        memory.use_device(self.id)
        return self

    def __exit__(self, *exception):
        memory.use_device(self._before)


class Stream:
    """Another than the default one may be current, but nothing may be queued there."""

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else id(self)

    def use(self):
        _streams.__dict__[memory.current_device()] = self
        return self

    def synchronize(self):
        require_default(self.ptr)
        wait()


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return _streams.__dict__.get(memory.current_device(), Stream.null)


def require_default(stream=None):
    assert (get_current_stream().ptr if stream is None else stream) == 0, "nothing orders this with the default stream"


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._time = -1

    def record(self, stream=None):
        self._time = next(_clock)

    @property
    def done(self):
        return not _unfinished or _unfinished[0][0] > self._time

    def synchronize(self):
        if not self.done:
            wait(self._time)


def getDeviceCount():
    return memory.COUNT


def getDevice():
    return memory.current_device()


def deviceGetPCIBusId(device):
    return f"0000:{device:02x}:00.0"


def deviceSynchronize():
    wait()


def memGetInfo():
    return memory.CAPACITY - memory.used_bytes(getDevice()), memory.CAPACITY


def memsetAsync(ptr, value, size, stream):
    require_default(stream)
    ctypes.memset(memory.on_host(ptr, size), value, size)


def memcpyPeer(dst, dstDevice, src, srcDevice, size):
    ctypes.memmove(memory.on_host(dst, size, dstDevice), memory.on_host(src, size, srcDevice), size)


def memcpyAsync(dst, src, size, kind, stream):
    require_default(stream)
    if kind == _WITHIN_DEVICE:
        return memcpyPeer(dst, getDevice(), src, getDevice(), size)
    host, device = {_TO_DEVICE: (src, dst), _TO_HOST: (dst, src)}[kind]
    assert memory.device_of(host) < 0, f"{host:#x} is not an address of the host"
    device = memory.on_host(device, size)
    if kind == _TO_HOST:
        memory.count_download(size)
    else:
        memory.counts["to_device"] += size
    holder = next((weakref.ref(each) for each in list(_pinned) if each.ptr <= host < each.end), None)
    if holder is None:  # after a copy to the host the stream is idle, so the wait that has to follow is the same one
        wait() if kind == _TO_DEVICE else _finish()
    values = ctypes.string_at(host if kind == _TO_DEVICE else device, size)
    if kind == _TO_DEVICE or holder is None:
        ctypes.memmove(device if kind == _TO_DEVICE else host, values, size)

    def end():
        assert holder() is not None, "pinned memory was freed before its copy ended"
        if kind == _TO_HOST:
            ctypes.memmove(host, values, size)
        assert ctypes.string_at(host, size) == values, "pinned memory was refilled before its copy ended"

    if holder is not None:
        _unfinished.append((next(_clock), end))
    if len(_unfinished) > _MOST_UNFINISHED:
        _finish(_unfinished[1][0])
