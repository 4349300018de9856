"""One step of each kind of recurrent net, for the recurrent cells, the unrolled layers and the kernels alike.

The formulas take a namespace `xp` of elementwise functions, and work on arrays and on expressions. `x` and `h` are what
the matmuls of the input and of the hidden state give for each gate, and `old` are the states before the step.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

Values: TypeAlias = Sequence[Any]


class CellGradients(NamedTuple):
    of_x: Values
    of_memory: Values = ()
    # A GRU's old state also reaches the new one directly, and its `h` has other gradients than its `x`.
    of_hidden: Values = ()
    of_h: Values = ()
    new_hidden: Any = None  # of an LSTM, computed again for the gradient of a projection


class Cell(NamedTuple):
    """`forward(xp, x, h, old)` gives the new states, then the values that are `kept` for `backward`.

    `backward(xp, cotangents of the new states, kept, old)` is for the kernels. Elsewhere autograd does its work.
    """

    forward: Callable[..., Values]
    backward: Callable[..., CellGradients]
    gates: int = 1
    states: int = 1
    kept: int = 1


class Clipping(NamedTuple):
    """Bounds on an LSTM's memory."""

    low: float
    high: float
    replaces_nan: bool

    def apply(self, xp: Any, memory: Any) -> Any:
        if self.replaces_nan:
            memory = xp.where(xp.not_equal(memory, memory), self.low, memory)
        return xp.minimum(xp.maximum(memory, self.low), self.high)

    def gradient(self, xp: Any, g: Any, memory: Any) -> Any:
        """As autograd gives for `apply`: a value right on a bound still passes it on."""
        if self.replaces_nan:
            g = xp.where(xp.not_equal(memory, memory), 0, g)
        return xp.where(xp.less(memory, self.low), 0, xp.where(xp.greater(memory, self.high), 0, g))


def _lstm(xp: Any, x: Values, h: Values, old: Values, clipping: Clipping | None = None) -> Values:
    forget_gate = xp.sigmoid(x[1] + h[1])
    input_gate = xp.sigmoid(x[0] + h[0])
    candidate = xp.tanh(x[2] + h[2])
    memory = forget_gate * old[1] + input_gate * candidate
    if clipping:
        memory = clipping.apply(xp, memory)
    output_gate = xp.sigmoid(x[3] + h[3])
    return output_gate * xp.tanh(memory), memory, input_gate, forget_gate, candidate, output_gate


def _lstm_backward(
    xp: Any, cotangents: Values, kept: Values, old: Values, clipping: Clipping | None = None
) -> CellGradients:
    input_gate, forget_gate, candidate, output_gate = kept
    memory = forget_gate * old[1] + input_gate * candidate
    squashed = xp.tanh(clipping.apply(xp, memory) if clipping else memory)
    of_memory = (1 - xp.square(squashed)) * output_gate * cotangents[0] + cotangents[1]
    if clipping:
        of_memory = clipping.gradient(xp, of_memory, memory)
    of_gates = (
        (1 - input_gate) * input_gate * candidate * of_memory,
        (1 - forget_gate) * forget_gate * old[1] * of_memory,
        (1 - xp.square(candidate)) * input_gate * of_memory,
        (1 - output_gate) * output_gate * squashed * cotangents[0],
    )
    return CellGradients(of_gates, [of_memory * forget_gate], new_hidden=output_gate * squashed)


def _gru(xp: Any, x: Values, h: Values, old: Values) -> Values:
    update_gate = xp.sigmoid(x[1] + h[1])
    reset_gate = xp.sigmoid(x[0] + h[0])
    candidate = xp.tanh(x[2] + reset_gate * h[2])
    return (1 - update_gate) * candidate + update_gate * old[0], reset_gate, update_gate, candidate, h[2]


def _gru_backward(xp: Any, cotangents: Values, kept: Values, old: Values) -> CellGradients:
    reset_gate, update_gate, candidate, before_reset = kept
    (g,) = cotangents
    of_candidate = (1 - xp.square(candidate)) * (1 - update_gate) * g
    of_reset = (1 - reset_gate) * reset_gate * before_reset * of_candidate
    of_update = (1 - update_gate) * update_gate * (old[0] - candidate) * g
    return CellGradients(
        of_x=(of_reset, of_update, of_candidate),
        of_hidden=[g * update_gate],
        of_h=(of_reset, of_update, of_candidate * reset_gate),
    )


CELLS = {
    "rnn_relu": Cell(
        lambda xp, x, h, old: [xp.relu(x[0] + h[0])] * 2,
        lambda xp, g, kept, old: CellGradients([xp.where_positive(g[0], kept[0])]),
    ),
    "rnn_tanh": Cell(
        lambda xp, x, h, old: [xp.tanh(x[0] + h[0])] * 2,
        lambda xp, g, kept, old: CellGradients([(1 - xp.square(kept[0])) * g[0]]),
    ),
    "lstm": Cell(_lstm, _lstm_backward, gates=4, states=2, kept=4),
    "gru": Cell(_gru, _gru_backward, gates=3, kept=4),
}
