"""Heights above an estimate of the bare terrain, as TensorFlow ops. Lengths are in voxels.

Planes are fitted to the lowest points in ever smaller windows, and each fit gives little weight to
what lies far above the last. Every choice depends on heights over an earlier fit, never on z
itself. So adding a slope to a scan changes no height.

Saved models depend on these numbers. Other numbers need other names in `of_points`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from .boxes import Boxes, as_columns
from .planes import Windows, above


class _Round(NamedTuple):
    side: int  # of the columns, whose lowest points are fitted
    depth: float  # how nearly level with a lowest point the others must be that vouch for it
    # The windows' spacing, and for each fit in them the height at which a point weighs 1/e.
    fits: Sequence[tuple[int, Sequence[float]]]


_ROUNDS = (
    _Round(4, 1.0, ((64, (1e9, 8, 4)), (32, (4,)))),
    _Round(4, 0.7, ((32, (5,)), (16, (3, 2)), (8, (2, 1.5)))),
    _Round(2, 0.5, ((4, (1.2, 0.6)), (2, (0.4,)))),
)
_INERTIA = 0.02  # the weight with which each column holds on to the last fit


@tf.function(input_signature=[tf.TensorSpec([None, 3], tf.float64)], autograph=False)
def heights(positions: tf.Tensor) -> tf.Tensor:
    """float32: 1 for a stray far below the other points, and three heights from coarse to fine.

    Strays have no effect on the heights of other points.
    """
    xy, points = positions[:, :2], tf.unstack(positions, 3, axis=1)
    is_kept = ~_strays(positions)
    kept = tf.cast(is_kept, tf.float64)
    by_side = {side: Boxes(xy, side) for side in (4, 2)}
    columns, weights = by_side[4], kept + 1e-20
    sums = columns.sums([*(axis * weights for axis in points), weights])
    middles = sums[:, :3] / sums[:, 3:]
    planes = Windows(middles, 64).planes(middles, tf.minimum(sums[:, 3], 1))
    found = [columns.above(points, planes)]
    # A point with fewer than this level with it may be low noise, and is not taken for ground.
    enough = columns.spread(1.5 + 0.01 * columns.around(columns.count(is_kept)))
    for side, depth, fits in _ROUNDS:
        # The offset keeps flat ground, which is at a height of exactly 0, off the boxes' edges.
        slabs = Boxes(as_columns([*points[:2], found[-1] + 0.1234]), (4, 4, depth))
        is_level = slabs.spread(slabs.around(slabs.count(is_kept))) >= enough
        candidate = tf.cast(is_kept & is_level, tf.float64)
        lowest = by_side[side].argmax(1e5 * (candidate + kept) - found[-1])
        planes, columns = tf.gather(planes, tf.gather(columns.rows, lowest)), by_side[side]
        seeds, trusted, occupied = (tf.gather(x, lowest) for x in (positions, candidate, weights))
        planes = _refined(planes, seeds, trusted, occupied, fits)
        found.append(columns.above(points, planes))
    return as_columns([tf.cast(each, tf.float32) for each in (~is_kept, *found[1:])])


def _strays(positions: tf.Tensor) -> tf.Tensor:
    """Those that are low, and nearly alone."""
    z, columns, boxes = positions[:, 2], Boxes(positions[:, :2], 8), Boxes(positions, 8)
    every = tf.ones_like(z)
    around = columns.around(columns.count(every))
    is_low = z < columns.spread(columns.around(columns.sums([z])[:, 0]) / around - 8)
    near = boxes.spread(boxes.around(boxes.count(every)))
    return is_low & (near <= columns.spread(1 + 0.005 * around))


def _refined(
    planes: tf.Tensor,
    seeds: tf.Tensor,
    has_candidate: tf.Tensor,
    occupied: tf.Tensor,
    fits: Sequence[tuple[int, Sequence[float]]],
) -> tf.Tensor:
    """`seeds` are the columns' lowest points. Under a roof none is trusted: the last fit stays."""
    inertia = _INERTIA * occupied
    for spacing, tolerances in fits:
        windows = Windows(seeds, spacing)
        for tolerance in tolerances:
            height = above(seeds, planes)
            weights = has_candidate * tf.exp(-tf.square(tf.nn.relu(height) / tolerance)) + inertia
            z = seeds[:, 2] - height * inertia / weights
            planes = windows.planes(tf.concat([seeds[:, :2], z[:, None]], 1), weights, planes)
    return planes
