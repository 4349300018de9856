"""Host data keeps its whole numbers on the way into a dtype that the user did not choose, or is refused."""

import functools
import numbers
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import FLOAT32, FLOAT64, DType, finfo, for_numpy, is_bfloat16, is_float, is_inexact

CHOOSE_DTYPE = "pass dtype='int64' or dtype='float64' to keep the numbers, or dtype='float32' to round them"
CONVERT_FIRST = "use a wider dtype, or convert the numbers first with np.array(..., dtype=...)"


@functools.cache
def gapless_range(dtype: DType) -> tuple[int, int]:
    """The bounds between which a dtype holds every whole number."""
    if is_inexact(dtype):
        limit = 2 ** (finfo(dtype).nmant + 1)
        return -limit, limit
    return numpy.iinfo(dtype).min, numpy.iinfo(dtype).max


@functools.cache
def holds_all(dtype: DType, source: DType) -> bool:
    """Whether `dtype` holds each whole number that `source` does. To become a bool is a test, and loses none."""
    if source.kind == "b" or dtype.kind == "b":
        return True
    if source.kind == "O" or (is_inexact(source) and not is_inexact(dtype)):
        return False
    (low, high), (lowest, highest) = gapless_range(dtype), gapless_range(source)
    return low <= lowest and highest <= high


def is_safe(values: NDArray[Any], dtype: DType) -> bool:
    """Whether a quick look shows that no whole number among the values can change in `dtype`."""
    if holds_all(dtype, values.dtype) or not values.size:
        return True
    if values.dtype.kind == "c":
        return is_safe(values.real, dtype) and is_safe(values.imag, dtype)
    low, high = gapless_range(dtype)
    if values.dtype.kind == "O":
        return False
    values = for_numpy(values)
    if values.size == 1:
        return bool(low <= values.item() <= high)
    return bool(low <= numpy.fmin.reduce(values, None).item() and numpy.fmax.reduce(values, None).item() <= high)


def require_kept(
    name: str, values: NDArray[Any], dtype: DType, remedy: str = CHOOSE_DTYPE, as_written: bool = False
) -> None:
    """Refuses integers that `dtype` cannot hold, and floats among which different whole numbers would become one.

    A lone float such as 1e30 is a measure, and may be rounded, unless whole floats count `as_written`, like integers.
    Python's numbers may come as objects, which tells the integers among them from the floats.
    """
    if is_safe(values, dtype):
        return
    values = for_numpy(values)
    if values.dtype.kind == "c":
        for part in (values.real, values.imag):
            require_kept(name, part, dtype, remedy, as_written)
    elif not is_inexact(dtype):
        _require_in_range(name, values, dtype, remedy)
    elif values.dtype.kind in "iu":
        _require_held(name, values.ravel(), dtype, remedy)
    elif values.dtype.kind == "O":
        integers = [int(x) for x in values.flat if _is_integer(x)]
        _require_held(name, numpy.array(integers, object), dtype, remedy)
        require_kept(name, values.astype(complex), dtype, remedy, as_written)
    else:
        is_large = numpy.isfinite(values) & (abs(values) >= gapless_range(dtype)[1])
        whole = values[is_large & (numpy.trunc(values) == values)]
        (_require_held if as_written else _require_distinct)(name, whole, dtype, remedy)


def _is_integer(x: Any) -> bool:
    return x.dtype.kind in "iu" if isinstance(x, numpy.ndarray) else isinstance(x, numbers.Integral)


def _rounded(values: NDArray[Any], dtype: DType) -> NDArray[Any]:
    with numpy.errstate(over="ignore"):
        if is_bfloat16(dtype):
            return values.astype(FLOAT64).astype(dtype).astype(FLOAT32)
        return values.astype(finfo(dtype).dtype)


def _require_held(name: str, whole: NDArray[Any], dtype: DType, remedy: str) -> None:
    rounded = _rounded(whole, dtype)
    if whole.dtype.kind in "iu" and not is_safe(whole, numpy.dtype(float)):
        whole = whole.astype(object)  # NumPy would compare in float64, while Python is exact
    is_changed = whole != rounded
    if is_changed.any():
        first = is_changed.argmax()
        raise ValueError(
            f"{name}: {dtype} cannot hold {int(whole[first])}, which would become {rounded[first]:.0f}; {remedy}"
        )


def _require_distinct(name: str, whole: NDArray[Any], dtype: DType, remedy: str) -> None:
    distinct = numpy.unique(whole)
    rounded = _rounded(distinct, dtype)
    is_merged = rounded[1:] == rounded[:-1]
    if is_merged.any():
        first, second = distinct[is_merged.argmax() :][:2]
        raise ValueError(f"{name}: {first:.17g} and {second:.17g} would become one number in {dtype}; {remedy}")


def _require_in_range(name: str, values: NDArray[Any], dtype: DType, remedy: str) -> None:
    low, high = gapless_range(dtype)
    finite = values[numpy.isfinite(values)] if is_float(values.dtype) else values
    for number in map(int, (finite.min(), finite.max()) if finite.size else ()):
        if not low <= number <= high:
            raise OverflowError(f"{name}: {number} does not fit {dtype}; {remedy}")
