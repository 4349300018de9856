"""Deep learning with NumPy's arrays, Gluon's blocks and graphs that compile in milliseconds."""

from glueball import (
    amp,
    autograd,
    compat,
    gluon,
    initializer,
    lr_scheduler,
    mpi,
    np,
    npx,
    onnx,
    optimizer,
    profiler,
    random,
    recordio,
)
from glueball import initializer as init
from glueball.compat import hooks as _hooks
from glueball.graph.export import functions as _exportable
from glueball.nd.device import Device, cpu, cpu_pinned, current_device, gpu
from glueball.nd.device import Device as Context
from glueball.nd.device import current_device as current_context

__version__ = "0.1.0"

__all__ = [
    "Context",
    "Device",
    "amp",
    "autograd",
    "compat",
    "cpu",
    "cpu_pinned",
    "current_context",
    "current_device",
    "gluon",
    "gpu",
    "init",
    "initializer",
    "lr_scheduler",
    "mpi",
    "np",
    "npx",
    "onnx",
    "optimizer",
    "profiler",
    "random",
    "recordio",
]

_exportable.NAMESPACES += [np, np.linalg, np.fft, np.random, npx]
_hooks.register()
