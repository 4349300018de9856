"""Sums between GPUs without passing through main memory."""

import functools
from typing import Any

from glueball.backends.cuda import runtime
from glueball.backends.device import Device
from glueball.pyx.array import ndarray
from glueball.train.distributed.world import World

_TYPES = {"float32": "NCCL_FLOAT32", "float64": "NCCL_FLOAT64"}


@functools.cache
def _communicator(world: World, device: Device, places: tuple[bytes, ...]) -> Any:
    """There is one for each choice of GPUs, so that all ranks make a new one at the same time."""
    library = runtime.nccl()
    identity = world.broadcast(library.get_unique_id() if world.rank == 0 else b"")
    with runtime.WorkingOn(device):
        return library.NcclCommunicator(world.size, identity, world.rank)


def add_up(world: World, vector: ndarray) -> bool:
    """In place. Returns False instead if a rank has no NCCL, or if two share a GPU, which NCCL refuses."""
    library, bus = runtime.nccl(), runtime.cupy().cuda.runtime.deviceGetPCIBusId(vector.device.device_id)
    places = tuple(world.gather(f"{world.host} {bus}".encode() if library else b""))
    if vector.dtype.name not in _TYPES or not all(places) or len(set(places)) < world.size:
        return False
    communicator, address = _communicator(world, vector.device, places), vector._address
    with runtime.WorkingOn(vector.device):
        kind = getattr(library, _TYPES[vector.dtype.name])
        communicator.allReduce(address, address, vector.size, kind, library.NCCL_SUM, runtime.stream().ptr)
        end = runtime.cupy().cuda.Event(disable_timing=True)
        end.record(runtime.stream())
        world.wait_until(lambda: end.done)  # NCCL has no deadline of its own
    return True
