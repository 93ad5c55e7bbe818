"""Open3D-ML's TensorFlow ops."""

import numpy as np
import open3d
import open3d.ml.tf as ml3d
import tensorflow as tf
from open3d.ml import contrib

from .. import boxes
from ..inputs import NEAREST, RADIUS, SAMPLES, Inputs
from ._tensorflow import Run, list_case, point_case

VERSION = open3d.__version__


def _points(kind: str, inputs: Inputs) -> Run:
    if kind == "farthest":
        cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(np.float64(inputs.points)))
        count = min(SAMPLES, len(inputs.points))
        return lambda: [np.array(cloud.farthest_point_down_sample(count).points)]
    splits = [tf.constant([0, len(inputs.points)], tf.int64)] * 2

    def within(points: tf.Tensor) -> object:
        table = ml3d.ops.build_spatial_hash_table(points, RADIUS, splits[0], 1 / 8)
        return ml3d.ops.fixed_radius_search(points, points, RADIUS, *splits, **table._asdict())

    def nearest(points: tf.Tensor) -> object:
        return ml3d.ops.knn_search(points, points, NEAREST, *splits, return_distances=True)

    return point_case(kind, inputs, within, nearest, ml3d.ops.continuous_conv, inputs.points)


def _boxes(kind: str) -> Run:
    """Its headings turn the other way. In 3-D, its second axis points down, to a box's floor."""
    if kind == "nms":
        given, scores = boxes.proposals(4096)
        centres, halves = given[:, :2], given[:, 3:5] / 2
        corners = np.column_stack([centres - halves, centres + halves, -given[:, 6]])
        values = tf.constant(corners), tf.constant(scores)
        # Not traced, because in a graph this op refuses scores of the rank that it needs.
        return lambda: [ml3d.ops.nms(*values, boxes.THRESHOLD)]

    def converted(given: np.ndarray) -> np.ndarray:
        x, y, z, length, width, height, heading = given.T
        if kind == "iou-bev":
            return np.column_stack([x, y, length, width, -heading])
        return np.column_stack([x, height / 2 - z, y, length, height, width, -heading])

    iou = contrib.iou_bev_cpu if kind == "iou-bev" else contrib.iou_3d_cpu
    a, b = map(converted, boxes.two_sets())
    return lambda: [iou(a, b)]


def setup(name: str, inputs: Inputs) -> Run | None:
    words = name.split()
    if words[0] == "points":
        return _points(words[1], inputs)
    if words[0] == "boxes":
        return _boxes(words[1])
    if words[0] != "lists" or words[1].endswith("importance"):  # it has no such gradient
        return None
    return list_case(ml3d.ops.sparse_conv, words[1], inputs, int(words[2]))
