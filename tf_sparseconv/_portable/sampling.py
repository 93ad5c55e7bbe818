"""Farthest-point sampling. It has no tree, so each step reads the whole cloud."""

from typing import Any

import numpy as np
import tensorflow as tf

from .arrays import Array, Arrays, operation
from .geometry_rules import cloud_splits, rule
from .rewriting import Computed, Rewriter


@operation("FarthestPoints")
def farthest_points(xp: Arrays, positions: Array, count: Array, splits: Array) -> Array:
    is_finite = xp.apply("abs", positions) < np.inf
    positions = xp.checked(positions, is_finite, "positions: a value is not finite.")
    positions = xp.checked(positions, count >= 0, "count: must be at least 0.")
    splits = xp.checked_splits(splits, xp.size(positions), "row_splits")

    def of_cloud(cloud: Array) -> tuple[list[Array], Array]:
        start, stop = (xp.take(splits, cloud + i) for i in range(2))
        axes, rows = xp.transpose(positions[start:stop], [1, 0]), xp.range(stop - start)

        def choose(_: Array, distances: Array) -> tuple[list[Array], Array]:
            newest = xp.nonzero(distances == xp.reduce("max", distances, 0))[:1]
            offsets = axes - xp.transpose(xp.take(positions, newest + start), [1, 0])
            squares = offsets * offsets
            nearer = xp.apply("minimum", distances, xp.reduce("sum", squares, 0))
            return [xp.where(rows == newest, -1, nearer)], newest + start

        unknown = xp.zeros([stop - start], positions.dtype) + np.inf
        steps = xp.apply("minimum", stop - start, count)
        return [], xp.loop(steps, choose, [unknown], xp.zeros([0]))[1]

    return xp.loop(xp.size(splits) - 1, of_cloud, [], xp.zeros([0]))[1]


@rule("TfscFarthestPoints")
def _rule(r: Rewriter, op: tf.Operation) -> Any:
    positions, count = map(r.array, op.inputs[:2])
    splits = cloud_splits(r, op.inputs[2], positions)
    return [Computed(farthest_points(r.xp, positions, count, splits))]
