"""matmul, einsum and the products of vectors."""

from glueball.nd.ops.linalg.einsum import einsum
from glueball.nd.ops.linalg.matmul import dot, matmul, tensordot
from glueball.nd.ops.linalg.vector_products import (
    convolve,
    correlate,
    cross,
    inner,
    kron,
    matvec,
    outer,
    trace,
    vdot,
    vecdot,
    vecmat,
)

__all__ = [
    "convolve",
    "correlate",
    "cross",
    "dot",
    "einsum",
    "inner",
    "kron",
    "matmul",
    "matvec",
    "outer",
    "tensordot",
    "trace",
    "vdot",
    "vecdot",
    "vecmat",
]
