"""How a GPU's vectors reach other ranks: through NCCL or pinned memory, on a stream that leaves Glueball's free."""

import functools
from typing import Any, NamedTuple

from numpy.typing import NDArray

from glueball.backends.cuda import runtime
from glueball.backends.device import Device, chosen_device, cpu_pinned
from glueball.pyx.array import allocate, ndarray
from glueball.train.distributed.world import World

_TYPES = {"float32": "NCCL_FLOAT32", "float64": "NCCL_FLOAT64"}
_TO_DEVICE, _TO_HOST = 1, 2  # cudaMemcpyKind


class Link(NamedTuple):
    stream: Any
    communicator: Any  # None if a rank has no NCCL, or if two share a GPU, which NCCL refuses


def link_of(world: World, device: Device) -> Link:
    """All ranks call it together."""
    bus = runtime.cupy().cuda.runtime.deviceGetPCIBusId(device.device_id)
    return _link(world, device, tuple(world.gather(f"{world.host} {bus}".encode() if runtime.nccl() else b"")))


@functools.cache
def _link(world: World, device: Device, places: tuple[bytes, ...]) -> Link:
    """There is one for each choice of GPUs, so that all ranks make a new one at the same time."""
    with runtime.current(device):
        stream = runtime.cupy().cuda.Stream(non_blocking=True)
        if not all(places) or len(set(places)) < world.size:
            return Link(stream, None)
        library = runtime.nccl()
        identity = world.broadcast(library.get_unique_id() if world.rank == 0 else b"")
        return Link(stream, library.NcclCommunicator(world.size, identity, world.rank))


def _event_after(stream: Any) -> Any:
    event = runtime.cupy().cuda.Event(disable_timing=True)
    event.record(stream)
    return event


class GpuSum:
    """Sums a vector in place, once Glueball's stream has made it. No method waits, and any thread may call them.

    If it has a `host` copy, that is for MPI to sum between `start` and `finish`, and has to be kept until it `is_idle`.
    From `start` until `rejoin` the vector must be neither used nor freed.
    """

    def __init__(self, link: Link, vector: ndarray) -> None:
        self._link, self._vector, self._device = link, vector, vector.device
        self._address, self._nbytes = vector._address, vector.nbytes
        self.host: NDArray[Any] | None = None
        if link.communicator is None or vector.dtype.name not in _TYPES:
            self._pinned = allocate(vector.shape, vector.dtype, chosen_device(cpu_pinned()))
            self.host = self._pinned._host()
        with runtime.WorkingOn(self._device) as gpu:
            self._last = _event_after(gpu.stream)

    def start(self) -> None:
        stream, address = self._link.stream, self._address
        with runtime.current(self._device):
            stream.wait_event(self._last)
            if self.host is not None:
                self._copy(self.host.ctypes.data, address, _TO_HOST)
            else:
                library, vector = runtime.nccl(), self._vector
                kind = getattr(library, _TYPES[vector.dtype.name])
                self._link.communicator.allReduce(address, address, vector.size, kind, library.NCCL_SUM, stream.ptr)
            self._last = _event_after(stream)

    def finish(self) -> None:
        if self.host is not None:
            with runtime.current(self._device):
                self._copy(self._address, self.host.ctypes.data, _TO_DEVICE)
                self._last = _event_after(self._link.stream)

    def rejoin(self) -> None:
        """Puts what Glueball's stream does from now on after the sum."""
        with runtime.WorkingOn(self._device) as gpu:
            gpu.stream.wait_event(self._last)

    def is_idle(self) -> bool:
        return bool(self._last.done)

    def _copy(self, target: int, source: int, kind: int) -> None:
        if self._nbytes:
            runtime.cupy().cuda.runtime.memcpyAsync(target, source, self._nbytes, kind, self._link.stream.ptr)
