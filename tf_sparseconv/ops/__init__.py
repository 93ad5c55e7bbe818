"""Ops on plain tensors. Those that make or use neighbour lists take Open3D-ML's arguments."""

from . import _gradients  # noqa: F401
from ._attention import segment_attention, serialize
from ._boxes import box_iou, box_nms, points_in_boxes
from ._continuous import continuous_conv, continuous_conv_transpose
from ._convolution import (
    sparse_conv,
    sparse_conv_backprop_filter,
    sparse_conv_transpose,
    sparse_conv_transpose_backprop_filter,
)
from ._lists import NeighborsList, invert_neighbors_list, reduce_subarrays_sum
from ._search import Neighbors, farthest_points, fixed_radius_search, knn_search, radius_search

__all__ = [
    "Neighbors",
    "NeighborsList",
    "box_iou",
    "box_nms",
    "continuous_conv",
    "continuous_conv_transpose",
    "farthest_points",
    "fixed_radius_search",
    "invert_neighbors_list",
    "knn_search",
    "points_in_boxes",
    "radius_search",
    "reduce_subarrays_sum",
    "segment_attention",
    "serialize",
    "sparse_conv",
    "sparse_conv_backprop_filter",
    "sparse_conv_transpose",
    "sparse_conv_transpose_backprop_filter",
]
