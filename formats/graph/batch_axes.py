"""Which sizes of a block's inputs may be the batch size."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from glueball.backends.shapes import Shape
from glueball.formats.graph.model import Batch, Ref, StoredCall, arrays_read, resolved
from glueball.formats.graph.recorder import Trace

InputShapes: TypeAlias = tuple[tuple[int | Batch | None, ...], ...]  # for each input
BatchAxis: TypeAlias = int | Sequence[int | None] | None

_MOST_GUESSES = 32
# The positions and names of the arguments that have an element for each entry of all bags, and that of `segments`.
_BAGS = {"npx.ksum": ((1, "idx"), (2, "values"), (3, "segments")), "embedding_bag": ((2, ""), (3, ""), (4, ""))}


def shapes_at(shapes: InputShapes, batch: int) -> tuple[Shape, ...]:
    entries = batch**3 % 89 + 103  # of ragged bags: by no formula, so that nothing that depends on it can be fitted
    return tuple(tuple(entries if size is None else size for size in x) for x in resolved(shapes, int, batch))


def argument(step: StoredCall, position: int, name: str) -> Any:
    return step.args[position] if position < len(step.args) else step.kwargs.get(name)


def _ragged_inputs(shapes: Sequence[Shape], trace: Trace) -> set[int]:
    """The vectors that give ragged bags their ids and values."""
    count = len(trace.shapes) - sum(step.results for step in trace.steps)
    sources: list[set[int]] = [{number} if number < len(shapes) else set() for number in range(count)]
    ragged: set[int] = set()

    def behind(tree: Any) -> set[int]:
        return {source for number in arrays_read(tree) for source in sources[number]}

    for step in trace.steps:
        if step.function in _BAGS:
            ids, values, segments = (argument(step, *place) for place in _BAGS[step.function])
            if isinstance(ids, Ref) and segments is not None:
                ragged |= {x for x in behind((ids, values)) - behind(segments) if shapes[x] == trace.shapes[ids.number]}
        sources += [behind((step.args, step.kwargs))] * step.results
    return ragged


def guesses(
    shapes: Sequence[Shape], trace: Trace, given: BatchAxis, is_recurrent: bool
) -> Iterator[tuple[int, InputShapes]]:
    """The example's batch size and the inputs' shapes, the likeliest first.

    The batch is axis 0 of the first input or, in a recurrent net, axis 1. In the others it is any axis of that size.
    """
    ragged = _ragged_inputs(shapes, trace)
    others = [number for number, shape in enumerate(shapes) if shape and number not in ragged]
    if given is not None:
        chosen = _checked_axes(given, shapes, others)
        if chosen:
            batch = min(shapes[number][axis] for number, axis in chosen.items())
            yield batch, _symbolic_shapes(shapes, chosen, batch, ragged)
        return
    if not others:
        return
    for first, batch in enumerate(shapes[others[0]][: 2 if is_recurrent else 1]):
        options = [_axes_that_fit(shapes[number], batch, bool(ragged)) for number in others[1:]]
        for axes in itertools.islice(itertools.product([first], *options), _MOST_GUESSES):
            chosen = {number: axis for number, axis in zip(others, axes, strict=True) if axis is not None}
            yield batch, _symbolic_shapes(shapes, chosen, batch, ragged)


def _axes_that_fit(shape: Shape, batch: int, has_bags: bool) -> list[int | None]:
    if has_bags and len(shape) == 1 and batch and shape[0] and shape[0] % batch == 0:  # several groups for each sample
        return [0, None]
    return [*(axis for axis, size in enumerate(shape) if size == batch), None]


def _checked_axes(given: int | Sequence[int | None], shapes: Sequence[Shape], others: Sequence[int]) -> dict[int, int]:
    axes = given if isinstance(given, Sequence) else [given if x in others else None for x in range(len(shapes))]
    if len(axes) != len(shapes):
        raise ValueError(f"export: batch_axis has {len(axes)} entries, but the inputs hold {len(shapes)} arrays")
    chosen = {number: operator.index(axis) for number, axis in enumerate(axes) if axis is not None}
    for number, axis in chosen.items():
        if not -len(shapes[number]) <= axis < len(shapes[number]):
            raise ValueError(f"export: batch_axis {axis} is out of range for input {number} of shape {shapes[number]}")
    sizes = [shapes[number][axis] for number, axis in chosen.items()]
    if any(size != min(sizes) and (not min(sizes) or size % min(sizes)) for size in sizes):
        raise ValueError(f"export: along batch_axis the inputs have the sizes {sizes}, not one batch size")
    return {number: axis % len(shapes[number]) for number, axis in chosen.items()}


def _symbolic_shapes(shapes: Sequence[Shape], axes: dict[int, int], batch: int, ragged: set[int]) -> InputShapes:
    def symbolic(number: int, axis: int, size: int) -> int | Batch | None:
        if axes.get(number) == axis:
            return Batch(size // batch if batch else 1)
        return None if number in ragged else size

    return tuple(tuple(symbolic(number, *pair) for pair in enumerate(shape)) for number, shape in enumerate(shapes))
