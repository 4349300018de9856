"""Writes an exported graph and its parameters as an ONNX model."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from glueball.formats.graph.model import Exported, ExportError
from glueball.formats.onnx import (
    bags,
    checks,
    control_flow,
    elementwise,
    layers,
    recurrent,
    reductions,
    resampling,
    shaping,
)
from glueball.formats.onnx.expansion import Expanded, expanded
from glueball.formats.onnx.files import write_model
from glueball.formats.onnx.nodes import convert_nodes, type_of
from glueball.formats.onnx.runtime_sizes import InputSize, MaskCount
from glueball.formats.onnx.writer import OPSET, Type, Writer, load_onnx, without_dead_nodes
from glueball.nd.files import Arrays, snapshot
from glueball.pyx import formulas
from glueball.pyx.sizes import Size

# Importing them fills the tables. They are named here so that no tool takes the import for an unused one.
_CONVERTER_MODULES = (bags, checks, control_flow, elementwise, layers, recurrent, reductions, resampling, shaping)
_IR_VERSION = 8  # the one that came with the opset


class Converted(NamedTuple):
    """A model without its initializers, and those. `fixed` has the line for each named size that is not free in it."""

    model: Any
    tensors: Arrays
    fixed: dict[str, str]


def _declared(w: Writer, name: str, kind: Type) -> Any:
    shape = [formulas.text_of(x.formula, w.symbols.names) if type(x) is Size else x for x in kind.shape]
    return w.onnx.helper.make_tensor_value_info(name, w.onnx.helper.np_dtype_to_tensor_dtype(kind.dtype), shape)


def _fixed_names(graph: Exported, program: Expanded) -> Iterator[tuple[str, str]]:
    symbols = program.symbols
    for number, definition in enumerate(symbols.definitions):
        if isinstance(definition, MaskCount) and number in symbols.fixings:
            raise ExportError(
                f"cannot export {graph.name} to ONNX, because it needs as a plain number how many elements a mask "
                f"picks (at {symbols.fixings[number]})"
            )
        if isinstance(definition, InputSize) and number in symbols.fixings:
            yield symbols.names[number], symbols.fixings[number]
        elif isinstance(definition, InputSize) and type(symbols.simplified(("symbol", number))) is int:
            yield symbols.names[number], next((x.line for x in symbols.conditions if x.left == ("symbol", number)), "")


def _model(graph: Exported, program: Expanded, values: Arrays, fixed: Mapping[str, str]) -> Converted:
    onnx = load_onnx()
    inputs = [given.name for given in graph.inputs]
    if not program.outputs:
        raise ExportError(f"cannot export {graph.name} to ONNX, because it returns no array")
    count = len(program.outputs) - len(program.written)
    outputs = ["output"] if count == 1 else [f"output{number}" for number in range(count)]
    outputs += [f"{inputs[number]}_updated" for number in program.written]
    paths = [weight.paths[0] for weight in graph.parameters]
    weights = [f"parameters/{path}" if path in (*inputs, *outputs, "") else path for path in paths]
    w = Writer([*inputs, *weights, *outputs], program.symbols)
    w.names.update(zip(program.given, [*inputs, *weights], strict=True))
    w.dtypes.update({name: value.dtype for value, name in w.names.items()})
    _require_equal_names(w, graph, fixed)
    w.names.update({value: w.cast(name, value.dtype) for value, name in w.names.items()})  # which widens bfloat16
    # The inputs wait for what follows from their shapes, so that a wrong size fails in the node that names it.
    checks.check_sizes(w, done := set[Any](), program.symbols.is_about_inputs)
    w.names.update(
        zip(program.given, w.after_all_checks([w.names[x] for x in program.given[: len(inputs)]]), strict=False)
    )
    masks = [x.mask for x in program.symbols.definitions if isinstance(x, MaskCount)]
    convert_nodes(w, program.nodes, [*program.outputs, *masks])
    checks.check_sizes(w, done)
    results = w.after_all_checks([w.names[value] for value in program.outputs])
    results = [w.stored(x, value.dtype) for x, value in zip(results, program.outputs, strict=True)]
    w.nodes += [onnx.helper.make_node("Identity", [x], [name], name) for x, name in zip(results, outputs, strict=True)]
    nodes, used = without_dead_nodes(w.nodes, outputs)
    stored = {name: values[path] for name, path in zip(weights, paths, strict=True)} | w.constants
    shapes = [tuple(n if x in fixed else x for x, n in zip(y.shape, y.example, strict=True)) for y in graph.inputs]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(
            nodes,
            graph.name or "model",
            [_declared(w, x.name, Type(x.dtype, shape)) for x, shape in zip(graph.inputs, shapes, strict=True)],
            [
                _declared(w, name, Type(x.dtype, type_of(x).shape))
                for name, x in zip(outputs, program.outputs, strict=True)
            ],
        ),
        producer_name="glueball",
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
    )
    tensors = {name: array for name, array in stored.items() if name in used}
    return Converted(model, tensors, {**fixed, **dict(_fixed_names(graph, program))})


def _require_equal_names(w: Writer, graph: Exported, fixed: Mapping[str, str]) -> None:
    """A runtime does not compare the sizes that have one name."""
    first: dict[str, tuple[str, int]] = {}
    for given in graph.inputs:
        for axis, name in enumerate(given.shape):
            if (
                isinstance(name, str)
                and name not in fixed
                and first.setdefault(name, (given.name, axis)) != (given.name, axis)
            ):
                holds = w("Equal", w.size(given.name, axis), w.size(*first[name]))
                w.require(holds, f"axis {axis} of '{given.name}' must have the same {name} as '{first[name][0]}'")


def _expansion(graph: Exported, fixed: Mapping[str, str], as_given: Collection[str]) -> Expanded:
    """Its example is the least remarkable one that the graph takes, but for the sizes that are `as_given`."""
    free = {name: name not in fixed for x in graph.inputs for name in x.shape if isinstance(name, str)}
    moved = {name for name in free if free[name] and name not in as_given}
    given = [x.example for x in graph.inputs]
    others = [
        tuple(other if name in moved else size for name, size, other in zip(*x[2:], strict=True)) for x in graph.inputs
    ]
    for shapes, left_out in ((others, 1), (others, 0)):
        with contextlib.suppress(ValueError, IndexError):
            return expanded(graph, shapes, free, left_out)
    return expanded(graph, given, free, 0)


def converted(graph: Exported, values: Arrays) -> Converted:
    """`values` has each parameter under its first path. A size that cannot stay free gets the example's."""
    fixed: dict[str, str] = {}
    as_given: set[str] = set()
    example = {InputSize(x.name, axis): size for x in graph.inputs for axis, size in enumerate(x.example)}
    while True:
        program = _expansion(graph, fixed, as_given)
        result = _model(graph, program, values, fixed)
        if len(result.fixed) > len(fixed):
            fixed = result.fixed
        elif refused := program.symbols.refused_among(example) - as_given:
            as_given |= refused  # an operator has taken another path than it does for the user's example
        else:
            return result


def write_onnx(path: str | os.PathLike[str], result: Converted) -> None:
    with snapshot(path, result.tensors) as frozen:
        write_model(path, result.model, frozen)
