"""Makes a model fail on the values and sizes on which Glueball raises, where ONNX's own operators may take them."""

import functools
import string
from collections.abc import Callable, Sequence
from typing import Any

from glueball.backends.dtypes import FLOAT64, INT64, is_float
from glueball.backends.lowering.indexing import Picked
from glueball.formats.onnx.writer import CHECKS, Function, Tensor, Writer
from glueball.nd.ops.nn.embedding_operators import Limit
from glueball.pyx import formulas
from glueball.pyx.sizes import Size, holds_sizes

_END = 2**63 - 1


def _checks(*names: str) -> Callable[[Function], Function]:
    def register(check: Function) -> Function:
        CHECKS.update(dict.fromkeys(names, check))
        return check

    return register


def is_whole_within(w: Writer, x: Tensor, least: str, end: str) -> str:
    """Whether each element is a whole number from `least` up to but not including `end`, which are int64."""
    dtype = FLOAT64 if is_float(x.dtype) else INT64
    if x.dtype.kind == "u":  # the largest of which the cast makes negative
        least = w("Max", least, w.constant(0))
    wide = w.cast(x, dtype)
    is_within = w("And", w("GreaterOrEqual", wide, w.cast(least, dtype)), w("Less", wide, w.cast(end, dtype)))
    return w("And", is_within, w("Equal", w("Floor", wide), wide)) if dtype == FLOAT64 else is_within


def check_sizes(w: Writer, done: set[Any], is_due: Callable[[formulas.Condition], bool] = lambda _: True) -> None:
    """Adds a check for each condition on sizes that is not `done`. A check's own formulas may bring further ones."""
    while pending := [x for x in w.symbols.to_check() if x[:3] not in done and is_due(x)]:
        for condition in pending:
            w.check(condition)
            done.add(condition[:3])


@_checks("checked")
def _checked(w: Writer, complaint: Any, x: Tensor, is_bad: Tensor) -> Sequence[str]:
    shown = {"limit": "<size>" if type(complaint.limit) is Size else complaint.limit}  # a node's name is fixed
    parts = string.Formatter().parse(complaint.message)
    message = "".join(text if field is None else f"{text}{shown.get(field, '<value>')}" for text, field, _, _ in parts)
    return [*w.require(w("Not", is_bad), message, x), is_bad]


@_checks("convolution", "convolution_input_gradient")
def _filters(w: Writer, attrs: Any, x: Tensor, weight: Tensor, *bias: Tensor) -> Sequence[str]:
    """onnxruntime ends the process if they are empty."""
    if not holds_sizes(weight.shape):
        return [x, weight, *bias]
    holds = w("Greater", w("Size", weight), w.constant(0))
    return [x, *w.require(holds, "convolution: the weight is empty", weight), *bias]


@_checks("gather")
def _indices(w: Writer, picked: Picked, x: Tensor, *indices: Tensor) -> Sequence[str]:
    sizes = [w.size(x, axis) for axis in picked.axes]
    are_good = [is_whole_within(w, index, w("Neg", size), size) for index, size in zip(indices, sizes, strict=True)]
    reason = f"an index is not a whole number, or is out of range for axis {' or '.join(map(str, picked.shown_axes))}"
    return [x, *w.require(functools.reduce(functools.partial(w, "And"), are_good), reason, *indices)]


@_checks("scatter", "scatter_add")
def _targets(w: Writer, picked: Picked, x: Tensor, value: Tensor, *indices: Tensor) -> Sequence[str]:
    return [x, value, *_indices(w, picked, x, *indices)[1:]]


@_checks("check_ids")
def _ids(w: Writer, limit: Limit, idx: Tensor) -> Sequence[str]:
    holds = is_whole_within(w, idx, w.constant(0), w.number(limit.length))
    return w.require(holds, f"{limit.name}: an id is not a whole number, or names no row of the table", idx)


def _labels(w: Writer, labels: Tensor, classes: str) -> list[str]:
    holds = is_whole_within(w, labels, w.constant(0), classes)
    return w.require(holds, "softmax_cross_entropy: a label is not a whole number, or names no class", labels)


CHECKS["softmax_cross_entropy"] = lambda w, axis, x, labels: [x, *_labels(w, labels, w.size(x, axis))]
CHECKS["label_mask"] = lambda w, classes, labels: _labels(w, labels, w.number(classes))


def _offsets(w: Writer, name: str, role: str, ends: Tensor) -> str:
    holds = is_whole_within(w, ends, w.constant(0), w.constant(_END))
    (whole,) = w.require(holds, f"{name}: an offset of {role} is negative or not a whole number", ends)
    whole = w.cast(whole, INT64)
    rises = w("LessOrEqual", w.sliced(whole, 0, 0, -1), w.sliced(whole, 0, 1, _END))
    return w.require(rises, f"{name}: an offset of {role} falls below the one before", whole)[0]


@_checks("bag_bounds")
def _bounds(w: Writer, attrs: Any, *ends: Tensor) -> Sequence[str]:
    """`_entries` checks the rest, since only the operators that read the bounds are given the ids."""
    name = attrs.name
    segments, *groups = (_offsets(w, name, role, x) for role, x in zip(("segments", "groups"), ends, strict=False))
    if not groups:
        return [segments]
    samples, count, one = w.size(segments, 0), w.size(groups[0], 0), w.constant(1)
    each = w("Div", count, w("Max", samples, one))
    shared = w("Equal", w("Mul", each, samples), count)
    (each,) = w.require(shared, f"{name}: the groups cannot be shared equally among the segments", each)
    last = w("Gather", groups[0], w("Sub", w("Mul", w("Add", w.count_to(samples), one), each), one))
    reason = f"{name}: each sample's last group must end where the sample does"
    return [segments, *w.require(w("Equal", last, segments), reason, *groups)]


def _entries(w: Writer, entries: Tensor, bounds: Tensor) -> list[str]:
    holds = w("Equal", w("Gather", bounds, w.constant(-1)), w.size(entries, 0))
    return w.require(holds, "the last offset of the bags is not the number of ids", bounds)


@_checks("pool_bags")
def _pool(w: Writer, attrs: Any, table: Tensor, ids: Tensor, bounds: Tensor, *weights: Tensor) -> Sequence[str]:
    return [table, ids, *_entries(w, ids, bounds), *weights]


CHECKS["bag_winners"] = lambda w, attrs, rows, bounds: [rows, *_entries(w, rows, bounds)]
