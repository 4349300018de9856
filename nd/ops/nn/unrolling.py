"""Recurrent steps in ordinary operators: for the cells, and for a layer's second derivatives."""

import itertools
import math
from collections.abc import Mapping, Sequence

from glueball.backends.lowering.cells import CELLS
from glueball.backends.lowering.recurrence import Sweep
from glueball.nd.core.tape import Edge, Flow, Node, is_differentiable, set_outputs
from glueball.nd.core.views import along
from glueball.nd.ops.manipulation.joining import CONCATENATE, concatenate, stack
from glueball.nd.ops.nn.fully_connected import LINEAR
from glueball.nd.ops.nn.sequences import is_before, within_steps
from glueball.nd.ops.primitives import elementwise
from glueball.nd.ops.primitives.elementwise import where
from glueball.nd.ops.primitives.filling import zeros
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import edge_of
from glueball.pyx.sizes import Valuation
from glueball.pyx.state import current_state


def _varying_edge(x: ndarray | None) -> Edge | None:
    state = current_state()
    is_on_tape = state.recording and not (state.tracer and state.tracer.is_lazy)
    edge = edge_of(x) if x is not None and is_on_tape else None
    return edge if is_differentiable(edge) else None


class _Cut(Node):
    __slots__ = ("axis", "specs")

    def __init__(self, source: Edge, axis: int, parts: Sequence[ndarray]) -> None:
        super().__init__([source], len(parts))
        self.axis, self.specs = axis, [(part.shape, part.dtype, part.device) for part in parts]

    name = "split"

    def resize(self, valuation: Valuation) -> None:
        self.specs = valuation(self.specs)

    def backward(self, gradients: dict[int, ndarray | None]) -> Flow:
        (source,) = filter(None, self.sources)
        if all(gradient is None for gradient in gradients.values()):
            return [(source, None)]
        parts = [
            zeros(shape, dtype, device=device) if (given := gradients.get(index)) is None else given
            for index, (shape, dtype, device) in enumerate(self.specs)
        ]
        return [(source, CONCATENATE(*parts, attrs=self.axis))]


def cut(x: ndarray, axis: int, sizes: Sequence[int]) -> list[ndarray]:
    """Views of these sizes that cover an axis, for reading only. Their gradients are joined, not added into zeros."""
    if len(sizes) == 1:
        return [x]
    parts = [x[along(axis, slice(*ends))] for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]
    if source := _varying_edge(x):
        set_outputs(_Cut(source, axis, parts), parts)
    return parts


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
    results = cell.forward(xp, cut(from_input, axis, sizes), cut(from_state, axis, sizes), states, **options)
    return list(results[: cell.states])


def _one_direction(
    sweep: Sweep,
    x: ndarray,
    weights: Mapping[str, ndarray],
    states: Sequence[ndarray],
    is_valid: ndarray | None,
    backwards: bool,
) -> tuple[ndarray, Sequence[ndarray]]:
    steps, batch, _ = x.shape
    from_inputs = LINEAR(x, weights["i2h_weight"], weights["i2h_bias"])
    if not steps:
        # Results that come from the operands stay on the tape, and give each of those a gradient of zeros.
        nothing = sum((state.sum(1, keepdims=True) for state in states), from_inputs.sum(2, keepdims=True))
        return nothing + states[0], [state + nothing.sum(0) for state in states]
    by_step = cut(from_inputs.reshape(steps * batch, sweep.gates), 0, [batch] * steps)
    outputs = {}
    for step in reversed(range(steps)) if backwards else range(steps):
        from_state = LINEAR(states[0], weights["h2h_weight"], weights["h2h_bias"])
        new = cell_step(sweep.mode, by_step[step], from_state, states, **sweep.options)
        if sweep.projection:
            new[0] = LINEAR(new[0], weights["h2r_weight"])
        states = new if is_valid is None else [where(is_valid[step], *pair) for pair in zip(new, states, strict=True)]
        outputs[step] = states[0]
    return concatenate([outputs[step] for step in range(steps)]).reshape(steps, batch, sweep.width), states


def unrolled(
    sweep: Sweep, x: ndarray, weights: ndarray, biases: ndarray, states: ndarray, lengths: ndarray | None = None
) -> list[ndarray]:
    """The outputs and the final states of one layer, as its operator gives them."""
    steps, batch, inputs = x.shape
    x, weights = (each.astype(states.dtype, copy=False) for each in (x, weights))
    is_valid = None
    if lengths is not None:
        is_valid = is_before(within_steps(sweep.name, lengths, 0, steps).reshape(1, batch, 1), steps, 0)
        x = where(is_valid, x, 0)  # a NaN in the padding would reach the weights' gradients
    shapes = sweep.weight_shapes(inputs)
    matrices = iter(cut(weights, 0, [math.prod(shape) for shape in shapes.values()] * sweep.directions))
    vectors = iter(cut(biases, 0, [sweep.gates] * 2 * sweep.directions))
    outputs, finals = [], []
    for direction in range(sweep.directions):
        own = {name: next(matrices).reshape(shape) for name, shape in shapes.items()}
        own |= {"i2h_bias": next(vectors), "h2h_bias": next(vectors)}
        first = cut(states[direction], 1, sweep.state_sizes)
        output, last = _one_direction(sweep, x, own, first, is_valid, backwards=direction == 1)
        outputs.append(output)
        finals.append(concatenate(last, 1))
    joined = concatenate(outputs, 2)
    return [joined if is_valid is None else where(is_valid, joined, 0), stack(finals)]
