"""Continuous convolution, in two steps: placing each pair in the filter, and the sum over pairs."""

from typing import Any

import tensorflow as tf

from .._keras.private import needs_gradient
from .._library import raw
from .reduction import column_sums, is_absent, like_optional

MAPPINGS = ("ball_to_cube_radial", "ball_to_cube_volume_preserving", "identity")
INTERPOLATIONS = ("linear", "linear_border", "nearest_neighbor")


def _summed_to(rows: tf.Tensor, extents: tf.Tensor) -> tf.Tensor:
    """An axis of `extents` with the size 1 stands for all, and may be known only at run time."""
    shape = tf.shape(extents)
    rows = tf.concat([column_sums(rows)[tf.newaxis], rows], 0)
    rows = tf.concat([rows[:, :1] + rows[:, 1:2] + rows[:, 2:], rows], 1)
    return tf.slice(rows, tf.cast(tf.not_equal(shape, 1), tf.int32), shape)


@tf.RegisterGradient("TfscFilterCoordinates")
def _coordinates_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    gradients: list[tf.Tensor | None] = [None] * 6
    upstream = tf.convert_to_tensor(upstream)
    settings = {name: op.get_attr(name) for name in ("mapping", "align_corners", "transposed")}
    if any(needs_gradient(op, i) for i in (2, 3, 4)):
        *positions, extents = raw.tfsc_filter_coordinates_grad(
            *op.inputs, coordinates_gradient=upstream, **settings
        )
        gradients[2:5] = *positions, _summed_to(extents, op.inputs[4])
    if needs_gradient(op, 5):
        total = tf.cast(column_sums(upstream), tf.float64)
        gradients[5] = tf.zeros_like(total) if settings["align_corners"] else total
    return gradients


@tf.RegisterGradient("TfscContinuousConv")
def _convolution_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    if op.get_attr("reverse"):
        _refuse_second_order()
    handle, filters, _, coordinates, importance = op.inputs
    upstream, how = tf.convert_to_tensor(upstream), op.get_attr("interpolation")
    gradients: list[tf.Tensor | None] = [None] * 5
    if needs_gradient(op, 1):
        gradients[1] = raw.tfsc_continuous_conv_filter_grad(*op.inputs, upstream, how)
    if needs_gradient(op, 2):
        gradients[2] = raw.tfsc_continuous_conv(
            handle, filters, upstream, coordinates, importance, how, reverse=True
        )
    if needs_gradient(op, 3) or (needs_gradient(op, 4) and not is_absent(importance)):
        of_importance, gradients[3] = raw.tfsc_continuous_conv_edge_grad(*op.inputs, upstream, how)
        gradients[4] = like_optional(of_importance, importance)
    elif is_absent(importance):
        gradients[4] = tf.zeros_like(importance)  # not None: it may be that of no neighbours
    return gradients


def _refuse_second_order(*_: Any) -> None:
    raise LookupError("Continuous convolution has no second-order gradients.")


for _op in ("FilterCoordinatesGrad", "ContinuousConvFilterGrad", "ContinuousConvEdgeGrad"):
    tf.RegisterGradient(f"Tfsc{_op}")(_refuse_second_order)
