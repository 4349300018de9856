"""Models for other runtimes."""

from glueball.blocks.export import export_onnx as export

__all__ = ["export"]
