"""Testing for infinities and complex numbers, and comparing with a tolerance or as a whole."""

import math
from typing import Any

import numpy

from glueball.backends.dtypes import FLOAT64, is_inexact, promote
from glueball.backends.shapes import broadcast_shapes
from glueball.nd.core.asarray import ArrayLike, as_array, holds_arrays
from glueball.nd.ops.math.complex_numbers import imag
from glueball.nd.ops.primitives.arguments import device_among
from glueball.nd.ops.primitives.elementwise import (
    add,
    as_unrounded_array,
    equal,
    isfinite,
    isnan,
    multiply,
    require_real,
)
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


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


@operation
def isreal(x: ArrayLike) -> ndarray:
    """Whether each element's imaginary part is zero."""
    return equal(imag(as_unrounded_array(x)), 0)


@operation
def iscomplex(x: ArrayLike) -> ndarray:
    """Whether each element has an imaginary part other than zero."""
    return ~isreal(x)


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex, whatever the values."""
    return (as_array(x) if holds_arrays(x) else numpy.asarray(x)).dtype.kind == "c"


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex, whatever the values."""
    return not iscomplexobj(x)
