"""Hands the steps after a matmul, a convolution or BatchNorm to that operator's kernel.

They are, in this order and each if present: BatchNorm on its running statistics, the addition of an array of the same
shape, and constant bounds such as ReLU's. The back end says which of them each operator takes.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.interface import backend_of
from glueball.backends.lowering.epilogue import Epilogue
from glueball.graph.ir.graph import Graph, OpNode, Value, signature_of
from glueball.nd.core.asarray import CONSTANT


@dataclass(eq=False, slots=True)
class WithEpilogue(OpNode):
    """The first node of a `chain`, with the others as its epilogue. Its inputs are those of them all."""

    chain: Sequence[OpNode] = ()
    batch_norm: OpNode | None = None
    residual: Value | None = None
    bounds: tuple[float, float] | None = None

    @property
    def name(self) -> str:
        return " + ".join(node.name for node in self.chain)

    @property
    def signature(self) -> Hashable:
        return signature_of(self.inputs, self.chain, self.outputs), self.bounds

    def lower(self, builder: Builder, buffers: Mapping[Value, Buffer]) -> list[Buffer]:
        epilogue = Epilogue(residual=buffers[self.residual] if self.residual else None, bounds=self.bounds)
        if self.batch_norm is not None:
            gamma, beta, mean, variance = (buffers[value] for value in self.batch_norm.inputs[1:])
            scale = self.batch_norm.call.op.channel_scale(
                builder, self.batch_norm.call.at(builder.valuation), gamma, variance
            )
            epilogue = epilogue._replace(centre=mean, scale=scale, bias=beta)
        call = self.call.at(builder.valuation)
        lowering = builder.backend.overrides.get(call.op.name, call.op.lowering)
        results = lowering(builder, call, *map(buffers.get, self.chain[0].inputs), epilogue=epilogue)
        return results if isinstance(results, list) else [results]


class _Chains:
    def __init__(self, graph: Graph) -> None:
        self._readers: dict[Value, list[OpNode | None]] = defaultdict(list)
        for node in graph.nodes:
            for value in node.inputs:
                self._readers[value].append(node)
        for value in graph.outputs:
            self._readers[value].append(None)
        self._numbers = {
            node.outputs[0]: node.call.attrs
            for node in graph.nodes
            if node.call.op is CONSTANT and not node.outputs[0].shape
        }
        self.ready = set(graph.inputs)  # where the chain's first node stands

    def _next(self, node: OpNode) -> OpNode | None:
        """The only reader of its first output, if that has the same kind of result and no other that is read."""
        value = node.outputs[0]
        reader = self._readers[value][0] if len(self._readers[value]) == 1 else None
        if reader is None or reader.site.unit is not None or any(self._readers[x] for x in reader.outputs[1:]):
            return None
        return reader if (reader.outputs[0].shape, reader.outputs[0].dtype) == (value.shape, value.dtype) else None

    def _bound(self, reader: OpNode, loop: str) -> float | None:
        own = getattr(reader.call.op, "loop", None)
        if own != loop or (literal := self._numbers.get(reader.inputs[1])) is None:
            return 0.0 if (own, loop) == ("relu", "maximum") else None
        bound = float(literal.values())
        return None if math.isnan(bound) or (bound == 0 and math.copysign(1, bound) < 0) else bound

    def starting_at(self, first: OpNode, parts: Collection[str]) -> OpNode:
        chain, batch_norm, residual = [first], None, None
        axis, reader = first.call.op.channel_axis(first.call), self._next(first)
        if reader and reader.call.op.channel_scale and not first.call.op.channel_scale and axis is not None:
            is_alike = reader.call.op.channel_axis(reader.call) == axis and reader.inputs[0] is first.outputs[0]
            if "batch_norm" in parts and is_alike and self.ready.issuperset(reader.inputs[1:]):
                chain.append(reader)
                batch_norm = reader
        reader = self._next(chain[-1])
        if "residual" in parts and reader and getattr(reader.call.op, "loop", None) == "add":
            (other,) = (value for value in reader.inputs if value is not chain[-1].outputs[0])
            if other in self.ready and (other.shape, other.dtype) == (first.outputs[0].shape, first.outputs[0].dtype):
                chain.append(reader)
                residual = other
        bounds, is_bounded = [-math.inf, math.inf], False
        for side, loop in enumerate(("maximum", "minimum")):
            reader = self._next(chain[-1])
            if "bounds" in parts and reader and (bound := self._bound(reader, loop)) is not None:
                chain.append(reader)
                bounds[side], is_bounded = bound, True
        if len(chain) == 1:
            return first
        inputs = [*first.inputs, *(batch_norm.inputs[1:] if batch_norm else ()), *filter(None, [residual])]
        outputs = [chain[-1].outputs[0], *first.outputs[1:]]
        limits = (bounds[0], bounds[1]) if is_bounded else None
        return WithEpilogue(first.call, inputs, outputs, first.site, chain, batch_norm, residual, limits)


def with_epilogues(graph: Graph) -> Graph:
    chains, nodes = _Chains(graph), []
    absorbed: set[OpNode] = set()
    for node in graph.nodes:
        if node in absorbed:
            continue
        out = node.outputs[0]
        may_fuse = type(node) is OpNode and node.call.op.takes_epilogue and 0 not in out.shape
        if may_fuse and (parts := backend_of(out.device).epilogue_parts(node.name, out.dtype)):
            node = chains.starting_at(node, parts)
        if isinstance(node, WithEpilogue):
            absorbed.update(node.chain)
        chains.ready.update(node.outputs)
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs)
