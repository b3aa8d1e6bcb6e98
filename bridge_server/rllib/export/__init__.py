"""A run's policies as one ONNX file. docs/export.md holds the file's contract."""

from bridge_server.rllib.export.exporter import Exporter, export_checkpoint
from bridge_server.rllib.export.graph_builder import ExportError

__all__ = ["ExportError", "Exporter", "export_checkpoint"]
