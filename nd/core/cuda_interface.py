"""`__cuda_array_interface__`, version 3, both ways."""

from typing import Any

import numpy

from glueball.backends.cuda import foreign
from glueball.nd.core import foreign_memory
from glueball.nd.core.modes import stop_tracing
from glueball.nd.core.tape_exits import require_no_gradient
from glueball.pyx.array import ndarray


def cuda_array_interface(self: ndarray) -> dict[str, Any]:
    """Where a GPU array's elements are, for CuPy, Numba and PyTorch. An array in main memory lacks this attribute."""
    if not self._storage.on_gpu:
        raise AttributeError(f"an array on {self.device} has no __cuda_array_interface__; move it with to_device")
    require_no_gradient(self, "sharing through __cuda_array_interface__")
    stop_tracing(foreign_memory.SHARES)
    if foreign_memory.is_reversed(self):  # the interface has no way to keep a copy alive
        raise BufferError("cannot export negative strides through __cuda_array_interface__; export a copy")
    foreign_memory.expose(self._storage)
    foreign.before_export(self.device)
    return {
        "shape": self.shape,
        "typestr": self.dtype.str,
        "data": (self._address if self.size else 0, self._read_only),
        "strides": None if self._contiguous else self.strides,
        "stream": foreign.DEFAULT_STREAM,  # which comes after Glueball's
        "version": 3,
    }


def is_foreign_gpu_array(value: object) -> bool:
    return not isinstance(value, ndarray | numpy.ndarray) and hasattr(value, "__cuda_array_interface__")


def opened(source: Any) -> foreign_memory.Memory:
    """Its memory, which Glueball's stream will use only after the work that the source's stream has now."""
    stop_tracing(foreign_memory.SHARES)
    interface = source.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError(f"cannot make an array from a masked {type(source).__name__}; fill in its gaps first")
    values = foreign_memory.footprint_of(interface, source)
    device = foreign.gpu_holding(interface["data"][0] if values.size else None)
    # PyTorch names no stream, and mostly works on the default one.
    foreign.order_streams(device, interface.get("stream") or foreign.DEFAULT_STREAM, foreign.own_stream(device))
    return foreign_memory.Memory(values, device, values.flags.writeable, source)
