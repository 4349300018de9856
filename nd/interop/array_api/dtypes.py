"""The standard's dtypes, and its questions about them and about the library."""

from typing import Any, NamedTuple

import numpy
from numpy.typing import DTypeLike

from glueball.backends.device import Device, chosen_device, cpu, cpu_pinned, current_device, gpu
from glueball.backends.dtypes import COMPLEX64, FLOAT32, INT64, DType, as_dtype, dtype_kind
from glueball.nd.devices import num_gpus
from glueball.nd.ops import dtypes as dtype_ops
from glueball.pyx.array import ndarray

DTYPES: dict[str, DType] = {
    name: numpy.dtype(name)
    for name in [
        "bool",
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
        "float32",
        "float64",
        "complex64",
        "complex128",
    ]
}
Kind = DTypeLike | tuple[DTypeLike, ...]


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def can_cast(from_: DTypeLike | ndarray, to: DTypeLike, /) -> bool:
    """Whether the standard's promotion leads from one dtype to another: never between bools, integers and floats."""
    source, target = dtype_ops.result_type(from_), as_dtype(to)
    is_one_family = any(dtype_kind(source) in family and dtype_kind(target) in family for family in ("b", "iu", "fc"))
    return is_one_family and dtype_ops.can_cast(source, target)


def finfo(type: DTypeLike | ndarray, /) -> FloatInfo:
    """The limits of a float or complex dtype, or of an array's, as Python numbers."""
    info = dtype_ops.finfo(type)
    return FloatInfo(info.bits, float(info.eps), float(info.max), float(info.min), float(info.tiny), info.dtype)


def iinfo(type: DTypeLike | ndarray, /) -> IntegerInfo:
    """The limits of an integer dtype, or of an array's."""
    info = dtype_ops.iinfo(type)
    return IntegerInfo(info.bits, info.max, info.min, info.dtype)


def isdtype(dtype: DTypeLike, kind: Kind) -> bool:
    """Whether a dtype is another one, of a kind such as 'integral', or any of a tuple of those."""
    return dtype_ops.isdtype(as_dtype(dtype), kind)


class NamespaceInfo:
    """What this library can do, and its devices and dtypes."""

    def capabilities(self) -> dict[str, Any]:
        """Which of the standard's optional features there are."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        """The device of new arrays."""
        return current_device()

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        """The dtypes that Python numbers and indices get, which are the same on every device."""
        chosen_device(device)
        return {"real floating": FLOAT32, "complex floating": COMPLEX64, "integral": INT64, "indexing": INT64}

    def dtypes(self, *, device: Device | None = None, kind: Kind | None = None) -> dict[str, DType]:
        """The standard's dtypes by name, or those of a kind."""
        chosen_device(device)
        return {name: dtype for name, dtype in DTYPES.items() if kind is None or isdtype(dtype, kind)}

    def devices(self) -> tuple[Device, ...]:
        """Main memory, pinned memory, every GPU that can be used, and the current device."""
        return tuple(dict.fromkeys([cpu(), cpu_pinned(), *map(gpu, range(num_gpus())), current_device()]))


def namespace_info() -> NamespaceInfo:
    """An object that tells what this library can do, and its devices and dtypes."""
    return NamespaceInfo()
