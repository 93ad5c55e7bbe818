"""What the overview is told of a scan, as TensorFlow ops. Lengths are in its cubes.

It sees only the lowest point of each cube, and how many points that one stands for. Each cue
fails on some terrain, and the network learns where. Saved models fix what each means.
"""

import numpy as np
import tensorflow as tf

from ... import SparseTensor
from ...nn import pool
from ...offsets import cube
from . import shapes
from .boxes import Boxes, as_columns, asinh, centred
from .planes import Windows, above

# Pooling over these dilations in turn reaches 1, 2, 4, 8, 16, 32 and then 48 columns far.
_DILATIONS = (1, 1, 2, 4, 8, 16, 16)
_SIDES = [each for each in cube(3, rank=2) if each.any()]
_LEAST_SHARE = 0.02  # of the points in its columns that must lie near a point of the floor
_NONE = 1e12  # the floor of a column that has none


def lowest(positions: tf.Tensor, counts: tf.Tensor) -> tuple[Boxes, tf.Tensor, tf.Tensor]:
    """The cubes, the row of each one's lowest point, and the sum of each one's `counts`."""
    cubes, (x, y, z) = Boxes(positions, 1), tf.unstack(positions - tf.floor(positions), 3, axis=1)
    # Heights often tie, and the order of the points must not decide.
    return cubes, cubes.argmax(-1000 * z - 0.7 * x - 0.013 * y), cubes.count(counts)


@tf.function(
    input_signature=[tf.TensorSpec([None, 3], tf.float64), tf.TensorSpec([None], tf.float64)],
    autograph=False,
)
def cues(positions: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """A row of float32 for each of the points that `lowest` has chosen."""
    positions = centred(positions)
    x, y, z = tf.unstack(positions, 3, axis=1)
    cubes, columns = Boxes(positions, 1), Boxes(positions[:, :2], 1)
    near = cubes.spread(cubes.around(cubes.count(counts)))
    in_columns = columns.spread(columns.around(columns.count(counts)))
    is_common = near >= _LEAST_SHARE * in_columns
    floors = [
        -columns.max(-z - _NONE * tf.cast(~is_floor, tf.float64))
        for is_floor in (is_common, is_common & (near > 2.5))
    ]
    beside, is_there = _floors_beside(columns.voxels, floors[0])
    heights = [
        *(z - columns.spread(each) for each in _openings(columns.voxels, floors)),
        z - columns.spread(floors[0]),
        *(
            (z - columns.spread(a)) * columns.spread(b)
            for a, b in zip(beside, is_there, strict=True)
        ),
    ]
    heights = [each * tf.cast(tf.abs(each) < _NONE / 4, tf.float64) for each in heights]
    seeds = tf.gather(positions, columns.argmax(-z - 1e6 * tf.cast(~is_common, tf.float64)))
    weights = tf.cast(floors[0] < _NONE / 2, tf.float64) + 1e-12
    slopes = []
    for spacing in (2, 8):
        planes = Windows(seeds, spacing).planes(seeds, weights, 0 * seeds)
        heights.append(above(positions, columns.spread(planes)))
        slopes.append(columns.spread(tf.sqrt(tf.reduce_sum(tf.square(planes[:, :2]), axis=1))))
    others = [
        *(asinh(3 * tf.minimum(each, 8)) - 0.5 for each in slopes),
        *(2 * (each - tf.floor(each)) - 1 for each in (x, y, z)),
        tf.math.log(tf.minimum(counts, 8)) - 1,
        tf.math.log(counts / in_columns) / 2 + 1.5,
        tf.math.log(near / in_columns) / 2,
        tf.math.log(tf.minimum(in_columns, 200)) / 2 - 1.5,
    ]
    found = [tf.cast(each, tf.float32) for each in others]
    for each in heights:
        found.append(asinh(tf.clip_by_value(tf.cast(each, tf.float32), -64, 64) * 6) / 2.5)
    found += [values for _, values in sorted(shapes.shapes(positions).items())]
    return as_columns([*found, tf.ones_like(found[0])])


def _openings(columns: SparseTensor, floors: list[tf.Tensor]) -> list[tf.Tensor]:
    """Each floor with all cut off that a level square cannot reach from below, for each size.

    That removes a house, but leaves a slope and a step. It also cuts off a hilltop.
    """
    windows = [cube(3, rank=2, dilation=each) for each in _DILATIONS]
    lowered, depths = [], columns.with_features(-as_columns(floors))
    for window in windows:
        depths = pool(depths, window)
        lowered.append(
            -depths.features - 2 * _NONE * tf.cast(depths.features < -_NONE / 2, tf.float64)
        )
    raised = lowered[-1][:, :0]
    for window, level in zip(windows[::-1], lowered[::-1], strict=True):
        raised = pool(columns.with_features(tf.concat([level, raised], axis=1)), window).features
    return tf.unstack(tf.transpose(raised), len(floors) * len(windows))


def _floors_beside(
    columns: SparseTensor, floor: tf.Tensor
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """Those of the eight columns around, and whether each is there. Walls part no columns."""
    both = columns.with_features(as_columns([floor, tf.ones_like(floor)]))
    moved = [pool(both, side[np.newaxis], reduce="sum").features for side in _SIDES]
    return [each[:, 0] for each in moved], [each[:, 1] for each in moved]
