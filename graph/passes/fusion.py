"""Groups elementwise nodes, and a reduction that ends them, into single kernels."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from glueball.backends.dtypes import FLOAT32, is_16_bit_float
from glueball.graph.ir.graph import Fused, Graph, OpNode, Value
from glueball.nd.core.conversion import CAST
from glueball.nd.core.operator import Kind

# With its operands and casts, a group of this size always fits the tile interpreter's slots.
MOST_NODES = 32
# So does a longer one that has no more than this many values at a time.
MOST_VALUES = 80


def fuse(graph: Graph) -> list[OpNode | Fused]:
    readers = graph.use_counts()
    steps: list[OpNode | Fused] = [node for node in graph.nodes if not node.inputs]
    for unit, run in itertools.groupby((node for node in graph.nodes if node.inputs), lambda node: node.site.unit):
        nodes = list(run)
        steps += (unit and _as_one_kernel(nodes, readers)) or _connected_groups(nodes, readers)
    return steps


def with_narrowed_inputs_first(graph: Graph, steps: Sequence[OpNode | Fused]) -> list[OpNode | Fused]:
    """A GPU makes one launch of neighbouring casts. Only those move that are small, or kept for backward anyway."""
    inputs, outputs = set(graph.inputs), set(graph.outputs)

    def goes_first(step: OpNode | Fused) -> bool:
        if not isinstance(step, Fused) or [node.call.op for node in step.all_nodes] != [CAST]:
            return False
        (wide,), (narrow,) = step.inputs, step.outputs
        is_narrowing = wide in inputs and wide.dtype == FLOAT32 and is_16_bit_float(narrow.dtype)
        return is_narrowing and (narrow in outputs or len(narrow.shape) == 1)

    return sorted(steps, key=lambda step: not goes_first(step))


def _connected_groups(nodes: Sequence[OpNode], readers: Mapping[Value, int]) -> Iterator[OpNode | Fused]:
    """Connected elementwise nodes of one shape, in one sweep.

    A group stays open until something outside it needs one of its values. Nothing depends on an open group, so
    joining open groups can never make a cycle. Neighbouring products with a common factor count as connected, so that
    both gradients of a product come from one kernel.
    """
    position = {node: index for index, node in enumerate(nodes)}
    open_group: dict[Value, list[OpNode]] = {}
    product_of: dict[Value, Value] = {}  # by its factors, since the last node that was not elementwise

    def close(group: list[OpNode], reduction: OpNode | None = None) -> Fused:
        for node in group:
            del open_group[node.outputs[0]]
        return Fused(sorted(group, key=position.__getitem__), readers, reduction)

    for node in nodes:
        siblings = []
        if node.kind is not Kind.ELEMENTWISE:
            product_of.clear()
        elif node.call.op.name == "multiply" and all(value.shape == node.outputs[0].shape for value in node.inputs):
            siblings = [product_of[value] for value in node.inputs if value in product_of]
            product_of.update(dict.fromkeys(node.inputs, node.outputs[0]))
        if node.call.op.streams and node.inputs[0] in open_group and readers[node.inputs[0]] == 1:
            yield close(open_group[node.inputs[0]], node)
            continue
        joined = [node]
        for value in (*node.inputs, *siblings):
            group = open_group.get(value)
            if group is None or group is joined:
                continue
            fits = node.kind is Kind.ELEMENTWISE and value.shape == node.outputs[0].shape
            if fits and len(joined) + len(group) <= MOST_NODES:
                joined += group
                open_group.update((member.outputs[0], joined) for member in group)
            else:
                yield close(group)
        if node.kind is Kind.ELEMENTWISE:
            open_group[node.outputs[0]] = joined
        else:
            yield node
    for value in list(open_group):
        if value in open_group:
            yield close(open_group[value])


def _as_one_kernel(nodes: Sequence[OpNode], readers: Mapping[Value, int]) -> list[OpNode | Fused] | None:
    """Views of the operands, one group and views of its results, even if smaller values are computed repeatedly."""
    before: list[OpNode] = []
    group: list[OpNode] = []
    after: list[OpNode] = []
    reduction = None
    inside: set[Value] = set()
    late: set[Value] = set()
    for node in nodes:
        if node.is_free and inside.isdisjoint(node.inputs) and late.isdisjoint(node.inputs):
            before.append(node)
        elif (node.kind is Kind.ELEMENTWISE or node.call.op.repeats) and late.isdisjoint(node.inputs):
            group.append(node)
            inside.update(node.outputs)
        elif node.is_free:
            after.append(node)
            late.update(node.outputs)
        elif node.call.op.streams and reduction is None and node.inputs[0] in inside and readers[node.inputs[0]] == 1:
            reduction = node
            late.update(node.outputs)
        else:
            return None
    fused = Fused(group, readers, reduction)
    if len({value.shape for value in fused.results}) != 1 or _most_values(fused) > MOST_VALUES:
        return None
    return [*before, fused, *after]


def _most_values(group: Fused) -> int:
    live, most = set(group.results), 0
    for node in reversed(group.nodes):
        live.update(node.inputs)
        most = max(most, len(live))
        live.difference_update(node.outputs)
    return most + len(group.inputs) + len(group.outputs)


def obstacle_to_one_kernel(graph: Graph) -> str | None:
    """For a simplified graph."""
    kernels = [step for step in fuse(graph) if step.inputs and not step.is_free]
    if len(kernels) <= 1:
        return None
    ends = [step if isinstance(step, OpNode) else step.reduction for step in kernels]
    made = {value for step in kernels for value in step.outputs}
    views = [node for node in graph.nodes if node.kind is Kind.VIEW and node.inputs[0] in made]
    culprit = next(filter(None, [*ends, *views]), None)
    if culprit is not None:
        return f"{culprit.call.op.name} (at {culprit.site.line}) cannot be fused with the rest"
    shapes = dict.fromkeys(str(value.shape) for value in graph.outputs)
    return f"its results have the shapes {' and '.join(shapes)}" if len(shapes) > 1 else "it has too many operands"
