"""Continuous distributions of one variable, float32 by default.

Most transform a standard draw, which gives their parameters gradients. Those that NumPy draws by rejection have none.
"""

import numpy
from numpy.typing import DTypeLike

from glueball.backends.device import Device
from glueball.backends.dtypes import computing
from glueball.backends.shapes import Ints
from glueball.nd.core.asarray import ArrayLike, holds_arrays
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.ops.primitives.elementwise import exp, expm1, sqrt, where
from glueball.nd.ops.random.draws import NOT_NEGATIVE, POSITIVE, Request, finite_in
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _width(draw: Request, low: ArrayLike, high: ArrayLike) -> ndarray:
    """Numbers are subtracted on the host, so that checking them needs no operator."""
    if holds_arrays([low, high]):
        return draw.parameter(
            draw.parameter(high) - draw.parameter(low), "high - low", finite_in(computing(draw.dtype))
        )
    with numpy.errstate(all="ignore"):
        width = numpy.subtract(high, low, dtype=computing(draw.dtype))
    return draw.parameter(width, "high - low", finite_in(computing(draw.dtype)))


@operation
@accepts_ctx
def uniform(
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Draws spread evenly from `low` up to but not including `high`."""
    draw = Request("uniform", size, dtype, device, out, low, high)
    width, bounds = _width(draw, low, high), finite_in(draw.dtype)
    low, high = draw.parameter(low, "low", bounds), draw.parameter(high, "high", bounds)
    draws, low, high = (x.astype(draw.dtype, copy=False) for x in (low + width * draw.standard("random"), low, high))
    return draw.finish(where(draws == high, low, draws))  # rounding can reach `high`


def _shifted(draw: Request, method: str, loc: ArrayLike, scale: ArrayLike, scale_name: str = "scale") -> ndarray:
    return draw.parameter(loc) + draw.parameter(scale, scale_name, NOT_NEGATIVE) * draw.standard(method)


@operation
@accepts_ctx
def normal(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Gaussian draws with mean `loc` and standard deviation `scale`."""
    draw = Request("normal", size, dtype, device, out, loc, scale)
    return draw.finish(_shifted(draw, "standard_normal", loc, scale))


@operation
@accepts_ctx
def laplace(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Draws whose density falls as `exp(-abs(x - loc) / scale)`."""
    draw = Request("laplace", size, dtype, device, out, loc, scale)
    return draw.finish(_shifted(draw, "laplace", loc, scale))


@operation
@accepts_ctx
def logistic(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Ints | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """Draws whose distribution function is `sigmoid((x - loc) / scale)`."""
    draw = Request("logistic", size, dtype, device, out, loc, scale)
    return draw.finish(_shifted(draw, "logistic", loc, scale))


@operation
@accepts_ctx
def gumbel(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Ints | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """Draws whose distribution function is `exp(-exp((loc - x) / scale))`."""
    draw = Request("gumbel", size, dtype, device, out, loc, scale)
    return draw.finish(_shifted(draw, "gumbel", loc, scale))


@operation
@accepts_ctx
def lognormal(
    mean: ArrayLike = 0.0,
    sigma: ArrayLike = 1.0,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Draws whose logarithm is Gaussian with this mean and standard deviation."""
    draw = Request("lognormal", size, dtype, device, out, mean, sigma)
    return draw.finish(exp(_shifted(draw, "standard_normal", mean, sigma, "sigma")))


@operation
@accepts_ctx
def exponential(
    scale: ArrayLike = 1.0,
    size: Ints | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """Waiting times with mean `scale`."""
    draw = Request("exponential", size, dtype, device, out, scale)
    return draw.finish(draw.parameter(scale, "scale", NOT_NEGATIVE) * draw.standard("standard_exponential"))


@operation
@accepts_ctx
def rayleigh(
    scale: ArrayLike = 1.0,
    size: Ints | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """Lengths of plane vectors whose coordinates are Gaussian with standard deviation `scale`."""
    draw = Request("rayleigh", size, dtype, device, out, scale)
    return draw.finish(draw.parameter(scale, "scale", NOT_NEGATIVE) * sqrt(2 * draw.standard("standard_exponential")))


@operation
@accepts_ctx
def weibull(
    a: ArrayLike,
    size: Ints | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """Draws whose distribution function is `1 - exp(-x**a)`."""
    draw = Request("weibull", size, dtype, device, out, a)
    return draw.finish(draw.standard("standard_exponential") ** (1 / draw.parameter(a, "a", POSITIVE)))


@operation
@accepts_ctx
def pareto(
    a: ArrayLike,
    size: Ints | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """Draws from 0 up whose distribution function is `1 - (1 + x)**-a` (Lomax)."""
    draw = Request("pareto", size, dtype, device, out, a)
    return draw.finish(expm1(draw.standard("standard_exponential") / draw.parameter(a, "a", POSITIVE)))


@operation
@accepts_ctx
def power(
    a: ArrayLike,
    size: Ints | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """Draws from 0 to 1 whose distribution function is `x**a`."""
    draw = Request("power", size, dtype, device, out, a)
    return draw.finish(exp(-draw.standard("standard_exponential") / draw.parameter(a, "a", POSITIVE)))


@operation
@accepts_ctx
def gamma(
    shape: ArrayLike,
    scale: ArrayLike = 1.0,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Gamma draws with mean `shape * scale`. Only `scale` has a gradient."""
    draw = Request("gamma", size, dtype, device, out, shape, scale)
    scale = draw.parameter(scale, "scale", NOT_NEGATIVE)
    return draw.finish(scale * draw.sample("standard_gamma", draw.exact(shape, "shape", NOT_NEGATIVE)))


@operation
@accepts_ctx
def beta(
    a: ArrayLike,
    b: ArrayLike,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    *,
    out: ndarray | None = None,
) -> ndarray:
    """Beta draws, with mean `a / (a + b)`. No gradient."""
    draw = Request("beta", size, dtype, device, out, a, b)
    return draw.finish(draw.sample("beta", draw.exact(a, "a", POSITIVE), draw.exact(b, "b", POSITIVE)))


@operation
@accepts_ctx
def chisquare(
    df: ArrayLike,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    *,
    out: ndarray | None = None,
) -> ndarray:
    """Sums of the squares of `df` standard Gaussians. No gradient."""
    draw = Request("chisquare", size, dtype, device, out, df)
    return draw.finish(draw.sample("chisquare", draw.exact(df, "df", POSITIVE)))


@operation
@accepts_ctx
def f(
    dfnum: ArrayLike,
    dfden: ArrayLike,
    size: Ints | None = None,
    device: Device | None = None,
    *,
    dtype: DTypeLike | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Ratios of two chi-square draws, each divided by its degrees of freedom. No gradient."""
    draw = Request("f", size, dtype, device, out, dfnum, dfden)
    return draw.finish(draw.sample("f", draw.exact(dfnum, "dfnum", POSITIVE), draw.exact(dfden, "dfden", POSITIVE)))


@operation
@accepts_ctx
def standard_t(
    df: ArrayLike,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Student's t with `df` degrees of freedom. No gradient."""
    draw = Request("standard_t", size, dtype, device, out, df)
    return draw.finish(draw.sample("standard_t", draw.exact(df, "df", POSITIVE)))


@accepts_ctx
def random(
    size: Ints | None = None, dtype: DTypeLike | None = None, device: Device | None = None, out: ndarray | None = None
) -> ndarray:
    """Draws spread evenly from 0 up to but not including 1."""
    return uniform(0.0, 1.0, size, dtype, device, out)


random_sample = random


@accepts_ctx
def standard_normal(
    size: Ints | None = None, dtype: DTypeLike | None = None, device: Device | None = None, out: ndarray | None = None
) -> ndarray:
    """Gaussian draws with mean 0 and standard deviation 1."""
    draw = Request("standard_normal", size, dtype, device, out)
    return draw.finish(draw.standard("standard_normal"))


@accepts_ctx
def rand(
    *size: int, dtype: DTypeLike | None = None, device: Device | None = None, out: ndarray | None = None
) -> ndarray:
    """`random` with the lengths as separate arguments."""
    return random(size or None, dtype, device, out)


@accepts_ctx
def randn(
    *size: int, dtype: DTypeLike | None = None, device: Device | None = None, out: ndarray | None = None
) -> ndarray:
    """`standard_normal` with the lengths as separate arguments."""
    return standard_normal(size or None, dtype, device, out)
