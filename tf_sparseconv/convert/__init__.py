"""Weights from MinkowskiEngine, spconv, TorchSparse, Open3D, Pointcept and OpenPCDet."""

from ._kernel import kernel
from ._load import load

__all__ = ["kernel", "load"]
