"""From a dataset of clouds to one of batches."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from .._arguments import INT32_MAX, as_integers, checked, integer, same_rows
from ._elements import (
    Cloud,
    as_batch,
    boxes_of,
    check_keys,
    checked_boxes,
    map_with_keys,
    require_parts,
)
from ._sources import without_sources


def batch(
    voxels: tf.data.Dataset,
    size: int | None = None,
    *,
    max_voxels: int | None = None,
    row_lengths: bool = False,
    per_cloud: Sequence[str] = (),
) -> tf.data.Dataset:
    """Joins successive clouds: voxels into what `collate` gives, points into `sc.PointInput`'s.

    No cloud is cut or dropped: the last batch may be short, and a cloud with more than
    `max_voxels` is a batch of its own. "boxes" and "box_labels" are joined too, and the int64
    "box_row_splits" say where each cloud's begin.

    Args:
        voxels: As from `voxelize`, or clouds of points, as from `read_clouds`.
        size: The most clouds in a batch.
        max_voxels: The most voxels or points in a batch. Give this, `size` or both.
        row_lengths: Adds `"row_lengths"`, which an empty last cloud needs in order to count.
        per_cloud: The keys of arrays that belong to a whole cloud, such as its pose. They are
            stacked, as scalars always are. A key may also be one in a dict, such as the labels'.
    """
    specs = getattr(voxels, "element_spec", None)
    of_points = isinstance(specs, Mapping) and "positions" in specs and "coordinates" not in specs
    place = "positions" if of_points else "coordinates"
    require_parts(voxels, "voxels", place, ' For points, give "positions" in place of those.')
    if size is None and max_voxels is None:
        raise ValueError("size: give this, max_voxels or both.")
    most_clouds = INT32_MAX if size is None else integer(size, "size")
    budget = INT32_MAX if max_voxels is None else integer(max_voxels, "max_voxels")
    fixed = (place, "features", *boxes_of(voxels.element_spec))
    check_keys(per_cloud, "per_cloud", voxels.element_spec, but=fixed)
    singles = voxels.map(lambda cloud: _single(cloud, place, per_cloud))
    batches = _joined(singles, most_clouds, budget).map(lambda x: _as_input(x, place, row_lengths))
    count = tf.get_static_value(voxels.cardinality())
    if max_voxels is None and count is not None and count >= 0:  # lets Keras show its progress
        batches = batches.apply(tf.data.experimental.assert_cardinality(-(-count // most_clouds)))
    return batches


def _single(cloud: Cloud, place: str, per_cloud: Sequence[str]) -> Cloud:
    """A batch of one cloud."""

    def with_rows(path: tuple[Any, ...], part: tf.Tensor) -> tf.Tensor:
        if not part.shape.rank or set(path) & set(per_cloud):
            return part[tf.newaxis]
        things = f"{place}, and per_cloud does not name it"
        return same_rows(part, path[0], cloud[place], things)

    boxes = checked_boxes(cloud)
    others = {key: part for key, part in without_sources(cloud).items() if key not in boxes}
    parts = map_with_keys(with_rows, others) | boxes
    if place == "coordinates":
        parts[place] = as_integers(parts[place], place, [tf.int32], " Use sc.data.voxelize.")
    parts["row_lengths"] = tf.shape(parts[place])[:1]
    if boxes:
        parts["box_row_splits"] = tf.shape(parts["boxes"], tf.int64)[:1]  # summed once joined
    return parts


def _joined(singles: tf.data.Dataset, most_clouds: int, budget: int) -> tf.data.Dataset:
    """The arrays wait in lists, so that each is copied once."""
    specs, each = singles.element_spec, tf.nest.map_structure
    nothing = each(lambda x: tf.zeros([0, *(side or 0 for side in x.shape[1:])], x.dtype), specs)

    def pushed(lists: Cloud, single: Cloud) -> Cloud:
        return each(
            lambda to, x: tf.raw_ops.TensorListPushBack(input_handle=to, tensor=x), lists, single
        )

    def started(single: Cloud) -> Cloud:
        def empty(x: tf.Tensor) -> tf.Tensor:
            return tf.raw_ops.EmptyTensorList(
                element_shape=-1, max_num_elements=-1, element_dtype=x.dtype
            )

        return pushed(each(empty, single), single)

    def concatenated(parts: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
        joined, _ = tf.raw_ops.TensorListConcat(input_handle=parts, element_dtype=spec.dtype)
        return tf.ensure_shape(joined, [None, *spec.shape[1:]])

    def gather(pending: Any, single: Cloud) -> Any:
        """The clouds that are still pending, and those that are now a batch."""
        lists, clouds, rows = pending
        added = tf.cast(tf.reduce_sum(single["row_lengths"]), tf.int64)
        is_end = tf.size(single["row_lengths"]) == 0
        starts = is_end | (clouds == 0) | (clouds == most_clouds) | (rows + added > budget)
        return tf.cond(
            starts,
            lambda: ((started(single), 1, added), each(concatenated, lists, specs)),
            lambda: ((pushed(lists, single), clouds + 1, rows + added), nothing),
        )

    return (
        singles.concatenate(tf.data.Dataset.from_tensors(nothing))
        .scan((started(nothing), 0, tf.zeros([], tf.int64)), gather)
        .filter(lambda joined: tf.size(joined["row_lengths"]) > 0)
        .map(
            lambda joined: each(
                lambda x, y: tf.ensure_shape(x, [None, *y.shape[1:]]), joined, specs
            )
        )
    )


def _as_input(joined: Cloud, place: str, keep_lengths: bool) -> Any:
    parts, lengths = dict(joined), joined["row_lengths"]
    items = tf.repeat(tf.range(tf.size(lengths)), lengths)
    if boxes_of(parts):
        parts["box_row_splits"] = tf.pad(tf.cumsum(parts["box_row_splits"]), [[1, 0]])
    if place == "coordinates":
        parts[place] = tf.concat([items[:, tf.newaxis], parts[place]], axis=1)
        cure = "Pass row_lengths=True, here and to sc.Input."
    else:
        parts["batch_index"] = items
        cure = "Filter out the empty clouds, or pass row_lengths=True."
    if not keep_lengths:
        del parts["row_lengths"]
        if place == "coordinates" or not boxes_of(parts):  # a detector counts by the boxes' splits
            message = f"voxels: the last cloud is empty, and would vanish from the batch. {cure}"
            parts[place] = checked(parts[place], lengths[-1] > 0, message)
    return as_batch(parts)
