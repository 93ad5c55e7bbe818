"""The tensor types."""

from . import dispatch
from .manager import CoordinateManager, KernelMap
from .points import PointTensor, as_points, positions
from .rows import Rows, align, features, with_features
from .sparse import SparseTensor, as_sparse, coordinates

dispatch.register(SparseTensor, PointTensor)

__all__ = [
    "CoordinateManager",
    "KernelMap",
    "PointTensor",
    "Rows",
    "SparseTensor",
    "align",
    "as_points",
    "as_sparse",
    "coordinates",
    "features",
    "positions",
    "with_features",
]
