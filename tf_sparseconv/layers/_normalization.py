"""Normalisation layers."""

from typing import Any

import keras
import tensorflow as tf

from .._arguments import as_features, as_parameter, integer, same_rows, wide_type
from .._primitives.normalization import add, batch_norm, joined_moments
from .._primitives.reduction import reduce, spread
from .._primitives.replicas import replica_count
from .._primitives.rowwise import layer_norm
from .._tensors import Rows, features, with_features
from ..nn._pooling import as_rows
from ._base import Layer, Shape, channels_of, register


class _Normalization(Layer):
    def __init__(
        self,
        *,
        axis: int = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if axis not in (-1, 1):
            raise ValueError(f"axis: the channels are on axis -1, but got {axis}.")
        if not epsilon > 0:
            raise ValueError(f"epsilon: must be positive, but got {epsilon}.")
        self._keep(
            epsilon=float(epsilon),
            center=center,
            scale=scale,
            beta_initializer=beta_initializer,
            gamma_initializer=gamma_initializer,
            beta_regularizer=beta_regularizer,
            gamma_regularizer=gamma_regularizer,
            beta_constraint=beta_constraint,
            gamma_constraint=gamma_constraint,
        )

    def build(self, input_shape: Shape) -> None:
        self._channels = channels_of(input_shape)
        self.gamma = self._add_parameter("gamma", (self._channels,)) if self.scale else None
        self.beta = self._add_parameter("beta", (self._channels,)) if self.center else None

    def _gamma_and_beta(self, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        gamma = self.gamma if self.scale else tf.ones(self._channels)
        beta = self.beta if self.center else tf.zeros(self._channels)
        return as_parameter(gamma, "gamma", rows), as_parameter(beta, "beta", rows)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class BatchNormalization(_Normalization):
    """Keras's batch normalisation over all rows, in one native op that can apply `"relu"` too.

    Its weights, and its arguments other than `activation`, are those of
    `keras.layers.BatchNormalization`. It takes sparse, point and plain `[N, C]` tensors. A batch
    without rows leaves the moving statistics as they are. Training under a strategy takes the
    statistics over the rows of all replicas, unless you pass `synchronized=False`.

    `layer(x, residual=r)` adds `r` before the activation. `r` must have the same voxels or points
    as `x`.
    """

    def __init__(
        self,
        activation: Any = None,
        *,
        momentum: float = 0.99,
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        synchronized: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep(
            activation=activation,
            momentum=float(momentum),
            moving_mean_initializer=moving_mean_initializer,
            moving_variance_initializer=moving_variance_initializer,
            synchronized=bool(synchronized),
        )

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.moving_mean, self.moving_variance = (
            self._add_parameter(name, (self._channels,), trainable=False)
            for name in ("moving_mean", "moving_variance")
        )

    def call(self, inputs: Any, training: bool | None = None, residual: Any = None) -> Any:
        rows = as_features(features(inputs), "inputs")
        training = bool(training) and self.trainable
        relu = self.activation is keras.activations.relu and residual is None
        moving = self.moving_mean, self.moving_variance
        mean, variance = (as_parameter(each, "statistics", rows) for each in moving)
        joined = training and self.synchronized and replica_count() > 1
        output, *used = batch_norm(
            rows,
            *self._gamma_and_beta(rows),
            *(joined_moments(rows, mean, variance) if joined else (mean, variance)),
            epsilon=self.epsilon,
            training=training and not joined,
            relu=relu,
        )
        if training:
            used[1] = self._variance_to_keep(used[1], rows)
            for variable, old, new in zip(moving, (mean, variance), used, strict=True):
                variable.assign(tf.cast(old + (new - old) * (1 - self.momentum), variable.dtype))
        if residual is not None:
            output = add(output, _on_rows_of(inputs, residual))
        if not relu and self.activation is not keras.activations.linear:
            return with_features(inputs, self.activation(output))
        return inputs._replace(output) if isinstance(inputs, Rows) else output

    def _variance_to_keep(self, variance: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        return variance


@register
class LayerNormalization(_Normalization):
    """Keras's layer normalisation of each row, in one native op with repeatable gradients.

    Arguments and weights are those of `keras.layers.LayerNormalization`, without `rms_scaling`. It
    takes sparse, point and plain `[N, C]` tensors.
    """

    def call(self, inputs: Any) -> Any:
        rows = as_features(features(inputs), "inputs")
        return with_features(inputs, layer_norm(rows, *self._gamma_and_beta(rows), self.epsilon))


def _on_rows_of(inputs: Any, residual: Any) -> tf.Tensor:
    if features(residual).shape[1:] != features(inputs).shape[1:]:
        raise ValueError(f"residual: expected shape {inputs.shape}, but got {residual.shape}.")
    if isinstance(inputs, Rows) and isinstance(residual, type(inputs)):
        return inputs._features_of(residual)
    return same_rows(features(residual), "residual", features(inputs), "input rows")


class _ItemNormalization(_Normalization):
    def _group_count(self) -> int:
        return self._channels

    def call(self, inputs: Any) -> Any:
        x = as_rows(inputs)
        rows = tf.cast(as_features(x.features), wide_type(x.dtype))
        items, groups = x._batch_map(), self._group_count()

        def group_means(values: tf.Tensor) -> tf.Tensor:
            means = reduce(values, items.reversed(), "mean")
            grouped = tf.reshape(means, [tf.shape(means)[0], groups, self._channels // groups])
            merged = tf.reduce_mean(grouped, axis=2, keepdims=True)
            return tf.reshape(tf.broadcast_to(merged, tf.shape(grouped)), tf.shape(means))

        means = group_means(rows)
        centered = rows - reduce(means, items)
        gamma, beta = (spread(each, means) for each in self._gamma_and_beta(rows))
        scale = gamma * tf.math.rsqrt(group_means(tf.square(centered)) + self.epsilon)
        output = centered * reduce(scale, items) + reduce(beta, items)
        return x.with_features(tf.cast(output, x.dtype))


@register
class InstanceNormalization(_ItemNormalization):
    """Normalises each channel over the rows of each batch item.

    The arguments are those of `keras.layers.GroupNormalization`, without `groups`.
    """


@register
class GroupNormalization(_ItemNormalization):
    """Normalises each group of channels over the rows of each batch item.

    The arguments are those of `keras.layers.GroupNormalization`. With `groups=-1`, each channel is
    a group of its own.
    """

    def __init__(self, groups: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(groups=-1 if groups == -1 else integer(groups, "groups"))

    def build(self, input_shape: Shape) -> None:
        if (channels := channels_of(input_shape)) % self.groups:
            raise ValueError(
                f"groups: is {self.groups}, which must divide the {channels} channels."
            )
        super().build(input_shape)

    def _group_count(self) -> int:
        return self._channels if self.groups == -1 else self.groups
