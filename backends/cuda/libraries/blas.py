"""Contractions on cuBLAS. An operand that is no stack of matrices, such as a convolution's windows, is copied into
one a piece at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda import runtime
from glueball.backends.cuda.launch import Kernel
from glueball.backends.dtypes import FLOAT32, DType, is_inexact
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.epilogue import NO_EPILOGUE, Epilogue
from glueball.backends.shapes import merged_axes

MOST_COPIED_BYTES = 256 << 20
_INT_MAX = 2**31 - 1
# Of cudaDataType, cublasComputeType_t and cublasGemmAlgo_t.
_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32, _DEFAULT_ALGORITHM = 68, 70, 77, -1


def suits(out: Buffer, depth: int, batch: int) -> bool:
    """Not for a depthwise convolution, where each of many groups has a column or two."""
    is_depthwise = out.shape[-1] <= 2 and out.ndim > batch + 2 and math.prod(out.shape[:batch]) > 1
    sizes = (math.prod(out.shape[:batch]), math.prod(out.shape[batch:-1]), out.shape[-1], depth)
    return is_inexact(out.dtype) and not is_depthwise and max(sizes) <= _INT_MAX


class _Matrices(NamedTuple):
    """A stack as cuBLAS takes it. Unless it `is_transposed`, it is stored by rows."""

    is_transposed: bool
    leading: int
    stride: int


def _as_matrices(x: Buffer, batch: int, split: int) -> _Matrices | None:
    """The axes from `batch` to `split` are the rows, and those after them the columns."""
    groups = [
        merged_axes(x.shape[part], x.strides[part]) for part in (slice(batch), slice(batch, split), slice(split, None))
    ]
    if max(map(len, groups)) > 1:
        return None
    (_, stride), rows, columns = (group[0] if group else (1, 0) for group in groups)
    for is_transposed, (count, step), (size, unit) in ((False, rows, columns), (True, columns, rows)):
        leading = size if count == 1 else step
        if (size == 1 or unit == 1) and size <= leading <= _INT_MAX and stride >= 0:
            return _Matrices(is_transposed, leading, stride)
    return None


class _Gemm(Kernel):
    """`c = a @ b`, or `c += a @ b`. cuBLAS stores by columns, so it is asked for the transposes: `b.T @ a.T`."""

    can_be_captured = False  # CuPy refuses

    def __init__(
        self, dtype: DType, sums: DType, sizes: Sequence[int], layouts: Sequence[_Matrices], adds: bool
    ) -> None:
        self._dtype, self._sums, self._sizes, self._layouts = dtype, sums, sizes, layouts
        self._factors = numpy.array([1, adds], sums)

    def __call__(self, *addresses: int) -> None:
        cuda, (count, rows, columns, depth), (a, b, c) = runtime.cupy().cuda, self._sizes, self._layouts
        compute = _COMPUTE_64F if self._sums.name in ("float64", "complex128") else _COMPUTE_32F
        data, alpha = _DATA_TYPES[self._dtype.name], self._factors.ctypes.data
        cuda.cublas.gemmStridedBatchedEx(
            *(cuda.get_cublas_handle(), int(b.is_transposed), int(a.is_transposed), columns, rows, depth, alpha),
            *(addresses[1], data, b.leading, b.stride),
            *(addresses[0], data, a.leading, a.stride),
            alpha + self._factors.itemsize,
            *(addresses[2], _DATA_TYPES[self._sums.name], c.leading, c.stride),
            count,
            _COMPUTE_TF32 if runtime.allows_tf32 and self._dtype == FLOAT32 else compute,
            _DEFAULT_ALGORITHM,
        )


def contract(
    builder: Builder, out: Buffer, a: Buffer, b: Buffer, epilogue: Epilogue = NO_EPILOGUE, batch: int = 0
) -> Any:
    """`matmul.contract`, where cuBLAS suits it."""
    depth = math.prod(a.shape[out.ndim - 1 :])
    if not (out.size and depth and suits(out, depth, batch)):
        return NotImplemented
    split, bias = out.ndim - 1, epilogue.bias
    layout = _as_matrices(out, batch, split)
    sums = out if layout and not layout.is_transposed else builder.new(out.shape, out.dtype)
    if bias is not None:
        pointwise.copy(builder, sums, bias.reshaped((*out.shape[:batch], *[1] * (split - batch), out.shape[-1])))
    if not _as_matrices(b, batch, b.ndim - 1):
        b = pointwise.dense(builder, b)
    for part, left, right, adds in _pieces(sums, a, b, batch):
        if not _as_matrices(left, batch, split):
            left = _stacked(builder, left, batch, split)
        layouts = [
            _as_matrices(left, batch, split),
            _as_matrices(right, batch, b.ndim - 1),
            _as_matrices(part, batch, split),
        ]
        sizes = (
            math.prod(part.shape[:batch]),
            math.prod(part.shape[batch:-1]),
            part.shape[-1],
            math.prod(left.shape[split:]),
        )
        kernel = _Gemm(a.dtype, out.dtype, sizes, list(filter(None, layouts)), adds or bias is not None)
        builder.run(kernel, [left, right], [part])
    if sums is not out:
        pointwise.copy(builder, out, sums)
    return None


def _stacked(builder: Builder, a: Buffer, batch: int, split: int) -> Buffer:
    """A copy by rows, or by columns if that is how `a` runs in memory."""
    order = list(range(a.ndim))
    if split > batch and abs(a.strides[split - 1]) == 1:
        order = [*order[:batch], *order[split:], *order[batch:split]]
    return pointwise.copy(builder, builder.new(a.shape, a.dtype, order), a)


def _pieces(out: Buffer, a: Buffer, b: Buffer, batch: int) -> Iterator[tuple[Buffer, Buffer, Buffer, bool]]:
    """Parts of the matmul, and whether each adds to an earlier one. Windows are cut between images, which are the
    first of the rows or, for a weight's gradient, of the summed axes."""
    split, nbytes = out.ndim - 1, a.size * a.dtype.itemsize
    if nbytes <= MOST_COPIED_BYTES or _as_matrices(a, batch, split):
        yield out, a, b, False
        return
    axis = max((batch, split), key=lambda axis: abs(a.strides[axis]) * (a.shape[axis] - 1))
    size = a.shape[axis]
    step = max(1, size * MOST_COPIED_BYTES // nbytes)
    for start in range(0, size, step):
        count = min(step, size - start)
        if axis == split:
            yield out, a.sliced(axis, start, count), b.sliced(batch, start, count), start > 0
        else:
            yield out.sliced(axis, start, count), a.sliced(axis, start, count), b, False
