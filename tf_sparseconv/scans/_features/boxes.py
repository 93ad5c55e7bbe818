"""Points grouped into the boxes of a grid, as TensorFlow ops. A value for each point is a vector.

Vectors, and not a matrix, because slicing and joining columns would take most of the time.
"""

from collections.abc import Sequence

import tensorflow as tf

from ... import PointTensor, SparseTensor
from ..._toolkit import voxel_rows
from ...nn import pool
from ...offsets import cube

Axes = Sequence[tf.Tensor]


class Boxes:
    """The boxes that hold any of the points. With two axes they are upright columns.

    Attributes:
        voxels: The boxes, as a sparse tensor.
        rows: Each point's box.
    """

    def __init__(self, positions: tf.Tensor, size: float | Sequence[float]) -> None:
        nothing = tf.zeros([tf.shape(positions)[0], 1])
        self._points = PointTensor(nothing, positions, voxel_size=size)
        self.voxels: SparseTensor = self._points.voxelize("first")
        self.rows = voxel_rows(self._points, self.voxels)
        self._count = tf.shape(self.voxels.coordinates)[0]

    def sums(self, values: Sequence[tf.Tensor]) -> tf.Tensor:
        """A matrix with a row for each box, and a column for each of `values`."""
        return self._points.with_features(as_columns(values)).voxelize("sum").features

    def count(self, chosen: tf.Tensor) -> tf.Tensor:
        """How many of the chosen points each box has. Numbers count that many times."""
        return tf.math.unsorted_segment_sum(tf.cast(chosen, tf.float64), self.rows, self._count)

    def max(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_max(values, self.rows, self._count)

    def argmax(self, values: tf.Tensor) -> tf.Tensor:
        """Each box's point with the greatest value. Of those that nearly tie, the last."""
        is_best = values >= self.spread(self.max(values)) - 1e-6
        return self.max(tf.range(tf.shape(values, tf.int64)[0]) * tf.cast(is_best, tf.int64))

    def around(self, values: tf.Tensor) -> tf.Tensor:
        """For each box, the sum of its own value and those of the boxes that touch it."""
        voxels = self.voxels.with_features(values[:, tf.newaxis])
        return pool(voxels, cube(3, rank=len(voxels.tensor_stride)), reduce="sum").features[:, 0]

    def spread(self, values: tf.Tensor) -> tf.Tensor:
        """From a value for each box to one for each point."""
        return tf.gather(values, self.rows)

    def above(self, points: Axes, planes: tf.Tensor) -> tf.Tensor:
        """Each point's height over its box's plane, which is a row `(a, b, c)`."""
        (x, y, z), (a, b, c) = points, map(self.spread, tf.unstack(planes, 3, axis=1))
        return z - a * x - b * y - c


def as_columns(vectors: Sequence[tf.Tensor]) -> tf.Tensor:
    """`tf.stack(vectors, axis=1)`, which is several times slower."""
    return tf.transpose(tf.stack(vectors))


def asinh(x: tf.Tensor) -> tf.Tensor:
    """TensorFlow's own does not use vector instructions."""
    size = tf.minimum(tf.abs(x), 1e15)
    return tf.sign(x) * tf.math.log(size + tf.sqrt(size * size + 1))


def centred(positions: tf.Tensor) -> tf.Tensor:
    """Moved near the origin by whole boxes: squares of survey coordinates lose all detail."""
    return positions - tf.round(tf.reduce_mean(positions, axis=0) / 64) * 64
