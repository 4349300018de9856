"""Lowerings that sort and search. The sort is always stable, and a partition is a whole sort."""

import numpy

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.launch import Launch, bits_type, c_type
from glueball.backends.dtypes import BOOL, INT64, DType
from glueball.backends.lowering import pointwise
from glueball.pyx.dispatch import Call

HEADERS = "sorting.cuh ordering.cuh"
_FIRST_FAN, _FAN = 16, 4


def _in_rows(builder: Builder, x: Buffer, axis: int) -> Buffer:
    return pointwise.dense(builder, x, [*range(axis), *range(axis + 1, x.ndim), axis])


def _like(builder: Builder, rows: Buffer, dtype: DType) -> Buffer:
    return builder.new(rows.shape, dtype).view(rows.shape, rows.strides)


def sorted_with_positions(
    builder: Builder, x: Buffer, axis: int, descending: bool = False, positions: Buffer | None = None
) -> tuple[Buffer, Buffer]:
    """Given the `positions` from an earlier sort, it breaks ties by that order."""
    size, width = x.shape[axis], 1
    values = _in_rows(builder, x, axis) if positions is None else taken(builder, x, axis, positions)
    while positions is None or width < size:
        fan = _FIRST_FAN if width == 1 else _FAN
        numbers = (x.size, size, width, fan, descending, positions is not None)
        merged = [_like(builder, values, dtype) for dtype in (x.dtype, INT64)]
        kernel = Launch(HEADERS, f"merge_in_rows<{c_type(x.dtype)}>", x.size, *numbers)
        builder.run(kernel, [values, values if positions is None else positions], merged)
        (values, positions), width = merged, width * fan
    return values, positions


def taken(builder: Builder, x: Buffer, axis: int, positions: Buffer) -> Buffer:
    """`x` in the order that `sorted_with_positions` found for another array."""
    out = _like(builder, positions, x.dtype)
    kernel = Launch(HEADERS, f"take_in_rows<{bits_type(x.dtype.itemsize)}>", x.size, x.size, x.shape[axis])
    builder.run(kernel, [_in_rows(builder, x, axis), positions], [out])
    return out


def sort(builder: Builder, call: Call, x: Buffer) -> Buffer:
    return sorted_with_positions(builder, x, call.attrs.axis, call.attrs.descending)[0]


def argsort(builder: Builder, call: Call, x: Buffer) -> Buffer:
    return sorted_with_positions(builder, x, call.attrs.axis, call.attrs.descending)[1]


def ranks(builder: Builder, call: Call, x: Buffer) -> Buffer:
    positions = argsort(builder, call, x)
    out = _like(builder, positions, INT64)
    builder.run(Launch(HEADERS, "invert_in_rows", x.size, x.size, x.shape[call.attrs.axis]), [positions], [out])
    return out


def lexsort(builder: Builder, call: Call, first: Buffer, *others: Buffer) -> Buffer:
    _, positions = sorted_with_positions(builder, first, call.attrs)
    for key in others:
        _, positions = sorted_with_positions(builder, key, call.attrs, positions=positions)
    return positions


def comparable(builder: Builder, *operands: Buffer) -> list[Buffer]:
    """Dense, and in the dtype in which NumPy compares them, which is wide enough for all."""
    dtype = numpy.result_type(*(x.dtype for x in operands))
    return [pointwise.dense(builder, x, dtype=dtype) for x in operands]


def searchsorted(builder: Builder, call: Call, a: Buffer, v: Buffer) -> Buffer:
    (a, v), out = comparable(builder, a, v), builder.new(v.shape, INT64)
    kernel = Launch(HEADERS, f"search_sorted<{c_type(a.dtype)}>", v.size, v.size, a.size, call.attrs == "right")
    builder.run(kernel, [a, v], [out])
    return out


def isin(builder: Builder, call: Call, x: Buffer, members: Buffer) -> Buffer:
    mixes_signs = {x.dtype.kind, members.dtype.kind} == {"i", "u"}  # float64 would round them
    if mixes_signs:
        x, members = (pointwise.cast(builder, each, INT64) for each in (x, members))
    (x, members), out = comparable(builder, x, members), builder.new(x.shape, BOOL)
    members, _ = sorted_with_positions(builder, members.view((members.size,), (1,)), 0)
    numbers = (x.size, members.size, call.attrs.invert, mixes_signs)
    builder.run(Launch(HEADERS, f"is_member<{c_type(x.dtype)}>", x.size, *numbers), [members, x], [out])
    return out
