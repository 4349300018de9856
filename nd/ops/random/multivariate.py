"""Continuous distributions of vectors, float32 by default."""

import warnings
from typing import Any, NamedTuple

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.backends.device import Device
from glueball.backends.dtypes import FLOAT32, FLOAT64, computing, finfo
from glueball.backends.shapes import Ints, Spec, broadcast_shapes
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Operator
from glueball.nd.core.seed import generator_for, next_key
from glueball.nd.ops.random.draws import POSITIVE, Draw, Request, drawing, sampler, wanted_shape
from glueball.pyx.array import ndarray


def _dirichlet(draw: Draw, alpha: NDArray[Any], key: NDArray[Any]) -> Any:
    # Gamma draws for a small alpha underflow, so these are their logarithms: G(a) = G(a + 1) * U**(1 / a).
    generator, alpha = generator_for(key), alpha.astype(FLOAT64)
    logs = numpy.log(generator.standard_gamma(alpha + 1, draw.shape))
    logs -= generator.standard_exponential(draw.shape) / alpha
    shares = numpy.exp(logs - logs.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True)


DIRICHLET = drawing("random.dirichlet", _dirichlet, None)


@sampler
def dirichlet(
    alpha: ArrayLike,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Shares that add up to 1, with means in proportion to the last axis of `alpha`, in shape `size + (k,)`.

    No gradient.
    """
    draw = Request("dirichlet", (), dtype, device, out, like=[alpha])
    alpha = draw.exact(alpha, "alpha", POSITIVE)
    if alpha.ndim == 0:
        raise ValueError("dirichlet: alpha must have an axis of shares, but it is one number")
    shape = (*wanted_shape("dirichlet", size, out, alpha.shape[:-1], own_axes=1), alpha.shape[-1])
    return draw.finish(DIRICHLET(alpha, next_key(draw.device), attrs=Draw("dirichlet", shape, draw.dtype)))


def _solve_sylvester(attrs: None, s: NDArray[Any], c: NDArray[Any]) -> Any:
    values, vectors = numpy.linalg.eigh(s.astype(FLOAT64))
    return vectors @ (vectors.mT @ c @ vectors / (values[..., :, None] + values[..., None, :])) @ vectors.mT


def _sylvester_gradient(g: ndarray, s: ndarray, out: ndarray) -> list[ndarray]:
    solved, transposed = SYLVESTER(s, g), out.swapaxes(-1, -2)
    return [-(solved @ transposed + transposed @ solved), solved]


# The x of `s @ x + x @ s = c`, for a symmetric s.
SYLVESTER: Operator = HostOperator(
    "sylvester",
    _solve_sylvester,
    inputs="s c",
    infer=lambda attrs, s, c: Spec(s.shape, s.dtype),
    gradient=_sylvester_gradient,
)


class _CovarianceCheck(NamedTuple):
    action: str
    tolerance: float
    # Relative to the largest eigenvalue. Covariances in float64 have often been float32 before.
    slack: float = 16 * float(finfo(FLOAT32).eps)

    def complain(self, least: float) -> None:
        message = f"multivariate_normal: cov is not symmetric positive-semidefinite (least eigenvalue {least:g})"
        if self.action == "raise":
            raise ValueError(message)
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def _root(check: _CovarianceCheck, cov: NDArray[Any]) -> Any:
    if not numpy.isfinite(cov).all():
        raise ValueError("multivariate_normal: cov must be finite")
    cov = cov.astype(FLOAT64)
    values, vectors = numpy.linalg.eigh((cov + cov.mT) / 2)
    slack = check.tolerance + check.slack * abs(values).max(-1, keepdims=True)
    if check.action != "ignore" and ((values < -slack).any() or (abs(cov - cov.mT).max(-1) > slack).any()):
        check.complain(values.min())
    return vectors * numpy.sqrt(values.clip(0))[..., None, :] @ vectors.mT


def _root_gradient(g: ndarray, out: ndarray) -> ndarray:
    return SYLVESTER(out, (g + g.swapaxes(-1, -2)) / 2)


# The symmetric square root. Unlike Cholesky's factor, a singular covariance has one too.
COVARIANCE_ROOT = HostOperator(
    "covariance_root",
    _root,
    infer=lambda check, cov: Spec(cov.shape, cov.dtype),
    gradient=(_root_gradient,),
)


@sampler
def multivariate_normal(
    mean: ArrayLike,
    cov: ArrayLike,
    size: Ints | None = None,
    check_valid: str | None = None,
    tol: float | None = None,
    *,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
) -> ndarray:
    """Gaussian vectors in shape `size + batch + (n,)`, where the leading axes of `mean` and `cov` give the batch.

    `check_valid` says what a matrix that is no covariance, beyond rounding and `tol`, does: 'raise' (the default),
    'warn' or 'ignore'.
    """
    name = "multivariate_normal"
    if check_valid not in (None, "raise", "warn", "ignore"):
        raise ValueError(f"{name}: check_valid must be 'raise', 'warn' or 'ignore', not {check_valid!r}")
    draw = Request(name, size, dtype, device, None, like=[mean, cov])
    mean, cov = draw.parameter(mean), draw.exact(cov)
    if mean.ndim == 0 or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ValueError(
            f"{name}: mean and cov must have shapes (..., n) and (..., n, n), not {mean.shape} and {cov.shape}"
        )
    draw.shape += broadcast_shapes(name, mean.shape, cov.shape[:-1])
    check = _CovarianceCheck(check_valid or "raise", float(tol or 0))
    root = COVARIANCE_ROOT(cov.astype(FLOAT64, copy=False), attrs=check).astype(computing(draw.dtype), copy=False)
    unit = draw.standard("standard_normal")
    return draw.finish(mean + (unit[..., None, :] @ root)[..., 0, :])
