"""Reductions over a map: pooling, gathering, interpolation and unions."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .._arguments import as_wide, row_count, wide_type
from .._keras.private import needs_gradient
from .._library import raw
from .maps import Map, gather_map

MERGE_MODES = ("mean", "sum", "max", "first")

_ADJOINT = {"sum": "sum", "mean": "share", "share": "mean"}


def reduce(
    features: tf.Tensor, over: Map, mode: str = "sum", weights: tf.Tensor | None = None
) -> tf.Tensor:
    """Each output's sum, mean, max or first of its inputs, or 0. A sum may weight its edges."""
    if mode == "first":
        index, _, splits = over.lists()
        starts = tf.where(splits[1:] > splits[:-1], splits[:-1], splits[-1])
        rows = tf.concat([tf.cast(index, tf.int64), [-1]], 0)  # int32 would go through the host
        return gather(features, tf.gather(rows, starts))
    weights = as_wide(weights, "weights", features)
    return raw.tfsc_reduce(features, over.handle, weights, reverse=over.reverse, reduce=mode)


def gather(features: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`features[rows]`, with zeros for -1. Unlike `tf.gather`'s, the gradient is dense."""
    return reduce(features, gather_map(rows, row_count(features)))


def combine(features: Sequence[tf.Tensor], maps: Sequence[Map], how: str) -> tf.Tensor:
    """Adds, subtracts or concatenates what each forward map reads, in one pass."""
    return raw.tfsc_combine(list(features), [each.handle for each in maps], combine=how)


def column_sums(features: tf.Tensor) -> tf.Tensor:
    """The wide sum over rows, with the same bits for any number of threads."""
    return raw.tfsc_column_sums(features, W=wide_type(features.dtype))


def like_optional(gradient: tf.Tensor, optional: tf.Tensor) -> tf.Tensor:
    """The gradient of a vector input, which is empty if at run time the input was."""
    return tf.reshape(gradient[: tf.size(optional)], tf.shape(optional))


def is_absent(optional: tf.Tensor) -> bool:
    return optional.shape.num_elements() == 0


def _map_of(op: Any) -> Map:
    return Map(op.inputs[1], op.get_attr("reverse"))


def _route(values: tf.Tensor, over: Map, features: tf.Tensor, adjoint: bool) -> tf.Tensor:
    return raw.tfsc_route_by_max(
        values, over.handle, features, reverse=over.reverse, adjoint=adjoint
    )


@tf.RegisterGradient("TfscReduce")
def _reduce_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    features, handle, weights = op.inputs
    over, mode = _map_of(op), tf.compat.as_str(op.get_attr("reduce"))
    if mode == "max":
        return [_route(upstream, over, features, adjoint=True), None, None]
    upstream = tf.convert_to_tensor(upstream)
    gradients = [None, None, None]
    if needs_gradient(op, 0):
        gradients[0] = reduce(upstream, over.reversed(), _ADJOINT[mode], weights)
    if is_absent(weights):
        gradients[2] = tf.zeros_like(weights)  # not None: they may be the weights of no edges
    elif needs_gradient(op, 2):
        dots = raw.tfsc_edge_dots(features, handle, upstream, W=weights.dtype, reverse=over.reverse)
        gradients[2] = like_optional(dots, weights)
    return gradients


@tf.RegisterGradient("TfscEdgeDots")
def _edge_dots_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    features, _, output_gradient = op.inputs
    over = _map_of(op)
    return [
        reduce(output_gradient, over.reversed(), weights=upstream),
        None,
        reduce(features, over, weights=upstream),
    ]


@tf.RegisterGradient("TfscRouteByMax")
def _route_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    return [_route(upstream, _map_of(op), op.inputs[2], not op.get_attr("adjoint")), None, None]


@tf.RegisterGradient("TfscCombine")
def _combine_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    count, how = len(op.inputs) // 2, tf.compat.as_str(op.get_attr("combine"))
    parts = [tf.convert_to_tensor(upstream)] * count
    if how == "concatenate":
        widths = [x.shape[1] or tf.shape(x)[1] for x in op.inputs[:count]]
        parts = tf.split(upstream, widths, axis=1, num=count)
    gradients: list[tf.Tensor | None] = [None] * (2 * count)
    for i, part in enumerate(parts):
        if needs_gradient(op, i):
            gathered = reduce(part, Map(op.inputs[count + i], reverse=True))
            gradients[i] = -gathered if how == "subtract" and i > 0 else gathered
    return gradients


@tf.RegisterGradient("TfscColumnSums")
def _column_sums_gradient(op: Any, upstream: tf.Tensor) -> tf.Tensor:
    return spread(tf.cast(upstream, op.inputs[0].dtype), op.inputs[0])


def spread(vector: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """`vector` in each row of `like`. Unlike broadcasting's, the gradient's bits are repeatable."""
    return gather(vector[tf.newaxis], tf.zeros(tf.shape(like)[:1], tf.int32))
