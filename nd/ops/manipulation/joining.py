"""Operators that put several arrays together."""

import itertools
from collections.abc import Iterable
from typing import Any

from numpy.typing import DTypeLike

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import as_dtype, promote
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import Spec, one_axis
from glueball.nd.core.asarray import ArrayLike, as_arrays
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.core.value_checks import exact_in
from glueball.nd.core.views import along, expand_dims, ravel
from glueball.nd.core.writes import into
from glueball.nd.ops.manipulation.axes import atleast_3d, with_rank
from glueball.nd.ops.primitives.arguments import also_spelled, in_common_dtype
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation


def _infer(axis: int, *parts: ndarray) -> Spec:
    first = parts[0].shape
    before, after = first[:axis], first[axis + 1 :]
    for position, part in enumerate(parts):
        if part.ndim != len(first) or part.shape[:axis] != before or part.shape[axis + 1 :] != after:
            raise ValueError(
                f"concatenate: array {position} has shape {part.shape} and array 0 has shape {first}; "
                f"they may differ only along axis {axis}"
            )
    return Spec((*before, sum(part.shape[axis] for part in parts), *after), promote(part.dtype for part in parts))


def _bounds(call: Call) -> Iterable[tuple[int, int]]:
    return itertools.pairwise(itertools.accumulate((part.shape[call.attrs] for part in call.inputs), initial=0))


def _lower(builder: Builder, call: Call, *parts: Buffer) -> Buffer:
    largest = max(parts, key=lambda part: part.size)
    out = builder.new(call.outputs[0].shape, call.outputs[0].dtype, largest.order if largest.ndim > 3 else None)
    for part, (start, stop) in zip(parts, _bounds(call), strict=True):
        pointwise.copy(builder, out.sliced(call.attrs, start, stop - start), part)
    return out


CONCATENATE = Operator(
    "concatenate",
    Kind.OPAQUE,
    inputs="",
    infer=_infer,
    lowering=_lower,
    gradient=lambda g, call: [g[along(call.attrs, slice(*bounds))] for bounds in _bounds(call)],
)


@operation
def concatenate(
    seq: Iterable[ArrayLike],
    axis: int | None = 0,
    out: ndarray | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> ndarray:
    """Join arrays along an existing axis or, if `axis` is None, after flattening them."""
    parts = _at_least_one("concatenate", seq)
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    if dtype is not None or casting != "same_kind":
        if dtype is not None and out is not None:
            raise TypeError("concatenate: pass either out or dtype, not both")
        wanted = as_dtype(dtype, promote(part.dtype for part in parts) if out is None else out.dtype)
        parts = [part.astype(wanted, casting=casting, copy=False) for part in parts]
    else:
        parts = _kept_whole(parts)
    return into(out, CONCATENATE(*parts, attrs=one_axis("concatenate", axis, parts[0].ndim)))


def _kept_whole(parts: list[ndarray]) -> list[ndarray]:
    first = parts[0].dtype
    for part in parts:
        if part.dtype is not first:
            common = promote(each.dtype for each in parts)
            return [exact_in("concatenate", each, common) for each in parts]
    return parts


@operation
def stack(
    arrays: Iterable[ArrayLike],
    axis: int = 0,
    out: ndarray | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> ndarray:
    """Join arrays of one shape along a new axis."""
    parts = _at_least_one("stack", arrays)
    shape = parts[0].shape
    for part in parts:
        if part.shape != shape:
            raise ValueError(f"stack: the arrays must have one shape, but there are {shape} and {part.shape}")
    axis = one_axis("stack", axis, parts[0].ndim + 1)
    return concatenate([expand_dims(part, axis) for part in parts], axis, out, dtype=dtype, casting=casting)


def _at_least_one(name: str, arrays: Iterable[ArrayLike]) -> list[ndarray]:
    parts = as_arrays(*arrays)
    if not parts:
        raise ValueError(f"{name}: needs at least one array")
    return parts


@operation
@also_spelled(arrays="tup")
def vstack(
    tup: Iterable[ArrayLike], out: ndarray | None = None, *, dtype: DTypeLike | None = None, casting: str = "same_kind"
) -> ndarray:
    """Join arrays along the first axis; vectors count as rows."""
    return concatenate([with_rank(x, 2) for x in _at_least_one("vstack", tup)], 0, out, dtype=dtype, casting=casting)


@operation
@also_spelled(arrays="tup")
def hstack(tup: Iterable[ArrayLike], *, dtype: DTypeLike | None = None, casting: str = "same_kind") -> ndarray:
    """Join arrays along the second axis, or vectors end to end."""
    parts = [with_rank(x, 1) for x in _at_least_one("hstack", tup)]
    return concatenate(parts, 1 if parts[0].ndim > 1 else 0, dtype=dtype, casting=casting)


@operation
@also_spelled(arrays="tup")
def dstack(tup: Iterable[ArrayLike]) -> ndarray:
    """Join arrays along the third axis, after `atleast_3d`."""
    return concatenate([atleast_3d(x) for x in _at_least_one("dstack", tup)], 2)


@operation
def column_stack(tup: Iterable[ArrayLike]) -> ndarray:
    """Join arrays along the second axis; vectors count as columns."""
    return concatenate([x if x.ndim > 1 else with_rank(x, 2).T for x in _at_least_one("column_stack", tup)], 1)


def _blocks_in(lists: Any, depth: int) -> list[Any]:
    if isinstance(lists, tuple):
        raise TypeError("block: only lists may arrange the blocks, not tuples")
    if isinstance(lists, list) != (depth > 0):
        raise ValueError("block: all blocks must be nested in equally many lists")
    if depth and not lists:
        raise ValueError("block: the lists cannot be empty")
    return [leaf for item in lists for leaf in _blocks_in(item, depth - 1)] if depth else [lists]


@operation
def block(arrays: Any) -> ndarray:
    """Join nested lists: the innermost along the last axis, those around them along the one before."""
    depth, first = 0, arrays
    while isinstance(first, list):
        depth, first = depth + 1, first[0] if first else None
    blocks = in_common_dtype(_blocks_in(arrays, depth))
    ndim, remaining = max(depth, *(x.ndim for x in blocks)), iter(blocks)

    def joined(lists: Any, level: int) -> ndarray:
        if level == 0:
            return with_rank(next(remaining), ndim)
        return concatenate([joined(item, level - 1) for item in lists], -level)

    return joined(arrays, depth) if depth else blocks[0].copy()
