"""Attention within segments of rows, and the orders that make the segments."""

from typing import Any

import tensorflow as tf

from .._arguments import TensorLike, as_floats, as_integers, integer, one_of, wide_type, with_rank
from .._library import raw

ORDERS = ("z", "z-trans", "hilbert", "hilbert-trans")  # in the order of their native numbers
_EACH_CLOUDS_DEPTH = -2

Depth = int | str | None


def order_number(order: str | tf.Tensor) -> tf.Tensor:
    """From a name, or from a scalar that is a place in `ORDERS`."""
    if tf.is_tensor(order):
        return as_integers(order, "order", [tf.int64])
    return tf.constant(ORDERS.index(one_of(order, ORDERS, "order")), tf.int64)


def curve_depth(depth: int | None) -> int:
    return -1 if depth is None else integer(depth, "depth", 0, 32)


def checked_depth(depth: Depth) -> Depth:
    if isinstance(depth, str):
        return one_of(depth, ("cloud",), "depth")
    return None if depth is None else curve_depth(depth)


def patch_depth(depth: Depth) -> int:
    """As the op takes it."""
    depth = checked_depth(depth)
    return _EACH_CLOUDS_DEPTH if isinstance(depth, str) else curve_depth(depth)


def _times(query: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    """A scale that is a tensor may be learnt, so it goes where gradients reach it."""
    factor, wide = with_rank(as_floats(scale, "scale"), 0, "scale", "[]"), wide_type(query.dtype)
    return tf.cast(tf.cast(query, wide) * tf.cast(factor, wide), query.dtype)


def _fixed(scale: TensorLike | None) -> tf.Tensor:
    return tf.constant([] if scale is None else [float(scale)], tf.float64)


def attend(qkv: tf.Tensor, segments: tf.Tensor, heads: int, scale: TensorLike | None) -> tf.Tensor:
    """`[N, C]` from `[N, 3 * C]`."""
    if tf.is_tensor(scale):
        query, key, value = tf.split(qkv, 3, axis=1)
        qkv, scale = tf.concat([_times(query, scale), key, value], 1), 1.0
    return raw.tfsc_attention(qkv, segments, _fixed(scale), W=wide_type(qkv.dtype), heads=heads)[0]


def attend_across(
    query: tf.Tensor,
    key_value: tf.Tensor,
    splits: tuple[tf.Tensor, tf.Tensor],
    heads: int,
    scale: TensorLike | None,
) -> tf.Tensor:
    """`[N, C]` from `[N, C]` and `[M, 2 * C]`, with the row splits of each."""
    if tf.is_tensor(scale):
        query, scale = _times(query, scale), 1.0
    attrs = {"W": wide_type(query.dtype), "heads": heads}
    return raw.tfsc_cross_attention(query, key_value, *splits, _fixed(scale), **attrs)[0]


@tf.RegisterGradient("TfscAttention")
def _attention_gradient(op: Any, upstream: tf.Tensor, _: tf.Tensor) -> list[tf.Tensor | None]:
    heads = op.get_attr("heads")
    return [raw.tfsc_attention_grad(*op.inputs, *op.outputs, upstream, heads=heads), None, None]


@tf.RegisterGradient("TfscCrossAttention")
def _cross_gradient(op: Any, upstream: tf.Tensor, _: tf.Tensor) -> list[tf.Tensor | None]:
    both = raw.tfsc_cross_attention_grad(
        *op.inputs, *op.outputs, upstream, heads=op.get_attr("heads")
    )
    return [*both, None, None, None]


@tf.RegisterGradient("TfscCrossAttentionGrad")
@tf.RegisterGradient("TfscAttentionGrad")
def _refuse_second_order(*_: Any) -> None:
    raise LookupError("Attention has no second-order gradients.")
