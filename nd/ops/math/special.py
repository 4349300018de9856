"""Special functions: `sinc`, the modified Bessel function `i0`, and `erfinv`."""

import functools
import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import FLOAT64, computing, floating
from glueball.backends.shapes import Spec
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Operator
from glueball.nd.core.writes import into
from glueball.nd.ops.primitives.elementwise import WHERE, cos, log, log1p, require_real, sin, square, widened
from glueball.nd.ops.primitives.variants import variant
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation

# The derivative of sin(t) / t is t times this polynomial in t * t, to float64's precision for |t| < 1.
_SINC_DERIVATIVE_SERIES = [(-1) ** k * 2 * k / math.factorial(2 * k + 1) for k in range(1, 11)]
# With these numbers of terms, both expansions of a Bessel function reach float64's precision where they meet.
_ASYMPTOTIC_FROM, _POWER_TERMS, _ASYMPTOTIC_TERMS = 25, 40, 20
# erfinv(x) / x is a smooth function of log(4 - log(1 - x * x)), which for any float64 lies within these bounds.
_ERFINV_SPAN, _ERFINV_DEGREE = (math.log(4), math.log(40.1)), 42


def _sinc_gradient(g: ndarray, x: ndarray) -> ndarray:
    """Near zero the closed form cancels, so a series takes over."""
    t = widened(x, g) * math.pi
    is_near = abs(t) < 1
    near, far = WHERE(is_near, t, 0), WHERE(is_near, 1, t)
    near_squared, series = square(near), near * _SINC_DERIVATIVE_SERIES[-1]
    for coefficient in reversed(_SINC_DERIVATIVE_SERIES[:-1]):
        series = series * near_squared + near * coefficient
    return g * (WHERE(is_near, series, (cos(far) - sin(far) / far) / far) * math.pi)


SINC = HostOperator(
    "sinc",
    lambda attrs, x: numpy.sinc(x.astype(computing(floating(x.dtype)), copy=False)),
    infer=lambda attrs, x: Spec(x.shape, floating(x.dtype)),
    gradient=(_sinc_gradient,),
)


@operation
def sinc(x: ArrayLike) -> ndarray:
    """`sin(pi * x) / (pi * x)`, and 1 at zero."""
    return SINC(as_array(x))


def _bessel_power_series(order: int, x: NDArray[Any]) -> NDArray[Any]:
    quarter_square, total = x * x / 4, numpy.ones_like(x)
    for k in range(_POWER_TERMS, 0, -1):
        total *= quarter_square
        total *= 1 / (k * (k + order))
        total += 1
    return numpy.asarray(total * (x / 2) ** order / math.factorial(order))


def _bessel_asymptotic_series(order: int, x: NDArray[Any]) -> NDArray[Any]:
    x, total = numpy.minimum(x, 1000), numpy.ones_like(x)  # the result is infinite well before that
    for k in range(_ASYMPTOTIC_TERMS, 0, -1):
        total = 1 + total * (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k)) / x
    root = numpy.exp(x / 2)  # exp(x) overflows before the result does
    return numpy.asarray(root * total / numpy.sqrt(2 * math.pi * x) * root)


def _bessel(order: int, x: NDArray[Any]) -> NDArray[Any]:
    size = numpy.asarray(abs(x.astype(FLOAT64)))
    is_small, result = size < _ASYMPTOTIC_FROM, numpy.empty_like(size)
    result[is_small] = _bessel_power_series(order, size[is_small])
    result[~is_small] = _bessel_asymptotic_series(order, size[~is_small])
    return (numpy.copysign(result, x) if order % 2 else result).astype(floating(x.dtype))


def _bessel_gradient(g: ndarray, x: ndarray, call: Call) -> ndarray:
    above = BESSEL(x, attrs=call.attrs + 1)
    return g * (above / 2 + BESSEL(x, attrs=call.attrs - 1) / 2 if call.attrs else above)


# The modified Bessel function of the first kind. Its derivatives need the orders above zero.
BESSEL: Operator = HostOperator(
    "bessel_i",
    _bessel,
    infer=lambda order, x: Spec(x.shape, floating(x.dtype)),
    gradient=(_bessel_gradient,),
)


@operation
def i0(x: ArrayLike) -> ndarray:
    """The modified Bessel function of the first kind and order zero."""
    return BESSEL(require_real("i0", as_array(x)), attrs=0)


def in_float64(function: Callable[[ndarray], ndarray], data: ArrayLike, out: ndarray | None = None) -> ndarray:
    """Applies a chain of operators in float64, and gives the result in the input's floating dtype."""
    x = require_real(function.__name__.lstrip("_"), as_array(data))
    return into(out, function(x.astype(FLOAT64, copy=False)).astype(floating(x.dtype), copy=False))


@functools.cache
def _erfinv_series() -> list[float]:
    """Chebyshev coefficients, fitted to the standard library's normal quantiles."""

    def ratio(place: float) -> float:
        exponent = 4 - math.exp(place)
        x = math.sqrt(-math.expm1(exponent))
        tail = math.exp(exponent) / (1 + x) / 2 if x > 0.5 else (1 - x) / 2
        return -statistics.NormalDist().inv_cdf(tail) / math.sqrt(2) / (x if x > 0.5 else 1 - 2 * tail)

    count, (low, high) = _ERFINV_DEGREE + 1, _ERFINV_SPAN
    # Whole turns are taken off the angles exactly, or their rounding would cost two digits.
    cosines = [
        [math.cos(k * (2 * n + 1) % (4 * count) * math.pi / (2 * count)) for n in range(count)] for k in range(count)
    ]
    values = [ratio(low + (high - low) * (node + 1) / 2) for node in cosines[1]]
    sums = [math.fsum(value * cosine for value, cosine in zip(values, row, strict=True)) for row in cosines]
    return [total * (2 if k else 1) / count for k, total in enumerate(sums)]


def _erfinv(x: ndarray) -> ndarray:
    low, high = _ERFINV_SPAN
    first, *middle, last = _erfinv_series()
    is_end = abs(x) == 1
    inner, end = WHERE(is_end, 0, x), WHERE(is_end, x, 0)
    doubled = (log(4 - log1p(inner) - log1p(-inner)) - low) * (4 / (high - low)) - 2
    current, previous = doubled * 0 + last, doubled * 0
    for coefficient in reversed(middle):  # Clenshaw's recurrence
        current, previous = doubled * current - previous + coefficient, current
    return WHERE(is_end, end * math.inf, inner * (doubled / 2 * current - previous + first))


erfinv = variant(in_float64, _erfinv, "The inverse of `erf`. It is infinite at -1 and 1, and NaN beyond them.")
