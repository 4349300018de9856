"""Deep learning with NumPy's arrays, Gluon's blocks and graphs that compile in milliseconds."""

from typing import TYPE_CHECKING

from glueball import compat
from glueball.backends.device import (
    Device,
    Device as Context,
    cpu,
    cpu_pinned,
    current_device,
    current_device as current_context,
    gpu,
)
from glueball.compat import hooks as _hooks
from glueball.nd.core import on_demand as _on_demand
from glueball.nd.devices import empty_cache

if TYPE_CHECKING:
    from glueball import (
        amp,
        autograd,
        gluon,
        initializer,
        initializer as init,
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
else:
    __getattr__, __dir__ = _on_demand.attribute_functions(__name__, init="glueball.initializer")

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
    "empty_cache",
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

_on_demand.NAMESPACES |= {name: f"glueball.{name}" for name in ("np", "np.linalg", "np.fft", "np.random", "npx")}
_hooks.register()
