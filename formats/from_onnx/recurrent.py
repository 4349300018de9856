"""RNN, GRU and LSTM, with ONNX's order of gates and its choice of activations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from glueball.formats.from_onnx import library as np
from glueball.formats.from_onnx.indexing import reverse_sequences
from glueball.formats.from_onnx.table import RULES, rules
from glueball.formats.from_onnx.values import Tensor

Activation: TypeAlias = Literal["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"]
Functions: TypeAlias = Sequence[Callable[[Tensor], Tensor]]


def _plain_step(x: Tensor, states: Any, weight: Tensor, bias: Tensor, functions: Functions, _: Any) -> list[Tensor]:
    return [functions[0](x + states[0] @ weight.T + bias)]


def _gru_step(
    x: Tensor, states: Any, weight: Tensor, bias: Tensor, functions: Functions, resets_last: Any
) -> list[Tensor]:
    (hidden,), (gate, squash) = states, functions
    split = 2 * hidden.shape[1]
    update, reset = np.split(gate(x[:, :split] + hidden @ weight[:split].T + bias[:split]), 2, 1)
    recalled = (hidden if resets_last else reset * hidden) @ weight[split:].T + bias[split:]
    candidate = squash(x[:, split:] + (reset * recalled if resets_last else recalled))
    return [candidate + update * (hidden - candidate)]


def _lstm_step(
    x: Tensor, states: Any, weight: Tensor, bias: Tensor, functions: Functions, peepholes: Any
) -> list[Tensor]:
    (hidden, cell), (gate, squash, squash_cell) = states, functions
    input_gate, output_gate, forget_gate, candidate = np.split(x + hidden @ weight.T + bias, 4, 1)
    if peepholes is not None:
        input_gate, forget_gate = input_gate + peepholes[0] * cell, forget_gate + peepholes[2] * cell
    cell = gate(forget_gate) * cell + gate(input_gate) * squash(candidate)
    output_gate = output_gate if peepholes is None else output_gate + peepholes[1] * cell
    return [gate(output_gate) * squash_cell(cell), cell]


def _unrolled(
    step: Callable[..., Any], x: Tensor, states: Any, lengths: Tensor, is_reversed: bool, *weights: Any
) -> Any:
    def turned(steps: Tensor) -> Tensor:
        if not is_reversed:
            return steps
        return steps[::-1] if lengths is None else reverse_sequences(steps, lengths)

    def advance(row: Sequence[Tensor], old: Any) -> tuple[Tensor, Any]:
        new = step(row[0], old, *weights)
        if lengths is None:
            return new[0], new
        is_live = (row[1] < lengths)[:, None]
        return np.where(is_live, new[0], 0), [np.where(is_live, *pair) for pair in zip(new, old, strict=True)]

    outputs, last = np.foreach(advance, [turned(x), np.arange(x.shape[0], dtype="int64")], states)
    return turned(outputs), *last


def _recurrent(
    step: Callable[..., Any],
    usual: tuple[Activation, ...],
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor = None,
    lengths: Tensor = None,
    hidden: Tensor = None,
    cell: Tensor = None,
    peepholes: Tensor = None,
    activations: tuple[Activation, ...] = (),
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int = 0,
    input_forget: Literal[0] = 0,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    directions, rows, width = recurrence.shape
    x, *given = (each.swapaxes(0, 1) if layout and each is not None else each for each in (x, hidden, cell))
    initial = [np.zeros((directions, x.shape[1], width), x.dtype) if each is None else each for each in given]
    bias = np.zeros((directions, 2 * rows), x.dtype) if bias is None else bias
    functions = [RULES[name].function for name in activations or usual * directions]
    results = []
    for i in range(directions):
        states = [each[i] for each in initial[: 2 if step is _lstm_step else 1]]
        extra = linear_before_reset or (None if peepholes is None else peepholes[i].reshape(3, width))
        weights = recurrence[i], bias[i, rows:], functions[i * len(usual) : (i + 1) * len(usual)], extra
        is_reversed = i == 1 or direction == "reverse"
        results.append(_unrolled(step, x @ weight[i].T + bias[i, :rows], states, lengths, is_reversed, *weights))
    outputs, *last = zip(*results, strict=True)
    stacked = np.stack(outputs, 1)
    return stacked.transpose(2, 0, 1, 3) if layout else stacked, *(np.stack(each, layout) for each in last)


rules(
    RNN=functools.partial(_recurrent, _plain_step, ("Tanh",)),
    GRU=functools.partial(_recurrent, _gru_step, ("Sigmoid", "Tanh")),
    LSTM=functools.partial(_recurrent, _lstm_step, ("Sigmoid", "Tanh", "Tanh")),
)
