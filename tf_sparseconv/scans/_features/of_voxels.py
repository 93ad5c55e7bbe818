"""What a network of release 0.1 is told of each voxel. Saved models fix these meanings.

They are TensorFlow ops, so that an exported model computes the same ones.
"""

import numpy as np
import tensorflow as tf

from ... import PointTensor, SparseTensor
from ...nn import pool
from ...offsets import cube
from .._networks import ScanClassifier
from .protocol import Features

ATTRIBUTES = ("intensity", "return_number", "number_of_returns")
_OF_ATTRIBUTES = ("log_intensity", "return_number", "number_of_returns")
NAMES = (*_OF_ATTRIBUTES, "log_height", "one", "log_count", "z_mean", "z_deviation")

_FLOOR_CELL = 16  # in voxels


def heights(positions: tf.Tensor, voxel_size: float) -> tf.Tensor:
    """Above the lowest point nearby, in voxels: the network itself cannot tell where down ends."""
    depths = -positions[:, 2:]
    points = PointTensor(depths, positions[:, :2], voxel_size=_FLOOR_CELL * voxel_size)
    deepest = points.devoxelize(pool(points.voxelize("max"), cube(3, rank=2))).features
    return tf.cast((deepest - depths)[:, 0] / voxel_size, tf.float32)


def voxelize(
    positions: tf.Tensor, attributes: tf.Tensor, height: tf.Tensor, voxel_size: float
) -> tuple[PointTensor, SparseTensor]:
    """The voxels have a float64 column for each of `NAMES`."""
    intensity, *returns = tf.unstack(tf.cast(attributes, tf.float64), len(ATTRIBUTES), axis=1)
    log_intensity = tf.sign(intensity) * tf.math.log1p(tf.abs(intensity))  # negative in .pts files
    points = PointTensor(positions[:, 2:], positions, voxel_size=voxel_size)
    voxels = points.voxelize()
    floors = points.devoxelize(voxels.with_features(tf.cast(voxels.coordinates[:, 3:], tf.float64)))
    # Not `% 1`: a graph rounds this quotient differently, which would wrap points on an edge.
    z = positions[:, 2] / voxel_size - floors.features[:, 0]
    log_height = tf.math.log1p(tf.cast(height, tf.float64))
    values = tf.stack([log_intensity, *returns, log_height, z, z * z, tf.ones_like(z)], axis=1)
    points = points.with_features(values)
    sums = points.voxelize("sum")
    counts = sums.features[:, -1]
    *means, z_mean, z_square, one = tf.unstack(sums.features / counts[:, tf.newaxis], axis=1)
    deviation = tf.sqrt(tf.maximum(z_square - z_mean**2, 0))
    columns = *means, one, tf.math.log(counts), z_mean, deviation
    return points, sums.with_features(tf.stack(columns, axis=1))


class VoxelFeatures(Features):
    """Those of a `ScanClassifier`."""

    attributes = ATTRIBUTES
    context, tile_share, can_train = None, 1, False

    def __init__(self, model: ScanClassifier) -> None:
        self._model, self.export_voxel_size = model, model.voxel_size
        means = {each["name"]: each["mean"] for each in model.features}
        self.unknown = [name for name in means if name not in NAMES]
        typical = [
            np.expm1(means.get("log_intensity", 0)),
            *(means.get(name, 0) for name in ATTRIBUTES[1:]),
        ]
        used = zip(ATTRIBUTES, _OF_ATTRIBUTES, typical, strict=True)
        self.ranges = {name: (value, value) for name, feature, value in used if feature in means}
        self.required = tuple(self.ranges)

    def shrinkage(self, density: float) -> tf.Tensor:
        return tf.ones(3, tf.float64)

    def _inputs(self, positions: tf.Tensor, raw: tf.Tensor) -> tuple[PointTensor, SparseTensor]:
        size, described = self._model.voxel_size, self._model.features
        points, voxels = voxelize(positions, raw, heights(positions, size), size)
        chosen = tf.gather(voxels.features, [NAMES.index(x["name"]) for x in described], axis=1)
        mean, deviation = (np.array([x[key] for x in described]) for key in ("mean", "deviation"))
        return points, voxels.with_features(tf.cast((chosen - mean) / deviation, tf.float32))

    def logits(self, positions: tf.Tensor, attributes: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        points, voxels = self._inputs(positions, attributes)
        batch = {"features": voxels.features, "coordinates": voxels.coordinates}
        return points.devoxelize(voxels.with_features(self._model(batch, training=False))).features

    def preprocess(self, positions: tf.Tensor, raw: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        points, voxels = self._inputs(positions, raw)
        return positions, points.devoxelize(voxels).features
