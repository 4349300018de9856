"""The dtypes of arrays, and the small integers that stand for them in kernels."""

cimport numpy as cnp
from cpython.object cimport PyObject_TypeCheck, PyTypeObject

import numpy

from glueball.pyx.sizes import Size

cnp.import_array()

DTYPES = tuple(map(
    numpy.dtype,
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128".split(),
))

cdef tuple kinds = DTYPES + (bool, int, float, complex)
cdef dict codes = {dtype: code for code, dtype in enumerate(DTYPES)}
cdef type numpy_bool = numpy.bool_, numpy_integer = numpy.integer, numpy_floating = numpy.floating
cdef type numpy_timedelta = numpy.timedelta64, numpy_complex = numpy.complexfloating
cdef type size_type = Size
ITEMSIZES[:] = [dtype.itemsize for dtype in DTYPES]


cpdef int dtype_code(dtype) except -1:
    code = codes.get(dtype)
    if code is None:
        raise TypeError(f"arrays cannot hold dtype {dtype}; use one of {', '.join(map(str, DTYPES))}")
    return code


cdef object dtype_for(int code):
    """The dtype, or for a weak code the Python type."""
    return kinds[code]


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
    return WEAK_BOOL if has_type(value, numpy_bool) else -1
