"""The functions of cuBLAS that are used, from its documentation: matrices are stored by columns."""

import ctypes

import numpy

from emulated_gpu import memory, runtime
from glueball.backends.dtypes import any_dtype

_HANDLE = 0xB1A5
_DTYPES = {0: "float32", 1: "float64", 2: "float16", 4: "complex64", 5: "complex128", 14: "bfloat16"}
_32F, _64F, _TF32 = 68, 70, 77
# Of the supported (compute type, type of A and B, type of C), those that add in 32 bits or more.
SUPPORTED = {(_32F, 2, 2), (_32F, 2, 0), (_32F, 0, 0), (_32F, 4, 4), (_TF32, 0, 0), (_64F, 1, 1), (_64F, 5, 5)}
SUPPORTED |= {(_32F, 14, 14), (_32F, 14, 0)}
_NO_REDUCED_PRECISION_REDUCTION = 16
_math_modes = {}


def get_cublas_handle():
    return _HANDLE + memory.current_device()


def getMathMode(handle):
    return _math_modes.get(handle, 0)


def setMathMode(handle, mode):
    _math_modes[handle] = mode


def stack(address, code, count, rows, columns, leading, stride, is_transposed=False):
    stored, size = (columns, rows) if is_transposed else (rows, columns), any_dtype(_DTYPES[code]).itemsize
    assert max(stored[0], 1) <= leading < 2**31, f"a leading dimension of {leading} for {stored[0]} rows"
    assert address % size == 0, "a matrix is not aligned"
    matrices = memory.view(address, (count, *stored), any_dtype(_DTYPES[code]), (stride * size, size, leading * size))
    return matrices.swapaxes(1, 2) if is_transposed else matrices


def in_tf32(x):
    return ((x.view("uint32") + 0x1000) & 0xFFFFE000).view("float32")


def product(a, b, compute_type):
    sums = numpy.promote_types(a.dtype, "float32")
    a, b = (numpy.ascontiguousarray(in_tf32(x) if compute_type == _TF32 else x, sums) for x in (a, b))
    with numpy.errstate(all="ignore"):
        return a @ b


def gemmStridedBatchedEx(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb, strideB, beta, C, Ctype, ldc,
    strideC, batchCount, computeType, algo,
):  # fmt: skip
    assert handle == get_cublas_handle()
    assert (computeType, Atype, Ctype) in SUPPORTED
    runtime.require_ordered()
    assert Atype == Btype
    assert {transa, transb} <= {0, 1}
    assert algo == -1
    assert getMathMode(handle) == _NO_REDUCED_PRECISION_REDUCTION
    a = stack(A, Atype, batchCount, m, k, lda, strideA, transa)
    b = stack(B, Btype, batchCount, k, n, ldb, strideB, transb)
    c = stack(C, Ctype, batchCount, m, n, ldc, strideC)
    assert batchCount == 1 or strideC, "the results overlap"
    sums = numpy.promote_types(c.dtype, "float32")
    alpha, beta = (numpy.frombuffer(ctypes.string_at(at, sums.itemsize), sums)[0] for at in (alpha, beta))
    assert alpha == 1
    memory.counts["launches"] += 1
    with numpy.errstate(all="ignore"):
        c[...] = product(a, b, computeType) + (beta * c if beta else 0)
