"""Inverting neighbour lists, and summing over their rows."""

from typing import Any, NamedTuple

import tensorflow as tf

from .._arguments import FLOAT_TYPES, TensorLike, as_integers, as_tensor, wide_type
from .._library import raw


class NeighborsList(NamedTuple):
    """What `invert_neighbors_list` gives: its three list arguments, inverted."""

    neighbors_index: tf.Tensor
    neighbors_row_splits: tf.Tensor
    neighbors_attributes: tf.Tensor


def as_index(value: TensorLike, name: str) -> tf.Tensor:
    """Python lists become int32, as TensorFlow makes them, unless their values need more."""
    return as_integers(as_tensor(value, name), name)


def as_row_splits(value: TensorLike, name: str) -> tf.Tensor:
    return as_integers(value, name, [tf.int64])


def optional_row_splits(value: TensorLike | None, name: str) -> tf.Tensor:
    return as_row_splits([] if value is None else value, name)


def as_output_type(given: Any, features: tf.Tensor) -> tf.DType:
    dtype = features.dtype if given is None else tf.as_dtype(given)
    if dtype not in FLOAT_TYPES:
        raise TypeError(f"output_type: expected a float type, but got {dtype.name}.")
    return dtype


def invert_neighbors_list(
    num_points: TensorLike,
    inp_neighbors_index: TensorLike,
    inp_neighbors_row_splits: TensorLike,
    inp_neighbors_attributes: TensorLike | None,
    name: str | None = None,
) -> NeighborsList:
    """For each of `num_points` input rows, gives the output rows that read it, in ascending order.

    `inp_neighbors_attributes` holds integers or floats, with a row for each entry. They are
    returned in the new order of the entries. They may also be empty or `None`.
    """
    attributes = [] if inp_neighbors_attributes is None else inp_neighbors_attributes
    index, splits, attributes, _ = raw.tfsc_invert_neighbors_list(
        as_integers(num_points, "num_points", [tf.int64]),
        as_index(inp_neighbors_index, "inp_neighbors_index"),
        as_row_splits(inp_neighbors_row_splits, "inp_neighbors_row_splits"),
        as_tensor(attributes, "inp_neighbors_attributes"),
        name=name,
    )
    return NeighborsList(index, splits, attributes)


def reduce_subarrays_sum(
    values: TensorLike, row_splits: TensorLike, name: str | None = None
) -> tf.Tensor:
    """The sum of each `values[row_splits[i]:row_splits[i + 1]]`. An empty range gives 0.

    The values can be floats, int32 or int64.
    """
    values = as_tensor(values, "values")
    if values.dtype not in (*FLOAT_TYPES, tf.int32, tf.int64):
        raise TypeError(f"values: expected floats, int32 or int64, but got {values.dtype.name}.")
    wide = tf.cast(values, wide_type(values.dtype)) if values.dtype.is_floating else values
    sums = raw.tfsc_reduce_subarrays_sum(wide, as_row_splits(row_splits, "row_splits"), name=name)
    return tf.cast(sums, values.dtype)
