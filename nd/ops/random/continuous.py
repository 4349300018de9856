"""Continuous distributions of one variable, float32 by default.

Most transform a standard draw, which gives their parameters gradients. Those that NumPy draws by rejection have none.
"""

from collections.abc import Callable

import numpy
from numpy.typing import DTypeLike

from glueball.backends.device import Device
from glueball.backends.dtypes import computing, is_bfloat16
from glueball.backends.shapes import Ints
from glueball.nd.core.asarray import ArrayLike, holds_arrays
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.exports import export_own
from glueball.nd.ops.math.floating_point import nextafter
from glueball.nd.ops.primitives.elementwise import exp, expm1, sqrt, where
from glueball.nd.ops.primitives.variants import variant
from glueball.nd.ops.random.draws import NOT_NEGATIVE, POSITIVE, Request, finite_in, sampler
from glueball.pyx.array import ndarray


def _width(draw: Request, low: ArrayLike, high: ArrayLike) -> ndarray:
    """Numbers are subtracted on the host, so that checking them needs no operator."""
    if holds_arrays([low, high]):
        width: ArrayLike = draw.parameter(high) - draw.parameter(low)
    else:
        with numpy.errstate(all="ignore"):
            width = numpy.subtract(high, low, dtype=computing(draw.dtype))
    return draw.parameter(width, "high - low", finite_in(computing(draw.dtype)))


@sampler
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
    # Rounding can reach `high`. In bfloat16 it does so often that to wrap around would move the mean.
    return draw.finish(where(draws == high, nextafter(high, low) if is_bfloat16(draw.dtype) else low, draws))


def _shifted(draw: Request, method: str, loc: ArrayLike, scale: ArrayLike, scale_name: str = "scale") -> ndarray:
    return draw.parameter(loc) + draw.parameter(scale, scale_name, NOT_NEGATIVE) * draw.standard(method)


def _normal_or_laplace(
    name: str,
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
) -> ndarray:
    draw = Request(name, size, dtype, device, out, loc, scale)
    return draw.finish(_shifted(draw, "standard_normal" if name == "normal" else name, loc, scale))


normal = variant(
    _normal_or_laplace, "normal", "Gaussian draws with mean `loc` and standard deviation `scale`.", sampler
)
laplace = variant(_normal_or_laplace, "laplace", "Draws whose density falls as `exp(-abs(x - loc) / scale)`.", sampler)


def _logistic_or_gumbel(
    name: str,
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Ints | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    draw = Request(name, size, dtype, device, out, loc, scale)
    return draw.finish(_shifted(draw, name, loc, scale))


logistic = variant(
    _logistic_or_gumbel, "logistic", "Draws whose distribution function is `sigmoid((x - loc) / scale)`.", sampler
)
gumbel = variant(
    _logistic_or_gumbel, "gumbel", "Draws whose distribution function is `exp(-exp((loc - x) / scale))`.", sampler
)


@sampler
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


def _with_scale(
    name: str,
    scale: ArrayLike = 1.0,
    size: Ints | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    draw = Request(name, size, dtype, device, out, scale)
    scale = draw.parameter(scale, "scale", NOT_NEGATIVE)
    unit = draw.standard("standard_exponential")
    return draw.finish(scale * (sqrt(2 * unit) if name == "rayleigh" else unit))


exponential = variant(_with_scale, "exponential", "Waiting times with mean `scale`.", sampler)
rayleigh = variant(
    _with_scale,
    "rayleigh",
    "Lengths of plane vectors whose coordinates are Gaussian with standard deviation `scale`.",
    sampler,
)


# Each distribution from a standard exponential draw and its shape parameter.
_FROM_EXPONENTIAL: dict[str, Callable[[ndarray, ndarray], ndarray]] = {
    "weibull": lambda unit, a: unit ** (1 / a),
    "pareto": lambda unit, a: expm1(unit / a),
    "power": lambda unit, a: exp(-unit / a),
}


def _with_shape(
    name: str,
    a: ArrayLike,
    size: Ints | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    draw = Request(name, size, dtype, device, out, a)
    unit = draw.standard("standard_exponential")
    return draw.finish(_FROM_EXPONENTIAL[name](unit, draw.parameter(a, "a", POSITIVE)))


weibull = variant(_with_shape, "weibull", "Draws whose distribution function is `1 - exp(-x**a)`.", sampler)
pareto = variant(
    _with_shape, "pareto", "Draws from 0 up whose distribution function is `1 - (1 + x)**-a` (Lomax).", sampler
)
power = variant(_with_shape, "power", "Draws from 0 to 1 whose distribution function is `x**a`.", sampler)


@sampler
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


@sampler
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


@sampler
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


@sampler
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


@sampler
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
    """`random` with the sizes as separate arguments."""
    return random(size or None, dtype, device, out)


@accepts_ctx
def randn(
    *size: int, dtype: DTypeLike | None = None, device: Device | None = None, out: ndarray | None = None
) -> ndarray:
    """`standard_normal` with the sizes as separate arguments."""
    return standard_normal(size or None, dtype, device, out)


export_own(globals())
