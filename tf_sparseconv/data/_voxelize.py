"""From a dataset of points to one of voxels."""

from collections.abc import Sequence

import tensorflow as tf

from .._arguments import one_of
from .._primitives.reduction import MERGE_MODES
from .._tensors import PointTensor
from ._elements import Cloud, checked_rows, map_rows, masked, require_parts
from ._sources import sources_of


def voxelize(
    clouds: tf.data.Dataset,
    voxel_size: float | Sequence[float],
    *,
    reduce: str = "mean",
    ignore_label: int = -1,
) -> tf.data.Dataset:
    """`quantize` for a dataset: each cloud's "positions" give way to int32 "coordinates" `[M, D]`.

    `reduce` applies to the features. Of every further array, labels included, floats are averaged,
    and a voxel whose integers disagree gets `ignore_label`. "weights" are always averaged. A scalar
    is the cloud's own, and is kept.
    """
    require_parts(clouds, "clouds", "positions")
    one_of(reduce, MERGE_MODES, "reduce")

    def change(cloud: Cloud) -> Cloud:
        finite = tf.reduce_all(tf.math.is_finite(cloud["positions"]), axis=1)
        cloud = masked(checked_rows(cloud, "positions"), finite)
        for source in sources_of(cloud):
            del cloud[source.key]
        points = PointTensor(
            _as_floats(cloud.pop("features")), cloud.pop("positions"), voxel_size=voxel_size
        )
        voxels = points.voxelize(reduce)
        rows = points._voxel_map(voxels.manager, voxels.tensor_stride, linear=False).lists()[0]
        count = tf.shape(voxels.features)[0]

        def merged(values: tf.Tensor, key: str) -> tf.Tensor:
            if values.dtype.is_floating or key == "weights":
                return _averaged(_as_floats(values), rows, count)
            return _agreed(values, key, rows, count, ignore_label)

        own = {"coordinates": voxels.coordinates[:, 1:], "features": voxels.features}
        return {**map_rows(merged, cloud), **own}

    return clouds.map(change, num_parallel_calls=tf.data.AUTOTUNE)


def _as_floats(values: tf.Tensor) -> tf.Tensor:
    return values if values.dtype.is_floating else tf.cast(values, tf.float32)


def _averaged(values: tf.Tensor, rows: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    means = tf.math.unsorted_segment_mean(tf.cast(values, tf.float64), rows, count)
    return tf.cast(means, values.dtype)


def _agreed(
    labels: tf.Tensor, name: str, rows: tf.Tensor, count: tf.Tensor, ignore_label: int
) -> tf.Tensor:
    if not (labels.dtype.is_integer or labels.dtype.is_bool):
        raise TypeError(f"{name}: expected numbers, but got {labels.dtype.name}.")
    if labels.dtype != tf.int32:
        labels = tf.cast(labels, tf.int64)  # an unsigned type could not hold `ignore_label`
    least = tf.math.unsorted_segment_min(labels, rows, count)
    most = tf.math.unsorted_segment_max(labels, rows, count)
    return tf.where(tf.equal(least, most), least, tf.constant(ignore_label, labels.dtype))
