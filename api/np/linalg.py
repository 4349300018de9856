"""Linear algebra."""

from numpy.linalg import LinAlgError

from glueball.nd.ops.linalg.chains import cross, diagonal, multi_dot, outer, trace, vecdot
from glueball.nd.ops.linalg.cholesky_qr import cholesky, qr
from glueball.nd.ops.linalg.determinants import det, slogdet
from glueball.nd.ops.linalg.eigen_svd import eig, eigh, eigvals, eigvalsh, svd, svdvals
from glueball.nd.ops.linalg.least_squares import lstsq, matrix_rank, pinv
from glueball.nd.ops.linalg.matmul import matmul, tensordot
from glueball.nd.ops.linalg.norms import cond, matrix_norm, norm, vector_norm
from glueball.nd.ops.linalg.solving import inv, matrix_power, solve, tensorinv, tensorsolve
from glueball.nd.ops.manipulation.axes import matrix_transpose

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]
