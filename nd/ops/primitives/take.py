"""Picking elements along an axis, and reading the indices for that."""

from glueball.backends.dtypes import BOOL, FLOAT64, INT64, UINT64, dtype_kind
from glueball.backends.lowering.indexing import Picked
from glueball.backends.shapes import one_axis
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.views import ravel
from glueball.nd.core.writes import into
from glueball.nd.ops.primitives.elementwise import as_unrounded_array, clip
from glueball.nd.ops.primitives.gather import GATHER
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def as_indices(name: str, indices: ArrayLike, like: ndarray) -> ndarray:
    """An index array on the device of `like`. Bools count as 0 and 1."""
    indices = as_unrounded_array(indices, like.device).to_device(like.device)
    if indices.dtype.kind == "c":
        raise TypeError(f"{name}: the indices must be whole numbers, not {indices.dtype}")
    return indices.astype(INT64) if indices.dtype == BOOL else indices


def by_mode(name: str, indices: ndarray, size: int, mode: str) -> ndarray:
    """The indices wrapped or clipped to `range(size)`. With 'raise', it is their use that checks them."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"{name}: the mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "raise" or size == 0:
        return indices
    wide = indices.astype({"f": FLOAT64, "u": UINT64}.get(dtype_kind(indices.dtype), INT64), copy=False)
    return wide % size if mode == "wrap" else clip(wide, 0, size - 1)


def with_axis(name: str, a: ArrayLike, axis: int | None) -> tuple[ndarray, int]:
    """The array and a checked axis. None stands for the axis of the flattened array, and 0-d counts as a vector."""
    a = as_array(a)
    if axis is None or a.ndim == 0:
        a = ravel(a)
    return a, 0 if axis is None else one_axis(name, axis, a.ndim)


@operation
def take(
    a: ArrayLike, indices: ArrayLike, axis: int | None = None, mode: str = "raise", out: ndarray | None = None
) -> ndarray:
    """The elements at these positions along an axis, by default of the flattened array.

    A position out of range raises IndexError, or with the modes 'wrap' and 'clip' is brought into range.
    """
    if not isinstance(mode, str) and not isinstance(out, ndarray):  # NumPy has these two the other way round
        mode, out = "raise" if out is None else out, mode
    a, axis = with_axis("take", a, axis)
    positions = by_mode("take", as_indices("take", indices, a), a.shape[axis], mode)
    return into(out, GATHER(a, positions, attrs=Picked((axis,), axis, (axis,))))
