"""What the back ends' recurrent layers share: their settings, and how the operands are laid out."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.lowering.cells import CELLS, Cell, Clipping
from glueball.backends.lowering.expressions import Expression
from glueball.backends.shapes import Shape


class RecordColumns(NamedTuple):
    """Where the parts of a row of the record start, and its size.

    A row starts with the gates of the input, which its step replaces by what the cell keeps for backward.
    """

    states: int  # from before the step
    size: int


class GradientColumns(NamedTuple):
    """Likewise for a row that the weights' gradients are summed from. It starts with that of the input's gates."""

    of_h: int  # 0, unless the gates of the state have a gradient of their own
    of_hidden: int  # this and the next only with a projection
    unprojected: int
    size: int


class Sweep(NamedTuple):
    """One layer's pass over `x`, which is (steps, batch, inputs), in one direction or both.

    The weights are a flat vector with the `weight_shapes` of each direction in turn, and the biases likewise. The
    states lie side by side, as (directions, batch, the sum of `state_sizes`). The lengths, if any, come last.
    `x` and the weights may be in the back end's `operand_dtype`, and all else has the dtype of the states.

    It leaves a record for backward, with room for a row for each direction, step and sample. That is an array of bytes,
    since only the back end knows which rows are in use.
    """

    name: str  # for errors
    mode: str
    units: int
    projection: int  # its size, or 0
    directions: int
    clipping: Clipping | None
    has_lengths: bool

    @property
    def is_in_range(self) -> bool:
        """Whether no value can make it fail."""
        return not self.has_lengths

    @property
    def cell(self) -> Cell:
        return CELLS[self.mode]

    @property
    def options(self) -> dict[str, Any]:
        """For the cell's formulas."""
        return {"clipping": self.clipping} if self.clipping else {}

    @property
    def gates(self) -> int:
        return self.cell.gates * self.units

    @property
    def width(self) -> int:
        """Of the hidden state, and so of one direction's output."""
        return self.projection or self.units

    @property
    def state_sizes(self) -> list[int]:
        return [self.width, self.units][: self.cell.states]

    @property
    def has_direct_path(self) -> bool:
        """Whether the cell itself reads the old hidden state, and not only its matmul."""
        return self.mode == "gru"

    @property
    def bias_count(self) -> int:
        return self.directions * 2 * self.gates

    @property
    def record_columns(self) -> RecordColumns:
        kept = self.cell.kept * self.units
        return RecordColumns(kept, kept + sum(self.state_sizes))

    @property
    def gradient_columns(self) -> GradientColumns:
        of_h = self.gates if self.has_direct_path else 0
        of_hidden = of_h + self.gates
        unprojected = of_hidden + self.projection
        return GradientColumns(of_h, of_hidden, unprojected, unprojected + (self.units if self.projection else 0))

    def weight_shapes(self, inputs: int) -> dict[str, Shape]:
        projecting = {"h2r_weight": (self.projection, self.units)} if self.projection else {}
        return {"i2h_weight": (self.gates, inputs), "h2h_weight": (self.gates, self.width), **projecting}

    def weight_count(self, inputs: int) -> int:
        return self.directions * sum(map(math.prod, self.weight_shapes(inputs).values()))

    def matrices(self, weights: Buffer, inputs: int) -> list[Buffer]:
        """Views of the dense weights as (directions, rows, columns): i2h, h2h and h2r, which may be empty."""
        apart, start, views = weights.size // self.directions, 0, []
        for rows, columns in ((self.gates, inputs), (self.gates, self.width), (self.projection, self.units)):
            views.append(weights.view((self.directions, rows, columns), (apart, columns, 1), start))
            start += rows * columns
        return views


class SweepGradient(NamedTuple):
    sweep: Sweep
    needs_x: bool
    needs_weights: bool


def blocks(rows: Buffer, start: int, sizes: Sequence[int]) -> list[Buffer]:
    """Neighbouring blocks of columns, from `start` on."""
    return [rows.sliced(-1, start + sum(sizes[:index]), size) for index, size in enumerate(sizes)]


def loaded(builder: Builder, buffers: Sequence[Buffer]) -> list[Expression]:
    return [Expression.of(builder, x) for x in buffers]
