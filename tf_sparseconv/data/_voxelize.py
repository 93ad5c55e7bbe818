"""From a dataset of points to one of voxels."""

from collections.abc import Sequence

import tensorflow as tf

from .._arguments import integer, one_of
from .._primitives.reduction import MERGE_MODES
from .._tensors import PointTensor
from ._caps import in_range, within_caps
from ._elements import Cloud, checked_rows, map_rows, masked, require_parts
from ._quantize import LABEL_MODES
from ._sources import without_sources


def voxelize(
    clouds: tf.data.Dataset,
    voxel_size: float | Sequence[float],
    *,
    reduce: str = "mean",
    ignore_label: int = -1,
    label_reduce: str = "agree",
    point_range: Sequence[float] | None = None,
    max_points: int | None = None,
    max_voxels: int | None = None,
) -> tf.data.Dataset:
    """`quantize` for a dataset: each cloud's "positions" give way to int32 "coordinates" `[M, D]`.

    `reduce` applies to the features. Of every further array, labels included, floats are averaged,
    and a voxel whose integers disagree gets `ignore_label`. "weights" are always averaged. A scalar
    is the cloud's own, and is kept. So are any boxes, in the unit and frame of the positions.

    Args:
        label_reduce: With `"majority"`, a voxel gets the integer that most of its points have.
            Points with `ignore_label` do not vote, and the least integer wins a tie.
        point_range: Such as `(x0, y0, z0, x1, y1, z1)`. Points outside it are dropped, and the
            coordinates count from its low corner. Its sides are rounded to whole voxels.
        max_points: Each voxel keeps only so many points, its first.
        max_voxels: Each cloud keeps only so many voxels, those whose points come first.
    """
    require_parts(clouds, "clouds", "positions")
    one_of(reduce, MERGE_MODES, "reduce")
    vote = _agreed if one_of(label_reduce, LABEL_MODES, "label_reduce") == "agree" else _majority
    max_points = None if max_points is None else integer(max_points, "max_points")
    max_voxels = None if max_voxels is None else integer(max_voxels, "max_voxels")

    def as_points(cloud: Cloud) -> PointTensor:
        return PointTensor(_as_floats(cloud["features"]), cloud["positions"], voxel_size=voxel_size)

    def change(cloud: Cloud) -> Cloud:
        cloud = checked_rows(without_sources(cloud))
        if point_range is None:
            cloud = _finite(cloud)
        else:
            cloud["positions"], kept = in_range(cloud["positions"], point_range, voxel_size)
            cloud = masked(cloud, kept)
        if max_points or max_voxels:
            cloud = masked(cloud, within_caps(as_points(cloud), max_points, max_voxels))
        points = as_points(cloud)
        voxels = points.voxelize(reduce)
        rows = points._voxel_map(voxels.manager, voxels.tensor_stride, linear=False).lists()[0]
        count = tf.shape(voxels.features)[0]

        def merged(key: str, values: tf.Tensor) -> tf.Tensor:
            if key in ("positions", "features"):
                return values
            if values.dtype.is_floating or key == "weights":
                return _averaged(_as_floats(values), rows, count)
            return vote(_as_labels(values, key), rows, count, ignore_label)

        cloud = map_rows(merged, cloud)
        del cloud["positions"]
        return {**cloud, "coordinates": voxels.coordinates[:, 1:], "features": voxels.features}

    return clouds.map(change, num_parallel_calls=tf.data.AUTOTUNE)


def _finite(cloud: Cloud) -> Cloud:
    """Copies only a cloud that loses a point."""
    fits = tf.math.is_finite(cloud["positions"])
    return tf.cond(
        tf.reduce_all(fits), lambda: cloud, lambda: masked(cloud, tf.reduce_all(fits, axis=1))
    )


def _as_floats(values: tf.Tensor) -> tf.Tensor:
    return values if values.dtype.is_floating else tf.cast(values, tf.float32)


def _averaged(values: tf.Tensor, rows: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    means = tf.math.unsorted_segment_mean(tf.cast(values, tf.float64), rows, count)
    return tf.cast(means, values.dtype)


def _as_labels(labels: tf.Tensor, name: str) -> tf.Tensor:
    if not (labels.dtype.is_integer or labels.dtype.is_bool):
        raise TypeError(f"{name}: expected numbers, but got {labels.dtype.name}.")
    # An unsigned type could not hold `ignore_label`.
    return labels if labels.dtype == tf.int32 else tf.cast(labels, tf.int64)


def _agreed(labels: tf.Tensor, rows: tf.Tensor, count: tf.Tensor, ignore_label: int) -> tf.Tensor:
    least = tf.math.unsorted_segment_min(labels, rows, count)
    most = tf.math.unsorted_segment_max(labels, rows, count)
    return tf.where(tf.equal(least, most), least, tf.constant(ignore_label, labels.dtype))


def _majority(labels: tf.Tensor, rows: tf.Tensor, count: tf.Tensor, ignore_label: int) -> tf.Tensor:
    if labels.shape.rank > 1:
        columns = [_majority(x, rows, count, ignore_label) for x in tf.unstack(labels, axis=1)]
        return tf.stack(columns, axis=1)
    agreed = _agreed(labels, rows, count, ignore_label)
    # Most voxels are of one label, so only the others' points need counting.
    voters = tf.where((tf.gather(agreed, rows) == ignore_label) & (labels != ignore_label))[:, 0]
    disputed, voxels = tf.unique(tf.gather(rows, voters), tf.int64)
    votes, count = tf.gather(labels, voters), tf.size(disputed)
    kinds, kind = tf.unique(votes, tf.int64)
    _, pair, sizes = tf.unique_with_counts(voxels * tf.size(kinds, tf.int64) + kind)
    support = tf.gather(sizes, pair)
    most = tf.math.unsorted_segment_max(support, voxels, count)
    winners = tf.where(support == tf.gather(most, voxels), voxels, -1)  # a segment of -1 is dropped
    settled = tf.math.unsorted_segment_min(votes, winners, count)
    return tf.tensor_scatter_nd_update(agreed, disputed[:, tf.newaxis], settled)
