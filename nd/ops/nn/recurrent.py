"""Stacked recurrent nets over whole sequences, whose weights lie in one flat vector."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from glueball.backends.cpu import recurrence
from glueball.backends.cpu.recurrence import Sweep
from glueball.backends.dtypes import FLOAT32
from glueball.backends.lowering.cells import CELLS
from glueball.backends.shapes import Shape, Spec
from glueball.nd.core.asarray import ArrayLike, as_arrays
from glueball.nd.core.modes import is_recording
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.ops.linalg.matmul import MATMUL
from glueball.nd.ops.manipulation.joining import concatenate, stack
from glueball.nd.ops.nn.activations import dropout
from glueball.nd.ops.nn.fully_connected import LINEAR
from glueball.nd.ops.nn.fused import composed_gradients, runs_fused
from glueball.nd.ops.nn.sequences import as_lengths, given_lengths, is_before, within_steps
from glueball.nd.ops.nn.unrolling import RepeatedLinear, cut
from glueball.nd.ops.primitives import elementwise
from glueball.nd.ops.primitives.arguments import as_int
from glueball.nd.ops.primitives.checks import common_float
from glueball.nd.ops.primitives.elementwise import clip, isnan, where
from glueball.nd.ops.primitives.filling import zeros
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation

_WEIGHTS = ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")


@dataclass(frozen=True)
class Recurrence:
    """A net's settings. `name` is the function or layer that errors speak of."""

    __glueball_unguarded__ = True  # it never changes

    name: str
    mode: str
    hidden_size: int
    num_layers: int
    bidirectional: bool
    dropout: float
    projection_size: int | None = None
    clip_min: float | None = None
    clip_max: float | None = None
    clip_nan: bool = False

    def __post_init__(self) -> None:
        if self.mode not in CELLS:
            raise ValueError(f"{self.name}: the mode must be one of {', '.join(map(repr, CELLS))}, not {self.mode!r}")
        as_int(self.name, "the hidden size", self.hidden_size, 1)
        as_int(self.name, "num_layers", self.num_layers, 1)
        if self.projection_size is not None:
            as_int(self.name, "projection_size", self.projection_size, 1)
        if not 0 <= self.dropout <= 1:
            raise ValueError(f"{self.name}: the dropout rate must be from 0 to 1, not {self.dropout!r}")
        low, high = self.clip_min, self.clip_max
        if (low is None) != (high is None) or (low is not None and high is not None and not low <= high):
            raise ValueError(f"{self.name}: clipping needs a minimum and a maximum in order, not {low} and {high}")
        if self.mode != "lstm" and (self.projection_size is not None or low is not None):
            raise ValueError(f"{self.name}: only an LSTM has a projection or a clipped state, not {self.mode!r}")

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def output_size(self) -> int:
        """Of one direction."""
        return self.projection_size or self.hidden_size

    def state_shapes(self, batch: int) -> list[Shape]:
        widths = [self.output_size, self.hidden_size] if self.mode == "lstm" else [self.hidden_size]
        return [(self.num_layers * self.directions, batch, width) for width in widths]

    def parts(self, inputs: int) -> Iterator[tuple[int, str, Shape]]:
        """What the flat vector holds, in order: the cell, counted by layer and then direction, a name and a shape."""
        rows, cells = CELLS[self.mode].gates * self.hidden_size, range(self.num_layers * self.directions)
        for cell in cells:
            yield cell, "i2h_weight", (rows, inputs if cell < self.directions else self.directions * self.output_size)
            yield cell, "h2h_weight", (rows, self.output_size)
            if self.projection_size:
                yield cell, "h2r_weight", (self.projection_size, self.hidden_size)
        yield from ((cell, name, (rows,)) for cell in cells for name in ("i2h_bias", "h2h_bias"))

    def parameter_count(self, inputs: int) -> int:
        return sum(math.prod(shape) for _, _, shape in self.parts(inputs))

    def inputs_for(self, parameter_count: int) -> int:
        fixed = self.parameter_count(0)
        return (parameter_count - fixed) // (self.parameter_count(1) - fixed)

    def clipped(self, memory: ndarray) -> ndarray:
        if self.clip_nan and self.clip_min is not None:
            memory = where(isnan(memory), self.clip_min, memory)
        return clip(memory, self.clip_min, self.clip_max)


def cell_step(
    mode: str,
    from_input: ndarray,
    from_state: ndarray,
    states: Sequence[ndarray],
    xp: object = elementwise,
    axis: int = 1,
    **options: object,
) -> list[ndarray]:
    """The new states, from the transformed input and hidden state. `xp` holds the activation functions.

    The gates are cut apart along `axis` first, so that all the rest has one shape and fuses into one kernel.
    """
    cell = CELLS[mode]
    sizes = [from_input.shape[axis] // cell.gates] * cell.gates
    slots = cell.forward(xp, cut(from_input, axis, sizes), cut(from_state, axis, sizes), states, **options)
    return list(slots[: cell.states])


def _check(net: Recurrence, data: ndarray, parameters: ndarray, states: Sequence[ndarray]) -> None:
    if data.ndim != 3:
        raise ValueError(f"{net.name}: the input must have axes for steps, batch and features, not shape {data.shape}")
    common_float(net.name, input=data, weight=parameters, **dict(zip(("state", "memory"), states, strict=False)))
    if parameters.shape != (count := net.parameter_count(data.shape[2]),):
        inputs = net.inputs_for(parameters.size)
        fits = inputs >= 0 and parameters.shape == (net.parameter_count(inputs),)
        hint = f", which takes {inputs} features" if fits else ""
        raise ValueError(
            f"{net.name}: an input with {data.shape[2]} features needs parameters of shape ({count},), but they have "
            f"shape {parameters.shape}{hint}"
        )
    if (given := [state.shape for state in states]) != (wanted := net.state_shapes(data.shape[1])):
        raise ValueError(f"{net.name}: a batch of {data.shape[1]} needs states of the shapes {wanted}, not {given}")


def _weights_by_cell(net: Recurrence, parameters: ndarray, inputs: int) -> list[dict[str, ndarray]]:
    parts = list(net.parts(inputs))
    cells: list[dict[str, ndarray]] = [{} for _ in range(net.num_layers * net.directions)]
    flat = cut(parameters, 0, [math.prod(shape) for _, _, shape in parts])
    for (cell, name, shape), values in zip(parts, flat, strict=True):
        cells[cell][name] = values.reshape(shape)
    return cells


def _unrolled(
    net: Recurrence,
    x: ndarray,
    weights: Mapping[str, ndarray],
    states: Sequence[ndarray],
    is_valid: ndarray | None,
    backwards: bool,
) -> tuple[ndarray, Sequence[ndarray]]:
    steps, batch, _ = x.shape
    if not steps:
        # Results that come from the operands stay on the tape, and give each of those a gradient of zeros.
        nothing = LINEAR(x, weights["i2h_weight"]).sum(2, keepdims=True)
        nothing = sum((state.sum(1, keepdims=True) for state in states), nothing)
        return nothing + states[0], [state + nothing.sum(0) for state in states]
    # Only a GRU needs the two biases apart.
    is_gru = net.mode == "gru"
    bias = weights["i2h_bias"] if is_gru else weights["i2h_bias"] + weights["h2h_bias"]
    from_inputs = cut(LINEAR(x, weights["i2h_weight"], bias).reshape(steps * batch, len(bias)), 0, [batch] * steps)
    recur = RepeatedLinear(steps, weights["h2h_weight"], weights["h2h_bias"] if is_gru else None)
    project = RepeatedLinear(steps, weights["h2r_weight"]) if net.projection_size else None
    options: dict[str, Any] = {} if net.clip_min is None else {"clip": net.clipped}
    outputs = {}
    for step in reversed(range(steps)) if backwards else range(steps):
        new = cell_step(net.mode, from_inputs[step], recur(step, states[0]), states, **options)
        if project is not None:
            new[0] = project(step, new[0])
        states = new if is_valid is None else [where(is_valid[step], *pair) for pair in zip(new, states, strict=True)]
        outputs[step] = states[0]
    return concatenate([outputs[step] for step in range(steps)]).reshape(steps, batch, net.output_size), states


def _composed(sweep: Sweep, x: ndarray, states: ndarray, *weights: ndarray) -> list[ndarray]:
    net = Recurrence("rnn", sweep.mode, states.shape[2], 1, False, 0)
    outputs, finals = _unrolled(net, x, dict(zip(_WEIGHTS, weights, strict=True)), list(states), None, sweep.backwards)
    return [outputs, stack(finals)]


def _infer_sweep(sweep: Sweep, x: ndarray, states: ndarray, *weights: ndarray) -> list[Spec]:
    steps, state = len(x), states.shape[1:]
    shapes = ((steps, *state), states.shape, (CELLS[sweep.mode].slots, steps + 1, *state))
    return [Spec(shape, x.dtype) for shape in shapes]


def _sweep_gradient(
    cotangents: Sequence[ndarray | None],
    x: ndarray,
    states: ndarray,
    weights: Sequence[ndarray],
    record: ndarray,
    call: Call,
    needs: Sequence[bool],
) -> Sequence[ndarray | None]:
    sweep: Sweep = call.attrs
    if is_recording():
        return composed_gradients(functools.partial(_composed, sweep), [x, states, *weights], cotangents)
    given = [
        zeros(out.shape, out.dtype, device=call.device) if g is None else g
        for g, out in zip(cotangents, call.outputs, strict=False)
    ]
    of_states, *of_gates = SWEEP_GRADIENT.all_outputs(*given, weights[1], record, attrs=sweep)
    # The gates of the input come first and those of the state last. Except in a GRU, they have one gradient.
    rows = [each.reshape(-1, each.shape[2]) for each in of_gates]
    old_hidden = record[0, 1:] if sweep.backwards else record[0, :-1]
    of_i2h = MATMUL(rows[0].T, x.reshape(len(rows[0]), x.shape[2])) if needs[2] else None
    of_h2h = MATMUL(rows[-1].T, old_hidden.reshape(len(rows[-1]), old_hidden.shape[2])) if needs[3] else None
    of_biases = [each.sum(0) for each in rows]
    of_x = MATMUL(of_gates[0], weights[0]) if needs[0] else None
    return [of_x, of_states, of_i2h, of_h2h, of_biases[0], of_biases[-1]]


def _infer_sweep_gradient(sweep: Sweep, g: ndarray, of_finals: ndarray, weight: ndarray, record: ndarray) -> list[Spec]:
    of_gates = Spec((*g.shape[:2], len(weight)), g.dtype)
    return [Spec(of_finals.shape, g.dtype), *[of_gates] * (2 if sweep.mode == "gru" else 1)]


# One layer in one direction, as a loop kernel.
SWEEP = Operator(
    "recurrence",
    Kind.OPAQUE,
    inputs="x states *weights",
    outputs="out finals record",
    differentiable=2,
    infer=_infer_sweep,
    lowering=recurrence.forward,
    gradient=_sweep_gradient,
)
SWEEP_GRADIENT = Operator(
    "recurrence_gradient",
    Kind.OPAQUE,
    infer=_infer_sweep_gradient,
    lowering=recurrence.backward,
    gradient=None,
)


def _one_direction(
    net: Recurrence,
    x: ndarray,
    weights: Mapping[str, ndarray],
    states: Sequence[ndarray],
    is_valid: ndarray | None,
    backwards: bool,
) -> tuple[ndarray, Sequence[ndarray]]:
    is_plain = is_valid is None and net.projection_size is None and net.clip_min is None
    if not (is_plain and len(x) and x.dtype == FLOAT32 and runs_fused("recurrence", x)):
        return _unrolled(net, x, weights, states, is_valid, backwards)
    outputs, finals, _ = SWEEP.all_outputs(
        x, stack(states), *map(weights.get, _WEIGHTS), attrs=Sweep(net.mode, backwards)
    )
    return outputs, list(finals)


def run_recurrence(
    net: Recurrence, data: ndarray, parameters: ndarray, states: Sequence[ndarray], lengths: ArrayLike | None
) -> list[ndarray]:
    """The last layer's outputs, followed by the final states. The steps are the first axis."""
    _check(net, data, parameters, states)
    steps, batch, inputs = data.shape
    is_valid = None
    if lengths is not None:
        lengths = within_steps(net.name, as_lengths(net.name, lengths, (batch,), data), 0, steps)
        is_valid = is_before(lengths.reshape(1, batch, 1), steps, 0)
        data = where(is_valid, data, 0)  # a NaN in the padding would reach the weights' gradients
    weights = _weights_by_cell(net, parameters, inputs)
    finals = []
    for layer in range(net.num_layers):
        if layer and net.dropout:
            data = dropout(data, net.dropout)
        outputs = []
        for direction in range(net.directions):
            cell = layer * net.directions + direction
            first = [state[cell] for state in states]
            output, final = _one_direction(net, data, weights[cell], first, is_valid, backwards=direction == 1)
            outputs.append(output)
            finals.append(final)
        data = concatenate(outputs, 2) if net.bidirectional else outputs[0]
    return [data if is_valid is None else where(is_valid, data, 0), *map(stack, zip(*finals, strict=True))]


@operation
def rnn(
    data: ArrayLike,
    parameters: ArrayLike,
    state: ArrayLike,
    state_cell: ArrayLike | None = None,
    sequence_length: ArrayLike | None = None,
    mode: str = "",
    state_size: int = 0,
    num_layers: int = 0,
    bidirectional: bool = False,
    state_outputs: bool = False,
    p: float = 0.0,
    use_sequence_length: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool | None = None,
) -> ndarray | list[ndarray]:
    """Run an 'lstm', 'gru', 'rnn_tanh' or 'rnn_relu' over (steps, batch, features), as the layers of `gluon.rnn` do.

    `mode`, `state_size` and `num_layers` are required, and `state_cell` is for an LSTM. `parameters` is a layer's
    `rnn_param`, and `p` its dropout. With `state_outputs` the result is a list: the outputs, then the final states.
    """
    clipping = (lstm_state_clip_min, lstm_state_clip_max, bool(lstm_state_clip_nan))
    net = Recurrence("rnn", mode, state_size, num_layers, bidirectional, p, projection_size, *clipping)
    data, parameters, *states = as_arrays(data, parameters, state, *([] if state_cell is None else [state_cell]))
    lengths = given_lengths("rnn", sequence_length, "use_sequence_length", use_sequence_length)
    results = run_recurrence(net, data, parameters, states, lengths)
    return results if state_outputs else results[0]


@operation
def run_layer(
    net: Recurrence,
    layout: str,
    x: ndarray,
    parameters: ndarray,
    states: list[ndarray] | None,
    lengths: ArrayLike | None,
) -> list[ndarray]:
    x = x.swapaxes(0, 1) if layout == "NTC" else x
    if states is None:
        states = [zeros(shape, x.dtype, device=x.device) for shape in net.state_shapes(x.shape[1])]
    output, *states = run_recurrence(net, x, parameters, states, lengths)
    return [output.swapaxes(0, 1).copy() if layout == "NTC" else output, *states]
