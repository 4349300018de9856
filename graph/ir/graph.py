"""A graph: pure operators on immutable values, in an order in which they can run."""

import functools
import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.device import Device
from glueball.backends.dtypes import DType
from glueball.backends.shapes import Shape
from glueball.graph.ir.sites import Site
from glueball.nd.core.operator import Kind
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.sizes import is_certainly, structure

_NOWHERE = Site()


@dataclass(eq=False, slots=True)
class Value:
    """Has no layout: that is chosen when the graph is lowered. Until then its shape may hold Sizes."""

    shape: Shape
    dtype: DType
    device: Device

    @classmethod
    def like(cls, array: ndarray) -> "Value":
        return cls(array.shape, array.dtype, array.device)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def _covers(view: Value, whole: Value) -> bool:
    """Whether a view is as large as what it is a view of, at all sizes."""
    return is_certainly(view.nbytes, ">=", whole.nbytes)


@dataclass(eq=False, slots=True)
class OpNode:
    """One call of an operator. A pass may put a subclass with its own `lower` in place of several."""

    call: Call
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    site: Site = _NOWHERE

    @classmethod
    def of(cls, call: Call, inputs: Sequence[Value], site: Site = _NOWHERE) -> "OpNode":
        return cls(call, inputs, [Value(out.shape, out.dtype, call.device) for out in call.outputs], site)

    @property
    def kind(self) -> Kind:
        kind: Kind = self.call.op.kind
        return kind

    @property
    def name(self) -> str:
        return str(self.call.op.name)

    @property
    def is_free(self) -> bool:
        """Whether it only shows memory in another way."""
        return self.kind is Kind.VIEW or self.call.op.repeats

    @property
    def is_whole_view(self) -> bool:
        """Whether it is a view that leaves nothing out, so that any write to its input changes it."""
        return self.kind is Kind.VIEW and _covers(self.outputs[0], self.inputs[0])

    @property
    def signature(self) -> Hashable:
        """Equal for nodes that lower alike, given alike inputs. A subclass has to say more, or else gives None."""
        return self.call_signature if type(self) is OpNode else None

    @property
    def call_signature(self) -> Hashable:
        call = self.call
        layouts = tuple((x.shape, x.dtype) for x in (*self.inputs, *self.outputs))
        return call.op, call.device, structure((call.attrs, layouts))

    def lower(self, builder: Builder, buffers: Mapping[Value, Buffer]) -> Sequence[Buffer]:
        call = self.call
        if call.symbols is not None and self.kind is Kind.VIEW and 0 not in self.outputs[0].shape:  # the quick way
            return [call.op.view_of(builder, builder.valuation(call.attrs), buffers[self.inputs[0]])]
        call = call.at(builder.valuation)
        results: Sequence[Buffer] = call.op.lower(builder, call, [buffers[value] for value in self.inputs])
        return results


class Fused:
    """Elementwise nodes, and perhaps a reduction of one of them, that run as one kernel.

    Its `results` are the elementwise values that leave it: those in memory, then the one that is reduced.
    """

    __slots__ = ("inputs", "nodes", "outputs", "reduction", "results")

    is_free = False

    def __init__(self, nodes: Sequence[OpNode], readers: Mapping[Value, int], reduction: OpNode | None) -> None:
        """`readers` counts the uses of each value in the whole graph."""
        self.nodes, self.reduction = nodes, reduction
        self.inputs: Sequence[Value] = outer_inputs(self.all_nodes)
        read = Counter(value for node in self.all_nodes for value in node.inputs)
        stored = [value for node in nodes for value in node.outputs if readers[value] > read[value]]
        self.results = [*stored, *(reduction.inputs if reduction else ())]
        self.outputs = [*stored, *(reduction.outputs if reduction else ())]

    @property
    def all_nodes(self) -> list[OpNode]:
        return [*self.nodes, *filter(None, [self.reduction])]

    @property
    def site(self) -> Site:
        return self.nodes[-1].site

    @property
    def name(self) -> str:
        if self.site.unit is not None:
            return self.site.unit.name
        names = [node.name for node in self.all_nodes]
        return names[0] if len(names) == 1 else f"fused({', '.join(names)})"

    @property
    def signature(self) -> Hashable:
        return signature_of(self.inputs, self.all_nodes, [*self.results, *self.outputs])


@dataclass(eq=False)
class Graph:
    inputs: Sequence[Value]
    nodes: Sequence[OpNode]
    outputs: Sequence[Value]

    def use_counts(self) -> Counter[Value]:
        """Being an output counts as a use."""
        return Counter(value for node in self.nodes for value in node.inputs) + Counter(self.outputs)

    @functools.cached_property
    def parts_of_updated(self) -> set[Value]:
        """The views of a part of a value that is updated. If they are copied, the update can be done in place."""
        roots: dict[Value, Value] = {}
        updated, read = set(), set(self.outputs)
        for node in self.nodes:
            if node.kind is Kind.VIEW and not node.call.op.repeats:
                roots[node.outputs[0]] = roots.get(node.inputs[0], node.inputs[0])
            else:
                read.update(node.inputs)
            if node.kind is Kind.UPDATE:
                updated.add(roots.get(node.inputs[0], node.inputs[0]))
        return {view for view, root in roots.items() if root in updated and view in read and not _covers(view, root)}


def signature_of(inputs: Sequence[Value], nodes: Sequence[OpNode], outputs: Sequence[Value]) -> Hashable:
    """Of plain nodes, with the way in which they are connected."""
    values = [*inputs, *(value for node in nodes for value in node.outputs)]
    number = {value: position for position, value in enumerate(values)}.get
    wiring = tuple((node.call_signature, *map(number, node.inputs)) for node in nodes)
    return wiring, tuple(map(number, outputs))


def outer_inputs(steps: Sequence[Any]) -> list[Any]:
    """What some nodes, or other steps with `inputs` and `outputs`, read but do not make, in the order of first use."""
    made: set[Any] = set()
    read: dict[Any, None] = {}
    for step in steps:  # in order, since a step such as `+=` gives the array that it took
        read.update((value, None) for value in step.inputs if value not in made)
        made.update(step.outputs)
    return list(read)
