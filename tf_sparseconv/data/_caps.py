"""Which points a detector's voxels keep. `voxelize` and the detectors both decide it here."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from .._arguments import INT32_MAX, row_count, voxel_sizes
from .._primitives.maps import Map, gather_map
from .._tensors import PointTensor


def grid_shape(point_range: Sequence[float], voxel_size: float | Sequence[float]) -> np.ndarray:
    """The number of voxels along each axis."""
    ends = np.asarray(point_range)
    if ends.dtype.kind in "fiu" and ends.ndim == 1 and ends.size and ends.size % 2 == 0:
        low, high = np.split(ends.astype(np.float64), 2)
        shape = np.round((high - low) / voxel_sizes(voxel_size, len(low)))
        if np.all((shape >= 1) & (shape <= INT32_MAX)):
            return shape.astype(np.int64)
    raise ValueError(
        "point_range: expected the least value of each axis and then the greatest, at least a "
        f"voxel apart, such as (0, -40, -3, 70, 40, 1), but got {point_range!r}."
    )


def in_range(
    positions: tf.Tensor, point_range: Sequence[float], voxel_size: float | Sequence[float]
) -> tuple[tf.Tensor, tf.Tensor]:
    """The float64 positions as seen from the range's low corner, and which lie in its grid."""
    shape = grid_shape(point_range, voxel_size)
    if positions.shape[1] != len(shape):
        raise ValueError(
            f"point_range: has {len(shape)} axes, but the positions have {positions.shape[1]}."
        )
    moved = tf.cast(positions, tf.float64) - np.asarray(point_range[: len(shape)], np.float64)
    cells = moved / np.asarray(voxel_sizes(voxel_size, len(shape)))
    return moved, tf.reduce_all((cells >= 0) & (cells < shape.astype(np.float64)), axis=1)


def within_caps(points: PointTensor, max_points: int | None, max_voxels: int | None) -> tf.Tensor:
    """Which points are among their voxel's first, in a voxel that is among its cloud's first."""
    to_voxels = points._voxel_map(points._manager, points._manager._stride(1), linear=False)
    kept = tf.ones([row_count(points.positions)], tf.bool)
    if max_points is not None:
        kept &= _among_first(to_voxels, max_points)
    if max_voxels is not None:
        members, _, splits = to_voxels.reversed().lists()
        items = tf.gather(tf.cast(points.batch_index, tf.int64), tf.gather(members, splits[:-1]))
        is_early = _among_first(gather_map(items, points.batch_size), max_voxels)
        kept &= tf.gather(is_early, to_voxels.lists()[0])
    return kept


def _among_first(to_groups: Map, count: int) -> tf.Tensor:
    """Each row reads its group's row, and each group lists its members in their order."""
    groups = tf.cast(to_groups.lists()[0], tf.int64)
    members, _, splits = to_groups.reversed().lists()
    ends = tf.gather(tf.minimum(splits[:-1] + count, splits[1:]), groups)
    return tf.range(row_count(groups)) <= tf.gather(tf.cast(members, tf.int64), ends - 1)
