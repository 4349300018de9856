"""Other libraries' streams and addresses. Streams are numbered as in DLPack and the CUDA array interface."""

from glueball.backends.cuda import runtime
from glueball.backends.device import Device, chosen_device, gpu

DEFAULT_STREAM = 1  # cudaStreamLegacy
_DEVICE_MEMORY, _MANAGED_MEMORY = 2, 3  # cudaMemoryType


def own_stream(device: Device) -> int:
    address: int = runtime.gpu_of(device).stream.ptr
    return address


def before_export(device: Device) -> None:
    """Another library would not know that values came from a bad id or label."""
    runtime.gpu_of(device).raise_faults()


def order_streams(device: Device, first: int, then: int) -> None:
    """Have later work on `then` start after all that is on `first`. Python does not wait."""
    if not {first, then} <= {DEFAULT_STREAM, own_stream(device)}:  # CUDA orders those two by itself
        with runtime.current(device):
            cuda = runtime.cupy().cuda
            event = cuda.Event(disable_timing=True)
            cuda.runtime.eventRecord(event.ptr, first)
            cuda.runtime.streamWaitEvent(then, event.ptr)


def gpu_holding(address: int | None) -> Device:
    """An empty array has no address, and is taken to be on CUDA's current GPU."""
    chosen_device(gpu())
    cuda = runtime.cupy().cuda.runtime
    if address is None:
        return chosen_device(gpu(cuda.getDevice()))
    attributes = cuda.pointerGetAttributes(address)
    if attributes.type not in (_DEVICE_MEMORY, _MANAGED_MEMORY):
        raise ValueError(f"an array that claims to be on a GPU has the address {address:#x}, which is on none")
    return chosen_device(gpu(attributes.device))
