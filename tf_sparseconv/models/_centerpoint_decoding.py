"""From CenterPoint's maps to boxes, as graph ops that an export can hold."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .. import ops
from .._arguments import row_count
from ._centerpoint_targets import Grid

Tensors = dict[str, tf.Tensor]


class HeadOutput(NamedTuple):
    logits: tf.Tensor  # a row for each cell
    labels: Sequence[int]  # of its columns
    codes_at: Callable[[tf.Tensor], Tensors]  # the branches' rows at some `(cloud, x, y)`


def proposals(heads: Sequence[HeadOutput], grid: Grid, top_k: int) -> Tensors:
    """Each head's `top_k` boxes for each cloud. They come cloud by cloud, and best first."""
    counts = [min(top_k, int(grid.sides.prod()) * len(head.labels)) for head in heads]
    each_head = [_best(head, i, grid, counts[i]) for i, head in enumerate(heads)]
    if len(heads) == 1:
        return each_head[0]

    def joined(*parts: tf.Tensor) -> tf.Tensor:
        shaped = [tf.reshape(x, [-1, n, *x.shape[1:]]) for x, n in zip(parts, counts, strict=True)]
        return tf.reshape(tf.concat(shaped, 1), [-1, *parts[0].shape[1:]])

    found, total = tf.nest.map_structure(joined, *each_head), sum(counts)
    order = tf.math.top_k(tf.reshape(found["scores"], [-1, total]), total).indices
    return _rows_of(found, found["items"] * total + tf.reshape(tf.cast(order, tf.int64), [-1]))


def _best(head: HeadOutput, number: int, grid: Grid, count: int) -> Tensors:
    classes, (across, along) = len(head.labels), grid.sides.tolist()
    logits, entries = tf.math.top_k(tf.reshape(head.logits, [-1, across * along * classes]), count)
    entries = tf.reshape(tf.cast(entries, tf.int64), [-1])
    items, places = tf.range(row_count(entries)) // count, entries // classes
    cells = tf.stack([items, places // along, places % along], 1)
    return {
        "boxes": _decoded(head.codes_at(cells), cells, grid),
        "scores": tf.sigmoid(tf.reshape(logits, [-1])),
        "labels": tf.gather(tf.constant(head.labels, tf.int64), entries % classes),
        "items": items,
        "heads": tf.zeros_like(items) + number,
    }


def _decoded(codes: Mapping[str, tf.Tensor], cells: tf.Tensor, grid: Grid) -> tf.Tensor:
    places = tf.cast(cells[:, 1:], tf.float64) + tf.cast(codes["center"], tf.float64)
    xy = tf.cast(places * grid.cell + grid.low, codes["center"].dtype)
    heading = tf.atan2(codes["rot"][:, 1:], codes["rot"][:, :1])
    velocity = [codes["vel"]] if "vel" in codes else []
    return tf.concat([xy, codes["center_z"], tf.exp(codes["dim"]), heading, *velocity], 1)


def detections(
    found: Tensors,
    clouds: tf.Tensor,
    center_range: Sequence[float],
    score_threshold: float,
    nms_threshold: float | None,
) -> Tensors:
    """The proposals that are kept."""
    boxes, (low, high) = found["boxes"], np.split(np.array(center_range), 2)
    kept = found["scores"] > score_threshold
    kept &= tf.reduce_all((boxes[:, :3] >= low) & (boxes[:, :3] <= high), axis=1)
    kept &= tf.reduce_all(tf.math.is_finite(boxes), axis=1)  # a size can overflow
    found = _rows_of(found, tf.where(kept)[:, 0])
    if nms_threshold is not None:
        groups = {"row_splits": row_splits(found["items"], clouds), "classes": found["heads"]}
        rows = ops.box_nms(found["boxes"], found["scores"], nms_threshold, **groups)
        found = _rows_of(found, tf.cast(rows, tf.int64))
    return {
        "boxes": found["boxes"],
        "scores": found["scores"],
        "labels": tf.cast(found["labels"], tf.int32),
        "row_splits": row_splits(found["items"], clouds),
    }


def _rows_of(arrays: Tensors, rows: tf.Tensor) -> Tensors:
    return {key: tf.gather(each, rows) for key, each in arrays.items()}


def row_splits(items: tf.Tensor, clouds: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(items), items + 1, clouds + 1))
