"""Hands the steps after a product, a convolution or BatchNorm to that operator's kernel.

They are, in this order and each if present: BatchNorm on its running statistics, the addition of an array of the same
shape, and constant bounds such as ReLU's.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import FLOAT32
from glueball.backends.interface import backend_of
from glueball.backends.lowering.epilogue import Epilogue
from glueball.graph.ir.graph import Graph, Node, Value
from glueball.nd.core.asarray import CONSTANT


@dataclass(eq=False, slots=True)
class Finished(Node):
    """The first node of a `chain`, with the others as its epilogue. Its inputs are those of them all."""

    chain: Sequence[Node] = ()
    line: Node | None = None
    residual: Value | None = None
    bounds: tuple[float, float] | None = None

    @property
    def name(self) -> str:
        return " + ".join(node.name for node in self.chain)

    def lower(self, builder: Builder, buffers: Mapping[Value, Buffer]) -> list[Buffer]:
        epilogue = Epilogue(residual=buffers[self.residual] if self.residual else None, bounds=self.bounds)
        if self.line is not None:
            gamma, beta, mean, variance = (buffers[value] for value in self.line.inputs[1:])
            scale = self.line.call.op.channel_scale(builder, self.line.call, gamma, variance)
            epilogue = epilogue._replace(centre=mean, scale=scale, bias=beta)
        results = self.call.op.lowering(builder, self.call, *map(buffers.get, self.chain[0].inputs), epilogue=epilogue)
        return results if isinstance(results, list) else [results]


class _Chains:
    def __init__(self, graph: Graph) -> None:
        self._readers: dict[Value, list[Node | None]] = defaultdict(list)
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

    def _next(self, node: Node) -> Node | None:
        """The only reader of its first output, if that has the same kind of result and no other that is read."""
        value = node.outputs[0]
        reader = self._readers[value][0] if len(self._readers[value]) == 1 else None
        if reader is None or reader.site.unit is not None or any(self._readers[x] for x in reader.outputs[1:]):
            return None
        return reader if (reader.outputs[0].shape, reader.outputs[0].dtype) == (value.shape, FLOAT32) else None

    def _bound(self, reader: Node | None, loop: str) -> float | None:
        own = getattr(reader.call.op, "loop", None) if reader else None
        if reader is None or own != loop or (literal := self._numbers.get(reader.inputs[1])) is None:
            return 0.0 if (own, loop) == ("relu", "maximum") else None
        bound = float(literal.values())
        return None if math.isnan(bound) or (bound == 0 and math.copysign(1, bound) < 0) else bound

    def starting_at(self, head: Node) -> Node:
        chain, line, residual = [head], None, None
        axis, reader = head.call.op.channel_axis(head.call), self._next(head)
        if reader and reader.call.op.channel_scale and not head.call.op.channel_scale and axis is not None:
            is_alike = reader.call.op.channel_axis(reader.call) == axis and reader.inputs[0] is head.outputs[0]
            if is_alike and self.ready.issuperset(reader.inputs[1:]):
                chain.append(line := reader)
        if (reader := self._next(chain[-1])) and getattr(reader.call.op, "loop", None) == "add":
            (other,) = (value for value in reader.inputs if value is not chain[-1].outputs[0])
            if other in self.ready and (other.shape, other.dtype) == (head.outputs[0].shape, FLOAT32):
                chain.append(reader)
                residual = other
        bounds, length = [-math.inf, math.inf], len(chain)
        for side, loop in enumerate(("maximum", "minimum")):
            if (bound := self._bound(reader := self._next(chain[-1]), loop)) is not None and reader:
                chain.append(reader)
                bounds[side] = bound
        if len(chain) == 1:
            return head
        inputs = [*head.inputs, *(line.inputs[1:] if line else ()), *filter(None, [residual])]
        outputs, limits = (
            [chain[-1].outputs[0], *head.outputs[1:]],
            (bounds[0], bounds[1]) if len(chain) > length else None,
        )
        return Finished(head.call, inputs, outputs, head.site, chain, line, residual, limits)


def with_epilogues(graph: Graph) -> Graph:
    chains, nodes = _Chains(graph), []
    absorbed: set[Node] = set()
    for node in graph.nodes:
        if node in absorbed:
            continue
        out = node.outputs[0]
        may_fuse = out.dtype == FLOAT32 and "epilogue" in backend_of(out.device).fused_operators and out.nbytes
        if (
            type(node) is Node
            and node.call.op.takes_epilogue
            and may_fuse
            and isinstance(node := chains.starting_at(node), Finished)
        ):
            absorbed.update(node.chain)
        chains.ready.update(node.outputs)
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs)
