"""The kernels for embedding tables and their gradients."""

import functools
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.indexing import Ranker
from glueball.backends.cuda.launch import (
    BLOCK,
    WARP,
    ByAlignment,
    Kernel,
    Launch,
    RaisedAtOnce,
    c_type,
    laid_end_to_end,
    pack_width,
    power_of_two,
)
from glueball.backends.cuda.radix_sort import SORT_HEADERS, Sorter
from glueball.backends.cuda.scatter import Columns, RunSums
from glueball.backends.dtypes import FLOAT64, INT64, DType, computing, index_dtype
from glueball.backends.lowering import embedding, pointwise
from glueball.backends.shapes import Shape
from glueball.pyx.dispatch import Call
from glueball.pyx.kernels import ROW_RULES, rows_error

_BAGS = f"rows.hpp {SORT_HEADERS} bags.cuh"
_UPDATES = "rows.hpp updates.cuh"
_MOST_SUMMING_BLOCKS = 1024
_TERMS_FOR_A_THREAD = 8  # of a dot product


def bag_bounds(builder: Builder, call: Call, *ends: Buffer) -> Buffer:
    name, entries = call.attrs
    given = [pointwise.dense(builder, x) for x in (ends[0], ends[-1])]
    (samples, bags), dtypes = (x.size for x in given), [index_dtype(x.dtype) for x in given]

    def error(position: int, words: NDArray[Any]) -> Exception:
        rule, at = divmod(position, bags + 1)
        part = min(rule // 2, 1)
        role, count = [("segments", samples), ("groups", bags)][part]
        value, other = words.view(dtypes[part])[0].item(), words.view(FLOAT64)[1].item()
        if rule == 4:
            return embedding.group_error(name, at, bags // samples, value, other)
        if rule % 2:
            return embedding.last_offset_error(name, entries, role, count, value)
        return embedding.offset_error(name, entries, role, at, value, other)

    function = f"bounds<{', '.join(map(c_type, [*(x.dtype for x in given), *dtypes]))}>"
    kernel = Launch("bounds.cuh", function, bags + 1, samples, bags, entries, error=error)
    # Without bags, no bounds are safe for the entries.
    return builder.compute(kernel if bags or not entries else RaisedAtOnce(kernel), given, (bags + 1,), INT64)


class _OfEntries(Kernel):
    """Its first operands are the ids, the bounds and the weights, of which the last two may only be placeholders."""

    can_be_skipped = True

    def __init__(self, bounded: bool, weighted: bool) -> None:
        self._is_bounded, self._is_weighted = bounded, weighted

    def __call__(self, *addresses: int) -> None:
        ids, bounds, weights, *others = addresses
        self._run(ids, bounds * self._is_bounded, weights * self._is_weighted, *others)

    def _run(self, *addresses: int) -> None:
        raise NotImplementedError


class _Plain(_OfEntries):
    def __init__(self, bounded: bool, weighted: bool, kernel: Kernel) -> None:
        super().__init__(bounded, weighted)
        self._kernel, self.workspace = kernel, kernel.workspace

    def _run(self, *addresses: int) -> None:
        self._kernel(*addresses)


class _Transposition(_OfEntries):
    """Makes a bag of each row that is used, which holds the bags that use it."""

    def __init__(self, dtype: DType, bounded: bool, weighted: bool, bags: int, rows: int, count: int) -> None:
        super().__init__(bounded, weighted)
        self._sorter, self._ranker = Sorter(count, 0, rows - 1, bags=bags), Ranker(count)
        *self._parts, self.workspace = laid_end_to_end(self._sorter.workspace, count, self._ranker.workspace)
        self._reorder = Launch(_BAGS, f"reorder<{c_type(dtype)}>", count, count)
        self._list = Launch(_BAGS, "list_rows", self._ranker.threads, count, self._ranker.tiles)

    def _run(self, *addresses: int) -> None:
        ids, bounds, weights, bags, starts, ordered_weights, used, found = addresses[:8]
        sorting, firsts, ranks = (addresses[-1] + offset for offset in self._parts)
        ordered = self._sorter.sort(ids, sorting, bounds)
        self._reorder(ordered, weights, bags, ordered_weights, firsts)
        self._ranker.rank(firsts, ranks)
        self._list(ordered, firsts, ranks, starts, used, found)


@functools.lru_cache(16)  # a row-sparse gradient asks at every step
def Bags(
    mode: str, dtype: DType, bounded: bool, weighted: bool, bags: int, rows: int, width: int, stride: int, count: int
) -> Kernel:
    """`Spread` takes the place of the mode of that name."""
    sizes = bags, count, width, stride
    kernel: Kernel
    if mode == "transpose":
        return _Transposition(dtype, bounded, weighted, bags, rows, count)
    if mode == "pool":
        columns = Columns([], [(width, 1, 1)], width, stride)
        kernel = RunSums("REPLACES", computing(dtype), dtype, columns, count, bags)
    elif mode == "dot":
        team = power_of_two(width // _TERMS_FOR_A_THREAD, WARP)
        kernel = Launch(_BAGS, f"dots<{c_type(dtype)}>", count * team, sizes, team)
    else:
        kernel = Launch(_BAGS, f"winners<{c_type(dtype)}>", bags * width, sizes)
    return _Plain(bounded, weighted, kernel)


def _clearing(dtype: DType, size: int) -> Kernel:
    """Unlike a memset, it can be skipped."""

    def make(width: int) -> Kernel:
        return Launch(_BAGS, f"clear<{c_type(dtype)}, {width}>", size // width, size // width)

    return ByAlignment(make, pack_width(dtype.itemsize, size))


class Spread(_OfEntries):
    """Fills a table with the sums of the cotangents, or `adds` those to it. Both stay in their dtypes."""

    def __init__(
        self, dtype: DType, given: DType, bounded: bool, weighted: bool, bags: int, table: Shape, count: int, adds: bool
    ) -> None:
        super().__init__(bounded, weighted)
        rows, width = table
        self._clear = None if adds else _clearing(dtype, rows * width)
        self._sorter = Sorter(count, 0, rows - 1, bags=bags)
        self.launches_many = self._sorter.launches_many
        columns = Columns([], [(width, 1, 1)], width, width)
        self._sums = RunSums("ADDS" if adds else "REPLACES", dtype, given, columns, count)
        _, self._pieces, self.workspace = laid_end_to_end(self._sorter.workspace, self._sums.workspace)

    def _run(self, *addresses: int) -> None:
        ids, bounds, weights, cotangents, table, workspace = addresses
        if self._clear:
            self._clear(table)
        self._sums(self._sorter.sort(ids, workspace, bounds), 0, weights, cotangents, table, workspace + self._pieces)


class RowUpdate(Launch):
    """It writes into its program's inputs, so it is skipped if the check of the rows fails."""

    def __init__(
        self, rule: str, dtype: DType, count: int, rows: int, width: int, decays: bool, numbers: Sequence[float]
    ) -> None:
        function, padded = f"update_rows<{c_type(dtype)}, {ROW_RULES.index(rule)}>", [*numbers, *[0] * 9][:9]
        super().__init__(_UPDATES, function, count * width, count, width, decays, *map(float, padded))
        self._check = Launch(_UPDATES, "check_rows", count, count, rows, error=lambda *_: rows_error())

    def __call__(self, *addresses: int) -> None:
        self._check(addresses[0])
        super().__call__(*addresses)


class _SumOfSquares(Kernel):
    def __init__(self, dtype: DType, count: int, factor: float) -> None:
        blocks = max(1, min(count // BLOCK, _MOST_SUMMING_BLOCKS))
        self.workspace = blocks * FLOAT64.itemsize
        self._parts = Launch(_UPDATES, f"sum_scaled<{c_type(dtype)}, true>", blocks * BLOCK, count, factor)
        self._total = Launch(_UPDATES, "sum_scaled<double, false>", BLOCK, blocks, 1.0)

    def __call__(self, *addresses: int) -> None:
        values, total, parts = addresses
        self._parts(values, parts)
        self._total(parts, total)


def Scaling(dtype: DType, summed: bool, count: int, factor: float) -> Kernel:
    if summed:
        return _SumOfSquares(dtype, count, float(factor))
    return Launch(_UPDATES, f"scale<{c_type(dtype)}>", count, count, float(factor))
