"""Turns a block into an exported graph."""

import os
import struct
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from glueball.backends.device import Device, current_device
from glueball.blocks import parameter_files
from glueball.blocks.block import Block
from glueball.blocks.parameter import Parameter
from glueball.blocks.rnn import layers
from glueball.blocks.rnn.states import Stateful
from glueball.formats.graph import document
from glueball.formats.graph.batch_axes import BatchAxis
from glueball.formats.graph.building import Subject, build
from glueball.formats.graph.functions import EQUIVALENTS
from glueball.formats.graph.model import MODES, Exported, Weight
from glueball.formats.graph.recorder import without_values
from glueball.formats.onnx.conversion import write_onnx
from glueball.graph.ir import descriptions
from glueball.nd.core.asarray import array
from glueball.nd.core.interrupts import training_state
from glueball.nd.core.modes import stop_tracing
from glueball.nd.files import replacing_all
from glueball.nd.ops.nn.recurrent import Recurrence, rnn
from glueball.nd.ops.primitives.arguments import as_int
from glueball.nd.ops.primitives.filling import zeros
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.dtypes import DTYPES


def _layer_by_rnn(net: Recurrence, layout: str, x: ndarray, parameters: ndarray, states: Any, lengths: Any) -> Any:
    x = x.swapaxes(0, 1) if layout == "NTC" else x
    if states is None:
        states = [zeros(shape, x.dtype, device=x.device) for shape in net.state_shapes(x.shape[1])]
    if len(states) != len(net.state_shapes(0)):
        raise ValueError(f"{net.name}: needs {len(net.state_shapes(0))} states, not {len(states)}")
    output, *finals = rnn(
        x,
        parameters,
        states[0],
        states[1] if len(states) > 1 else None,
        sequence_length=lengths,
        use_sequence_length=lengths is not None,
        mode=net.mode,
        state_size=net.hidden_size,
        num_layers=net.num_layers,
        bidirectional=net.bidirectional,
        state_outputs=True,
        p=net.dropout,
        projection_size=net.projection_size,
        lstm_state_clip_min=net.clip_min,
        lstm_state_clip_max=net.clip_max,
        lstm_state_clip_nan=net.clip_nan,
    )
    return [output.swapaxes(0, 1).copy() if layout == "NTC" else output, *finals]


EQUIVALENTS[layers._run_layer] = _layer_by_rnn


def _arrays_like(key: bytes, device: Device) -> Iterator[ndarray]:
    """Reads a `layout_key`: for each array its dtype and rank, its device, its shape and its strides."""
    words = (word for (word,) in struct.iter_unpack("q", key))
    for head in words:
        ndim = head >> 8 & 0xFF
        _, *sizes = (next(words) for _ in range(1 + 2 * ndim))
        yield without_values(tuple(sizes[:ndim]), DTYPES[head & 0xFF], device)


def _arguments_of_latest_graph(block: Block, device: Device) -> Any:
    if block.__glueball_graphs__ is None or block.__glueball_graphs__.latest is None:
        raise RuntimeError(
            f"export needs to know what {type(block).__name__} takes: pass inputs=[x, ...], or hybridize the block "
            "and call it once"
        )
    description, layouts, *_ = block.__glueball_graphs__.latest
    return pytree.unflatten(description, list(_arrays_like(layouts, device)))


def _weight(parameter: Parameter, paths: Sequence[str]) -> Weight:
    settings = (parameter.grad_req, parameter.__glueball_grad_stype__, bool(parameter.__glueball_differentiable__))
    factors = float(parameter.lr_mult), float(parameter.wd_mult)
    return Weight(
        tuple(paths), parameter.name, parameter.dtype, parameter.__glueball_copies__[0].shape, *settings, *factors
    )


def graph_of(
    block: Block, inputs: Sequence[Any] | None, batch_axis: BatchAxis, modes: Sequence[str]
) -> tuple[Exported, list[str]]:
    """With what to warn of."""
    stop_tracing("it exports a block")
    paths: dict[Parameter, list[str]] = {}
    for path, parameter in block.__glueball_by_path__().items():
        if not parameter.__glueball_copies__:
            raise RuntimeError(f"cannot export '{path}', which has no values; initialize the block and call it once")
        paths.setdefault(parameter, []).append(path)
    device = next((parameter.__glueball_devices__[0] for parameter in paths), current_device())
    if inputs is None:
        arguments = _arguments_of_latest_graph(block, device)
    else:
        is_host = [not isinstance(x, ndarray) and getattr(x, "ndim", 0) for x in inputs]
        arguments = tuple(array(x, device=device) if host else x for x, host in zip(inputs, is_host, strict=True)), {}
    weights = [(_weight(parameter, names), parameter.__glueball_copies__) for parameter, names in paths.items()]
    is_recurrent = any(isinstance(child, Stateful) for _, child in block.__glueball_walk__())
    with next((x.device for x in descriptions.arrays_in(arguments)), device):
        subject = Subject(type(block).__name__, block.__glueball_call_for_export__, arguments, weights, is_recurrent)
        return build(subject, batch_axis, modes)


def export(
    block: Block, path: str | os.PathLike[str], epoch: int, inputs: Any, batch_axis: BatchAxis
) -> tuple[str, str]:
    stem = os.fspath(path)
    names = f"{stem}-symbol.json", f"{stem}-{as_int('export', 'epoch', epoch, 0):04}.params"
    listed = inputs if inputs is None or isinstance(inputs, tuple | list) else [inputs]
    graph, doubts = graph_of(block, listed, batch_axis, list(MODES))
    text = document.as_bytes(graph)
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=3)
    with replacing_all(names[1], names[0]) as (parameter_file, graph_file):
        graph_file.write(text)
        block.save_parameters(parameter_file)
    return names


def export_onnx(block: Block, path: str | os.PathLike[str], *inputs: Any, batch_axis: BatchAxis = None) -> str:
    """Write what the block predicts for arguments like `inputs` as an ONNX model with a free batch axis.

    It returns the file's name, or raises RuntimeError naming the function that ONNX cannot compute and its line.
    Without `inputs` and with `batch_axis` it works as the block's `export` does.
    """
    if not isinstance(block, Block):
        raise TypeError(f"onnx.export: needs a block, not a {type(block).__name__}")
    graph, doubts = graph_of(block, inputs or None, batch_axis, ["predict"])
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    with training_state:
        write_onnx(path, graph, parameter_files.values_by_path(block.__glueball_by_path__(), deduplicate=True))
    return os.fspath(path)
