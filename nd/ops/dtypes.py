"""NumPy's functions for dtypes, which take arrays and host data alike, and `errstate`."""

import numbers
from typing import Any

import numpy
from numpy.typing import DTypeLike

from glueball.backends import dtypes
from glueball.backends.device import Device
from glueball.backends.dtypes import (
    FLOAT16,
    FLOAT32,
    DType,
    DTypeOrWeak,
    as_dtype,
    for_numpy,
    is_bfloat16,
    is_bfloat16_scalar,
    kind_of,
    promote,
)
from glueball.nd.core.asarray import ArrayLike, array, as_array, asarray
from glueball.nd.core.ctx import accepts_ctx
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _dtype_of(value: Any) -> DType:
    return as_dtype(value.dtype if isinstance(value, ndarray | numpy.ndarray | numpy.generic) else value)


def _kind(value: Any) -> DTypeOrWeak:
    return (
        kind_of(value)
        if isinstance(value, numbers.Number | numpy.bool_) or is_bfloat16_scalar(value)
        else _dtype_of(value)
    )


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype of arithmetic on these arrays, dtypes and numbers. Integers and numbers never widen a float."""
    if not arrays_and_dtypes:
        raise ValueError("result_type: needs at least one array or dtype")
    dtype = promote(map(_kind, arrays_and_dtypes))
    typed = promote(x.dtype if isinstance(x, numpy.integer) else _kind(x) for x in arrays_and_dtypes)
    return typed if typed.kind in "iu" and dtype.itemsize < 8 else dtype  # among integers, NumPy's keep their dtype


def promote_types(type1: DTypeLike, type2: DTypeLike) -> DType:
    """The dtype of arithmetic on two dtypes. Integers never widen a float."""
    return promote([_dtype_of(type1), _dtype_of(type2)])


def can_cast(from_: Any, to: DTypeLike, casting: str = "safe") -> bool:
    """Whether `astype` with this `casting` takes a dtype, or an array's, to another."""
    return dtypes.can_cast(_dtype_of(from_), _dtype_of(to), casting)


def _names_bfloat16(kind: Any) -> bool:
    name = kind if isinstance(kind, str) else getattr(kind, "__name__", None)
    return name == "bfloat16" or is_bfloat16(kind)


def issubdtype(arg1: Any, arg2: Any) -> bool:
    """Whether a dtype is another one, or of a family such as `floating`, to which bfloat16 belongs too."""
    if _names_bfloat16(arg2):
        return _names_bfloat16(arg1)
    if _names_bfloat16(arg1):  # whose families are those that the other floats share
        return numpy.issubdtype(FLOAT16, arg2) and numpy.issubdtype(FLOAT32, arg2)
    return numpy.issubdtype(arg1, arg2)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is another one, of a kind such as 'real floating', or any of a tuple of those."""
    kinds = kind if isinstance(kind, tuple) else (kind,)
    others = tuple(each for each in kinds if not _names_bfloat16(each))
    if not _names_bfloat16(dtype):
        return numpy.isdtype(dtype, others)
    return len(others) < len(kinds) or (numpy.isdtype(FLOAT16, others) and numpy.isdtype(FLOAT32, others))


def finfo(dtype: Any) -> "numpy.finfo[Any]":
    """The limits of a float or complex dtype, or of an array's."""
    return dtypes.finfo(_dtype_of(dtype))


def iinfo(dtype: Any) -> "numpy.iinfo[Any]":
    """The limits of an integer dtype, or of an array's."""
    return numpy.iinfo(_dtype_of(dtype))


def min_scalar_type(a: ArrayLike) -> DType:
    """The smallest dtype whose range holds a number or a 0-d array; the dtype of any other array."""
    if isinstance(a, ndarray | list | tuple):
        a = as_array(a)
        return a.dtype if a.ndim else numpy.min_scalar_type(for_numpy(a.asnumpy()))
    return numpy.min_scalar_type(a)


@operation
@accepts_ctx
def astype(x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: Device | None = None) -> ndarray:
    """The values in another dtype. With `copy=False`, an array that needs no change is returned itself."""
    if isinstance(x, ndarray) and not copy:
        return asarray(x, as_dtype(dtype), device)
    return array(x, as_dtype(dtype), device)


def errstate(**settings: Any) -> numpy.errstate:
    """`numpy.errstate`, for the setting 'ignore' alone. Glueball's kernels neither warn of nor raise such errors."""
    for kind, setting in settings.items():
        if setting not in (None, "ignore"):
            raise NotImplementedError(
                f"errstate: {kind}={setting!r} is not supported, since Glueball's kernels report no floating-point "
                "errors; use autograd.detect_anomaly() to find a NaN, or test the result with np.isfinite"
            )
    return numpy.errstate(**settings)
