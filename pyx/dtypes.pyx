"""The dtypes of arrays, and the small integers that stand for them in kernels.

bfloat16 comes from ml_dtypes, which can take longer to import than NumPy and Glueball together. So no constant holds
that dtype: `is_bfloat16` tests for it, and `bfloat16()` gives it.
"""

cimport numpy as cnp
from cpython.object cimport PyObject_TypeCheck, PyTypeObject

import numpy

from glueball.pyx.sizes import Size

cnp.import_array()

cdef enum:
    NUMPY_TYPE_COUNT = 24  # other packages' dtypes have numbers outside these

DTYPE_NAMES = (
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128",
)

cdef list kinds = [None if name == "bfloat16" else numpy.dtype(name) for name in DTYPE_NAMES]
cdef dict codes = {dtype: code for code, dtype in enumerate(kinds) if dtype is not None}
cdef type numpy_bool = numpy.bool_, numpy_integer = numpy.integer, numpy_floating = numpy.floating
cdef type numpy_timedelta = numpy.timedelta64, numpy_complex = numpy.complexfloating, numpy_generic = numpy.generic
cdef type size_type = Size
ITEMSIZES[:] = [2 if dtype is None else dtype.itemsize for dtype in kinds]
kinds += [bool, int, float, complex]


cpdef bfloat16():
    """The dtype. The first call imports ml_dtypes."""
    if kinds[BFLOAT16] is None:
        import ml_dtypes

        dtype = numpy.dtype(ml_dtypes.bfloat16)
        codes[dtype] = BFLOAT16
        kinds[BFLOAT16] = dtype
    return kinds[BFLOAT16]


cpdef bint is_bfloat16(dtype) noexcept:
    """In either byte order. It imports nothing, and is false of all that is not a dtype."""
    if not isinstance(dtype, cnp.dtype) or 0 <= (<cnp.dtype>dtype).type_num < NUMPY_TYPE_COUNT:
        return False
    return dtype.type.__name__ == "bfloat16"


cpdef str dtype_kind(dtype):
    """NumPy's `kind`, but "f" for bfloat16, which calls itself "V" like raw bytes."""
    return "f" if is_bfloat16(dtype) else dtype.kind


cpdef int dtype_code(dtype) except -1:
    code = codes.get(dtype)
    if code is not None:
        return code
    if is_bfloat16(dtype) and dtype == bfloat16():
        return BFLOAT16
    raise TypeError(f"arrays cannot hold dtype {dtype}; use one of {', '.join(DTYPE_NAMES)}")


cdef object dtype_for(int code):
    """The dtype, or for a weak code the Python type."""
    return bfloat16() if code == BFLOAT16 else kinds[code]


cdef inline bint has_type(value, type kind) noexcept:
    return PyObject_TypeCheck(value, <PyTypeObject*>kind)


cdef int number_code(value) noexcept:
    """The weak code of a Python or NumPy number, or -1 for anything else."""
    if isinstance(value, float):
        return WEAK_FLOAT
    if isinstance(value, int):
        return WEAK_BOOL if value is True or value is False else WEAK_INT
    if has_type(value, numpy_floating):
        return WEAK_FLOAT
    if has_type(value, numpy_integer) and not has_type(value, numpy_timedelta):
        return WEAK_INT
    if isinstance(value, complex) or has_type(value, numpy_complex):
        return WEAK_COMPLEX
    if type(value) is size_type:
        return WEAK_FLOAT if value.__class__ is float else WEAK_INT
    if has_type(value, numpy_bool):
        return WEAK_BOOL
    return WEAK_FLOAT if has_type(value, numpy_generic) and is_bfloat16(value.dtype) else -1


def weak_type(value):
    """bool, int, float or complex for a Python or NumPy number, or None for anything else."""
    cdef int code = number_code(value)
    return None if code < 0 else kinds[code]
