"""Entries for quantized matrices, whose values and scales are fixed."""

import numpy

import quantized_references as references
from glueball import np
from glueball.nd.ops.quantized.matrices import quantized_linear, quantized_rows
from operator_table.entry import Operand, entry

X = numpy.linspace(-2, 3, 80, dtype="float32").reshape(2, 40)


def _entries(bits):
    values, scales = references.random_matrix(numpy.random.default_rng(0), 18, 40, bits)
    matrix = values, scales, 18, 40, bits
    floats = references.dequantized(*matrix)

    def linear(bias):
        return quantized_linear(np.array(X, bias.dtype), np.array(values), np.array(scales), bias, *matrix[2:])

    def rows(ids):
        return quantized_rows(ids, np.array(values), np.array(scales), *matrix[2:])

    label, ids = f"{bits} bits", Operand((2, 3), 0, 17)
    yield entry(linear, lambda bias: references.product(X, *matrix) + bias, (18,), label=label, dtypes=("float32",))
    yield entry(rows, lambda ids: floats[ids.astype(int)], ids, label=label, dtypes=("int64",), result="float32")


ENTRIES = [*_entries(8), *_entries(4)]
