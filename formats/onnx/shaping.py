"""Converters of constants, views, indexing and writes."""

import functools
from typing import Any

from glueball.backends.dtypes import INT64
from glueball.backends.lowering.indexing import Picked
from glueball.formats.graph.model import Batch, Elements, Host, Progression
from glueball.formats.onnx.writer import CONVERTERS, Tensor, Type, Writer, converts, static

_BEFORE_THE_START = -(2**63)

CONVERTERS.update(
    identity=lambda w, attrs, out, x: x,
    detach=lambda w, attrs, out, x: x,
    checked=lambda w, attrs, out, x, is_bad: x,
    reshape=lambda w, attrs, out, x: w.reshaped(x, out.shape),
    transpose=lambda w, order, out, x: w.transposed(x, order),
    concatenate=lambda w, axis, out, *parts: w("Concat", *(w.cast(x, out.dtype) for x in parts), axis=axis),
    mask_fill=lambda w, attrs, out, x, value, mask: w("Where", mask, value, x),
)


@converts("constant")
def _constant(w: Writer, values: Host | Elements | Progression, out: Type) -> str:
    if isinstance(values, Host):
        return w.constant(values.made(), out.dtype)
    if isinstance(values, Elements):
        return w.reshaped(w.vector(values.values, out.dtype), out.shape)
    counted = w.count_to(w("ReduceProd", w.vector(values.shape), keepdims=0))
    flat = w("Add", w("Mul", counted, w.number(values.step)), w.number(values.start))
    return w.reshaped(w.cast(flat, out.dtype), values.shape)


@converts("broadcast_to", "fill")
def _broadcast(w: Writer, attrs: None, out: Type, x: Tensor) -> str:
    given = (1,) * (len(out.shape) - x.ndim) + x.shape
    return w("Expand", x, w.vector([new if old == 1 else 1 for old, new in zip(given, out.shape, strict=True)]))


def _slice(w: Writer, x: str, axis: int, start: Any, count: Any, step: Any) -> str:
    bounds: list[Any]
    if any(isinstance(number, Batch) for number in (start, count, step)):
        # A formula may give a negative bound, which must not count from the end.
        zero, first = w.number(0), w.number(start)
        stop = w("Add", first, w("Mul", w.number(count), w.number(step)))
        last = w("Max", stop, zero)
        if not isinstance(step, Batch) and step < 0:
            is_to_the_start = w("And", w("Less", stop, zero), w("GreaterOrEqual", first, zero))
            last = w("Where", is_to_the_start, w.number(_BEFORE_THE_START), last)
        bounds = [w("Max", first, zero), last]
    else:
        bounds = [start, start + count * step if start + count * step >= 0 else _BEFORE_THE_START]
    return w("Slice", x, *(w.vector([number]) for number in (*bounds, axis, step)))


@converts("index")
def _index(w: Writer, index: tuple[Any, ...], out: Type, x: str) -> str:
    """An item is `...` for a whole axis."""
    axis = 0
    for item in index:
        if item is None:
            x = w.unsqueezed(x, [axis])
        elif isinstance(item, tuple):
            x = _slice(w, x, axis, *item)
        elif item is not ...:
            x = w("Gather", x, w.number(item), axis=axis)
            continue
        axis += 1
    return x


@converts("diagonal")
def _diagonal(w: Writer, k: int, out: Type, x: Tensor) -> str:
    rows, columns, size = static((*x.shape[-2:], out.shape[-1]))
    start = max(-static(k), 0) * columns + max(k, 0)
    flat = w.reshaped(x, (*x.shape[:-2], rows * columns))
    return w("Gather", flat, w.constant([start + step * (columns + 1) for step in range(size)]), axis=-1)


@converts("gather")
def _gather(w: Writer, picked: Picked, out: Type, x: Tensor, *indices: Tensor) -> str:
    if picked.axes == (picked.position,):
        return w("Gather", x, w.cast(indices[0], INT64), axis=picked.position)
    others = [axis for axis in range(x.ndim) if axis not in picked.axes]
    whole = [w.cast(index, INT64) for index in indices]
    common = w("Shape", functools.reduce(functools.partial(w, "Add"), whole))
    stacked = w("Concat", *(w.unsqueezed(w("Expand", index, common), [-1]) for index in whole), axis=-1)
    gathered = w("GatherND", w.transposed(x, [*picked.axes, *others]), stacked)
    rank = max(index.ndim for index in indices)
    cut = rank + picked.position
    return w.transposed(gathered, [*range(rank, cut), *range(rank), *range(cut, rank + len(others))])


def _update(select: Any, adds: bool, w: Writer, attrs: Any, out: Type, x: Tensor, value: str, *indices: Tensor) -> str:
    """Reading the elements' own positions through the same index tells where the values go."""
    size, shape = w("Size", x), w("Shape", x)
    everywhere = w.count_to(size)
    positions = Tensor(w("Reshape", everywhere, shape, allowzero=1), Type(INT64, x.shape))
    targets, old, new = w.flat(select(w, attrs, out, positions, *indices)), w.flat(x), w.flat(value)
    if adds:
        result = w("ScatterElements", old, targets, new, reduction="add")
    else:  # ONNX leaves open which of several writes to one place wins, but not which number is the largest
        order = w("Add", w.count_to(w("Size", targets)), size)
        sources = w("ScatterElements", everywhere, targets, order, reduction="max")
        result = w("Gather", w("Concat", old, new, axis=0), sources)
    return w("Reshape", result, shape, allowzero=1)


CONVERTERS.update(
    index_set=functools.partial(_update, _index, False),
    scatter=functools.partial(_update, _gather, False),
    scatter_add=functools.partial(_update, _gather, True),
)


@converts("label_mask")
def _label_mask(w: Writer, classes: Any, out: Type, labels: Tensor) -> str:
    return w("Equal", w.unsqueezed(w.cast(labels, INT64), [-1]), w.count_to(w.number(classes)))
