"""Evenly spaced values."""

from typing import Any

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.backends.device import Device, chosen_device
from glueball.backends.dtypes import COMPLEX128, FLOAT64, DType, as_dtype, floating, promote
from glueball.backends.shapes import one_axis
from glueball.nd.core.asarray import ArrayLike, as_array, asarray, holds_arrays
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.core.value_checks import checked
from glueball.nd.core.views import moveaxis
from glueball.nd.core.whole_numbers import is_safe, require_kept
from glueball.nd.ops.manipulation.axes import broadcast_arrays
from glueball.nd.ops.math.exponents import log10
from glueball.nd.ops.primitives.arguments import as_int, device_among
from glueball.nd.ops.primitives.elementwise import POWER, WHERE, as_unrounded_array, floor, sign
from glueball.nd.ops.primitives.filling import arange
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _widened(bounds: list[Any], dtype: DTypeLike | None, device: Device | None) -> tuple[tuple[ndarray, ...], DType]:
    """The bounds in double precision and in one shape, and the dtype of the result."""
    given = list(map(as_unrounded_array, bounds))
    device = chosen_device(device, device_among(bounds))
    is_complex = any(x.dtype.kind == "c" for x in given)
    typed = [as_array(x).dtype for x in bounds if holds_arrays(x) or isinstance(x, numpy.ndarray)]
    wanted = as_dtype(dtype, floating(promote([*typed, complex if is_complex else float])))
    wide = COMPLEX128 if is_complex or wanted.kind == "c" else FLOAT64
    return broadcast_arrays(*(asarray(x, wide, device) for x in bounds)), wanted


def _counting(num: int, like: ndarray) -> ndarray:
    """0 to num - 1, along an axis before those of `like`."""
    return arange(num, dtype=FLOAT64, device=like.device).reshape(num, *[1] * like.ndim)


def evenly_spaced(start: ndarray, stop: ndarray, num: int, endpoint: bool) -> tuple[ndarray, ndarray]:
    """The values along a new first axis, and the step between them."""
    # No branch on `num`, so that an ONNX model with `linspace(0, 1, len(x))` is right for a batch of one.
    counts, steps = _counting(num, start), as_array(num - bool(endpoint), FLOAT64, start.device)
    has_steps = steps > 0
    step = (stop - start) / WHERE(has_steps, steps, 1)
    values = WHERE(has_steps & (counts == steps), stop, counts * step + start)
    return values, WHERE(has_steps, step, numpy.nan)


def _finished(name: str, values: ndarray, axis: int, dtype: DType) -> ndarray:
    moved = moveaxis(values, 0, one_axis(name, axis, values.ndim))
    return moved.astype(dtype, copy=not moved._contiguous)


def _require_whole_numbers_kept(
    start: NDArray[Any], stop: NDArray[Any], num: int, endpoint: bool, dtype: DType
) -> None:
    if is_safe(start, dtype) and is_safe(stop, dtype):
        return
    for bound in (start, stop) if endpoint else (start,):
        require_kept("linspace", bound, dtype)
    with numpy.errstate(all="ignore"):
        values = numpy.linspace(start.astype(COMPLEX128), stop.astype(COMPLEX128), num, endpoint)
    require_kept("linspace", values, dtype)


@operation
@accepts_ctx
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    device: Device | None = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` also the step.

    Bounds that are arrays broadcast, and give the result their precision; it is float32 otherwise.
    """
    (first, last), wanted = _widened([start, stop], dtype, device)
    num = as_int("linspace", "num", num, 0)
    if dtype is None and not holds_arrays([start, stop]):
        _require_whole_numbers_kept(numpy.asarray(start), numpy.asarray(stop), num, endpoint, wanted)
    values, step = evenly_spaced(first, last, num, endpoint)
    result = _finished("linspace", floor(values) if wanted.kind in "iu" else values, axis, wanted)
    return (result, step.astype(floating(wanted))) if retstep else result


@operation
@accepts_ctx
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    device: Device | None = None,
) -> ndarray:
    """`base` to the power of each value of `linspace`."""
    (first, last, bases), wanted = _widened([start, stop, base], dtype, device)
    exponents, _ = evenly_spaced(first, last, as_int("logspace", "num", num, 0), endpoint)
    return _finished("logspace", POWER(bases, exponents), axis, wanted)


@operation
@accepts_ctx
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    device: Device | None = None,
) -> ndarray:
    """`num` values from `start` to `stop`, each a constant multiple of the one before."""
    bounds, wanted = _widened([start, stop], dtype, device)
    first, last = (checked(x, x == 0, "geomspace: a bound cannot be {}") for x in bounds)
    num, direction = as_int("geomspace", "num", num, 0), sign(first)
    exponents, _ = evenly_spaced(log10(first / direction), log10(last / direction), num, endpoint)
    values = POWER(10, exponents) * direction
    counts = _counting(num, first)  # the bounds themselves are exact
    values = WHERE(counts == 0, first, WHERE(counts == num - 1, last, values) if endpoint else values)
    return _finished("geomspace", values, axis, wanted)
