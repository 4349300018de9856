"""Exchange without a copy: DLPack, whose capsules NumPy makes and opens, and NumPy's own arrays."""

import contextlib
import warnings
import weakref
from types import SimpleNamespace
from typing import Any

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.backends.cuda import foreign, runtime
from glueball.backends.device import Device, chosen_device, cpu, gpu
from glueball.backends.dtypes import any_dtype, as_dtype, bfloat16, is_bfloat16
from glueball.nd.core import foreign_memory
from glueball.nd.core.asarray import from_host
from glueball.nd.core.conversion import COPY, to_device
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.core.foreign_memory import SHARES, Memory, PartlySharedError, UnshareableError, share
from glueball.nd.core.modes import stop_tracing
from glueball.nd.core.tape_exits import require_no_gradient
from glueball.nd.core.versions import announce_write
from glueball.nd.core.writes import require_writable
from glueball.nd.interop import capsules
from glueball.pyx.array import ndarray
from glueball.pyx.exchange import capsule_name

_MAIN_MEMORY = (capsules.CPU, 0)
_ON_GPU = (capsules.CUDA, capsules.CUDA_MANAGED)
_ANY_ORDER = -1  # as a stream
_KNOWS_VERSIONS = numpy.lib.NumpyVersion(numpy.__version__) >= "2.1.0"

# The arrays that only `from_numpy` has made read-only, by their id.
_made_read_only: "weakref.WeakValueDictionary[int, NDArray[Any]]" = weakref.WeakValueDictionary()


def dlpack_device(self: ndarray) -> tuple[int, int]:
    """DLPack's device type and id."""
    if self._storage.on_gpu:
        return capsules.CUDA, self.device.device_id
    return _MAIN_MEMORY if self._storage.holder is None else (capsules.CUDA_HOST, 0)


def _consumer_stream(stream: Any) -> int:
    """DLPack forbids 0, but PyTorch has passed it for the default stream."""
    if stream is not None and (not isinstance(stream, int) or stream < _ANY_ORDER):
        raise ValueError(f"__dlpack__: stream must be None, -1 or the number of a CUDA stream, not {stream!r}")
    return stream or foreign.DEFAULT_STREAM


def _reason_to_copy(x: ndarray, target: tuple[int, int], is_versioned: bool) -> str | None:
    if x._storage.on_gpu and target == _MAIN_MEMORY:
        return f"an array on {x.device} to main memory"
    if foreign_memory.is_reversed(x):
        return "negative strides"
    return "read-only memory" if x._read_only and not is_versioned else None


def dlpack(
    self: ndarray,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule on this array's memory.

    It holds a copy if a stride is negative, which would abort PyTorch, or if it cannot say that the array is read-only.
    On a GPU, `stream` is where the consumer will use it: that stream waits for the values, and Python does not.
    """
    require_no_gradient(self, "sharing through DLPack")
    stop_tracing(SHARES)
    own = dlpack_device(self)
    default = own if self._storage.on_gpu else _MAIN_MEMORY  # PyTorch opens pinned memory only as main memory
    target: Any = default if dl_device is None else tuple(dl_device)
    if target not in (own, _MAIN_MEMORY):
        raise BufferError(f"cannot export an array on {self.device} to DLPack device {dl_device}")
    if own == _MAIN_MEMORY and stream is not None:
        raise ValueError(f"__dlpack__: stream must be None for an array on {self.device}, not {stream!r}")
    consumer = _consumer_stream(stream)
    is_versioned = max_version is not None and max_version[0] >= 1 and _KNOWS_VERSIONS
    if (fault := _reason_to_copy(self, target, is_versioned)) and copy is not None and not copy:
        raise BufferError(f"cannot export {fault} through this DLPack capsule; export a copy")
    exported = self
    if self._storage.on_gpu and target == _MAIN_MEMORY:
        exported = from_host(self._fetch(), self.dtype, cpu())
    elif copy or fault:
        exported = COPY.execute(self)[0]
    foreign_memory.expose(exported._storage)
    if exported._storage.on_gpu:
        foreign.before_export(self.device)
        if consumer != _ANY_ORDER:
            foreign.order_streams(self.device, foreign.own_stream(self.device), consumer)
    capsule = _capsule_on(exported, **({"max_version": max_version} if is_versioned else {}))
    capsules.device_field(capsule)[:] = target
    if exported is not self:
        capsules.mark_as_copy(capsule)
    return capsule


def _capsule_on(x: ndarray, **options: Any) -> Any:
    values = x._footprint()
    if x._read_only:
        values.flags.writeable = False
    if not is_bfloat16(x.dtype):
        return values.__dlpack__(**options)
    capsule = values.view(numpy.uint16).__dlpack__(**options)
    capsules.dtype_field(capsule)[:] = capsules.BFLOAT16
    return capsule


def _require_array(name: str, data: object) -> None:
    if not isinstance(data, ndarray):
        raise TypeError(f"{name}: expected a Glueball array, not {type(data).__name__}")


def to_dlpack_for_read(data: ndarray) -> Any:
    """A DLPack capsule to read the values from. It keeps the memory alive."""
    _require_array("to_dlpack_for_read", data)
    return dlpack(data)


def to_dlpack_for_write(data: ndarray) -> Any:
    """A DLPack capsule to change the values through. For `backward`, the array counts as overwritten from now on."""
    _require_array("to_dlpack_for_write", data)
    require_writable(data)
    capsule = dlpack(data, copy=False)
    announce_write(data, "to_dlpack_for_write")
    return capsule


def _capsule_from(x: Any) -> Any:
    """A GPU's producer is told Glueball's stream, to make that wait for the values."""
    if capsule_name(x) is not None:
        return x
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"from_dlpack: expected a DLPack capsule or an array with __dlpack__, not {type(x).__name__}")
    kind, number = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else _MAIN_MEMORY
    if kind not in _ON_GPU:
        return _newest_capsule(x)
    device = chosen_device(gpu(number))
    with runtime.current(device):  # PyTorch exports only from the current GPU
        return _newest_capsule(x, stream=foreign.own_stream(device))


def _newest_capsule(x: Any, **options: Any) -> Any:
    if _KNOWS_VERSIONS:
        with contextlib.suppress(TypeError):  # from an older producer
            return x.__dlpack__(max_version=(1, 0), **options)
    return x.__dlpack__(**options)


def _values_in(capsule: Any) -> NDArray[Any]:
    producer: Any = SimpleNamespace(__dlpack__=lambda **options: capsule)
    field = capsules.dtype_field(capsule)
    if tuple(field) != capsules.BFLOAT16:
        return numpy.from_dlpack(producer)
    try:
        field[:] = capsules.UINT16
        bits = numpy.from_dlpack(producer)
    finally:
        field[:] = capsules.BFLOAT16
    return bits.view(bfloat16())


def _opened(x: Any) -> Memory:
    if isinstance(x, ndarray):
        require_no_gradient(x, "sharing through DLPack")
        values = x._footprint()
        return Memory(values, x.device, not x._read_only, values)
    if isinstance(x, numpy.ndarray):
        return Memory(numpy.asarray(x), cpu(), x.flags.writeable, x)
    capsule = _capsule_from(x)
    if (name := capsule_name(capsule)) not in (capsules.UNVERSIONED, capsules.VERSIONED):
        raise ValueError(f"from_dlpack: a capsule named {name!r} holds no array; each can be used only once")
    field = capsules.device_field(capsule)
    kind, number = field
    device = chosen_device(gpu(number)) if kind == capsules.CUDA else cpu()
    try:
        if kind in _ON_GPU:
            field[:] = _MAIN_MEMORY
        values = _values_in(capsule)
    finally:
        field[:] = kind, number  # the producer's deleter may look at it
    # The older capsule has no flag for it, so NumPy calls them all read-only.
    memory = Memory(values, device, values.flags.writeable or name == capsules.UNVERSIONED, x)
    if kind == capsules.CUDA_MANAGED:  # whose id need not be that of its GPU
        memory = memory._replace(device=foreign.gpu_holding(memory.address if values.size else None))
    return memory


def _copied(memory: Memory, device: Device) -> ndarray:
    if memory.on_gpu:
        return to_device(foreign_memory.copy_on_gpu(memory), device)
    return from_host(memory.values, as_dtype(memory.values.dtype), device)


def from_dlpack(x: Any, /, *, device: Device | None = None, copy: bool | None = None) -> ndarray:
    """An array on the memory of another library's array or of a DLPack capsule, with its dtype and off the tape.

    Memory that cannot be shared is copied, or refused if `copy` is False.
    """
    stop_tracing(SHARES)
    memory = _opened(x)
    target = chosen_device(device, memory.device)
    if copy:
        return _copied(memory, target)
    try:
        array = share(memory)
        if device is None or array.device is target:
            return array
        raise UnshareableError(f"it is not on {target}")
    except UnshareableError as error:
        if copy is not None:
            raise BufferError(f"from_dlpack: cannot do without a copy, because {error}") from None
        if isinstance(error, PartlySharedError):
            warnings.warn(f"from_dlpack: made a copy, because {error}", stacklevel=2)
        return _copied(memory, target)


def from_numpy(ndarray: NDArray[Any], zero_copy: bool = True) -> "ndarray":
    """An array on the memory of a C-contiguous NumPy array, with its dtype; or with `zero_copy=False` a copy of any.

    Sharing makes the NumPy array read-only. Writes through the result show in it.
    """
    if not isinstance(ndarray, numpy.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, not {type(ndarray).__name__}; use np.array")
    stop_tracing(SHARES)
    if not zero_copy:
        return _copied(_opened(ndarray), cpu())
    try:
        if not ndarray.flags.c_contiguous:
            raise UnshareableError("it is not C-contiguous")
        array = share(Memory(ndarray, cpu(), ndarray.flags.writeable or id(ndarray) in _made_read_only, ndarray))
    except UnshareableError as error:
        raise ValueError(f"from_numpy: cannot share this array, because {error}; or pass zero_copy=False") from None
    if ndarray.flags.writeable:
        ndarray.flags.writeable = False
        _made_read_only[id(ndarray)] = ndarray
    return array


@accepts_ctx
def frombuffer(
    buffer: Any, dtype: DTypeLike | None = None, count: int = -1, offset: int = 0, *, device: Device | None = None
) -> ndarray:
    """The bytes of a buffer as a vector, float32 by default. It shares their memory where it can."""
    values = numpy.frombuffer(buffer, any_dtype("float32" if dtype is None else dtype), count, offset)
    return from_dlpack(values, device=chosen_device(device))


def _memory_of(x: Any) -> Any:
    return x._footprint() if isinstance(x, ndarray) else x


def shares_memory(a: Any, b: Any, max_work: int | None = None) -> bool:
    """Whether two arrays, Glueball's or NumPy's, have an element in common."""
    stop_tracing("it asks whether arrays share memory")
    limit: Any = -1 if max_work is None else max_work
    return numpy.shares_memory(_memory_of(a), _memory_of(b), limit)


def may_share_memory(a: Any, b: Any, max_work: int | None = None) -> bool:
    """Whether the ranges of memory that two arrays span overlap; quicker than `shares_memory`."""
    stop_tracing("it asks whether arrays share memory")
    limit: Any = max_work or 0
    return numpy.may_share_memory(_memory_of(a), _memory_of(b), limit)
