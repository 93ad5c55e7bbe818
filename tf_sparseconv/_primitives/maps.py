"""Maps: which input rows each output row reads."""

from typing import NamedTuple

import tensorflow as tf

from .._library import raw


class Map(NamedTuple):
    """A native map, read forwards or with inputs and outputs exchanged."""

    handle: tf.Tensor
    reverse: bool = False

    def reversed(self) -> "Map":
        return Map(self.handle, not self.reverse)

    def lists(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Index, kernel index (empty where there is no kernel) and row splits."""
        return raw.tfsc_map_lists(self.handle, reverse=self.reverse)

    def counts(self) -> tf.Tensor:
        """Each output row's number of inputs."""
        splits = self.lists()[2]
        return splits[1:] - splits[:-1]


def gather_map(rows: tf.Tensor, inputs: tf.Tensor) -> Map:
    """Output `o` reads row `rows[o]` of `inputs` rows, or none where that is -1."""
    return Map(raw.tfsc_gather_map(rows, tf.cast(inputs, tf.int64)))


def identity_map(rows: tf.Tensor) -> Map:
    """Each of `rows` rows reads itself."""
    return Map(raw.tfsc_identity_map(tf.cast(rows, tf.int64)))


def rows_of_entries(row_splits: tf.Tensor, entries: tf.Tensor) -> tf.Tensor:
    return tf.searchsorted(row_splits[1:], tf.range(entries), "right", out_type=tf.int64)


def or_filled(values: tf.Tensor, length: tf.Tensor, fill: float) -> tf.Tensor:
    """The vector `values` or, if that is empty, `length` copies of `fill`."""
    if values.dtype == tf.int32:  # which a GPU would fetch to the host
        return tf.cast(or_filled(tf.cast(values, tf.int64), length, fill), tf.int32)
    missing = tf.cast(length, tf.int64) - tf.size(values, tf.int64)
    return tf.concat([tf.reshape(values, [-1]), tf.fill([missing], tf.cast(fill, values.dtype))], 0)


def reciprocal_or_one(divisors: tf.Tensor) -> tf.Tensor:
    divisors = tf.where(tf.equal(divisors, 0), tf.ones_like(divisors), divisors)
    fixed = tf.stop_gradient(divisors)
    # In a graph, `1 / x` becomes Reciprocal, which TensorFlow 2.20 only approximates. The second
    # division is by 1. It makes the gradient divide by a tiny divisor twice, and not by its square.
    return -1 / -fixed / (divisors / fixed)
