"""Bags of ids on their kernels. `entries` are checked ids, then maybe the bags' bounds, then maybe weights."""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeVar

from glueball.backends.buffer import Block, Buffer
from glueball.backends.builder import Builder, run_now
from glueball.backends.device import Device
from glueball.backends.dtypes import INT64, DType, computing, index_dtype
from glueball.backends.interface import Kernel, backend_of
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import Shape
from glueball.pyx import kernels
from glueball.pyx.array import allocate, ndarray
from glueball.pyx.program import Program

Operand = TypeVar("Operand", Buffer, ndarray)
_ENTRY_WORDS = kernels.BAG_ENTRY_BYTES // INT64.itemsize


def bag_count(entries: Sequence[Operand]) -> int:
    return entries[1].size - 1 if len(entries) > 1 else entries[0].size


def _kernel(device: Device, mode: str, dtype: DType, entries: Sequence[Operand], table: Shape, step: int) -> Kernel:
    is_bounded, is_weighted = len(entries) > 1, len(entries) > 2
    bags = backend_of(device).kernels.Bags
    return bags(mode, dtype, is_bounded, is_weighted, bag_count(entries), *table, step, entries[0].size)


def _all_three(entries: Sequence[Operand]) -> list[Operand]:
    """The ids take the place of what a kernel is told not to read."""
    return [entries[at] if at < len(entries) else entries[0] for at in range(3)]


def check_ids(builder: Builder, name: str, rows: int, idx: Buffer) -> Buffer:
    dtype = index_dtype(idx.dtype)
    kernel = builder.kernels.CheckIds(name, dtype, idx.shape, rows)
    return builder.compute(kernel, [pointwise.dense(builder, idx, None, dtype)], idx.shape, INT64)


def _shown(offset: float) -> float:
    return offset if offset % 1 else int(offset)


def offset_error(name: str, entries: int, role: str, position: int, value: float, previous: float) -> ValueError:
    if value % 1:
        fault = "is not a whole number"
    elif value > entries:
        fault = f"lies beyond the {entries} ids"
    else:
        fault = f"falls below {int(previous)}"
    return ValueError(
        f"{name}: offset {_shown(value)} at position {position} of {role} {fault}; give the end of each bag in idx"
    )


def last_offset_error(name: str, entries: int, role: str, count: int, value: float) -> ValueError:
    last = f"end with {_shown(value)} at position {count - 1}" if count else "are empty"
    return ValueError(
        f"{name}: {role} {last}, but there are {entries} ids; give the end of each bag in idx, not its start"
    )


def group_error(name: str, sample: int, each: int, group_end: float, sample_end: float) -> ValueError:
    return ValueError(
        f"{name}: offset {int(group_end)} at position {(sample + 1) * each - 1} of groups ends sample {sample}, "
        f"which segments end at {int(sample_end)}; each sample's last group must end where the sample does"
    )


def read_rows(
    builder: Builder, mode: str, out: ndarray, table: Buffer, entries: Sequence[Buffer], *more: Buffer
) -> Buffer:
    """Runs a kernel that reads a table, and whose result is laid out like `out`."""
    if table.shape[1] > 1 and table.strides[1] != 1:
        table = pointwise.dense(builder, table)
    reads = [
        *_all_three([pointwise.dense(builder, x) for x in entries]),
        table,
        *(pointwise.widen(builder, x) for x in more),
    ]
    kernel = _kernel(builder.device, mode, table.dtype, entries, table.shape, table.strides[0])
    return builder.compute(kernel, reads, out.shape, out.dtype)


def spreads_in_place(device: Device) -> bool:
    """Whether one kernel fills a table of any float dtype, or adds to it, without learning which rows are used."""
    return "scatter_sums" in backend_of(device).fused_operators


def _spread_into(builder: Builder, adds: bool, table: Buffer, cotangents: Buffer, *entries: Buffer) -> Buffer:
    if table.size:
        dtype = cotangents.dtype if computing(cotangents.dtype) == computing(table.dtype) else computing(table.dtype)
        reads = _all_three([pointwise.dense(builder, x) for x in entries])
        reads.append(pointwise.dense(builder, cotangents, dtype=dtype))
        sizes = bag_count(entries), (table.shape[0], table.size // table.shape[0]), entries[0].size
        kernel = builder.kernels.Spread(table.dtype, dtype, len(entries) > 1, len(entries) > 2, *sizes, adds)
        builder.run(kernel, reads, [table])
    return table


def spread(builder: Builder, out: ndarray, cotangents: Buffer, *entries: Buffer) -> Buffer:
    if spreads_in_place(builder.device):
        return _spread_into(builder, False, builder.new(out.shape, out.dtype), cotangents, *entries)
    reads = [*_all_three([pointwise.dense(builder, x) for x in entries]), pointwise.widen(builder, cotangents)]
    table = builder.new(out.shape, computing(out.dtype))
    scratch = builder.new((entries[0].size, _ENTRY_WORDS), INT64)
    builder.run(_kernel(builder.device, "spread", table.dtype, entries, out.shape, 0), reads, [table, scratch])
    return pointwise.cast(builder, table, out.dtype)


def contiguous(x: ndarray, dtype: DType | None = None) -> ndarray:
    """C-ordered, and in `dtype` if that is given. It copies only if it must."""
    return x.astype(x.dtype if dtype is None else dtype, copy=not x._contiguous)


@functools.lru_cache(64)
def _spreading_program(device: Device, adds: bool, *layouts: Any) -> Program:
    builder = Builder(device, "spread_bags")
    operands = [builder.input(Buffer(Block(0, is_scratch=False), 0, *layout).layout()) for layout in layouts]
    _spread_into(builder, adds, *operands)
    return builder.finish([])


def spread_now(table: ndarray, cotangents: ndarray, *entries: ndarray, adds: bool = False) -> None:
    """Overwrites a C-ordered table that is not empty.

    It is of float32 or float64, and nothing `adds` to it, unless the device `spreads_in_place`.
    """
    if spreads_in_place(table.device):
        arrays = (table, cotangents, *entries)
        _spreading_program(table.device, adds, *[(x.shape, x._strides, x.dtype) for x in arrays])(arrays, ())
        return
    scratch = allocate((entries[0].size, _ENTRY_WORDS), INT64, table.device)
    kernel = _kernel(table.device, "spread", table.dtype, entries, (len(table), table.size // len(table)), 0)
    operands = [*_all_three(list(map(contiguous, entries))), contiguous(cotangents, table.dtype), table, scratch]
    run_now("spread_bags", kernel, operands, written=[4])


def coalesce_now(rows: int, cotangents: ndarray, *entries: ndarray) -> tuple[ndarray, ndarray]:
    """The rows that the entries name, in order, and what `spread` would give for them, in the computing dtype.

    Only the kernels find out how many those are, so no compiled program could serve twice.
    """
    count, dtype, device = entries[0].size, computing(cotangents.dtype), cotangents.device
    ids, bounds, used, found = (allocate((n,), INT64, device) for n in (count, count + 1, count, 1))
    transposed, distinct = [ids, bounds, allocate((count,), dtype, device)], 0
    if count:
        scratch = allocate((2 * count, _ENTRY_WORDS), INT64, device)
        operands = [*_all_three(list(map(contiguous, entries))), *transposed, used, found, scratch]
        run_now("sort_ids", _kernel(device, "transpose", dtype, entries, (rows, 0), 0), operands)
        distinct = int(found._fetch()[0])
    values = allocate((distinct, *cotangents.shape[1:]), dtype, device)
    if values.size:
        width = math.prod(cotangents.shape[1:])
        bags = [ids, bounds[: distinct + 1], ids]
        kernel = _kernel(device, "pool", cotangents.dtype, bags, (len(cotangents), width), width)
        run_now("sum_rows", kernel, [*transposed, contiguous(cotangents), values])
    return joined_now([used[:distinct]]), values


def joined_now(parts: Sequence[ndarray]) -> ndarray:
    """The concatenation of C-ordered arrays that differ only in their first size."""
    first = parts[0]
    whole = allocate((sum(map(len, parts)), *first.shape[1:]), first.dtype, first.device)
    backend_of(whole.device).concatenate(whole, parts)
    return whole
