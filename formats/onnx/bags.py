"""Converters of embeddings and of pooling over ragged bags, whose number of entries only the running model knows."""

import math

from glueball.backends.dtypes import INT64, DType
from glueball.formats.onnx.writer import CONVERTERS, Tensor, Type, Writer, converts

_END = 2**63 - 1

CONVERTERS["look_up"] = lambda w, attrs, out, table, ids: w("Gather", table, ids)
CONVERTERS["check_ids"] = lambda w, limit, out, idx: w.cast(idx, INT64)
CONVERTERS["bag_bounds"] = lambda w, name, out, *ends: w("Concat", w.constant([0]), ends[-1], axis=0)


def _bag_of_each(w: Writer, rows: str, bounds: str) -> str:
    """In the shape of `rows`. An entry's bag is the number of bags that end at or before it."""
    ends, one = w.sliced(bounds, 0, 1, _END), w.constant(1)
    places = w("Expand", w.constant(0), w.vector([w("Add", w.size(rows, 0), one)]))
    marks = w("ScatterElements", places, ends, w("Expand", one, w("Shape", ends)), reduction="add")
    return w("Expand", w.unsqueezed(w.sliced(w("CumSum", marks, w.constant(0)), 0, 0, -1), [1]), w("Shape", rows))


def _reduced(w: Writer, reduction: str, start: float, dtype: DType, rows: str, bounds: str, bags: str) -> str:
    shape = w.vector([w("Sub", w.size(bounds, 0), w.constant(1)), w.size(rows, 1)])
    return w("ScatterElements", w("Expand", w.constant(start, dtype), shape), bags, rows, reduction=reduction)


@converts("pool_bags")
def _pool(w: Writer, attrs: None, out: Type, table: Tensor, ids: Tensor, bounds: Tensor, *weights: Tensor) -> str:
    rows = w.cast(w("Gather", table, ids), out.dtype)
    rows = w("Mul", rows, w.unsqueezed(weights[0], [1])) if weights else rows
    return _reduced(w, "add", 0, out.dtype, rows, bounds, _bag_of_each(w, rows, bounds))


@converts("bag_winners")
def _winners(w: Writer, attrs: None, out: Type, rows: Tensor, bounds: Tensor) -> str:
    bags, count = _bag_of_each(w, rows, bounds), w.size(rows, 0)
    maxima = _reduced(w, "max", -math.inf, rows.dtype, rows, bounds, bags)
    wins = w("Or", w("Equal", rows, w("GatherElements", maxima, bags)), w("IsNaN", rows))
    entries = w("Where", wins, w.unsqueezed(w.count_to(count), [1]), w.constant(_END))
    first = _reduced(w, "min", _END, INT64, entries, bounds, bags)
    return w("Where", w("Less", first, count), first, w.constant(-1))
