"""Rewrites that make a graph cheaper without changing a bit of its results."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from glueball.graph.ir.graph import Graph, OpNode, Value
from glueball.graph.ir.lowering import evaluate
from glueball.graph.trace.base import literal_of
from glueball.nd.core.asarray import CONSTANT
from glueball.nd.ops.nn.activations import DROPOUT, dropout_halves

# A plan keeps what is folded for as long as it lives.
MOST_FOLDED_BYTES = 4 << 20


def without_dead_code(graph: Graph) -> Graph:
    """Keeps the nodes that the outputs depend on."""
    live, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs):
            live.update(node.inputs)
            kept.append(node)
    return Graph(graph.inputs, kept[::-1], graph.outputs)


def with_unused_checks(graph: Graph) -> Graph:
    """Adds as outputs the results that nothing uses of the operators that may raise an error."""
    live = set(without_dead_code(graph).nodes)
    unused = [node.outputs[0] for node in graph.nodes if node.call.op.may_fail and node not in live]
    return replace(graph, outputs=[*graph.outputs, *unused])


def _substituted(graph: Graph, equivalent: Callable[[OpNode], Sequence[Value] | None]) -> Graph:
    """Drops each node for which there are values that can stand for its outputs."""
    same: dict[Value, Value] = {}
    kept = []
    for node in graph.nodes:
        if not same.keys().isdisjoint(node.inputs):
            node = OpNode(node.call, [same.get(value, value) for value in node.inputs], node.outputs, node.site)
        if (values := equivalent(node)) is None:
            kept.append(node)
        else:
            same.update(zip(node.outputs, values, strict=True))
    return Graph(graph.inputs, kept, [same.get(value, value) for value in graph.outputs])


def without_idle_nodes(graph: Graph) -> Graph:
    """Drops copies, which values that never change do not need, and views such as `x[...]`, which cut fused groups."""
    return _substituted(graph, lambda node: node.inputs[:1] if node.call.op.changes_nothing(node.call) else None)


def without_common_subexpressions(graph: Graph) -> Graph:
    """Computes once what is computed twice. A Composite shares only constants with what lies outside it."""
    known: dict[Hashable, OpNode] = {}

    def earlier(node: OpNode) -> Sequence[Value] | None:
        key = (node.call.op, node.call.attrs, node.call.device, node.site.unit if node.inputs else None, *node.inputs)
        first = known.setdefault(key, node)
        return None if first is node else first.outputs

    return _substituted(graph, earlier)


def with_constants_folded(graph: Graph) -> Graph:
    """Replaces what depends on no input by its value. Views and repetitions of constants are free as they are."""
    constant: set[Value] = set()
    computed: dict[Value, OpNode] = {}
    for node in graph.nodes:
        is_free = node.is_free or not node.inputs
        if constant.issuperset(node.inputs) and (is_free or all(x.nbytes <= MOST_FOLDED_BYTES for x in node.outputs)):
            constant.update(node.outputs)
            computed.update((value, node) for value in node.outputs if not is_free)
    if not computed:
        return graph
    rest = without_dead_code(replace(graph, nodes=[node for node in graph.nodes if node.outputs[0] not in computed]))
    read = dict.fromkeys([*(value for node in rest.nodes for value in node.inputs), *graph.outputs])
    folded = [value for value in read if value in computed]
    try:
        arrays = evaluate(without_dead_code(Graph((), graph.nodes, folded)))
    except (IndexError, ValueError, ArithmeticError):  # which the plan will raise each time that it runs
        return graph
    constants = [
        OpNode(CONSTANT.make_call((), literal_of(array)), [], [value], computed[value].site)
        for value, array in zip(folded, arrays, strict=True)
    ]
    return replace(graph, nodes=[*constants, *rest.nodes])


def with_dropout_split(graph: Graph) -> Graph:
    """Draws each mask in a node of its own, so that applying it fuses with its neighbours."""
    nodes = []
    for node in graph.nodes:
        if node.call.op is DROPOUT and node.call.attrs.training:
            drawing, masking = dropout_halves(node.call)
            nodes.append(mask := OpNode.of(drawing, node.inputs[1:], node.site))
            node = OpNode(masking, [*mask.outputs, node.inputs[0]], node.outputs, node.site)
        nodes.append(node)
    return replace(graph, nodes=nodes)
