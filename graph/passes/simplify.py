"""Rewrites that make a graph cheaper without changing a bit of its results."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from glueball.graph.ir.graph import Graph, OpNode, Value
from glueball.nd.ops.indexing.bad_tokens import CLEAN_TOKENS, SPOIL_TOKENS
from glueball.nd.ops.nn.activations import DROPOUT, dropout_halves
from glueball.pyx.dispatch import Call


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


def without_spoiling_before_cleaning(graph: Graph) -> Graph:
    """One block marks bad tokens with NaN, and the next looks for them. It can be given the flags instead."""
    spoiling = {node.outputs[0]: node for node in graph.nodes if node.call.op is SPOIL_TOKENS}
    nodes = []
    for node in graph.nodes:
        if node.call.op is CLEAN_TOKENS and (earlier := spoiling.get(node.inputs[0])):
            call = Call(CLEAN_TOKENS, None, earlier.call.inputs, node.call.outputs, node.call.device)
            node = OpNode(call, earlier.inputs, node.outputs, node.site)
        nodes.append(node)
    return without_dead_code(replace(graph, nodes=nodes)) if spoiling else graph
