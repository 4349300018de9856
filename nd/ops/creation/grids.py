"""Coordinate grids, and the objects that build arrays from an index."""

from collections.abc import Callable
from typing import Any

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.backends.device import Device, chosen_device, current_device
from glueball.backends.dtypes import BOOL, FLOAT32, INT64, as_dtype, is_float
from glueball.backends.shapes import Ints, as_ints, broadcast_shapes
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays, from_host
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.core.views import broadcast_to, expand_dims, moveaxis, ravel
from glueball.nd.core.whole_numbers import require_kept
from glueball.nd.ops.indexing.selecting import flatnonzero
from glueball.nd.ops.manipulation.axes import broadcast_arrays, with_rank
from glueball.nd.ops.manipulation.joining import concatenate, stack
from glueball.nd.ops.primitives.arguments import device_among, in_common_dtype
from glueball.nd.ops.primitives.filling import empty
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _on_axis(vector: ndarray, axis: int, ndim: int) -> ndarray:
    return expand_dims(vector, [other for other in range(ndim) if other != axis])


@operation
def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[ndarray, ...]:
    """Each vector spread over a grid with an axis for each. 'xy' exchanges the first two axes, and 'ij' does not.

    A `sparse` grid leaves the spreading to broadcasting. With `copy=False` the results are views.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = tuple(_on_axis(ravel(x), axis, len(xi)) for x, axis in zip(as_arrays(*xi), axes, strict=True))
    if not copy:
        return grids if sparse else broadcast_arrays(*grids)
    shape = broadcast_shapes("meshgrid", (), *(grid.shape for grid in grids))
    return tuple((grid if sparse else broadcast_to(grid, shape)).copy() for grid in grids)


@accepts_ctx
def indices(
    dimensions: Ints, dtype: DTypeLike | None = None, device: Device | None = None, *, sparse: bool = False
) -> Any:
    """Each element's position along each axis of a shape, int64 by default: stacked, or a tuple if `sparse`."""
    if isinstance(device, bool):  # NumPy's third argument
        device, sparse = None, device
    shape = as_ints("indices", "the shape", dimensions)
    wanted, device = as_dtype(dtype, INT64), chosen_device(device)
    if any(size < 0 for size in shape):
        raise ValueError(f"indices: sizes cannot be negative, but the shape is {shape}")
    grids = tuple(from_host(grid, wanted, device) for grid in numpy.indices(shape, sparse=True))
    if sparse:
        return grids
    return stack(broadcast_arrays(*grids)) if shape else empty(0, wanted, device=device)


@accepts_ctx
def fromfunction(
    function: Callable[..., Any],
    shape: Ints,
    *,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    **kwargs: Any,
) -> Any:
    """What a function gives for the arrays of `indices(shape)`, which are float32 by default."""
    if dtype is None:
        for size in as_ints("fromfunction", "the shape", shape):
            require_kept("fromfunction", numpy.array([size - 2, size - 1]), FLOAT32)
    return function(*indices(shape, as_dtype(dtype), device), **kwargs)


@operation
def ix_(*args: ArrayLike) -> tuple[ndarray, ...]:
    """The index that picks every combination of these positions, a vector or a mask of them for each axis."""
    device = device_among(args)
    key = []
    for axis, given in enumerate(args):
        vector = as_array(given, None, device)
        if vector.ndim != 1:
            raise ValueError(f"ix_: takes vectors, but argument {axis} has shape {vector.shape}")
        if vector.size == 0:
            vector = vector.astype(INT64)
        key.append(_on_axis(flatnonzero(vector) if vector.dtype == BOOL else vector, axis, len(args)))
    return tuple(key)


def _from_range(values: NDArray[Any]) -> ndarray:
    if is_float(values.dtype):
        require_kept("grid", values, FLOAT32, "use integer bounds, or np.arange or np.linspace with dtype='float64'")
    return from_host(values, INT64 if values.dtype.kind in "iu" else FLOAT32, current_device())


def _require_plain(name: str, part: Any) -> None:
    if not isinstance(part, slice) or part.stop is None:
        raise TypeError(f"{name}: takes slices with a stop, such as 0:5 or 0:1:11j, not {part!r}")
    if any(isinstance(x, ndarray) for x in (part.start, part.stop, part.step)):
        raise TypeError(f"{name}: the bounds of a slice must be numbers; for arrays, use linspace and meshgrid")


class Grid:
    """Index it with a slice for each axis to get coordinates. An imaginary step is a count, with the stop included."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        for part in key if isinstance(key, tuple) else (key,):
            _require_plain(self._name, part)
        grid = getattr(numpy, self._name)[key]
        return _from_range(grid) if isinstance(grid, numpy.ndarray) else tuple(map(_from_range, grid))


class Joiner:
    """Index it with arrays, numbers and slices to join them.

    A first item such as '0,2,-1' gives the axis, the least rank, and where the axes of an item of lower rank start.
    """

    def __init__(self, name: str, *settings: int) -> None:
        self._name, self._settings = name, settings

    def __getitem__(self, key: Any) -> ndarray:
        items, settings = list(key) if isinstance(key, tuple) else [key], self._settings
        if items and isinstance(items[0], str):
            settings = self._parsed(items.pop(0))
        axis, ndim, start = settings
        parts = []
        for x in in_common_dtype([self._range(item) if isinstance(item, slice) else item for item in items]):
            first = start if start >= 0 else start + ndim - x.ndim + 1
            own = range(ndim - x.ndim, ndim)
            parts.append(moveaxis(with_rank(x, ndim), own, range(first, first + x.ndim)) if x.ndim < ndim else x)
        return concatenate(parts, axis)

    def _range(self, part: slice) -> ndarray:
        _require_plain(self._name, part)
        return _from_range(numpy.r_[part])

    def _parsed(self, directive: str) -> tuple[int, ...]:
        numbers = directive.split(",")
        if len(numbers) > 3 or not all(number.strip().removeprefix("-").isdigit() for number in numbers):
            raise ValueError(f"{self._name}: expected up to three integers, as in '0,2,-1', not {directive!r}")
        return (*map(int, numbers), *self._settings[len(numbers) :])


mgrid, ogrid = Grid("mgrid"), Grid("ogrid")
r_, c_ = Joiner("r_", 0, 1, -1), Joiner("c_", -1, 2, 0)
