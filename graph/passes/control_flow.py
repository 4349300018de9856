"""The operators `if`, `loop` and `loop_gradient`. Their bodies go through the passes once, for all sizes."""

from collections.abc import Callable, Sequence
from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import INT64
from glueball.backends.lowering import control_flow as lowerings
from glueball.backends.shapes import Spec
from glueball.graph.ir.control_flow import Body, If, Loop, LoopGradient, sizing_of
from glueball.graph.ir.lowering import emit
from glueball.graph.passes.pipeline import Optimized, optimized
from glueball.nd.core.operator import Kind, Operator
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.sizes import Valuation


def cut(items: Sequence[Any], *counts: int) -> list[Sequence[Any]]:
    """Runs of these lengths, and then the rest."""
    runs = []
    for count in counts:
        runs.append(items[:count])
        items = items[count:]
    return [*runs, items]


def _emitter(body: Body, call: Call) -> lowerings.Emitter:
    def emit_body(builder: Builder, inputs: Sequence[Buffer]) -> list[Buffer]:
        if (key := (optimized, builder.is_exact)) not in body.derived:
            body.derived[key] = optimized(body.graph, exact=builder.is_exact, keeps_checks=body.keeps_checks)
        known: Optimized = body.derived[key]
        buffers = dict(zip(known.graph.inputs, inputs, strict=False))  # the rest are for another body
        builder.valuation = Valuation(call.attrs.symbols)
        emit(builder, known.graph, known.steps, buffers)
        return [buffers[value] for value in known.graph.outputs[: known.output_count]]

    return emit_body


def _specs(body: Body, attrs: Any) -> list[Spec]:
    return [Spec(sizing_of(attrs)(value.shape), value.dtype) for value in body.graph.outputs]


def _infer_iterations(attrs: Loop | LoopGradient, rows: int | None, with_history: bool = False) -> list[Spec]:
    finals, outputs = cut(_specs(attrs.body, attrs), attrs.carried)
    stacked = [*outputs, *finals] if with_history else outputs
    return [*finals, *(Spec((rows or 0, *x.shape), x.dtype) for x in stacked)]


def _infer_loop(attrs: Loop, *inputs: ndarray) -> list[Spec]:
    rows = inputs[attrs.carried].shape[0] if attrs.scanned else attrs.limit
    return [*_infer_iterations(attrs, rows, attrs.keeps_history), Spec((), INT64)]


def _infer_loop_gradient(attrs: LoopGradient, *inputs: ndarray) -> list[Spec]:
    return _infer_iterations(attrs, None if attrs.forward else inputs[attrs.carried].shape[0])


def _lower_if(builder: Builder, call: Call, *inputs: Buffer) -> list[Buffer]:
    attrs: If = call.attrs
    branches = _emitter(attrs.then, call), _emitter(attrs.otherwise, call)
    return lowerings.branch(builder, inputs[-1], *branches, inputs[:-1])


def _lower_loop(builder: Builder, call: Call, *inputs: Buffer) -> list[Buffer]:
    attrs: Loop = call.attrs
    carried, scanned, captured = cut(inputs, attrs.carried, attrs.scanned)
    body = _emitter(attrs.body, call)
    if attrs.keeps_history:
        body = lowerings.with_history(body, attrs.carried)
    condition = None if attrs.condition is None else _emitter(attrs.condition, call)
    limit = scanned[0].shape[0] if scanned else attrs.limit
    return lowerings.loop(builder, body, carried, scanned, captured, condition, limit)


def _lower_loop_gradient(builder: Builder, call: Call, *inputs: Buffer) -> list[Buffer]:
    attrs: LoopGradient = call.attrs
    body = _emitter(attrs.body, call)
    carried, scanned, captured = cut(inputs, attrs.carried, attrs.scanned)
    if attrs.forward is None:
        return lowerings.reversed_loop(builder, body, carried, scanned, captured)
    start, scanned = cut(scanned, len(attrs.forward.graph.outputs))
    forward = _emitter(attrs.forward, call)
    return lowerings.round_trip(builder, forward, start, body, carried, scanned, captured[:-1], captured[-1])


def _operator(name: str, infer: Callable[..., list[Spec]], lowering: Callable[..., list[Buffer]]) -> Operator:
    """`graph/runtime/control_gradients.py` gives it its node for the tape."""
    operator = Operator(name, Kind.OPAQUE, infer=infer, lowering=lowering, gradient=None, checks_values=True)
    operator.has_bodies = True
    return operator


IF = _operator("if", lambda attrs, *inputs: _specs(attrs.then, attrs), _lower_if)
LOOP = _operator("loop", _infer_loop, _lower_loop)
LOOP_GRADIENT = _operator("loop_gradient", _infer_loop_gradient, _lower_loop_gradient)
