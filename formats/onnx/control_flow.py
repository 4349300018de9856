"""Converts branches and loops to ONNX's `If` and `Loop`."""

import functools
from collections.abc import Sequence

from glueball.backends.dtypes import BOOL, INT64
from glueball.formats.onnx.nodes import convert_nodes, type_of
from glueball.formats.onnx.writer import Tensor, Type, Writer, converts
from glueball.graph.ir.control_flow import Body, If, Loop
from glueball.graph.passes.control_flow import cut


def _inlined(w: Writer, body: Body, inputs: Sequence[str]) -> list[str]:
    graph = body.graph
    w.names.update(zip(graph.inputs, inputs, strict=False))
    convert_nodes(w, graph.nodes, graph.outputs)
    return [w.names[value] for value in graph.outputs]


@converts("if")
def _if(w: Writer, attrs: If, out: Type, *inputs: Tensor) -> list[str]:
    then, otherwise = (functools.partial(_inlined, w, body, inputs[:-1]) for body in (attrs.then, attrs.otherwise))
    return w.branch(inputs[-1], then, otherwise)


@converts("loop")
def _loop(w: Writer, attrs: Loop, out: Type, *inputs: Tensor) -> list[str]:
    carried, scanned, captured = cut(inputs, attrs.carried, attrs.scanned)
    limit = w.size(scanned[0], 0) if scanned else "" if attrs.limit is None else w.number(attrs.limit)

    def goes_on(done: str, states: Sequence[str]) -> str:
        """The condition is not asked after the last iteration, where it might fail."""
        if attrs.condition is None:
            return w.constant(True, BOOL)
        ask = functools.partial(_inlined, w, attrs.condition, [*states, *captured])
        return (w.branch(w("Less", done, limit), ask, lambda: [w.constant(False, BOOL)]) if limit else ask())[0]

    def step(index: str, done: str, *states: str) -> list[str]:
        results = _inlined(w, attrs.body, [*states, *(w("Gather", x, index) for x in scanned), *captured])
        done = w("Add", done, w.constant(1))
        return [goes_on(done, results[: attrs.carried]), done, *results]

    zero = w.constant(0, INT64)
    trips, *results = w.loop(limit, goes_on(zero, carried), [zero, *carried], step)
    stacks = []
    for stack, row in zip(results[attrs.carried :], attrs.body.graph.outputs[attrs.carried :], strict=True):
        shape = type_of(row).shape
        stack = w("Reshape", stack, w.vector([trips, *shape]), allowzero=1)  # without a row it has no other sizes
        unused = w("Expand", w.constant(0, row.dtype), w.vector([w("Sub", limit, trips), *shape]))
        stacks.append(stack if scanned else w("Concat", stack, unused, axis=0))
    return [*results[: attrs.carried], *stacks, trips]
