"""Rows of a table by id, one at a time or pooled over ragged bags."""

import math
from typing import Any, NamedTuple

import numpy
from numpy.typing import DTypeLike

from glueball.backends.dtypes import FLOAT64, INT64, DType, as_dtype, computing, dtype_kind, finfo, is_float
from glueball.backends.shapes import Ints, as_ints
from glueball.nd.core.asarray import ArrayLike, as_array, holds_arrays
from glueball.nd.core.value_checks import checked
from glueball.nd.ops.indexing.selecting import take_along_axis
from glueball.nd.ops.nn.embedding_operators import BAG_BOUNDS, CHECK_IDS, LOOK_UP, POOL, SPREAD, WINNERS, Limit
from glueball.nd.ops.primitives.checks import common_float
from glueball.nd.ops.primitives.elementwise import WHERE, maximum
from glueball.nd.ops.primitives.filling import arange
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation
from glueball.pyx.sizes import is_certainly


def _as_table(name: str, given: ArrayLike) -> ndarray:
    table = as_array(given)
    if table.ndim != 2:
        raise ValueError(f"{name}: the table must have the axes (rows, columns), but its shape is {table.shape}")
    return table


def _as_numbers(name: str, role: str, given: Any, like: ndarray, dtype: DType | None = None) -> ndarray:
    """Without a dtype for host data, they are to be whole numbers."""
    try:
        is_plain = isinstance(given, list | tuple) and not holds_arrays(given)
        array = as_array(numpy.asarray(given) if is_plain else given, None, like.device)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {role} must be an array or evenly nested lists of numbers: {error}") from None
    if dtype_kind(array.dtype) not in ("iuf" if dtype is None else "biuf"):
        raise TypeError(f"{name}: {role} must hold {'whole' if dtype is None else 'real'} numbers, not {array.dtype}")
    if is_float(array.dtype) and not hasattr(given, "dtype"):  # float32 would round an id to its neighbour
        return as_array(given, FLOAT64 if dtype is None else dtype, like.device)
    return array


def _unrounded(name: str, what: str, numbers: ndarray, largest: int) -> ndarray:
    """Refuses floats so large that they may have been other whole numbers before they were stored."""
    if not is_float(numbers.dtype) or largest <= (exact := 2 ** (finfo(numbers.dtype).nmant + 1)):
        return numbers
    message = (
        f"{name}: {what} {{:.0f}} may have been rounded, since {numbers.dtype} skips whole numbers beyond {exact}; "
        "create the array with dtype='int64'"
    )
    return checked(numbers, numbers >= exact, message, IndexError if what == "id" else ValueError)


def _checked_ids(name: str, idx: ndarray, rows: int) -> ndarray:
    return CHECK_IDS(_unrounded(name, "id", idx, rows - 1), attrs=Limit(name, rows))


def as_ids(name: str, data: ArrayLike, rows: int, like: ndarray) -> ndarray:
    """As int64, and checked to lie among the rows."""
    return _checked_ids(name, _as_numbers(name, "data", data, like), rows)


def _as_vector(name: str, role: str, given: Any, like: ndarray, dtype: DType | None = None) -> ndarray:
    array = _as_numbers(name, role, given, like, dtype)
    if array.ndim != 1:
        raise ValueError(f"{name}: {role} must have one axis, but its shape is {array.shape}")
    return array


class _Bags(NamedTuple):
    entries: tuple[ndarray, ...]  # ids, bounds and maybe weights
    samples: int
    each: int  # bags for each sample

    def averaged(self, sums: ndarray) -> ndarray:
        bounds = self.entries[1]
        return sums / maximum(bounds[1:, None] - bounds[:-1, None], 1)


def _as_bags(name: str, rows: int, like: ndarray, idx: ndarray, values: Any, segments: Any, groups: Any) -> _Bags:
    """`idx` is flattened only once it is checked, so that an error gives the position as the caller knows it."""
    ends = [_as_vector(name, "segments", segments, like)]
    samples, dtype = ends[0].size, computing(like.dtype)
    if groups is not None and (groups := _as_vector(name, "groups", groups, like)).size:
        if not samples or groups.size % samples:
            raise ValueError(f"{name}: {groups.size} groups cannot be shared equally among {samples} segments")
        ends.append(groups)
    ids = _checked_ids(name, idx, rows)
    bounds = BAG_BOUNDS(*[_unrounded(name, "offset", x, idx.size) for x in ends], attrs=Limit(name, idx.size))
    entries = [ids if ids.ndim == 1 else ids.reshape(ids.size), bounds]
    if values is not None:
        values = _as_vector(name, "values", values, like, dtype)
        if values.size == idx.size:
            entries.append(values.astype(dtype, copy=False))
        elif values.size:
            raise ValueError(f"{name}: got {values.size} values for {idx.size} ids; give one for each id, or None")
    return _Bags(tuple(entries), samples, ends[-1].size // samples if samples else 1)


def _maxima(table: ndarray, ids: ndarray, bounds: ndarray, weights: ndarray | None = None) -> ndarray:
    rows = LOOK_UP(table, ids) if weights is None else LOOK_UP(table, ids) * weights[:, None]
    winners = WINNERS(rows, bounds)
    return WHERE(winners < 0, 0, take_along_axis(rows, winners, 0))


def _pool(name: str, mode: str, table: ndarray, idx: ndarray, values: Any, segments: Any, groups: Any) -> ndarray:
    dtype = common_float(name, table=table)
    bags = _as_bags(name, len(table), table, idx, values, segments, groups)
    pooled = (_maxima if mode == "max" and bags.entries[0].size else POOL)(table, *bags.entries)
    pooled = (bags.averaged(pooled) if mode == "mean" else pooled).astype(dtype, copy=False)
    return pooled if is_certainly(bags.each, "==", 1) else pooled.reshape(bags.samples, bags.each * table.shape[1])


@operation
def ksum(
    embeddings: ArrayLike,
    idx: ArrayLike,
    values: ArrayLike | None,
    segments: ArrayLike,
    groups: ArrayLike | None = None,
    average: bool = False,
) -> ndarray:
    """The sum of `values[j] * embeddings[idx[j]]` over each bag, with shape (samples, groups * columns).

    `segments` hold the offset in `idx` at which each sample ends, and `groups`, if any, those of its equally many
    bags. None or empty `values` are ones. `average` divides by the number of entries. An empty bag gives zeros.
    """
    table = _as_table("ksum", embeddings)
    ids = _as_vector("ksum", "idx", idx, table)
    return _pool("ksum", "mean" if average else "sum", table, ids, values, segments, groups)


@operation
def ksum_grad(
    embeddings_or_shape: ArrayLike | Ints,
    idx: ArrayLike,
    values: ArrayLike | None,
    segments: ArrayLike,
    groups: ArrayLike | None,
    grad: ArrayLike,
    average: bool = False,
) -> ndarray:
    """The dense gradient of `ksum`'s table, given that of its result. Only the table's shape matters."""
    name, given = "ksum_grad", as_array(embeddings_or_shape)
    precision = None
    if given.ndim == 1 and given.size == 2:
        sizes = given.tolist() if isinstance(embeddings_or_shape, ndarray) else embeddings_or_shape
        shape = as_ints(name, "the shape", [int(x) if x % 1 == 0 else x for x in sizes])  # type: ignore[union-attr]
        if any(size < 0 for size in shape):
            raise ValueError(f"{name}: the table's shape {shape} has a negative size")
    else:
        shape = _as_table(name, given).shape
        precision = given.dtype if is_float(given.dtype) else None
    g = as_array(grad, precision if isinstance(grad, list | tuple) else None)
    if g.dtype.kind in "biu":
        g = g.astype("float32" if precision is None else precision)
    dtype = common_float(name, gradient=g)
    bags = _as_bags(name, shape[0], g, _as_vector(name, "idx", idx, g), values, segments, groups)
    if g.shape != (wanted := (bags.samples, bags.each * shape[1])):
        raise ValueError(f"{name}: grad must have the shape of ksum's result, {wanted}, not {g.shape}")
    g = g.astype(computing(dtype), copy=False).reshape(bags.samples * bags.each, shape[1])
    return SPREAD(bags.averaged(g) if average else g, *bags.entries, attrs=(shape, dtype))


@operation
def embedding_bag(table: ndarray, mode: str, idx: Any, values: Any, segments: Any, groups: Any) -> ndarray:
    """What `nn.EmbeddingBag` computes."""
    name = "EmbeddingBag"
    if segments is None:
        if isinstance(idx, tuple) and hasattr(idx, "segments"):
            raise TypeError(f"{name}: got a whole batch of bags as idx; unpack it, as in layer(*bags)")
        idx = _as_numbers(name, "idx", idx, table)
        if idx.ndim < 2 or groups is not None:
            raise ValueError(
                f"{name}: needs segments, unless idx has the axes (samples, ids) or (samples, groups, ids) and no "
                f"groups are given; its shape is {idx.shape}. Call it as layer(idx, segments=ends)"
            )
        if values is not None:
            values = _as_numbers(name, "values", values, table, computing(table.dtype))
            if values.shape != idx.shape:
                raise ValueError(f"{name}: values must have the shape of idx, {idx.shape}, not {values.shape}")
            values = values.reshape(idx.size)
        samples, each = len(idx), math.prod(idx.shape[1:-1])
        ends = arange(1, samples * each + 1, dtype=INT64, device=table.device) * idx.shape[-1]
        pooled = _pool(name, mode, table, idx, values, ends, None)
        return pooled.reshape(samples, each * table.shape[1])
    return _pool(name, mode, table, _as_vector(name, "idx", idx, table), values, segments, groups)


@operation
def embedding(
    data: ArrayLike,
    weight: ArrayLike,
    input_dim: int | None = None,
    output_dim: int | None = None,
    dtype: DTypeLike | None = None,
    sparse_grad: bool = False,
) -> ndarray:
    """The row of `weight` for each id in `data`, along a new last axis. Negative ids are out of range.

    `input_dim`, `output_dim` and `dtype`, if given, must be the weight's. The gradient travels as rows whatever
    `sparse_grad` is, and stays so if the weight was made a variable with `stype='row_sparse'`.
    """
    name, table = "embedding", _as_table("embedding", weight)
    if any(given not in (None, size) for given, size in zip((input_dim, output_dim), table.shape, strict=True)):
        raise ValueError(f"{name}: got {input_dim=} and {output_dim=}, but the weight has shape {table.shape}")
    if dtype is not None and as_dtype(dtype) != table.dtype:
        raise TypeError(f"{name}: dtype is {as_dtype(dtype)}, but the weight is {table.dtype}; cast it with astype")
    ids = as_ids(name, data, len(table), table)
    if not is_float(table.dtype):
        return table[ids]
    if ids.ndim == 1:
        return LOOK_UP(table, ids)
    return LOOK_UP(table, ids.reshape(ids.size)).reshape(*ids.shape, table.shape[1])
