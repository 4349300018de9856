"""Runs the converters over the nodes of a graph, or of a body within it."""

from collections.abc import Iterable, Sequence

from glueball.backends.dtypes import FLOAT32, is_bfloat16
from glueball.formats.graph.model import ExportError
from glueball.formats.onnx.kernels import held_as
from glueball.formats.onnx.writer import CHECKS, CONVERTERS, Tensor, Type, UnsupportedError, Writer
from glueball.graph.ir.graph import OpNode, Value
from glueball.nd.core.operator import Kind
from glueball.pyx import sizes

_NEEDING_ELEMENTS = ("max", "min", "argmax", "argmin")  # which raise on an empty axis, even if they are not used


def type_of(value: Value) -> Type:
    return Type(held_as(value.dtype), sizes.mapped(sizes.settled, value.shape))


def _needed(nodes: Sequence[OpNode], outputs: Iterable[Value]) -> list[OpNode]:
    live, kept = set(outputs), []
    for node in reversed(nodes):
        if node.call.op.may_fail or node.name in CHECKS or not live.isdisjoint(node.outputs):
            live.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def _convert(w: Writer, node: OpNode) -> str | Sequence[str]:
    if not all(value in w.names for value in node.inputs) or "key" in node.name:
        raise UnsupportedError("draws random numbers")
    if node.name not in CONVERTERS:
        raise UnsupportedError("has no counterpart in ONNX")
    for value in (*node.inputs, *node.outputs):
        w.code(value.dtype)
    inputs = [Tensor(w.names[value], type_of(value)) for value in node.inputs]
    attrs, out = sizes.mapped(sizes.settled, node.call.attrs), type_of(node.outputs[0])
    if node.name in CHECKS:
        passed = CHECKS[node.name](w, attrs, *inputs)
        inputs = [Tensor(x, Type(w.dtypes[x], old.shape)) for x, old in zip(passed, inputs, strict=True)]
    if 0 in out.shape and len(node.outputs) == 1:  # runtimes stumble over these
        return w("Expand", w.constant(0, out.dtype), w.vector(out.shape))
    return CONVERTERS[node.name](w, attrs, out, *inputs)


def convert_nodes(w: Writer, nodes: Sequence[OpNode], wanted: Iterable[Value]) -> None:
    """Gives the `wanted` values their `names` in the writer, which must have those of the inputs."""
    outer = w.scope
    for node in nodes:
        for axis in node.call.attrs.axes if node.name in _NEEDING_ELEMENTS else ():
            w.symbols.require(node.inputs[0].shape[axis], ">=", 1, node.site.line)
    for node in _needed(nodes, wanted):
        w.scope, w.symbols.line = node.site.path, node.site.line
        try:
            made = _convert(w, node)
        except UnsupportedError as error:
            place = ", ".join(filter(None, [node.site.path, node.site.line]))
            raise ExportError(f"cannot export to ONNX: '{node.name}' (in {place}) {error}") from None
        for value, name in zip(node.outputs, [made] if isinstance(made, str) else made, strict=False):
            is_rounded = is_bfloat16(value.dtype) and node.kind is not Kind.VIEW
            w.names[value] = w.cast(w.stored(name, value.dtype), FLOAT32) if is_rounded else name
    w.scope = outer
