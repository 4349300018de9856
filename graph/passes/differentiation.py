"""The backward graph: traced from the tape, then separated from the forward graph."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy

from glueball.backends.dtypes import BOOL
from glueball.backends.shapes import Spec
from glueball.graph.guards.custom_gradients import CustomGradients
from glueball.graph.ir.control_flow import bodies_of
from glueball.graph.ir.graph import Fused, Graph, OpNode, Value
from glueball.graph.passes.attention import regions
from glueball.graph.passes.casts import widenings_of_logits
from glueball.graph.passes.fusion import fuse
from glueball.graph.passes.simplify import without_dead_code
from glueball.graph.trace.base import UnrepeatableError
from glueball.graph.trace.tracer import GraphTracer, Input
from glueball.nd.autograd.backward import propagate_parts
from glueball.nd.autograd.conditional import Conditional, Presence, condition_of, truth_of
from glueball.nd.core.asarray import CONSTANT, Literal
from glueball.nd.core.autocast import autocasting
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.core.tape import Edge, is_differentiable
from glueball.nd.ops.nn.embedding_operators import expanded
from glueball.nd.ops.primitives.filling import FILL, zeros
from glueball.pyx.array import describe, ndarray
from glueball.pyx.dispatch import Call, edge_of
from glueball.pyx.sizes import nominal
from glueball.pyx.state import Scope

# It is true, unless `for_cotangents` makes it zero along with all else that comes from a cotangent that is not given.
IS_GIVEN = Operator(
    "is_given",
    Kind.OPAQUE,
    infer=lambda attrs, x: Spec((), BOOL),
    lowering=lambda builder, call, x: builder.constant(numpy.array(True)),
    gradient=None,
)


class Part(NamedTuple):
    """Of the gradient of the input at this position: its dense part, or a term of rows with this number.

    With `~position` it is a scalar bool that says whether the branches taken have given that input a gradient at all.
    """

    input: int
    term: int | None = None


class Backward(NamedTuple):
    """It has a cotangent for each differentiable output. Without a gradient, the `optional` inputs are not reached."""

    nodes: Sequence[OpNode]
    cotangents: Sequence[Value]
    gradients: Mapping[Part, Value]
    optional: Collection[int] = ()


def trace_backward(tracer: GraphTracer, outputs: Sequence[ndarray], custom: CustomGradients | None) -> Backward:
    """Run the imperative backward pass under the tracer, so that the two cannot disagree."""
    inputs, first_node = tracer.inputs, len(tracer.nodes)
    cotangents, start, presences = [], list[Any](), dict[Edge, Presence]()
    # A plan for some outputs has zeros for the others, which must not pass for a gradient where a branch gives none.
    may_be_absent = len(outputs) > 1 and any(bodies_of(node.call.attrs) for node in tracer.nodes)
    tracing_custom = custom.tracing() if custom else contextlib.nullcontext()
    with tracing_custom, Scope(False, True), autocasting(None), tracer.current():
        for output in outputs:
            cotangent, edge = zeros(output.shape, output.dtype, device=output.device), edge_of(output)
            assert edge is not None
            cotangents.append(Value.like(output))
            tracer.bind(cotangent, cotangents[-1])
            flag = condition_of(IS_GIVEN(cotangent)) if may_be_absent else None
            start.append((edge, cotangent if flag is None else Conditional(cotangent, flag)))
        tracer.is_in_backward = True
        try:
            boundary = {given.edge for given in inputs if given.edge}
            reached = propagate_parts(start, release=False, boundary=boundary, presences=presences)
            found: dict[Part, ndarray | None] = {}
            for index, given in enumerate(inputs):
                if given.edge in reached:
                    found[Part(index)], rows, _ = reached[given.edge]
                    found |= {Part(index, number): expanded(term) for number, term in enumerate(rows)}
                if given.edge in presences and (condition := presences[given.edge].condition):
                    found[Part(~index)] = truth_of(condition)
            tracer.admit([gradient for gradient in found.values() if gradient is not None])
        except Exception as error:  # imperatively, this would only be raised if backward were called
            raise UnrepeatableError(f"its backward pass would fail: {error}") from None
        finally:
            tracer.is_in_backward = False
        if tracer.refusal:
            raise UnrepeatableError(tracer.refusal)
    gradients = {part: tracer.value_of(gradient) for part, gradient in found.items() if gradient is not None}
    live = without_dead_code(Graph((), tracer.nodes[first_node:], list(gradients.values())))
    optional = {at for at, x in enumerate(inputs) if x.edge in presences and not presences[x.edge].is_always_reached}
    return Backward(live.nodes, cotangents, gradients, optional)


class Reach(NamedTuple):
    """Where the tape leads from one output."""

    inputs: Collection[int]
    spends: int  # a bit for each output that shares part of the way, which backward from this one frees


def reaches(outputs: Sequence[ndarray], inputs: Sequence[Input]) -> list[Reach]:
    """For each output that is on the tape. An unrolled loop has thousands, so one sweep serves them all."""
    positions = {given.edge: index for index, given in enumerate(inputs) if given.edge}
    ends = [edge for output in outputs if (edge := edge_of(output)) is not None]
    sources: dict[Edge, list[Edge]] = {}
    pending = ends.copy()
    while pending:
        edge = pending.pop()
        if edge not in sources:
            sources[edge] = [] if edge in positions else list(filter(None, edge[0].sources_of(edge[1])))
            pending += sources[edge]

    # For each edge, bit masks of the outputs that lead to it, and of those whose gradient passes through it.
    reaching, with_gradient = dict.fromkeys(sources, 0), dict.fromkeys(sources, 0)
    for index, edge in enumerate(ends):
        reaching[edge] = with_gradient[edge] = reaching[edge] | 1 << index
    for edge in sorted(sources, key=lambda edge: -edge[0].sequence):
        if edge in positions or not is_differentiable(edge):
            with_gradient[edge] = 0
        for source in sources[edge]:
            reaching[source] |= reaching[edge]
            with_gradient[source] |= with_gradient[edge]

    meetings = set(with_gradient.values())
    return [
        Reach(
            [position for edge, position in positions.items() if reaching.get(edge, 0) >> index & 1],
            functools.reduce(operator.or_, (mask for mask in meetings if mask >> index & 1), 0),
        )
        for index in range(len(ends))
    ]


class Residuals(NamedTuple):
    """How backward gets the forward values that it reads: `recomputed` nodes run on `saved` values."""

    saved: Sequence[Value]
    recomputed: Sequence[OpNode]
    read_imperatively: Collection[Value]


def choose_residuals(forward: Graph, backward: Backward, also_read: Iterable[Value], exact: bool) -> Residuals:
    producers = {value: node for node in forward.nodes for value in node.outputs}

    parts = forward.parts_of_updated  # keeping what they are part of would mean a copy of it for each write

    def behind_views(values: Iterable[Value]) -> set[Value]:
        result = set()
        for value in values:
            while value in producers and producers[value].kind is Kind.VIEW and value not in parts:
                value = producers[value].inputs[0]
            result.add(value)
        return result

    known = producers.keys() | forward.inputs
    read = [value for node in backward.nodes for value in node.inputs if value in known]
    # A user's backward may give an array of forward's as it is.
    read += filter(known.__contains__, [*backward.gradients.values(), *also_read])
    if not read:
        return Residuals([], [], ())
    needed = behind_views(read)
    free = needed | {*forward.inputs, *forward.outputs}
    recomputable = {node for node in forward.nodes if not node.inputs}
    recomputable.update(node for node in forward.nodes if node.kind is Kind.VIEW and node.outputs[0] not in parts)
    live = without_dead_code(forward)
    recomputable.update(node for node in live.nodes if node.site.recomputation)
    for region in () if exact else regions(live):
        recomputable.update(node for node in region.nodes if node.outputs[0] in region.inner)
    recomputable.update(() if exact else widenings_of_logits(live))  # which the kernels will do for nothing
    ends = _results_of_activation_checkpoints(live)
    for group in fuse(live):
        if isinstance(group, Fused):
            # These never reach memory in the forward pass, and need not if the group's inputs are cheaper to keep.
            inner = [node for node in group.nodes if node.outputs[0] not in group.outputs]
            cost_of_saving = sum(nominal(node.outputs[0].nbytes) for node in inner if node.outputs[0] in needed)
            if sum(nominal(value.nbytes) for value in behind_views(group.inputs) - free) < cost_of_saving:
                recomputable.update(inner)

    saved: dict[Value, None] = {}
    recomputed: set[OpNode] = set()
    while read:
        value = read.pop()
        node = producers.get(value)
        if node is None or node not in recomputable or value in ends:
            saved[value] = None
        elif node not in recomputed:
            recomputed.add(node)
            read += node.inputs
    return Residuals(list(saved), [node for node in forward.nodes if node in recomputed], needed)


def recomputed_from(residuals: Residuals) -> set[Value]:
    """The values from which backward computes others again, or of which it reads only a part."""
    read: set[Value] = set()
    for node in reversed(residuals.recomputed):
        if not node.is_whole_view or node.outputs[0] in read:
            read.update(node.inputs)
    return read


def _results_of_activation_checkpoints(graph: Graph) -> set[Value]:
    made_in = {
        value: node.site.recomputation for node in graph.nodes if node.site.recomputation for value in node.outputs
    }
    read_outside = (x for node in graph.nodes for x in node.inputs if made_in.get(x) != node.site.recomputation)
    return made_in.keys() & {*graph.outputs, *read_outside}


def backward_graph(residuals: Residuals, backward: Backward) -> Graph:
    """Each value is recomputed just before it is needed, and counts as part of what needs it."""
    waiting = {value: (position, node) for position, node in enumerate(residuals.recomputed) for value in node.outputs}
    for value in residuals.saved:
        waiting.pop(value, None)

    def still_needed(values: Iterable[Value]) -> list[OpNode]:
        needed, pending = [], list(values)
        while pending:
            if (found := waiting.get(pending.pop())) is not None:
                needed.append(found)
                pending += found[1].inputs
                for value in found[1].outputs:
                    waiting.pop(value, None)
        return [node for _, node in sorted(needed, key=operator.itemgetter(0))]

    nodes: list[OpNode] = []
    gradients = [*backward.gradients.values()]
    for reader in without_dead_code(Graph((), backward.nodes, gradients)).nodes:
        for node in still_needed(reader.inputs):
            nodes.append(dataclasses.replace(node, site=node.site._replace(unit=reader.site.unit)))
        nodes.append(reader)
    return Graph([*residuals.saved, *backward.cotangents], nodes + still_needed(gradients), gradients)


class RowsTerm(NamedTuple):
    """A term of rows for the input at this position. Its arrays are among a graph's inputs, followed by its outputs."""

    input: int
    table: Any
    places: Sequence[int]


def with_terms_unexpanded(graph: Graph, parts: Iterable[Part]) -> tuple[Graph, list[RowsTerm]]:
    """A backward graph that gives the dense parts, and then what the terms of rows would be expanded from.

    So one graph serves dense and row-sparse variables, and neither gets a temporary of the table's size.
    """
    producers = {node.outputs[0]: node for node in graph.nodes}
    ends = list(zip(parts, graph.outputs, strict=True))
    spreads = [(part.input, producers[value]) for part, value in ends if part.term is not None]
    read = dict.fromkeys(value for _, node in spreads for value in node.inputs)
    outputs = [*(value for part, value in ends if part.term is None), *(x for x in read if x not in graph.inputs)]
    place = {value: position for position, value in enumerate([*graph.inputs, *outputs])}
    terms = [RowsTerm(index, node.call.attrs, [place[value] for value in node.inputs]) for index, node in spreads]
    return Graph(graph.inputs, graph.nodes, outputs), terms


def for_cotangents(backward: Backward, present: Collection[int]) -> Backward:
    """The backward graph when only some outputs have a gradient.

    Feeding zeros instead would turn an infinity on an unused path into NaN. Backward is linear in the cotangents,
    so a node is zero if all its inputs that depend on them are.
    """
    varying = set(backward.cotangents)
    zero = {cotangent for index, cotangent in enumerate(backward.cotangents) if index not in present}
    defined: set[Value] = set()
    nodes: list[OpNode] = []
    for node in backward.nodes:
        from_cotangents = [value for value in node.inputs if value in varying]
        if from_cotangents:
            varying.update(node.outputs)
        if from_cotangents and zero.issuperset(from_cotangents):
            zero.update(node.outputs)
        else:
            for value in zero.intersection(from_cotangents) - defined:
                defined.add(value)
                nodes += _zeros(value)
            nodes.append(node)
    gradients = {part: value for part, value in backward.gradients.items() if value not in zero}
    return Backward(nodes, [backward.cotangents[index] for index in present], gradients, backward.optional)


def _zeros(value: Value) -> list[OpNode]:
    scalar = OpNode.of(CONSTANT.make_call((), Literal((), value.dtype, bytes(value.dtype.itemsize), value.device)), [])
    layout = describe(value.shape, value.dtype)
    return [
        scalar,
        OpNode(Call(FILL, value.shape, scalar.call.outputs, [layout], value.device), scalar.outputs, [value]),
    ]
