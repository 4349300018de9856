"""Linear algebra."""

from numpy.linalg import LinAlgError as LinAlgError

from glueball.nd.exports import export_all as _export_all
from glueball.nd.ops.linalg.cholesky_qr import cholesky as cholesky, qr as qr
from glueball.nd.ops.linalg.determinants import det as det, slogdet as slogdet
from glueball.nd.ops.linalg.eigen_svd import (
    eig as eig,
    eigh as eigh,
    eigvals as eigvals,
    eigvalsh as eigvalsh,
    svd as svd,
    svdvals as svdvals,
)
from glueball.nd.ops.linalg.least_squares import lstsq as lstsq, matrix_rank as matrix_rank, pinv as pinv
from glueball.nd.ops.linalg.matmul import matmul as matmul, multi_dot as multi_dot, tensordot as tensordot
from glueball.nd.ops.linalg.norms import (
    cond as cond,
    matrix_norm as matrix_norm,
    norm as norm,
    vector_norm as vector_norm,
)
from glueball.nd.ops.linalg.solving import (
    inv as inv,
    matrix_power as matrix_power,
    solve as solve,
    tensorinv as tensorinv,
    tensorsolve as tensorsolve,
)
from glueball.nd.ops.linalg.strict_forms import (
    cross as cross,
    diagonal as diagonal,
    outer as outer,
    trace as trace,
    vecdot as vecdot,
)
from glueball.nd.ops.manipulation.axes import matrix_transpose as matrix_transpose

_export_all(globals())
