"""Cells that add dropout or a residual connection to others."""

from collections.abc import Sequence
from typing import Any

from glueball.backends.shapes import Ints
from glueball.blocks.layers.basic import checked_fraction
from glueball.blocks.parameter import Parameter
from glueball.blocks.rnn.cell import Arrays, HybridRecurrentCell, RecurrentCell, memory_of, within
from glueball.blocks.rnn.compound_cells import (
    BidirectionalCell,
    CompoundCell,
    SequentialRNNCell,
    checked_cell,
    run_over,
)
from glueball.blocks.rnn.states import StateInfo, listed
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.modes import is_training
from glueball.nd.ops.nn.activations import dropout
from glueball.nd.ops.primitives.elementwise import where
from glueball.nd.ops.primitives.filling import ones
from glueball.pyx.array import ndarray


def _mask(like: ndarray, rate: float) -> ndarray:
    return dropout(ones(like.shape, like.dtype, device=like.device), rate)


class DropoutCell(HybridRecurrentCell):
    """Dropout as a cell without states, for use in a stack. One draw is shared along each of `axes`.

    Those are axes of one step, but of the whole sequence if `unroll` is given one array and is not asked for a list.
    """

    rate: float
    axes: Ints

    def __init__(self, rate: float, axes: Ints = ()) -> None:
        super().__init__()
        self.rate, self.axes = checked_fraction(self, "rate", rate), axes

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return []

    def forward(self, inputs: ArrayLike, states: Any) -> tuple[ndarray, Any]:
        return dropout(inputs, self.rate, axes=self.axes), states

    def unroll(
        self,
        length: int,
        inputs: ArrayLike | Sequence[ArrayLike],
        begin_state: Sequence[ndarray] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: ArrayLike | None = None,
    ) -> tuple[Any, Arrays]:
        if isinstance(inputs, list | tuple) or merge_outputs is False:
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        # An empty stack checks the arguments and clears the padding.
        return self.forward(*SequentialRNNCell().unroll(length, inputs, begin_state, layout, True, valid_length))

    def __glueball_settings__(self) -> str:
        return f"rate={self.rate}, axes={self.axes}"


class ModifierCell(CompoundCell, HybridRecurrentCell):
    """The base of cells that change what another, `base_cell`, does. They have its states and parameters."""

    base_cell: RecurrentCell

    def __init__(self, base_cell: RecurrentCell) -> None:
        super().__init__()
        self.base_cell = checked_cell(self, base_cell)

    @property
    def params(self) -> dict[str, Parameter]:
        """Those of the base cell."""
        return self.base_cell.params

    def __glueball_cells__(self) -> list[RecurrentCell]:
        return [self.base_cell]


class ResidualCell(ModifierCell):
    """Adds each step's input to the base cell's output."""

    def forward(self, inputs: ArrayLike, states: Any) -> tuple[ndarray, Arrays]:
        output, states = self.base_cell(inputs, states)
        return _with_residual(output, as_array(inputs)), states

    def __glueball_unrolled__(self, steps: Arrays, states: Arrays, lengths: ndarray | None) -> tuple[Arrays, Arrays]:
        outputs, states = run_over(self.base_cell, steps, states, lengths)
        sums = map(_with_residual, outputs, steps)
        return [within(lengths, step, total) for step, total in enumerate(sums)], states


def _with_residual(output: ndarray, x: ndarray) -> ndarray:
    if output.shape != x.shape:
        raise ValueError(f"a ResidualCell's input and output must have one shape, not {x.shape} and {output.shape}")
    return output + x


class _Remembering(ModifierCell):
    """Keeps arrays from one step to the next while training."""

    __glueball_remembers__ = True

    def __init__(self, base_cell: RecurrentCell, needs_steps: bool) -> None:
        super().__init__(base_cell)
        self.__kept: dict[str, ndarray] = {}
        if needs_steps and any(isinstance(block, BidirectionalCell) for _, block in base_cell.__glueball_walk__()):
            raise ValueError(
                f"{type(self).__name__} changes the states at each step, which a BidirectionalCell does not show; "
                "modify the two cells inside that instead"
            )

    def reset(self) -> None:
        super().reset()
        self.__kept.clear()

    def begin_state(self, *args: Any, **kwargs: Any) -> Arrays:
        """The base cell's first states. They start a new sequence, so what the last one kept is forgotten."""
        self.__kept.clear()
        return super().begin_state(*args, **kwargs)

    def __glueball_remembered__(self) -> dict[str, ndarray]:
        memory = memory_of(self)
        return self.__kept if memory is None else memory


def _same_batch(kept: ndarray, x: ndarray) -> ndarray:
    if kept.shape != x.shape:
        raise ValueError(
            f"the step before had shape {kept.shape} and this one {x.shape}; call reset() between sequences"
        )
    return kept


class ZoneoutCell(_Remembering):
    """In training mode, each element of the output and of the states keeps its last value with these probabilities."""

    zoneout_outputs: float
    zoneout_states: float

    def __init__(self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        super().__init__(base_cell, needs_steps=True)
        self.zoneout_outputs = checked_fraction(self, "zoneout_outputs", zoneout_outputs)
        self.zoneout_states = checked_fraction(self, "zoneout_states", zoneout_states)

    def forward(self, inputs: ArrayLike, states: Any) -> tuple[ndarray, Arrays]:
        output, new = self.base_cell(inputs, states)
        if is_training() and self.zoneout_outputs:
            kept = self.__glueball_remembered__()
            last = _same_batch(kept["output"], output) if kept else 0
            output = kept["output"] = where(_mask(output, self.zoneout_outputs) != 0, output, last)
        if is_training() and self.zoneout_states:
            pairs = zip(new, listed(states, output), strict=True)
            new = [where(_mask(state, self.zoneout_states) != 0, state, old) for state, old in pairs]
        return output, new


class VariationalDropoutCell(_Remembering):
    """Dropout on the input, the first state and the output, with the same three masks for all steps of a sequence."""

    drop_inputs: float
    drop_states: float
    drop_outputs: float

    def __init__(
        self, base_cell: RecurrentCell, drop_inputs: float = 0.0, drop_states: float = 0.0, drop_outputs: float = 0.0
    ) -> None:
        super().__init__(base_cell, needs_steps=drop_states != 0)
        self.drop_inputs = checked_fraction(self, "drop_inputs", drop_inputs)
        self.drop_states = checked_fraction(self, "drop_states", drop_states)
        self.drop_outputs = checked_fraction(self, "drop_outputs", drop_outputs)

    def __dropped(self, role: str, x: ndarray, rate: float) -> ndarray:
        if not (rate and is_training()):
            return x
        masks = self.__glueball_remembered__()
        if role not in masks:
            masks[role] = _mask(x, rate)
        return x * _same_batch(masks[role], x)

    def forward(self, inputs: ArrayLike, states: Any) -> tuple[ndarray, Arrays]:
        x = self.__dropped("input", as_array(inputs), self.drop_inputs)
        states = listed(states, x)
        states[:1] = [self.__dropped("state", state, self.drop_states) for state in states[:1]]
        output, states = self.base_cell(x, states)
        return self.__dropped("output", output, self.drop_outputs), states

    def __glueball_unrolled__(self, steps: Arrays, states: Arrays, lengths: ndarray | None) -> tuple[Arrays, Arrays]:
        if self.drop_states:
            return super().__glueball_unrolled__(steps, states, lengths)
        steps = [self.__dropped("input", x, self.drop_inputs) for x in steps]
        outputs, states = run_over(self.base_cell, steps, states, lengths)
        return [self.__dropped("output", output, self.drop_outputs) for output in outputs], states
