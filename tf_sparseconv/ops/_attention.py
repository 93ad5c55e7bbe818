"""Space-filling curves and attention, on plain tensors."""

import tensorflow as tf

from .._arguments import TensorLike, as_floats, as_integers, checked, row_count, with_rank
from .._library import raw
from .._primitives.attention import attend, attend_across, curve_depth, order_number
from ._lists import as_row_splits

_FORM = "[N, heads, width]"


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
    *,
    key_row_splits: TensorLike | None = None,
) -> tf.Tensor:
    """`softmax(scale * q @ k.T) @ v` for each head, within each range of rows.

    The scores are never stored, so memory grows with the number of rows alone.

    Args:
        query: `[N, heads, width]`, as are `key`, `value` and the result.
        row_splits: Where each range begins, and where the last one ends. Ranges may be empty.
        scale: By default `width**-0.5`.
        key_row_splits: Makes it cross-attention. `key` and `value` are then `[M, heads, width]`,
            and these splits give each range of queries its range of them. A query whose range of
            keys is empty gets 0.
    """
    query = _as_heads(query, "query")
    heads, sizes = query.shape[1], tf.shape(query, tf.int64)
    if not heads:
        raise ValueError(
            f"query: expected {_FORM} with a known number of heads, not {query.shape}."
        )
    splits = as_row_splits(row_splits, "row_splits")
    key = _like(query, key, "key", same_rows=key_row_splits is None)
    value = _like(key, value, "value", "key")
    channels = heads * (sizes[2] if query.shape[2] is None else query.shape[2])
    parts = [tf.reshape(part, [row_count(part), channels]) for part in (query, key, value)]
    if key_row_splits is None:
        segments = raw.tfsc_segments(splits, row_count(query))
        output = attend(tf.concat(parts, 1), segments, heads, scale)
    else:
        both = splits, as_row_splits(key_row_splits, "key_row_splits")
        output = attend_across(parts[0], tf.concat(parts[1:], 1), both, heads, scale)
    return tf.ensure_shape(tf.reshape(output, sizes), query.shape)


def _as_heads(given: TensorLike, name: str, hint: tf.DType = tf.float32) -> tf.Tensor:
    return with_rank(as_floats(given, name, hint), 3, name, _FORM)


def _like(
    model: tf.Tensor,
    given: TensorLike,
    name: str,
    model_name: str = "query",
    same_rows: bool = True,
) -> tf.Tensor:
    tensor, first = _as_heads(given, name, model.dtype), 0 if same_rows else 1
    if tensor.dtype != model.dtype:
        raise TypeError(f"{name}: is {tensor.dtype.name}, but {model_name} is {model.dtype.name}.")
    own, wanted = tensor.shape[first:], model.shape[first:]
    if not own.is_compatible_with(wanted):
        cure = " For other rows, pass key_row_splits." * (name == "key" and same_rows)
        raise ValueError(
            f"{name}: has shape {tensor.shape}, but {model_name} has {model.shape}.{cure}"
        )
    if own.is_fully_defined() and wanted.is_fully_defined():
        return tensor
    same = tf.reduce_all(tf.equal(tf.shape(tensor)[first:], tf.shape(model)[first:]))
    return checked(tensor, same, f"{name}: its shape must fit that of {model_name}.")
