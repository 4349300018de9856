"""Converts `npx.rnn` to ONNX's own recurrent operators. What those lack, such as a projection, is unrolled."""

import math
from collections.abc import Sequence
from typing import Any

from glueball.backends.dtypes import FLOAT32, INT32
from glueball.formats.onnx.checks import is_whole_within
from glueball.formats.onnx.writer import CHECKS, WHOLE, Tensor, Type, Writer, converts, static
from glueball.nd.core.modes import is_training
from glueball.nd.ops.nn.recurrent import Recurrence
from glueball.pyx.array import ndarray

# ONNX's operator, and which of our gates each of its own is.
_KINDS = {"lstm": ("LSTM", [0, 3, 1, 2]), "gru": ("GRU", [1, 0, 2]), "rnn_tanh": ("RNN", [0]), "rnn_relu": ("RNN", [0])}


def _describe(**given: Any) -> Any:
    names = ("data", "parameters", "state", "state_cell", "sequence_length")
    arrays = [given[name] for name in names if given[name] is not None]
    is_plain = given["projection_size"] is None and given["lstm_state_clip_min"] is None and not is_training()
    if not (is_plain and all(isinstance(x, ndarray) for x in arrays) and arrays[0].dtype == FLOAT32 and arrays[0].size):
        return None
    settings = (given["mode"], int(given["state_size"]), int(given["num_layers"]), bool(given["bidirectional"]))
    return (settings, bool(given["state_outputs"])), arrays


def _check(w: Writer, attrs: Any, data: Tensor, *rest: Tensor) -> Sequence[str]:
    *others, lengths = rest
    if lengths.ndim != 1:  # a state, so there are none
        return [data, *rest]
    holds = is_whole_within(w, lengths, w.constant(0), w("Add", w.size(data, 0), w.constant(1)))
    reason = "rnn: a length is not a whole number from 0 to the number of steps"
    return [data, *others, *w.require(holds, reason, lengths)]


WHOLE["npx.rnn"], CHECKS["npx.rnn"] = _describe, _check


def _weights(w: Writer, net: Recurrence, parameters: Tensor, inputs: int) -> dict[tuple[int, str], str]:
    """By cell and name, with the gates in ONNX's order and a first axis for the direction."""
    gates, weights, start = _KINDS[net.mode][1], {}, 0
    for cell, name, shape in net.parts(inputs):
        end = start + math.prod(shape)
        by_gate = w.reshaped(w.sliced(parameters, 0, start, end), (len(gates), (end - start) // len(gates)))
        weights[cell, name], start = w.reshaped(w("Gather", by_gate, w.constant(gates)), (1, *shape)), end
    return weights


@converts("npx.rnn")
def _rnn(w: Writer, attrs: Any, out: Type, data: Tensor, parameters: Tensor, *rest: Tensor) -> list[str]:
    settings, gives_states = static(attrs)
    net = Recurrence("rnn", settings[0], settings[1], settings[2], settings[3], 0)
    count = len(net.state_shapes(0))
    states, lengths = rest[:count], w.cast(rest[count], INT32) if rest[count:] else ""
    weights = _weights(w, net, parameters, static(data.shape[2]))
    options: dict[str, Any] = {"hidden_size": net.hidden_size}
    options |= {"direction": "bidirectional"} if net.bidirectional else {}
    options |= {"linear_before_reset": 1} if net.mode == "gru" else {}
    options |= {"activations": ["Relu"] * net.directions} if net.mode == "rnn_relu" else {}
    x: str = data
    finals = []
    for first in range(0, net.num_layers * net.directions, net.directions):
        cells = range(first, first + net.directions)
        i2h, h2h, *biases = (
            w("Concat", *(weights[cell, name] for cell in cells), axis=0)
            for name in ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")
        )
        initial = [w.sliced(state, 0, cells.start, cells.stop) for state in states]
        operands = [x, i2h, h2h, w("Concat", *biases, axis=1), lengths, *initial]
        x, *last = w.several(_KINDS[net.mode][0], 1 + count, *operands, **options)
        x = w("Reshape", w.transposed(x, [0, 2, 1, 3]), w.constant([0, 0, net.directions * net.hidden_size]))
        if lengths:  # an empty sequence keeps its states, which ONNX leaves open
            is_empty = w.unsqueezed(w("Equal", lengths, w.constant(0, INT32)), [1])
            last = [w("Where", is_empty, *pair) for pair in zip(initial, last, strict=True)]
        finals.append(last)
    return [x, *(w("Concat", *layers, axis=0) for layers in zip(*finals, strict=True) if gives_states)]
