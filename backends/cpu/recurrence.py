"""A recurrent net over a whole sequence as one kernel: at each step a matmul and a fused cell. For float32 on the CPU.

The forward pass leaves a record (slots, steps + 1, batch, units): first the states, then what else a cell keeps for
backward. Step t reads the states at t and writes all slots at t + 1. Running backwards, it is the other way round.
"""

from collections.abc import Sequence
from typing import NamedTuple

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cpu.loop_kernel import LoopKernelBuilder
from glueball.backends.dtypes import FLOAT32
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.cells import CELLS
from glueball.backends.lowering.epilogue import Epilogue
from glueball.backends.lowering.expressions import FUNCTIONS, Expression, store
from glueball.backends.lowering.matmul import contract, matmul
from glueball.pyx import kernels
from glueball.pyx.dispatch import Call

# A thread's share of the batch stays above the few rows that have a kernel with other rounding.
_FEWEST_ROWS = 8


class Sweep(NamedTuple):
    mode: str
    backwards: bool

    def halves(self, record: Buffer) -> tuple[Buffer, Buffer]:
        """The record as each step finds it, and as each step leaves it."""
        earlier, later = (record.sliced(1, start, record.shape[1] - 1) for start in (0, 1))
        return (later, earlier) if self.backwards else (earlier, later)


class _Loop(LoopKernelBuilder):
    """Goes through the steps, for each thread's share of the batch if that divides well."""

    def __init__(self, outer: Builder, steps: int, batch: int, descends: bool) -> None:
        threads = kernels.thread_count()
        shares = threads if batch % threads == 0 and batch >= _FEWEST_ROWS * threads else 1
        super().__init__(outer, (shares, steps))
        self.rows, self._descends = batch // shares, descends

    def at_step(self, sequence: Buffer) -> Buffer:
        """From (steps, batch, width), the rows that one point has."""
        steps = sequence.shape[0]
        ordered = sequence.sliced(0, steps - 1, steps, -1) if self._descends else sequence
        return self.moving(
            _first(ordered).sliced(0, 0, self.rows), (self.rows * ordered.strides[1], ordered.strides[0])
        )

    def slots(self, record: Buffer, count: int) -> list[Buffer]:
        return [self.at_step(slot) for slot in _each(record, count)]

    def carried(self, state: Buffer) -> Buffer:
        return self.moving(state.sliced(0, 0, self.rows), (self.rows * state.strides[0], 0))


def _first(x: Buffer) -> Buffer:
    return x.view(x.shape[1:], x.strides[1:])


def _each(x: Buffer, count: int) -> list[Buffer]:
    return [_first(x.sliced(0, index, 1)) for index in range(count)]


def _gates(x: Buffer, units: int) -> list[Buffer]:
    return [x.sliced(-1, start, units) for start in range(0, x.shape[-1], units)]


def _states_at(record: Buffer, count: int, step: int) -> Buffer:
    return _first(record.sliced(0, 0, count).sliced(1, step, 1).transposed((1, 0, 2, 3)))


def _expressions(loop: _Loop, buffers: Sequence[Buffer]) -> list[Expression]:
    return [Expression.of(loop, x) for x in buffers]


def forward(builder: Builder, call: Call, x: Buffer, states: Buffer, *weights: Buffer) -> list[Buffer]:
    """The hidden state after each step, the final states and the record."""
    sweep: Sweep = call.attrs
    cell = CELLS[sweep.mode]
    i2h_weight, h2h_weight, bias, h2h_bias = weights
    (steps, batch, _), (width, units) = x.shape, h2h_weight.shape
    is_gru = sweep.mode == "gru"  # which alone needs the two biases apart
    if not is_gru:
        bias = (Expression.of(builder, bias) + Expression.of(builder, h2h_bias)).stored()
    from_inputs = matmul(builder, (steps, batch, width), x.dtype, x, i2h_weight.transposed((1, 0)), bias)

    record = builder.new((cell.slots, steps + 1, batch, units), FLOAT32)
    start, end = (steps, 0) if sweep.backwards else (0, steps)
    pointwise.copy(builder, _states_at(record, cell.states, start), states)
    pointwise.fill(builder, record.sliced(0, cell.states, cell.slots - cell.states).sliced(1, start, 1), 0)
    before, after = sweep.halves(record)

    loop = _Loop(builder, steps, batch, sweep.backwards)
    old = loop.slots(before, cell.states)
    from_state = loop.new((loop.rows, width), FLOAT32)
    epilogue = Epilogue(loop.fixed(pointwise.dense(builder, h2h_bias)) if is_gru else None)
    contract(loop, from_state, old[0], loop.fixed(h2h_weight.transposed((1, 0))), epilogue)
    operands = _gates(loop.at_step(from_inputs), units), _gates(from_state, units), old
    slots = cell.forward(FUNCTIONS, *(_expressions(loop, each) for each in operands))
    store(slots, loop.slots(after, cell.slots))
    loop.emit()
    return [_first(after), _states_at(record, cell.states, end), record]


def backward(
    builder: Builder, call: Call, of_outputs: Buffer, of_finals: Buffer, weight: Buffer, record: Buffer
) -> list[Buffer]:
    """The gradients of the first states and of the input's gates and, for a GRU, that of the state's gates."""
    sweep: Sweep = call.attrs
    cell = CELLS[sweep.mode]
    steps, batch, units = of_outputs.shape
    of_states = pointwise.copy(builder, builder.new(of_finals.shape, FLOAT32), of_finals)
    of_gates = [builder.new(output.shape, FLOAT32) for output in call.outputs[1:]]
    before, after = sweep.halves(pointwise.dense(builder, record))

    loop = _Loop(builder, steps, batch, not sweep.backwards)
    carried = list(map(loop.carried, _each(of_states, cell.states)))
    cotangents = _expressions(loop, carried)
    cotangents[0] += Expression.of(loop, loop.at_step(of_outputs))
    slots = _expressions(loop, loop.slots(after, cell.slots))
    old = _expressions(loop, loop.slots(before, cell.states))
    gradients = cell.backward(FUNCTIONS, cotangents, slots, old)

    direct = loop.new(carried[0].shape, FLOAT32) if gradients.of_hidden else None
    rows = list(map(loop.at_step, of_gates))
    targets = [*_gates(rows[0], units), *carried[1:]]
    if direct is not None:
        targets += [direct, *_gates(rows[1], units)]
    store([gradient for group in gradients for gradient in group], targets)
    contract(loop, carried[0], rows[-1], loop.fixed(weight), Epilogue(residual=direct))
    loop.emit()
    return [of_states, *of_gates]
