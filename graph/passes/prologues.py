"""Hands the steps before a normalisation to its kernel, which also stores their result for other readers.

BatchNorm's gradient takes ReLU's gradient, and before that a sum of two cotangents. LayerNorm takes a residual's sum.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.lowering.prologue import Prologue
from glueball.graph.ir.graph import Graph, OpNode, Value, signature_of
from glueball.nd.core.operator import Kind
from glueball.nd.ops.nn.batch_norm import BATCH_NORM_GRADIENT
from glueball.nd.ops.nn.fused import has_fused
from glueball.nd.ops.nn.layer_norm import LAYER_NORM


@dataclass(eq=False, slots=True)
class WithPrologue(OpNode):
    """The last node of a `chain`, with the others as its prologue. Its inputs end with the gate and the addend."""

    chain: Sequence[OpNode] = ()
    gate: Value | None = None
    addend: Value | None = None

    @property
    def name(self) -> str:
        return " + ".join(node.name for node in self.chain)

    @property
    def signature(self) -> Hashable:
        return signature_of(self.inputs, self.chain, self.outputs)

    def lower(self, builder: Builder, buffers: Mapping[Value, Buffer]) -> list[Buffer]:
        last, call = self.chain[-1], self.call.at(builder.valuation)
        gate, addend = (None if value is None else buffers[value] for value in (self.gate, self.addend))
        prologue = Prologue(gate, addend, is_kept=len(self.outputs) > len(last.outputs))
        lowering = builder.backend.overrides.get(call.op.name, call.op.lowering)
        operands = [buffers[value] for value in self.inputs[: len(last.inputs)]]
        results: list[Buffer] = lowering(builder, call, *operands, prologue=prologue)
        return results


def _joined(node: OpNode, adding: OpNode | None, gating: OpNode | None, is_kept: bool) -> WithPrologue:
    chain = [*filter(None, [adding, gating]), node]
    gate, addend = (None if each is None else each.inputs[1] for each in (gating, adding))
    inputs = [chain[0].inputs[0], *node.inputs[1:], *filter(None, [gate, addend])]
    outputs = [*node.outputs, node.inputs[0]] if is_kept else node.outputs
    return WithPrologue(node.call, inputs, outputs, node.site, chain, gate, addend)


class _Chains:
    def __init__(self, graph: Graph) -> None:
        self._uses = graph.use_counts()
        self._producers = {node.outputs[0]: node for node in graph.nodes}
        self.read: set[Value] = set()  # so far, so their producers can wait no longer

    def _producer(self, value: Value, loop: str) -> OpNode | None:
        """If it runs this loop, and neither broadcasts nor casts."""
        node = self._producers.get(value)
        if type(node) is not OpNode or getattr(node.call.op, "loop", None) != loop or node.site.unit is not None:
            return None
        return node if all((x.shape, x.dtype) == (value.shape, value.dtype) for x in node.inputs) else None

    def _is_elementwise(self, value: Value) -> bool:
        return value in self._producers and self._producers[value].kind is Kind.ELEMENTWISE

    def ending_at(self, node: OpNode) -> OpNode:
        first = node.inputs[0]
        if first in self.read or first in node.inputs[1:] or 0 in first.shape:
            return node
        if node.call.op is LAYER_NORM:
            adding = self._producer(first, "add")
            if adding is None or any(map(self._is_elementwise, adding.inputs)):  # then it joins their kernel
                return node
            return _joined(node, adding, None, is_kept=True)
        if (gating := self._producer(first, "where_positive")) is None:
            return node
        adding = self._producer(gating.inputs[0], "add") if self._uses[gating.inputs[0]] == 1 else None
        return _joined(node, adding, gating, is_kept=self._uses[first] > 1)


def _takes_prologue(node: OpNode) -> bool:
    return node.call.op in (BATCH_NORM_GRADIENT, LAYER_NORM) and has_fused("prologue", node.call.device)


def with_prologues(graph: Graph) -> Graph:
    if not any(map(_takes_prologue, graph.nodes)):
        return graph
    chains, nodes = _Chains(graph), []
    absorbed: set[OpNode] = set()
    for node in graph.nodes:
        nodes.append(joined := chains.ending_at(node) if _takes_prologue(node) else node)
        if isinstance(joined, WithPrologue):
            absorbed.update(joined.chain)
        chains.read.update(node.inputs)
    return Graph(graph.inputs, [node for node in nodes if node not in absorbed], graph.outputs)
