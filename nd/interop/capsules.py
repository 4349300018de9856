"""The fields of a DLPack capsule that NumPy has no use for.

NumPy makes and opens capsules without reading the elements, so it can serve a GPU's too if their device is relabelled.
bfloat16 passes through it as uint16.
"""

import ctypes
from typing import Any

from glueball.pyx.exchange import capsule_name

UNVERSIONED, VERSIONED = "dltensor", "dltensor_versioned"
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13  # DLDeviceType
UINT16, BFLOAT16 = (1, 16), (4, 16)  # DLDataType's code and bits
_IS_COPIED = 2

_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of a DLTensor, which is also that of an unversioned capsule."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 2),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _versioned(capsule: object) -> _Versioned:
    return _Versioned.from_address(_contents(capsule, VERSIONED.encode()))


def _tensor(capsule: object) -> Any:
    if capsule_name(capsule) == UNVERSIONED:
        return _Tensor.from_address(_contents(capsule, UNVERSIONED.encode()))
    if (header := _versioned(capsule)).major != 1:
        raise BufferError(f"from_dlpack: cannot read DLPack {header.major}.{header.minor}, only version 1")
    return header.tensor


def device_field(capsule: object) -> Any:
    """The device's type and id, to read or assign. It lasts until the capsule, or the array made from it, is freed."""
    return _tensor(capsule).device


def dtype_field(capsule: object) -> Any:
    """The elements' type code and bits, in the same way."""
    return _tensor(capsule).dtype


def mark_as_copy(capsule: object) -> None:
    if capsule_name(capsule) == VERSIONED:
        _versioned(capsule).flags |= _IS_COPIED
