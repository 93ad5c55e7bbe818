"""Neighbour search, and the gradient of the distances that it gives."""

from typing import Any

import tensorflow as tf

from .._arguments import row_count
from .._keras.private import needs_gradient
from .maps import gather_map, rows_of_entries
from .reduction import column_sums, reduce

METRICS = ("L1", "L2", "Linf")


def _slopes(differences: tf.Tensor, metric: str) -> tf.Tensor:
    if metric == "L2":
        return 2 * differences
    if metric == "L1":
        return tf.sign(differences)
    return tf.sign(differences) * tf.one_hot(
        tf.argmax(tf.abs(differences), 1), 3, dtype=differences.dtype
    )


def _distance_gradient(op: Any, _: Any, __: Any, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    points, queries, *_, radii = op.inputs
    index, splits, distances = op.outputs
    gradients: list[tf.Tensor | None] = [None] * len(op.inputs)
    if not op.get_attr("return_distances"):
        return gradients
    metric = tf.compat.as_str(op.get_attr("metric"))
    to_points = gather_map(index, row_count(points))
    to_queries = gather_map(rows_of_entries(splits, row_count(index)), row_count(queries))
    upstream = tf.convert_to_tensor(upstream)[:, tf.newaxis]
    if op.type == "TfscRadiusSearch" and op.get_attr("normalize_distances"):
        is_fixed, power = radii.shape.rank == 0, 2 if metric == "L2" else 1
        radius = radii if is_fixed else reduce(radii[:, tf.newaxis], to_queries)
        if needs_gradient(op, 4):
            each = -power * upstream * distances[:, tf.newaxis] / radius
            total = column_sums(each) if is_fixed else reduce(each, to_queries.reversed())
            gradients[4] = tf.reshape(total, tf.shape(radii))
        upstream /= radius**power
    if needs_gradient(op, 0) or needs_gradient(op, 1):
        each = upstream * _slopes(reduce(points, to_points) - reduce(queries, to_queries), metric)
        gradients[:2] = reduce(each, to_points.reversed()), -reduce(each, to_queries.reversed())
    return gradients


tf.RegisterGradient("TfscRadiusSearch")(_distance_gradient)
tf.RegisterGradient("TfscNearestSearch")(_distance_gradient)
