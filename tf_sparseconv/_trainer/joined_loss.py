"""A loss over all replicas' rows. Keras would average the replicas' means, whatever their sizes."""

import dataclasses
from typing import Any

import keras
import tensorflow as tf

from .._keras.private import mask_of
from .._primitives.replicas import from_each_replica, replica_count


@dataclasses.dataclass(frozen=True)
class JoinedLoss:
    """Its gradients sum, over the replicas, to that of `loss` on the joined batch.

    Its value is the joined loss divided by the number of replicas, which Keras's logs undo.
    """

    loss: keras.losses.Loss

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        replicas = replica_count()
        value = tf.reduce_sum(self.loss(y_true, y_pred, sample_weight))
        if self.loss.reduction in ("sum", "none", None):
            part, total = value, tf.reduce_sum(from_each_replica(tf.stop_gradient([value])))
        else:
            own_sum, divisor = self._sum_and_divisor(value, y_true, y_pred, sample_weight)
            table = from_each_replica(tf.stop_gradient([own_sum, divisor]))
            joined_sum, joined_divisor = tf.unstack(tf.reduce_sum(table, 0), 2)
            part = tf.cast(tf.math.divide_no_nan(own_sum, joined_divisor), value.dtype)
            total = tf.math.divide_no_nan(joined_sum, joined_divisor)
        return tf.cast(total / replicas, value.dtype) + (part - tf.stop_gradient(part))

    def _sum_and_divisor(
        self, mean: tf.Tensor, y_true: Any, y_pred: Any, sample_weight: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Undoes Keras's division."""
        mean = tf.cast(mean, tf.float64)
        pair = keras.tree.map_structure(
            lambda each: keras.ops.convert_to_tensor(each, self.loss.dtype), (y_true, y_pred)
        )
        terms = self.loss.call(*pair)  # only their shape and mask are used
        if terms.shape.rank == 0:  # not a mean of terms, such as Dice: the rows weight it
            rows = tf.cast(tf.shape(keras.tree.flatten(pair[1])[0])[0], tf.float64)
            return tf.math.multiply_no_nan(mean, rows), rows
        factors = [mask_of(terms), mask_of(y_pred)]
        if self.loss.reduction == "mean_with_sample_weight":
            factors.append(sample_weight)
        factors = [tf.cast(each, tf.float64) for each in factors if each is not None]
        weights = factors.pop() if factors else tf.ones(tf.shape(terms), tf.float64)
        for factor in factors:
            weights = with_rank_of(weights, factor) * with_rank_of(factor, weights)
        divisor = tf.reduce_sum(weights)
        return mean * replica_count() * divisor, divisor


def with_rank_of(tensor: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    return tensor[..., tf.newaxis] if tensor.shape.rank < other.shape.rank else tensor
