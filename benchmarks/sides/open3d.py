"""Open3D-ML's TensorFlow ops."""

import open3d
import open3d.ml.tf as ml3d
import tensorflow as tf

from ..inputs import NEAREST, RADIUS, Inputs
from ._tensorflow import Run, list_case, point_case

VERSION = open3d.__version__


def _points(kind: str, inputs: Inputs) -> Run:
    splits = [tf.constant([0, len(inputs.points)], tf.int64)] * 2

    def within(points: tf.Tensor) -> object:
        table = ml3d.ops.build_spatial_hash_table(points, RADIUS, splits[0], 1 / 8)
        return ml3d.ops.fixed_radius_search(points, points, RADIUS, *splits, **table._asdict())

    def nearest(points: tf.Tensor) -> object:
        return ml3d.ops.knn_search(points, points, NEAREST, *splits, return_distances=True)

    return point_case(kind, inputs, within, nearest, ml3d.ops.continuous_conv, inputs.points)


def setup(name: str, inputs: Inputs) -> Run | None:
    words = name.split()
    if words[0] == "points":
        return _points(words[1], inputs)
    if words[0] != "lists" or words[1].endswith("importance"):  # it has no such gradient
        return None
    return list_case(ml3d.ops.sparse_conv, words[1], inputs, int(words[2]))
