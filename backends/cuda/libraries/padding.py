"""Matmuls of 16-bit floats with odd sizes, such as a vocabulary of 50,257.

cuBLAS's fast kernels need rows that start at multiples of 16 bytes, and its others take several times as long.
"""

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.launch import PACK_BYTES, ByAlignment, Launch, bits_type, index_type
from glueball.backends.lowering import matmul, pointwise
from glueball.backends.lowering.epilogue import Epilogue
from glueball.backends.shapes import Shape

# Below these, the copies cost more than they save.
SMALLEST_SIZE, FEWEST_PRODUCTS = 128, 1 << 30
_ITEMSIZE = 2
_PACK = PACK_BYTES // _ITEMSIZE


def multiply_padded(builder: Builder, bias: Buffer | None, c: Buffer, a: Buffer, b: Buffer) -> bool:
    """False if it is not worth it. Each matrix is stored by rows or by columns, and `c` by rows."""
    (rows, depth), columns = a.shape, b.shape[1]
    is_large = min(rows, columns, depth) >= SMALLEST_SIZE and rows * columns * depth >= FEWEST_PRODUCTS
    if not is_large or a.dtype.itemsize != _ITEMSIZE or not c.is_dense():
        return False
    # Only the sizes that run along memory matter.
    rows = _rounded(rows) if a.strides[0] == 1 else rows
    depth = _rounded(depth) if 1 in (a.strides[1], b.strides[0]) else depth
    columns = _rounded(columns)
    if (a.shape, b.shape) == ((rows, depth), (depth, columns)):
        return False
    if bias is not None:
        bias = _padded(builder, pointwise.dense(builder, bias).reshaped((1, bias.size)), (1, columns))
    sums = c if c.shape == (rows, columns) else builder.new((rows, columns), c.dtype)
    factors = _padded(builder, a, (rows, depth)), _padded(builder, b, (depth, columns))
    matmul.contract(builder, sums, *factors, Epilogue(bias and bias.reshaped((columns,))))
    if sums is not c:
        _resize(builder, c, sums)
    return True


def _rounded(size: int) -> int:
    return -(-size // _PACK) * _PACK


def _padded(builder: Builder, x: Buffer, shape: Shape) -> Buffer:
    """Both gradients of a layer share the copy, though one of them reads it transposed."""
    if x.shape == shape:
        return x
    if x.strides[1] != 1:
        return _padded(builder, x.transposed((1, 0)), shape[::-1]).transposed((1, 0))
    known, key = builder.conversions.setdefault(x.block, {}), (_padded, x.geometry, shape)
    if key not in known:
        known[key] = _resize(builder, builder.new(shape, x.dtype), x)
    return known[key]


def _resize(builder: Builder, target: Buffer, source: Buffer) -> Buffer:
    def make(width: int) -> Launch:
        function = f"resize_matrix<{bits_type(source.dtype.itemsize)}, {width}, {index_type(target.size)}>"
        numbers = (*source.shape, source.strides[0], target.size, target.shape[1])
        return Launch("resized.cuh", function, -(-target.size // width), *numbers)

    builder.run(ByAlignment(make, PACK_BYTES // source.dtype.itemsize), [source], [target])
    return target
