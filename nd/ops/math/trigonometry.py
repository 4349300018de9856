"""The circular and hyperbolic functions beyond `sin`, `cos` and `tanh`, and the inverses of all."""

from glueball.backends.dtypes import real_dtype
from glueball.nd.core.conversion import FROM_PARTS, IMAG
from glueball.nd.ops.primitives.elementwise import (
    WHERE,
    BinaryFunction,
    UnaryFunction,
    as_floating,
    binary,
    sqrt,
    square,
    unary,
    widened,
)
from glueball.pyx.array import ndarray


def _over(x: ndarray, length: ndarray) -> ndarray:
    """`x / length`, where `x` is zero if the length is; that gives zero."""
    return x / WHERE(length == 0, 1, length)


def _over_squared_length(x: ndarray, other: ndarray) -> ndarray:
    length = hypot(x, other)
    return _over(_over(x, length), length)


# On a branch cut the sign of a zero part picks the side. Subtracting a real number keeps it, and adding one does not.
def _root_of_square_minus_one(x: ndarray) -> ndarray:
    return sqrt(x - 1) * sqrt(x - -1)


def _root_of_one_minus_square(x: ndarray) -> ndarray:
    return sqrt(-(x - 1)) * sqrt(x - -1) if x.dtype.kind == "c" else sqrt((1 - x) * (1 + x))


def _root_of_one_plus_square(x: ndarray) -> ndarray:
    if x.dtype.kind == "c":
        return _root_of_one_minus_square(FROM_PARTS(-IMAG(x), x.astype(real_dtype(x.dtype))))
    return hypot(x, 1)


def _arctan_gradient(g: ndarray, x: ndarray) -> ndarray:
    return g / (x + 1j) / (x - 1j) if x.dtype.kind == "c" else g / (1 + square(widened(x, g)))


tan = unary(
    "tan", as_floating, lambda g, out: g * (1 + square(widened(out, g))), "The tangent of each element, in radians."
)
sinh: UnaryFunction = unary("sinh", as_floating, lambda g, x: g * cosh(x), "The hyperbolic sine of each element.")
cosh: UnaryFunction = unary("cosh", as_floating, lambda g, x: g * sinh(x), "The hyperbolic cosine of each element.")
arcsin = unary(
    "arcsin",
    as_floating,
    lambda g, x: g / _root_of_one_minus_square(widened(x, g)),
    "The inverse sine, from -pi/2 to pi/2.",
)
arccos = unary(
    "arccos",
    as_floating,
    lambda g, x: -g / _root_of_one_minus_square(widened(x, g)),
    "The inverse cosine, from 0 to pi.",
)
arctan = unary("arctan", as_floating, _arctan_gradient, "The inverse tangent, from -pi/2 to pi/2.")
arcsinh = unary(
    "arcsinh", as_floating, lambda g, x: g / _root_of_one_plus_square(widened(x, g)), "The inverse hyperbolic sine."
)
arccosh = unary(
    "arccosh", as_floating, lambda g, x: g / _root_of_square_minus_one(widened(x, g)), "The inverse hyperbolic cosine."
)
arctanh = unary(
    "arctanh",
    as_floating,
    lambda g, x: g / (1 - widened(x, g)) / (1 + widened(x, g)),
    "The inverse hyperbolic tangent.",
)
hypot: BinaryFunction = binary(
    "hypot",
    as_floating,
    (lambda g, a, out: g * _over(a, out), lambda g, b, out: g * _over(b, out)),
    "`sqrt(x1**2 + x2**2)`, without overflow. The gradient at the origin is zero.",
)
arctan2 = binary(
    "arctan2",
    as_floating,
    (
        lambda g, a, b: g * _over_squared_length(widened(b, g), a),
        lambda g, a, b: -g * _over_squared_length(widened(a, g), b),
    ),
    "The angle of the point with height `x1` and abscissa `x2`, from -pi to pi. The gradient at the origin is zero.",
)
deg2rad: UnaryFunction = unary("deg2rad", as_floating, lambda g: deg2rad(g), "Degrees as radians.")
rad2deg: UnaryFunction = unary("rad2deg", as_floating, lambda g: rad2deg(g), "Radians as degrees.")
