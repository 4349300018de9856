"""Computes in advance what depends on no input. What depends on sizes is computed when they are known."""

import dataclasses
from collections.abc import Mapping, Sequence

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.graph.ir.graph import Graph, OpNode, Value
from glueball.graph.ir.lowering import emit, evaluate
from glueball.graph.passes.fusion import fuse
from glueball.graph.passes.simplify import without_dead_code
from glueball.graph.trace.base import literal_of
from glueball.nd.core.asarray import CONSTANT
from glueball.pyx.sizes import is_certainly

# A plan keeps what is folded for as long as it lives.
MOST_FOLDED_BYTES = 4 << 20
_RAISED_BY_VALUES = (IndexError, ValueError, ArithmeticError)  # which the plan will raise each time that it runs


def _constant_parts(graph: Graph, with_sizes: bool) -> tuple[Graph, Graph]:
    """The nodes that can be folded, whose outputs are those that the rest reads, and the rest.

    Views and repetitions of constants are free as they are.
    """
    constant: set[Value] = set()
    computed: set[Value] = set()
    for node in graph.nodes:
        if not constant.issuperset(node.inputs) or (node.call.symbols is not None and not with_sizes):
            continue
        if with_sizes and node.call.op.may_fail:  # errors have to come in their order
            continue
        if node.is_free or not node.inputs:
            constant.update(node.outputs)
        elif not any(is_certainly(value.nbytes, ">", MOST_FOLDED_BYTES) for value in node.outputs):
            constant.update(node.outputs)
            computed.update(node.outputs)
    if not computed:
        return Graph((), (), ()), graph
    rest = without_dead_code(
        Graph(graph.inputs, [x for x in graph.nodes if x.outputs[0] not in computed], graph.outputs)
    )
    read = dict.fromkeys([*(value for node in rest.nodes for value in node.inputs), *graph.outputs])
    return without_dead_code(Graph((), graph.nodes, [value for value in read if value in computed])), rest


def with_constants_folded(graph: Graph) -> Graph:
    folded, rest = _constant_parts(graph, with_sizes=False)
    if not folded.outputs:
        return graph
    try:
        arrays = evaluate(folded)
    except _RAISED_BY_VALUES:
        return graph
    sites = {value: node.site for node in folded.nodes for value in node.outputs}
    constants = [
        OpNode(CONSTANT.make_call((), literal_of(array)), [], [value], sites[value])
        for value, array in zip(folded.outputs, arrays, strict=True)
    ]
    return dataclasses.replace(rest, nodes=[*constants, *rest.nodes])


@dataclasses.dataclass(eq=False, slots=True)
class FromSizes(OpNode):
    """Stands for a `graph` that depends on nothing but sizes, such as that of a causal mask."""

    graph: Graph = None  # type: ignore[assignment]  # a default, since the fields before it have one

    @property
    def name(self) -> str:
        return "constants"

    def lower(self, builder: Builder, buffers: Mapping[Value, Buffer]) -> Sequence[Buffer]:
        made = (value for node in self.graph.nodes if not node.is_free for value in node.outputs)
        if all(builder.valuation(value.nbytes) <= MOST_FOLDED_BYTES for value in made):
            return [builder.constant(array._fetch()) for array in evaluate(self.graph, builder.valuation)]
        own: dict[Value, Buffer] = {}
        emit(builder, self.graph, fuse(self.graph), own)
        return [own[value] for value in self.outputs]


def with_sizes_folded(graph: Graph) -> Graph:
    folded, rest = _constant_parts(graph, with_sizes=True)
    if not any(node.call.symbols for node in folded.nodes):
        return graph
    first = folded.nodes[0]
    return dataclasses.replace(rest, nodes=[FromSizes(first.call, (), folded.outputs, first.site, folded), *rest.nodes])
