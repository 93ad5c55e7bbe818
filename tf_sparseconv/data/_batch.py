"""From a dataset of clouds to one of batches."""

from typing import Any

import tensorflow as tf

from .._arguments import INT32_MAX, as_integers, checked, integer
from ._elements import Cloud, as_batch, checked_rows, require_parts


def batch(
    voxels: tf.data.Dataset,
    size: int | None = None,
    *,
    max_voxels: int | None = None,
    row_lengths: bool = False,
) -> tf.data.Dataset:
    """`collate` for a dataset: joins successive clouds into what `collate` gives.

    No cloud is cut or dropped: the last batch may be short, and a cloud with more than
    `max_voxels` is a batch of its own.

    Args:
        voxels: As from `voxelize`.
        size: The most clouds in a batch.
        max_voxels: The most voxels in a batch. Give this, `size` or both.
        row_lengths: Adds `"row_lengths"`, which an empty last cloud needs in order to count.
    """
    require_parts(voxels, "voxels", "coordinates", " Use sc.data.voxelize first.")
    if size is None and max_voxels is None:
        raise ValueError("size: give this, max_voxels or both.")
    most_clouds = INT32_MAX if size is None else integer(size, "size")
    budget = INT32_MAX if max_voxels is None else integer(max_voxels, "max_voxels")
    singles = voxels.map(_single)
    nothing = tf.nest.map_structure(
        lambda spec: tf.zeros([0, *spec.shape[1:]], spec.dtype), singles.element_spec
    )

    def gather(pending: Cloud, single: Cloud) -> tuple[Cloud, Cloud]:
        """The clouds that are still pending, and those that are now a batch."""
        joined = tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=0), pending, single)
        is_end = tf.size(single["row_lengths"]) == 0
        too_many = tf.size(joined["row_lengths"]) > most_clouds
        too_large = tf.shape(joined["features"])[0] > budget
        return tf.cond(
            is_end | too_many | too_large, lambda: (single, pending), lambda: (joined, nothing)
        )

    batches = (
        singles.concatenate(tf.data.Dataset.from_tensors(nothing))
        .scan(nothing, gather)
        .filter(lambda joined: tf.size(joined["row_lengths"]) > 0)
        .map(lambda joined: _as_input(joined, row_lengths))
    )
    count = tf.get_static_value(voxels.cardinality())
    if max_voxels is None and count is not None and count >= 0:  # lets Keras show its progress
        batches = batches.apply(tf.data.experimental.assert_cardinality(-(-count // most_clouds)))
    return batches


def _single(cloud: Cloud) -> Cloud:
    """A batch of one cloud."""
    parts = checked_rows(cloud, "coordinates")
    cure = " Use sc.data.voxelize."
    parts["coordinates"] = as_integers(parts["coordinates"], "coordinates", [tf.int32], cure)
    parts["row_lengths"] = tf.shape(parts["coordinates"])[0]
    return tf.nest.map_structure(lambda part: part if part.shape.rank else part[tf.newaxis], parts)


def _as_input(joined: Cloud, keep_lengths: bool) -> Any:
    lengths = joined["row_lengths"]
    items = tf.repeat(tf.range(tf.size(lengths)), lengths)
    coordinates = tf.concat([items[:, tf.newaxis], joined["coordinates"]], axis=1)
    parts = {**joined, "coordinates": coordinates}
    if not keep_lengths:
        del parts["row_lengths"]
        parts["coordinates"] = checked(
            coordinates,
            lengths[-1] > 0,
            "voxels: the last cloud is empty, and would vanish from the batch. "
            "Pass row_lengths=True, here and to sc.Input.",
        )
    return as_batch(parts)
