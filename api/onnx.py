"""Models for and from other runtimes."""

from glueball.blocks.export import export_onnx as _export_onnx
from glueball.blocks.onnx_block import load as load
from glueball.nd.exports import export_all as _export_all

export = _export_onnx

_export_all(globals())
