"""Loops and branches: each body is a program of its own, which one kernel of the outer program replays."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple, TypeAlias

from glueball.backends.buffer import Block, Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import BOOL, INT64
from glueball.backends.interface import Carried, ControlFlowParts, IfParts, LoopParts, RoundTripParts, Subprogram
from glueball.backends.lowering import pointwise

# Emits a body's kernels for these inputs, and gives its outputs.
Emitter: TypeAlias = Callable[[Builder, Sequence[Buffer]], Sequence[Buffer]]

_NO_LIMIT = 2**63 - 1


class _BodyBuilder(Builder):
    """What it packs from an input that is frozen is packed outside, and comes in as a further input."""

    is_body = True

    def __init__(self, outer: Builder) -> None:
        super().__init__(outer.device, outer.label.name)
        self.is_exact, self.label, self._outer = outer.is_exact, outer.label, outer
        self.sources: dict[Block, Buffer] = {}  # the outer buffer of each input

    def take(self, source: Buffer, is_frozen: bool = False) -> Buffer:
        buffer = self.input(source.layout())
        self.sources[buffer.block] = source
        if is_frozen:
            self.frozen = {*self.frozen, buffer.block}
        return buffer

    def packed_jointly(self, sources: Sequence[Buffer], recipe: Callable[..., Buffer], *settings: Hashable) -> Buffer:
        if not all(source.block in self.frozen for source in sources):
            return recipe(self, *sources, *settings)
        outside = [self.sources[x.block].view(x.shape, x.strides, x.offset) for x in sources]
        if len(outside) == 1:
            return self.take(self._outer.packed(outside[0], recipe, *settings))
        return self.take(self._outer.packed_jointly(outside, recipe, *settings))


class _Operands:
    """Those of one kernel, which its parts name by their positions."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.buffers: list[Buffer] = []
        self._written: list[Buffer] = []

    def read(self, buffers: Sequence[Buffer]) -> list[int]:
        self.buffers += buffers
        return list(range(len(self.buffers) - len(buffers), len(self.buffers)))

    def write(self, buffers: Sequence[Buffer]) -> list[int]:
        self._written += buffers
        return self.read(buffers)

    def new_like(self, buffers: Sequence[Buffer]) -> list[int]:
        return self.write([self.builder.new(x.shape, x.dtype) for x in buffers])

    def lower(self, emit: Emitter, inputs: Sequence[int], frozen: Collection[int]) -> tuple[Subprogram, list[Buffer]]:
        """A body, which still lacks the positions of its outputs, and their layouts."""
        inner = _BodyBuilder(self.builder)
        buffers = [inner.take(self.buffers[position], position in frozen) for position in inputs]
        outputs = [pointwise.claim(inner, result) for result in emit(inner, buffers)]
        packed = self.read(list(inner.sources.values())[len(inputs) :])
        return Subprogram(inner.finish(outputs), [*inputs, *packed]), outputs

    def run(self, parts: ControlFlowParts) -> None:
        """What is written stands among the reads too, so that positions need not wait until all reads are known."""
        kernel = self.builder.backend.control_flow_kernel(parts, len(self.buffers) + len(self._written))
        self.builder.run(kernel, self.buffers, self._written)


def _writing(subprogram: Subprogram, outputs: Sequence[int]) -> Subprogram:
    return subprogram._replace(positions=[*subprogram.positions, *outputs])


def branch(
    builder: Builder, predicate: Buffer, then: Emitter, otherwise: Emitter, inputs: Sequence[Buffer]
) -> list[Buffer]:
    operands = _Operands(builder)
    chooser, *given = operands.read([predicate, *inputs])
    frozen = [position for position in given if operands.buffers[position].block in builder.frozen]
    (first, layouts), (second, _) = (operands.lower(emit, given, frozen) for emit in (then, otherwise))
    outputs = operands.new_like(layouts)
    operands.run(IfParts(chooser, _writing(first, outputs), _writing(second, outputs)))
    return [operands.buffers[position] for position in outputs]


class _Iterations(NamedTuple):
    parts: LoopParts
    finals: list[Buffer]
    stacks: list[Buffer]


def _rows_of(operands: _Operands, arrays: Sequence[Buffer]) -> list[tuple[int, int]]:
    positions = operands.read([x.view(x.shape[1:], x.strides[1:]) for x in arrays])
    return [(position, x.strides[0] * x.dtype.itemsize) for position, x in zip(positions, arrays, strict=True)]


def _iterations(
    operands: _Operands,
    body: Emitter,
    carried: Sequence[Buffer],
    scanned: Sequence[tuple[int, int]],
    captured: Sequence[int],
    capacity: int,
    condition: Emitter | None = None,
) -> _Iterations:
    """The body's outputs after the carried ones go into new stacks with this `capacity`."""
    builder = operands.builder
    initial = operands.read([pointwise.dense(builder, x) for x in carried])
    inputs = [*initial, *(position for position, _ in scanned), *captured]
    step, layouts = operands.lower(body, inputs, captured)

    finals, spares = operands.new_like(carried), operands.new_like(carried)
    stacks = [builder.new((capacity, *x.shape), x.dtype) for x in layouts[len(carried) :]]
    rows = operands.write(stacks)
    done, verdict = operands.write([builder.new((), INT64), builder.new((), BOOL)])
    sizes = [x.size * x.dtype.itemsize for x in layouts]
    parts = LoopParts(
        body=_writing(step, [*finals, *rows]),
        carried=list(map(Carried, initial, finals, spares, sizes)),
        sliced=[*scanned, *zip(rows, sizes[len(carried) :], strict=True)],
        limit=capacity,
        done=done,
        verdict=verdict,
        condition=condition and _writing(operands.lower(condition, inputs, captured)[0], [verdict]),
    )
    return _Iterations(parts, [operands.buffers[position] for position in finals], stacks)


def loop(
    builder: Builder,
    body: Emitter,
    carried: Sequence[Buffer],
    scanned: Sequence[Buffer],
    captured: Sequence[Buffer],
    condition: Emitter | None,
    limit: int | None,
) -> list[Buffer]:
    """The last carried values, the body's other outputs in stacks of `limit` rows, and the number of iterations."""
    operands = _Operands(builder)
    rows, fixed = _rows_of(operands, scanned), operands.read(captured)
    parts, finals, stacks = _iterations(operands, body, carried, rows, fixed, limit or 0, condition)
    for stack in stacks if condition else ():
        pointwise.fill(builder, stack, 0)
    operands.run(parts._replace(limit=_NO_LIMIT if limit is None else min(limit, _NO_LIMIT)))
    return [*finals, *stacks, operands.buffers[parts.done]]


def reversed_loop(
    builder: Builder, body: Emitter, carried: Sequence[Buffer], scanned: Sequence[Buffer], captured: Sequence[Buffer]
) -> list[Buffer]:
    """Over all the rows, from the last to the first."""
    operands = _Operands(builder)
    rows, fixed = _rows_of(operands, scanned), operands.read(captured)
    parts, finals, stacks = _iterations(operands, body, carried, rows, fixed, scanned[0].shape[0])
    operands.run(parts._replace(is_reversed=True))
    return [*finals, *stacks]


def round_trip(
    builder: Builder,
    forward: Emitter,
    start: Sequence[Buffer],
    body: Emitter,
    carried: Sequence[Buffer],
    scanned: Sequence[Buffer],
    captured: Sequence[Buffer],
    trips: Buffer,
) -> list[Buffer]:
    """Applies `forward` to `start` so many times, and then gives `body` the values of each time, the last first.

    `body` takes them before the rows of `scanned`. Both take the `captured` buffers, and give only carried values.
    """
    operands = _Operands(builder)
    count, *fixed = operands.read([trips, *captured])
    there = _iterations(operands, with_history(forward, len(start)), start, (), fixed, 1).parts
    history = there.sliced
    for (position, _), x in zip(history, start, strict=True):  # the body reads it as one row
        operands.buffers[position] = operands.buffers[position].reshaped(x.shape)
    back, finals, _ = _iterations(operands, body, carried, [*history, *_rows_of(operands, scanned)], fixed, 0)
    operands.run(RoundTripParts(there._replace(trips=count), back._replace(trips=count, is_reversed=True), history))
    return finals


def with_history(body: Emitter, carried: int) -> Emitter:
    """The body, which also gives the carried values that it took."""
    return lambda builder, inputs: [*body(builder, inputs), *inputs[:carried]]
