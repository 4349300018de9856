"""Making index arrays: for triangles and diagonals, and to and from positions in a flattened array."""

import math
from collections.abc import Sequence

import numpy

from glueball.backends.device import Device, chosen_device
from glueball.backends.dtypes import INT64
from glueball.backends.shapes import Ints, Shape, as_ints
from glueball.nd.core.asarray import ArrayLike, as_array, from_host
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.ops.indexing.selecting import (
    positions_within,
)
from glueball.nd.ops.primitives.arguments import as_int, device_among, matrix_shape
from glueball.nd.ops.primitives.take import as_indices
from glueball.nd.ops.primitives.variants import variant
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _triangle_indices(
    name: str, n: int, k: int = 0, m: int | None = None, device: Device | None = None
) -> tuple[ndarray, ...]:
    rows, columns = matrix_shape(name, n, m)
    positions = getattr(numpy, name)(rows, as_int(name, "k", k), columns)
    return tuple(from_host(part, INT64, chosen_device(device)) for part in positions)


tril_indices = variant(
    _triangle_indices,
    "tril_indices",
    "The rows and the columns of the elements on and below diagonal `k` of an n by m matrix.",
    accepts_ctx,
)

triu_indices = variant(
    _triangle_indices,
    "triu_indices",
    "The rows and the columns of the elements on and above diagonal `k` of an n by m matrix.",
    accepts_ctx,
)


def _triangle_indices_from(name: str, arr: ArrayLike, k: int = 0) -> tuple[ndarray, ...]:
    arr = as_array(arr)
    if arr.ndim != 2:
        raise ValueError(f"{name}: takes a matrix, not shape {arr.shape}")
    return _triangle_indices(name.removesuffix("_from"), arr.shape[0], k, arr.shape[1], arr.device)


tril_indices_from = variant(_triangle_indices_from, "tril_indices_from", "`tril_indices` for the shape of a matrix.")

triu_indices_from = variant(_triangle_indices_from, "triu_indices_from", "`triu_indices` for the shape of a matrix.")


@accepts_ctx
def diag_indices(n: int, ndim: int = 2, device: Device | None = None) -> tuple[ndarray, ...]:
    """The index of the main diagonal of an array with `ndim` axes of size n."""
    positions = numpy.arange(as_int("diag_indices", "n", n, 0))
    count = as_int("diag_indices", "ndim", ndim, 0)
    return tuple(from_host(positions, INT64, chosen_device(device)) for _ in range(count))


@operation
def diag_indices_from(arr: ArrayLike) -> tuple[ndarray, ...]:
    """`diag_indices` for the shape of an array."""
    arr = as_array(arr)
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise ValueError(f"diag_indices_from: needs two or more axes of one size, but the shape is {arr.shape}")
    return diag_indices(arr.shape[0], arr.ndim, arr.device)


def _sizes_and_axes(name: str, shape: Ints, order: str) -> tuple[Shape, range]:
    """The shape, and its axes from the slowest to the fastest."""
    sizes = as_ints(name, "the shape", shape)
    if any(size < 0 for size in sizes) or math.prod(sizes) >= 2**63:
        raise ValueError(f"{name}: {sizes} is not the shape of an array")
    if order not in ("C", "F"):
        raise ValueError(f"{name}: the order must be 'C' or 'F', not {order!r}")
    return sizes, range(len(sizes))[:: 1 if order == "C" else -1]


@operation
def unravel_index(indices: ArrayLike, shape: Ints, order: str = "C") -> tuple[ndarray, ...]:
    """Positions in a flattened array, as an index array for each axis of this shape."""
    flat = as_array(indices)
    sizes, axes = _sizes_and_axes("unravel_index", shape, order)
    flat = positions_within("unravel_index", as_indices("unravel_index", flat, flat), math.prod(sizes), "raise")
    positions = {}
    for axis in reversed(axes):
        flat, positions[axis] = divmod(flat, max(sizes[axis], 1))
    return tuple(positions[axis] for axis in sorted(axes))


@operation
def ravel_multi_index(
    multi_index: Sequence[ArrayLike] | ndarray, dims: Ints, mode: str | Sequence[str] = "raise", order: str = "C"
) -> ndarray:
    """An index array for each axis of shape `dims`, as positions in the flattened array. Each axis may have a mode."""
    sizes, axes = _sizes_and_axes("ravel_multi_index", dims, order)
    parts, modes = list(multi_index), [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(parts) == len(modes) == len(sizes):
        raise ValueError(
            f"ravel_multi_index: shape {sizes} needs {len(sizes)} index arrays and modes, "
            f"not {len(parts)} and {len(modes)}"
        )
    flat = as_array(0, INT64, device_among(parts))
    for axis in axes:
        part = as_indices("ravel_multi_index", parts[axis], flat)
        flat = flat * sizes[axis] + positions_within("ravel_multi_index", part, sizes[axis], modes[axis])
    return flat
