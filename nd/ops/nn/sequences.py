"""Batches of padded sequences."""

from glueball.backends.dtypes import INT64, dtype_kind
from glueball.backends.shapes import Shape, broadcast_shapes
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.autocast import narrowed
from glueball.nd.core.value_checks import checked
from glueball.nd.ops.linalg.matmul import matmul
from glueball.nd.ops.manipulation.axes import flip
from glueball.nd.ops.primitives.elementwise import WHERE, floor
from glueball.nd.ops.primitives.filling import arange, full
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation
from glueball.pyx.sizes import example


@operation
def batch_dot(
    a: ArrayLike, b: ArrayLike, transpose_a: bool = False, transpose_b: bool = False, forward_stype: str = "default"
) -> ndarray:
    """The matrix products of two stacks of matrices, either of which may be transposed first."""
    a, b = narrowed(*as_arrays(a, b))
    if forward_stype not in ("default", None):
        raise ValueError(f"batch_dot: results are dense, so forward_stype must be 'default', not {forward_stype!r}")
    shown = f"batch_dot of {example(a.shape)}{' transposed' if transpose_a else ''}"
    shown += f" and {example(b.shape)}{' transposed' if transpose_b else ''}"
    if not a.ndim == b.ndim >= 3:
        raise ValueError(f"{shown}: both need the same number of axes, at least 3; for other shapes use matmul")
    left = a.swapaxes(-1, -2) if transpose_a else a
    right = b.swapaxes(-1, -2) if transpose_b else b
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(f"{shown}: rows of length {left.shape[-1]} meet columns of length {right.shape[-2]}")
    broadcast_shapes(shown, a.shape[:-2], b.shape[:-2])
    return matmul(left, right)


def as_lengths(name: str, lengths: ArrayLike, shape: Shape, like: ndarray) -> ndarray:
    """A real number for each sequence, on the device of `like`."""
    lengths = as_array(lengths, None, like.device).to_device(like.device)
    if dtype_kind(lengths.dtype) not in "iuf":
        raise TypeError(f"{name}: the lengths must be whole numbers, not {lengths.dtype}")
    if lengths.shape != shape:
        raise ValueError(f"{name}: the sequences need lengths of shape {shape}, not {lengths.shape}")
    return lengths


def within_steps(name: str, lengths: ndarray, least: int, steps: int) -> ndarray:
    """The lengths as int64, which raises an error on every call unless they are from `least` to `steps`."""
    is_bad = (lengths < least) | (lengths > steps) | (floor(lengths) != lengths)
    message = f"{name}: length {{}} is not a whole number from {least} to {{limit}}, the number of steps"
    return checked(lengths, is_bad, message, limit=steps).astype(INT64, copy=False)


def is_before(lengths: ndarray, steps: int, axis: int) -> ndarray:
    """Whether each step along an axis lies within its length. That axis of `lengths` has size 1."""
    counts = arange(1, steps + 1, dtype=INT64, device=lengths.device)
    return counts.reshape(steps, *[1] * (lengths.ndim - axis - 1)) <= lengths


def given_lengths(name: str, lengths: ArrayLike | None, flag: str, is_used: bool) -> ArrayLike | None:
    if bool(is_used) != (lengths is not None):
        raise ValueError(f"{name}: pass both the lengths and {flag}=True, or neither")
    return lengths


def _batch(
    name: str, data: ArrayLike, lengths: ArrayLike | None, is_used: bool, axis: int
) -> tuple[ndarray, ndarray | None]:
    data = as_array(data)
    if data.ndim < 2 or axis not in (0, 1):
        raise ValueError(
            f"{name}: the steps and the batch must be the first two axes, and `axis`, that of the steps, 0 or 1; "
            f"got shape {data.shape} and axis {axis!r}"
        )
    lengths = given_lengths(name, lengths, "use_sequence_length", is_used)
    return data, None if lengths is None else as_lengths(name, lengths, (data.shape[1 - axis],), data)


@operation
def sequence_mask(
    data: ArrayLike,
    sequence_length: ArrayLike | None = None,
    use_sequence_length: bool = False,
    value: float = 0,
    axis: int = 0,
) -> ndarray:
    """A copy with `value` in the steps past each sequence's length. The first two axes are steps and batch.

    `axis` is that of the steps.
    """
    data, lengths = _batch("sequence_mask", data, sequence_length, use_sequence_length, axis)
    if lengths is None:
        return data.copy()
    lengths = lengths.reshape([len(lengths) if other == 1 - axis else 1 for other in range(data.ndim)])
    filler = full((), value, data.dtype, device=data.device)
    return WHERE(is_before(lengths, data.shape[axis], axis), data, filler)


@operation
def sequence_last(
    data: ArrayLike, sequence_length: ArrayLike | None = None, use_sequence_length: bool = False, axis: int = 0
) -> ndarray:
    """The last step within each sequence's length. The axes are those of `sequence_mask`."""
    data, lengths = _batch("sequence_last", data, sequence_length, use_sequence_length, axis)
    steps = data.swapaxes(0, axis)
    if not len(steps):
        raise ValueError(f"sequence_last: shape {data.shape} has no steps along axis {axis}")
    if lengths is None:
        return steps[-1].copy()
    last = within_steps("sequence_last", lengths, 1, len(steps)) - 1
    return steps[last, arange(len(last), dtype=INT64, device=data.device)]


@operation
def sequence_reverse(
    data: ArrayLike, sequence_length: ArrayLike | None = None, use_sequence_length: bool = False, axis: int = 0
) -> ndarray:
    """Each sequence backwards, with its padding left in place. The axes are those of `sequence_mask`."""
    data, lengths = _batch("sequence_reverse", data, sequence_length, use_sequence_length, axis)
    if lengths is None:
        return flip(data, axis).copy()
    lengths = within_steps("sequence_reverse", lengths, 0, data.shape[axis])
    steps = arange(data.shape[axis], dtype=INT64, device=data.device)[:, None]
    sources = WHERE(steps < lengths, lengths - 1 - steps, steps)
    samples = arange(len(lengths), dtype=INT64, device=data.device)
    return data[sources, samples] if axis == 0 else data[samples[:, None], sources.T]
