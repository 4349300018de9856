"""Comparing with a tolerance, as a whole, or past NaN."""

import math
from typing import Any

import numpy

from glueball.backends.dtypes import FLOAT64, is_inexact, promote
from glueball.backends.shapes import broadcast_shapes
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.ops.primitives.arguments import device_among
from glueball.nd.ops.primitives.elementwise import (
    WHERE,
    ZERO,
    add,
    as_floating,
    as_promoted,
    as_unrounded_array,
    binary,
    equal,
    isfinite,
    isnan,
    multiply,
    require_real,
)
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

# A tie sends the gradient to the first operand.
fmax = binary(
    "fmax",
    as_promoted,
    (lambda g, a, b: WHERE((a < b) | isnan(a), 0, g), lambda g, a, b: WHERE((a < b) | isnan(a), g, 0)),
    "The larger of each pair; NaN only if both are.",
)
fmin = binary(
    "fmin",
    as_promoted,
    (lambda g, a, b: WHERE((a > b) | isnan(a), 0, g), lambda g, a, b: WHERE((a > b) | isnan(a), g, 0)),
    "The smaller of each pair; NaN only if both are.",
)
heaviside = binary(
    "heaviside",
    as_floating,
    (ZERO, lambda g, a: WHERE(a == 0, g, 0)),
    "0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero.",
)


@operation
def isposinf(x: ArrayLike, out: ndarray | None = None) -> ndarray:
    """Whether each real element is positive infinity."""
    return equal(require_real("isposinf", as_unrounded_array(x)), math.inf, out)


@operation
def isneginf(x: ArrayLike, out: ndarray | None = None) -> ndarray:
    """Whether each real element is negative infinity."""
    return equal(require_real("isneginf", as_unrounded_array(x)), -math.inf, out)


def _compared(name: str, a: Any, b: Any) -> list[ndarray]:
    """The operands as arrays. Python floats take the precision of a float array beside them, or else keep their own."""
    arrays = [x for x in (a, b) if isinstance(x, ndarray)]

    def converted(value: Any) -> ndarray:
        array = as_unrounded_array(value, device_among(arrays))
        if hasattr(value, "shape") and not isinstance(value, numpy.generic):
            return array
        if is_inexact(array.dtype) and arrays and is_inexact(arrays[0].dtype):
            return array.astype(promote([arrays[0].dtype, complex if array.dtype.kind == "c" else float]))
        return array

    try:
        return [converted(a), converted(b)]
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None


@operation
def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> ndarray:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    # In their own dtype integers could wrap around, and float32 would round them.
    x, y = (each if is_inexact(each.dtype) else each.astype(FLOAT64) for each in _compared("isclose", a, b))
    broadcast_shapes("isclose", x.shape, y.shape)
    close = ((abs(x - y) <= add(atol, multiply(rtol, abs(y)))) & isfinite(y)) | (x == y)
    return close | (isnan(x) & isnan(y)) if equal_nan else close


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere, as a Python bool."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Whether the shapes and all elements are equal, as a Python bool."""
    try:
        x, y = _compared("array_equal", a1, a2)
    except (TypeError, ValueError):  # what cannot be an array equals none
        return False
    if x.shape != y.shape:
        return False
    return bool((equal(x, y) | (isnan(x) & isnan(y)) if equal_nan else equal(x, y)).all())


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    """Whether the shapes broadcast and all elements are then equal, as a Python bool."""
    try:
        x, y = _compared("array_equiv", a1, a2)
        broadcast_shapes("array_equiv", x.shape, y.shape)
    except (TypeError, ValueError):
        return False
    return bool(equal(x, y).all())
