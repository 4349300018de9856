"""The standard's elementwise functions."""

from collections.abc import Callable
from typing import Protocol

import numpy

from glueball.nd.core import asarray
from glueball.nd.ops.indexing import selecting
from glueball.nd.ops.math import complex_numbers, exponents, floating_point, rounding, trigonometry
from glueball.nd.ops.primitives import elementwise
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


class Unary(Protocol):
    def __call__(self, x: ndarray, /) -> ndarray: ...


class Binary(Protocol):
    def __call__(self, x1: ndarray | complex, x2: ndarray | complex, /) -> ndarray: ...


def _published(function: Callable[..., ndarray], name: str, general: Callable[..., ndarray]) -> Callable[..., ndarray]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = general.__doc__
    return operation(function)


def _unary(name: str, general: Callable[..., ndarray]) -> Unary:
    def function(x: ndarray, /) -> ndarray:
        return general(x)

    return _published(function, name, general)


def _binary(name: str, general: Callable[..., ndarray]) -> Binary:
    def function(x1: ndarray | complex, x2: ndarray | complex, /) -> ndarray:
        return general(x1, x2)

    return _published(function, name, general)


abs = _unary("abs", elementwise.absolute)
acos = _unary("acos", trigonometry.arccos)
acosh = _unary("acosh", trigonometry.arccosh)
asin = _unary("asin", trigonometry.arcsin)
asinh = _unary("asinh", trigonometry.arcsinh)
atan = _unary("atan", trigonometry.arctan)
atanh = _unary("atanh", trigonometry.arctanh)
bitwise_invert = _unary("bitwise_invert", elementwise.invert)
ceil = _unary("ceil", elementwise.ceil)
conj = _unary("conj", elementwise.conjugate)
cos = _unary("cos", elementwise.cos)
cosh = _unary("cosh", trigonometry.cosh)
exp = _unary("exp", elementwise.exp)
expm1 = _unary("expm1", elementwise.expm1)
floor = _unary("floor", elementwise.floor)
imag = _unary("imag", complex_numbers.imag)
isfinite = _unary("isfinite", elementwise.isfinite)
isinf = _unary("isinf", elementwise.isinf)
isnan = _unary("isnan", elementwise.isnan)
log = _unary("log", elementwise.log)
log10 = _unary("log10", exponents.log10)
log1p = _unary("log1p", elementwise.log1p)
log2 = _unary("log2", exponents.log2)
logical_not = _unary("logical_not", elementwise.logical_not)
negative = _unary("negative", elementwise.negative)
positive = _unary("positive", elementwise.positive)
real = _unary("real", complex_numbers.real)
reciprocal = _unary("reciprocal", elementwise.reciprocal)
round = _unary("round", rounding.round)
signbit = _unary("signbit", floating_point.signbit)
sin = _unary("sin", elementwise.sin)
sinh = _unary("sinh", trigonometry.sinh)
sqrt = _unary("sqrt", elementwise.sqrt)
square = _unary("square", elementwise.square)
tan = _unary("tan", trigonometry.tan)
tanh = _unary("tanh", elementwise.tanh)
trunc = _unary("trunc", rounding.trunc)

add = _binary("add", elementwise.add)
atan2 = _binary("atan2", trigonometry.arctan2)
bitwise_and = _binary("bitwise_and", elementwise.bitwise_and)
bitwise_left_shift = _binary("bitwise_left_shift", elementwise.left_shift)
bitwise_or = _binary("bitwise_or", elementwise.bitwise_or)
bitwise_right_shift = _binary("bitwise_right_shift", elementwise.right_shift)
bitwise_xor = _binary("bitwise_xor", elementwise.bitwise_xor)
copysign = _binary("copysign", floating_point.copysign)
divide = _binary("divide", elementwise.divide)
equal = _binary("equal", elementwise.equal)
floor_divide = _binary("floor_divide", elementwise.floor_divide)
greater = _binary("greater", elementwise.greater)
greater_equal = _binary("greater_equal", elementwise.greater_equal)
hypot = _binary("hypot", trigonometry.hypot)
less = _binary("less", elementwise.less)
less_equal = _binary("less_equal", elementwise.less_equal)
logaddexp = _binary("logaddexp", exponents.logaddexp)
logical_and = _binary("logical_and", elementwise.logical_and)
logical_or = _binary("logical_or", elementwise.logical_or)
logical_xor = _binary("logical_xor", elementwise.logical_xor)
maximum = _binary("maximum", elementwise.maximum)
minimum = _binary("minimum", elementwise.minimum)
multiply = _binary("multiply", elementwise.multiply)
nextafter = _binary("nextafter", floating_point.nextafter)
not_equal = _binary("not_equal", elementwise.not_equal)
remainder = _binary("remainder", elementwise.remainder)
subtract = _binary("subtract", elementwise.subtract)


@operation
def pow(x1: ndarray | complex, x2: ndarray | complex, /) -> ndarray:
    """`x1 ** x2`, except that the power 0.5 of -inf is inf and that of -0.0 is 0.0."""
    if not (isinstance(x2, float) and x2 == 0.5):
        return elementwise.power(x1, x2)
    if isinstance(x1, ndarray) and x1.dtype.kind == "f":  # a root is much faster than the general power
        return elementwise.sqrt(selecting.where(x1 == -numpy.inf, numpy.inf, x1 + 0.0))
    return elementwise.POWER(x1, x2)


@operation
def sign(x: ndarray, /) -> ndarray:
    """-1, 0 or 1 for each element, and NaN for NaN; `x / abs(x)` for a complex one if it is finite, or else NaN."""
    signs = elementwise.sign(x)
    if signs.dtype.kind != "c":
        return signs
    return elementwise.where(elementwise.isfinite(x), signs, complex(numpy.nan, numpy.nan))


@operation
def clip(x: ndarray, /, min: ndarray | float | None = None, max: ndarray | float | None = None) -> ndarray:
    """The values limited to a range, in the dtype of `x`; a bound of None is open."""
    x = asarray.asarray(x)
    return elementwise.clip(x, min, max).astype(x.dtype, copy=False)
