"""Gather and scatter, with the CPU's rule that the last write wins, and sums that have one order."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from glueball.backends.builder import Builder
from glueball.backends.cuda.launch import (
    BLOCK,
    PACK_BYTES,
    ByAlignment,
    Generated,
    Kernel,
    Launch,
    Number,
    bits_type,
    c_type,
    index_type,
    laid_end_to_end,
    pack_width,
)
from glueball.backends.cuda.radix_sort import SORT_HEADERS, Sorter
from glueball.backends.dtypes import FLOAT32, FLOAT64, DType, is_float
from glueball.backends.lowering.indexing import Moves, offset_range
from glueball.backends.shapes import Shape, dense_strides

_PIECE, _LONGEST_SHORT_RUN, _LANES, _RUN_BYTES = 64, 128, 8, 24  # as in run_sums.cuh
# Most pieces start no long run, and are quicker to skip than a block is to start. A prime shares out bags of any size.
_MOST_JOINING_BLOCKS = 1021


class Columns(NamedTuple):
    """What an index moves. `outer` and `inner` are axes of (size, stride in the array, stride in the values)."""

    outer: Sequence[Shape]
    inner: Sequence[Shape]
    array_step: int  # that all offsets of rows are multiples of
    value_step: int

    def pack_width(self, itemsize: int) -> int:
        if not self.inner or tuple(self.inner[-1][1:]) != (1, 1):
            return 1
        strides = [stride for axis in (*self.outer, *self.inner[:-1]) for stride in axis[1:]]
        return pack_width(itemsize, self.inner[-1][0], self.array_step, self.value_step, *strides)

    def in_packs(self, width: int, indices: int) -> list[Shape]:
        """The shape and the two operands' strides, with an axis for the indices."""
        *inner, (size, array_stride, value_stride) = self.inner or [(1, 0, 0)]
        last = (size // width, array_stride * width, value_stride * width)
        return list(zip(*self.outer, (indices, 0, 0), *inner, last, strict=True))


class RunSums(Kernel):
    """Sums of rows for each of the `bags` or, without that number, for each key of sorted entries.

    It takes the ids and the bounds, or the sorted entries and 0, then weights or 0, the values and the array. `mode`
    is a `SumMode`. A key's row lies `key_step` times it into the array, by default the columns' own step.
    """

    can_be_skipped = True

    def __init__(
        self,
        mode: str,
        dtype: DType,
        given: DType,
        columns: Columns,
        count: int,
        bags: int | None = None,
        key_step: int | None = None,
    ) -> None:
        self._mode, self._dtype, self._given, self._columns = mode, dtype, given, columns
        self._count, self._bags, self._key_step = count, bags, key_step or columns.array_step
        self._pieces = count // _PIECE if count > _LONGEST_SHORT_RUN else 0
        row_bytes = math.prod(columns.in_packs(1, 1)[0]) * (FLOAT64 if is_float(given) else given).itemsize
        _, self._sums, self.workspace = laid_end_to_end(self._pieces * _RUN_BYTES + 1, self._pieces * row_bytes)
        self._wide = self._kernels(columns.pack_width(given.itemsize))

    def _kernels(self, width: int) -> list[Kernel]:
        shape, in_array, in_values = self._columns.in_packs(width, 1)
        picked, packs, pieces = len(self._columns.outer), math.prod(shape), self._pieces
        in_piece = [0 if axis == picked else stride for axis, stride in enumerate(dense_strides(shape))]
        kind, runs, candidates = "SortedRuns", "{p0, n8}", self._count
        if self._bags is not None:
            kind, runs, candidates = "BagRuns", "{p0, p1, n0, n8}", self._bags
        threads = (pieces + candidates) * packs
        types = [kind, c_type(self._given), c_type(self._dtype), width, self._mode, index_type(threads), picked]
        sums = f"RunSums<{', '.join(map(str, types))}, {len(shape)}>"
        sums += f"{{{runs}, p2, p3, p4, p5, p6, n1, n2, n3, n4, n5, n6}}"
        numbers: list[Number] = [candidates, self._columns.value_step, self._key_step]
        numbers += [shape, in_values, in_array, in_piece, pieces, self._count]
        headers = ["rows.hpp", *SORT_HEADERS.split(), "run_sums.cuh"]
        blocks = min(pieces * -(-packs // _LANES), _MOST_JOINING_BLOCKS)
        return [
            Generated(headers, f"{sums}.sum_short_runs(n7, n0);", threads, numbers),
            Generated(headers, f"{sums}.sum_long_runs(n7);", blocks * BLOCK, numbers),
        ]

    @functools.cached_property
    def _narrow(self) -> list[Kernel]:
        return self._kernels(1)

    def __call__(self, *addresses: int) -> None:
        values, array, workspace = addresses[3:]
        for kernel in self._narrow if (values | array) % PACK_BYTES else self._wide:
            kernel(*addresses, workspace + self._sums)


def _copying(moves: Moves, columns: Columns) -> Kernel:
    def make(width: int) -> Kernel:
        shape, *strides = columns.in_packs(width, moves.indices)
        size, element = math.prod(shape), bits_type(moves.dtype.itemsize)
        function = f"{moves.mode}<{element}, {width}, {index_type(size)}, {len(moves.outer)}>"
        return Launch(f"{SORT_HEADERS} indexed.cuh", function, size, shape, *strides, moves.step)

    return ByAlignment(make, columns.pack_width(moves.dtype.itemsize))


def _adding(moves: Moves, columns: Columns) -> Kernel:
    dtype, parts = moves.dtype, 1
    if dtype.kind == "c":  # as pairs of real numbers
        dtype, parts = FLOAT32 if dtype.itemsize == 8 else FLOAT64, 2
        outer, inner = ([(size, 2 * first, 2 * second) for size, first, second in axes] for axes in columns[:2])
        columns = Columns(outer, [*inner, (2, 1, 1)], 2 * columns.array_step, 2 * columns.value_step)
    return RunSums("CONTINUES", dtype, dtype, columns, moves.indices, key_step=parts)


class _Scatter(Kernel):
    can_be_skipped = True

    def __init__(self, moves: Moves, columns: Columns, sorter: Sorter) -> None:
        self._sorter, self._adds = sorter, moves.mode == "scatter_add"
        self.launches_many = sorter.launches_many
        self._move = (_adding if self._adds else _copying)(moves, columns)
        _, self._pieces, self.workspace = laid_end_to_end(sorter.workspace, self._move.workspace)

    def __call__(self, *addresses: int) -> None:
        offsets, values, array, workspace = addresses
        ordered = self._sorter.sort(offsets, workspace)
        if self._adds:
            self._move(ordered, 0, 0, values, array, workspace + self._pieces)
        else:
            self._move(ordered, values, array)


def moving_kernel(builder: Builder, moves: Moves, picked_axes: Sequence[tuple[int, int]]) -> Kernel:
    gap = math.gcd(*(stride for size, stride in picked_axes if size > 1))
    columns = Columns(moves.outer, moves.inner, gap, moves.step)
    if moves.mode == "gather":
        return _copying(moves, columns)
    return _Scatter(moves, columns, Sorter(moves.indices, *offset_range(picked_axes), max(gap, 1)))
