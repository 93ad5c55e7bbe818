"""Copying labelled objects from cloud to cloud."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from .._arguments import integer
from ..ops import box_iou, box_nms, points_in_boxes
from ._augment import map_randomly
from ._elements import (
    Cloud,
    boxes_of,
    checked_rows,
    joined,
    map_rows,
    masked,
    require_boxes,
    require_parts,
)


def paste_objects(
    clouds: tf.data.Dataset,
    source: tf.data.Dataset,
    counts: Mapping[int, int] | Sequence[int],
    seed: int | None = None,
    *,
    min_points: int = 5,
) -> tf.data.Dataset:
    """Copies random labelled objects into each cloud, at the places where they were scanned.

    An object is left out if its box overlaps another, as seen from above. The cloud loses its own
    points within the new boxes. Put this stage before `augment`.

    Args:
        clouds: With "boxes" and "box_labels", as from `read_kitti`.
        source: Clouds with the same arrays, usually the same clouds. They are read once, at this
            call, and the points of their objects are kept in memory.
        counts: How many objects to draw for each cloud, as a dict or a list by label.
        seed: Makes the draws repeatable. Each pass over the dataset has new ones.
        min_points: Objects with fewer points are never drawn.
    """
    for name, dataset in (("clouds", clouds), ("source", source)):
        if require_parts(dataset, name, "positions") != 3:
            raise ValueError(f"{name}: expected positions with three axes.")
        require_boxes(dataset, name)
    if (theirs := _layout(source.element_spec)) != (ours := _layout(clouds.element_spec)):
        raise ValueError(f"source: expected the arrays of the clouds, {ours}, but got {theirs}.")
    if source.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("source: has no end. Give it as it is before `repeat`.")
    if not isinstance(counts, Mapping | list | tuple):
        raise TypeError(f"counts: expected a dict or a list by label, but got {counts!r}.")
    pairs = counts.items() if isinstance(counts, Mapping) else enumerate(counts)
    wanted = {integer(label, "counts", 0): integer(count, "counts", 0) for label, count in pairs}
    if not any(wanted.values()):
        return clouds
    store, splits = _objects_of(
        source, [label for label in wanted if wanted[label]], integer(min_points, "min_points")
    )
    choices = [(tf.where(store["box_labels"] == label)[:, 0], wanted[label]) for label in wanted]
    if not any(len(rows) for rows, _ in choices):
        raise ValueError(
            f"source: has no object with {min_points} points and a label in {counts!r}."
        )

    def change(cloud: Cloud, key: tf.Tensor) -> Cloud:
        cloud, drawn = checked_rows(cloud), []
        *keys, order_key = tf.unstack(tf.random.experimental.stateless_split(key, len(choices) + 1))
        for (rows, count), own_key in zip(choices, keys, strict=True):
            draws = tf.random.stateless_uniform(rows.shape, own_key)
            drawn.append(tf.gather(rows, tf.math.top_k(draws, min(count, len(rows))).indices))
        objects = tf.concat(drawn, axis=0)
        overlaps = box_iou(tf.gather(store["boxes"], objects), cloud["boxes"])
        objects = objects[tf.reduce_all(overlaps <= 0, axis=1)]
        precedence = tf.random.stateless_uniform(tf.shape(objects), order_key)
        objects = tf.gather(objects, box_nms(tf.gather(store["boxes"], objects), precedence, 0.0))
        rows = tf.ragged.range(tf.gather(splits, objects), tf.gather(splits, objects + 1)).values
        added = map_rows(lambda _, own, stored: tf.gather(stored, rows), cloud, store)
        added |= {key: tf.gather(store[key], objects) for key in boxes_of(store)}
        return joined(
            [masked(cloud, points_in_boxes(cloud["positions"], added["boxes"]) < 0), added]
        )

    return map_randomly(clouds, change, seed, use=3)


def _layout(specs: Cloud) -> Cloud:
    return tf.nest.map_structure(lambda x: f"{x.dtype.name}{x.shape[1:].as_list()}", specs)


def _objects_of(
    source: tf.data.Dataset, labels: Sequence[int], min_points: int
) -> tuple[Cloud, tf.Tensor]:
    """One cloud of all the objects, and where each one's points begin."""

    def objects(cloud: Cloud) -> tuple[Cloud, tf.Tensor]:
        cloud = checked_rows(cloud)
        owners = points_in_boxes(cloud["positions"], cloud["boxes"])
        sizes = tf.math.unsorted_segment_sum(
            tf.ones_like(owners), owners, tf.shape(cloud["boxes"])[0]
        )
        is_wanted = tf.cast(cloud["box_labels"], tf.int64)[:, tf.newaxis] == np.array(labels)
        kept = tf.reduce_any(is_wanted, axis=1) & (sizes >= min_points)
        rows = tf.where(tf.gather(tf.concat([[False], kept], axis=0), owners + 1))[:, 0]
        rows = tf.gather(rows, tf.argsort(tf.gather(owners, rows), stable=True))
        boxes = {key: part[kept] for key, part in boxes_of(cloud).items()}
        return map_rows(lambda _, part: tf.gather(part, rows), cloud) | boxes, sizes[kept]

    found = source.map(objects, num_parallel_calls=tf.data.AUTOTUNE)
    if not (parts := list(found)):
        raise ValueError("source: has no clouds.")
    clouds, sizes = zip(*parts, strict=True)
    specs = found.element_spec[0]
    store = map_rows(lambda _, spec, *each: tf.concat(each, 0), specs, *clouds)
    store |= {key: tf.concat([each[key] for each in clouds], 0) for key in boxes_of(specs)}
    return store, tf.pad(tf.cumsum(tf.cast(tf.concat(sizes, 0), tf.int64)), [[1, 0]])
