"""Losses over all replicas' rows. Keras would average the replicas' means, whatever their sizes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from .._arguments import row_count, wide_type
from .._keras.private import mask_of
from .._primitives.replicas import from_each_replica, replica_count
from .._tensors import features
from ..losses import Lovasz
from .labels import matched

_UNDIVIDED = ("sum", "none", None)  # reductions


@dataclasses.dataclass(frozen=True)
class JoinedLoss:
    """Its gradients sum, over the replicas, to that of `loss` on the joined batch.

    Its value is the joined loss divided by the number of replicas, which Keras's logs undo.
    """

    loss: keras.losses.Loss

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        is_overlap = isinstance(self.loss, keras.losses.Dice | keras.losses.Tversky)
        spans_rows = is_overlap and {None, 0} & set(tf.nest.flatten(self.loss.axis))
        if spans_rows or isinstance(self.loss, Lovasz):
            return self._of_all_rows(y_true, y_pred, sample_weight)
        value = tf.reduce_sum(self.loss(y_true, y_pred, sample_weight))
        if self.loss.reduction in _UNDIVIDED:
            return replica_share(value)
        return tf.cast(
            replica_share(*self._sum_and_divisor(value, y_true, y_pred, sample_weight)), value.dtype
        )

    def _of_all_rows(self, y_true: Any, y_pred: Any, sample_weight: Any) -> tf.Tensor:
        """A ratio of sums over the rows does not follow from the replicas' own ratios."""
        operands = (each for each in (y_true, y_pred, sample_weight) if each is not None)
        with_all = [_all_rows(tf.cast(matched(y_true, each), self.loss.dtype)) for each in operands]
        value = tf.reduce_sum(self.loss(*with_all))
        has_terms = sample_weight is not None or self.loss.call(*with_all[:2]).shape.rank
        if has_terms and self.loss.reduction not in _UNDIVIDED:
            value *= replica_count()  # Keras has taken a mean, and divided it
        return _with_gradient_of(value, value / replica_count())

    def _sum_and_divisor(
        self, mean: tf.Tensor, y_true: Any, y_pred: Any, sample_weight: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Undoes Keras's division."""
        mean = tf.cast(mean, tf.float64)
        pair = keras.tree.map_structure(
            lambda each: keras.ops.convert_to_tensor(each, self.loss.dtype), (y_true, y_pred)
        )
        terms = self.loss.call(*pair)  # only their shape and mask are used
        if terms.shape.rank == 0:  # taken for a mean over the rows
            rows = tf.cast(tf.shape(keras.tree.flatten(pair[1])[0])[0], tf.float64)
            scale = 1 if sample_weight is None else replica_count()
            return tf.math.multiply_no_nan(mean * scale, rows), rows
        factors = [mask_of(terms), mask_of(y_pred)]
        if self.loss.reduction == "mean_with_sample_weight":
            factors.append(sample_weight)
        factors = [tf.cast(each, tf.float64) for each in factors if each is not None]
        weights = factors.pop() if factors else tf.ones(tf.shape(terms), tf.float64)
        for factor in factors:
            weights = _with_rank_of(weights, factor) * _with_rank_of(factor, weights)
        divisor = tf.reduce_sum(weights)
        return mean * replica_count() * divisor, divisor


def joined_penalty(regularizer: Callable[[Any], tf.Tensor], output: Any) -> tf.Tensor:
    """For an activity regularizer. It undoes what Keras will divide the result by."""
    penalty = regularizer(output)
    value = tf.cast(penalty, tf.float64)
    if _divides_penalties_by_rows() and len(output.shape):
        rows = tf.cast(row_count(features(output)), tf.float64)
        share = replica_share(value, rows) * rows
    else:
        share = replica_share(value)
    return tf.cast(share * replica_count(), wide_type(penalty.dtype))


@functools.cache
def _divides_penalties_by_rows() -> bool:
    """Only later versions of Keras do."""
    with tf.init_scope():
        layer = keras.layers.Identity(activity_regularizer=tf.reduce_sum, name="probe")
        layer(tf.ones((2, 1)))
        return float(layer.losses[0]) == 1


def replica_share(own_sum: tf.Tensor, divisor: tf.Tensor | None = None) -> tf.Tensor:
    """One replica's share of the sum of all sums, over the sum of any divisors."""
    own = [own_sum] if divisor is None else [own_sum, divisor]
    sums = tf.cast(tf.reduce_sum(from_each_replica(tf.stop_gradient(own)), 0), own_sum.dtype)
    part, total = own_sum, sums[0]
    if divisor is not None:
        part, total = (tf.math.divide_no_nan(each, sums[1]) for each in (part, total))
    return _with_gradient_of(part, total / replica_count())


def _with_gradient_of(part: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    return tf.stop_gradient(value) + (part - tf.stop_gradient(part))


def _all_rows(own: tf.Tensor) -> tf.Tensor:
    """Those of every replica, with a gradient for this one's."""
    if not own.shape.rank:
        return own
    context, count = tf.distribute.get_replica_context(), row_count(own)
    counts = tf.cast(from_each_replica([count])[:, 0], tf.int64)
    start = tf.reduce_sum(counts[: context.replica_id_in_sync_group])
    rows = tf.stop_gradient(context.all_gather(tf.stop_gradient(own), axis=0))
    return tf.concat([rows[:start], own, rows[start + count :]], axis=0)


def _with_rank_of(tensor: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    return tensor[..., tf.newaxis] if tensor.shape.rank < other.shape.rank else tensor
