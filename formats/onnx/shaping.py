"""Converters of constants, views, indexing and writes."""

import functools
from typing import Any

from glueball.backends.dtypes import INT64
from glueball.backends.lowering.indexing import Picked
from glueball.formats.onnx.writer import CONVERTERS, Tensor, Type, Writer, converts
from glueball.nd.core.size_values import Counting
from glueball.pyx.sizes import holds_sizes, structure

_BEFORE_THE_START = -(2**63)

CONVERTERS.update(
    constant=lambda w, literal, out: w.constant(literal.values(), out.dtype),
    mask_positions=lambda w, count, out, mask: w.true_positions(mask),
    identity=lambda w, attrs, out, x: x,
    detach=lambda w, attrs, out, x: x,
    checked=lambda w, attrs, out, x, is_bad: x,
    reshape=lambda w, attrs, out, x: w.reshaped(x, out.shape),
    transpose=lambda w, order, out, x: w.transposed(x, order),
    concatenate=lambda w, axis, out, *parts: w("Concat", *(w.cast(x, out.dtype) for x in parts), axis=axis),
    mask_fill=lambda w, attrs, out, x, value, mask: w("Where", mask, value, x),
)


@converts("counting")
def _counting(w: Writer, counting: Counting, out: Type) -> str:
    if not out.shape:
        return w.number(counting.start, out.dtype)
    steps = w("Mul", w.count_to(w.number(out.shape[0])), w.number(counting.step))
    return w.cast(w("Add", steps, w.number(counting.start)), out.dtype)


@converts("broadcast_to", "fill")
def _broadcast(w: Writer, attrs: None, out: Type, x: Tensor) -> str:
    given = (1,) * (len(out.shape) - x.ndim) + x.shape
    return w(
        "Expand",
        x,
        w.vector([1 if structure(old) == structure(new) else new for old, new in zip(given, out.shape, strict=True)]),
    )


def _slice(w: Writer, x: str, axis: int, start: Any, count: Any, step: Any) -> str:
    bounds: list[Any]
    if holds_sizes((start, count, step)):
        # A formula may give a negative bound, which must not count from the end.
        zero, first = w.number(0), w.number(start)
        stop = w("Add", first, w("Mul", w.number(count), w.number(step)))
        last = w("Max", stop, zero)
        if step < 0:
            is_to_the_start = w("And", w("Less", stop, zero), w("GreaterOrEqual", first, zero))
            last = w("Where", is_to_the_start, w.number(_BEFORE_THE_START), last)
        bounds = [w("Max", first, zero), last]
    else:
        bounds = [start, start + count * step if start + count * step >= 0 else _BEFORE_THE_START]
    return w("Slice", x, *(w.vector([number]) for number in (*bounds, axis, step)))


@converts("index")
def _index(w: Writer, index: tuple[Any, ...], out: Type, given: Tensor) -> str:
    x, axis, remaining = str(given), 0, iter(given.shape)
    for item in index:
        if item is None:
            x = w.unsqueezed(x, [axis])
        elif isinstance(item, tuple):
            x = x if structure(item) == structure((0, next(remaining), 1)) else _slice(w, x, axis, *item)
        else:
            w.symbols.require(next(remaining), ">=", 1)
            x = w("Gather", x, w.number(item), axis=axis)
            continue
        axis += 1
    return x


@converts("diagonal")
def _diagonal(w: Writer, k: int, out: Type, x: Tensor) -> str:
    rows, columns = x.shape[-2:]
    steps = w("Mul", w.count_to(w.number(out.shape[-1])), w.number(columns + 1))
    places = w("Add", steps, w.number(-k * columns if k < 0 else k))
    return w("Gather", w.reshaped(x, (*x.shape[:-2], rows * columns)), places, axis=-1)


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
