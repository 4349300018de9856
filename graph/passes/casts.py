"""Leaves out the casts around cross-entropy, where its kernel can read and write 16-bit logits itself.

Logits are a language model's largest array, and are often widened only so that the loss is a float32.
"""

from collections.abc import Iterator

from glueball.backends.dtypes import FLOAT32, is_16_bit_float
from glueball.backends.interface import backend_of
from glueball.graph.ir.graph import Graph, OpNode, Value
from glueball.graph.passes.simplify import without_dead_code
from glueball.nd.core.conversion import CAST
from glueball.nd.ops.nn.softmax import CROSS_ENTROPY, CROSS_ENTROPY_GRADIENT
from glueball.pyx.dispatch import Call


def _is_read_as_it_is(value: Value) -> bool:
    return is_16_bit_float(value.dtype) and backend_of(value.device).operand_dtype(value.dtype) == value.dtype


def widenings_of_logits(graph: Graph) -> Iterator[OpNode]:
    logits = {node.inputs[0] for node in graph.nodes if node.call.op in (CROSS_ENTROPY, CROSS_ENTROPY_GRADIENT)}
    for node in graph.nodes:
        is_widening = node.call.op is CAST and node.outputs[0].dtype == FLOAT32
        if is_widening and node.outputs[0] in logits and _is_read_as_it_is(node.inputs[0]):
            yield node


def with_casts_of_logits_folded(graph: Graph) -> Graph:
    widenings = {node.outputs[0]: node for node in widenings_of_logits(graph)}
    if not widenings:
        return graph
    uses, nodes = graph.use_counts(), []
    narrowings = {x.inputs[0]: x for x in graph.nodes if x.call.op is CAST and uses[x.inputs[0]] == 1}
    absorbed = set()
    for node in graph.nodes:
        op = node.call.op
        if op in (CROSS_ENTROPY, CROSS_ENTROPY_GRADIENT) and (first := widenings.get(node.inputs[0])):
            last = narrowings.get(node.outputs[0])
            if last is not None and last.outputs[0].dtype == first.inputs[0].dtype:
                absorbed.add(last)
            else:
                last = node
            call = Call(
                op, node.call.attrs, [*first.call.inputs, *node.call.inputs[1:]], last.call.outputs, node.call.device
            )
            node = OpNode(call, [*first.inputs, *node.inputs[1:]], last.outputs, node.site)
        if node not in absorbed:
            nodes.append(node)
    return without_dead_code(Graph(graph.inputs, nodes, graph.outputs))
