"""`npx`'s ways to take a shape from codes or from another array. Their results are copies, which a graph elides."""

import builtins
import math
from collections.abc import Iterator, Sequence

import numpy

from glueball.backends.device import Device, chosen_device
from glueball.backends.dtypes import INT64
from glueball.backends.shapes import Ints, Shape, as_ints, broadcasts_to, distinct_axes, one_axis
from glueball.nd.core import views
from glueball.nd.core.asarray import ArrayLike, as_array, from_host
from glueball.nd.core.size_values import counted
from glueball.nd.core.whole_numbers import require_kept
from glueball.nd.ops.primitives.arguments import as_int
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation
from glueball.pyx.sizes import symbols_of

_INFER, _KEEP, _DROP, _KEEP_REST, _MERGE, _SPLIT = -1, -2, -3, -4, -5, -6


def _decoded(codes: Shape, shape: Shape) -> Iterator[int]:
    sizes, remaining = iter(shape), iter(codes)

    def taken(source: Iterator[int], what: str) -> int:
        if (value := next(source, None)) is None:
            raise ValueError(f"it runs out of {what}")
        return value

    for code in remaining:
        if code >= _INFER:
            next(sizes, None)
            yield code
        elif code == _KEEP:
            yield taken(sizes, "axes")
        elif code == _DROP:
            if (size := taken(sizes, "axes")) != 1:
                raise ValueError(f"-3 drops an axis of size 1, not {size}")
        elif code == _KEEP_REST:
            yield from sizes
        elif code == _MERGE:
            yield taken(sizes, "axes") * taken(sizes, "axes")
        elif code == _SPLIT:
            yield from _factors(taken(sizes, "axes"), *(taken(remaining, "sizes after -6") for _ in range(2)))
        else:
            raise ValueError(f"{code} is not a code")


def decoded_shape(codes: Shape, shape: Shape, reverse: bool) -> Shape:
    way = -1 if reverse else 1
    return tuple(_decoded(codes[::way], shape[::way]))[::way]


def _factors(size: int, first: int, second: int) -> Shape:
    known = max(first, second, 1)
    factors = tuple(size // known if factor == _INFER else factor for factor in (first, second))
    if max(first, second) < 0 or min(factors) < 0 or factors[0] * factors[1] != size:
        raise ValueError(f"-6 cannot split {size} into {first} and {second}")
    return factors


@operation
def reshape(a: ArrayLike, newshape: Ints, reverse: bool = False, order: str = "C") -> ndarray:
    """A copy in another shape. Each entry of `newshape` meets the next axis of `a`, from the right if `reverse`.

    -1 infers a size, -2 keeps the axis, -3 drops an axis of size 1, -4 keeps all the remaining axes, -5 merges two
    axes, and -6 splits one into the two sizes that follow it, one of which may be -1.
    """
    views.require_c_order("reshape", order)
    a, codes = as_array(a), as_ints("reshape", "newshape", newshape)
    try:
        shape = decoded_shape(codes, a.shape, reverse)
    except ValueError as error:
        raise ValueError(f"reshape: {codes} does not fit shape {a.shape}: {error}") from None
    return views.reshape(a, shape, copy=True)


def _axis_range(side: str, shape: Shape, begin: int | None, end: int | None) -> tuple[int, int]:
    bounds = (0 if begin is None else begin, len(shape) if end is None else end)
    start, stop = (at + len(shape) if at < 0 else at for at in as_ints("reshape_like", "the bounds", bounds))
    if not 0 <= start <= stop <= len(shape):
        raise ValueError(f"reshape_like: {side}_begin={begin} and {side}_end={end} are no range of axes of {shape}")
    return start, stop


@operation
def reshape_like(
    lhs: ArrayLike,
    rhs: ArrayLike,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> ndarray:
    """A copy of `lhs` in which a range of its axes, by default all, is replaced by a range of those of `rhs`."""
    lhs, like = as_array(lhs), as_array(rhs).shape
    start, stop = _axis_range("lhs", lhs.shape, lhs_begin, lhs_end)
    middle = like[builtins.slice(*_axis_range("rhs", like, rhs_begin, rhs_end))]
    return views.reshape(lhs, lhs.shape[:start] + middle + lhs.shape[stop:], copy=True)


@operation
def broadcast_like(
    lhs: ArrayLike, rhs: ArrayLike, lhs_axes: Ints | None = None, rhs_axes: Ints | None = None
) -> ndarray:
    """`lhs` repeated to the shape of `rhs`, or along each of `lhs_axes` to the size of the matching `rhs_axes`."""
    lhs, shape = as_array(lhs), as_array(rhs).shape
    if lhs_axes is not None or rhs_axes is not None:
        own, other = (as_ints("broadcast_like", "axes", () if axes is None else axes) for axes in (lhs_axes, rhs_axes))
        if len(own) != len(other):
            raise ValueError(f"broadcast_like: lhs_axes={lhs_axes} and rhs_axes={rhs_axes} must be equally long")
        sizes = [shape[one_axis("broadcast_like", axis, len(shape))] for axis in other]
        changed = dict(zip(distinct_axes("broadcast_like", own, lhs.ndim), sizes, strict=True))
        shape = tuple(changed.get(axis, size) for axis, size in enumerate(lhs.shape))
    if not broadcasts_to(lhs.shape, shape):
        raise ValueError(f"broadcast_like: shape {lhs.shape} does not broadcast to {shape}")
    return views.broadcast_to(lhs, shape).copy()


Bounds = Sequence[int | None] | int | None


@operation
def slice(data: ArrayLike, begin: Bounds, end: Bounds, step: Bounds = ()) -> ndarray:
    """A copy of `data[begin[0]:end[0]:step[0], begin[1]:end[1]:step[1], ...]`."""
    starts, stops, steps = (list(x) if isinstance(x, Sequence) else [x] for x in (begin, end, step))
    steps = steps if step is not None and steps else [None] * len(starts)
    if not len(starts) == len(stops) == len(steps):
        raise ValueError(f"slice: begin={begin}, end={end} and step={step} must be equally long")
    return as_array(data)[(*map(builtins.slice, starts, stops, steps), ...)].copy()


@operation
def slice_like(data: ArrayLike, shape_like: ArrayLike, axes: Ints = ()) -> ndarray:
    """A copy of the start of `data`, as long as `shape_like` along these axes, by default all."""
    data, like = as_array(data), as_array(shape_like).shape
    cut = distinct_axes("slice_like", axes, data.ndim)
    fits = cut or len(like) == data.ndim
    cut = cut or tuple(range(data.ndim))
    if not fits or any(axis >= len(like) or like[axis] > data.shape[axis] for axis in cut):
        raise ValueError(f"slice_like: shape {data.shape} cannot be cut to shape {like} along the axes {cut}")
    return slice(data, [0] * data.ndim, [like[axis] if axis in cut else None for axis in range(data.ndim)])


@operation
def slice_channel(
    data: ArrayLike, num_outputs: int, axis: int = 1, squeeze_axis: bool = False
) -> ndarray | list[ndarray]:
    """Copies of that many equal parts along an axis, which `squeeze_axis` drops. A single part is not in a list."""
    parts = views.split(data, as_int("slice_channel", "num_outputs", num_outputs, 1), axis)
    copies = [(views.squeeze(part, axis) if squeeze_axis else part).copy() for part in parts]
    return copies if len(copies) > 1 else copies[0]


@operation
def shape_array(data: ArrayLike) -> ndarray:
    """The shape, as a vector of int64."""
    data = as_array(data)
    return as_array(data.shape, INT64, data.device)


@operation
def arange_like(
    data: ArrayLike,
    start: float = 0.0,
    step: float = 1.0,
    repeat: int = 1,
    ctx: Device | None = None,  # by position, also in exported graphs
    axis: int | None = None,
    *,
    device: Device | None = None,
) -> ndarray:
    """`start`, `start + step` and so on, each `repeat` times, in the dtype and shape of `data` or of one axis of it."""
    data = as_array(data)
    shape = data.shape if axis is None else (data.shape[one_axis("arange_like", axis, data.ndim)],)
    size, device = math.prod(shape), chosen_device(device or ctx, data.device)
    if as_int("arange_like", "repeat", repeat, 1) == 1 and symbols_of(size) and step and start % 1 == step % 1 == 0:
        result = counted(int(start), int(start) + size * int(step), int(step), data.dtype, device)
        if result is not None:
            return result.reshape(shape)
    values = (start + step * (numpy.arange(size) // repeat)).reshape(shape)
    require_kept("arange_like", values, data.dtype, "use np.arange with dtype='int64'")
    return from_host(values, data.dtype, device)
