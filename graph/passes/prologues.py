"""Hands the steps before BatchNorm's gradient to its kernel: ReLU's gradient, and before that a sum of two cotangents.

In a residual network the shortcut reads their result too, so the kernel can also store it.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.lowering.batch_norm import Prologue
from glueball.graph.ir.graph import Graph, OpNode, Value, signature_of
from glueball.nd.ops.nn.batch_norm import BATCH_NORM_GRADIENT
from glueball.nd.ops.nn.fused import has_fused


@dataclass(eq=False, slots=True)
class WithPrologue(OpNode):
    """The last node of a `chain`, with the others as its prologue. Its inputs end with the gate and any addend."""

    chain: Sequence[OpNode] = ()

    @property
    def name(self) -> str:
        return " + ".join(node.name for node in self.chain)

    @property
    def signature(self) -> Hashable:
        return signature_of(self.inputs, self.chain, self.outputs)

    def lower(self, builder: Builder, buffers: Mapping[Value, Buffer]) -> list[Buffer]:
        last, call = self.chain[-1], self.call.at(builder.valuation)
        operands = [buffers[value] for value in self.inputs]
        gate, *addend = operands[len(last.inputs) :]
        prologue = Prologue(gate, addend[0] if addend else None, is_kept=len(self.outputs) > len(last.outputs))
        results: list[Buffer] = call.op.lowering(builder, call, *operands[: len(last.inputs)], prologue=prologue)
        return results


def _is_plain(node: OpNode | None, loop: str, like: Value) -> bool:
    """Whether it runs this loop, and neither broadcasts nor casts."""
    if type(node) is not OpNode or getattr(node.call.op, "loop", None) != loop or node.site.unit is not None:
        return False
    return all((value.shape, value.dtype) == (like.shape, like.dtype) for value in (*node.inputs, *node.outputs))


def with_prologues(graph: Graph) -> Graph:
    if not any(node.call.op is BATCH_NORM_GRADIENT for node in graph.nodes):
        return graph
    uses, nodes = graph.use_counts(), []
    unread: dict[Value, OpNode] = {}  # by their results, the nodes that could still wait
    producers = {node.outputs[0]: node for node in graph.nodes}
    absorbed: set[OpNode] = set()
    for node in graph.nodes:
        read = node.inputs
        if node.call.op is BATCH_NORM_GRADIENT and has_fused("batch_norm_prologue", node.call.device):
            g, x, *vectors = read
            if _is_plain(unread.get(g), "where_positive", x) and g is not x and 0 not in x.shape:
                chain = [unread[g], node]
                ungated, gate = chain[0].inputs
                terms: Sequence[Value] = [ungated]
                if uses[ungated] == 1 and _is_plain(producers.get(ungated), "add", x):
                    chain.insert(0, producers[ungated])
                    terms = chain[0].inputs
                absorbed.update(chain)
                outputs = [*node.outputs, g] if uses[g] > 1 else node.outputs
                node = WithPrologue(node.call, [terms[0], x, *vectors, gate, *terms[1:]], outputs, node.site, chain)
        for value in read:
            unread.pop(value, None)
        unread[node.outputs[0]] = node
        nodes.append(node)
    return Graph(graph.inputs, [node for node in nodes if node not in absorbed], graph.outputs)
