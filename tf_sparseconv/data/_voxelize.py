"""From a dataset of points to one of voxels."""

from collections.abc import Sequence

import tensorflow as tf

from .._arguments import integer, one_of
from .._primitives.reduction import MERGE_MODES
from .._tensors import PointTensor
from ._caps import in_range, within_caps
from ._elements import Cloud, checked_rows, map_rows, masked, require_parts
from ._sources import without_sources


def voxelize(
    clouds: tf.data.Dataset,
    voxel_size: float | Sequence[float],
    *,
    reduce: str = "mean",
    ignore_label: int = -1,
    point_range: Sequence[float] | None = None,
    max_points: int | None = None,
    max_voxels: int | None = None,
) -> tf.data.Dataset:
    """`quantize` for a dataset: each cloud's "positions" give way to int32 "coordinates" `[M, D]`.

    `reduce` applies to the features. Of every further array, labels included, floats are averaged,
    and a voxel whose integers disagree gets `ignore_label`. "weights" are always averaged. A scalar
    is the cloud's own, and is kept. So are any boxes, in the unit and frame of the positions.

    Args:
        point_range: Such as `(x0, y0, z0, x1, y1, z1)`. Points outside it are dropped, and the
            coordinates count from its low corner. Its sides are rounded to whole voxels.
        max_points: Each voxel keeps only so many points, its first.
        max_voxels: Each cloud keeps only so many voxels, those whose points come first.
    """
    require_parts(clouds, "clouds", "positions")
    one_of(reduce, MERGE_MODES, "reduce")
    max_points = None if max_points is None else integer(max_points, "max_points")
    max_voxels = None if max_voxels is None else integer(max_voxels, "max_voxels")

    def as_points(cloud: Cloud) -> PointTensor:
        return PointTensor(_as_floats(cloud["features"]), cloud["positions"], voxel_size=voxel_size)

    def change(cloud: Cloud) -> Cloud:
        cloud = checked_rows(without_sources(cloud), "positions")
        if point_range is None:
            kept = tf.reduce_all(tf.math.is_finite(cloud["positions"]), axis=1)
        else:
            cloud["positions"], kept = in_range(cloud["positions"], point_range, voxel_size)
        cloud = masked(cloud, kept)
        if max_points or max_voxels:
            cloud = masked(cloud, within_caps(as_points(cloud), max_points, max_voxels))
        points = as_points(cloud)
        voxels = points.voxelize(reduce)
        rows = points._voxel_map(voxels.manager, voxels.tensor_stride, linear=False).lists()[0]
        count = tf.shape(voxels.features)[0]

        def merged(values: tf.Tensor, key: str) -> tf.Tensor:
            if key in ("positions", "features"):
                return values
            if values.dtype.is_floating or key == "weights":
                return _averaged(_as_floats(values), rows, count)
            return _agreed(values, key, rows, count, ignore_label)

        cloud = map_rows(merged, cloud)
        del cloud["positions"]
        return {**cloud, "coordinates": voxels.coordinates[:, 1:], "features": voxels.features}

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
