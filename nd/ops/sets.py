"""Arrays as sets. A value's gradient goes to its first occurrence."""

import math
from typing import Any, NamedTuple

import numpy

from glueball.backends.dtypes import BOOL, FLOAT16, INT64, as_dtype, dtype_kind, is_bfloat16
from glueball.backends.interface import backend_of
from glueball.backends.shapes import Spec, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays, from_host
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.modes import is_recording, sized_by_values
from glueball.nd.core.operator import Constant
from glueball.nd.core.tape import Flat, is_differentiable, set_outputs
from glueball.nd.core.views import moveaxis
from glueball.nd.ops.manipulation.joining import concatenate
from glueball.nd.ops.primitives.filling import arange, full, ones
from glueball.nd.ops.primitives.gather import true_positions
from glueball.nd.ops.primitives.take import take
from glueball.nd.ops.reductions.cumulative import cumsum
from glueball.nd.ops.sorting import argsort, as_comparable, lexsort, sort
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import edge_of
from glueball.pyx.operation import operation


class UniqueAllResult(NamedTuple):
    values: ndarray
    indices: ndarray
    inverse_indices: ndarray
    counts: ndarray


class UniqueCountsResult(NamedTuple):
    values: ndarray
    counts: ndarray


class UniqueInverseResult(NamedTuple):
    values: ndarray
    inverse_indices: ndarray


def _runs(a: ndarray, axis: int | None, equal_nan: bool) -> tuple[ndarray, ndarray]:
    """The stable order of the elements or slices, and whether each in that order differs from the one before."""
    if axis is None or a.ndim == 1:
        order = argsort(a, None)
        ordered = a.ravel()[order]
        differs = ordered[1:] != ordered[:-1]
        if equal_nan:
            differs = differs & (ordered[:-1] == ordered[:-1])  # only NaN follows NaN
    else:
        rows = moveaxis(a, axis, 0).reshape(a.shape[axis], math.prod(a.shape[:axis] + a.shape[axis + 1 :]))
        order = lexsort(rows.T[::-1]) if rows.size else arange(len(rows), dtype=INT64, device=a.device)
        ordered = rows[order]
        differs = (ordered[1:] != ordered[:-1]).any(1)
    return order, concatenate([ones(min(order.size, 1), BOOL, device=a.device), differs])


def _unique_by_operators(
    a: ndarray, index: bool, inverse: bool, counts: bool, axis: int | None, equal_nan: bool
) -> list[ndarray]:
    order, is_new = _runs(a, axis, equal_nan)
    (starts,) = true_positions(is_new)
    first = order[starts]
    results = [take(a, first, axis)]
    if index:
        results.append(first)
    if inverse:
        results.append((cumsum(is_new) - 1)[argsort(order)].reshape(a.shape if axis is None else order.shape))
    if counts:
        results.append(concatenate([starts, full(1, order.size, INT64, device=a.device)])[1:] - starts)
    return results


def _unique(a: ndarray, index: bool, inverse: bool, counts: bool, axis: int | None, equal_nan: bool) -> list[ndarray]:
    # NumPy puts slices of float16 with a NaN first, and cannot order the NaNs of bfloat16 at all.
    numpy_misplaces_nan = is_bfloat16(a.dtype) or (axis is not None and a.dtype == FLOAT16)
    if numpy_misplaces_nan or not backend_of(a.device).is_host:
        return _unique_by_operators(a, index, inverse, counts, axis, equal_nan)
    source = edge_of(a) if is_recording() else None
    # Finding the positions takes a slower sort, so it is done only if they or a gradient are wanted.
    gathers = is_differentiable(source)
    flags = (index or gathers, inverse, counts)
    with numpy.errstate(all="ignore"):
        found = numpy.unique(a._read(), *flags, axis, equal_nan=equal_nan)  # type: ignore[call-overload]
    results = [from_host(x, as_dtype(x.dtype), a.device) for x in (found if isinstance(found, tuple) else [found])]
    if source is not None:  # they are on the tape, with a gradient of zero
        node = Flat([source])
        node.differentiable_outputs = 0
        set_outputs(node, results)
    if gathers:
        results[0] = take(a, results[1] if index else results.pop(1), axis)
    return results


@operation
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements, or slices along `axis`, always sorted.

    On request they come in a tuple with their first positions, the indices that rebuild the input, and their counts.
    """
    a = as_array(ar)
    axis = None if axis is None else one_axis("unique", axis, a.ndim)
    flags = map(bool, (return_index, return_inverse, return_counts))
    results = sized_by_values(_unique, a, *flags, axis, bool(equal_nan))
    return results[0] if len(results) == 1 else tuple(results)


@operation
def unique_all(x: ArrayLike, /) -> UniqueAllResult:
    """All four results of `unique`, by name. Each NaN is distinct."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


@operation
def unique_counts(x: ArrayLike, /) -> UniqueCountsResult:
    """The sorted distinct elements and how often each occurs. Each NaN is distinct."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


@operation
def unique_inverse(x: ArrayLike, /) -> UniqueInverseResult:
    """The sorted distinct elements and the indices into them that rebuild the input. Each NaN is distinct."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


@operation
def unique_values(x: ArrayLike, /) -> ndarray:
    """The sorted distinct elements. Each NaN is distinct."""
    return sized_by_values(_unique, as_array(x), False, False, False, None, False)[0]


class _Membership(NamedTuple):
    assume_unique: bool
    invert: bool
    kind: Any


_ISIN = HostOperator(
    "isin",
    lambda how, x, members: numpy.isin(x, members, how.assume_unique, how.invert, kind=how.kind),
    inputs="x members",
    infer=lambda how, x, members: Spec(x.shape, BOOL),
    gradient=Constant.ZERO,
)


@operation
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> ndarray:
    """Whether each element is among `test_elements`, or with `invert` whether it is not."""
    if kind not in (None, "sort", "table"):
        raise ValueError(f"isin: kind must be None, 'sort' or 'table', not {kind!r}")
    x, members = as_comparable(element, test_elements)
    if kind == "table" and not {dtype_kind(x.dtype), dtype_kind(members.dtype)} <= set("biu"):
        raise ValueError(f"isin: kind='table' needs integers or bools, not {x.dtype} and {members.dtype}")
    return _ISIN(x, members, attrs=_Membership(bool(assume_unique), bool(invert), kind))


def _as_sets(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool) -> list[ndarray]:
    return [x.ravel() if assume_unique else unique(x) for x in as_arrays(ar1, ar2)]


@operation
def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> ndarray | tuple[ndarray, ndarray, ndarray]:
    """The sorted values that both arrays hold and, on request, their first positions in each."""
    if not return_indices:
        merged = sort(concatenate(_as_sets(ar1, ar2, assume_unique)))
        return merged[:-1][merged[1:] == merged[:-1]]
    values, places = zip(*(unique(x, return_index=True) for x in as_arrays(ar1, ar2)), strict=True)
    merged = concatenate(values)
    order = argsort(merged)
    merged, positions = merged[order], concatenate(places)[order]
    is_pair = merged[1:] == merged[:-1]
    return merged[:-1][is_pair], positions[:-1][is_pair], positions[1:][is_pair]


@operation
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> ndarray:
    """The distinct values of `ar1` that `ar2` lacks: sorted or, with `assume_unique`, in their own order."""
    first, second = _as_sets(ar1, ar2, assume_unique)
    return first[isin(first, second, invert=True)]


@operation
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> ndarray:
    """The sorted values that just one of the arrays holds."""
    first, second = _as_sets(ar1, ar2, assume_unique)
    return sort(concatenate([first[isin(first, second, invert=True)], second[isin(second, first, invert=True)]]))


@operation
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> ndarray:
    """The sorted values that either array holds."""
    return sized_by_values(_unique, concatenate([ar1, ar2], None), False, False, False, None, True)[0]
