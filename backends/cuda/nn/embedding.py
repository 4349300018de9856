"""The kernels for embedding tables and their gradients."""

from collections.abc import Sequence

from glueball.backends.cuda import transfers
from glueball.backends.cuda.indexing import Ranker, Sorter
from glueball.backends.cuda.launch import BLOCK, Checked, Kernel, Launch, c_type, laid_end_to_end
from glueball.backends.dtypes import FLOAT64, INT64, DType
from glueball.pyx.kernels import ROW_RULES, rows_error

_BAGS = "rows.hpp sorting.cuh masked.cuh bags.cuh"
_UPDATES = "rows.hpp updates.cuh"
_MOST_SUMMING_BLOCKS = 1024


class Bags(Kernel):
    can_be_skipped = True  # but for zeroing a gradient

    def __init__(
        self,
        mode: str,
        dtype: DType,
        bounded: bool,
        weighted: bool,
        bags: int,
        rows: int,
        width: int,
        stride: int,
        count: int,
    ) -> None:
        self._mode, self._is_bounded, self._is_weighted = mode, bounded, weighted
        real = c_type(dtype)
        if mode not in ("spread", "transpose"):
            name, threads = ("dots", count) if mode == "dot" else (mode, bags * width)
            self._last = Launch(_BAGS, f"{name}<{real}>", threads, (bags, count, width, stride))
            return
        self._sorter, self._ranker, self._table_bytes = Sorter(count), Ranker(count), rows * width * dtype.itemsize
        *self._parts, self.workspace = laid_end_to_end(
            self._sorter.workspace,
            count,
            self._ranker.workspace,
            count * INT64.itemsize,
            max(count, 1) * dtype.itemsize,
        )
        self._reorder = Launch(_BAGS, f"reorder<{real}>", count, bags, count)
        if mode == "spread":
            self._last = Launch(_BAGS, f"spread<{real}>", count * width, count, width)
        else:
            self._last = Launch(_BAGS, "list_rows", self._ranker.threads, count, self._ranker.tiles)

    def __call__(self, *addresses: int) -> None:
        ids = addresses[0]
        bounds = addresses[1] if self._is_bounded else 0
        weights = addresses[2] if self._is_weighted else 0
        if not self.workspace:
            return self._last(ids, bounds, weights, *addresses[3:])
        sorting, firsts, ranks, bags, ordered_weights = (addresses[-1] + offset for offset in self._parts)
        ordered = self._sorter.sort(ids, sorting)
        if self._mode == "spread":
            cotangents, table = addresses[3:5]
            self._reorder(ordered, bounds, weights, bags, ordered_weights, firsts)
            transfers.set_bytes(table, 0, self._table_bytes)
            self._last(ordered, bags, ordered_weights, cotangents, table)
        else:
            bags, starts, ordered_weights, used, found = addresses[3:8]
            self._reorder(ordered, bounds, weights, bags, ordered_weights, firsts)
            self._ranker.rank(firsts, ranks)
            self._last(ordered, firsts, ranks, starts, used, found)


class RowUpdate(Launch):
    workspace = Checked.workspace

    def __init__(
        self, rule: str, dtype: DType, count: int, rows: int, width: int, decays: bool, numbers: Sequence[float]
    ) -> None:
        function, padded = f"update_rows<{c_type(dtype)}, {ROW_RULES.index(rule)}>", [*numbers, *[0] * 9][:9]
        super().__init__(_UPDATES, function, count * width, count, width, decays, *map(float, padded))
        self._check = Checked(Launch(_UPDATES, "check_rows", count, count, rows), lambda *_: rows_error())

    def __call__(self, *addresses: int) -> None:
        self._check(addresses[0], addresses[-1])
        super().__call__(*addresses[:-1])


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
