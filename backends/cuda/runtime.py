"""CuPy, imported on first use, and the devices that are open."""

import atexit
import functools
import importlib
import os
import threading
from types import SimpleNamespace
from typing import Any

import numpy

from glueball.backends.cuda.faults import Faults
from glueball.backends.cuda.memory import Memory
from glueball.backends.device import Device
from glueball.pyx.memory import register_allocator

_FORKED = "this process was forked from one that had used CUDA; keep its arrays on the CPU, or start it with 'spawn'"
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_SHARE_KEPT_FREE = 4  # of a GPU's memory, one part in so many may wait outside CuPy's pool
_STREAM_FOR_EACH_THREAD = "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM"

allows_tf32 = False
_open: set[Device] = set()
_gpus: dict[int, "Gpu"] = {}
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
        register_allocator(device, _gpus.setdefault(device.device_id, Gpu(device)).allocate_array, True)
    _open.add(device)


def current(device: Device) -> Any:
    """A context in which CUDA uses this GPU, for calls into other libraries."""
    if _is_forked():
        raise RuntimeError(f"cannot use {device}: {_FORKED}")
    return cupy().cuda.Device(device.device_id)


class Gpu:
    """An open GPU. Its one stream is all that orders kernels, and keeps freed memory from being reused too early.

    It is a blocking stream, so CUDA also orders it with the default one, which CuPy and PyTorch use.
    """

    def __init__(self, device: Device) -> None:
        cuda, self.device = cupy().cuda, device
        with current(device):
            self.stream, self.capture_stream = cuda.Stream(), cuda.Stream(non_blocking=True)
            self.memory = Memory(self._from_pool, self._empty_pool, cuda.runtime.memGetInfo()[1] // _SHARE_KEPT_FREE)
            self.deferred, self.immediate = Faults(cuda, self.stream, True), Faults(cuda, self.stream, False)
        # A program holds the lock while it queues its kernels, which read the rest.
        self.lock = threading.RLock()
        self.is_queueing = False
        self.faults = self.immediate  # where checks report
        self.guard = 0  # the address of a record whose fault makes kernels do nothing
        self.site: Any = None  # of the operator

    def allocate_array(self, nbytes: int) -> Any:
        holder = self.memory.allocate(nbytes)
        if self.deferred.outstanding:
            self.deferred.newer_arrays.add(holder.ptr)
        return holder

    def _from_pool(self, nbytes: int) -> Any:
        with WorkingOn(self.device):
            try:
                return cupy().cuda.alloc(nbytes)
            except MemoryError:
                raise _out_of_memory(nbytes, self.device) from None

    def _empty_pool(self) -> None:
        with current(self.device):
            cupy().get_default_memory_pool().free_all_blocks()

    def raise_faults(self) -> None:
        """Waits, if there are checks whose outcome is not known yet."""
        if self.deferred.outstanding or self.immediate.outstanding:
            with self.lock, current(self.device):
                if self.immediate.outstanding:
                    self.immediate.raise_first()
                if self.deferred.outstanding:  # they are the main thread's, which has to hear of them in any case
                    self.deferred.raise_first(forgets=is_main_thread())


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def gpu_of(device: Device) -> Gpu:
    if _is_forked():
        raise RuntimeError(f"cannot use {device}: {_FORKED}")
    return _gpus[device.device_id]


def current_gpu() -> Gpu:
    return _gpus[cupy().cuda.runtime.getDevice()]


class WorkingOn:
    """A context in which CuPy uses this GPU and Glueball's stream, whichever the caller has chosen for its own work."""

    __slots__ = ("_callers_gpu", "_callers_stream", "_gpu")

    def __init__(self, device: Device) -> None:
        self._gpu = gpu_of(device)

    def __enter__(self) -> Gpu:
        cuda, gpu = cupy().cuda, self._gpu
        self._callers_gpu = cuda.runtime.getDevice()
        if self._callers_gpu != gpu.device.device_id:
            cuda.runtime.setDevice(gpu.device.device_id)
        self._callers_stream = cuda.get_current_stream()
        gpu.stream.use()  # leaving a `with` would also undo the caller's `use`
        return gpu

    def __exit__(self, *exception: object) -> None:
        self._callers_stream.use()
        if self._callers_gpu != self._gpu.device.device_id:
            cupy().cuda.runtime.setDevice(self._callers_gpu)


def _out_of_memory(nbytes: int, place: object) -> MemoryError:
    return MemoryError(f"cannot allocate {nbytes:,} bytes on {place}; use smaller arrays or a smaller batch")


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
    """Where the current GPU's work is queued. Ask each time, since it is another while a CUDA graph is captured."""
    return cupy().cuda.get_current_stream()


def memory_info(device: Device) -> tuple[int, int]:
    with current(device):
        free, total = cupy().cuda.runtime.memGetInfo()
    return free, total


def wait() -> None:
    """For the current GPU, while working on it. This is where a bad id or label comes to light."""
    stream().synchronize()
    current_gpu().raise_faults()


def wait_for(device: Device, raises: bool = True) -> None:
    """A forked child has queued nothing."""
    if not _is_forked():
        with WorkingOn(device) as gpu:
            gpu.stream.synchronize()
        if raises:
            gpu.raise_faults()


def wait_for_all() -> None:
    if not _is_forked():
        for gpu in list(_gpus.values()):
            with gpu.lock, current(gpu.device):  # CUDA refuses this while another thread captures a graph
                cupy().cuda.runtime.deviceSynchronize()
        raise_all_faults()


@atexit.register
def raise_all_faults() -> None:
    """Also at the end of the program, so that no error goes unseen."""
    if not _is_forked():
        for gpu in list(_gpus.values()):
            gpu.raise_faults()


def empty_pools() -> None:
    if _is_forked() or not (_open and _process):  # and then CuPy need not be installed
        return
    for gpu in list(_gpus.values()):
        gpu.memory.release()
    cupy().get_default_pinned_memory_pool().free_all_blocks()
