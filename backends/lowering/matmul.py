"""Matrix multiplication, on the contraction kernel."""

import math

import numpy

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import FLOAT32, DType, computing
from glueball.backends.interface import overridable
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.epilogue import NO_EPILOGUE, Epilogue
from glueball.backends.lowering.reduction import reduce
from glueball.backends.shapes import Shape, merged_axes

# A long sum with few results, such as a weight's gradient, is cut into chunks to give every thread work.
_CHUNK_DEPTH = 1024
_UNITS_FOR_THREADS = 256
FEW_ROWS = 4  # which the kernel multiplies without packing
_NARROWEST_PACKED = 8
# From this many rows and columns on, a matrix is multiplied where it lies, so that a model holds its weights only once.
_SMALLEST_IN_PLACE = 64
_ROWS_WORTH_PANELS = 192  # packing them anew in each call then costs less than the partial sums of the dense kernel
_AS_RIGHT_OPERAND = "right operand"  # among a block's conversions, it says that a matmul has read it unpacked


@overridable
def contract(
    builder: Builder, out: Buffer, a: Buffer, b: Buffer, epilogue: Epilogue = NO_EPILOGUE, batch: int = 0
) -> None:
    """out[*batch, *m, n] = the sum over k of a[*batch, *m, *k] * b[*batch, *k, n], finished by the epilogue.

    `batch` counts the leading axes. The epilogue's vectors are (*batch, n). Their last axis and that of `out` must
    have stride 1. A back end that does not fuse epilogues gets only a bias.
    """
    depth, bias = math.prod(a.shape[out.ndim - 1 :]), epilogue.bias
    if out.size == 0:
        return
    wanted = builder.backend.contraction_chunks(out.size)
    # Threads can share out a layer's units instead, and whole rows of weights stream faster than parts of them.
    has_whole_rows = _is_read_in_place(builder, b) and b.strides[0] == 1 and b.shape[1] >= _UNITS_FOR_THREADS
    chunks = max(1, min(depth // _CHUNK_DEPTH, wanted)) if builder.splits_sums and not has_whole_rows else 1
    if depth and chunks == 1:
        return _contract(builder, out.broadcast((1, *out.shape)), a, b, epilogue, batch)
    if depth:
        early = Epilogue(bias if epilogue.scale is None else None)
        parts = builder.new((chunks, *out.shape), out.dtype)
        _contract(builder, parts, a, b, early, batch)
        sums = reduce(builder, "sum", parts, [0])
        epilogue = epilogue._replace(bias=None if early.bias else bias)
    else:
        sums = builder.constant(numpy.zeros((), out.dtype))
    vector = (*out.shape[:batch], *[1] * (out.ndim - 1 - batch), out.shape[-1])
    epilogue.mapped(lambda x: x if x is epilogue.residual else x.reshaped(vector)).finish_apart(builder, out, sums)


def _is_read_in_place(builder: Builder, b: Buffer) -> bool:
    is_large = b.ndim == 2 and min(b.shape) >= _SMALLEST_IN_PLACE
    return is_large and 1 in b.strides and builder.backend.panel_width() > 0


def _suits_dense_kernel(builder: Builder, rows: int, a: Buffer, b: Buffer) -> bool:
    if not _is_read_in_place(builder, b) or b.strides[0] != 1 or a.dtype != FLOAT32:
        return False
    return b.dtype != FLOAT32 or (rows < _ROWS_WORTH_PANELS and a.strides[-1] == 1)


def packs(builder: Builder, rows: int, b: Buffer) -> bool:
    """Whether `b` is worth packing beforehand, because later calls or later matmuls are going to read it too."""
    if b.block in builder.frozen:
        is_reused = builder.is_body or not _is_read_in_place(builder, b)
    else:
        is_reused = (_AS_RIGHT_OPERAND, b.geometry) in builder.conversions.get(b.block, ())
    can_pack = builder.backend.panel_width() > 0 and b.dtype == FLOAT32 and not b.is_broadcast
    return is_reused and can_pack and rows > FEW_ROWS and b.shape[-1] >= _NARROWEST_PACKED


def packed_panels(builder: Builder, b: Buffer, batch: int, width: int) -> Buffer:
    """(*batch, panels, *k, width)"""
    whole, rest = divmod(b.shape[-1], width)
    out = builder.new((*b.shape[:batch], whole + bool(rest), *b.shape[batch:-1], width), b.dtype)
    strides = (*b.strides[:batch], width * b.strides[-1], *b.strides[batch:])
    panels = b.view(out.shape, strides)
    pointwise.copy(builder, out.sliced(batch, 0, whole), panels.sliced(batch, 0, whole))
    if rest:
        last = pointwise.fill(builder, out.sliced(batch, whole, 1), 0)
        pointwise.copy(builder, last.sliced(-1, 0, rest), panels.sliced(batch, whole, 1).sliced(-1, 0, rest))
    return out


def _contract(builder: Builder, sums: Buffer, a: Buffer, b: Buffer, epilogue: Epilogue, batch: int) -> None:
    (chunks, *shape), (chunk_stride, *c_strides) = sums.shape, sums.strides
    m, k = slice(batch, len(shape) - 1), slice(len(shape) - 1, None)
    rows, k_strides = math.prod(shape[m]), b.strides[batch:-1]
    settings: dict[str, object] = {} if b.dtype == a.dtype else {"b_dtype": b.dtype}
    if _suits_dense_kernel(builder, rows, a, b):
        settings["is_dense"] = True
    elif packs(builder, rows, b):
        b = builder.packed(b, packed_panels, batch, builder.backend.panel_width())
        settings, k_strides = {"is_packed": True}, (0,) * len(k_strides)
    elif not batch:
        builder.conversions.setdefault(b.block, {})[_AS_RIGHT_OPERAND, b.geometry] = b
    vector = epilogue.bias or epilogue.scale
    vector_strides = vector.strides[:batch] if vector else [0] * batch
    kernel = builder.kernels.Contraction(
        a.dtype,
        batch=merged_axes(shape[:batch], a.strides[:batch], b.strides[:batch], c_strides[:batch], vector_strides),
        m=merged_axes(shape[m], a.strides[m], [0] * len(shape[m]), c_strides[m]),
        n=(shape[-1], 0, b.strides[-1]),
        k=merged_axes(a.shape[k], a.strides[k], k_strides),
        epilogue=epilogue.description,
        chunks=chunks,
        chunk_stride=chunk_stride,
        **settings,
    )
    builder.run(kernel, [a, b, *epilogue.operands], [sums])


def _stays_narrow(builder: Builder, taken: DType, b: Buffer) -> bool:
    """Whether the kernel is to read a matrix of 16-bit floats as it is, and widen it on the way."""
    return b.dtype != taken == FLOAT32 == computing(b.dtype) and _is_read_in_place(builder, b)


@overridable
def matmul(
    builder: Builder,
    shape: Shape,
    dtype: DType,
    a: Buffer,
    b: Buffer,
    bias: Buffer | None = None,
    epilogue: Epilogue = NO_EPILOGUE,
) -> Buffer:
    """`a @ b + bias` for stacks of matrices, where the result has this shape and dtype."""
    taken = builder.backend.operand_dtype(dtype)
    is_plain = bias is None and epilogue == NO_EPILOGUE
    if is_plain and b.ndim == 2 and b.shape[1] <= FEW_ROWS and _stays_narrow(builder, taken, a):
        return matmul(builder, shape[::-1], dtype, b.transposed((1, 0)), a.transposed((1, 0))).transposed((1, 0))
    a = pointwise.cast(builder, pointwise.cast(builder, a, dtype), taken)
    if not _stays_narrow(builder, taken, b):
        b = pointwise.cast(builder, pointwise.cast(builder, b, dtype), taken)
    epilogue = epilogue.after(builder, bias).mapped(lambda x: pointwise.dense(builder, x, None, taken))
    out = builder.new(shape, taken)
    multiply_stacks(builder, out, a, b, epilogue)
    return pointwise.cast(builder, out, dtype)


@overridable
def multiply_stacks(builder: Builder, out: Buffer, a: Buffer, b: Buffer, epilogue: Epilogue) -> None:
    if b.ndim == 2:  # one matrix for the whole stack, which is packed once
        return contract(builder, out, a, b, epilogue)
    stack = out.shape[:-2]
    contract(builder, out, a.broadcast(stack + a.shape[-2:]), b.broadcast(stack + b.shape[-2:]), epilogue, len(stack))
