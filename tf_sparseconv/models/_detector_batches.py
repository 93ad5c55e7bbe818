"""Reads and checks the arrays of a detector's batch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .._arguments import as_features, as_integers, as_xyz, checked, row_count, same_rows, with_rank
from .._primitives.maps import rows_of_entries
from ..layers._inputs import _part

Batch = Mapping[str, Any]


class Boxes(NamedTuple):
    values: tf.Tensor  # float64
    labels: tf.Tensor  # int64, as are the items
    items: tf.Tensor

    def where(self, kept: tf.Tensor) -> "Boxes":
        rows = tf.where(kept)[:, 0]
        return Boxes(*(tf.gather(each, rows) for each in self))


def points_of(batch: Batch, channels: int, dtype: str) -> dict[str, tf.Tensor]:
    """What the network reads, always in the same form. Of the lengths it reads only the number."""
    positions = tf.cast(as_xyz(_part(batch, "positions"), "positions"), tf.float64)
    features = same_rows(as_features(_part(batch, "features")), "features", positions, "positions")
    if features.shape[1] != channels:
        raise ValueError(
            f"features: expected shape [N, {channels}], but got {features.shape}. The model adds "
            "x, y and z itself."
        )
    return {
        "positions": positions,
        "features": tf.cast(features, dtype),
        "batch_index": items_of(batch),
        "row_lengths": tf.zeros([cloud_count(batch)]),
    }


def true_boxes(batch: Batch, columns: int, classes: int) -> Boxes:
    boxes = as_features(_part(batch, "boxes"), "boxes")
    if (boxes.shape[1] or 0) < columns:
        last = "heading" if columns == 7 else "velocity"
        raise ValueError(
            f"boxes: expected {columns} columns, up to the {last}, but got shape {boxes.shape}."
        )
    boxes = tf.cast(boxes[:, :columns], tf.float64)
    is_valid = tf.math.is_finite(boxes) | (tf.math.is_nan(boxes) & (np.arange(columns) >= 7))
    faulty = tf.where(~tf.reduce_all(is_valid, axis=1))[:, 0]
    boxes = checked(boxes, tf.size(faulty) == 0, "boxes: these rows are not finite:", faulty)

    labels = same_rows(_vector(batch, "box_labels"), "box_labels", boxes, "boxes")
    is_known = tf.reduce_all((labels >= -1) & (labels < classes))
    message = f"box_labels: must count the {classes} classes from 0, or be -1. Got"
    labels = checked(labels, is_known, message, labels)

    count = row_count(boxes)
    if "box_row_splits" not in batch:
        message = "box_row_splits: are needed, because the batch has several clouds."
        items = checked(tf.zeros([count], tf.int64), cloud_count(batch) <= 1, message)
        return Boxes(boxes, labels, items)
    splits = _vector(batch, "box_row_splits")
    padded = tf.concat([[0], splits, [count]], 0)  # a replica without a batch has no splits
    steps = padded[1:] - padded[:-1]
    rises = tf.reduce_all(steps >= 0) & (steps[0] == 0) & (steps[-1] == 0)
    message = "box_row_splits: must rise from 0 to the number of boxes, but are"
    items = rows_of_entries(checked(splits, rises, message, splits), count)
    return Boxes(boxes, labels, items)


def _vector(batch: Batch, key: str) -> tf.Tensor:
    return tf.cast(with_rank(as_integers(_part(batch, key), key), 1, key, "[N]"), tf.int64)


def items_of(batch: Batch) -> tf.Tensor:
    positions = as_xyz(_part(batch, "positions"), "positions")
    if "batch_index" not in batch:
        return tf.zeros([row_count(positions)], tf.int64)
    return same_rows(_vector(batch, "batch_index"), "batch_index", positions, "positions")


def cloud_count(batch: Batch) -> tf.Tensor:
    """The last clouds may have no points, and then only the splits or the lengths tell of them."""
    if "batch_index" in batch:
        least = tf.reduce_max(tf.pad(items_of(batch) + 1, [[0, 1]]))
    else:
        least = tf.constant(1, tf.int64)
    for key, extra in (("box_row_splits", 1), ("row_lengths", 0)):
        if key in batch:
            count = tf.maximum(row_count(tf.convert_to_tensor(batch[key])) - extra, 0)
            return checked(
                count, count >= least, f"{key}: are too few for this many clouds:", least
            )
    return least
