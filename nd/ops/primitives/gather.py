"""The operators behind index arrays and masks."""

import numpy

from glueball.backends.dtypes import BOOL, INT64
from glueball.backends.interface import backend_of
from glueball.backends.lowering import indexing as lowerings
from glueball.backends.lowering.indexing import Picked
from glueball.backends.shapes import Shape, Spec, broadcast_shapes
from glueball.nd.core.operator import Constant, Kind, Operator, Update
from glueball.nd.core.tape import Patch, Selection
from glueball.nd.core.writes import write
from glueball.nd.ops.primitives.elementwise import WHERE
from glueball.nd.ops.primitives.filling import zeros
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call


def common_shape(*indices: ndarray) -> Shape:
    try:
        return broadcast_shapes("index arrays", *(index.shape for index in indices))
    except ValueError as error:
        raise IndexError(str(error)) from None


def _gather_gradient(g: ndarray, indices: list[ndarray], call: Call) -> list[Patch | None]:
    return [Patch(call.inputs[0], (), g, Selection(SCATTER_ADD, call.attrs, indices)), *[None] * len(indices)]


GATHER: Operator = Operator(
    "gather",
    Kind.OPAQUE,
    inputs="x *indices",
    infer=lambda picked, x, *indices: Spec(picked.result_shape(x.shape, common_shape(*indices)), x.dtype),
    lowering=lambda builder, call, x, *indices: lowerings.gather(builder, call.attrs, x, *indices),
    gradient=_gather_gradient,
    checks_values=True,
)
# Whether each index is the last one that names its place along axes of these sizes.
LAST_WRITES = Operator(
    "last_writes",
    Kind.OPAQUE,
    inputs="*indices",
    infer=lambda sizes, *indices: Spec(common_shape(*indices), BOOL),
    lowering=lambda builder, call, *indices: lowerings.last_writes(builder, call.attrs, *indices),
    gradient=Constant.ZERO,
)


def _gather_last(picked: Picked, x: ndarray, *indices: ndarray) -> ndarray:
    gathered = GATHER(x, *indices, attrs=picked)
    if all(index.size == 1 for index in indices):
        return gathered
    last = LAST_WRITES(*indices, attrs=tuple(x.shape[axis] for axis in picked.axes))
    return WHERE(last.reshape(picked.result_shape((1,) * x.ndim, last.shape)), gathered, False)


SCATTER = Update("scatter", lowerings.scatter, _gather_last)
SCATTER_ADD = Update(
    "scatter_add", lowerings.scatter_add, lambda picked, x, *indices: GATHER(x, *indices, attrs=picked), adds=True
)


def count_true(mask: ndarray) -> int:
    return int(numpy.count_nonzero(mask._read()) if backend_of(mask.device).is_host else mask.sum())


def _select_gradient(g: ndarray, mask: ndarray, call: Call) -> ndarray:
    spread = zeros(mask.shape, g.dtype, device=g.device)
    write(spread, g, "backward", Selection(MASK_ASSIGN, call.attrs, [mask]))
    return spread


# These take a mask of the array's shape. The first three are told how many elements it picks.
MASK_SELECT: Operator = Operator(
    "mask_select",
    Kind.OPAQUE,
    inputs="x mask",
    infer=lambda count, x, mask: Spec((count,), x.dtype),
    lowering=lambda builder, call, x, mask: lowerings.mask_select(builder, call.attrs, x, mask),
    gradient=(_select_gradient, Constant.ZERO),
)
MASK_POSITIONS = Operator(
    "mask_positions",
    Kind.OPAQUE,
    inputs="mask",
    infer=lambda count, mask: Spec((count,), INT64),
    lowering=lambda builder, call, mask: lowerings.positions(builder, mask, builder.new((call.attrs,), INT64)),
    gradient=Constant.ZERO,
)
MASK_ASSIGN = Update("mask_assign", lowerings.mask_assign, lambda count, x, mask: MASK_SELECT(x, mask, attrs=count))
MASK_FILL = Update("mask_fill", lowerings.mask_fill, lambda attrs, x, mask: WHERE(mask, x, False))
MASK_FILL.may_fail = False


def true_positions(mask: ndarray) -> list[ndarray]:
    """An index array for each axis of a mask that has at least one. It reads the mask's values."""
    return first_positions(mask, count_true(mask))


def first_positions(mask: ndarray, count: int) -> list[ndarray]:
    """`true_positions` of a mask that is known to pick `count` elements."""
    flat = MASK_POSITIONS(mask, attrs=count)
    positions = []
    for size in reversed(mask.shape[1:]):
        rows = flat // max(size, 1)
        positions.append(flat - rows * size)
        flat = rows
    return [flat, *reversed(positions)]
