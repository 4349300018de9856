"""The base of recurrent cells, and unrolling them over a sequence."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from glueball.backends.dtypes import INT64
from glueball.blocks.block import HybridBlock
from glueball.blocks.rnn.states import Stateful, listed
from glueball.graph.runtime.options import Options
from glueball.graph.trace.base import current_tracer
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.modes import stop_tracing
from glueball.nd.core.views import along
from glueball.nd.ops.manipulation.joining import stack
from glueball.nd.ops.manipulation.splitting import unstack
from glueball.nd.ops.nn.sequences import as_lengths, within_steps
from glueball.nd.ops.primitives.arguments import as_int
from glueball.nd.ops.primitives.elementwise import where
from glueball.nd.ops.primitives.filling import zeros
from glueball.pyx.array import ndarray
from glueball.pyx.state import Setting, current_state

Arrays = list[ndarray]


class _Unrolling(NamedTuple):
    tracer: object
    proving: object
    memories: dict[int, dict[str, ndarray]]


_unrolling: ContextVar[_Unrolling | None] = ContextVar("unrolling", default=None)


def _new_sequence() -> Setting:
    tracer = current_tracer()
    return Setting(_unrolling, _Unrolling(current_state().tracer, tracer and tracer.proving, {}))


def time_axis(name: str, layout: str) -> int:
    if not isinstance(layout, str) or not layout.startswith(("TN", "NT")):
        raise ValueError(f"{name}: the layout must start with the steps and the batch, as 'NTC' does, not {layout!r}")
    return layout.index("T")


def within(lengths: ndarray | None, step: int, new: ndarray, old: ndarray | float = 0) -> ndarray:
    """`new` for the samples that reach this step, and `old` for the others."""
    return new if lengths is None else where((step < lengths).reshape(len(lengths), *[1] * (new.ndim - 1)), new, old)


class RecurrentCell(Stateful):
    """One step of a recurrent net: `output, states = cell(inputs, states)`, where the batch is the first axis.

    A subclass defines `state_info` and `forward`.
    """

    __glueball_remembers__ = False  # something from one step to the next, beside its states

    def reset(self) -> None:
        """Forget what was kept from step to step, such as dropout masks, before a new sequence is fed by hand."""
        for child in self.__glueball_children__.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def unroll(
        self,
        length: int,
        inputs: ArrayLike | Sequence[ArrayLike],
        begin_state: Sequence[ndarray] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: ArrayLike | None = None,
    ) -> tuple[Any, Arrays]:
        """Run over `length` steps, given as one array in this layout or as a list. Returns outputs and final states.

        The outputs are one array if `merge_outputs`, or if that is None and there are valid lengths; otherwise a list.
        Past a sample's `valid_length` its outputs are zero and its states stand still.
        """
        name = f"{type(self).__name__}.unroll"
        axis = time_axis(name, layout)
        steps = _steps(name, as_int(name, "length", length, 0), inputs, axis)
        first, lengths = steps[0], None
        if valid_length is not None:
            lengths = within_steps(name, as_lengths(name, valid_length, first.shape[:1], first), 0, length)
        is_merged = lengths is not None if merge_outputs is None else merge_outputs
        if not length:
            lengths = zeros(len(first), INT64, device=first.device)
        if begin_state is None:
            states = self.begin_state(len(first), device=first.device)
        else:
            states = listed(begin_state, first)
        self.reset()
        with _new_sequence():
            outputs, states = self.__glueball_unrolled__(steps, states, lengths)
        if not is_merged:
            return outputs[:length], states
        merged = stack(outputs, axis)
        return merged if length else merged[along(axis, slice(0))], states

    def __glueball_unrolled__(self, steps: Arrays, states: Arrays, lengths: ndarray | None) -> tuple[Arrays, Arrays]:
        outputs = []
        for step, x in enumerate(steps):
            output, new = self(within(lengths, step, x), states)
            states = [within(lengths, step, *pair) for pair in zip(listed(new, x), states, strict=True)]
            outputs.append(within(lengths, step, output))
        return outputs, states


def memory_of(cell: RecurrentCell) -> dict[str, ndarray] | None:
    """What a cell keeps during an `unroll`. It is not in attributes, so a graph can hold the whole loop."""
    unrolling = _unrolling.get()
    if unrolling is None or unrolling.tracer is not current_state().tracer:
        stop_tracing(f"{type(cell).__name__} keeps values from step to step; call its unroll instead")
    elif (tracer := current_tracer()) and tracer.proving and tracer.proving is not unrolling.proving:
        tracer.proving.obstruct("it keeps values from step to step")
    return None if unrolling is None else unrolling.memories.setdefault(id(cell), {})


def _steps(name: str, length: int, inputs: Any, axis: int) -> Arrays:
    """No steps give one of zeros, to run as padding. That finds the outputs' shape, and keeps them on the tape."""
    if isinstance(inputs, list | tuple):
        if not inputs:
            raise ValueError(f"{name}: an empty list has no batch size; pass an array with 0 steps")
        steps = as_arrays(*inputs)
    else:
        sequences = as_array(inputs)
        if sequences.ndim < 2:
            raise ValueError(f"{name}: the inputs need axes for the steps and the batch, not shape {sequences.shape}")
        if length == sequences.shape[axis] == 0:
            return [sequences.sum(axis).astype(sequences.dtype, copy=False)]
        steps = list(unstack(sequences, axis))
    if len(steps) != length:
        raise ValueError(f"{name}: length is {length}, but the inputs have {len(steps)} steps; check the layout")
    if steps[0].ndim == 0:
        raise ValueError(f"{name}: each step needs a batch axis, but the first has shape ()")
    return steps


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A `RecurrentCell` whose step can be hybridized. To make a whole sequence one graph, unroll inside a block."""

    def __glueball_compile__(self, options: Options | None, warned: set[Any]) -> None:
        remembers = any(
            isinstance(block, RecurrentCell) and block.__glueball_remembers__ for _, block in self.__glueball_walk__()
        )
        super().__glueball_compile__(None if remembers else options, warned)
