"""Lowerings that sort and search. The sort is always stable, and a partition is a whole sort."""

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.launch import Launch, bits_type, c_type
from glueball.backends.dtypes import BOOL, INT64, dtype_kind, numpy_promotion
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import moved_last
from glueball.pyx.dispatch import Call

HEADERS = "sorting.cuh ordering.cuh"
_FIRST_FAN, _FAN = 16, 4


def sorted_with_positions(
    builder: Builder, x: Buffer, axis: int, descending: bool = False, positions: Buffer | None = None
) -> tuple[Buffer, Buffer]:
    """Given the `positions` from an earlier sort, it breaks ties by that order."""
    size, width, order = x.shape[axis], 1, moved_last(axis, x.ndim)
    values = pointwise.dense(builder, x, order) if positions is None else taken(builder, x, axis, positions)
    while positions is None or width < size:
        fan = _FIRST_FAN if width == 1 else _FAN
        numbers = (x.size, size, width, fan, descending, positions is not None)
        merged = [builder.new(x.shape, dtype, order) for dtype in (x.dtype, INT64)]
        kernel = Launch(HEADERS, f"merge_in_rows<{c_type(x.dtype)}>", x.size, *numbers)
        builder.run(kernel, [values, values if positions is None else positions], merged)
        (values, positions), width = merged, width * fan
    return values, positions


def taken(builder: Builder, x: Buffer, axis: int, positions: Buffer) -> Buffer:
    """`x` in the order that `sorted_with_positions` found for another array."""
    order = moved_last(axis, x.ndim)
    kernel = Launch(HEADERS, f"take_in_rows<{bits_type(x.dtype.itemsize)}>", x.size, x.size, x.shape[axis])
    return builder.compute(kernel, [pointwise.dense(builder, x, order), positions], x.shape, x.dtype, order)


def sort(builder: Builder, call: Call, x: Buffer) -> Buffer:
    return sorted_with_positions(builder, x, call.attrs.axis, call.attrs.descending)[0]


def argsort(builder: Builder, call: Call, x: Buffer) -> Buffer:
    return sorted_with_positions(builder, x, call.attrs.axis, call.attrs.descending)[1]


def ranks(builder: Builder, call: Call, x: Buffer) -> Buffer:
    kernel = Launch(HEADERS, "invert_in_rows", x.size, x.size, x.shape[call.attrs.axis])
    return builder.compute(kernel, [argsort(builder, call, x)], x.shape, INT64, moved_last(call.attrs.axis, x.ndim))


def lexsort(builder: Builder, call: Call, first: Buffer, *others: Buffer) -> Buffer:
    _, positions = sorted_with_positions(builder, first, call.attrs)
    for key in others:
        _, positions = sorted_with_positions(builder, key, call.attrs, positions=positions)
    return positions


def comparable(builder: Builder, *operands: Buffer) -> list[Buffer]:
    """Dense, and in the dtype in which NumPy compares them, which is wide enough for all."""
    dtype = numpy_promotion(*(x.dtype for x in operands))
    return [pointwise.dense(builder, x, dtype=dtype) for x in operands]


def searchsorted(builder: Builder, call: Call, a: Buffer, v: Buffer) -> Buffer:
    a, v = comparable(builder, a, v)
    kernel = Launch(HEADERS, f"search_sorted<{c_type(a.dtype)}>", v.size, v.size, a.size, call.attrs == "right")
    return builder.compute(kernel, [a, v], v.shape, INT64)


def isin(builder: Builder, call: Call, x: Buffer, members: Buffer) -> Buffer:
    mixes_signs = {dtype_kind(x.dtype), dtype_kind(members.dtype)} == {"i", "u"}  # float64 would round them
    if mixes_signs:
        x, members = (pointwise.cast(builder, each, INT64) for each in (x, members))
    x, members = comparable(builder, x, members)
    members, _ = sorted_with_positions(builder, members.view((members.size,), (1,)), 0)
    numbers = (x.size, members.size, call.attrs.invert, mixes_signs)
    kernel = Launch(HEADERS, f"is_member<{c_type(x.dtype)}>", x.size, *numbers)
    return builder.compute(kernel, [members, x], x.shape, BOOL)
