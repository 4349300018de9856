"""The standard's elementwise functions."""

import numpy

from glueball.backends.dtypes import is_float
from glueball.nd.core.asarray import asarray as general_asarray
from glueball.nd.exports import export_own
from glueball.nd.ops.indexing import selecting
from glueball.nd.ops.math import complex_numbers, exponents, floating_point, rounding, trigonometry
from glueball.nd.ops.primitives import elementwise
from glueball.nd.ops.primitives.variants import General, variant
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _unary(general: General, x: ndarray, /) -> ndarray:
    return general(x)


def _binary(general: General, x1: ndarray | complex, x2: ndarray | complex, /) -> ndarray:
    return general(x1, x2)


abs = variant(_unary, elementwise.absolute, name="abs")
acos = variant(_unary, trigonometry.arccos, name="acos")
acosh = variant(_unary, trigonometry.arccosh, name="acosh")
asin = variant(_unary, trigonometry.arcsin, name="asin")
asinh = variant(_unary, trigonometry.arcsinh, name="asinh")
atan = variant(_unary, trigonometry.arctan, name="atan")
atanh = variant(_unary, trigonometry.arctanh, name="atanh")
bitwise_invert = variant(_unary, elementwise.invert, name="bitwise_invert")
ceil = variant(_unary, elementwise.ceil)
conj = variant(_unary, elementwise.conjugate, name="conj")
cos = variant(_unary, elementwise.cos)
cosh = variant(_unary, trigonometry.cosh)
exp = variant(_unary, elementwise.exp)
expm1 = variant(_unary, elementwise.expm1)
floor = variant(_unary, elementwise.floor)
imag = variant(_unary, complex_numbers.imag)
isfinite = variant(_unary, elementwise.isfinite)
isinf = variant(_unary, elementwise.isinf)
isnan = variant(_unary, elementwise.isnan)
log = variant(_unary, elementwise.log)
log10 = variant(_unary, exponents.log10)
log1p = variant(_unary, elementwise.log1p)
log2 = variant(_unary, exponents.log2)
logical_not = variant(_unary, elementwise.logical_not)
negative = variant(_unary, elementwise.negative)
positive = variant(_unary, elementwise.positive)
real = variant(_unary, complex_numbers.real)
reciprocal = variant(_unary, elementwise.reciprocal)
round = variant(_unary, rounding.round)
signbit = variant(_unary, floating_point.signbit)
sin = variant(_unary, elementwise.sin)
sinh = variant(_unary, trigonometry.sinh)
sqrt = variant(_unary, elementwise.sqrt)
square = variant(_unary, elementwise.square)
tan = variant(_unary, trigonometry.tan)
tanh = variant(_unary, elementwise.tanh)
trunc = variant(_unary, rounding.trunc)

add = variant(_binary, elementwise.add)
atan2 = variant(_binary, trigonometry.arctan2, name="atan2")
bitwise_and = variant(_binary, elementwise.bitwise_and)
bitwise_left_shift = variant(_binary, elementwise.left_shift, name="bitwise_left_shift")
bitwise_or = variant(_binary, elementwise.bitwise_or)
bitwise_right_shift = variant(_binary, elementwise.right_shift, name="bitwise_right_shift")
bitwise_xor = variant(_binary, elementwise.bitwise_xor)
copysign = variant(_binary, floating_point.copysign)
divide = variant(_binary, elementwise.divide)
equal = variant(_binary, elementwise.equal)
floor_divide = variant(_binary, elementwise.floor_divide)
greater = variant(_binary, elementwise.greater)
greater_equal = variant(_binary, elementwise.greater_equal)
hypot = variant(_binary, trigonometry.hypot)
less = variant(_binary, elementwise.less)
less_equal = variant(_binary, elementwise.less_equal)
logaddexp = variant(_binary, exponents.logaddexp)
logical_and = variant(_binary, elementwise.logical_and)
logical_or = variant(_binary, elementwise.logical_or)
logical_xor = variant(_binary, elementwise.logical_xor)
maximum = variant(_binary, elementwise.maximum)
minimum = variant(_binary, elementwise.minimum)
multiply = variant(_binary, elementwise.multiply)
nextafter = variant(_binary, floating_point.nextafter)
not_equal = variant(_binary, elementwise.not_equal)
remainder = variant(_binary, elementwise.remainder)
subtract = variant(_binary, elementwise.subtract)


@operation
def pow(x1: ndarray | complex, x2: ndarray | complex, /) -> ndarray:
    """`x1 ** x2`, except that the power 0.5 of -inf is inf and that of -0.0 is 0.0."""
    if not (isinstance(x2, float) and x2 == 0.5):
        return elementwise.power(x1, x2)
    if isinstance(x1, ndarray) and is_float(x1.dtype):  # a root is much faster than the general power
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
    x = general_asarray(x)
    return elementwise.clip(x, min, max).astype(x.dtype, copy=False)


export_own(globals())
