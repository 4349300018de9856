"""matmul, einsum and the products of vectors."""

from glueball.nd.ops.linalg.einsum import einsum as einsum
from glueball.nd.ops.linalg.matmul import dot as dot, matmul as matmul, tensordot as tensordot
from glueball.nd.ops.linalg.vector_products import (
    cross as cross,
    inner as inner,
    kron as kron,
    matvec as matvec,
    outer as outer,
    trace as trace,
    vdot as vdot,
    vecdot as vecdot,
    vecmat as vecmat,
)
from glueball.nd.ops.math.miscellaneous import convolve as convolve, correlate as correlate
