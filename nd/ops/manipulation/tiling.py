"""Copies, also with elements repeated or shifted."""

import itertools
import math
from typing import Any

import numpy

from glueball.backends.dtypes import INT64
from glueball.backends.shapes import Ints, as_ints, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array, holds_arrays
from glueball.nd.core.conversion import COPY
from glueball.nd.core.modes import keeps_fused_operators
from glueball.nd.core.views import broadcast_to, ravel
from glueball.nd.core.writes import into
from glueball.nd.ops.manipulation.axes import with_rank
from glueball.nd.ops.primitives.arguments import reading, whole_numbers
from glueball.nd.ops.primitives.filling import arange, empty_like, zeros_like
from glueball.nd.ops.primitives.take import as_indices, by_mode, take, with_axis
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation
from glueball.pyx.sizes import symbols_of


@operation
def copy(a: ArrayLike, out: ndarray | str | None = None, subok: bool = False, *, order: str = "K") -> ndarray:
    """A C-ordered copy. The second argument may be `out` or, as in NumPy, the order."""
    if isinstance(out, str):
        return copy(a, order=out)
    if order not in ("C", "K"):
        raise NotImplementedError(f"copy: only order='C' or 'K' is supported, not {order!r}")
    return into(out, COPY(as_array(a)))


def _sizes(name: str, what: str, value: Ints) -> tuple[int, ...]:
    sizes = as_ints(name, what, value)
    if any(size < 0 for size in sizes):
        raise ValueError(f"{name}: {what} cannot be negative, but is {value}")
    return sizes


@operation
def tile(A: ArrayLike, reps: Ints) -> ndarray:
    """The whole array repeated along each axis. Whichever of its shape and `reps` is shorter gets leading ones."""
    counts = _sizes("tile", "reps", reps)
    a = with_rank(A, len(counts))
    pairs = list(zip((1,) * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    source: list[int] = []
    spread: list[int] = []
    for count, size in pairs:
        source += [size] if count == 1 else [1, size]
        spread += [size] if count == 1 else [count, size]
    return COPY(broadcast_to(a.reshape(source), spread)).reshape([count * size for count, size in pairs])


@operation
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> ndarray:
    """Each element along an axis, by default of the flattened array, repeated by one count or by one of its own."""
    return reading(repeats, _repeat, *with_axis("repeat", a, axis))


def _repeat(repeats: Any, a: ndarray, axis: int) -> ndarray:
    if symbols_of(repeats) and isinstance(repeats, int) and repeats >= 0:  # a traced size, which NumPy would fix
        return _each_repeated(a, axis, repeats)
    counts, size = whole_numbers("repeat", "the counts", repeats).astype(INT64), a.shape[axis]
    if counts.shape not in ((), (1,), (size,)):
        raise ValueError(f"repeat: needs one count or {size} of them, not shape {counts.shape}")
    if counts.min(initial=0) < 0:
        raise ValueError(f"repeat: a count cannot be negative, but one is {counts.min()}")
    if counts.sum(dtype=float) >= 2**62:  # NumPy's own total would wrap around, and it would write out of bounds
        raise ValueError(f"repeat: the counts add up to {counts.sum(dtype=float):.3g}, which is too many for an array")
    if counts.size != 1:
        return take(a, numpy.arange(size).repeat(counts), axis)
    return _each_repeated(a, axis, counts.item())


def _each_repeated(a: ndarray, axis: int, count: int) -> ndarray:
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    spread = broadcast_to(a.reshape(*before, size, 1, *after), (*before, size, count, *after))
    return COPY(spread).reshape((*before, size * count, *after))


@operation
def resize(a: ArrayLike, new_shape: Ints) -> ndarray:
    """The flattened elements, cut short or repeated to fill a shape; zeros if there are none."""
    flat, shape = ravel(a), _sizes("resize", "the shape", new_shape)
    size = math.prod(shape)
    if flat.size == 0:
        return zeros_like(flat, shape=shape)
    return tile(flat[:size], -(-size // flat.size))[:size].reshape(shape)


@operation
def roll(a: ArrayLike, shift: Ints | ndarray, axis: Ints | None = None) -> ndarray:
    """A copy shifted along some axes, by default of the flattened array. What leaves at one end enters at the other."""
    a = as_array(a)
    if axis is None:
        return roll(ravel(a), shift, 0).reshape(a.shape)
    axes = [one_axis("roll", position, a.ndim) for position in as_ints("roll", "axis", axis)]
    given = with_rank(shift, 1) if holds_arrays(shift) else whole_numbers("roll", "the shifts", shift)
    shifts: list[Any] = list(given) if given.ndim else [given]
    if given.ndim > 1 or (len(shifts) != len(axes) and 1 not in (len(shifts), len(axes))):
        raise ValueError(f"roll: shifts of shape {given.shape} do not match the axes {axis}")
    moves = list(zip(shifts * len(axes), axes * len(shifts), strict=True))[: max(len(shifts), len(axes))]
    # ONNX has one graph for all sizes, also for those that the shift leaves as they are.
    is_for_onnx = a._symbolic is not None and not keeps_fused_operators()
    if (isinstance(given, ndarray) or is_for_onnx) and moves:
        for distance, position in moves:
            a = _rolled_by_array(a, as_array(distance, None, a.device), position)
        return a
    cuts = []
    for position, size in enumerate(a.shape):
        cut = sum(int(distance) for distance, moved in moves if moved == position) % max(size, 1)
        halves = [(slice(cut), slice(-cut, None)), (slice(cut, None), slice(-cut))]
        cuts.append(halves if cut else [(slice(None), slice(None))])
    result = empty_like(a)
    for corner in itertools.product(*cuts):
        result[tuple(target for target, _ in corner)] = a[(*(source for _, source in corner), ...)]
    return result


def _rolled_by_array(a: ndarray, shift: ndarray, axis: int) -> ndarray:
    """The shift is not read, so a graph can take it as an input."""
    size = a.shape[axis]
    distance = by_mode("roll", as_indices("roll", shift, a), size, "wrap")
    return take(a, arange(size, dtype=INT64, device=a.device) - distance, axis)
