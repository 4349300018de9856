"""The standard's functions that make arrays. Python ints give int64, and Python floats float32."""

from typing import Any, Literal

import numpy
from numpy.typing import DTypeLike

from glueball.backends.device import Device, chosen_device, cpu
from glueball.backends.dtypes import DType, as_dtype, is_numeric, kind_of, promote
from glueball.backends.shapes import Ints
from glueball.nd.core import cuda_interface, foreign_memory
from glueball.nd.core.asarray import as_array, holds_arrays
from glueball.nd.core.asarray import asarray as general_asarray
from glueball.nd.core.modes import stop_tracing
from glueball.nd.exports import export_own
from glueball.nd.ops.creation import grids, matrices, ranges
from glueball.nd.ops.primitives import filling
from glueball.nd.ops.primitives.variants import General, variant
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _memory_of(obj: Any) -> foreign_memory.Memory | None:
    """The memory that an object offers, if any."""
    if cuda_interface.is_foreign_gpu_array(obj):
        return cuda_interface.opened(obj)
    if isinstance(obj, ndarray | numpy.generic):
        return None
    try:
        values = numpy.asarray(obj if isinstance(obj, numpy.ndarray) else memoryview(obj))
    except TypeError:
        return None
    is_plain = is_numeric(values.dtype) and values.dtype.isnative
    return foreign_memory.Memory(values, cpu(), values.flags.writeable, values) if is_plain else None


def _fits(memory: foreign_memory.Memory, dtype: DTypeLike | None, device: Device | None) -> bool:
    wanted = chosen_device(device, memory.device if memory.on_gpu else None)
    return as_dtype(dtype, memory.values.dtype) == memory.values.dtype and wanted is memory.device


def _default_dtype(*values: Any) -> DType:
    number = int | float | complex | numpy.generic
    return promote([kind_of(x if isinstance(x, number) else as_array(x)) for x in pytree.leaves(values)])


@operation
def asarray(
    obj: Any, /, *, dtype: DTypeLike | None = None, device: Device | None = None, copy: bool | None = None
) -> ndarray:
    """An array of these values, on the same memory if `obj` is a fitting array or buffer.

    `copy=True` always copies, and `copy=False` raises ValueError rather than copy.
    """
    if not copy and (memory := _memory_of(obj)) is not None and _fits(memory, dtype, device):
        stop_tracing(foreign_memory.SHARES)
        try:
            return foreign_memory.share(memory)
        except foreign_memory.UnshareableError as error:
            if copy is not None:
                raise ValueError(f"asarray: the buffer has to be copied, which copy=False forbids: {error}") from None
    if dtype is None and isinstance(obj, list | tuple) and holds_arrays(obj):
        dtype = _default_dtype(*obj)
    return general_asarray(obj, dtype, device, copy)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
) -> ndarray:
    """Values from `start` up to but not including `stop`; int64 if all three are integers."""
    default = _default_dtype(start, 0 if stop is None else stop, step)
    return filling.arange(start, stop, step, as_dtype(dtype, default), device)


def empty(shape: Ints, *, dtype: DTypeLike | None = None, device: Device | None = None) -> ndarray:
    """Unspecified values, float32 by default."""
    return filling.empty(shape, dtype, device=device)


def _like(general: General, x: ndarray, /, *, dtype: DTypeLike | None = None, device: Device | None = None) -> ndarray:
    return general(x, dtype, device=device)


empty_like = variant(
    _like, filling.empty_like, "Unspecified values in the shape of `x` and, by default, with its dtype and device."
)
zeros_like = variant(_like, filling.zeros_like, "Zeros in the shape of `x` and, by default, with its dtype and device.")
ones_like = variant(_like, filling.ones_like, "Ones in the shape of `x` and, by default, with its dtype and device.")


def zeros(shape: Ints, *, dtype: DTypeLike | None = None, device: Device | None = None) -> ndarray:
    """Zeros, float32 by default."""
    return filling.zeros(shape, dtype, device=device)


def ones(shape: Ints, *, dtype: DTypeLike | None = None, device: Device | None = None) -> ndarray:
    """Ones, float32 by default."""
    return filling.ones(shape, dtype, device=device)


@operation
def full(shape: Ints, fill_value: complex, *, dtype: DTypeLike | None = None, device: Device | None = None) -> ndarray:
    """An array filled with a number, whose type decides the default dtype."""
    return filling.full(shape, fill_value, as_dtype(dtype, _default_dtype(fill_value)), device=device)


@operation
def full_like(
    x: ndarray, /, fill_value: complex, *, dtype: DTypeLike | None = None, device: Device | None = None
) -> ndarray:
    """A number in the shape of `x` and, by default, with its dtype and device."""
    return filling.full_like(x, fill_value, dtype, device=device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
) -> ndarray:
    """A matrix with ones on diagonal `k` and zeros elsewhere."""
    return matrices.eye(n_rows, n_cols, k, dtype, device)


@operation
def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    endpoint: bool = True,
) -> ndarray:
    """`num` evenly spaced values from `start` to `stop`."""
    values: ndarray = ranges.linspace(start, stop, num, endpoint, dtype=dtype, device=device)
    return values


@operation
def meshgrid(*arrays: ndarray, indexing: Literal["xy", "ij"] = "xy") -> tuple[ndarray, ...]:
    """The coordinates of each point of the grid that some vectors span."""
    return tuple(grids.meshgrid(*arrays, indexing=indexing))


def _triangle(general: General, x: ndarray, /, *, k: int = 0) -> ndarray:
    return general(x, k)


tril = variant(_triangle, matrices.tril, "Each matrix with zeros above diagonal `k`.")
triu = variant(_triangle, matrices.triu, "Each matrix with zeros below diagonal `k`.")


export_own(globals())
