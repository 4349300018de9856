"""Higher derivatives of a hybridized call: its traced tape, rebuilt on the call's own values."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from glueball.backends.dtypes import is_inexact
from glueball.graph.ir.graph import Graph, Value
from glueball.graph.passes.differentiation import Residuals
from glueball.graph.passes.lowering import lower
from glueball.graph.trace.tracer import GraphTracer, Input
from glueball.nd.autograd.backward import propagate
from glueball.nd.core.modes import is_recording
from glueball.nd.core.operator import Kind
from glueball.nd.core.tape import Edge, Node
from glueball.nd.core.versions import save
from glueball.nd.ops.primitives.filling import full
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import edge_of

# An input's position, or a (position among the copied nodes, output) pair.
Place = int | tuple[int, int] | None


class Kept(Protocol):
    @property
    def array(self) -> ndarray: ...

    def check(self, role: str) -> ndarray: ...


class _Copied(NamedTuple):
    node: Node  # without sources or values, which would keep the traced call's arrays alive
    sources: Sequence[Place]
    saved: Mapping[int, Value]


def nodes_behind(inputs: Sequence[Input], outputs: Sequence[ndarray]) -> list[Node]:
    """The oldest first."""
    boundary = {given.edge for given in inputs}
    found: set[Node] = set()
    pending = list(filter(None, map(edge_of, outputs)))
    while pending:
        edge = pending.pop()
        if edge not in boundary and edge[0] not in found:
            found.add(edge[0])
            pending += filter(None, edge[0].sources)
    return sorted(found, key=lambda node: node.sequence)


def read_by_copies(tracer: GraphTracer, nodes: Sequence[Node], may_go_anywhere: bool) -> list[Value]:
    """What a copy of the tape may read although the traced backward pass did not.

    A second derivative can reach an output that the first did not, whose rule then reads more of what was saved.
    """
    nodes = [node for node in nodes if may_go_anywhere or node.differentiable_outputs > 1]
    return [tracer.value_of(saved.array) for node in nodes for saved in node.saved.values()]


class TapeCopy:
    """A plan's backward pass cannot be recorded. This is the tape that imperative mode would have left instead."""

    def __init__(
        self,
        tracer: GraphTracer,
        inputs: Sequence[Input],
        outputs: Sequence[ndarray],
        residuals: Residuals,
        shown: Sequence[ndarray],
    ) -> None:
        positions = {given.edge: position for position, given in enumerate(inputs) if given.edge}
        ends = [edge for output in outputs if (edge := edge_of(output)) is not None]
        found = nodes_behind(inputs, outputs)
        numbers = {node: number for number, node in enumerate(found)}

        def place(edge: Edge | None) -> Place:
            return None if edge is None else positions[edge] if edge in positions else (numbers[edge[0]], edge[1])

        self._nodes = [
            _Copied(
                node.clone((), {}),
                list(map(place, node.sources)),
                {key: tracer.value_of(saved.array) for key, saved in node.saved.items()},
            )
            for node in numbers
        ]
        self.ends, self._residuals = list(map(place, ends)), residuals
        # Of the arrays that the call hands out, those that it has on its own tape.
        self.shown = [place(edge) if edge and edge[0] in numbers else None for edge in map(edge_of, shown)]

    def outputs_after(self, place: Place) -> list[int]:
        """The outputs that were computed from this place."""
        later: set[int] = set()
        for number, copied in enumerate(self._nodes):
            if any(source == place or (isinstance(source, tuple) and source[0] in later) for source in copied.sources):
                later.add(number)
        return [output for output, end in enumerate(self.ends) if isinstance(end, tuple) and end[0] in later]

    def backward(
        self,
        sources: Sequence[Edge | None],
        residuals: Sequence[Kept],
        gradients: Mapping[int, ndarray | None],
        copies: list[list[Node]],
        inner: Place = None,
        wanted: Collection[Edge] | None = None,
    ) -> dict[Edge, ndarray | None]:
        """The gradients that reach the `wanted` sources, or else the `inner` place.

        If this is recorded, its nodes join `copies`.
        """
        values = self._values(residuals)
        nodes: list[Node] = []

        def edge_at(place: Place) -> Edge | None:
            return None if place is None else sources[place] if isinstance(place, int) else (nodes[place[0]], place[1])

        for node, places, saved in self._nodes:
            kept = {key: values.get(value) or save(_unused(value)) for key, value in saved.items()}
            nodes.append(node.clone(list(map(edge_at, places)), kept))
        if is_recording():
            copies.append(nodes)
        start = [(edge, gradient) for output, gradient in gradients.items() if (edge := edge_at(self.ends[output]))]
        if edge := edge_at(inner):
            return propagate(start, release=False, wanted={edge})
        return propagate(start, release=False, boundary=set(filter(None, sources)), wanted=wanted)

    def _values(self, residuals: Sequence[Kept]) -> dict[Value, Kept]:
        saved, recomputed, _ = self._residuals
        values = dict(zip(saved, residuals, strict=True))
        # A view of an overwritten value is as stale as that, and is an error only if it is needed. Anything else is
        # recomputed from copies that were taken before the write.
        stale = {value: kept for value, kept in values.items() if is_overwritten(kept)}
        for node in recomputed:
            if node.kind is Kind.VIEW and (cause := stale.get(node.inputs[0])):
                stale.update((value, cause) for value in node.outputs if value not in values)
        wanted = {value for copied in self._nodes for value in copied.saved.values()} - values.keys() - stale.keys()
        missing = [value for node in recomputed for value in node.outputs if value in wanted]
        arrays = [kept.array for kept in residuals]
        computed = lower(Graph(saved, recomputed, missing), arrays).run(arrays)
        return values | stale | dict(zip(missing, map(save, computed), strict=True))


def is_overwritten(kept: Kept) -> bool:
    try:
        kept.check("")
    except RuntimeError:
        return True
    return False


def _unused(value: Value) -> ndarray:
    """For a value that no gradient of the inputs depends on, and that the plan therefore did not keep."""
    return full(value.shape, math.nan if is_inexact(value.dtype) else 0, value.dtype, device=value.device)
