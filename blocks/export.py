"""Describes a block to `formats/`, which exports it."""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from glueball.backends.device import current_device
from glueball.blocks.members import BlockLike, Tree, is_block
from glueball.blocks.parameter import Parameter
from glueball.blocks.parameter_files import arrays_by_path
from glueball.formats.graph import document
from glueball.formats.graph.building import Subject, build, example_arguments
from glueball.formats.graph.declaring import BatchAxis, DynamicAxes, Request
from glueball.formats.graph.model import MODES, Exported, ExportError, Weight
from glueball.formats.onnx.conversion import converted, write_onnx
from glueball.graph.ir import descriptions
from glueball.nd.core.interrupts import training_state
from glueball.nd.core.modes import stop_tracing
from glueball.nd.files import File, replacing_all
from glueball.nd.ops.primitives.arguments import as_int


def _weight(parameter: Parameter, paths: Sequence[str]) -> Weight:
    settings = (parameter.grad_req, parameter.__glueball_grad_stype__, bool(parameter.__glueball_differentiable__))
    factors = float(parameter.lr_mult), float(parameter.wd_mult)
    return Weight(
        tuple(paths), parameter.name, parameter.dtype, parameter.__glueball_copies__[0].shape, *settings, *factors
    )


def _graph_of(
    block: BlockLike, inputs: Sequence[Any] | None, request: Request, modes: Sequence[str]
) -> tuple[Exported, list[str]]:
    """With what to warn of."""
    stop_tracing("it exports a block")
    name = type(block).__name__
    paths: dict[Parameter, list[str]] = {}
    for path, parameter in block.__glueball_by_path__().items():
        if not parameter.__glueball_copies__:
            raise RuntimeError(f"cannot export '{path}', which has no values; initialize the block and call it once")
        paths.setdefault(parameter, []).append(path)
    device = next((parameter.__glueball_devices__[0] for parameter in paths), current_device())
    arguments = example_arguments(name, inputs, block.__glueball_graphs__, device)
    weights = [(_weight(parameter, names), parameter.__glueball_copies__) for parameter, names in paths.items()]
    is_recurrent = any(hasattr(type(child), "state_info") for _, child in Tree(block).walk())
    with next((x.device for x in descriptions.arrays_in(arguments)), device):
        subject = Subject(name, block.__glueball_call_for_export__, arguments, weights, is_recurrent)
        return build(subject, request, modes)


def export(
    block: BlockLike,
    path: str | os.PathLike[str],
    epoch: int,
    inputs: Any,
    batch_axis: BatchAxis,
    dynamic_axes: DynamicAxes,
    save_parameters: Callable[[File], None],
) -> tuple[str, str]:
    stem = os.fspath(path)
    names = f"{stem}-symbol.json", f"{stem}-{as_int('export', 'epoch', epoch, 0):04}.params"
    listed = inputs if inputs is None or isinstance(inputs, tuple | list) else [inputs]
    graph, doubts = _graph_of(block, listed, Request(batch_axis, dynamic_axes), list(MODES))
    text = document.as_bytes(graph)
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=3)
    with replacing_all(names[1], names[0]) as (parameter_file, graph_file):
        graph_file.write(text)
        save_parameters(parameter_file)
    return names


def export_onnx(
    block: BlockLike,
    path: str | os.PathLike[str],
    *inputs: Any,
    batch_axis: BatchAxis = None,
    dynamic_axes: DynamicAxes = None,
) -> str:
    """Write what the block predicts for arguments like `inputs` as an ONNX model with named dynamic axes.

    It returns the file's name, or raises RuntimeError naming the function that ONNX cannot compute and its line.
    Without `inputs`, and with `batch_axis` or `dynamic_axes`, it works as the block's `export` does.
    """
    if not is_block(block):
        raise TypeError(f"onnx.export: needs a block, not a {type(block).__name__}")
    graph, doubts = _graph_of(block, inputs or None, Request(batch_axis, dynamic_axes), ["predict"])
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    with training_state:
        save_onnx(path, graph, block, must_stay_free=dynamic_axes is not None)
    return os.fspath(path)


def save_onnx(path: str | os.PathLike[str], graph: Exported, block: BlockLike, must_stay_free: bool = False) -> None:
    result = converted(graph, arrays_by_path(block.__glueball_by_path__(), deduplicate=True))
    for name, line in result.fixed.items():
        cause = f"an operator needs '{name}' as a plain number (at {line})"
        if must_stay_free:
            raise ExportError(f"cannot export {graph.name} to ONNX with these dynamic_axes, because {cause}")
        if name == "batch":
            warnings.warn(f"the ONNX model will take only the example's batch size, because {cause}", stacklevel=3)
    write_onnx(path, result)
