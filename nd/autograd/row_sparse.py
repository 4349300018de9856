"""Gradients that are zero but for some rows.

Their number changes at every step, so nothing here is traced, recorded or compiled.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.backends.builder import run_now
from glueball.backends.device import Device
from glueball.backends.dtypes import INT64, DType, computing, is_float
from glueball.backends.interface import backend_of
from glueball.backends.lowering.embedding import coalesce_now, contiguous, joined_now, spread_now, spreads_in_place
from glueball.backends.shapes import Ints, Shape, as_ints
from glueball.nd.core.asarray import ArrayLike, as_array, from_host
from glueball.nd.core.conversion import CAST
from glueball.nd.core.modes import stop_tracing, unrecorded
from glueball.nd.core.tape import Rows
from glueball.nd.core.versions import announce_write
from glueball.nd.core.writes import store
from glueball.nd.ops.nn.embedding_operators import expanded
from glueball.nd.ops.primitives.arguments import whole_numbers
from glueball.nd.ops.primitives.gather import true_positions
from glueball.pyx.array import allocate, ndarray
from glueball.pyx.kernels import rows_error


class RowSparse:
    """A gradient of this `shape` that has `values` in the rows that `indices` name, and zeros in all others.

    The indices are int64, sorted and unique. The values are floats, and may be changed in place.
    """

    __slots__ = ("_indices", "_shape", "_values")

    stype = "row_sparse"

    def __init__(self, indices: ArrayLike, values: ArrayLike, shape: Ints) -> None:
        stop_tracing("it makes a RowSparse")
        shape = as_ints("RowSparse", "the shape", shape)
        rows, values = whole_numbers("RowSparse", "indices", indices), as_array(values)
        if not is_float(values.dtype) or rows.dtype != INT64:
            raise TypeError(f"RowSparse: needs whole indices and float values, not {rows.dtype} and {values.dtype}")
        if not shape or min(shape) < 0 or rows.ndim != 1 or values.shape != (len(rows), *shape[1:]):
            raise ValueError(
                f"RowSparse: indices of shape {rows.shape} and values of shape {values.shape} do not give rows of "
                f"shape {shape}; each index needs one row"
            )
        if (is_outside := (rows < 0) | (rows >= shape[0])).any():
            at = is_outside.argmax()
            raise IndexError(f"RowSparse: index {rows[at]} at position {at} is out of range for {shape[0]} rows")
        if (falls := rows[1:] <= rows[:-1]).any():
            at = falls.argmax() + 1
            raise ValueError(
                f"RowSparse: index {rows[at]} at position {at} follows {rows[at - 1]}; they must be sorted and unique"
            )
        self._shape = shape
        self._hold(from_host(rows, INT64, values.device), joined_now([_in_dtype(values, values.dtype)]))

    @classmethod
    def _unchecked(cls, indices: ndarray, values: ndarray, shape: Shape) -> "RowSparse":
        result = cls.__new__(cls)
        result._shape = shape
        result._hold(indices, values)
        return result

    def _hold(self, indices: ndarray, values: ndarray) -> None:
        """Takes C-ordered arrays that nothing else refers to."""
        indices._read_only = True
        self._indices, self._values = indices, values

    def _take_over(self, other: "RowSparse") -> None:
        self._hold(other._indices, other._values)

    def _clear(self) -> None:
        self._take_over(no_rows(self._shape, self.dtype, self.device))

    @property
    def indices(self) -> ndarray:
        """The rows that are stored, in a read-only array."""
        return self._indices

    @property
    def values(self) -> ndarray:
        """One row for each index."""
        return self._values

    @values.setter
    def values(self, values: ArrayLike) -> None:
        self._values[...] = values  # which `grad.values *= 2` ends with

    @property
    def shape(self) -> Shape:
        """The shape of the dense form."""
        return self._shape

    @property
    def dtype(self) -> DType:
        """The dtype of the values."""
        return self._values.dtype

    @property
    def device(self) -> Device:
        """The device that holds the indices and the values."""
        device: Device = self._values.device
        return device

    def todense(self) -> ndarray:
        """A new array of the whole shape."""
        stop_tracing("it reads a RowSparse")
        dense = allocate(self._shape, computing(self.dtype), self.device)
        if dense.size:
            spread_now(dense, _in_dtype(self._values, dense.dtype), _within(self._indices, len(dense)))
        return _in_dtype(dense, self.dtype)

    def asnumpy(self) -> NDArray[Any]:
        """The dense form as a NumPy array."""
        return self.todense()._fetch()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a RowSparse cannot be seen as an array without a copy")
        return self.asnumpy().astype(self.dtype if dtype is None else dtype, copy=False)

    def __reduce__(self) -> tuple[type, tuple[ndarray, ndarray, Shape]]:
        return RowSparse, (self._indices, self._values, self._shape)

    def __repr__(self) -> str:
        return f"<RowSparse {self.dtype} of shape {self._shape}, with {len(self._indices)} rows stored>"


def _within(indices: ndarray, rows: int) -> ndarray:
    """Kernels trust them, and another library could have written to them through DLPack."""
    values = indices._host() if backend_of(indices.device).is_host else indices
    if values.size and (values.min() < 0 or values.max() >= rows):
        raise rows_error()
    return indices


def _in_dtype(values: ndarray, dtype: DType) -> ndarray:
    """C-ordered. On the CPU, NumPy saves compiling a program for a size that will not come again."""
    if values.dtype == dtype and values._contiguous:
        return values
    if not backend_of(values.device).is_host:
        return CAST.execute(values, attrs=dtype)[0]
    return from_host(values._host(), dtype, values.device)


def no_rows(shape: Shape, dtype: DType, device: Device) -> RowSparse:
    return RowSparse._unchecked(allocate((0,), INT64, device), allocate((0, *shape[1:]), dtype, device), shape)


def nonzero_rows(dense: ndarray) -> RowSparse:
    with unrecorded():
        (indices,) = true_positions((dense != 0).any(axis=tuple(range(1, dense.ndim))))
        return RowSparse._unchecked(indices, dense[indices], dense.shape)


def coalesced(term: Rows) -> RowSparse:
    """With the bits that the dense form has in those rows."""
    shape, dtype = term.table
    indices, values = coalesce_now(shape[0], *term.arrays)
    return RowSparse._unchecked(indices, _in_dtype(values, dtype), shape)


def summed(parts: Sequence[RowSparse]) -> RowSparse:
    """Adds them in this order. The result may be one of them."""
    first, *others = [part for part in parts if len(part.indices)] or parts[:1]
    if not others:
        return first
    ids = joined_now([_within(part.indices, first.shape[0]) for part in parts])
    cotangents = joined_now([_in_dtype(part.values, first.dtype) for part in parts])
    return coalesced(Rows((first.shape, first.dtype), (cotangents, ids)))


def add_rows(target: ndarray, rows: RowSparse, what: str) -> None:
    """`target += rows`, unseen by the tape."""
    update_rows("sgd", target, rows, (), (1, numpy.inf, 0, -1), False, what)


def update_rows(
    rule: str,
    weight: ndarray,
    rows: RowSparse,
    states: Sequence[ndarray],
    numbers: Sequence[float],
    decays: bool,
    what: str,
) -> None:
    """Runs a `RowUpdate` kernel on a weight of the gradient's shape and dtype, and on states in its computing dtype."""
    if not rows.values.size:
        return
    targets = [weight, *states]
    arrays = list(map(contiguous, targets))
    for array in arrays:
        announce_write(array, what)
    count = len(rows.indices)
    kernel = backend_of(weight.device).kernels.RowUpdate(
        rule, weight.dtype, count, len(weight), rows.values.size // count, decays, numbers
    )
    unread = [weight] * (2 - len(states))  # the kernel has places for two states
    run_now("update_rows", kernel, [rows.indices, rows.values, *arrays, *unread], written=[2, 3, 4])
    for target, array in zip(targets, arrays, strict=True):
        if array is not target:
            store(target, array, what)


def store_expanded(target: ndarray, term: Rows, what: str) -> None:
    """Without a temporary, where the target's dtype and layout allow. It must not overlap the term's arrays."""
    suits_kernel = spreads_in_place(target.device) or target.dtype == computing(target.dtype)
    if target.size and target._contiguous and suits_kernel:
        announce_write(target, what)
        spread_now(target, *term.arrays)
    else:
        store(target, expanded(term), what)


def add_expanded(target: ndarray, terms: Sequence[Rows], what: str) -> None:
    """`target +=` the sum of the terms, unseen by the tape. It must not overlap their arrays."""
    if not spreads_in_place(target.device):
        add_rows(target, summed(list(map(coalesced, terms))), what)
    elif len(terms) == 1 and target.size and target._contiguous:
        announce_write(target, what)
        spread_now(target, *terms[0].arrays, adds=True)
    else:
        store(target, target + expanded_sum(terms), what)


def expanded_sum(terms: Sequence[Rows]) -> ndarray:
    total: ndarray = functools.reduce(operator.add, map(expanded, terms))
    return total
