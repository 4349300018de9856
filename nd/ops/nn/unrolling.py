"""Cheaper backward passes for what a recurrent loop does at every step.

Both tools record ordinary operators, and then move the results to tape nodes of their own. So they need no kernels,
and whatever repeats the operators without those nodes, as a graph break does, gets the same gradients more slowly.
"""

import itertools
from collections.abc import Sequence

from glueball.nd.core.tape import Edge, Flow, Node, is_differentiable, set_outputs
from glueball.nd.core.versions import save
from glueball.nd.core.views import along
from glueball.nd.ops.linalg.matmul import MATMUL
from glueball.nd.ops.manipulation.joining import CONCATENATE
from glueball.nd.ops.nn.fully_connected import LINEAR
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


class _AllSteps(Node):
    """Backward sends it each step's gradient as output `2 * step`, and that step's input as the next output."""

    __slots__ = ()
    name = LINEAR.name

    def backward(self, gradients: dict[int, ndarray | None]) -> Flow:
        sent = [gradient for _, gradient in sorted(gradients.items()) if gradient is not None]
        if not sent:
            return [(edge, None) for edge in self.sources if edge]
        g, x = CONCATENATE(*sent[::2], attrs=0), CONCATENATE(*sent[1::2], attrs=0)
        weight, bias = self.sources
        flow = [(weight, MATMUL(g.T, x))] if weight else []
        return [*flow, (bias, g.sum(0))] if bias else flow


class _OneStep(Node):
    """Its sources are the input, the weight, and its two places in `_AllSteps`, which finds the weight's gradient.

    The weight is a source so that a recorded backward pass reads it with its place on the tape.
    """

    __slots__ = ()
    name = LINEAR.name

    def backward(self, gradients: dict[int, ndarray | None]) -> Flow:
        g, flow = gradients[0], dict.fromkeys(range(4))
        if g is not None:
            flow |= {2: g, 3: self.saved_value(0, f"'x' of {self.name}")}
            if is_differentiable(self.sources[0]):
                flow[0] = MATMUL(g, self.saved_value(1, f"'weight' of {self.name}"))
        return [(edge, flow[place]) for place, edge in enumerate(self.sources) if edge]


class RepeatedLinear:
    """`x @ weight.T + bias` for a matrix `x` at each step. The weight's gradient is one matmul over all the steps."""

    def __init__(self, steps: int, weight: ndarray, bias: ndarray | None = None) -> None:
        self._operands = [weight] if bias is None else [weight, bias]
        sources = [_varying_edge(weight), _varying_edge(bias)]
        self._all = _AllSteps(sources, 2 * steps) if any(sources) else None

    def __call__(self, step: int, x: ndarray) -> ndarray:
        """Call it at most once for each step."""
        out, weight = LINEAR(x, *self._operands), self._operands[0]
        if self._all is not None:
            node = _OneStep([edge_of(x), edge_of(weight), (self._all, 2 * step), (self._all, 2 * step + 1)], 1)
            node.saved = {0: save(x), 1: save(weight)}
            set_outputs(node, [out])
        return out
