"""The shape of the points around each point, as TensorFlow ops. Lengths are in voxels.

The measures come from the covariance's determinant, minors and trace, so they need no
eigenvectors, which few runtimes can compute.
"""

import tensorflow as tf

from ... import SparseTensor
from ...nn import pool, unpool
from ...offsets import cube
from .boxes import Boxes, as_columns, asinh

MEASURES = ("count", "thickness", "breadth", "levelness")
_BLUR = 0.03**2  # a variance that is added along each axis, so that a lone point is a ball
_BUMPS = {"near": "bump", "wide": "wide_bump"}  # heights over those boxes' planes
_HALVES = cube(2, rank=3, strides=2)
_POSITIONS = [tf.TensorSpec([None, 3], tf.float64)]


@tf.function(input_signature=_POSITIONS, autograph=False)
def shapes(positions: tf.Tensor) -> dict[str, tf.Tensor]:
    """float32 measures of the 3 x 3 x 3 voxels about each point, and of a box twice as wide."""
    return _shapes(positions, {"near": 128, "far": 512})


@tf.function(input_signature=_POSITIONS, autograph=False)
def shapes_with_wide(positions: tf.Tensor) -> dict[str, tf.Tensor]:
    """Also those of a box four times as wide, which even a sparse scan fills."""
    return _shapes(positions, {"near": 128, "far": 512, "wide": 2048})


def _shapes(positions: tf.Tensor, most_by_scale: dict[str, int]) -> dict[str, tf.Tensor]:
    boxes, found = Boxes(positions, 1), {}
    x, y, z = points = tf.unstack(positions, 3, axis=1)
    terms = tf.ones_like(x), x, y, z, x * x, y * y, z * z, x * y, x * z, y * z
    sums = boxes.voxels.with_features(boxes.sums(terms))
    for level, (scale, most) in enumerate(most_by_scale.items()):
        if level:
            sums = pool(sums, _HALVES, strides=2, reduce="sum")
        measures, planes = _measures(pool(sums, cube(3, rank=3), reduce="sum"), most)
        measures = tf.unstack(_of_voxels(sums.with_features(measures)), 4, axis=1)
        for name, values in zip(MEASURES, measures, strict=True):
            found[f"{scale}_{name}"] = boxes.spread(values)
        if scale in _BUMPS:
            bump = boxes.above(points, _of_voxels(sums.with_features(planes)))
            found[_BUMPS[scale]] = asinh(10 * tf.cast(bump, tf.float32)) / 2
    return found


def _of_voxels(coarse: SparseTensor) -> tf.Tensor:
    while coarse.tensor_stride[0] > 1:
        coarse = unpool(coarse, _HALVES, strides=2)
    return coarse.features


def _measures(sums: SparseTensor, most: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Four measures of about unit size for each voxel, and its least-squares plane.

    Counts stop at `most`, so that a very dense scan looks like a dense one.
    """
    count = sums.features[:, 0]
    _, x, y, z, xx, yy, zz, xy, xz, yz = tf.unstack(sums.features / count[:, tf.newaxis], 10, 1)
    # Far from the middle of the scan, rounding can make a variance negative.
    xx, yy, zz = (tf.nn.relu(each) + _BLUR for each in (xx - x * x, yy - y * y, zz - z * z))
    xy, xz, yz = xy - x * y, xz - x * z, yz - y * z
    flat = tf.maximum(xx * yy - xy * xy, _BLUR**2)
    minors = tf.maximum(flat + xx * zz - xz * xz + yy * zz - yz * yz, flat)
    a, b = (xz * yy - yz * xy) / flat, (yz * xx - xz * xy) / flat
    determinant = flat * tf.maximum(zz - a * xz - b * yz, _BLUR)
    measures = (
        tf.math.log(tf.minimum(count, most)) / 2 - 2,
        tf.math.log(determinant / minors) / 2 + 2.5,  # the variance across the best plane
        12 * minors / tf.square(xx + yy + zz) - 2.5,  # least for a line, and most for a ball
        3 * flat / minors - 1.5,  # the squared upward part of that plane's normal
    )
    return tf.cast(as_columns(measures), tf.float32), as_columns([a, b, z - a * x - b * y])


def in_column(columns: Boxes, height: tf.Tensor) -> dict[str, tf.Tensor]:
    """Where each point is among those over and under it. Nothing is seen under a roof."""
    return {
        "below_top": asinh(columns.spread(columns.max(height)) - height) / 2,
        "above_bottom": asinh(columns.spread(columns.max(-height)) + height) / 2,
    }
