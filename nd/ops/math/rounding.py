"""Rounding toward zero and to decimals, and what rounding leaves over."""

import math
from typing import TypeAlias

import numpy

from glueball.backends.dtypes import INT64, UINT64, computing, finfo, floating, is_float, is_inexact
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.conversion import FROM_PARTS
from glueball.nd.core.operator import Elementwise
from glueball.nd.core.value_checks import exact_in
from glueball.nd.core.writes import compute_into, into
from glueball.nd.ops.math.complex_numbers import imag, real
from glueball.nd.ops.primitives.arguments import as_int
from glueball.nd.ops.primitives.elementwise import (
    WHERE,
    ZERO,
    as_numeric,
    as_promoted,
    binary,
    floor,
    floor_divide,
    isfinite,
    isinf,
    remainder,
    require_real,
    rint,
    sign,
    widened,
)
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

OutPair: TypeAlias = tuple[ndarray | None, ndarray | None]

TRUNC = Elementwise("trunc", "trunc", as_promoted, "x", (ZERO,))

fmod = binary(
    "fmod",
    as_numeric,
    (lambda g: g, lambda g, a, b, out: -g * rint((widened(a, g) - out) / b)),
    "The remainder of `x1 / x2` that has the sign of `x1`.",
)


@operation
def trunc(x: ArrayLike, out: ndarray | None = None) -> ndarray:
    """Each element rounded toward zero."""
    x = as_array(x)
    return compute_into(out, TRUNC, x) if is_inexact(x.dtype) else floor(x, out)


def _round_integers(x: ndarray, decimals: int) -> ndarray:
    if decimals >= 0:
        return floor(x)
    wide = x if x.dtype == UINT64 else x.astype(INT64, copy=False)
    unit = int(10 ** min(-decimals, 20))
    if unit > numpy.iinfo(wide.dtype).max:
        return (floor(wide) * 0).astype(x.dtype, copy=False)
    units, rest = wide // unit, wide % unit
    goes_up = rest + (units & 1) > unit // 2
    return ((units + goes_up) * unit).astype(x.dtype, copy=False)


def _round_floats(x: ndarray, decimals: int) -> ndarray:
    if decimals == 0:
        return rint(x)
    wide = x.astype(computing(x.dtype), copy=False)
    fits = abs(decimals) <= math.log10(finfo(wide.dtype).max)
    factor = 10.0 ** abs(decimals) if fits else math.inf
    whole = rint(wide * factor if decimals > 0 else wide / factor)
    rounded = whole
    if fits:
        rounded = whole / factor if decimals > 0 else whole * factor
    # A number that overflows when it is scaled has no such decimals to lose.
    return WHERE(isfinite(whole), rounded, wide.detach()).astype(x.dtype, copy=False)


@operation
def round(
    a: ArrayLike | None = None, decimals: int = 0, out: ndarray | None = None, *, x: ArrayLike | None = None
) -> ndarray:
    """Each element of `a` (also spelled `x`) rounded to `decimals` places; halves go to the even digit."""
    if (a is None) == (x is None):
        raise TypeError("round: takes one array, as `a` or as `x`")
    decimals = as_int("round", "decimals", decimals)
    a = as_array(x if a is None else a)
    if a.dtype.kind == "c":
        return into(out, FROM_PARTS(_round_floats(real(a), decimals), _round_floats(imag(a), decimals)))
    return into(out, _round_floats(a, decimals) if is_float(a.dtype) else _round_integers(a, decimals))


def into_pair(
    name: str, positional: OutPair, out: OutPair | None, first: ndarray, second: ndarray
) -> tuple[ndarray, ndarray]:
    """Finish a function with two results, whose targets come either one by one or as `out=`."""
    if out is None:
        out = positional
    elif not isinstance(out, tuple) or len(out) != 2 or any(target is not None for target in positional):
        raise TypeError(f"{name}: give the two arrays to write into either by position or as a tuple in out=")
    return into(out[0], first, broadcasts=True), into(out[1], second, broadcasts=True)


@operation
def divmod(
    x1: ArrayLike,
    x2: ArrayLike,
    out1: ndarray | None = None,
    out2: ndarray | None = None,
    *,
    out: OutPair | None = None,
) -> tuple[ndarray, ndarray]:
    """`(x1 // x2, x1 % x2)`"""
    return into_pair("divmod", (out1, out2), out, floor_divide(x1, x2), remainder(x1, x2))


@operation
def modf(
    x: ArrayLike, out1: ndarray | None = None, out2: ndarray | None = None, *, out: OutPair | None = None
) -> tuple[ndarray, ndarray]:
    """The fractional and the whole part of each element, both with its sign."""
    x = require_real("modf", as_array(x))
    x = exact_in("modf", x, floating(x.dtype)).astype(floating(x.dtype), copy=False)
    return into_pair("modf", (out1, out2), out, fmod(WHERE(isinf(x), sign(x), x), 1), trunc(x))
