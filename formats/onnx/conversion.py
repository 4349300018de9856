"""Writes an exported graph and its parameters as an ONNX model."""

import os
from collections.abc import Sequence
from typing import Any

from glueball.formats.graph.fitting import UnfitError
from glueball.formats.graph.model import Batch, Exported, ExportError
from glueball.formats.onnx import bags, checks, elementwise, layers, recurrent, reductions, shaping
from glueball.formats.onnx.files import write_model
from glueball.formats.onnx.primitives import UNFIT, Expanded, expanded
from glueball.formats.onnx.writer import CHECKS, CONVERTERS, OPSET, Tensor, Type, UnsupportedError, Writer, load_onnx
from glueball.nd.files import Arrays, snapshot

# Importing them fills the tables. They are named here so that no tool takes the import for an unused one.
_CONVERTER_MODULES = (bags, checks, elementwise, layers, recurrent, reductions, shaping)
_IR_VERSION = 8  # the one that came with the opset


def _convert_all(w: Writer, program: Expanded, given: Sequence[str]) -> list[str]:
    """The names of the outputs."""
    names = dict(enumerate(given))
    w.dtypes.update({name: program.types[number].dtype for number, name in names.items()})
    for primitive in program.primitives:
        w.scope = primitive.site.path
        try:
            inputs = [Tensor(names[number], program.types[number]) for number in primitive.inputs]
            for number in (*primitive.inputs, *primitive.outputs):
                w.code(program.types[number].dtype)
            if primitive.name in CHECKS:
                passed = CHECKS[primitive.name](w, primitive.attrs, *inputs)
                inputs = [Tensor(x, Type(w.dtypes[x], old.shape)) for x, old in zip(passed, inputs, strict=True)]
            out = program.types[primitive.outputs[0]]
            made: str | Sequence[str]
            if 0 in out.shape and None not in out.shape and len(primitive.outputs) == 1:  # runtimes stumble over these
                made = w("Expand", w.constant(0, out.dtype), w.vector(out.shape))
            else:
                made = CONVERTERS[primitive.name](w, primitive.attrs, out, *inputs)
        except UnsupportedError as error:
            raise primitive.refusal(str(error)) from None
        except UnfitError as error:
            raise primitive.refusal(f"{UNFIT} ({error})") from None
        names.update(zip(primitive.outputs, [made] if isinstance(made, str) else made, strict=False))
    w.scope = ""
    return w.after_all_checks([str(names[number]) for number in program.outputs])


def _without_dead_nodes(nodes: Sequence[Any], outputs: Sequence[str]) -> tuple[list[Any], set[str]]:
    """With the names that the others read."""
    used, kept = set(outputs), []
    for node in reversed(nodes):
        if not used.isdisjoint(node.output):
            used.update(node.input)
            kept.append(node)
    return kept[::-1], used


def _declared(w: Writer, name: str, kind: Type) -> Any:
    shape = [repr(size) if isinstance(size, Batch) else size for size in kind.shape]
    return w.onnx.helper.make_tensor_value_info(name, w.onnx.helper.np_dtype_to_tensor_dtype(kind.dtype), shape)


def _model(graph: Exported, values: Arrays) -> tuple[Any, Arrays]:
    """The model without its initializers, and those."""
    onnx = load_onnx()
    program = expanded(graph)
    inputs = [given.name for given in graph.inputs]
    if not program.outputs:
        raise ExportError(f"cannot export {graph.name} to ONNX, because it returns no array")
    count = len(program.outputs) - len(program.written)
    outputs = ["output"] if count == 1 else [f"output{number}" for number in range(count)]
    outputs += [f"{inputs[number]}_updated" for number in program.written]
    paths = [weight.paths[0] for weight in graph.parameters]
    weights = [f"parameters/{path}" if path in (*inputs, *outputs, "") else path for path in paths]
    sources = [
        (given.name, axis, int(size.scale))
        for given in graph.inputs
        for axis, size in enumerate(given.shape)
        if isinstance(size, Batch)
    ]
    w = Writer([*inputs, *weights, *outputs], next(iter(sources), None))
    results = _convert_all(w, program, [*inputs, *weights])
    w.nodes += [onnx.helper.make_node("Identity", [x], [name], name) for x, name in zip(results, outputs, strict=True)]
    nodes, used = _without_dead_nodes(w.nodes, outputs)
    stored = {name: values[path] for name, path in zip(weights, paths, strict=True)} | w.constants
    model = onnx.helper.make_model(
        onnx.helper.make_graph(
            nodes,
            graph.name or "model",
            [_declared(w, given.name, Type(given.dtype, given.shape)) for given in graph.inputs],
            [_declared(w, name, program.types[number]) for name, number in zip(outputs, program.outputs, strict=True)],
        ),
        producer_name="glueball",
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
    )
    return model, {name: array for name, array in stored.items() if name in used}


def write_onnx(path: str | os.PathLike[str], graph: Exported, values: Arrays) -> None:
    """`values` has each parameter under its first path."""
    model, tensors = _model(graph, values)
    with snapshot(path, tensors) as frozen:
        write_model(path, model, frozen)
