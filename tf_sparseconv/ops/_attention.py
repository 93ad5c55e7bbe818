"""Space-filling curves and attention, on plain tensors."""

import tensorflow as tf

from .._arguments import TensorLike, as_floats, as_integers, checked, row_count, with_rank
from .._library import raw
from .._primitives.attention import attend, curve_depth, order_number
from ._lists import as_row_splits


def serialize(coordinates: TensorLike, order: str = "z", depth: int | None = None) -> tf.Tensor:
    """Each row's int64 place along a space-filling curve, behind its batch index.

    Args:
        coordinates: `[N, 1 + D]` integers, with the batch index first. Divide a sparse tensor's
            coordinates by its tensor stride first.
        order: `"z"`, `"hilbert"`, or either with `"-trans"`, which exchanges the first two axes.
        depth: The bits for each axis. By default it is the fewest that hold every coordinate. A
            negative coordinate `c` counts as `c + 2**depth`, and needs one more bit for its sign.
    """
    coordinates = with_rank(as_integers(coordinates, "coordinates"), 2, "coordinates", "[N, 1 + D]")
    return raw.tfsc_serialize(coordinates, order_number(order), depth=curve_depth(depth))


def segment_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    row_splits: TensorLike,
    scale: TensorLike | None = None,
) -> tf.Tensor:
    """`softmax(scale * q @ k.T) @ v` for each head, within each range of rows.

    The scores are never stored, so memory grows with the number of rows alone.

    Args:
        query: `[N, heads, width]`, as are `key`, `value` and the result.
        row_splits: Where each range begins, and where the last one ends. Ranges may be empty.
        scale: By default `width**-0.5`.
    """
    form = "[N, heads, width]"
    query = with_rank(as_floats(query, "query"), 3, "query", form)
    if not query.shape[1]:
        raise ValueError(f"query: expected {form} with a known number of heads, not {query.shape}.")
    parts = [query, _like(query, key, "key"), _like(query, value, "value")]
    sizes = tf.shape(query, tf.int64)
    channels = query.shape[1] * (sizes[2] if query.shape[2] is None else query.shape[2])
    qkv = tf.concat([tf.reshape(part, [sizes[0], channels]) for part in parts], 1)
    segments = raw.tfsc_segments(as_row_splits(row_splits, "row_splits"), row_count(query))
    output = tf.reshape(attend(qkv, segments, query.shape[1], scale), sizes)
    return tf.ensure_shape(output, query.shape)


def _like(query: tf.Tensor, given: TensorLike, name: str) -> tf.Tensor:
    tensor = as_floats(given, name, query.dtype)
    if tensor.dtype != query.dtype:
        raise TypeError(f"{name}: is {tensor.dtype.name}, but query is {query.dtype.name}.")
    if not tensor.shape.is_compatible_with(query.shape):
        raise ValueError(f"{name}: has shape {tensor.shape}, but query has {query.shape}.")
    if tensor.shape.is_fully_defined() and query.shape.is_fully_defined():
        return tensor
    same = tf.reduce_all(tf.equal(tf.shape(tensor), tf.shape(query)))
    return checked(tensor, same, f"{name}: must have the shape of query.")
