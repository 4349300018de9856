"""Padding. The array is copied once, into the middle of the result, and the margins are written around it."""

from collections.abc import Mapping
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import FLOAT64, DType, is_inexact, promote
from glueball.backends.shapes import Shape, broadcasts_to, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.modes import is_recording
from glueball.nd.core.views import broadcast_to, moveaxis
from glueball.nd.ops.creation.ranges import evenly_spaced
from glueball.nd.ops.primitives.arguments import also_spelled, whole_numbers
from glueball.nd.ops.primitives.elementwise import floor, rint
from glueball.nd.ops.primitives.filling import empty_like
from glueball.nd.ops.reductions import basic
from glueball.nd.ops.statistics.quantiles import median
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

_STATISTICS: dict[str, Any] = {
    "maximum": basic.max,
    "minimum": basic.min,
    "mean": basic.mean,
    "median": median,
}
# Each mode's one keyword.
_KEYWORDS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(_STATISTICS, "stat_length"),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(("edge", "wrap", "empty")),
}


def _require_pairs(what: str, shape: Shape, ndim: int) -> None:
    if not broadcasts_to(shape, (ndim, 2)):
        raise ValueError(f"pad: {what} must be one number, one pair or {ndim} pairs, not of shape {shape}")


def _size_pairs(what: str, value: Any, ndim: int, least: int) -> NDArray[Any]:
    sizes = whole_numbers("pad", what, value).astype(int)
    _require_pairs(what, sizes.shape, ndim)
    if sizes.min(initial=least) < least:
        raise ValueError(f"pad: {what} must be at least {least}, not {sizes.min()}")
    return numpy.broadcast_to(sizes, (ndim, 2))


def _value_pairs(what: str, value: Any, a: ndarray, dtype: DType) -> ndarray:
    values = as_array(value, dtype, a.device)
    _require_pairs(what, values.shape, a.ndim)
    return broadcast_to(values, (a.ndim, 2))


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, Mapping):
        by_axis = {one_axis("pad", axis, ndim): width for axis, width in pad_width.items()}
        return [_size_pairs("pad_width", by_axis.get(axis, 0), 1, 0)[0].tolist() for axis in range(ndim)]
    return list(_size_pairs("pad_width", pad_width, ndim, 0).tolist())


def _settings(a: ndarray, mode: str, options: dict[str, Any]) -> Any:
    """The mode's setting for each side of each axis."""
    if not isinstance(mode, str) or mode not in _KEYWORDS:
        raise ValueError(f"pad: the mode must be one of {', '.join(_KEYWORDS)}, not {mode!r}")
    keyword = _KEYWORDS[mode]
    if unknown := options.keys() - {keyword}:
        raise ValueError(f"pad: mode {mode!r} does not take {' or '.join(sorted(unknown))}")
    if keyword in ("constant_values", "end_values"):
        dtype = a.dtype if mode == "constant" else promote([a.dtype, FLOAT64])
        return _value_pairs(keyword, options.get(keyword, 0), a, dtype)
    if options.get("stat_length") is not None:
        return _size_pairs("stat_length", options["stat_length"], a.ndim, 1)
    if options.get("reflect_type", "even") not in ("even", "odd"):
        raise ValueError(f"pad: reflect_type must be 'even' or 'odd', not {options['reflect_type']!r}")
    return numpy.full((a.ndim, 2), options.get("reflect_type"))


def _margin(inner: ndarray, width: int, mode: str, setting: Any) -> Any:
    """What goes before the first axis of `inner`, for the modes that don't repeat it."""
    if mode in ("constant", "empty"):
        return 0 if setting is None else setting
    if mode == "linear_ramp":
        edge = inner[0, ...].astype(promote([inner.dtype, FLOAT64]))
        ramp, _ = evenly_spaced(broadcast_to(setting, edge.shape), edge, width, endpoint=False)
        return floor(ramp) if inner.dtype.kind in "iu" else ramp
    if mode not in _STATISTICS:
        return inner[:1]
    part = inner[:setting]
    if mode in ("mean", "median") and not is_inexact(inner.dtype):
        average = _STATISTICS[mode](part.astype(FLOAT64), 0)
        return average if inner.dtype.kind == "b" else rint(average)
    # A gradient may read the values, and the result is still being written.
    return _STATISTICS[mode](part.copy() if is_recording() else part, 0)


def _continue_pattern(strip: ndarray, width: int, mode: str, is_odd: bool) -> None:
    """Fill the first `width` places from the rest, which doubles in each round."""
    while width:
        known, skipped = strip[width:], int(mode == "reflect")
        count = min(width, len(known) - skipped)
        chunk = known[-count:] if mode == "wrap" else known[skipped : skipped + count][::-1]
        strip[width - count : width] = 2 * known[:1] - chunk if is_odd else chunk
        width -= count


@operation
@also_spelled(x="array")
def pad(array: ArrayLike, pad_width: Any, mode: str = "constant", **kwargs: Any) -> ndarray:
    """A copy with margins: one width, a (before, after) pair, a pair for each axis, or a dict of them by axis.

    The modes are 'constant' (with `constant_values`), 'edge', 'wrap', 'reflect' and 'symmetric' (with
    `reflect_type`), 'linear_ramp' (with `end_values`), 'maximum', 'minimum', 'mean' and 'median' (with
    `stat_length`), and 'empty'.
    """
    a = as_array(array)
    widths, settings = _widths(pad_width, a.ndim), _settings(a, mode, kwargs)
    middle = [slice(before, before + size) for (before, _), size in zip(widths, a.shape, strict=True)]
    result = empty_like(a, shape=[size + sum(pair) for size, pair in zip(a.shape, widths, strict=True)])
    result[(*middle, ...)] = a
    for axis, size in enumerate(a.shape):
        for side, width in enumerate(widths[axis]):
            if width == 0:
                continue
            if size == 0 and mode not in ("constant", "empty"):
                raise ValueError(f"pad: mode {mode!r} has nothing to extend along axis {axis} of shape {a.shape}")
            # The axes before this one have their margins already. The far side is the near one, seen backwards.
            strip = moveaxis(result[(..., *middle[axis + 1 :])], axis, 0)[:: -1 if side else 1][: width + size]
            if mode in ("wrap", "reflect", "symmetric") and size > 1:
                _continue_pattern(strip, width, mode, settings[axis, side] == "odd")
            else:
                strip[:width] = _margin(strip[width:], width, mode, settings[axis, side])
    return result
