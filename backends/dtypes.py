"""Which dtype a result has, and what kind of numbers a dtype holds.

NumPy does not know that bfloat16 is a float: its `kind` is "V". Ask `is_float`, `dtype_kind`, `finfo` and their
neighbours here instead. There is no constant for it, since ml_dtypes is slow to import: test with `is_bfloat16(dtype)`,
and call `bfloat16()` for the dtype itself.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.pyx.dtypes import bfloat16 as bfloat16
from glueball.pyx.dtypes import dtype_code, weak_type
from glueball.pyx.dtypes import dtype_kind as dtype_kind
from glueball.pyx.dtypes import is_bfloat16 as is_bfloat16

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


def any_dtype(dtype: DTypeLike) -> DType:
    """`numpy.dtype`, which knows the name "bfloat16" only once ml_dtypes has been imported."""
    return bfloat16() if isinstance(dtype, str) and dtype == "bfloat16" else numpy.dtype(dtype)


def as_dtype(dtype: DTypeLike | None, default: DType = FLOAT32) -> DType:
    """The supported dtype that a name or type stands for, in this machine's byte order."""
    if dtype is None:
        return default
    given = any_dtype(dtype)
    native = bfloat16() if is_bfloat16(given) else given.newbyteorder("=")
    dtype_code(native)
    return native


def numpy_promotion(*dtypes: Any) -> DType:
    """NumPy's own rule, for dtypes and real Python numbers. Beside a dtype of several bytes, bfloat16 is float32."""
    if any(map(is_bfloat16, dtypes)):
        if all(is_bfloat16(dtype) or getattr(dtype, "itemsize", 1) == 1 for dtype in dtypes):
            return bfloat16()
        dtypes = tuple(FLOAT32 if is_bfloat16(dtype) else dtype for dtype in dtypes)
    return numpy.result_type(*dtypes)


def can_cast(source: DType, target: DType, casting: Any = "safe") -> bool:
    """`numpy.can_cast`. Neither 16-bit float holds the other, and to all other dtypes they are alike."""
    if is_16_bit_float(source) and is_16_bit_float(target) and source.type is not target.type:
        source, target = FLOAT32, FLOAT16
    source, target = (FLOAT16 if is_bfloat16(dtype) else dtype for dtype in (source, target))
    return numpy.can_cast(source, target, casting)


def finfo(dtype: DType) -> "numpy.finfo[Any]":
    if not is_bfloat16(dtype):
        return numpy.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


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
        return numpy_promotion(*inexact)
    if any(kind is float for kind in kinds):
        return FLOAT32
    common = numpy.result_type(BOOL, *dtypes)
    return INT64 if common == BOOL and any(kind is int for kind in kinds) else common


def floating(dtype: DType) -> DType:
    """The dtype of a result that need not be whole."""
    return dtype if is_inexact(dtype) else FLOAT32


def is_float(dtype: DType) -> bool:
    return dtype_kind(dtype) == "f"


def is_16_bit_float(dtype: DType) -> bool:
    """Whether it is float16 or bfloat16."""
    return dtype.itemsize == 2 and is_float(dtype)


def is_bfloat16_scalar(value: object) -> bool:
    """Unlike NumPy's own floats, it is no `numpy.number`."""
    return issubclass(kind := type(value), numpy.generic) and kind.__name__ == "bfloat16"


def is_inexact(dtype: DType) -> bool:
    return dtype_kind(dtype) in "fc"


def is_numeric(dtype: DType) -> bool:
    """Bools count, as do dtypes of NumPy's that arrays cannot hold, such as long double."""
    return dtype_kind(dtype) in "biufc"


def real_dtype(dtype: DType) -> DType:
    """The dtype of a complex number's parts; any other dtype itself."""
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}.get(dtype, dtype)


def complex_dtype(dtype: DType) -> DType:
    return promote([dtype, complex])


def computing(dtype: DType) -> DType:
    """The dtype that kernels work in: float16 and bfloat16 are only stored."""
    return FLOAT32 if is_16_bit_float(dtype) else dtype


def known_to_numpy(dtype: DType) -> DType:
    """The dtype in which to hand values to NumPy's functions, which add up bfloat16 in 16 bits and missort its NaNs."""
    return FLOAT32 if is_bfloat16(dtype) else dtype


def for_numpy(values: NDArray[Any]) -> NDArray[Any]:
    """Host values in the dtype that is `known_to_numpy`."""
    return values.astype(FLOAT32) if is_bfloat16(values.dtype) else values


def index_dtype(dtype: DType) -> DType:
    """The dtype in which kernels read and check indices that are given in this one."""
    if is_float(dtype):
        return FLOAT64
    return UINT64 if dtype == UINT64 else INT64


def kind_of(operand: Any) -> DTypeOrWeak:
    """What an array or a number brings to promotion. NumPy's scalars are as weak as Python's."""
    return weak_type(operand) or as_dtype(operand.dtype)
