"""What a program may ask of its devices: how many there are, their memory, and waiting for them."""

import gc

from glueball.backends.cuda import runtime
from glueball.backends.device import chosen_device, gpu
from glueball.pyx import memory


def empty_cache() -> None:
    """Give the memory that no array uses back to the system, and that of CuPy's pools back to the GPUs' driver.

    Arrays that only reference cycles hold are freed first. The next operators are slower, as they take memory anew.
    """
    gc.collect()
    runtime.empty_pools()
    memory.give_back(memory.cached_bytes())


def num_gpus() -> int:
    """How many GPUs can be used: 0 without CuPy or a driver."""
    return runtime.device_count()


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """A GPU's free and total bytes. What CuPy's pool keeps for reuse does not count as free."""
    return runtime.memory_info(chosen_device(gpu(device_id)))


def waitall() -> None:
    """Return once all computations have finished, which on the CPU they always have."""
    runtime.wait_for_all()


def raise_late_errors() -> None:
    """Those of bad ids and labels that a GPU has yet to report. It waits only if there may be some."""
    runtime.raise_all_faults()


def set_tf32(enabled: bool) -> bool:
    """Let a GPU round the operands of float32 matmuls and convolutions to 10 bits, which is faster; it starts off.

    Returns the previous setting.
    """
    previous, runtime.allows_tf32 = runtime.allows_tf32, bool(enabled)
    return previous
