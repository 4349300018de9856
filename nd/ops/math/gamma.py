"""The gamma function, its logarithm and the digamma function, as chains of elementwise operators in float64.

Small arguments step to within a half of 2, where a Taylor series holds. Large ones take Stirling's series, and negative
ones are reflected. Each piece sees only arguments that suit it, or the NaN of an unused one would spoil the gradient.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from glueball.nd.ops.math.special import in_float64
from glueball.nd.ops.primitives.elementwise import cos, exp, floor, log, minimum, rint, sin, where
from glueball.nd.ops.primitives.filling import ones_like
from glueball.nd.ops.primitives.variants import variant
from glueball.pyx.array import ndarray

Function: TypeAlias = Callable[[ndarray], ndarray]

_LARGE = 12
_EULER = 0.5772156649015329
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_OVERFLOWS = 200  # gamma is infinite from about 171.6


def _zeta_minus_one(s: int) -> float:
    """Euler and Maclaurin's formula replaces the terms from the twentieth on."""
    tail = [b / k * math.comb(s + k - 2, k - 1) / 20 ** (s + k - 1) for k, b in _BERNOULLI.items()]
    return math.fsum([*(n**-s for n in range(2, 20)), 20 ** (1 - s) / (s - 1), 20**-s / 2, *tail])


# digamma(2 + t) and gammaln(2 + t) / t in rising powers of t.
_DIGAMMA_SERIES = [1 - _EULER, *((-1) ** k * _zeta_minus_one(k) for k in range(2, 29))]
_GAMMALN_SERIES = [coefficient / k for k, coefficient in enumerate(_DIGAMMA_SERIES, 1)]


def _polynomial(rising: Sequence[float], t: ndarray) -> ndarray:
    total = t * rising[-1] + rising[-2]
    for coefficient in reversed(rising[:-2]):
        total = total * t + coefficient
    return total


def _by_size(x: ndarray, small: Function, large: Function) -> ndarray:
    """For arguments from -0.5 on. All three functions are infinite at infinity."""
    is_large, is_infinite = x > _LARGE, x == math.inf
    finite = where(is_large, large(where(is_large & ~is_infinite, x, _LARGE)), small(where(is_large, 1, x)))
    return where(is_infinite, x, finite)


def _stepped(x: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """The `t`, factor and divisor for which gamma(x) is `gamma(2 + t) * factor / divisor`."""
    nearest = floor(x + 0.5)
    t = x - nearest
    factor = math.prod((where(nearest > k, t + k, 1) for k in range(2, _LARGE)), start=ones_like(x))
    return t, factor, where(nearest < 1, x, 1) * where(nearest < 2, t + 1, 1)


def _stirling_rest(x: ndarray) -> ndarray:
    inverse = 1 / x
    return _polynomial([b / (k * (k - 1)) for k, b in _BERNOULLI.items()], inverse * inverse) * inverse


def _reflected(x: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """Where `x` is below -0.5, the argument that replaces it, and `pi * x` brought within half a turn of zero."""
    is_negative = x < -0.5
    negative = where(is_negative, x, -0.5)
    return is_negative, where(is_negative, -x, x), math.pi * (negative - rint(negative))


def _small_gamma(x: ndarray) -> ndarray:
    t, factor, divisor = _stepped(x)
    return exp(t * _polynomial(_GAMMALN_SERIES, t)) * factor / divisor


def _large_gamma(x: ndarray) -> ndarray:
    x = minimum(x, _OVERFLOWS)
    root = x ** (x / 2 - 0.25)  # the whole power overflows before the result does
    return math.sqrt(2 * math.pi) * exp(_stirling_rest(x)) * exp(-x) * root * root


def _gamma(x: ndarray) -> ndarray:
    is_negative, argument, angle = _reflected(x)
    value = _by_size(argument, _small_gamma, _large_gamma)
    signed_pi = where(angle == 0, math.nan, math.pi * (1 - 2 * (rint(x) % 2)))
    mirrored = where(is_negative, signed_pi, 1) / (where(is_negative, argument, 1) * sin(angle))
    return where(is_negative, mirrored / where(is_negative, value, 1), value)


def _small_gammaln(x: ndarray) -> ndarray:
    t, factor, divisor = _stepped(x)
    return t * _polynomial(_GAMMALN_SERIES, t) + log(factor) - log(abs(divisor))


def _large_gammaln(x: ndarray) -> ndarray:
    return (x - 0.5) * (log(x) - 1) + (math.log(2 * math.pi) - 1) / 2 + _stirling_rest(x)


def _gammaln(x: ndarray) -> ndarray:
    is_negative, argument, angle = _reflected(x)
    value = _by_size(argument, _small_gammaln, _large_gammaln)
    mirrored = math.log(math.pi) - log(abs(where(is_negative, argument, 1) * sin(angle))) - value
    return where(x == -math.inf, math.inf, where(is_negative, mirrored, value))


def _small_digamma(x: ndarray) -> ndarray:
    nearest = floor(x + 0.5)
    t = x - nearest
    total = _polynomial(_DIGAMMA_SERIES, t)
    for k in range(2, _LARGE):
        total = total + where(nearest > k, 1 / (t + k), 0)
    return total - where(nearest < 2, 1 / (t + 1), 0) - where(nearest < 1, 1 / where(nearest < 1, x, 1), 0)


def _large_digamma(x: ndarray) -> ndarray:
    inverse = 1 / x
    squared = inverse * inverse
    return log(x) - inverse / 2 - squared * _polynomial([b / k for k, b in _BERNOULLI.items()], squared)


def _digamma(x: ndarray) -> ndarray:
    is_negative, argument, angle = _reflected(x)
    value = _by_size(argument, _small_digamma, _large_digamma)
    mirrored = value + 1 / where(is_negative, argument, 1) - math.pi * cos(angle) / sin(angle)
    return where(is_negative, where(angle == 0, math.nan, mirrored), value)


gamma = variant(in_float64, _gamma, "The gamma function: `(n - 1)!` at a whole `n` above 0, and NaN at one below 0.")
gammaln = variant(in_float64, _gammaln, "`log(abs(gamma(data)))`, without overflow.")
digamma = variant(in_float64, _digamma, "The derivative of `gammaln`: -inf at 0, and NaN at negative whole numbers.")
