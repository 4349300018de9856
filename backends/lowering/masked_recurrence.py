"""A recurrent layer that masks the padding, for a GPU, which would have to wait for the lengths in order to skip it.

Each direction is a loop kernel, with a matmul and a fused cell for each step. The back end has to check the lengths.

The weights and the input may have 16 bits, beside states of float32. Forward then multiplies each float32 as two 16-bit
parts, so that results are still rounded only once. Backward rounds the gates' gradients, as a Dense layer's are.
"""

import operator
from collections.abc import Sequence

import numpy

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import FLOAT64, DType
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.epilogue import Epilogue
from glueball.backends.lowering.expressions import FUNCTIONS, Expression, Operand, apply, store
from glueball.backends.lowering.loop_kernel import LoopKernelBuilder
from glueball.backends.lowering.matmul import contract
from glueball.backends.lowering.recurrence import Sweep, SweepGradient, blocks, loaded
from glueball.backends.lowering.reduction import reduce
from glueball.pyx.dispatch import Call


def _item(x: Buffer, index: int) -> Buffer:
    """`x[index]`"""
    return x.view(x.shape[1:], x.strides[1:], index * x.strides[0])


def _as_values(record: Buffer, dtype: DType) -> Buffer:
    """From dense bytes."""
    *shape, nbytes = record.shape
    strides = (*(stride // dtype.itemsize for stride in record.strides[:-1]), 1)
    return Buffer(record.block, record.offset // dtype.itemsize, (*shape, nbytes // dtype.itemsize), strides, dtype)


def _mask(builder: Builder, lengths: Buffer, steps: int) -> Buffer:
    """(steps, batch, 1), and true within the lengths."""
    times = builder.constant(numpy.arange(steps, dtype=FLOAT64).reshape(steps, 1, 1))
    return (Expression.of(builder, lengths).astype(FLOAT64).expanded(1) > Expression.of(builder, times)).stored()


def _without_padding(builder: Builder, x: Buffer, mask: Buffer | None) -> Buffer:
    """A NaN in the padding would reach the weights' gradients."""
    return apply("where", *loaded(builder, [mask, x]), 0).stored() if mask else pointwise.dense(builder, x)


def _parts(value: Expression, dtype: DType) -> list[Expression]:
    """The value in a narrower dtype, and what that lacks."""
    rounded = value.astype(dtype)
    return [rounded, apply("where", apply("isfinite", rounded), value - rounded, 0).astype(dtype)]


def _in_parts(builder: Builder, x: Buffer, dtype: DType, axis: int) -> Buffer:
    """With a new axis for the two."""
    both = builder.new((*x.shape[:axis], 2, *x.shape[axis:]), dtype)
    store(_parts(Expression.of(builder, x), dtype), [both.sliced(axis, at, 1).reshaped(x.shape) for at in (0, 1)])
    return both


class _Loop(LoopKernelBuilder):
    def __init__(self, outer: Builder, steps: int, descends: bool, mask: Buffer | None) -> None:
        super().__init__(outer, (steps,))
        self._first, self._way = (steps - 1, -1) if descends else (0, 1)
        self._is_valid = Expression.of(self, self.at_step(mask)) if mask else None
        self._pending: list[tuple[Expression, Buffer]] = []

    def at_step(self, sequence: Buffer) -> Buffer:
        return self.moving(_item(sequence, self._first), [self._way * sequence.strides[0]])

    def carried(self, buffer: Buffer) -> Buffer:
        return self.moving(buffer, [0])

    def masked(self, value: Expression, in_padding: Operand) -> Expression:
        return value if self._is_valid is None else apply("where", self._is_valid, value, in_padding)

    def assign(self, targets: Sequence[Buffer], values: Sequence[Expression], in_padding: Operand = 0) -> None:
        """At the next `flush`."""
        self.assign_everywhere(targets, [self.masked(value, in_padding) for value in values])

    def assign_everywhere(self, targets: Sequence[Buffer], values: Sequence[Expression]) -> None:
        self._pending += [(value.astype(target.dtype), target) for target, value in zip(targets, values, strict=True)]

    def flush(self) -> None:
        """One kernel, which reads all that it needs of an element before it writes any."""
        store(*zip(*self._pending, strict=True))
        self._pending.clear()


def _forward_step(
    loop: _Loop,
    sweep: Sweep,
    weights: Sequence[Buffer],
    bias: Buffer,
    states: Buffer,
    record: Buffer,
    outputs: Buffer,
    parts: Buffer | None,
) -> None:
    """For 16-bit weights, the `parts` of the hidden state are carried too."""
    (h2h, h2r), gates = weights, [sweep.units] * sweep.cell.gates
    carried, saved = (
        blocks(states, 0, sweep.state_sizes),
        blocks(record, sweep.record_columns.states, sweep.state_sizes),
    )
    factors = parts or carried[0].broadcast((1, *carried[0].shape))
    products = loop.new((*factors.shape[:2], sweep.gates), states.dtype)
    contract(loop, products, factors, h2h.transposed((1, 0)))
    x, h = (loaded(loop, blocks(each, 0, gates)) for each in (record, bias))
    for part in range(factors.shape[0]):
        h = list(map(operator.add, loaded(loop, blocks(_item(products, part), 0, gates)), h))
    old = loaded(loop, carried)
    hidden, *others = sweep.cell.forward(FUNCTIONS, x, h, old, **sweep.options)
    loop.assign(blocks(record, 0, [sweep.units] * sweep.cell.kept), others[len(old) - 1 :])
    loop.assign(saved[1:], old[1:])
    loop.assign(carried[1:], others[: len(old) - 1], old[-1])
    if sweep.projection:
        unprojected, projected = (loop.new((states.shape[0], n), states.dtype) for n in (sweep.units, sweep.width))
        loop.assign([unprojected], [hidden])
        loop.flush()
        contract(loop, projected, unprojected, h2r.transposed((1, 0)))
        hidden = Expression.of(loop, projected)
    loop.assign([saved[0], outputs], [old[0], hidden])
    hidden = loop.masked(hidden, old[0])
    loop.assign_everywhere(carried[:1], [hidden])
    if parts:
        loop.assign_everywhere([_item(parts, 0), _item(parts, 1)], _parts(hidden, parts.dtype))
    loop.flush()


def forward(
    builder: Builder, call: Call, x: Buffer, weights: Buffer, biases: Buffer, states: Buffer, *lengths: Buffer
) -> list[Buffer]:
    sweep: Sweep = call.attrs
    steps, _, inputs = x.shape
    outputs, finals, record = (builder.new(out.shape, out.dtype) for out in call.outputs)
    mask = _mask(builder, lengths[0], steps) if lengths else None
    x = _without_padding(builder, x, mask)
    if x.dtype != weights.dtype:
        x = _in_parts(builder, x, weights.dtype, 2)
    pointwise.copy(builder, finals, states)
    matrices = sweep.matrices(pointwise.dense(builder, weights), inputs)
    vectors = blocks(pointwise.dense(builder, biases), 0, [sweep.gates] * 2 * sweep.directions)
    for direction, output in enumerate(blocks(outputs, 0, [sweep.width] * sweep.directions)):
        i2h, h2h, h2r = (_item(each, direction) for each in matrices)
        i2h_bias, h2h_bias = vectors[2 * direction : 2 * direction + 2]
        rows = _item(_as_values(record, states.dtype), direction)
        for_each_part = i2h.transposed((1, 0)).broadcast((*x.shape[2:], sweep.gates))
        contract(builder, rows.sliced(-1, 0, sweep.gates), x, for_each_part, Epilogue(i2h_bias))
        loop, own, parts = _Loop(builder, steps, direction == 1, mask), _item(finals, direction), None
        if h2h.dtype != states.dtype:
            parts = loop.carried(_in_parts(builder, own.sliced(-1, 0, sweep.width), h2h.dtype, 0))
        fixed = [loop.fixed(h2h), loop.fixed(pointwise.cast(builder, h2r, states.dtype))]
        moving = loop.carried(own), loop.at_step(rows), loop.at_step(output)
        _forward_step(loop, sweep, fixed, loop.fixed(h2h_bias), *moving, parts)
        loop.emit()
    return [outputs, finals, record]


def _backward_step(
    loop: _Loop,
    sweep: Sweep,
    weights: Sequence[Buffer],
    of_states: Buffer,
    product: Buffer,
    record: Buffer,
    of_output: Buffer,
    gradients: Buffer,
) -> None:
    """The hidden state's cotangent is carried in two parts: the last matmul's `product`, and one in `of_states`."""
    (h2h, h2r), gates, columns = weights, [sweep.units] * sweep.cell.gates, sweep.gradient_columns
    carried = blocks(of_states, 0, sweep.state_sizes)
    cotangents = loaded(loop, carried)
    arriving = cotangents[0] + Expression.of(loop, product)
    cotangents[0] = arriving + Expression.of(loop, of_output)
    nothing = Expression.of(loop, loop.constant(numpy.zeros((), record.dtype)).broadcast(carried[0].shape))
    if sweep.projection:
        of_hidden = gradients.sliced(-1, columns.of_hidden, sweep.width)
        loop.assign([of_hidden], cotangents[:1])
        loop.assign(carried[:1], [nothing], arriving)
        loop.flush()
        of_unprojected = loop.new((record.shape[0], sweep.units), record.dtype)
        contract(loop, of_unprojected, of_hidden, h2r)
        cotangents[0] = Expression.of(loop, of_unprojected)
    kept = loaded(loop, blocks(record, 0, [sweep.units] * sweep.cell.kept))
    old = loaded(loop, blocks(record, sweep.record_columns.states, sweep.state_sizes))
    found = sweep.cell.backward(FUNCTIONS, cotangents, kept, old, **sweep.options)
    loop.assign(blocks(gradients, 0, gates), found.of_x)
    loop.assign(carried[1:], found.of_memory, cotangents[-1])
    if sweep.has_direct_path:
        loop.assign(blocks(gradients, columns.of_h, gates), found.of_h)
    if sweep.projection:
        loop.assign([gradients.sliced(-1, columns.unprojected, sweep.units)], [found.new_hidden])
    else:
        loop.assign(carried[:1], found.of_hidden or [nothing], arriving)
    loop.flush()
    contract(loop, product, gradients.sliced(-1, columns.of_h, sweep.gates), h2h)


def _sum_over_rows(
    builder: Builder, sweep: Sweep, x: Buffer, record: Buffer, gradients: Buffer, of_weights: Buffer, of_biases: Buffer
) -> None:
    columns, directions = sweep.gradient_columns, sweep.directions
    of_x, of_h = (gradients.sliced(-1, start, sweep.gates) for start in (0, columns.of_h))
    factors = [
        (of_x, pointwise.cast(builder, x, gradients.dtype).broadcast((directions, *x.shape))),
        (of_h, pointwise.cast(builder, record.sliced(-1, sweep.record_columns.states, sweep.width), gradients.dtype)),
        blocks(gradients, columns.of_hidden, [sweep.projection, sweep.units]),
    ]
    for sums, (left, right) in zip(sweep.matrices(of_weights, x.shape[2]), factors, strict=True):
        contract(builder, sums, left.transposed((0, 3, 1, 2)), right, batch=1)
    totals = reduce(builder, "sum", gradients, [1, 2])
    targets = blocks(of_biases.reshaped((directions, 2 * sweep.gates)), 0, [sweep.gates] * 2)
    for target, start in zip(targets, (0, columns.of_h), strict=True):
        pointwise.copy(builder, target, totals.sliced(-1, start, sweep.gates))


def backward(
    builder: Builder,
    call: Call,
    of_outputs: Buffer,
    of_finals: Buffer,
    x: Buffer,
    weights: Buffer,
    record: Buffer,
    *lengths: Buffer,
) -> list[Buffer]:
    attrs: SweepGradient = call.attrs
    sweep, (steps, batch, inputs) = attrs.sweep, x.shape
    of_x, of_weights, of_biases, of_states = (builder.new(out.shape, out.dtype) for out in call.outputs)
    mask = _mask(builder, lengths[0], steps) if lengths else None
    record = _as_values(pointwise.dense(builder, record), of_states.dtype)
    gradients = builder.new((sweep.directions, steps, batch, sweep.gradient_columns.size), weights.dtype)
    pointwise.copy(builder, of_states, of_finals)
    products = pointwise.fill(builder, builder.new((sweep.directions, batch, sweep.width), of_states.dtype), 0)
    i2h, *recurrent = sweep.matrices(pointwise.dense(builder, weights), inputs)
    for direction, of_output in enumerate(blocks(of_outputs, 0, [sweep.width] * sweep.directions)):
        loop = _Loop(builder, steps, direction == 0, mask)
        fixed = [loop.fixed(_item(each, direction)) for each in recurrent]
        carried = [loop.carried(_item(each, direction)) for each in (of_states, products)]
        moving = map(loop.at_step, (_item(record, direction), of_output, _item(gradients, direction)))
        _backward_step(loop, sweep, fixed, *carried, *moving)
        loop.emit()
    of_hidden = of_states.sliced(-1, 0, sweep.width)
    store([apply("add", *loaded(builder, [of_hidden, products]))], [of_hidden])
    if attrs.needs_weights:
        _sum_over_rows(builder, sweep, _without_padding(builder, x, mask), record, gradients, of_weights, of_biases)
    if attrs.needs_x:
        contract(builder, of_x, gradients.sliced(-1, 0, sweep.gates).transposed((1, 2, 0, 3)), i2h)
    return [of_x, of_weights, of_biases, of_states]
