"""Extrema that skip NaN, the step function, common divisors, `nan_to_num` and the convolution of vectors."""

import numpy

from glueball.backends.dtypes import finfo, is_inexact, promote
from glueball.backends.shapes import Spec
from glueball.nd.core.asarray import ArrayLike, as_array, asarray
from glueball.nd.core.conversion import COPY, FROM_PARTS, conjugated
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Operator
from glueball.nd.core.writes import into
from glueball.nd.ops.math.complex_numbers import imag, real
from glueball.nd.ops.primitives.arguments import as_factors
from glueball.nd.ops.primitives.elementwise import (
    WHERE,
    ZERO,
    as_floating,
    as_promoted,
    binary,
    isnan,
)
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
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


gcd = binary("gcd", as_promoted, ZERO, "The greatest common divisor of each pair of integers.")

lcm = binary("lcm", as_promoted, ZERO, "The least common multiple of each pair of integers.")


@operation
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> ndarray:
    """The values with NaN and the infinities replaced, these by default with the dtype's extremes.

    With `copy=False` the array is changed in place.
    """

    def finite(part: ndarray) -> ndarray:
        info, result = finfo(part.dtype), part
        for is_chosen, value in (
            (isnan(part), nan),
            (part == numpy.inf, info.max if posinf is None else posinf),
            (part == -numpy.inf, info.min if neginf is None else neginf),
        ):
            result = WHERE(is_chosen, asarray(value, part.dtype, part.device), result)
        if result.shape != part.shape:
            raise ValueError(f"nan_to_num: the replacements must broadcast to the array's shape {part.shape}")
        return result

    x = as_array(x)
    if not is_inexact(x.dtype):
        return COPY(x) if copy else x
    result = FROM_PARTS(finite(real(x)), finite(imag(x))) if x.dtype.kind == "c" else finite(x)
    return into(None if copy else x, result, "nan_to_num")


def _infer_convolution(mode: str, a: ndarray, v: ndarray) -> Spec:
    return Spec((a.size + v.size - 1 if mode == "full" else a.size - v.size + 1,), promote([a.dtype, v.dtype]))


def _kernel_gradient(g: ndarray, a: ndarray, call: Call) -> ndarray:
    return CONVOLVE(g, a[::-1], attrs="valid") if call.attrs == "full" else CONVOLVE(a[::-1], g, attrs="valid")


# In the mode 'valid', `a` must be the longer one.
CONVOLVE: Operator = HostOperator(
    "convolve",
    lambda mode, a, v: numpy.convolve(a, v, mode),
    inputs="a v",
    infer=_infer_convolution,
    gradient=(
        lambda g, v, call: CONVOLVE(g, v[::-1], attrs="valid" if call.attrs == "full" else "full"),
        _kernel_gradient,
    ),
)


def _sequences(name: str, a: ArrayLike, v: ArrayLike, mode: str) -> list[ndarray]:
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"{name}: mode must be 'full', 'same' or 'valid', not {mode!r}")
    a, v = as_factors(name, a, v)
    if a.ndim > 1 or v.ndim > 1 or a.size == 0 or v.size == 0:
        raise ValueError(f"{name}: needs two vectors that are not empty, but the shapes are {a.shape} and {v.shape}")
    return [x.reshape(x.size).astype(promote([a.dtype, v.dtype]), copy=False) for x in (a, v)]


def _slide(a: ndarray, v: ndarray, mode: str, starts_late: bool = False) -> ndarray:
    """`starts_late` says which end loses more in the mode 'same', if the shorter vector's size is even."""
    if a.size < v.size:
        a, v = v, a
    if mode != "same":
        return CONVOLVE(a, v, attrs=mode)
    start = (v.size if starts_late else v.size - 1) // 2
    return CONVOLVE(a, v, attrs="full")[start : start + a.size]


@operation
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> ndarray:
    """The convolution of two vectors: at every overlap ('full'), the middle ones ('same') or whole ones ('valid')."""
    a, v = _sequences("convolve", a, v, mode)
    return _slide(a, v, mode)


@operation
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> ndarray:
    """The sums of `a[n + k] * conj(v[n])` over n, for the shifts k that `mode` selects as in `convolve`."""
    a, v = _sequences("correlate", a, v, mode)
    return _slide(a, conjugated(v)[::-1], mode, starts_late=a.size < v.size)
