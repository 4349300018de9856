"""How elementwise functions are made, and the arithmetic, comparisons and basic functions that others build on."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy

from glueball.backends.device import Device
from glueball.backends.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    UINT64,
    DType,
    DTypeOrWeak,
    computing,
    dtype_kind,
    floating,
    is_float,
    is_inexact,
    kind_of,
    numpy_promotion,
    promote,
    real_dtype,
)
from glueball.nd.core.asarray import ArrayLike, as_array, as_operands, host_dtype
from glueball.nd.core.autocast import widened_if_mixed
from glueball.nd.core.conversion import CONJUGATE, COPY, FROM_PARTS, IMAG, conjugated
from glueball.nd.core.operator import Constant, DTypeRule, Elementwise, Gradient, Rule
from glueball.nd.core.value_checks import checked
from glueball.nd.core.whole_numbers import holds_all
from glueball.nd.core.writes import compute_into
from glueball.nd.ops.primitives.mixed_dtypes import selected
from glueball.nd.ops.primitives.variants import variant
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

ZERO = Constant.ZERO


def as_promoted(kinds: Sequence[DTypeOrWeak], attrs: None) -> tuple[list[DType], DType]:
    dtype = promote(kinds)
    return [dtype] * len(kinds), dtype


def as_numeric(kinds: Sequence[DTypeOrWeak], attrs: None) -> tuple[list[DType], DType]:
    """As in NumPy, bools count as int8."""
    return as_promoted([numpy.dtype("int8")] * len(kinds) if promote(kinds) == BOOL else kinds, attrs)


def as_floating(kinds: Sequence[DTypeOrWeak], attrs: None) -> tuple[list[DType], DType]:
    dtype = floating(promote(kinds))
    return [dtype] * len(kinds), dtype


def as_logical(kinds: Sequence[DTypeOrWeak], attrs: None) -> tuple[list[DType], DType]:
    return [BOOL] * len(kinds), BOOL


# A Python integer is compared in the other operand's dtype, as a bool is.
_WEAK_LETTERS = {bool: "b", int: "b", float: "f", complex: "f"}


def as_compared(kinds: Sequence[DTypeOrWeak], attrs: None) -> tuple[list[DType], DType]:
    letters = [dtype_kind(kind) if isinstance(kind, numpy.dtype) else _WEAK_LETTERS[kind] for kind in kinds]
    if set(letters) == {"i", "u"} and is_float(promote(kinds)):  # no dtype holds both, so the loop takes both
        return [INT64 if letter == "i" else UINT64 for letter in letters], BOOL
    if {"f", "c"} & set(letters) and {"i", "u"} & set(letters):  # the float's own dtype might round the integers
        return [numpy_promotion(*(kind() if isinstance(kind, type) else kind for kind in kinds))] * 2, BOOL
    return [promote(kinds)] * 2, BOOL


def as_tested(kinds: Sequence[DTypeOrWeak], attrs: None) -> tuple[list[DType], DType]:
    return [floating(promote(kinds))], BOOL


def widened(x: ndarray, g: ndarray) -> ndarray:
    """An operand in the dtype in which a rule for the gradient `g` should compute: not whole, and not float16."""
    return x.astype(computing(floating(g.dtype)), copy=False)


def as_unrounded_array(value: Any, device: Device | None = None) -> ndarray:
    """`as_array`, except that Python floats keep their precision and range."""
    if hasattr(value, "dtype") or not is_inexact(dtype := host_dtype(value)):
        return as_array(value, None, device)
    return as_array(value, promote([dtype, FLOAT64]), device)


def require_real(name: str, x: ndarray) -> ndarray:
    if x.dtype.kind == "c":
        raise TypeError(f"{name}: not defined for {x.dtype}; take the real part or the magnitude first")
    return x


class UnaryFunction(Protocol):
    def __call__(self, x: ArrayLike, out: ndarray | None = None) -> ndarray: ...


class BinaryFunction(Protocol):
    def __call__(self, x1: ArrayLike, x2: ArrayLike, out: ndarray | None = None) -> ndarray: ...


def _apply_unary(op: Elementwise, x: ArrayLike, out: ndarray | None = None) -> ndarray:
    return op(x) if out is None else compute_into(out, op, x)


def _apply_delicate(op: Elementwise, x: ArrayLike, out: ndarray | None = None) -> ndarray:
    x = widened_if_mixed(x)
    return op(x) if out is None else compute_into(out, op, x)


def _apply_binary(op: Elementwise, x1: ArrayLike, x2: ArrayLike, out: ndarray | None = None) -> ndarray:
    return op(x1, x2) if out is None else compute_into(out, op, x1, x2)


def unary_function(op: Elementwise, doc: str) -> UnaryFunction:
    return variant(_apply_unary, op, doc)


def binary_function(op: Elementwise, doc: str) -> BinaryFunction:
    return variant(_apply_binary, op, doc)


def unary(name: str, dtypes: DTypeRule, gradient: Rule | Constant, doc: str, loop: str = "") -> UnaryFunction:
    return unary_function(Elementwise(name, loop or name, dtypes, "x", (gradient,)), doc)


def delicate(name: str, dtypes: DTypeRule, gradient: Rule, doc: str) -> UnaryFunction:
    """A unary function that mixed precision leaves to float32."""
    return variant(_apply_delicate, Elementwise(name, name, dtypes, "x", (gradient,)), doc)


def binary(name: str, dtypes: DTypeRule, gradient: Gradient, doc: str, loop: str = "") -> BinaryFunction:
    return binary_function(Elementwise(name, loop or name, dtypes, "a b", gradient), doc)


add = binary("add", as_promoted, (lambda g: g, lambda g: g), "`x1 + x2`")
subtract = binary("subtract", as_promoted, (lambda g: g, lambda g: -g), "`x1 - x2`")
multiply = binary("multiply", as_promoted, (lambda g, b: g * b, lambda g, a: g * a), "`x1 * x2`")
divide = binary(
    "divide", as_floating, (lambda g, b: g / b, lambda g, b, out: -(g / b) * out), "`x1 / x2`; integers give float32."
)
floor_divide = binary("floor_divide", as_numeric, ZERO, "`x1 // x2`")
remainder = binary(
    "remainder", as_numeric, (lambda g: g, lambda g, a, b: -g * (a // b)), "`x1 % x2`, which has the sign of `x2`."
)
# A tie sends the gradient to the first operand.
maximum = binary(
    "maximum",
    as_promoted,
    (lambda g, a, b: WHERE(a < b, 0, g), lambda g, a, b: WHERE(a < b, g, 0)),
    "The larger of each pair; NaN if either is.",
)
minimum = binary(
    "minimum",
    as_promoted,
    (lambda g, a, b: WHERE(a > b, 0, g), lambda g, a, b: WHERE(a > b, g, 0)),
    "The smaller of each pair; NaN if either is.",
)

POWER: Elementwise = Elementwise(
    "power",
    "power",
    as_numeric,
    "a b",
    (
        # The selections keep 0 ** 0 and 0 ** b from turning a zero gradient into NaN.
        lambda g, a, b: g * (b * POWER(a, WHERE(b == 0, 1, b.astype(g.dtype) - 1))),
        lambda g, a, out: g * out * log(WHERE(a == 0, 1, a).astype(floating(g.dtype))),
    ),
)


def raise_to(base: Any, exponent: Any) -> ndarray:
    base = widened_if_mixed(base)
    if isinstance(exponent, int | float | numpy.integer):
        if isinstance(base, ndarray) and is_inexact(base.dtype) and exponent in (2, 0.5):
            return square(base) if exponent == 2 else sqrt(base)
        if not isinstance(exponent, float) and exponent < 0 and not is_inexact(dtype := as_array(base).dtype):
            raise ValueError(f"power: {dtype} cannot be raised to the negative integer {exponent}; cast to a float")
    elif isinstance(exponent, ndarray | numpy.ndarray | list | tuple):
        base, exponent = as_operands("power", (base, exponent))
        if exponent.dtype.kind == "i" and not is_inexact(dtype := promote(map(kind_of, (base, exponent)))):
            message = f"power: {dtype} cannot be raised to the negative integer {{}}; cast to a float"
            exponent = checked(exponent, exponent < 0, message)
    return POWER(base, exponent)


@operation
def power(x1: ArrayLike, x2: ArrayLike, out: ndarray | None = None) -> ndarray:
    """`x1 ** x2`"""
    return compute_into(out, raise_to, widened_if_mixed(x1), x2)


negative = unary("negative", as_promoted, lambda g: -g, "`-x`")
absolute: UnaryFunction = unary(
    "absolute",
    lambda kinds, attrs: ([promote(kinds)], real_dtype(promote(kinds))),
    lambda g, x: g * conjugated(sign(x)),
    "The magnitude of each element.",
)
SIGN = Elementwise("sign", "sign", as_promoted, "x", (ZERO,))
# Only a change of angle moves a complex sign.
COMPLEX_SIGN = Elementwise(
    "complex_sign", "sign", as_promoted, "x", (lambda g, x, out: FROM_PARTS(0, IMAG(g * out)) / WHERE(x == 0, 1, x),)
)


@operation
def sign(x: ArrayLike, out: ndarray | None = None) -> ndarray:
    """-1, 0 or 1 for each element, and NaN for NaN; `x / abs(x)` for a complex one."""
    x = as_array(x)
    return compute_into(out, COMPLEX_SIGN if x.dtype.kind == "c" else SIGN, x)


square = delicate("square", as_numeric, lambda g, x: g * (x + x), "`x * x`")
sqrt = unary("sqrt", as_floating, lambda g, out: g / (out + out), "The square root of each element.")
exp = delicate("exp", as_floating, lambda g, out: g * out, "e to the power of each element.")
expm1 = delicate("expm1", as_floating, lambda g, x: g * exp(x), "`exp(x) - 1`, accurate near zero.")
log: UnaryFunction = delicate("log", as_floating, lambda g, x: g / x, "The natural logarithm of each element.")
log1p = unary(
    "log1p", as_floating, lambda g, x: g / (x.astype(g.dtype, copy=False) + 1), "`log(1 + x)`, accurate near zero."
)
sin = unary("sin", as_floating, lambda g, x: g * cos(x), "The sine of each element, in radians.")
cos: UnaryFunction = unary("cos", as_floating, lambda g, x: -g * sin(x), "The cosine of each element, in radians.")
tanh = unary("tanh", as_floating, lambda g, out: g * (1 - square(out)), "The hyperbolic tangent of each element.")
floor = unary("floor", as_promoted, ZERO, "The largest whole number that is not above each element.")
ceil = unary("ceil", as_promoted, ZERO, "The smallest whole number that is not below each element.")
rint = unary("rint", as_floating, ZERO, "The nearest whole number to each element; halves go to the even one.")
erf = unary(
    "erf",
    as_floating,
    lambda g, x: g * (2 / math.sqrt(math.pi) * exp(-square(x.astype(g.dtype, copy=False)))),
    "The error function of each element.",
)


@operation
def positive(x: ArrayLike, out: ndarray | None = None) -> ndarray:
    """`+x`: a copy."""
    return compute_into(out, COPY, x)


@operation
def reciprocal(x: ArrayLike, out: ndarray | None = None) -> ndarray:
    """`1 / x`; integers give float32."""
    return divide(1, x, out)


equal = binary("equal", as_compared, ZERO, "`x1 == x2`")
not_equal = binary("not_equal", as_compared, ZERO, "`x1 != x2`")
less = binary("less", as_compared, ZERO, "`x1 < x2`")
less_equal = binary("less_equal", as_compared, ZERO, "`x1 <= x2`")
greater = binary("greater", as_compared, ZERO, "`x1 > x2`")
greater_equal = binary("greater_equal", as_compared, ZERO, "`x1 >= x2`")

bitwise_and = binary("bitwise_and", as_promoted, ZERO, "`x1 & x2` for integers and bools.")
bitwise_or = binary("bitwise_or", as_promoted, ZERO, "`x1 | x2` for integers and bools.")
left_shift = binary("left_shift", as_numeric, ZERO, "`x1 << x2` for integers.")
right_shift = binary("right_shift", as_numeric, ZERO, "`x1 >> x2` for integers.")
bitwise_xor = binary("bitwise_xor", as_promoted, ZERO, "`x1 ^ x2` for integers and bools.")
invert = unary("invert", as_promoted, ZERO, "`~x` for integers and bools.")
logical_and = binary("logical_and", as_logical, ZERO, "Whether both elements are non-zero.", loop="bitwise_and")
logical_or = binary("logical_or", as_logical, ZERO, "Whether either element is non-zero.", loop="bitwise_or")
logical_xor = binary("logical_xor", as_logical, ZERO, "Whether just one element is non-zero.", loop="bitwise_xor")
logical_not = unary("logical_not", as_logical, ZERO, "Whether each element is zero.", loop="invert")


ISINF = Elementwise("isinf", "isinf", as_tested, "x", (ZERO,))
ISFINITE = Elementwise("isfinite", "isfinite", as_tested, "x", (ZERO,))


@operation
def isnan(x: ArrayLike, out: ndarray | None = None) -> ndarray:
    """Whether each element is NaN."""
    x = as_array(x)
    return not_equal(x, x, out)


def _test_unrounded(op: Elementwise, x: ArrayLike, out: ndarray | None = None) -> ndarray:
    return compute_into(out, op, as_unrounded_array(x))


isinf = variant(_test_unrounded, ISINF, "Whether each element is infinite.")
isfinite = variant(_test_unrounded, ISFINITE, "Whether each element is neither infinite nor NaN.")


WHERE: Elementwise = Elementwise(
    "where",
    "where",
    lambda kinds, attrs: ([BOOL, promote(kinds[1:]), promote(kinds[1:])], promote(kinds[1:])),
    "condition x y",
    (ZERO, lambda g, condition: WHERE(condition, g, False), lambda g, condition: WHERE(condition, False, g)),
)


@operation
def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike) -> ndarray:
    """Elements of `x` where `condition` is non-zero, and of `y` elsewhere."""
    return WHERE(condition, x, y)


@operation
def clip(
    a: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    out: ndarray | None = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
) -> ndarray:
    """The values limited to a range; a bound of None is open. The bounds are also spelled `min` and `max`."""
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise TypeError("clip: a bound is given twice; use a_min and a_max, or min and max")

    def limit(x: ndarray) -> ndarray:
        low = min if a_min is None else a_min
        high = max if a_max is None else a_max
        if x.dtype.kind in "iu":  # a bound beyond the dtype's range limits nothing
            low = None if isinstance(low, int | numpy.integer) and low < numpy.iinfo(x.dtype).min else low
            high = None if isinstance(high, int | numpy.integer) and high > numpy.iinfo(x.dtype).max else high
        if low is not None and high is not None and x.dtype.kind in "iu":
            operands = as_operands("clip", (x, low, high))
            dtype = promote(map(kind_of, operands))
            if is_inexact(dtype) and not holds_all(dtype, x.dtype):  # only what passes both bounds has to fit
                return selected("clip", lambda x, low, high: minimum(maximum(x, low), high), operands, dtype, x.device)
        if low is None and high is None:
            return COPY(x)
        above = x if low is None else maximum(x, low)
        return above if high is None else minimum(above, high)

    return compute_into(out, limit, as_array(a))


# `a` where `b` is above zero and 0 elsewhere: ReLU's gradient in one instruction.
WHERE_POSITIVE: Elementwise = Elementwise(
    "where_positive", "where_positive", as_numeric, "a b", (lambda g, b: WHERE_POSITIVE(g, b), ZERO)
)

relu = unary("relu", as_numeric, lambda g, out: WHERE_POSITIVE(g, out), "`max(x, 0)`")
sigmoid = unary("sigmoid", as_floating, lambda g, out: g * (out * (1 - out)), "`1 / (1 + exp(-x))`, without overflow.")
softplus = unary("softplus", as_floating, lambda g, x: g * sigmoid(x), "`log(1 + exp(x))`, without overflow.")


@operation
def conjugate(x: ArrayLike, out: ndarray | None = None) -> ndarray:
    """The complex conjugate of each element."""
    return compute_into(out, CONJUGATE if as_array(x).dtype.kind == "c" else COPY, x)
