"""Smooth surfaces through scattered points, as TensorFlow ops. Lengths are in voxels."""

import tensorflow as tf

from ... import PointTensor


class Windows:
    """Overlapping windows, `spacing` apart, in which a point weighs less the farther out it is."""

    def __init__(self, positions: tf.Tensor, spacing: float) -> None:
        self._spacing = spacing
        self._points = PointTensor(positions[:, :1], positions[:, :2], voxel_size=spacing)
        self._windows = self._points.splat()

    def sums(self, values: tf.Tensor) -> tf.Tensor:
        """From a row for each point to a weighted sum for each window."""
        return self._points.with_features(values).splat().features

    def blend(self, values: tf.Tensor) -> tf.Tensor:
        """From a row for each window to a weighted mean for each point."""
        return self._points.devoxelize(self._windows.with_features(values), "linear").features

    def planes(
        self, positions: tf.Tensor, weights: tf.Tensor, earlier: tf.Tensor | None = None
    ) -> tf.Tensor:
        """For each point, `(a, b, c)` of the least-squares plane `z = a x + b y + c` around it.

        Where points lie in a line, or are too few to give a slope, that of `earlier` planes stays.
        """
        x, y, z = tf.unstack(positions, 3, axis=1)
        a, b, _ = tf.unstack(tf.zeros_like(positions) if earlier is None else earlier, 3, axis=1)
        terms = tf.stack([tf.ones_like(x), x, y, z, x * x, x * y, y * y, x * z, y * z, a, b], 1)
        sums = self.sums(terms * weights[:, tf.newaxis])
        means = tf.math.divide_no_nan(sums, sums[:, :1])
        _, x, y, z, xx, xy, yy, xz, yz, a, b = tf.unstack(means, 11, axis=1)
        pull = (1e-8 if earlier is None else 0.02) * self._spacing**2
        pull += 1e-14 * (xx + yy)  # more than rounding takes away, however far out a point lies
        xx, xy, yy = xx - x * x + pull, xy - x * y, yy - y * y + pull
        xz, yz, determinant = xz - x * z + pull * a, yz - y * z + pull * b, xx * yy - xy * xy
        a, b = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
        return self.blend(tf.stack([a, b, z - a * x - b * y], axis=1))


def above(positions: tf.Tensor, planes: tf.Tensor) -> tf.Tensor:
    """Each point's height over its own plane."""
    return positions[:, 2] - tf.reduce_sum(positions[:, :2] * planes[:, :2], axis=1) - planes[:, 2]
