"""Turns a graph into a Program for inputs of known layouts.

Each operator gives its result in the layout that suits it and takes what it is given, so channels-last spreads
from a convolution through the operators after it, and data is rearranged only where two of them disagree.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder, Label
from glueball.backends.device import Device, cpu
from glueball.backends.lowering import pointwise
from glueball.graph.ir.graph import Fused, Graph, Node, Value
from glueball.graph.passes import simplify
from glueball.graph.passes.blocked_attention import Attention, with_attention_in_blocks
from glueball.graph.passes.epilogues import Finished, with_epilogues
from glueball.graph.passes.fusion import fuse
from glueball.nd.core.operator import Kind
from glueball.pyx.array import ndarray
from glueball.pyx.packed import Packing, with_packed_weights
from glueball.pyx.program import Program

# Is shown a graph's steps after each pass, with the name of that pass.
Observer = Callable[[str, Graph, Sequence[Node | Fused]], None]


class Plan(NamedTuple):
    program: Program
    devices: tuple[Device, ...]
    packings: Sequence[Packing]

    def run(self, inputs: Sequence[ndarray]) -> tuple[ndarray, ...]:
        if self.packings:
            inputs = with_packed_weights(inputs, self.packings)
        return self.program(inputs, self.devices)


def evaluate(graph: Graph) -> tuple[ndarray, ...]:
    """The outputs of a graph without inputs, to the bit as imperative mode has them."""
    return _lower(graph, graph.nodes, (), len(graph.outputs), exact=True).run(())


def simplified(graph: Graph, exact: bool = False, observer: Observer | None = None) -> Graph:
    rewrites: dict[str, Callable[[Graph], Graph]] = {
        "traced": lambda graph: graph,
        "dead-code": simplify.without_dead_code,
        "constant-folding": lambda graph: simplify.with_constants_folded(graph, evaluate),
        "idle-nodes": simplify.without_idle_nodes,
        "common-subexpressions": simplify.without_common_subexpressions,
    }
    if exact:  # a copy changes the layout, and with it the order in which a sum is taken
        del rewrites["idle-nodes"]
    for name, rewrite in rewrites.items():
        graph = rewrite(graph)
        if observer is not None:
            observer(name, graph, graph.nodes)
    return graph


def lower(
    graph: Graph,
    inputs: Sequence[ndarray],
    any_layout: Collection[int] = (),
    updates: Mapping[int, Value] = {},
    exact: bool = False,
    observer: Observer | None = None,
    frozen: Collection[int] = (),
    keeps_checks: bool = False,
) -> Plan:
    """Outputs are C-ordered, unless their position is in `any_layout`. `updates` are stored into those inputs.

    Packed forms of the `frozen` inputs are kept from call to call. With `keeps_checks`, an operator that may raise
    runs even if nothing uses its result.
    """
    whole = Graph(graph.inputs, graph.nodes, [*graph.outputs, *updates.values()])
    simple = simplified(simplify.with_unused_checks(whole) if keeps_checks else whole, exact, observer)
    if not exact:
        simple = with_epilogues(simplify.with_dropout_split(with_attention_in_blocks(simple)))
        if observer is not None:
            observer("epilogues", simple, simple.nodes)
    steps = fuse(simple)
    if observer is not None:
        observer("fusion", simple, steps)
    return _lower(simple, steps, inputs, len(graph.outputs), any_layout, updates, exact, frozen)


def _lower(
    graph: Graph,
    steps: Sequence[Node | Fused],
    inputs: Sequence[ndarray],
    output_count: int,
    any_layout: Collection[int] = (),
    updated: Collection[int] = (),
    exact: bool = False,
    frozen: Collection[int] = (),
) -> Plan:
    made = [value for step in steps for value in step.outputs]
    builder = Builder(next((value.device for value in (*made, *graph.outputs)), cpu()))
    buffers = dict(zip(graph.inputs, map(builder.input, inputs), strict=True))
    builder.is_exact, builder.frozen = exact, {buffers[graph.inputs[index]].block for index in frozen}
    _emit(builder, graph, steps, buffers)
    builder.label = Label("copy")
    ends = (buffers[value] for value in graph.outputs)
    outputs = [pointwise.claim(builder, next(ends), index in any_layout) for index in range(output_count)]
    pointwise.write_back(builder, [(buffers[graph.inputs[index]], next(ends)) for index in updated])
    devices = tuple(value.device for value in graph.outputs[:output_count])
    return Plan(builder.finish(outputs), devices, builder.packings)


def _emit(builder: Builder, graph: Graph, steps: Sequence[Node | Fused], buffers: dict[Value, Buffer]) -> None:
    """Adds the buffers of what the steps make."""
    parts = simplify.parts_of_updated(graph)
    for step in steps:
        builder.label = Label(step.name, step.site)
        if isinstance(step, Fused):
            results = _lower_group(builder, step, buffers, builder.is_exact)
        elif isinstance(step, Finished):
            results = step.lower(builder, buffers)
        elif isinstance(step, Attention):
            results = step.lower(builder, buffers, _emit_block)
        else:
            results = step.call.op.lower(builder, step.call, [buffers[value] for value in step.inputs])
        if builder.is_exact and not (isinstance(step, Node) and step.kind is Kind.VIEW):
            results = [pointwise.dense(builder, result) for result in results]
        elif step.outputs[0] in parts:
            results = [pointwise.copy(builder, builder.new(x.shape, x.dtype, x.order), x) for x in results]
        if builder.is_exact:  # an array has its own stride for an axis of length 1, and kernels may choose by it
            results = [x.view(x.shape, x.layout()._strides) if 1 in x.shape else x for x in results]
        buffers.update(zip(step.outputs, results, strict=True))


def _emit_block(builder: Builder, graph: Graph, inputs: Sequence[Buffer]) -> list[Buffer]:
    buffers = dict(zip(graph.inputs, inputs, strict=True))
    _emit(builder, graph, fuse(simplify.with_dropout_split(graph)), buffers)
    return [buffers[value] for value in graph.outputs]


def _lower_group(builder: Builder, group: Fused, buffers: Mapping[Value, Buffer], exact: bool) -> list[Buffer]:
    shape = group.results[0].shape
    writer = pointwise.PointwiseWriter(builder, shape, tuple(range(len(shape))) if exact else None)
    registers = {value: writer.load(buffers[value]) for value in group.inputs}
    for node in group.nodes:
        operands, op = [registers[value] for value in node.inputs], node.call.op
        registers[node.outputs[0]] = operands[0] if op.repeats else op.emit(writer, node.call.attrs, operands)
    results = writer.finish([registers[value] for value in group.results])
    if group.reduction is None:
        return results
    *stored, reduced = results
    builder.streamed = reduced
    return [*stored, *group.reduction.call.op.lower(builder, group.reduction.call, [reduced])]
