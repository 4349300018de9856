"""Calculus on sampled values: differences, derivatives, integrals and interpolation."""

import math

import numpy

from glueball.backends.dtypes import BOOL, FLOAT64, dtype_kind, floating, is_float, is_inexact, promote
from glueball.backends.shapes import Ints, Spec, broadcast_shapes, distinct_axes, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays, holds_arrays
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.value_checks import checked
from glueball.nd.core.views import along, broadcast_to, ravel
from glueball.nd.ops.indexing.getitem import add_at
from glueball.nd.ops.manipulation.joining import concatenate
from glueball.nd.ops.primitives.arguments import as_int, for_arithmetic
from glueball.nd.ops.primitives.elementwise import absolute, clip, minimum, where
from glueball.nd.ops.primitives.filling import zeros
from glueball.nd.ops.reductions.cumulative import cumsum
from glueball.nd.ops.sorting import argsort, as_comparable, searchsorted
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _part(x: ndarray, axis: int, start: int | None, stop: int | None) -> ndarray:
    return x[along(axis, slice(start, stop))]


def _steps(x: ndarray, axis: int) -> ndarray:
    later, earlier = _part(x, axis, 1, None), _part(x, axis, None, -1)
    return later != earlier if x.dtype == BOOL else later - earlier


@operation
def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike | None = None, append: ArrayLike | None = None
) -> ndarray:
    """The differences between neighbours along an axis, taken `n` times, after adding values at either end."""
    a, n = as_array(a), as_int("diff", "n", n, 0)
    if n == 0:
        return a.copy()
    axis = one_axis("diff", axis, a.ndim)
    if prepend is not None or append is not None:
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = as_arrays(*(part for part in (prepend, a, append) if part is not None))
        a = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(min(n, a.shape[axis] + 1)):
        a = _steps(a, axis)
    return a


@operation
def ediff1d(ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None) -> ndarray:
    """The differences between neighbours in the flattened array, between `to_begin` and `to_end`."""
    flat = ravel(ary)
    steps = flat[1:] - flat[:-1]
    parts = as_arrays(*(part for part in (to_begin, steps, to_end) if part is not None))
    for part in parts:
        if (
            part.size
            and is_inexact(part.dtype)
            and dtype_kind(promote([part.dtype, steps.dtype])) != dtype_kind(steps.dtype)
        ):
            raise TypeError(f"ediff1d: values of {part.dtype} do not fit an array of {steps.dtype}; cast with astype")
    return concatenate([part.astype(steps.dtype, copy=False) for part in parts], None) if len(parts) > 1 else steps


def _derivatives(f: ndarray, spacing: ndarray, axis: int, edge_order: int) -> ndarray:
    size = f.shape[axis]
    if size <= edge_order:
        raise ValueError(f"gradient: edge_order={edge_order} needs more elements along axis {axis} than {size}")
    if spacing.shape not in ((), (size,)):
        raise ValueError(f"gradient: axis {axis} needs a spacing or {size} coordinates, not shape {spacing.shape}")
    widths = _steps(for_arithmetic(spacing), 0) if spacing.ndim else broadcast_to(spacing, size - 1)
    widths = widths.reshape(size - 1, *[1] * (f.ndim - axis - 1)).astype(f.dtype)

    def chord(start: int) -> ndarray:
        return _steps(_part(f, axis, start, start + 2), axis) / widths[start : start + 1]

    central = (_part(f, axis, 2, None) - _part(f, axis, None, -2)) / (widths[1:] + widths[:-1])
    if spacing.ndim:  # the derivative of the parabola through three points
        chords = _steps(f, axis) / widths
        left, right = _part(chords, axis, None, -1), _part(chords, axis, 1, None)
        uneven = (left * widths[1:] + right * widths[:-1]) / (widths[1:] + widths[:-1])
        central = where((widths == widths[:1]).all(), central + _finite_or_zero(uneven - central), uneven)
    first, last = chord(0), chord(size - 2)
    if edge_order == 2:
        first = first - (chord(1) - first) * (widths[:1] / (widths[:1] + widths[1:2]))
        last = last + (last - chord(size - 3)) * (widths[-1:] / (widths[-1:] + widths[-2:-1]))
    return concatenate([first, central, last], axis)


def _finite_or_zero(x: ndarray) -> ndarray:
    """Evenly spaced, a derivative does not depend on the middle value, even if that is NaN."""
    return where(absolute(x) < math.inf, x, 0)


@operation
def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Ints | None = None, edge_order: int = 1
) -> ndarray | tuple[ndarray, ...]:
    """The derivative of sampled values by central differences: an array for one axis, or else a tuple.

    After `f` may come one spacing for all axes, or for each axis a spacing or a vector of coordinates.
    """
    f = as_array(f)
    axes = tuple(range(f.ndim)) if axis is None else distinct_axes("gradient", axis, f.ndim)
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, not {edge_order!r}")
    spacings = [as_array(spacing, FLOAT64, f.device) for spacing in varargs or (1,)]
    if len(spacings) == 1 and spacings[0].ndim == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: {len(axes)} axes need one number or {len(axes)} spacings, not {len(spacings)}")
    values = for_arithmetic(f)
    derivatives = tuple(
        _derivatives(values, spacing, each, edge_order).astype(floating(f.dtype), copy=False)
        for spacing, each in zip(spacings, axes, strict=True)
    )
    return derivatives[0] if len(derivatives) == 1 else derivatives


@operation
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> ndarray:
    """The integral along an axis by the trapezoidal rule, over the coordinates `x` or else in steps of `dx`."""
    y, given = as_arrays(y, dx if x is None else x)
    from_end = one_axis("trapezoid", axis, y.ndim) - y.ndim
    is_weak = x is None and isinstance(dx, int | float)
    dtype = floating(y.dtype if is_weak else promote([y.dtype, given.dtype]))
    widths, y = for_arithmetic(given), for_arithmetic(y)
    if x is not None and widths.ndim == 1:
        widths = _steps(widths, 0)[(..., *[None] * (-from_end - 1))]
    elif x is not None:
        widths = _steps(widths, one_axis("trapezoid", axis, widths.ndim))
    sums = _part(y, y.ndim + from_end, 1, None) + _part(y, y.ndim + from_end, None, -1)
    broadcast_shapes("trapezoid", sums.shape, widths.shape)
    return (sums * (widths / 2)).sum(from_end).astype(dtype, copy=False)


@operation
def unwrap(p: ArrayLike, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi) -> ndarray:
    """Adds multiples of `period`, so that no step is larger than half of it or than `discont`."""
    p = as_array(p)
    axis = one_axis("unwrap", axis, p.ndim)
    if p.dtype.kind == "c":
        raise TypeError(f"unwrap: needs real numbers, not {p.dtype}")
    is_whole = not is_float(p.dtype) and isinstance(period, int | numpy.integer)
    values = p.astype("int64") if is_whole else for_arithmetic(p)
    half = period // 2 if is_whole else period / 2
    steps = _steps(values.detach(), axis)
    wrapped = (steps + half) % period - half
    if not (is_whole and period % 2):
        wrapped = where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = where(absolute(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    result = concatenate([_part(values, axis, None, 1), _part(values, axis, 1, None) + cumsum(jumps, axis)], axis)
    return result.astype(p.dtype if is_whole else floating(p.dtype), copy=False)


def _interp_gradient(g: ndarray, x: ndarray, xp: ndarray, fp: ndarray) -> list[ndarray]:
    """At a knot, that of the piece to its right."""
    below = clip(searchsorted(xp, x, "right") - 1, 0, max(xp.size - 2, 0))
    above = minimum(below + 1, xp.size - 1)
    x, xp, fp, g = (each.astype(promote([each.dtype, FLOAT64]), copy=False) for each in (x, xp, fp, g))
    start, end = xp[below], xp[above]
    is_flat = (x < start) | (x > end) | (start == end)
    width = where(is_flat, 1, end - start)
    share = where(is_flat, x >= end, where(is_flat, 0, x - start) / width)

    def to_knots(value: ndarray) -> ndarray:
        total = zeros(xp.shape, value.dtype, device=value.device)
        add_at(total, below, value * (1 - share))
        add_at(total, above, value * share)
        return total

    along_x = g * where(is_flat, 0, fp[above] - fp[below]) / width
    return [along_x, -to_knots(along_x), to_knots(g)]


_INTERP = HostOperator(
    "interp",
    lambda attrs, x, xp, fp: numpy.interp(x, xp, fp),
    inputs="x xp fp",
    infer=lambda attrs, x, xp, fp: Spec(x.shape, floating(promote([x.dtype, xp.dtype, fp.dtype]))),
    gradient=_interp_gradient,
)


@operation
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: float | None = None,
) -> ndarray:
    """The piecewise linear function through the points (`xp`, `fp`) at `x`. `xp` must rise, unless there is a `period`.

    Beyond the ends it is `left` and `right`, by default the nearest of `fp`.
    """
    typed = [as_array(each).dtype for each in (x, xp, fp) if hasattr(each, "dtype") or holds_arrays(each)]
    x, xp, fp = as_comparable(x, xp, fp)
    dtype = promote([*typed, complex if fp.dtype.kind == "c" else float])
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(
            f"interp: xp and fp must be equally long vectors, not empty, but are {xp.shape} and {fp.shape}"
        )
    if "c" in (dtype_kind(x.dtype), dtype_kind(xp.dtype)):
        raise TypeError(f"interp: x and xp must be real, not {x.dtype} and {xp.dtype}")
    if period is not None:
        if period == 0 or left is not None or right is not None:
            raise ValueError(f"interp: a period cannot be zero or go with left or right; it is {period}")
        x, xp = (each.astype(FLOAT64) % abs(period) for each in (x, xp))
        order = argsort(xp)
        xp, fp = xp[order], fp[order]
        xp, fp = concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)]), concatenate([fp[-1:], fp, fp[:1]])
    else:
        falls = xp < concatenate([xp[:1], xp[:-1]])
        xp = checked(xp, falls, "interp: xp must rise, but it falls to {}; sort xp and fp by argsort(xp)")
    result = _INTERP(x, xp, fp)
    if left is not None:
        result = where(x < xp[0], as_array(left, dtype, x.device), result)
    if right is not None:
        result = where(x > xp[-1], as_array(right, dtype, x.device), result)
    return result.astype(dtype, copy=False)
