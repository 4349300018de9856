"""The quantized layout and arithmetic in plain NumPy, an element or a group at a time."""

import ml_dtypes
import numpy

F32 = numpy.float32


def random_matrix(rng, rows, columns, bits):
    """Any bytes at all are a valid matrix."""
    panels, spans = -(-rows // 16), -(-columns // 32)
    values = rng.integers(0, 256, (panels, spans * bits, 16, 4), dtype="uint8")
    if bits == 8:
        return values, rng.uniform(0.01, 0.02, (panels, 1, 16)).astype(F32)
    return values, rng.uniform(-0.2, 0.2, (panels, spans, 16)).astype(ml_dtypes.bfloat16)


def unpacked(values, scales, rows, columns, bits):
    """The whole numbers and the scale of each."""
    row, column = numpy.indices((rows, columns))
    if bits == 8:
        whole = values[row // 16, column // 4, row % 16, column % 4].astype("int64") - 128
        return whole, scales[row // 16, 0, row % 16]
    stored = values[row // 16, column // 32 * 4 + column % 16 // 4, row % 16, column % 4].astype("int64")
    whole = numpy.where(column % 32 < 16, stored % 16, stored // 16) - 8
    return whole, scales[row // 16, column // 32, row % 16].astype(F32)


def dequantized(*matrix):
    whole, scales = unpacked(*matrix)
    return whole.astype(F32) * scales


def quantized_group(x, bits):
    """For (rows, group size): the whole numbers, and a column of scales."""
    limit = numpy.maximum(abs(x).max(1, keepdims=True), F32(2.0**-100))
    steps = F32(127)
    if bits == 8:
        widest = numpy.full_like(limit, 2.0**-99)
        for first in [*range(0, 16, 2), *range(32, 48, 2)]:
            a, b, c, d = (x[:, first + offset, None] for offset in (0, 16, 1, 17))
            widest = numpy.maximum(widest, ((abs(a) + abs(b)) + (abs(c) + abs(d))) + abs((a + b) + (c + d)))
        steps = numpy.floor(numpy.maximum(252 * (limit / widest), 31))
    return numpy.rint(x * (steps / limit)).astype("int64"), limit / steps


def product(x, values, scales, rows, columns, bits):
    """With sums in int64, which nothing can saturate."""
    size = 64 if bits == 8 else 32
    whole, factors = unpacked(values, scales, rows, columns, bits)
    whole, x = (numpy.pad(each, ((0, 0), (0, -columns % size))) for each in (whole, x))
    total = numpy.zeros((len(x), rows), F32)
    for start in range(0, columns, size):
        inputs, scale = quantized_group(x[:, start : start + size], bits)
        sums = (inputs @ whole[:, start : start + size].T).astype(F32)
        total += sums * (scale if bits == 8 else scale * factors[:, start])
    return total * factors[:, 0] if bits == 8 else total
