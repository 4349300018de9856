"""Finds attention in a graph, however it is written, so that its scores never have to exist as a whole.

A region starts at matmuls that give scores, takes in what works on their rows (softmax, elementwise operators, sums,
dropout), and ends at the matmuls that read the results. The backward pass has the same form.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from glueball.backends.dtypes import FLOAT32
from glueball.backends.shapes import Shape
from glueball.graph.ir.graph import Graph, OpNode, Value
from glueball.nd.core.operator import Kind
from glueball.nd.core.views import TRANSPOSE
from glueball.nd.ops.linalg.matmul import MATMUL
from glueball.nd.ops.nn.activations import DROPOUT
from glueball.nd.ops.nn.fused import has_fused
from glueball.nd.ops.nn.softmax import SOFTMAX
from glueball.nd.ops.reductions.basic import SUM
from glueball.pyx.sizes import is_certainly

# Smaller scores stay in the cache as they are.
LEAST_SCORE_BYTES = 256 << 10
# Smaller heads are not worth a round of kernels each.
LEAST_HEAD_SCORES = 1024
ROWS, COLUMNS = -2, -1
# Where the queries are in each input of a node, and in its output. An output without them is a sum over the blocks.
QueryAxes = tuple[list[int | None], int | None]


@dataclass(eq=False)
class Region:
    """`inner` has the values that are like scores, each with the axis that its queries are on."""

    shape: Shape  # of the scores
    nodes: list[OpNode] = field(default_factory=list)  # those of `axes` in the graph's order, once it is whole
    axes: dict[OpNode, QueryAxes] = field(default_factory=dict)
    inner: dict[Value, int] = field(default_factory=dict)

    def query_axes(self, node: OpNode) -> QueryAxes | None:
        """None unless the node can run on a block of queries."""
        op, attrs, (out, *_), rank = node.call.op, node.call.attrs, node.outputs, len(self.shape)
        axes = [self.inner.get(value) for value in node.inputs]
        if node.site.unit is not None or len(out.shape) != rank or out.shape[:-2] != self.shape[:-2] or not out.nbytes:
            return None
        if out.dtype.kind == "c":  # NumPy sums those
            return None
        if op is MATMUL:
            return self._of_matmul(node, *axes)
        if op is TRANSPOSE and attrs == (*range(rank - 2), rank - 1, rank - 2):
            return axes, COLUMNS if axes == [ROWS] else ROWS
        if COLUMNS in axes or out.shape[ROWS] != self.shape[ROWS] or out.shape[-1] not in (1, self.shape[-1]):
            return None
        is_on_rows = (op is SOFTMAX and attrs == rank - 1) or (op is SUM and attrs.axes == (rank - 1,))
        if is_on_rows or (op is DROPOUT and not attrs.shared_axes):
            return axes, ROWS
        if node.kind is Kind.ELEMENTWISE and not op.repeats:
            rows = [(1, 1, *x.shape)[ROWS] for x in node.inputs]
            if all(count in (1, out.shape[ROWS]) for count in rows):
                return [ROWS if x.shape[ROWS:][:-1] == out.shape[ROWS:-1] else None for x in node.inputs], ROWS
        return None

    def _of_matmul(self, node: OpNode, left: int | None, right: int | None) -> QueryAxes | None:
        if any(value.dtype != FLOAT32 for value in node.inputs) or (left and right):
            return None
        if left == COLUMNS or right == ROWS:
            return [COLUMNS, ROWS], None
        return ([None, COLUMNS], COLUMNS) if right else ([ROWS, None], ROWS)


def regions(graph: Graph) -> Iterator[Region]:
    shapes = {x.outputs[0].shape for x in graph.nodes if x.call.op is SOFTMAX and _may_be_large(x.outputs[0])}
    if not shapes:
        return
    home: dict[Value, Region] = {}
    for node in graph.nodes:
        touched, out = list(dict.fromkeys(home[x] for x in node.inputs if x in home)), node.outputs[0]
        starts = not touched and node.call.op is MATMUL and out.shape in shapes
        if not (starts or len({region.shape for region in touched}) == 1):
            continue
        joined = Region(out.shape if starts else touched[0].shape)
        for region in touched:
            joined.axes |= region.axes
            joined.inner |= region.inner
        if (axes := joined.query_axes(node)) is not None:
            joined.axes[node] = axes
            if axes[1] and (starts or node.call.op is not MATMUL):
                joined.inner[out] = axes[1]
            home |= dict.fromkeys(joined.inner, joined)
    position = {node: index for index, node in enumerate(graph.nodes)}
    for region in dict.fromkeys(home.values()):
        region.nodes = sorted(region.axes, key=position.__getitem__)
        has_end = any(node.outputs[0] not in region.inner for node in region.nodes)
        if has_end and any(node.call.op is SOFTMAX for node in region.nodes):
            yield region


def is_small(shape: Shape) -> bool:
    """Whether scores of this shape are not worth blocks, at any size that it may have."""
    has_small_heads = is_certainly(shape[-2] * shape[-1], "<", LEAST_HEAD_SCORES)
    return has_small_heads or is_certainly(math.prod(shape) * FLOAT32.itemsize, "<", LEAST_SCORE_BYTES)


def _may_be_large(scores: Value) -> bool:
    if scores.dtype != FLOAT32 or not has_fused("attention_in_blocks", scores.device) or len(scores.shape) < 2:
        return False
    return not is_small(scores.shape)


def with_region_replaced(nodes: Sequence[OpNode], region: Region, replacement: OpNode) -> Sequence[OpNode] | None:
    """None if a value leaves the region and what comes of it returns, so that no one node can stand for it."""
    members, made = set(region.nodes), {node.outputs[0] for node in region.nodes}
    places = list(map(nodes.index, region.nodes))
    first, last = min(places), max(places)
    before: list[OpNode] = []
    after: list[OpNode] = []
    late: set[Value] = set()
    for node in nodes[first : last + 1]:
        if node in members:
            if not late.isdisjoint(node.inputs):
                return None
        elif made.isdisjoint(node.inputs) and late.isdisjoint(node.inputs):
            before.append(node)
        else:
            after.append(node)
            late.update(node.outputs)
    return [*nodes[:first], *before, replacement, *after, *nodes[last + 1 :]]
