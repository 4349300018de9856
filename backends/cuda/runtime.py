"""CuPy, imported on first use, and the devices that are open."""

import functools
import importlib
import os
from types import SimpleNamespace
from typing import Any

import numpy

from glueball.backends.device import Device
from glueball.pyx.memory import register_allocator

_FORKED = "this process was forked from one that had used CUDA; keep its arrays on the CPU, or start it with 'spawn'"
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_STREAM_FOR_EACH_THREAD = "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM"

allows_tf32 = False
_open: set[Device] = set()
_process = 0  # that first used the driver, which a forked child cannot


class GpuUnavailableError(RuntimeError):
    """No GPU can be used, for the reason in the message."""


@functools.cache
def cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        fault = "CuPy is not installed" if error.name == "cupy" else f"CuPy does not import ({error})"
        raise GpuUnavailableError(
            f'{fault}; in Glueball\'s folder, run pip install ".[cuda13]", or ".[cuda12]" for a CUDA 12 driver'
        ) from None


def nccl() -> Any:
    """None where NCCL is not installed."""
    library = importlib.import_module("cupy.cuda.nccl")
    return library if library.available else None


def _is_forked() -> bool:
    return _process not in (0, os.getpid())


def _count() -> int:
    global _process
    if _is_forked():
        raise GpuUnavailableError(_FORKED)
    if os.environ.get(_STREAM_FOR_EACH_THREAD, "0") != "0":
        raise GpuUnavailableError(f"threads that share arrays would race; unset {_STREAM_FOR_EACH_THREAD}")
    runtime = cupy().cuda.runtime
    try:
        count: int = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise GpuUnavailableError(
            f"CUDA does not start ({error}); check with nvidia-smi that a GPU and its driver are there, and that "
            "CuPy is for the driver's CUDA version"
        ) from None
    _process = os.getpid()
    return count


def device_count() -> int:
    try:
        return _count()
    except GpuUnavailableError:
        return 0


def open_device(device: Device) -> None:
    """Make sure that arrays can be made there."""
    if device in _open and not (device.device_type == "gpu" and _is_forked()):
        return
    if device.device_type == "cpu_pinned":
        if device_count():
            register_allocator(device, _allocate_pinned, False)
    else:
        try:
            if device.device_id >= (count := _count()):
                raise GpuUnavailableError(f"CUDA sees {count} GPUs, counted from 0; check CUDA_VISIBLE_DEVICES")
        except GpuUnavailableError as error:
            raise RuntimeError(f"cannot use {device}: {error}") from None
        register_allocator(device, functools.partial(_allocate, device), True)
    _open.add(device)


def current(device: Device) -> Any:
    """A context in which CUDA uses this GPU, for calls into other libraries."""
    if _is_forked():
        raise RuntimeError(f"cannot use {device}: {_FORKED}")
    return cupy().cuda.Device(device.device_id)


class WorkingOn:
    """A context in which CuPy uses this GPU's default stream, whichever the caller has chosen for its own work.

    That one stream is all that orders kernels, and keeps freed memory from being reused too early.
    """

    def __init__(self, device: Device) -> None:
        self._device = current(device)

    def __enter__(self) -> None:
        self._device.__enter__()
        self._callers = stream()
        if self._callers.ptr:  # leaving a `with` would also undo the caller's `use`
            cupy().cuda.Stream.null.use()

    def __exit__(self, *exception: object) -> None:
        if self._callers.ptr:
            self._callers.use()
        self._device.__exit__(*exception)


def _out_of_memory(nbytes: int, place: object) -> MemoryError:
    return MemoryError(f"cannot allocate {nbytes:,} bytes on {place}; use smaller arrays or a smaller batch")


def allocate_here(device: Device, nbytes: int) -> Any:
    """While working on `device`."""
    try:
        return cupy().cuda.alloc(nbytes)
    except MemoryError:
        raise _out_of_memory(nbytes, device) from None


def _allocate(device: Device, nbytes: int) -> Any:
    with WorkingOn(device):
        return allocate_here(device, nbytes)


def _allocate_pinned(nbytes: int) -> Any:
    if _is_forked():  # the blocks in CuPy's pool are the parent's, and the driver gives no more
        block = numpy.empty(nbytes, numpy.uint8)
        return SimpleNamespace(ptr=block.ctypes.data, block=block)
    try:
        return cupy().cuda.alloc_pinned_memory(nbytes)
    except cupy().cuda.runtime.CUDARuntimeError as error:
        if error.status == _OUT_OF_MEMORY:
            raise _out_of_memory(nbytes, "cpu_pinned") from None
        raise


def stream() -> Any:
    """Where the current GPU's work is queued."""
    return cupy().cuda.get_current_stream()


def memory_info(device: Device) -> tuple[int, int]:
    with current(device):
        free, total = cupy().cuda.runtime.memGetInfo()
    return free, total


def wait_for(device: Device) -> None:
    """A forked child has queued nothing."""
    if not _is_forked():
        with WorkingOn(device):
            stream().synchronize()


def wait_for_all() -> None:
    for device in list(_open):
        if device.device_type == "gpu" and not _is_forked():
            with current(device):
                cupy().cuda.runtime.deviceSynchronize()


def empty_pools() -> None:
    if _is_forked() or not (_open and _process):  # and then CuPy need not be installed
        return
    for device in list(_open):
        if device.device_type == "gpu":
            with current(device):
                cupy().get_default_memory_pool().free_all_blocks()
    cupy().get_default_pinned_memory_pool().free_all_blocks()
