"""Steps that a Python function does, on CuPy's or NumPy's arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from glueball.backends.cuda import runtime, transfers
from glueball.backends.cuda.launch import Kernel
from glueball.pyx.array import ndarray


def cupy_view(layout: ndarray, address: int) -> Any:
    """CuPy's array on the current GPU's memory, whose first element is at `address`."""
    cupy = runtime.cupy()
    if layout.size == 0:
        return cupy.ndarray(layout.shape, layout.dtype)
    reaches = [(size - 1) * stride for size, stride in zip(layout.shape, layout.strides, strict=True)]
    before, after = -sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    nbytes = before + after + layout.itemsize
    memory = cupy.cuda.UnownedMemory(address - before, nbytes, None, cupy.cuda.runtime.getDevice())
    return cupy.ndarray(layout.shape, layout.dtype, cupy.cuda.MemoryPointer(memory, before), layout.strides)


class CupyKernel(Kernel):
    """Hands its operands to a Python function as CuPy's arrays, which the function must not keep."""

    can_be_captured = False

    def __init__(self, function: Callable[..., object], layouts: Sequence[ndarray]) -> None:
        self._function, self._layouts = function, layouts

    def __call__(self, *addresses: int) -> None:
        self._function(*map(cupy_view, self._layouts, addresses))


class NumpyKernel(CupyKernel):
    """Hands the function copies in main memory, and takes back the last."""

    def __call__(self, *addresses: int) -> None:
        *reads, out = self._layouts
        result = numpy.empty(out.shape, out.dtype)
        copies = [transfers.read_all(address, x.shape, x.dtype) for address, x in zip(addresses, reads, strict=False)]
        self._function(*copies, result)
        transfers.write_all(addresses[-1], result)
