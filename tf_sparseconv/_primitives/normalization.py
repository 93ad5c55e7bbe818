"""Batch normalisation, the residual addition that often follows it, and their gradients."""

from typing import Any

import tensorflow as tf

from .._arguments import FLOAT_TYPES, row_count, wide_type
from .._library import raw
from .reduction import column_sums, spread
from .replicas import from_each_replica


def batch_norm(
    features: tf.Tensor,
    gamma: tf.Tensor,
    beta: tf.Tensor,
    mean: tf.Tensor,
    variance: tf.Tensor,
    *,
    epsilon: float,
    training: bool,
    relu: bool,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The output, and the mean and variance used. The batch's own carry no gradient."""
    output, *measured = raw.tfsc_batch_norm(
        features,
        gamma,
        mean,
        variance,
        beta,
        epsilon=epsilon,
        training=training,
        activation="relu" if relu else "linear",
    )
    if training:
        mean, variance = map(tf.stop_gradient, measured)
    return output, mean, variance


def add(features: tf.Tensor, residual: tf.Tensor) -> tf.Tensor:
    """The sum of two matrices on the same rows; where it can, by the op that graphs can fuse."""
    alike = features.dtype == residual.dtype and features.shape[1] == residual.shape[1]
    if alike and features.dtype in FLOAT_TYPES and features.shape[1]:
        return raw.tfsc_add(features, residual)
    return features + residual


@tf.RegisterGradient("TfscAdd")
def _add_gradient(_: Any, upstream: tf.Tensor) -> list[tf.Tensor]:
    return [upstream, upstream]


def joined_moments(
    features: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The mean and variance of all replicas' rows, with gradients; the given ones without rows."""
    count = tf.cast(row_count(features), tf.float64)[tf.newaxis]
    own = [count, *(tf.cast(each, tf.float64) for each in _moments(features))]
    table = from_each_replica(tf.concat(own, 0))
    counts, means, variances = tf.split(table, [1, *mean.shape, *mean.shape], axis=1)
    total = tf.stop_gradient(tf.reduce_sum(counts))
    shares = tf.stop_gradient(counts) / tf.maximum(total, 1)
    joined_mean = tf.reduce_sum(shares * means, 0)
    joined_variance = tf.reduce_sum(shares * (variances + tf.square(means - joined_mean)), 0)
    return (
        tf.where(total > 0, tf.cast(joined_mean, mean.dtype), mean),
        tf.where(total > 0, tf.cast(joined_variance, mean.dtype), variance),
    )


@tf.custom_gradient
def _moments(features: tf.Tensor) -> Any:
    zeros = tf.zeros(features.shape[1], wide_type(features.dtype))
    options: dict[str, Any] = {"epsilon": 1.0, "relu": False}
    _, mean, variance = batch_norm(features, zeros, zeros, zeros, zeros, training=True, **options)

    def gradient(d_mean: tf.Tensor, d_variance: tf.Tensor) -> tf.Tensor:
        # (x - mean) * slope + shift is a normalisation whose divisor is 1.
        rows = tf.cast(tf.maximum(row_count(features), 1), zeros.dtype)
        slope, shift = 2 * d_variance / rows, d_mean / rows
        center = _moments(features)[0]  # `mean`, with the gradient that a second derivative needs
        return batch_norm(features, slope, shift, center, zeros, training=False, **options)[0]

    return (mean, variance), gradient


@tf.RegisterGradient("TfscBatchNorm")
def _batch_norm_gradient(op: Any, upstream: tf.Tensor, *_: tf.Tensor) -> list[tf.Tensor | None]:
    features, gamma, mean, variance, beta = op.inputs
    attrs = {name: op.get_attr(name) for name in ("epsilon", "training", "activation")}
    if attrs["training"]:
        mean, variance = map(tf.stop_gradient, op.outputs[1:])
    d_features, d_gamma, d_beta = raw.tfsc_batch_norm_grad(
        features, gamma, mean, variance, beta, upstream, **attrs
    )
    if attrs["training"]:
        return [d_features, d_gamma, None, None, d_beta]
    inverse = tf.math.rsqrt(variance + attrs["epsilon"])
    d_mean, d_variance = -gamma * inverse * d_beta, -0.5 * gamma * inverse**2 * d_gamma
    return [d_features, d_gamma, d_mean, d_variance, d_beta]


def _unfused_gradient(op: Any, *inputs: tf.Tensor) -> list[tf.Tensor]:
    """What TfscBatchNormGrad computes, in ops that can be differentiated again."""
    features, gamma, mean, variance, _beta, upstream = inputs
    if tf.compat.as_str(op.get_attr("activation")) == "relu":
        output = raw.tfsc_batch_norm(*inputs[:5], epsilon=op.get_attr("epsilon"), training=False)[0]
        upstream = tf.raw_ops.ReluGrad(gradients=upstream, features=tf.stop_gradient(output))
    x, g = tf.cast(features, gamma.dtype), tf.cast(upstream, gamma.dtype)
    rows = tf.cast(tf.maximum(row_count(x), 1), x.dtype)
    training = op.get_attr("training")

    centered = x - spread(column_sums(x) / rows if training else mean, x)
    if training:
        variance = column_sums(tf.square(centered)) / rows
    inverse = tf.math.rsqrt(variance + op.get_attr("epsilon"))
    normalized = centered * spread(inverse, x)
    d_beta, d_gamma = column_sums(g), column_sums(g * normalized)
    if training:
        g = g - spread(d_beta / rows, x) - normalized * spread(d_gamma / rows, x)
    return [tf.cast(g * spread(gamma * inverse, x), features.dtype), d_gamma, d_beta]


@tf.RegisterGradient("TfscBatchNormGrad")
def _batch_norm_grad_gradient(op: Any, *upstream: tf.Tensor) -> list[tf.Tensor | None]:
    # The tape cannot tell apart two inputs that are one tensor, so each gets an identity.
    inputs = [tf.identity(value) for value in op.inputs]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        results = _unfused_gradient(op, *inputs)
    return tape.gradient(results, inputs, output_gradients=list(upstream))
