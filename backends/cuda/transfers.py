"""Copies to and from GPUs. Python waits only for a copy to ordinary main memory, or a large one from it."""

import functools
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.builder import Builder
from glueball.backends.cuda import runtime
from glueball.backends.device import Device, chosen_device, cpu, cpu_pinned
from glueball.backends.dtypes import DType
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import Shape
from glueball.pyx.array import allocate, describe, ndarray
from glueball.pyx.exchange import address_of
from glueball.pyx.memory import Storage
from glueball.pyx.program import Program, PythonProgram

_TO_DEVICE, _TO_HOST, _WITHIN_DEVICE = 1, 2, 3  # cudaMemcpyKind
_MOST_INLINE_BYTES = 64 << 10  # CUDA puts so many into the stream itself, and never waits
_MOST_STAGED_BYTES = 64 << 20
# Python can queue copies far faster than a busy GPU gets to them, and each holds its pinned memory until then.
_MOST_BYTES_IN_FLIGHT = 1 << 30


class _CopiesInFlight:
    """Keeps pinned memory from returning to its pool while a copy uses it."""

    def __init__(self) -> None:
        self._copies: deque[tuple[Any, Any, int]] = deque()
        self._nbytes, self._lock = 0, threading.Lock()

    def add(self, pinned: Storage, nbytes: int) -> None:
        """After its copy has been queued."""
        event = runtime.cupy().cuda.Event(disable_timing=True)
        event.record(runtime.stream())
        pinned.pending = event
        with self._lock:
            while self._copies and (self._copies[0][0].done or self._nbytes > _MOST_BYTES_IN_FLIGHT):
                self._copies[0][0].synchronize()
                self._nbytes -= self._copies.popleft()[2]
            self._copies.append((event, pinned.holder, nbytes))
            self._nbytes += nbytes


_in_flight = _CopiesInFlight()


def _queue(target: int, source: int, nbytes: int, kind: int) -> None:
    """CUDA has taken the values out of ordinary main memory by the time that this returns."""
    if nbytes:
        runtime.cupy().cuda.runtime.memcpyAsync(target, source, nbytes, kind, runtime.stream().ptr)


def set_bytes(address: int, byte: int, nbytes: int) -> None:
    """In the current GPU's memory."""
    if nbytes:
        runtime.cupy().cuda.runtime.memsetAsync(address, byte, nbytes, runtime.stream().ptr)


def copy_bytes(target: int, source: int, nbytes: int) -> None:
    """Within the current GPU's memory."""
    _queue(target, source, nbytes, _WITHIN_DEVICE)


def write_all(address: int, values: NDArray[Any]) -> None:
    """Put C-ordered values into the current GPU's memory."""
    _queue(address, values.ctypes.data, values.nbytes, _TO_DEVICE)


def read_all(address: int, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """Wait for the current GPU, and get C-ordered values from its memory."""
    values = numpy.empty(shape, dtype)
    _queue(values.ctypes.data, address, values.nbytes, _TO_HOST)
    runtime.wait()
    return values


def peek(address: int) -> int:
    """Waits for an int64 that no bad id or label has a bearing on, and so leaves their errors to a later wait."""
    value = numpy.empty((), numpy.int64)
    _queue(value.ctypes.data, address, value.nbytes, _TO_HOST)
    runtime.stream().synchronize()
    return int(value)


def read(address: int, dtype: DType, position: int = 0) -> Any:
    """One of the elements that start at `address`, as a Python number."""
    return read_all(address + position * dtype.itemsize, (), dtype).item()


def upload(array: ndarray, values: Any) -> None:
    if array.nbytes <= _MOST_INLINE_BYTES:
        inline = numpy.empty(array.shape, array.dtype)
        inline[...] = values
        with runtime.WorkingOn(array.device):
            return write_all(array._address, inline)
    staged = allocate(array.shape, array.dtype, _staging_device(array))
    staged._fill(values)
    _move(array, staged)


def _staging_device(array: ndarray) -> Device:
    """CUDA may wait for the GPU before it copies from ordinary memory, but pinned memory is scarce."""
    return chosen_device(cpu_pinned()) if array.nbytes <= _MOST_STAGED_BYTES else cpu()


def download(array: ndarray) -> NDArray[Any]:
    staged = allocate(array.shape, array.dtype, cpu())
    _move(staged, array)
    return staged._host()


def number(data: bytes, dtype: DType, device: Device) -> ndarray:
    """An operand that nothing will write to, so that a number which comes again is not sent again."""
    return _number(data, dtype, device)._alias()


@functools.lru_cache(1024)
def _number(data: bytes, dtype: DType, device: Device) -> ndarray:
    array = allocate((), dtype, device)
    upload(array, numpy.frombuffer(data, dtype)[0])
    return array


def copy_storage(target: Storage, source: Storage) -> None:
    with runtime.WorkingOn(target.device):
        _queue(address_of(target), address_of(source), target.nbytes, _WITHIN_DEVICE)


def join(whole: ndarray, parts: Sequence[ndarray]) -> None:
    """Copy C-ordered arrays end to end into one on their GPU."""
    address = whole._address
    with runtime.WorkingOn(whole.device):
        for part in parts:
            _queue(address, part._address, part.nbytes, _WITHIN_DEVICE)
            address += part.nbytes


def wait_for(array: ndarray) -> None:
    if array._storage.on_gpu:
        runtime.wait_for(array.device)
    elif array._storage.pending is not None:
        array._storage.pending.synchronize()


def _move(target: ndarray, source: ndarray) -> None:
    if not source._contiguous:
        (source,) = _copier(source.device, source.shape, source._strides, source.dtype)([source], (source.device,))
    if not source._storage.on_gpu and source._storage.holder is None and _staging_device(source) is not cpu():
        return upload(target, source._host())
    nbytes, to, origin = source.nbytes, target._storage, source._storage
    if to.on_gpu and origin.on_gpu:
        runtime.gpu_of(origin.device).raise_faults()  # the other GPU would not know of them
        if nbytes:
            copy = runtime.cupy().cuda.runtime.memcpyPeer
            with runtime.current(to.device):  # CUDA would also make the current GPU wait, if that were a third
                copy(target._address, to.device.device_id, source._address, origin.device.device_id, nbytes)
        return
    host, gpu = (origin, to) if to.on_gpu else (to, origin)
    with runtime.WorkingOn(gpu.device) as opened:
        if host is to:
            opened.raise_faults()
        _queue(target._address, source._address, nbytes, _TO_DEVICE if to.on_gpu else _TO_HOST)
        if host.holder is not None and not host.exposed:
            _in_flight.add(host, nbytes)
        elif host is to or host.exposed:  # memory from another library may be pinned too
            runtime.stream().synchronize()


@functools.lru_cache(256)
def _copier(device: Device, shape: Shape, strides: Shape, dtype: DType) -> Program:
    """Copies an array of this layout into C order."""
    builder = Builder(device, "copy")
    return builder.finish([pointwise.claim(builder, builder.input(describe(shape, dtype, strides)))])


class Transfer(PythonProgram):
    """Moves an array to or from a GPU."""

    def run(self, inputs: tuple[ndarray, ...], outputs: tuple[ndarray, ...]) -> None:
        _move(outputs[0], inputs[0])
