"""A recurrent layer as one kernel each way on the CPU (`pyx/cpu/recurrence.cpp`), which skips the padding.

The elementwise part of a step is compiled once from the cell's formula, since it depends on no size but the layer's.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from glueball.backends.buffer import Block, Buffer
from glueball.backends.builder import Builder
from glueball.backends.device import cpu
from glueball.backends.dtypes import FLOAT32, FLOAT64, DType
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.expressions import FUNCTIONS, Expression, store
from glueball.backends.lowering.matmul import FEW_ROWS, packed_panels, packs
from glueball.backends.lowering.recurrence import GradientColumns, Sweep, SweepGradient, blocks, loaded
from glueball.pyx import kernels
from glueball.pyx.dispatch import Call

_CACHE_LINE = 16  # in floats


class _WorkColumns(NamedTuple):
    """A sample's row of scratch space. It starts with the states or, in backward, with their cotangents."""

    product: int  # the gates of the state, or the part of the hidden state's cotangent that bypasses the matmul
    unprojected: int  # the hidden state before its projection, or the cotangent of that
    size: int


def _padded(size: int) -> int:
    """An odd number of cache lines keeps the rows of a matmul's tile out of each other's cache sets."""
    return (-(-size // _CACHE_LINE) | 1) * _CACHE_LINE


def _work_columns(sweep: Sweep) -> _WorkColumns:
    product = sum(sweep.state_sizes)
    unprojected = product + sweep.gates
    return _WorkColumns(product, unprojected, _padded(unprojected + (sweep.units if sweep.projection else 0)))


def _gradient_columns(sweep: Sweep) -> GradientColumns:
    columns = sweep.gradient_columns
    return columns._replace(size=_padded(columns.size))


class _CellBuilder(Builder):
    """Takes one elementwise kernel, whose operands lie in the areas that the recurrence's kernel gives it."""

    def __init__(self, sweep: Sweep, dtype: DType) -> None:
        super().__init__(cpu())
        self._dtype = dtype
        self._areas: dict[Block, str] = {}
        self._numbers: list[float] = []
        self._number_area = self._area("constants", 0)
        self.record = self._area("record", sweep.record_columns.size)
        self.work = self._area("work", _work_columns(sweep).size)
        self.gradients = self._area("gradients", _gradient_columns(sweep).size)

    def _area(self, name: str, columns: int) -> Buffer:
        block = Block(0, is_scratch=False)
        self._areas[block] = name
        return Buffer(block, 0, (kernels.CELL_ROWS, columns), (columns, 1), self._dtype)

    def constant(self, values: NDArray[Any]) -> Buffer:
        if values.item() not in self._numbers:
            self._numbers.append(values.item())
        return self._number_area.view((), (), self._numbers.index(values.item()))

    def cell(self, results: Sequence[Expression], targets: Sequence[Buffer]) -> kernels.RecurrentCell:
        store(results, targets)
        (step,) = self.steps
        operands = [(self._areas[x.block], x.offset) for x in (*step.reads, *step.writes)]
        return kernels.RecurrentCell(step.kernel, operands, self._numbers)


def _carried(sweep: Sweep, work: Buffer) -> list[Buffer]:
    """The states, or their cotangents, on the cell's side of a projection."""
    states = blocks(work, 0, sweep.state_sizes)
    if sweep.projection:
        states[0] = work.sliced(-1, _work_columns(sweep).unprojected, sweep.units)
    return states


def _forward_cell(sweep: Sweep, builder: _CellBuilder) -> kernels.RecurrentCell:
    gates = [sweep.units] * sweep.cell.gates
    x, h = blocks(builder.record, 0, gates), blocks(builder.work, _work_columns(sweep).product, gates)
    old = blocks(builder.record, sweep.record_columns.states, sweep.state_sizes)
    results = sweep.cell.forward(FUNCTIONS, *(loaded(builder, each) for each in (x, h, old)), **sweep.options)
    # Each gate is stored over its own input, which nothing else reads.
    kept = blocks(builder.record, 0, [sweep.units] * sweep.cell.kept)
    return builder.cell(results, [*_carried(sweep, builder.work), *kept])


def _backward_cell(sweep: Sweep, builder: _CellBuilder) -> kernels.RecurrentCell:
    gates, columns = [sweep.units] * sweep.cell.gates, sweep.gradient_columns
    cotangents = _carried(sweep, builder.work)
    kept = blocks(builder.record, 0, [sweep.units] * sweep.cell.kept)
    old = blocks(builder.record, sweep.record_columns.states, sweep.state_sizes)
    found = sweep.cell.backward(
        FUNCTIONS, *(loaded(builder, each) for each in (cotangents, kept, old)), **sweep.options
    )
    results = [*found.of_x, *found.of_memory, *found.of_hidden, *found.of_h]
    targets = [*blocks(builder.gradients, 0, gates), *cotangents[1:]]
    if sweep.has_direct_path:
        targets.append(builder.work.sliced(-1, _work_columns(sweep).product, sweep.units))
        targets += blocks(builder.gradients, columns.of_h, gates)
    if sweep.projection:
        results.append(found.new_hidden)
        targets.append(builder.gradients.sliced(-1, columns.unprojected, sweep.units))
    return builder.cell(results, targets)


@functools.lru_cache(256)
def _settings(sweep: Sweep, dtype: DType, backward: bool) -> dict[str, Any]:
    """The kernel's arguments that are the same for every input."""
    return {
        "name": sweep.name,
        "dtype": dtype,
        "backward": backward,
        "cell": (_backward_cell if backward else _forward_cell)(sweep, _CellBuilder(sweep, dtype)),
        "directions": sweep.directions,
        "units": sweep.units,
        "width": sweep.width,
        "states": sum(sweep.state_sizes),
        "gates": sweep.gates,
        "has_lengths": sweep.has_lengths,
        "projects": bool(sweep.projection),
        "has_direct_path": sweep.has_direct_path,
        "record": sweep.record_columns._asdict(),
        "work": _work_columns(sweep)._asdict(),
        "gradients": (_gradient_columns(sweep) if backward else GradientColumns(0, 0, 0, 0))._asdict(),
    }


def _with_dense_rows(builder: Builder, x: Buffer) -> Buffer:
    return x if x.strides[-1] == 1 else pointwise.dense(builder, x)


def _right_operand(builder: Builder, matrices: Buffer, is_packed: bool) -> tuple[Buffer, dict[str, int]]:
    """With its description. Once packed, it gives the same bits however the threads share the rows of a matmul."""
    is_packed = is_packed and matrices.size > 0
    _, k_stride, n_stride = matrices.strides
    if is_packed:
        width = builder.backend.panel_width() * FLOAT32.itemsize // matrices.dtype.itemsize
        matrices = builder.packed(matrices, packed_panels, 1, width)
    strides = {"direction_stride": matrices.strides[0], "k_stride": k_stride, "n_stride": n_stride}
    return matrices, {**strides, "is_packed": is_packed}


def _run(
    builder: Builder,
    call: Call,
    settings: dict[str, Any],
    lengths: Sequence[Buffer],
    x: Buffer,
    weights: Sequence[tuple[Buffer, dict[str, int]]],
    others: Sequence[Buffer],
) -> list[Buffer]:
    (steps, batch, inputs), x = x.shape, _with_dense_rows(builder, x)
    matrices, (i2h, h2h, h2r) = zip(*weights, strict=True)
    kernel = kernels.Recurrence(
        steps=steps, batch=batch, inputs=inputs, x_strides=x.strides[:2], i2h=i2h, h2h=h2h, h2r=h2r, **settings
    )
    for_each_sample = settings["work"]["size"] + steps * settings["gradients"]["size"]
    scratch = builder.new((batch * (settings["directions"] * for_each_sample + steps * inputs),), x.dtype)
    given = pointwise.dense(builder, lengths[0], dtype=FLOAT64) if lengths else x  # which is then not read
    results = [builder.new(out.shape, out.dtype) for out in call.outputs]
    builder.run(kernel, [given, x, *matrices, *others], [*results, scratch])
    return results


def forward(
    builder: Builder, call: Call, x: Buffer, weights: Buffer, biases: Buffer, states: Buffer, *lengths: Buffer
) -> list[Buffer]:
    sweep: Sweep = call.attrs
    steps, batch, inputs = x.shape
    i2h, *recurrent = (w.transposed((0, 2, 1)) for w in sweep.matrices(pointwise.dense(builder, weights), inputs))
    operands = [_right_operand(builder, i2h, packs(builder, steps * batch, i2h))]
    operands += [_right_operand(builder, w, batch > FEW_ROWS) for w in recurrent]
    unused = {"needs_x": False, "needs_weights": False, "cotangent_strides": (0, 0)}
    others = [pointwise.dense(builder, biases), pointwise.dense(builder, states)]
    return _run(builder, call, _settings(sweep, x.dtype, False) | unused, lengths, x, operands, others)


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
    _, batch, inputs = x.shape
    i2h, *recurrent = attrs.sweep.matrices(pointwise.dense(builder, weights), inputs)
    operands = [_right_operand(builder, i2h, False), *(_right_operand(builder, w, batch > FEW_ROWS) for w in recurrent)]
    of_outputs = _with_dense_rows(builder, of_outputs)
    own = {"needs_x": attrs.needs_x, "needs_weights": attrs.needs_weights, "cotangent_strides": of_outputs.strides[:2]}
    others = [pointwise.dense(builder, record), of_outputs, pointwise.dense(builder, of_finals)]
    return _run(builder, call, _settings(attrs.sweep, x.dtype, True) | own, lengths, x, operands, others)
