"""Writes an exported graph and its parameters as an ONNX model."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from glueball.formats.graph.fitting import UnfitError
from glueball.formats.graph.model import Batch, Exported, ExportError
from glueball.formats.onnx import bags, elementwise, layers, recurrent, reductions, shaping
from glueball.formats.onnx.primitives import UNFIT, Expanded, expanded
from glueball.formats.onnx.writer import CONVERTERS, OPSET, Tensor, Type, UnsupportedError, Writer, load_onnx
from glueball.nd.files import Arrays, replacing, snapshot
from glueball.nd.files.snapshots import Frozen

# Importing them fills `CONVERTERS`. They are named here so that no tool takes the import for an unused one.
_CONVERTER_MODULES = (bags, elementwise, layers, recurrent, reductions, shaping)
_IR_VERSION = 8  # the one that came with the opset
_MOST_BYTES = 2**31 - 1  # of a protocol buffer


def _convert_all(w: Writer, program: Expanded, given: Sequence[str]) -> list[str]:
    """The names of the outputs."""
    names = dict(enumerate(given))
    for primitive in program.primitives:
        w.scope = primitive.site.path
        try:
            inputs = [Tensor(names[number], program.types[number]) for number in primitive.inputs]
            for number in (*primitive.inputs, *primitive.outputs):
                w.code(program.types[number].dtype)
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
    return [str(names[number]) for number in program.outputs]


def _declared(w: Writer, name: str, kind: Type) -> Any:
    shape = [repr(size) if isinstance(size, Batch) else size for size in kind.shape]
    return w.onnx.helper.make_tensor_value_info(name, w.onnx.helper.np_dtype_to_tensor_dtype(kind.dtype), shape)


def _model(graph: Exported, values: Mapping[str, Frozen]) -> Any:
    onnx = load_onnx()
    program = expanded(graph)
    inputs = [given.name for given in graph.inputs]
    count = len(program.outputs)
    if not count:
        raise ExportError(f"cannot export {graph.name} to ONNX, because it returns no array")
    outputs = ["output"] if count == 1 else [f"output{number}" for number in range(count)]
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
    used = {name for node in w.nodes for name in node.input}
    stored = {name: values[path] for name, path in zip(weights, paths, strict=True) if name in used}
    total = sum(x.nbytes for x in stored.values()) + sum(x.ByteSize() for x in (*w.initializers, *w.nodes))
    if total > _MOST_BYTES - (1 << 20):
        raise ExportError(f"cannot export {graph.name} to ONNX: it has {total} bytes, and one file holds under 2 GiB")
    model = onnx.helper.make_model(
        onnx.helper.make_graph(
            w.nodes,
            graph.name or "model",
            [_declared(w, given.name, Type(given.dtype, given.shape)) for given in graph.inputs],
            [_declared(w, name, program.types[number]) for name, number in zip(outputs, program.outputs, strict=True)],
            [x for x in w.initializers if x.name in used],
        ),
        producer_name="glueball",
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
    )
    for name, array in stored.items():  # one at a time, since each step on the way copies
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.read(), name))
    return model


def write_onnx(path: str | os.PathLike[str], graph: Exported, values: Arrays) -> None:
    """`values` has each parameter under its first path."""
    with snapshot(path, values) as frozen:
        model = _model(graph, frozen)
    with replacing(path) as file:
        file.write(model.SerializeToString())
