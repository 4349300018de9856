"""Arrays on memory that other libraries hold too.

Writes, the tape and the tracer recognise aliases by their storage, so memory that comes in gets the storage that it
already has, if there is one.
"""

import bisect
import operator
import threading
import weakref
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from glueball.backends.cuda import runtime
from glueball.backends.device import Device
from glueball.backends.dtypes import UINT8, as_dtype
from glueball.nd.core.conversion import COPY
from glueball.pyx.array import allocate, describe, ndarray
from glueball.pyx.exchange import address_of, borrowed_storage, place
from glueball.pyx.memory import Storage

SHARES = "it shares memory with another library"


class Memory(NamedTuple):
    """The elements of `source` as NumPy sees them. On a GPU, `values` is good only for its layout and addresses."""

    values: NDArray[Any]
    device: Device
    writable: bool
    source: object

    def __repr__(self) -> str:
        return f"Memory(on {self.device})"  # showing the values would read them

    @property
    def on_gpu(self) -> bool:
        return self.device.device_type == "gpu"

    @property
    def address(self) -> int:
        return int(self.values.__array_interface__["data"][0])


class UnshareableError(Exception):
    """Says why memory can only be copied."""


class PartlySharedError(UnshareableError):
    """Unlike the other reasons, this one does not show in the source array."""


class _Span(NamedTuple):
    start: int
    end: int
    storage: "weakref.ref[Storage]"


# The storages that other libraries can reach, by address. No two spans overlap.
_spans: list[_Span] = []
_lock = threading.RLock()


def _places(start: int, end: int) -> slice:
    first = bisect.bisect_right(_spans, start, key=operator.attrgetter("end"))
    return slice(first, bisect.bisect_left(_spans, end, key=operator.attrgetter("start")))


def _storages_in(start: int, end: int) -> list[Storage]:
    return [storage for span in _spans[_places(start, end)] if (storage := span.storage()) is not None]


def remember(storage: Storage) -> None:
    """Call before another library gets the address."""
    start = address_of(storage)
    end = start + storage.nbytes
    with _lock:
        if start < end and not _storages_in(start, end):
            _spans[_places(start, end)] = [_Span(start, end, weakref.ref(storage))]
            if len(_spans).bit_count() == 1:
                _spans[:] = [span for span in _spans if span.storage() is not None]


def expose(storage: Storage) -> None:
    """Another library may write there from now on, even to a read-only array: PyTorch has no read-only tensors."""
    storage.exposed = True
    remember(storage)


def is_reversed(x: ndarray) -> bool:
    return x.size > 0 and min(x._strides, default=0) < 0


def footprint_of(interface: dict[str, Any], owner: object) -> NDArray[Any]:
    """`Memory.values` for a `__cuda_array_interface__`."""
    dtype, shape = as_dtype(interface["typestr"]), tuple(interface["shape"])
    if dtype != numpy.dtype(interface["typestr"]):
        raise TypeError(f"cannot read {interface['typestr']} on a GPU, since its bytes are not in this machine's order")
    if 0 in shape:
        return numpy.empty(shape, dtype)
    strides = tuple(interface.get("strides") or ()) or None
    layout = {"shape": shape, "typestr": dtype.str, "data": tuple(interface["data"]), "strides": strides, "version": 3}
    return numpy.asarray(SimpleNamespace(__array_interface__=layout, owner=owner))


def _bounds_of_buffer(source: Any) -> tuple[int, int]:
    """Those of the whole buffer that an array is a part of, so that its other parts can share a storage with it."""
    if hasattr(source, "untyped_storage"):  # a PyTorch tensor
        buffer = source.untyped_storage()
        return buffer.data_ptr(), buffer.data_ptr() + buffer.nbytes()
    bounds, part = (0, 0), source
    while source is not None:
        if isinstance(source, Storage):
            remember(source)
        elif isinstance(source, numpy.ndarray):
            bounds = byte_bounds(source)
        elif source is not part and hasattr(source, "__cuda_array_interface__"):
            bounds = byte_bounds(footprint_of(source.__cuda_array_interface__, source))
        source = source.obj if isinstance(source, memoryview) else getattr(source, "base", None)
    return bounds


def _borrowed(memory: Memory, start: int, end: int) -> Storage:
    storage = borrowed_storage(start, end - start, memory._replace(source=None), memory.device)
    storage.exposed = True
    if memory.on_gpu:  # once the owner has it back, it may refill it on a stream of its own
        weakref.finalize(storage, runtime.wait_for, memory.device, raises=False).atexit = False
    return storage


def _storage_for(memory: Memory) -> Storage:
    (start, end), (low, high) = byte_bounds(memory.values), _bounds_of_buffer(memory.source)
    if known := _storages_in(start, end):
        offset = start - address_of(known[0])
        if offset < 0 or offset + end - start > known[0].nbytes or offset % memory.values.itemsize:
            raise PartlySharedError("it overlaps a part of an earlier import; import the whole buffer and slice that")
        return known[0]
    if low <= start and end <= high and not _storages_in(low, high):
        start, end = low + (start - low) % memory.values.itemsize, high
    storage = _borrowed(memory, start, end)
    remember(storage)
    return storage


def _may_repeat_elements(layout: ndarray) -> bool:
    reach = 0
    for stride, size in sorted(zip(map(abs, layout._strides), layout.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def _layout_of(memory: Memory) -> ndarray | None:
    """None if the elements are not aligned. A GPU wants that of a complex number as a whole."""
    values = memory.values
    strides = [stride if size > 1 else 0 for stride, size in zip(values.strides, values.shape, strict=True)]
    offsets = [*strides, memory.address] if memory.on_gpu else strides
    if not values.flags.aligned or any(offset % values.itemsize for offset in offsets):
        return None
    return describe(values.shape, values.dtype, tuple(stride // values.itemsize for stride in strides))


def share(memory: Memory) -> ndarray:
    dtype = as_dtype(memory.values.dtype)
    if memory.values.size == 0:
        return allocate(memory.values.shape, dtype, memory.device)
    if not memory.values.dtype.isnative:
        raise UnshareableError("its bytes are not in this machine's order")
    if (array := _layout_of(memory)) is None:
        raise UnshareableError("its elements are not aligned")
    with _lock:
        place(array, _storage_for(memory), memory.address)
    array._read_only = not memory.writable or _may_repeat_elements(array)
    return array


def copy_on_gpu(memory: Memory) -> ndarray:
    """Works for memory that cannot be shared too, if need be byte by byte."""
    shape, dtype = memory.values.shape, as_dtype(memory.values.dtype)
    if 0 in shape:
        return allocate(shape, dtype, memory.device)
    if (source := _layout_of(memory)) is None:
        source = describe((*shape, dtype.itemsize), UINT8, (*memory.values.strides, 1))
    place(source, _borrowed(memory, *byte_bounds(memory.values)), memory.address)
    copy, result = COPY.execute(source)[0], describe(shape, dtype)
    place(result, copy._storage, copy._address)
    return result
