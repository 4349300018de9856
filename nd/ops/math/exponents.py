"""Powers, roots and logarithms beyond `power`, `sqrt`, `exp` and `log`."""

import math

from glueball.backends.dtypes import FLOAT64, promote
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.core.operator import Elementwise
from glueball.nd.core.writes import compute_into
from glueball.nd.ops.primitives.arguments import device_among
from glueball.nd.ops.primitives.elementwise import (
    POWER,
    WHERE,
    as_floating,
    as_unrounded_array,
    binary,
    isinf,
    sigmoid,
    square,
    unary,
    widened,
)
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

LOG_2 = math.log(2)

exp2 = unary("exp2", as_floating, lambda g, out: g * (widened(out, g) * LOG_2), "2 to the power of each element.")
log2 = unary("log2", as_floating, lambda g, x: g / widened(x, g) / LOG_2, "The base-2 logarithm of each element.")
log10 = unary(
    "log10", as_floating, lambda g, x: g / widened(x, g) / math.log(10), "The base-10 logarithm of each element."
)
cbrt = unary(
    "cbrt", as_floating, lambda g, out: g / (3 * square(widened(out, g))), "The real cube root of each element."
)


def _lead(x: ndarray, other: ndarray, g: ndarray) -> ndarray:
    """`x - other`, where equal infinities tie."""
    return WHERE(isinf(x) & (x == other), 0, widened(x, g) - other)


logaddexp = binary(
    "logaddexp",
    as_floating,
    (lambda g, a, b: g * sigmoid(_lead(a, b, g)), lambda g, a, b: g * sigmoid(_lead(b, a, g))),
    "`log(exp(x1) + exp(x2))`, without overflow.",
)
logaddexp2 = binary(
    "logaddexp2",
    as_floating,
    (lambda g, a, b: g * sigmoid(_lead(a, b, g) * LOG_2), lambda g, a, b: g * sigmoid(_lead(b, a, g) * LOG_2)),
    "`log2(2**x1 + 2**x2)`, without overflow.",
)

FLOAT_POWER = Elementwise(
    "float_power",
    "power",
    lambda kinds, attrs: ([promote([*kinds, FLOAT64])] * 2, promote([*kinds, FLOAT64])),
    "a b",
    POWER.gradient,
)


@operation
def float_power(x1: ArrayLike, x2: ArrayLike, out: ndarray | None = None) -> ndarray:
    """`x1 ** x2` in float64 or complex128, whatever the dtypes of the operands."""
    device = device_among((x1, x2))
    return compute_into(out, FLOAT_POWER, as_unrounded_array(x1, device), as_unrounded_array(x2, device))
