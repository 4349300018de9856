"""Turns a graph, as it stands, into a Program for inputs of known layouts.

Each operator gives its result in the layout that suits it and takes what it is given, so channels-last spreads
from a convolution through the operators after it, and data is rearranged only where two of them disagree.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder, Label
from glueball.backends.device import Device, cpu
from glueball.backends.lowering import pointwise
from glueball.backends.repeats import Repeats
from glueball.graph.ir.graph import Fused, Graph, OpNode, Value
from glueball.nd.core.operator import Kind
from glueball.pyx.array import ndarray
from glueball.pyx.packed import Packing, with_packed_weights
from glueball.pyx.program import Program
from glueball.pyx.sizes import Valuation


class Plan(NamedTuple):
    program: Program
    devices: tuple[Device, ...]
    packings: Sequence[Packing]
    constant_bytes: int
    layouts: Sequence[ndarray]  # of the outputs

    def run(self, inputs: Sequence[ndarray]) -> tuple[ndarray, ...]:
        if self.packings:
            inputs = with_packed_weights(inputs, self.packings)
        return self.program(inputs, self.devices)


def evaluate(graph: Graph, valuation: Valuation | None = None) -> tuple[ndarray, ...]:
    """The outputs of a graph without inputs, to the bit as imperative mode has them."""
    return lower(graph, graph.nodes, (), len(graph.outputs), exact=True, valuation=valuation).run(())


def lower(
    graph: Graph,
    steps: Sequence[OpNode | Fused],
    inputs: Sequence[ndarray],
    output_count: int,
    any_layout: Collection[int] = (),
    updated: Collection[int] = (),
    exact: bool = False,
    frozen: Collection[int] = (),
    valuation: Valuation | None = None,
    repeated: Mapping[OpNode | Fused, int] = {},
) -> Plan:
    made = [value for step in steps for value in step.outputs]
    builder = Builder(next((value.device for value in (*made, *graph.outputs)), cpu()))
    buffers = dict(zip(graph.inputs, map(builder.input, inputs), strict=True))
    builder.is_exact, builder.frozen = exact, {buffers[graph.inputs[index]].block for index in frozen}
    builder.valuation = valuation or builder.valuation
    emit(builder, graph, steps, buffers, repeated)
    builder.label = Label("copy")
    ends = (buffers[value] for value in graph.outputs)
    outputs = [pointwise.claim(builder, next(ends), index in any_layout) for index in range(output_count)]
    pointwise.write_back(builder, [(buffers[graph.inputs[index]], next(ends)) for index in updated])
    devices = tuple(value.device for value in graph.outputs[:output_count])
    layouts = [output.layout() for output in outputs]
    return Plan(builder.finish(outputs), devices, builder.packings, builder.constant_bytes, layouts)


def repeated_steps(steps: Sequence[OpNode | Fused]) -> dict[OpNode | Fused, int]:
    """Those that have the same signature as another, each with a number for it."""
    alike: dict[Hashable, list[OpNode | Fused]] = {}
    for step in steps:
        if (signature := step.signature) is not None:
            alike.setdefault(signature, []).append(step)
    return {step: number for number, group in enumerate(alike.values()) if len(group) > 1 for step in group}


def emit(
    builder: Builder,
    graph: Graph,
    steps: Sequence[OpNode | Fused],
    buffers: dict[Value, Buffer],
    repeated: Mapping[OpNode | Fused, int] = {},
    label: Label | None = None,
) -> None:
    """Adds the buffers of what the steps make. `repeated` is what `repeated_steps` gives. A `label` is for them all."""
    parts, repeats = graph.parts_of_updated, Repeats(builder)
    for step in steps:
        builder.label, builder.streamed = label or Label(step.name, step.site), None
        results: Sequence[Buffer]
        if step in repeated:
            operands = map(buffers.__getitem__, step.inputs)
            results = repeats.lower(repeated[step], operands, _lower_step, builder, step, buffers)
        else:
            results = _lower_step(builder, step, buffers)
        if builder.is_exact and not (isinstance(step, OpNode) and step.kind is Kind.VIEW):
            results = [pointwise.dense(builder, result) for result in results]
        elif step.outputs[0] in parts:
            results = [pointwise.copy(builder, builder.new(x.shape, x.dtype, x.order), x) for x in results]
        if builder.is_exact:  # an array has its own stride for an axis of size 1, and kernels may choose by it
            results = [x.view(x.shape, x.layout()._strides) if 1 in x.shape else x for x in results]
        buffers.update(zip(step.outputs, results, strict=True))


def _lower_step(builder: Builder, step: OpNode | Fused, buffers: Mapping[Value, Buffer]) -> Sequence[Buffer]:
    return _lower_group(builder, step, buffers) if isinstance(step, Fused) else step.lower(builder, buffers)


def _lower_group(builder: Builder, group: Fused, buffers: Mapping[Value, Buffer]) -> list[Buffer]:
    shape = builder.valuation(group.results[0].shape)
    writer = pointwise.PointwiseWriter(builder, shape, tuple(range(len(shape))) if builder.is_exact else None)
    registers = {value: writer.load(buffers[value]) for value in group.inputs}
    for node in group.nodes:
        operands, op = [registers[value] for value in node.inputs], node.call.op
        registers[node.outputs[0]] = operands[0] if op.repeats else op.emit(writer, node.call.attrs, operands)
    results = writer.finish([registers[value] for value in group.results])
    if group.reduction is None:
        return results
    *stored, reduced = results
    builder.streamed = reduced
    call = group.reduction.call.at(builder.valuation)
    return [*stored, *call.op.lower(builder, call, [reduced])]
