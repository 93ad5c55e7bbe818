"""Exporting a model for programs that have no Python."""

from ._export import export, op_library
from ._portable import export_onnx, export_portable, onnx_library

__all__ = ["export", "export_onnx", "export_portable", "onnx_library", "op_library"]
