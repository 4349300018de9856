"""Devices."""

from glueball.backends.device import cpu, cpu_pinned, current_device, gpu
from glueball.nd.devices import gpu_memory_info, num_gpus, set_tf32, waitall

__all__ = ["cpu", "cpu_pinned", "current_device", "gpu", "gpu_memory_info", "num_gpus", "set_tf32", "waitall"]
