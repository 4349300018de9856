"""Devices."""

from glueball.backends.device import cpu as cpu, cpu_pinned as cpu_pinned, current_device as current_device, gpu as gpu
from glueball.nd.devices import (
    gpu_memory_info as gpu_memory_info,
    num_gpus as num_gpus,
    set_tf32 as set_tf32,
    waitall as waitall,
)
