"""Weighting rows by importances, and the divisors that Open3D's `normalize` means."""

import tensorflow as tf

from .._arguments import TensorLike, as_wide, checked, row_count
from .._library import raw
from .maps import or_filled, reciprocal_or_one
from .reduction import is_absent


def scaled_rows(rows: tf.Tensor, importance: TensorLike | None, name: str) -> tf.Tensor:
    """An importance that is None or empty counts as all ones."""
    scale = as_wide(importance, name, rows)
    if importance is None or (is_absent(scale) and rows.shape[0]):
        return rows
    fits = tf.equal(tf.size(scale), 0) | tf.equal(tf.size(scale), tf.shape(rows)[0])
    scale = checked(scale, fits, f"{name}: must be empty, or have a value for each position.")
    return rows * tf.cast(or_filled(scale, row_count(rows), 1), rows.dtype)[:, tf.newaxis]


def _lengths(row_splits: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(row_splits[1:] - row_splits[:-1], dtype)


def output_reciprocals(importance: tf.Tensor, index: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
    if importance.shape.num_elements() == 0 and index.shape[0] != 0:
        return reciprocal_or_one(_lengths(row_splits, importance.dtype))
    weights = or_filled(importance, row_count(index), 1)
    return reciprocal_or_one(raw.tfsc_reduce_subarrays_sum(weights, row_splits))


def input_reciprocals(importance: tf.Tensor, sums: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
    """`sums` and `row_splits` are those of the inverted lists."""
    sums = tf.reshape(sums, [-1])
    lengths = _lengths(tf.reshape(row_splits, [-1]), sums.dtype)
    # Only one of the two is read, and which may be known only at run time.
    weighted = tf.cast(tf.size(importance) > 0, tf.int32)
    parts = sums[: tf.size(sums) * weighted], lengths[: tf.size(lengths) * (1 - weighted)]
    return reciprocal_or_one(tf.concat(parts, 0))
