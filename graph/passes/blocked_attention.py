"""Runs a region of attention one head and one block of queries at a time, with the scores in the cache."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import INT64
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.expressions import Expression, store
from glueball.backends.lowering.loop_kernel import LoopKernelBuilder
from glueball.backends.shapes import Shape
from glueball.graph.ir.graph import Fused, Graph, OpNode, Value, signature_of
from glueball.graph.ir.lowering import emit
from glueball.graph.passes.attention import COLUMNS, ROWS, Region, is_small, regions, with_region_replaced
from glueball.graph.passes.fusion import fuse
from glueball.graph.passes.simplify import with_dropout_split
from glueball.nd.ops.nn.activations import DROPOUT
from glueball.pyx.array import describe
from glueball.pyx.dispatch import Call

BLOCK_SCORES = 1 << 16
# Keys and values are packed again for each block.
FEWEST_QUERIES = 96


@dataclass(eq=False, slots=True)
class Attention(OpNode):
    region: Region = None  # type: ignore[assignment]  # a default, since the fields before it have one
    whole: Graph = None  # type: ignore[assignment]  # for sizes that are too small for blocks
    steps: Sequence[OpNode | Fused] = ()  # of that

    @property
    def name(self) -> str:
        return "attention"

    @property
    def signature(self) -> Hashable:
        return "attention", signature_of(self.inputs, self.region.nodes, self.outputs)

    def lower(self, builder: Builder, buffers: Mapping[Value, Buffer]) -> list[Buffer]:
        *_, queries, keys = shape = builder.valuation(self.region.shape)
        if is_small(shape):
            own = {value: buffers[value] for value in self.inputs}
            emit(builder, self.whole, self.steps, own, label=builder.label)
            return [own[value] for value in self.outputs]
        rows = math.ceil(queries / math.ceil(queries / max(BLOCK_SCORES // keys, FEWEST_QUERIES)))  # in even blocks
        axes = {node.outputs[0]: self.region.axes[node][1] for node in self.region.nodes}
        results = {
            x: builder.new(builder.valuation(x.shape), x.dtype, self._order(buffers, axes[x])) for x in self.outputs
        }
        summed = [value for value in self.outputs if axes[value] is None and rows < queries]
        for value in summed:
            pointwise.fill(builder, results[value], 0)
        whole, rest = divmod(queries, rows)
        runs = [range(0, whole * rows, rows)]
        if rest:
            runs.append(range(whole * rows, queries, rest))
        for starts in runs:
            blocks = _Blocks(builder, self.region, starts, in_order=bool(summed))
            for value, part in zip(self.outputs, blocks.computed(buffers, self.outputs), strict=True):
                target = blocks.part(results[value], axes[value])
                if value in summed:
                    store([Expression.of(blocks, target) + Expression.of(blocks, part)], [target])
                else:
                    pointwise.copy(blocks, target, part)
            blocks.emit()
        return list(results.values())

    def _order(self, buffers: Mapping[Value, Buffer], axis: int | None) -> Shape | None:
        """The queries' own, so that joining the heads again needs no copy."""
        queries, rank = buffers[self.region.nodes[0].inputs[0]], len(self.region.shape)
        return queries.order if queries.ndim == rank and queries.order[-1] == rank - 1 and axis != COLUMNS else None


class _Blocks(LoopKernelBuilder):
    def __init__(self, outer: Builder, region: Region, starts: range, in_order: bool) -> None:
        self._region, self._starts, self._ending = region, starts, () if in_order else (0,)
        self._shape = outer.valuation(region.shape)
        super().__init__(outer, (*self._shape[:-2], len(starts), *[1] * len(self._ending)))

    def part(self, whole: Buffer, axis: int | None) -> Buffer:
        """What one point has of an operand. Without an axis for the queries, that is a whole matrix."""
        heads = self._shape[:-2]
        whole = whole.broadcast((*heads, *(1, 1, *whole.shape)[-2:]))
        first = whole.view((*[1] * len(heads), *whole.shape[-2:]), whole.strides)
        if axis is not None:
            first = first.sliced(axis, self._starts.start, self._starts.step)
        along = 0 if axis is None else self._starts.step * whole.strides[axis]
        return self.moving(first, (*whole.strides[:-2], along, *self._ending))

    def _mask_start(self, columns: int) -> Buffer:
        """Where the block's part of a dropout mask starts in the whole."""
        *heads, queries, _ = self._shape
        first_rows = numpy.arange(math.prod(heads), dtype=INT64).reshape(*heads, 1) * queries + self._starts
        starts = self._outer.constant(first_rows * columns)
        return self.moving(starts.view((), ()), (*starts.strides, *self._ending))

    def computed(self, buffers: Mapping[Value, Buffer], outputs: Sequence[Value]) -> Sequence[Buffer]:
        small: dict[Value | tuple[Value, int | None], Value] = {}  # for each value, one block of it
        nodes = []
        given: dict[Value, Buffer] = {}

        def taken(part: Buffer) -> Value:
            given[value := Value(part.shape, part.dtype, self.device)] = part
            return value

        for node in self._region.nodes:
            (axes, axis), call = self._region.axes[node], node.call.at(self._outer.valuation)
            (out,) = call.outputs
            inputs = []
            for value, own_axis in zip(node.inputs, axes, strict=True):
                if value not in small and (value, own_axis) not in small:
                    small[value, own_axis] = taken(self.part(buffers[value], own_axis))
                inputs.append(small.get(value) or small[value, own_axis])
            if node.call.op is DROPOUT:
                inputs.insert(1, taken(self._mask_start(out.shape[-1])))
            shape = [*[1] * (len(out.shape) - 2), *out.shape[ROWS:]]
            if axis is not None:
                shape[axis] = self._starts.step
            layouts = [describe(x.shape, x.dtype) for x in inputs], [describe(tuple(shape), out.dtype)]
            nodes.append(OpNode.of(Call(call.op, call.attrs, *layouts, self.device), inputs, node.site))
            small[node.outputs[0]] = nodes[-1].outputs[0]
        graph = Graph(list(given), nodes, [small[value] for value in outputs])
        emit(self, graph, fuse(with_dropout_split(graph)), given)
        return [given[value] for value in graph.outputs]


def with_attention_in_blocks(graph: Graph) -> Graph:
    readers = graph.use_counts()
    nodes = graph.nodes
    for region in regions(graph):
        made = dict.fromkeys(node.outputs[0] for node in region.nodes)
        read = Counter(value for node in region.nodes for value in node.inputs)
        if any(value in read and value not in region.inner for value in made):
            continue  # it reads one of its own ends, which is not there until all blocks are done
        inputs, outputs = [x for x in read if x not in made], [x for x in made if readers[x] > read[x]]
        first = region.nodes[0]
        whole = with_dropout_split(Graph(inputs, region.nodes, outputs))
        node = Attention(first.call, inputs, outputs, first.site, region, whole, fuse(whole))
        nodes = with_region_replaced(nodes, region, node) or nodes
    return replace(graph, nodes=nodes)
