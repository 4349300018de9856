"""Which dtype a result has."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy
from numpy.typing import DTypeLike

from glueball.pyx.dtypes import dtype_code

DType: TypeAlias = numpy.dtype[Any]
# A Python number has no dtype of its own, and is represented by its type.
DTypeOrWeak: TypeAlias = DType | type

BOOL: DType = numpy.dtype("bool")
INT32: DType = numpy.dtype("int32")
INT64: DType = numpy.dtype("int64")
UINT8: DType = numpy.dtype("uint8")
UINT64: DType = numpy.dtype("uint64")
FLOAT16: DType = numpy.dtype("float16")
FLOAT32: DType = numpy.dtype("float32")
FLOAT64: DType = numpy.dtype("float64")
COMPLEX64: DType = numpy.dtype("complex64")
COMPLEX128: DType = numpy.dtype("complex128")

_WEAK_KINDS = {
    bool: (bool, numpy.bool_),
    int: (int, numpy.integer),
    float: (float, numpy.floating),
    complex: (complex, numpy.complexfloating),
}


def as_dtype(dtype: DTypeLike | None, default: DType = FLOAT32) -> DType:
    """The supported dtype that a name or type stands for, in this machine's byte order."""
    if dtype is None:
        return default
    native = numpy.dtype(dtype).newbyteorder("=")
    dtype_code(native)
    return native


def promote(kinds: Iterable[DTypeOrWeak]) -> DType:
    """NumPy's promotion, except that integers never widen a float and Python floats default to float32."""
    kinds = list(kinds)
    if kinds and all(kind is FLOAT32 for kind in kinds):  # by far the commonest
        return FLOAT32
    dtypes = [kind for kind in kinds if isinstance(kind, numpy.dtype)]
    inexact = [dtype for dtype in dtypes if is_inexact(dtype)]
    if any(kind is complex for kind in kinds):
        inexact.append(COMPLEX64)
    if inexact:
        return numpy.result_type(*inexact)
    if any(kind is float for kind in kinds):
        return FLOAT32
    common = numpy.result_type(BOOL, *dtypes)
    return INT64 if common == BOOL and any(kind is int for kind in kinds) else common


def floating(dtype: DType) -> DType:
    """The dtype of a result that need not be whole."""
    return dtype if is_inexact(dtype) else FLOAT32


def is_inexact(dtype: DType) -> bool:
    return dtype.kind in "fc"


def real_dtype(dtype: DType) -> DType:
    """The dtype of a complex number's parts; any other dtype itself."""
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}.get(dtype, dtype)


def complex_dtype(dtype: DType) -> DType:
    return promote([dtype, complex])


def computing(dtype: DType) -> DType:
    """The dtype that kernels work in: float16 is only stored."""
    return FLOAT32 if dtype == FLOAT16 else dtype


def index_dtype(dtype: DType) -> DType:
    """The dtype in which kernels read and check indices that are given in this one."""
    if dtype.kind == "f":
        return FLOAT64
    return UINT64 if dtype == UINT64 else INT64


def kind_of(operand: Any) -> DTypeOrWeak:
    """What an array or a number brings to promotion. NumPy's scalars are as weak as Python's."""
    for weak, types in _WEAK_KINDS.items():
        if isinstance(operand, types):
            return weak
    return as_dtype(operand.dtype)
