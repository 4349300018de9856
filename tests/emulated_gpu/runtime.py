"""Devices, streams, graphs, events and copies. Kernels run at once, but a copy with pinned memory ends at a wait."""

import ctypes
import itertools
import threading
import weakref

import numpy

from emulated_gpu import memory

_TO_DEVICE, _TO_HOST, _WITHIN_DEVICE = 1, 2, 3
_pinned = weakref.WeakSet()
_unfinished = []  # of (time, what ends the copy)
_finishing = threading.RLock()
_clock = itertools.count()
_MOST_UNFINISHED = 64
_MOST_INLINE_BYTES = 64 << 10  # which CUDA's guide promises to copy to a GPU without waiting
_streams = threading.local()
_by_address = weakref.WeakValueDictionary()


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
    with _finishing:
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


class Graph:
    def __init__(self, work):
        self._work, self._device = work, memory.current_device()

    def launch(self, stream=None):
        require_ordered(stream and stream.ptr)
        assert memory.current_device() == self._device
        memory.counts["graph_launches"] += 1
        for each in self._work:
            each()


class Stream:
    """Work may be captured, or queued on a blocking stream or on one that has waited for an event."""

    def __init__(self, null=False, non_blocking=False):
        self.ptr, self._is_ordered, self._captured = 0 if null else id(self), not (null or non_blocking), None
        self._device, self.is_beside = memory.current_device(), non_blocking
        _by_address[self.ptr] = self

    def use(self):
        _streams.__dict__[memory.current_device()] = self
        return self

    def wait_event(self, event):
        assert event._time >= 0, "CUDA does not wait for an event that has not been recorded"
        self._is_ordered = True

    def synchronize(self):
        require_ordered(self.ptr)
        wait()

    def begin_capture(self, mode=None):
        assert self.ptr, "the default stream cannot be captured"
        assert self._captured is None
        self._captured = []

    def end_capture(self):
        work, self._captured = self._captured, None
        return Graph(work)


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return _streams.__dict__.get(memory.current_device(), Stream.null)


def is_blocking(stream):
    """CUDA orders such a stream with the default one."""
    return stream in _by_address and _by_address[stream]._is_ordered


def require_ordered(stream=None):
    """For what cannot be captured. `stream` is an address, by default the current stream's."""
    stream = get_current_stream() if stream is None else _by_address[stream]
    assert stream._captured is None, "this cannot be captured"
    assert stream._is_ordered, "nothing orders this with Glueball's stream"
    assert stream._device == memory.current_device(), "the stream is another GPU's"


def enqueue(work, stream=None):
    """Does the work now, or at each launch of the graph that is being captured. It may not read the host's memory."""
    captured = (get_current_stream() if stream is None else _by_address[stream])._captured
    if captured is not None:
        return captured.append(work)
    require_ordered(stream)
    work()


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._time, self._ends_when_polled = -1, False

    def record(self, stream=None):
        self._time, self._ends_when_polled = next(_clock), stream is not None and stream.is_beside

    @property
    def done(self):
        if self._ends_when_polled:
            _finish(self._time)
        return not _unfinished or _unfinished[0][0] > self._time

    def synchronize(self):
        if not self.done:
            wait(self._time)


def getDeviceCount():
    return memory.COUNT


def getDevice():
    return memory.current_device()


def setDevice(device):
    memory.use_device(device)


def deviceGetAttribute(attrib, device):
    """An H100's."""
    return {16: 132, 75: 9, 76: 0, 97: 227 << 10}[attrib]


def deviceGetPCIBusId(device):
    return f"0000:{device:02x}:00.0"


def deviceSynchronize():
    wait()


def memGetInfo():
    return memory.CAPACITY - memory.used_bytes(getDevice()), memory.CAPACITY


def memsetAsync(ptr, value, size, stream):
    enqueue(lambda: ctypes.memset(memory.on_host(ptr, size), value, size), stream)


def memcpyPeer(dst, dstDevice, src, srcDevice, size):
    ctypes.memmove(memory.on_host(dst, size, dstDevice), memory.on_host(src, size, srcDevice), size)


def memcpyAsync(dst, src, size, kind, stream):
    if kind == _WITHIN_DEVICE:
        return enqueue(lambda: memcpyPeer(dst, getDevice(), src, getDevice(), size), stream)
    require_ordered(stream)
    host, device = {_TO_DEVICE: (src, dst), _TO_HOST: (dst, src)}[kind]
    assert memory.device_of(host) < 0, f"{host:#x} is not an address of the host"
    device = memory.on_host(device, size)
    if kind == _TO_HOST:
        memory.count_download(size)
    else:
        memory.counts["to_device"] += size
    holder = next((weakref.ref(each) for each in list(_pinned) if each.ptr <= host < each.end), None)
    if holder is None:  # after a copy to the host the stream is idle, so the wait that has to follow is the same one
        if kind == _TO_HOST:
            _finish()
        elif size > _MOST_INLINE_BYTES:
            wait()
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
