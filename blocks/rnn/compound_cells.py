"""Cells made of several others."""

from collections.abc import Iterator
from typing import Any

from glueball.blocks.block import Block
from glueball.blocks.rnn.cell import Arrays, HybridRecurrentCell, RecurrentCell
from glueball.blocks.rnn.states import StateInfo, listed
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.ops.manipulation.joining import concatenate, stack
from glueball.nd.ops.manipulation.splitting import unstack
from glueball.nd.ops.nn.sequences import sequence_reverse
from glueball.pyx.array import ndarray


def checked_cell(owner: Block, cell: object) -> RecurrentCell:
    if not isinstance(cell, RecurrentCell):
        raise TypeError(f"{type(owner).__name__} takes recurrent cells, such as LSTMCell, not {cell!r}")
    return cell


def run_over(cell: RecurrentCell, steps: Arrays, states: Arrays, lengths: ndarray | None) -> tuple[Arrays, Arrays]:
    """Through the public `unroll`, which a user's cell may override."""
    return cell.unroll(len(steps), steps, states, "TNC", False, lengths)


class CompoundCell(RecurrentCell):
    """Its states are those of its cells, one after another."""

    def __glueball_cells__(self) -> list[RecurrentCell]:
        return [child for child in self.__glueball_children__.values() if isinstance(child, RecurrentCell)]

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [info for cell in self.__glueball_cells__() for info in cell.state_info(batch_size)]

    def begin_state(self, *args: Any, **kwargs: Any) -> Arrays:
        """The first states of each cell in turn."""
        return [state for cell in self.__glueball_cells__() for state in cell.begin_state(*args, **kwargs)]

    def __glueball_shares__(self, states: Arrays) -> list[tuple[RecurrentCell, Arrays]]:
        if len(states) != len(self.state_info()):
            raise ValueError(f"{type(self).__name__} has {len(self.state_info())} states, but got {len(states)}")
        remaining = iter(states)
        return [(cell, [next(remaining) for _ in cell.state_info()]) for cell in self.__glueball_cells__()]


class SequentialRNNCell(CompoundCell):
    """A stack of cells, each of which takes the output of the one before. Their states form one flat list."""

    def add(self, *cells: RecurrentCell) -> None:
        """Put cells on top of the stack."""
        for cell in cells:
            self.register_child(checked_cell(self, cell))

    def forward(self, inputs: ArrayLike, states: Any) -> tuple[ndarray, Arrays]:
        x, new = as_array(inputs), []
        for cell, share in self.__glueball_shares__(listed(states, x)):
            x, share = cell(x, share)
            new += listed(share, x)
        return x, new

    def __glueball_unrolled__(self, steps: Arrays, states: Arrays, lengths: ndarray | None) -> tuple[Arrays, Arrays]:
        """A cell at a time, since a bidirectional one needs all its inputs."""
        finals = []
        for cell, share in self.__glueball_shares__(states):
            steps, share = run_over(cell, steps, share, lengths)
            finals += share
        return steps, finals

    def __len__(self) -> int:
        return len(self.__glueball_cells__())

    def __iter__(self) -> Iterator[RecurrentCell]:
        return iter(self.__glueball_cells__())

    def __getitem__(self, position: int) -> RecurrentCell:
        return self.__glueball_cells__()[position]


class HybridSequentialRNNCell(SequentialRNNCell, HybridRecurrentCell):
    """A `SequentialRNNCell` whose step hybridizes into one graph."""


def _reversed(steps: Arrays, lengths: ndarray | None) -> Arrays:
    return steps[::-1] if lengths is None else list(unstack(sequence_reverse(stack(steps), lengths, True)))


class BidirectionalCell(CompoundCell, HybridRecurrentCell):
    """Unrolls `l_cell` forwards and `r_cell` backwards, and joins their outputs' features. It takes no single steps."""

    l_cell: RecurrentCell
    r_cell: RecurrentCell

    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell) -> None:
        super().__init__()
        self.l_cell, self.r_cell = checked_cell(self, l_cell), checked_cell(self, r_cell)

    def forward(self, inputs: ArrayLike, states: Any) -> Any:
        raise NotImplementedError("a BidirectionalCell needs the whole sequence; call unroll")

    def __glueball_unrolled__(self, steps: Arrays, states: Arrays, lengths: ndarray | None) -> tuple[Arrays, Arrays]:
        (_, left), (_, right) = self.__glueball_shares__(states)
        forwards, left = run_over(self.l_cell, steps, left, lengths)
        backwards, right = run_over(self.r_cell, _reversed(steps, lengths), right, lengths)
        layouts = [info.get("__layout__", "NC") for info in self.l_cell.state_info()]
        axis = -1 if layouts and layouts[-1].endswith("C") else 1
        pairs = zip(forwards, _reversed(backwards, lengths), strict=True)
        return [concatenate(pair, axis) for pair in pairs], left + right
