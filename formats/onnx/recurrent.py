"""Converts a recurrent layer to ONNX's own operators or, for what those lack, such as a projection, to a `Loop`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from glueball.backends.dtypes import BOOL, FLOAT32, INT32, INT64, DType
from glueball.backends.lowering.recurrence import Sweep
from glueball.formats.onnx import composed
from glueball.formats.onnx.checks import is_whole_within
from glueball.formats.onnx.layers import product
from glueball.formats.onnx.writer import CHECKS, Tensor, Type, Writer, converts, static

# ONNX's operator, and which of our gates each of its own is.
_KINDS = {"lstm": ("LSTM", [0, 3, 1, 2]), "gru": ("GRU", [1, 0, 2]), "rnn_tanh": ("RNN", [0]), "rnn_relu": ("RNN", [0])}


def _check(w: Writer, sweep: Sweep, x: Tensor, *rest: Tensor) -> Sequence[str]:
    if not sweep.has_lengths:
        return [x, *rest]
    holds = is_whole_within(w, rest[-1], w.constant(0), w("Add", w.size(x, 0), w.constant(1)))
    reason = "rnn: a length is not a whole number from 0 to the number of steps"
    return [x, *rest[:-1], *w.require(holds, reason, rest[-1])]


CHECKS["recurrence"] = _check


def _weights(w: Writer, sweep: Sweep, inputs: int, matrices: Tensor, biases: Tensor) -> list[dict[str, str]]:
    """For each direction, by name."""
    found: list[dict[str, str]] = [{} for _ in range(sweep.directions)]
    vectors = dict.fromkeys(("i2h_bias", "h2h_bias"), (sweep.gates,))
    for flat, shapes in ((matrices, sweep.weight_shapes(inputs)), (biases, vectors)):
        end = 0
        for own in found:
            for name, shape in shapes.items():
                start, end = end, end + math.prod(shape)
                own[name] = w.reshaped(w.sliced(flat, 0, start, end), shape)
    return found


def _split(w: Writer, x: str, axis: int, widths: Sequence[int]) -> list[str]:
    return [w.sliced(x, axis, sum(widths[:part]), sum(widths[: part + 1])) for part in range(len(widths))]


def _native(
    w: Writer, sweep: Sweep, x: Tensor, weights: Sequence[dict[str, str]], states: str, lengths: str
) -> list[str]:
    kind, gates = _KINDS[sweep.mode]
    rows = w.constant([gate * sweep.units + unit for gate in gates for unit in range(sweep.units)])
    i2h, h2h, *biases = (
        w("Concat", *(w.unsqueezed(w("Gather", own[name], rows), [0]) for own in weights), axis=0)
        for name in ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")
    )
    options: dict[str, Any] = {"hidden_size": sweep.units}
    options |= {"direction": "bidirectional"} if sweep.directions == 2 else {}
    options |= {"linear_before_reset": 1} if sweep.mode == "gru" else {}
    options |= {"activations": ["Relu"] * sweep.directions} if sweep.mode == "rnn_relu" else {}
    for size in x.shape[:2]:  # onnxruntime may end the process
        w.symbols.require(size, ">=", 1)
    (data,) = w.require(w("Greater", w("Size", x), w.constant(0)), "rnn: the input is empty", x)
    initial, lengths = _split(w, states, 2, sweep.state_sizes), lengths and w.cast(lengths, INT32)
    operands = [data, i2h, h2h, w("Concat", *biases, axis=1), lengths, *initial]
    outputs, *last = w.several(kind, 1 + len(initial), *operands, **options)
    outputs = w("Reshape", w.transposed(outputs, [0, 2, 1, 3]), w.constant([0, 0, sweep.directions * sweep.units]))
    finals = w("Concat", *last, axis=2)
    if lengths:  # an empty sequence keeps its states, which ONNX leaves open
        finals = w("Where", w.unsqueezed(w("Equal", lengths, w.constant(0, INT32)), [1]), states, finals)
    return [outputs, finals]


class _Term:
    """A tensor in a cell's formulas."""

    def __init__(self, functions: "_Functions", name: str) -> None:
        self._functions, self.name = functions, name

    def __add__(self, other: "_Term") -> "_Term":
        return self._functions.apply("Add", self, other)

    def __mul__(self, other: "_Term") -> "_Term":
        return self._functions.apply("Mul", self, other)

    def __rsub__(self, other: float) -> "_Term":
        return self._functions.apply("Sub", other, self)


class _Functions:
    """The namespace of a cell's formulas."""

    def __init__(self, w: Writer, dtype: DType) -> None:
        self._w, self._dtype = w, dtype

    def apply(self, kind: str, *operands: _Term | float) -> _Term:
        names = [x.name if isinstance(x, _Term) else self._w.constant(x, self._dtype) for x in operands]
        return _Term(self, self._w(kind, *names))

    def __getattr__(self, name: str) -> Callable[..., _Term]:
        if name in ("sigmoid", "tanh"):
            return lambda x: _Term(self, getattr(composed, name)(self._w, self._dtype, x.name))
        if name == "not_equal":
            return lambda a, b: self.apply("Not", self.apply("Equal", a, b))
        kind = {"relu": "Relu", "where": "Where", "minimum": "Min", "maximum": "Max"}[name]
        return lambda *operands: self.apply(kind, *operands)


def _looped(
    w: Writer, sweep: Sweep, x: Tensor, weights: dict[str, str], states: str, lengths: str, is_backwards: bool
) -> list[str]:
    """The outputs and the final states of one direction."""
    xp, steps, widths = _Functions(w, x.dtype), w.size(x, 0), [sweep.units] * sweep.cell.gates
    matrices = {name: w.transposed(value, [1, 0]) for name, value in weights.items() if name.endswith("weight")}
    from_inputs = w("Add", product(w, x, matrices["i2h_weight"]), weights["i2h_bias"])
    last = w("Sub", steps, w.constant(1))

    def step(index: str, *old: str) -> list[str]:
        position = w("Sub", last, index) if is_backwards else index
        from_state = w("Add", product(w, old[0], matrices["h2h_weight"]), weights["h2h_bias"])
        parts = _split(w, w("Gather", from_inputs, position), 1, widths), _split(w, from_state, 1, widths), old
        terms = sweep.cell.forward(xp, *([_Term(xp, name) for name in names] for names in parts), **sweep.options)
        new = [term.name for term in terms[: len(old)]]
        output = new[0] = product(w, new[0], matrices["h2r_weight"]) if sweep.projection else new[0]
        if lengths:
            is_valid = w.unsqueezed(w("Less", position, w.cast(lengths, INT64)), [1])
            output = w("Where", is_valid, output, w.constant(0, x.dtype))
            new = [w("Where", is_valid, *pair) for pair in zip(new, old, strict=True)]
        return [w.constant(True, BOOL), *new, output]

    *finals, outputs = w.loop(steps, w.constant(True, BOOL), _split(w, states, 1, sweep.state_sizes), step)
    outputs = w("Reshape", outputs, w.vector([steps, w.size(x, 1), sweep.width]), allowzero=1)
    if is_backwards:
        outputs = w("Gather", outputs, w("Sub", last, w.count_to(steps)))
    return [outputs, w.unsqueezed(w("Concat", *finals, axis=1), [0])]


@converts("recurrence")
def _recurrence(
    w: Writer, sweep: Sweep, out: Type, x: Tensor, matrices: Tensor, biases: Tensor, states: Tensor, lengths: str = ""
) -> list[str]:
    weights = _weights(w, static(sweep), static(x.shape[2]), matrices, biases)
    if x.dtype == FLOAT32 and not (sweep.projection or sweep.clipping or 0 in x.shape):
        return _native(w, sweep, x, weights, states, lengths)
    outputs, finals = zip(
        *(
            _looped(w, sweep, x, own, w("Gather", states, w.constant(direction)), lengths, direction == 1)
            for direction, own in enumerate(weights)
        ),
        strict=True,
    )
    return [w("Concat", *outputs, axis=2), w("Concat", *finals, axis=0)]
