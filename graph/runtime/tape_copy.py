"""The values that a hybridized call keeps, and its traced tape rebuilt on them for higher derivatives."""

import math
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from glueball.backends.dtypes import is_inexact
from glueball.graph.ir.graph import Graph, Value
from glueball.graph.passes.differentiation import Residuals
from glueball.graph.passes.pipeline import optimized
from glueball.graph.trace.tracer import GraphTracer, Input
from glueball.nd.autograd.backward import propagate
from glueball.nd.core.conversion import COPY
from glueball.nd.core.modes import is_recording
from glueball.nd.core.tape import Edge, Node
from glueball.nd.core.versions import Saved, save
from glueball.nd.ops.primitives.filling import full
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import edge_of
from glueball.pyx.sizes import Valuation

# An input's position, or a (position among the copied nodes, output) pair.
Place = int | tuple[int, int] | None


class CopyOnWrite:
    """Keeps an array's present values by copying them if someone is about to write."""

    __slots__ = ("__weakref__", "array", "guard")

    def __init__(self, array: ndarray, guard: Saved | None) -> None:
        self.array, self.guard = array._alias(), guard
        storage = array._storage
        if guard is not None:  # the tape may have kept a part as well, and would then tell writes apart
            storage.saved_in_part = True
        others = storage.copies_on_write
        if others is None or len(others).bit_count() == 1:  # pruning at powers of two keeps this linear
            others = storage.copies_on_write = [reference for reference in others or () if reference() is not None]
        others.append(weakref.ref(self))

    def take_copy(self) -> None:
        (self.array,) = COPY.execute(self.array)

    def check(self, role: str) -> ndarray:
        if self.guard is not None:
            self.guard.check(role)
        return self.array


Kept = Saved | CopyOnWrite


def keep(array: ndarray, copies_on_write: bool, guarded: bool) -> Kept:
    """If it is `guarded`, a gradient that reads it after a write is an error, as on the imperative tape."""
    if copies_on_write:
        return CopyOnWrite(array, save(array) if guarded else None)
    return save(array)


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


class TapeCopy:
    """A plan's backward pass cannot be recorded. This is the tape that imperative mode would have left instead."""

    def __init__(
        self, tracer: GraphTracer, outputs: Sequence[ndarray], residuals: Residuals, shown: Sequence[ndarray]
    ) -> None:
        positions = {given.edge: position for position, given in enumerate(tracer.inputs) if given.edge}
        ends = [edge for output in outputs if (edge := edge_of(output)) is not None]
        numbers = {node: number for number, node in enumerate(nodes_behind(tracer.inputs, outputs))}

        def place(edge: Edge | None) -> Place:
            if edge is None:
                return None
            return positions[edge] if edge in positions else (numbers[edge[0]], edge[1])

        self._nodes = [
            _Copied(
                node.clone((), {}),
                list(map(place, node.sources)),
                {key: tracer.value_of(saved.array) for key, saved in node.saved.items()},
            )
            for node in numbers
        ]
        self.valuation = Valuation()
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
            if place is None:
                return None
            return sources[place] if isinstance(place, int) else (nodes[place[0]], place[1])

        for node, places, saved in self._nodes:
            kept = {key: values.get(value) or save(_unused(value, self.valuation)) for key, value in saved.items()}
            nodes.append(node.clone(list(map(edge_at, places)), kept))
            nodes[-1].resize(self.valuation)
        if is_recording():
            copies.append(nodes)
        start = [(edge, gradient) for output, gradient in gradients.items() if (edge := edge_at(self.ends[output]))]
        if edge := edge_at(inner):
            return propagate(start, release=False, wanted={edge})
        return propagate(start, release=False, boundary=set(filter(None, sources)), wanted=wanted)

    def _values(self, residuals: Sequence[Kept]) -> dict[Value, Kept]:
        saved, recomputed, _ = self._residuals
        values = dict(zip(saved, residuals, strict=True))
        # A whole view of an overwritten value is as stale as that, and is an error only if it is needed. Anything else
        # is recomputed from copies that were taken before the write.
        stale = {value: kept for value, kept in values.items() if is_overwritten(kept)}
        for node in recomputed:
            if node.is_whole_view and (cause := stale.get(node.inputs[0])):
                stale.update((value, cause) for value in node.outputs if value not in values)
        wanted = {value for copied in self._nodes for value in copied.saved.values()} - values.keys() - stale.keys()
        missing = [value for node in recomputed for value in node.outputs if value in wanted]
        arrays = [kept.array for kept in residuals]
        computed = optimized(Graph(saved, recomputed, missing)).plan(arrays, self.valuation).run(arrays)
        return values | stale | dict(zip(missing, map(save, computed), strict=True))


def is_overwritten(kept: Kept) -> bool:
    try:
        kept.check("")
    except RuntimeError:
        return True
    return False


def _unused(value: Value, valuation: Valuation) -> ndarray:
    """For a value that no gradient of the inputs depends on, and that the plan therefore did not keep."""
    return full(valuation(value.shape), math.nan if is_inexact(value.dtype) else 0, value.dtype, device=value.device)
