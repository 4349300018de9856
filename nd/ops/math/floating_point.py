"""Functions of how floats are stored: their sign, exponent and neighbours."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from glueball.backends.dtypes import (
    FLOAT32,
    INT32,
    INT64,
    UINT64,
    DType,
    DTypeOrWeak,
    floating,
    is_bfloat16,
    is_inexact,
    kind_of,
    promote,
)
from glueball.backends.instructions import Register
from glueball.backends.lowering import expressions
from glueball.backends.lowering.expressions import Expression, apply
from glueball.backends.lowering.pointwise import PointwiseWriter
from glueball.backends.shapes import Spec
from glueball.nd.core.asarray import ArrayLike, as_array, as_operands
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Elementwise, Gradient
from glueball.nd.core.writes import compute_into
from glueball.nd.ops.math.exponents import LOG_2, exp2
from glueball.nd.ops.math.rounding import OutPair, into_pair, trunc
from glueball.nd.ops.primitives.arguments import device_among
from glueball.nd.ops.primitives.elementwise import (
    ZERO,
    as_floating,
    as_tested,
    binary,
    binary_function,
    clip,
    require_real,
    sign,
    unary,
    unary_function,
    widened,
)
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

# Scaling by this power of two takes any float64 to zero or infinity.
_LARGEST_SHIFT = 4096
_FLOAT32_STEPS = 2.0**16  # from one bfloat16 to the next
_LARGEST_BFLOAT16_OVER_FLOAT32 = 1 - 2.0**-8

fabs = unary(
    "fabs",
    as_floating,
    lambda g, x: g * sign(widened(x, g)),
    "The magnitude of each real element, as a float.",
    loop="absolute",
)
signbit = unary("signbit", as_tested, ZERO, "Whether each element has a minus sign, as -0.0 does.")
copysign = binary(
    "copysign",
    as_floating,
    (lambda g, a, out: g * (sign(widened(a, g)) * sign(out)), ZERO),
    "The magnitude of `x1` with the sign of `x2`.",
)


class _ByLastPlace(Elementwise):
    """No loop knows the neighbours of a bfloat16, so `in_float32` finds them from those of the same float32."""

    def __init__(self, name: str, inputs: str, gradient: Gradient, in_float32: Callable[..., Expression]) -> None:
        super().__init__(name, name, as_floating, inputs, gradient)
        self._in_float32 = in_float32

    def emit(self, writer: PointwiseWriter, attrs: Any, operands: Sequence[Register]) -> Register:
        dtype = self.dtypes([operand.dtype for operand in operands], attrs)[1]
        if not is_bfloat16(dtype):
            return super().emit(writer, attrs, operands)
        known = {Expression(writer.builder, writer.shape, dtype): writer.cast(x, dtype) for x in operands}
        result = self._in_float32(*(x.astype(FLOAT32) for x in known))
        return expressions.emit(writer, [result.astype(dtype)], known)[0]


def _next_bfloat16(a: Expression, b: Expression) -> Expression:
    near = apply("nextafter", a, b)
    stepped = apply("copysign", a + (near - a) * _FLOAT32_STEPS, near)
    return apply("where", apply("isinf", a), near * _LARGEST_BFLOAT16_OVER_FLOAT32, stepped)


def _bfloat16_spacing(a: Expression) -> Expression:
    return (a + apply("spacing", a) * _FLOAT32_STEPS) - a  # which is infinite at the largest, as in other dtypes


nextafter = binary_function(
    _ByLastPlace("nextafter", "a b", (lambda g: g, ZERO), _next_bfloat16),
    "The float next to `x1` in the direction of `x2`.",
)
spacing = unary_function(
    _ByLastPlace("spacing", "x", (ZERO,), _bfloat16_spacing),
    "The step from each element to the next float away from zero.",
)


def _as_scaled(kinds: Sequence[DTypeOrWeak], attrs: None) -> tuple[list[DType], DType]:
    dtype = floating(promote(kinds[:1]))
    return [dtype, INT64], dtype


LDEXP: Elementwise = Elementwise(
    "ldexp", "ldexp", _as_scaled, "a b", (lambda g, b: LDEXP(g, b), lambda g, out: g * (out * LOG_2))
)


def _scale(x1: Any, x2: Any) -> ndarray:
    x1, x2 = as_operands("ldexp", (x1, x2))
    exponent_dtype = promote([kind_of(x2)])
    if not is_inexact(exponent_dtype):
        is_too_wide = isinstance(x2, ndarray) and x2.dtype == UINT64
        return LDEXP(x1, clip(x2, None, _LARGEST_SHIFT) if is_too_wide else x2)
    dtype = promote(map(kind_of, (x1, x2)))
    device = device_among((x1, x2))
    x1, x2 = (
        require_real("ldexp", x.astype(dtype, copy=False) if isinstance(x, ndarray) else as_array(x, dtype, device))
        for x in (x1, x2)
    )
    exponent = clip(x2, -_LARGEST_SHIFT, _LARGEST_SHIFT)
    whole = trunc(exponent)
    return LDEXP(x1, whole) * exp2(exponent - whole)


@operation
def ldexp(x1: ArrayLike, x2: ArrayLike, out: ndarray | None = None) -> ndarray:
    """`x1 * 2**x2`, which is exact for a whole `x2` and overflows only if the result does."""
    return compute_into(out, _scale, x1, x2)


FREXP = HostOperator(
    "frexp",
    lambda attrs, x: numpy.frexp(x.astype(floating(x.dtype), copy=False)),
    infer=lambda attrs, x: [Spec(x.shape, floating(x.dtype)), Spec(x.shape, INT32)],
    gradient=(lambda g, exponent: LDEXP(g, -exponent),),
    outputs="mantissa exponent",
)


@operation
def frexp(
    x: ArrayLike, out1: ndarray | None = None, out2: ndarray | None = None, *, out: OutPair | None = None
) -> tuple[ndarray, ndarray]:
    """A mantissa of magnitude in [0.5, 1) and an int32 exponent, such that `x == mantissa * 2**exponent`."""
    return into_pair("frexp", (out1, out2), out, *FREXP.all_outputs(require_real("frexp", as_array(x))))
