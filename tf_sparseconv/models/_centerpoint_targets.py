"""From boxes to CenterPoint's maps: its targets and its loss, as graph ops.

A map is `[clouds, x, y, channels]`. A box's code is what the branches give at its cell.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._arguments import row_count
from .._primitives.reduction import column_sums, gather
from .._primitives.replicas import from_each_replica, replica_count
from ._detector_batches import Boxes

BRANCHES = {"center": 2, "center_z": 1, "dim": 3, "rot": 2, "vel": 2}  # in the code's order
_LEAST_SCORE = 1e-4


class Grid(NamedTuple):
    """Where a map lies: its low corner, a cell's size and the number of cells, along x and y."""

    low: np.ndarray
    cell: np.ndarray
    sides: np.ndarray

    def rows(self, items: tf.Tensor, cells: tf.Tensor) -> tf.Tensor:
        return (items * self.sides[0] + cells[:, 0]) * self.sides[1] + cells[:, 1]


class Targets(NamedTuple):
    heatmap: tf.Tensor
    rows: tf.Tensor  # each box's cell, among those of all clouds
    codes: tf.Tensor


def near(boxes: tf.Tensor, grid: Grid) -> tf.Tensor:
    """Which boxes may come within a cell of the map. Any other would mark its empty edge."""
    reach = tf.norm(boxes[:, 3:5], axis=1, keepdims=True) / 2 + grid.cell
    half = grid.sides * grid.cell / 2
    return tf.reduce_all(tf.abs(boxes[:, :2] - (grid.low + half)) <= half + reach, axis=1)


def targets(
    boxes: Boxes, clouds: tf.Tensor, classes: int, grid: Grid, overlap: float, min_radius: int
) -> Targets:
    """For one head, whose own classes the labels count."""
    values, labels, items = boxes.where(tf.reduce_all(boxes.values[:, 3:6] > 0, axis=1))
    places = tf.clip_by_value((values[:, :2] - grid.low) / grid.cell, 0, grid.sides - 0.5)
    cells, heading = tf.cast(places, tf.int64), values[:, 6:7]
    offsets, sizes = places - tf.floor(places), tf.math.log(values[:, 3:6])
    codes = [offsets, values[:, 2:3], sizes, tf.cos(heading), tf.sin(heading), values[:, 7:]]

    length, width = tf.unstack(values[:, 3:5] / grid.cell, axis=1)
    linear = overlap * (length + width)
    radii = tf.floor(tf.sqrt(linear**2 + 4 * overlap * (1 - overlap) * length * width) - linear)
    radii = tf.maximum(radii, min_radius)
    owners, covered = _windows(cells, radii, grid)
    squares = tf.reduce_sum(tf.cast(covered - tf.gather(cells, owners), tf.float64) ** 2, axis=1)
    heat = tf.exp(-18 * squares / (2 * tf.gather(radii, owners) + 1) ** 2)
    entries = grid.rows(tf.gather(items, owners), covered) * classes + tf.gather(labels, owners)
    size = clouds * int(grid.sides.prod()) * classes
    heatmap = tf.maximum(tf.math.unsorted_segment_max(heat, entries, size), 0)
    heatmap = tf.reshape(heatmap, [-1, *grid.sides, classes])
    return Targets(heatmap, grid.rows(items, cells), tf.concat(codes, 1))


def _windows(cells: tf.Tensor, radii: tf.Tensor, grid: Grid) -> tuple[tf.Tensor, tf.Tensor]:
    """The map's cells within each box's radius, one after another, and the box of each."""
    reach = tf.cast(tf.minimum(radii, grid.sides.max()), tf.int64)[:, tf.newaxis]
    low = tf.maximum(cells - reach, 0)
    extent = tf.minimum(cells + reach + 1, grid.sides) - low
    counts = extent[:, 0] * extent[:, 1]
    steps = tf.range(tf.reduce_sum(counts))
    owners = tf.searchsorted(tf.cumsum(counts), steps, "right", out_type=tf.int64)
    steps -= tf.gather(tf.cumsum(counts, exclusive=True), owners)
    columns = tf.gather(extent[:, 1], owners)
    return owners, tf.gather(low, owners) + tf.stack([steps // columns, steps % columns], 1)


def losses(
    maps: Mapping[str, tf.Tensor], wanted: Targets, code_weights: Sequence[float]
) -> tuple[tf.Tensor, tf.Tensor]:
    """One head's loss on its heatmap and on its boxes. The replicas' losses add up."""
    dtype = maps["hm"].dtype
    scores = tf.clip_by_value(tf.sigmoid(as_rows(maps["hm"])), _LEAST_SCORE, 1 - _LEAST_SCORE)
    is_centre, heat = tf.equal(as_rows(wanted.heatmap), 1), tf.cast(as_rows(wanted.heatmap), dtype)
    missed = tf.square(1 - scores) * tf.math.log(scores)
    false = tf.square(tf.square(1 - heat) * scores) * tf.math.log1p(-scores)
    focal = -tf.reduce_sum(column_sums(tf.where(is_centre, missed, false)))

    codes = tf.concat([gather(as_rows(maps[x]), wanted.rows) for x in BRANCHES if x in maps], 1)
    is_known = ~tf.math.is_nan(wanted.codes)  # nuScenes has no velocity for some boxes
    true = tf.where(is_known, tf.cast(wanted.codes, dtype), tf.stop_gradient(codes))
    errors = tf.reduce_sum(column_sums(tf.abs(codes - true)) * tf.constant(code_weights, dtype))

    counts = tf.stack([tf.math.count_nonzero(is_centre), row_count(wanted.rows)])
    if replica_count() > 1:
        counts = tf.reduce_sum(from_each_replica(counts), 0)
    centres, boxes = tf.unstack(tf.maximum(tf.cast(counts, dtype), 1))
    return focal / centres, errors / boxes


def as_rows(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1, values.shape[-1]])
