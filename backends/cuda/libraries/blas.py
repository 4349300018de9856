"""Contractions on cuBLASLt, or else on CuPy's cuBLAS. An operand that is no stack of matrices, such as a convolution's
windows, is copied into one a piece at a time."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda import runtime
from glueball.backends.cuda.launch import PACK_BYTES, Kernel
from glueball.backends.cuda.libraries import compared, cublaslt
from glueball.backends.cuda.libraries.cublaslt import DATA_TYPES, Gemm, Matrices
from glueball.backends.cuda.libraries.padding import multiply_padded
from glueball.backends.dtypes import computing, is_inexact
from glueball.backends.lowering import matmul, pointwise
from glueball.backends.lowering.epilogue import NO_EPILOGUE, Epilogue
from glueball.backends.shapes import merged_axes

MOST_COPIED_BYTES = 256 << 20
_INT_MAX = 2**31 - 1
_DEFAULT_ALGORITHM, _NO_REDUCED_PRECISION_REDUCTION = -1, 16  # of cublasGemmAlgo_t and cublasMath_t


def suits(out: Buffer, depth: int, batch: int) -> bool:
    """Not for a depthwise convolution, where each of many groups has a column or two."""
    is_depthwise = out.shape[-1] <= 2 and out.ndim > batch + 2 and math.prod(out.shape[:batch]) > 1
    sizes = (math.prod(out.shape[:batch]), math.prod(out.shape[batch:-1]), out.shape[-1], depth)
    return is_inexact(out.dtype) and not is_depthwise and max(sizes) <= _INT_MAX


def _as_matrices(x: Buffer, batch: int, split: int) -> Matrices | None:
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
            return Matrices(is_transposed, leading, stride)
    return None


class _CupyGemm(Kernel):
    can_be_captured = False  # CuPy refuses

    def __init__(self, gemm: Gemm, adds: bool) -> None:
        self._gemm, self._factors = gemm, gemm.factors(adds)

    def __call__(self, *addresses: int) -> None:
        cuda, gemm, alpha = runtime.cupy().cuda, self._gemm, self._factors.ctypes.data
        handle, data, a, b, c = cuda.get_cublas_handle(), DATA_TYPES[gemm.dtype.name], gemm.a, gemm.b, gemm.c
        mode = cuda.cublas.getMathMode(handle)  # the handle is CuPy's own too
        cuda.cublas.setMathMode(handle, _NO_REDUCED_PRECISION_REDUCTION)
        try:
            cuda.cublas.gemmStridedBatchedEx(
                *(handle, int(b.is_transposed), int(a.is_transposed), gemm.columns, gemm.rows, gemm.depth, alpha),
                *(addresses[1], data, b.leading, b.stride),
                *(addresses[0], data, a.leading, a.stride),
                alpha + self._factors.itemsize,
                *(addresses[2], DATA_TYPES[gemm.result.name], c.leading, c.stride),
                *(gemm.stack, gemm.compute_type, _DEFAULT_ALGORITHM),
            )
        finally:
            cuda.cublas.setMathMode(handle, mode)


def contract(
    builder: Builder, out: Buffer, a: Buffer, b: Buffer, epilogue: Epilogue = NO_EPILOGUE, batch: int = 0
) -> Any:
    """`matmul.contract`, where cuBLAS suits it."""
    split, depth = out.ndim - 1, math.prod(a.shape[out.ndim - 1 :])
    is_narrow = out.dtype != computing(out.dtype)
    if not (out.size and depth and suits(out, depth, batch)):
        return _by_way_of_float32(builder, out, a, b, epilogue, batch) if is_narrow else NotImplemented
    if not _as_matrices(b, batch, b.ndim - 1):
        b = pointwise.dense(builder, b)
    if is_narrow and any(adds for *_, adds in _pieces(out, a, b, batch)):
        return _by_way_of_float32(builder, out, a, b, epilogue, batch)
    layout = _as_matrices(out, batch, split)
    sums = out if layout and not layout.is_transposed else builder.new(out.shape, out.dtype)
    for part, left, right, adds in _pieces(sums, a, b, batch):
        if not _as_matrices(left, batch, split):
            left = _stacked(builder, left, batch, split)
        _multiply(builder, part, left, right, None if adds else epilogue.bias, batch, adds)
    if sums is not out:
        pointwise.copy(builder, out, sums)
    return None


def _by_way_of_float32(builder: Builder, out: Buffer, a: Buffer, b: Buffer, epilogue: Epilogue, batch: int) -> None:
    sums = builder.new(out.shape, computing(out.dtype))
    matmul.contract(builder, sums, a, b, epilogue.mapped(lambda x: pointwise.widen(builder, x)), batch)
    pointwise.copy(builder, out, sums)


def _multiply(builder: Builder, c: Buffer, a: Buffer, b: Buffer, bias: Buffer | None, batch: int, adds: bool) -> None:
    """Of operands that are stacks of matrices."""
    split = c.ndim - 1
    reads = [a, b]
    if bias is not None:
        reads.append(pointwise.dense(builder, bias).reshaped((*c.shape[:batch], *[1] * (split - batch), c.shape[-1])))
    operands = [a, b, c, *reads[2:]]
    layouts = [_as_matrices(x, batch, x.ndim - 1 if at else split) for at, x in enumerate(operands)]
    sizes = (math.prod(c.shape[:batch]), math.prod(c.shape[batch:-1]), c.shape[-1], math.prod(a.shape[split:]))
    gemm = Gemm(a.dtype, c.dtype, *sizes, *filter(None, layouts))
    if gemm.stack == 1 and not adds and multiply_padded(builder, bias, *_two_dimensional(gemm, c, a, b)):
        return

    def on_cupy(builder: Builder, a: Buffer, b: Buffer, *rest: Buffer) -> None:
        if bias is not None:
            pointwise.copy(builder, rest[-1], rest[0])
        builder.run(_CupyGemm(gemm, adds or bias is not None), [a, b], [rest[-1]])

    if not adds and a.dtype.kind != "c":
        alignments = tuple(map(_likely_alignment, (*reads, c)))
        find = functools.partial(cublaslt.plan, gemm, alignments)
        kind = (a.dtype, c.dtype, gemm.stack > 1, gemm.a.is_transposed, gemm.b.is_transposed, bias is None)
        if compared.run(builder, "cuBLASLt", kind, find, on_cupy, reads, [c], alignments):
            return
    on_cupy(builder, *reads, c)


def _two_dimensional(gemm: Gemm, *operands: Buffer) -> Iterator[Buffer]:
    """`c`, `a` and `b`."""
    shapes = ((gemm.rows, gemm.columns), (gemm.rows, gemm.depth), (gemm.depth, gemm.columns))
    for x, shape, layout in zip(operands, shapes, (gemm.c, gemm.a, gemm.b), strict=True):
        yield x.view(shape, (1, layout.leading) if layout.is_transposed else (layout.leading, 1))


def _likely_alignment(x: Buffer) -> int:
    """That of any rows of a larger array, so that those of a loop or a batch can use the same plan."""
    steps = [stride for size, stride in zip(x.shape, x.strides, strict=True) if size > 1 < stride]
    return math.gcd(PACK_BYTES, math.gcd(x.offset, x.size, *steps) * x.dtype.itemsize)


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
