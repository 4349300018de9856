"""CuPy's side of DLPack and of the CUDA array interface. The capsules follow dlpack.h, and owe nothing to NumPy."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object
from types import SimpleNamespace

import numpy

from emulated_gpu import memory, runtime
from emulated_gpu.arrays import ndarray

_CUDA = 2
_KINDS = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_contents = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_rename = ctypes.PYFUNCTYPE(ctypes.c_int, py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))

# Each time that a stream was made to wait for another: (GPU, the earlier stream, the waiting one).
orderings = []
_recorded_on = {}
_lent = {}


class Tensor(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


class Unversioned(ctypes.Structure):
    NAME = b"dltensor"
    _fields_ = (("tensor", Tensor), ("manager", c_void_p), ("deleter", _Deleter))


class Versioned(ctypes.Structure):
    NAME, USED = b"dltensor_versioned", b"used_dltensor_versioned"
    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("manager", c_void_p), ("deleter", _Deleter)),
        *(("flags", c_uint64), ("tensor", Tensor)),
    )


def contents_of(capsule, kind=Versioned):
    return kind.from_address(_contents(capsule, kind.NAME))


@_Deleter
def _delete(address, lent=_lent):
    del lent[address]


def _dlpack(self, *, stream=None, max_version=None, dl_device=None, copy=None):
    assert stream != 0, "DLPack forbids stream 0"
    assert dl_device is copy is None
    if stream not in (None, -1, 1) and not runtime.is_blocking(stream):
        orderings.append((memory.current_device(), 1, stream))
    shape = (c_int64 * self.ndim)(*self.shape)
    strides = (c_int64 * self.ndim)(*(stride // self.dtype.itemsize for stride in self.strides))
    element = (_KINDS[self.dtype.kind], 8 * self.dtype.itemsize, 1)
    tensor = Tensor(self.data.ptr, *self.__dlpack_device__(), self.ndim, *element, shape, strides, 0)
    managed = Versioned(1, 0, None, _delete, 0, tensor) if max_version else Unversioned(tensor, None, _delete)
    _lent[ctypes.addressof(managed)] = (managed, shape, strides, self)
    return _new_capsule(ctypes.addressof(managed), managed.NAME, None)


class _Borrowed(memory.BaseMemory):
    def __init__(self, capsule):
        self.managed = contents_of(capsule)
        _rename(capsule, Versioned.USED)
        self.ptr, self.device_id = self.managed.tensor.data, self.managed.tensor.device_id

    def __del__(self):
        self.managed.deleter(ctypes.addressof(self.managed))


def from_dlpack(array):
    borrowed = _Borrowed(array.__dlpack__(stream=1, max_version=(1, 0)))
    tensor = borrowed.managed.tensor
    assert (tensor.device_type, tensor.device_id) == array.__dlpack_device__() == (_CUDA, memory.device_of(tensor.data))
    dtype = numpy.dtype(next(f"{kind}{tensor.bits // 8}" for kind, code in _KINDS.items() if code == tensor.code))
    strides = [stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim]] if tensor.strides else None
    return ndarray(tensor.shape[: tensor.ndim], dtype, memory.MemoryPointer(borrowed, tensor.byte_offset), strides)


def _interface(self):
    strides = None if self._values.flags.c_contiguous else self.strides
    data = (self.data.ptr if self.size else 0, False)
    return {"shape": self.shape, "typestr": self.dtype.str, "data": data, "strides": strides, "stream": 1, "version": 3}


def _with_base(derive):
    def derived(self, values):
        result = derive(self, values)
        if result.data.mem is self.data.mem:
            result.base = self if self.base is None else self.base
        return result

    return derived


ndarray.base = None
ndarray._derived = _with_base(ndarray._derived)
ndarray.__dlpack__ = _dlpack
ndarray.__dlpack_device__ = lambda self: (_CUDA, self.data.device_id)
ndarray.__cuda_array_interface__ = property(_interface)
runtime.Event.ptr = property(id)


def eventRecord(event, stream):
    _recorded_on[event] = stream


def streamWaitEvent(stream, event, flags=0):
    orderings.append((memory.current_device(), _recorded_on.pop(event), stream))


def pointerGetAttributes(ptr):
    device = memory.device_of(ptr)
    return SimpleNamespace(type=2, device=device) if device >= 0 else SimpleNamespace(type=0, device=-2)


NAMES = {"from_dlpack": from_dlpack}
