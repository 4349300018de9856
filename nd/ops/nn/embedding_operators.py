"""The operators behind embeddings.

Pooling, spreading and the entries' dot products are the three derivatives of one form, the sum over the entries of
`weight * dot(table[id], cotangents[bag])`, so each one's gradients are the other two. Their kernels trust the ids and
the bounds, which must come from `CHECK_IDS` and `BAG_BOUNDS`.
"""

from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import INT64, computing
from glueball.backends.lowering import embedding as lowerings
from glueball.backends.lowering.indexing import Picked, gather
from glueball.backends.shapes import Spec
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.modes import is_recording
from glueball.nd.core.operator import Constant, Kind, Operator
from glueball.nd.core.tape import Rows
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call


class Limit(NamedTuple):
    """The rows that ids may name, or the entries that offsets count. `name` is the function's, for errors."""

    name: str
    length: int


CHECK_IDS = Operator(
    "check_ids",
    Kind.OPAQUE,
    infer=lambda limit, idx: Spec(idx.shape, INT64),
    lowering=lambda builder, call, idx: lowerings.check_ids(builder, call.attrs.name, call.attrs.length, idx),
    gradient=Constant.ZERO,
)
CHECK_IDS.may_fail = True


def _checked_bounds(limit: Limit, role: str, ends: NDArray[Any]) -> NDArray[Any]:
    bounds = numpy.zeros(len(ends) + 1)
    bounds[1:] = ends
    is_bad = (bounds[1:] < bounds[:-1]) | (bounds[1:] > limit.length) | (bounds[1:] != numpy.floor(bounds[1:]))
    if is_bad.any():
        position = int(is_bad.argmax())
        raise lowerings.offset_error(*limit, role, position, ends[position].item(), bounds[position])
    if bounds[-1] != limit.length:
        raise lowerings.last_offset_error(*limit, role, len(ends), bounds[-1])
    return bounds


def _bounds(limit: Limit, segments: NDArray[Any], groups: NDArray[Any] | None = None) -> NDArray[Any]:
    of_samples = _checked_bounds(limit, "segments", segments)
    if groups is None:
        return of_samples
    bounds, each = _checked_bounds(limit, "groups", groups), len(groups) // len(segments)
    if (differs := bounds[each::each] != of_samples[1:]).any():
        sample = int(differs.argmax())
        raise lowerings.group_error(limit.name, sample, each, groups[(sample + 1) * each - 1], segments[sample])
    return bounds


# Zero, and then the end of each bag.
BAG_BOUNDS = HostOperator(
    "bag_bounds",
    _bounds,
    inputs="segments groups",
    infer=lambda limit, *ends: Spec((ends[-1].size + 1,), INT64),
    gradient=Constant.ZERO,
)


def _table_gradient(call: Call, cotangents: ndarray, *entries: ndarray | None) -> ndarray | Rows:
    table = call.inputs[0]
    rows = Rows((table.shape, table.dtype), (cotangents, *(x for x in entries if x is not None)))
    return expanded(rows) if is_recording() else rows


def expanded(rows: Rows) -> ndarray:
    return SPREAD(*rows.arrays, attrs=rows.table)


def _pooled(table: ndarray, ids: ndarray, bounds: ndarray | None, weights: ndarray | None = None) -> ndarray:
    if bounds is None:
        return LOOK_UP(table, ids)
    return POOL(table, ids, bounds) if weights is None else POOL(table, ids, bounds, weights)


# A table's rows, for ids of one axis.
LOOK_UP: Operator = Operator(
    "look_up",
    Kind.OPAQUE,
    inputs="table ids",
    infer=lambda attrs, table, ids: Spec((ids.size, table.shape[1]), table.dtype),
    lowering=lambda builder, call, table, ids: gather(builder, Picked((0,), 0, (0,)), table, ids),
    gradient=(lambda g, call, ids: _table_gradient(call, g, ids), Constant.ZERO),
)
# Each bag's sum. Weights are optional; they and the result have the dtype that the table is computed in.
POOL: Operator = Operator(
    "pool_bags",
    Kind.OPAQUE,
    inputs="table ids bounds weights",
    infer=lambda attrs, table, *entries: Spec((lowerings.bag_count(entries), table.shape[1]), computing(table.dtype)),
    lowering=lambda builder, call, table, *entries: lowerings.read_rows(
        builder, "pool", call.outputs[0], table, entries
    ),
    gradient=(
        lambda g, call, ids, bounds, weights: _table_gradient(call, g, ids, bounds, weights),
        Constant.ZERO,
        Constant.ZERO,
        lambda g, table, ids, bounds: DOT(table, g, ids, bounds),
    ),
)
# A table, whose shape and dtype are the attributes, with each bag's cotangent added to the rows that the bag names.
# Without bounds, each id is a bag.
SPREAD: Operator = Operator(
    "spread_bags",
    Kind.OPAQUE,
    inputs="cotangents ids bounds weights",
    infer=lambda table, *inputs: Spec(*table),
    lowering=lambda builder, call, *inputs: lowerings.spread(builder, call.outputs[0], *inputs),
    gradient=(
        lambda g, ids, bounds, weights: _pooled(g, ids, bounds, weights),
        Constant.ZERO,
        Constant.ZERO,
        lambda g, cotangents, ids, bounds: DOT(g, cotangents, ids, bounds),
    ),
)
# For each entry, the dot product of its row and its bag's cotangent.
DOT: Operator = Operator(
    "dot_entries",
    Kind.OPAQUE,
    inputs="table cotangents ids bounds",
    infer=lambda attrs, table, cotangents, ids, bounds: Spec(ids.shape, computing(table.dtype)),
    lowering=lambda builder, call, table, cotangents, *entries: lowerings.read_rows(
        builder, "dot", call.outputs[0], table, entries, cotangents
    ),
    gradient=(
        lambda g, call, cotangents, ids, bounds: _table_gradient(call, cotangents, ids, bounds, g),
        lambda g, table, ids, bounds: POOL(table, ids, bounds, g),
        Constant.ZERO,
        Constant.ZERO,
    ),
)
# From a row for each entry: the first entry that has the maximum of each bag and column, or -1 for an empty bag.
WINNERS = Operator(
    "bag_winners",
    Kind.OPAQUE,
    inputs="rows bounds",
    infer=lambda attrs, rows, bounds: Spec((bounds.size - 1, rows.shape[1]), INT64),
    lowering=lambda builder, call, rows, bounds: lowerings.read_rows(
        builder,
        "winners",
        call.outputs[0],
        rows,
        [bounds, bounds],  # it reads no ids
    ),
    gradient=Constant.ZERO,
)
