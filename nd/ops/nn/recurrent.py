"""Stacked recurrent nets over whole sequences, whose weights lie in one flat vector."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy

from glueball.backends.cpu import recurrence
from glueball.backends.dtypes import UINT8, DType, computing
from glueball.backends.interface import backend_of
from glueball.backends.lowering.cells import CELLS, Clipping
from glueball.backends.lowering.recurrence import Sweep, SweepGradient
from glueball.backends.shapes import Shape, Spec
from glueball.nd.core.asarray import ArrayLike, as_arrays
from glueball.nd.core.autocast import narrowed
from glueball.nd.core.modes import is_recording, keeps_fused_operators
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.ops.manipulation.joining import concatenate
from glueball.nd.ops.nn.activations import dropout
from glueball.nd.ops.nn.fused import composed_gradients
from glueball.nd.ops.nn.sequences import as_lengths, given_lengths
from glueball.nd.ops.nn.unrolling import cut, unrolled
from glueball.nd.ops.primitives.arguments import as_int
from glueball.nd.ops.primitives.checks import common_float
from glueball.nd.ops.primitives.filling import zeros
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation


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

    def sweep(self, clipping: Clipping | None = None, has_lengths: bool = False) -> Sweep:
        sizes = (int(self.hidden_size), int(self.projection_size or 0), self.directions)
        return Sweep(self.name, self.mode, *sizes, clipping, has_lengths)

    def clipping(self, dtype: DType) -> Clipping | None:
        if self.clip_min is None or self.clip_max is None:
            return None
        with numpy.errstate(over="ignore"):  # a bound beyond the dtype's range limits nothing
            low, high = numpy.array([self.clip_min, self.clip_max], dtype).tolist()
        return Clipping(low, high, bool(self.clip_nan))

    def inputs_by_layer(self, inputs: int) -> list[int]:
        return [inputs, *[self.directions * self.output_size] * (self.num_layers - 1)]

    def parts(self, inputs: int) -> Iterator[tuple[int, str, Shape]]:
        """What the flat vector holds, in order: the cell, counted by layer and then direction, a name and a shape."""
        sweep, sizes, cells = self.sweep(), self.inputs_by_layer(inputs), range(self.num_layers * self.directions)
        for cell in cells:
            yield from ((cell, *part) for part in sweep.weight_shapes(sizes[cell // self.directions]).items())
        yield from ((cell, name, (sweep.gates,)) for cell in cells for name in ("i2h_bias", "h2h_bias"))

    def parameter_count(self, inputs: int) -> int:
        return sum(math.prod(shape) for _, _, shape in self.parts(inputs))

    def inputs_for(self, parameter_count: int) -> int:
        fixed = self.parameter_count(0)
        return (parameter_count - fixed) // (self.parameter_count(1) - fixed)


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


def _infer_sweep(
    sweep: Sweep, x: ndarray, weights: ndarray, biases: ndarray, states: ndarray, *_: ndarray
) -> list[Spec]:
    steps, batch = x.shape[:2]
    record = (sweep.directions, steps, batch, sweep.record_columns.size * states.dtype.itemsize)
    outputs = (steps, batch, sweep.directions * sweep.width)
    return [Spec(outputs, states.dtype), Spec(states.shape, states.dtype), Spec(record, UINT8)]


def _sweep_gradient(
    cotangents: Sequence[ndarray | None],
    x: ndarray,
    weights: ndarray,
    biases: ndarray,
    states: ndarray,
    lengths: Sequence[ndarray],
    record: ndarray,
    call: Call,
    needs: Sequence[bool],
) -> Sequence[ndarray | None]:
    sweep: Sweep = call.attrs
    of_lengths = [None] * len(lengths)
    if is_recording():
        composed = functools.partial(unrolled, sweep, lengths=lengths[0] if lengths else None)
        return [*composed_gradients(composed, [x, weights, biases, states], cotangents), *of_lengths]
    given = [
        zeros(out.shape, out.dtype, device=call.device) if g is None else g
        for g, out in zip(cotangents, call.outputs, strict=False)
    ]
    attrs = SweepGradient(sweep, needs_x=bool(needs[0]), needs_weights=bool(needs[1] or needs[2]))
    gradients = SWEEP_GRADIENT.all_outputs(*given, x, weights, record, *lengths, attrs=attrs)
    return [
        *(gradient if is_needed else None for gradient, is_needed in zip(gradients, needs, strict=False)),
        *of_lengths,
    ]


def _infer_sweep_gradient(
    attrs: SweepGradient, of_outputs: ndarray, of_finals: ndarray, x: ndarray, weights: ndarray, *_: ndarray
) -> list[Spec]:
    """A gradient that is not needed is empty."""
    of_weights = [weights.shape, (attrs.sweep.bias_count,)] if attrs.needs_weights else [(0,), (0,)]
    shapes = x.shape if attrs.needs_x else (0,), *of_weights, of_finals.shape
    return list(map(Spec, shapes, (x.dtype, weights.dtype, of_finals.dtype, of_finals.dtype)))


# One layer in all its directions, for any number of steps. `Sweep` describes the operands.
SWEEP = Operator(
    "recurrence",
    Kind.OPAQUE,
    inputs="x weights biases states *lengths",
    outputs="out finals record",
    differentiable=2,
    infer=_infer_sweep,
    lowering=recurrence.forward,
    gradient=_sweep_gradient,
    checks_values=True,
)
SWEEP_GRADIENT = Operator(
    "recurrence_gradient",
    Kind.OPAQUE,
    infer=_infer_sweep_gradient,
    lowering=recurrence.backward,
    gradient=None,
)


def run_recurrence(
    net: Recurrence, data: ndarray, parameters: ndarray, states: Sequence[ndarray], lengths: ArrayLike | None
) -> list[ndarray]:
    """The last layer's outputs, followed by the final states. The steps are the first axis."""
    _check(net, data, parameters, states)
    (_, batch, inputs), dtype, wide = data.shape, data.dtype, computing(data.dtype)
    sweep, layers = net.sweep(net.clipping(wide), lengths is not None), net.num_layers
    # The lengths and the states are copied, so that the caller may write to them before backward.
    given = [] if lengths is None else [as_lengths(net.name, lengths, (batch,), data).copy()]
    sizes = [*map(sweep.weight_count, net.inputs_by_layer(inputs)), *[sweep.bias_count] * layers]
    taken = backend_of(data.device).operand_dtype(dtype) if keeps_fused_operators() else wide
    parts = cut(parameters.astype(taken, copy=False), 0, sizes)
    firsts = cut(concatenate(states, 2).astype(wide, copy=False), 0, [net.directions] * layers)
    x, finals = data.astype(taken, copy=False), []
    for layer in range(layers):
        if layer and net.dropout:
            x = dropout(x, net.dropout)
        operands = (x, parts[layer], parts[layers + layer].astype(wide, copy=False), firsts[layer], *given)
        x, final, *_ = SWEEP.all_outputs(*operands, attrs=sweep)
        finals.append(cut(final, 2, sweep.state_sizes))
    return [result.astype(dtype, copy=False) for result in (x, *map(concatenate, zip(*finals, strict=True)))]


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
    data, parameters, *states = narrowed(data, parameters, *states)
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
    x, parameters, *states = narrowed(x, parameters, *states)
    output, *states = run_recurrence(net, x, parameters, states, lengths)
    return [output.swapaxes(0, 1).copy() if layout == "NTC" else output, *states]
