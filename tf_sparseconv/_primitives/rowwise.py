"""Layer normalisation and GELU, and their gradients."""

import math
from typing import Any

import tensorflow as tf

from .._arguments import wide_type
from .._library import raw
from .reduction import column_sums, spread


def layer_norm(features: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float) -> tf.Tensor:
    return raw.tfsc_layer_norm(features, gamma, beta, epsilon=epsilon)


def gelu(features: tf.Tensor) -> tf.Tensor:
    return raw.tfsc_gelu(features)


@tf.RegisterGradient("TfscLayerNorm")
def _layer_norm_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor]:
    features, gamma, _ = op.inputs
    return list(raw.tfsc_layer_norm_grad(features, gamma, upstream, epsilon=op.get_attr("epsilon")))


@tf.RegisterGradient("TfscLayerNormGrad")
def _layer_norm_grad_gradient(op: Any, *upstream: tf.Tensor) -> list[tf.Tensor | None]:
    """Differentiates what the op computes, written in stock ops."""
    features, gamma, output_gradient = inputs = [tf.identity(value) for value in op.inputs]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        x, g = tf.cast(features, gamma.dtype), tf.cast(output_gradient, gamma.dtype)
        centered = x - _row_means(x)
        inverse = tf.math.rsqrt(_row_means(tf.square(centered)) + op.get_attr("epsilon"))
        normalized, scaled = centered * inverse, g * spread(gamma, x)
        d_x = (scaled - _row_means(scaled) - normalized * _row_means(scaled * normalized)) * inverse
        results = [tf.cast(d_x, features.dtype), column_sums(g * normalized), column_sums(g)]
    return tape.gradient(results, inputs, output_gradients=list(upstream))


def _row_means(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(values, axis=1, keepdims=True)


@tf.RegisterGradient("TfscGelu")
def _gelu_gradient(op: Any, upstream: tf.Tensor) -> tf.Tensor:
    return raw.tfsc_gelu_grad(op.inputs[0], upstream)


@tf.RegisterGradient("TfscGeluGrad")
def _gelu_grad_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor]:
    features, output_gradient = op.inputs
    squares = tf.square(tf.cast(features, wide_type(features.dtype)))
    curvature = (2 - squares) * tf.exp(-squares / 2) / math.sqrt(2 * math.pi)
    d_features = upstream * output_gradient * tf.cast(curvature, features.dtype)
    return [d_features, raw.tfsc_gelu_grad(features, upstream)]
