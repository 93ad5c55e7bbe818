"""The loss that `fit` and `evaluate` report: a mean over labels. Keras would count voxels."""

from typing import Any

import keras
import tensorflow as tf

from .._keras import private
from .._keras.step import Step
from .._primitives.replicas import replica_count


def logged_loss(
    model: keras.Model, step: Step, x: Any, y: Any, y_pred: Any, weights: Any
) -> tf.Tensor:
    """Computes the batch's loss, and adds it to the model's running mean."""
    loss = private.training_loss(model, x, y, y_pred, weights, training=step.is_training)
    if step.losses:
        count = tf.add_n([each.label_count for each in step.losses])
    else:  # the model has its own `compute_loss`
        first = next(each for each in keras.tree.flatten((y, x)) if getattr(each, "ndim", 0))
        count = tf.shape(first)[0]
    _add(private.loss_tracker(model), loss, count)
    trackers = private.output_loss_trackers(model)
    for tracker, taken in zip(trackers, step.losses, strict=False):
        _add(tracker, taken.value, taken.label_count - private.logged_weight(taken.y_pred))
    return loss


def _add(tracker: keras.metrics.Mean, loss: tf.Tensor, weight: tf.Tensor) -> None:
    # Without a reduction, a loss is a vector, which may be empty.
    mean = tf.math.divide_no_nan(tf.reduce_sum(loss), tf.cast(tf.size(loss), loss.dtype))
    tracker.update_state(mean * replica_count(), sample_weight=weight)
