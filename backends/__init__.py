"""Implementation: what turns operators into kernels, on each kind of device."""

from glueball.backends.cpu.backend import CpuBackend
from glueball.backends.cuda.backend import CudaBackend
from glueball.backends.cuda.runtime import open_device
from glueball.backends.device import OPENERS
from glueball.backends.interface import BACKENDS

_cpu = CpuBackend()
BACKENDS.update(cpu=_cpu, cpu_pinned=_cpu, gpu=CudaBackend())
OPENERS.update(cpu_pinned=open_device, gpu=open_device)
