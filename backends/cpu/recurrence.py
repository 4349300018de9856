"""A recurrent net over a whole sequence as one kernel: at each step a product and a fused cell. For float32 on the CPU.

The forward pass leaves a record (slots, steps + 1, batch, units): first the states, then what else a cell keeps for
backward. Step t reads the states at t and writes all slots at t + 1. Running backwards, it is the other way round.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cpu.loop_kernel import LoopKernelBuilder
from glueball.backends.dtypes import FLOAT32
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.epilogue import Epilogue
from glueball.backends.lowering.expressions import FUNCTIONS, Expression, store
from glueball.backends.lowering.matmul import contract
from glueball.pyx import kernels

_Terms = Sequence[Expression]
# A thread's share of the batch stays above the few rows that have a kernel with other rounding.
_FEWEST_ROWS = 8


class _Slopes(NamedTuple):
    of_input_gates: _Terms
    of_memory: _Terms = ()
    # A GRU's old state also reaches the new one directly, and its last gate has a gradient of its own.
    of_hidden: _Terms = ()
    of_state_gates: _Terms = ()


class Cell(NamedTuple):
    """`forward(input's gates, state's gates, old states)` gives the slots.

    `backward(gradients of the new states, slots, old states)` gives the slopes.
    """

    gates: int
    states: int
    slots: int
    forward: Callable[[_Terms, _Terms, _Terms], _Terms]
    backward: Callable[[_Terms, _Terms, _Terms], _Slopes]


def _lstm(x: _Terms, h: _Terms, old: _Terms) -> _Terms:
    admit, keep, show = (FUNCTIONS.sigmoid(x[gate] + h[gate]) for gate in (0, 1, 3))
    candidate = FUNCTIONS.tanh(x[2] + h[2])
    memory = keep * old[1] + admit * candidate
    return FUNCTIONS.tanh(memory) * show, memory, admit, keep, candidate, show


def _lstm_slopes(heads: _Terms, slots: _Terms, old: _Terms) -> _Slopes:
    _, memory, admit, keep, candidate, show = slots
    shown = FUNCTIONS.tanh(memory)
    g = (1 - FUNCTIONS.square(shown)) * show * heads[0] + heads[1]
    gates = (
        (1 - admit) * admit * candidate * g,
        (1 - keep) * keep * old[1] * g,
        (1 - FUNCTIONS.square(candidate)) * admit * g,
        (1 - show) * show * shown * heads[0],
    )
    return _Slopes(gates, [g * keep])


def _gru(x: _Terms, h: _Terms, old: _Terms) -> _Terms:
    reset, update = (FUNCTIONS.sigmoid(x[gate] + h[gate]) for gate in (0, 1))
    candidate = FUNCTIONS.tanh(reset * h[2] + x[2])
    return (1 - update) * candidate + update * old[0], reset, update, candidate, h[2]


def _gru_slopes(heads: _Terms, slots: _Terms, old: _Terms) -> _Slopes:
    (g,), (_, reset, update, candidate, from_state) = heads, slots
    new = (1 - FUNCTIONS.square(candidate)) * (1 - update) * g
    shared = ((1 - reset) * reset * from_state * new, (1 - update) * update * (old[0] - candidate) * g)
    return _Slopes((*shared, new), (), [g * update], (*shared, new * reset))


CELLS = {
    "lstm": Cell(4, 2, 6, _lstm, _lstm_slopes),
    "gru": Cell(3, 1, 5, _gru, _gru_slopes),
    "rnn_tanh": Cell(
        1,
        1,
        1,
        lambda x, h, old: [FUNCTIONS.tanh(x[0] + h[0])],
        lambda heads, slots, old: _Slopes([(1 - FUNCTIONS.square(slots[0])) * heads[0]]),
    ),
    "rnn_relu": Cell(
        1,
        1,
        1,
        lambda x, h, old: [FUNCTIONS.relu(x[0] + h[0])],
        lambda heads, slots, old: _Slopes([FUNCTIONS.where_positive(heads[0], slots[0])]),
    ),
}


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


def forward(
    builder: Builder, sweep: Sweep, from_inputs: Buffer, states: Buffer, weight: Buffer, bias: Buffer | None
) -> list[Buffer]:
    """The hidden state after each step, the final states and the record."""
    cell, (steps, batch, width), units = CELLS[sweep.mode], from_inputs.shape, weight.shape[1]
    record = builder.new((cell.slots, steps + 1, batch, units), FLOAT32)
    start, end = (steps, 0) if sweep.backwards else (0, steps)
    pointwise.copy(builder, _states_at(record, cell.states, start), states)
    pointwise.fill(builder, record.sliced(0, cell.states, cell.slots - cell.states).sliced(1, start, 1), 0)
    before, after = sweep.halves(record)

    loop = _Loop(builder, steps, batch, sweep.backwards)
    old, from_state = list(map(loop.at_step, _each(before, cell.states))), loop.new((loop.rows, width), FLOAT32)
    epilogue = Epilogue(bias and loop.fixed(pointwise.dense(builder, bias)))
    contract(loop, from_state, old[0], loop.fixed(weight.transposed((1, 0))), epilogue)
    operands = (_gates(loop.at_step(from_inputs), units), _gates(from_state, units), old)
    slots = cell.forward(*([Expression.of(loop, x) for x in each] for each in operands))
    store(slots, list(map(loop.at_step, _each(after, cell.slots))))
    loop.emit()
    return [_first(after), _states_at(record, cell.states, end), record]


def backward(
    builder: Builder, sweep: Sweep, of_outputs: Buffer, of_finals: Buffer, weight: Buffer, record: Buffer
) -> list[Buffer]:
    """The gradients of the first states and of the input's gates and, for a GRU, that of the state's gates."""
    cell, (steps, batch, units) = CELLS[sweep.mode], of_outputs.shape
    of_states = pointwise.copy(builder, builder.new(of_finals.shape, FLOAT32), of_finals)
    of_gates = [builder.new((steps, batch, cell.gates * units), FLOAT32) for _ in range(1 + (sweep.mode == "gru"))]
    before, after = sweep.halves(pointwise.dense(builder, record))

    loop = _Loop(builder, steps, batch, not sweep.backwards)
    carried = list(map(loop.carried, _each(of_states, cell.states)))

    def terms(sequences: Sequence[Buffer]) -> list[Expression]:
        return [Expression.of(loop, loop.at_step(x)) for x in sequences]

    of_hidden, *of_memory = (Expression.of(loop, x) for x in carried)
    heads = [of_hidden + terms([of_outputs])[0], *of_memory]
    slopes = cell.backward(heads, terms(_each(after, cell.slots)), terms(_each(before, cell.states)))
    direct, rows = [loop.new(carried[0].shape, FLOAT32) for _ in slopes.of_hidden], list(map(loop.at_step, of_gates))
    targets = [*_gates(rows[0], units), *carried[1:], *direct, *(_gates(rows[1], units) if direct else ())]
    store([term for group in slopes for term in group], targets)
    contract(loop, carried[0], rows[-1], loop.fixed(weight), Epilogue(residual=direct[0] if direct else None))
    loop.emit()
    return [of_states, *of_gates]
