"""Losses that Keras lacks."""

from typing import Any

import keras
import tensorflow as tf

from ._arguments import as_features, checked, integer, same_rows
from ._tensors import Rows, align, features

__all__ = ["Lovasz"]


@keras.saving.register_keras_serializable("tf_sparseconv")
class Lovasz(keras.losses.Loss):
    """The Lovász-softmax loss of Berman and others (2018), a smooth stand-in for 1 - mean IoU.

    It takes `[N]` labels and `[N, classes]` scores, or tensors of ours with such features. The mean
    is over the classes among the labels, and is 0 if there are none. Rows with the label -1 are
    left out, and a row with a sample weight of 2 counts as two rows.

    Args:
        from_logits: False if the scores are already probabilities.
        ignore_class: A further label to leave out.
    """

    def __init__(
        self,
        from_logits: bool = True,
        *,
        ignore_class: int | None = None,
        name: str = "lovasz",
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, reduction="sum", dtype=dtype)  # it has only one term
        self.from_logits = bool(from_logits)
        is_given = ignore_class is not None
        self.ignore_class = integer(ignore_class, "ignore_class", -(2**31)) if is_given else None

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        return self.call(y_true, y_pred, sample_weight)  # Keras would weight the one term

    def call(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        def in_order(value: Any) -> Any:
            are_ours = isinstance(value, Rows) and isinstance(y_true, Rows)
            return features(align(value, y_true) if are_ours else value)

        scores = tf.cast(as_features(in_order(y_pred), "y_pred"), self.dtype)
        labels = tf.cast(tf.reshape(features(y_true), [-1]), tf.int64)
        labels = same_rows(labels, "y_true", scores, "predictions")
        weights = tf.ones(tf.shape(labels), tf.float64)
        if sample_weight is not None:
            weights *= tf.cast(tf.reshape(in_order(sample_weight), [-1]), tf.float64)
        is_known = (labels != -1) & (weights > 0)
        if self.ignore_class is not None:
            is_known &= labels != self.ignore_class
        weights, scores = tf.where(is_known, weights, 0), tf.where(is_known[:, None], scores, 0)
        present, count = tf.unique(labels[is_known]).y, tf.shape(scores, tf.int64)[1]
        present = checked(
            present,
            tf.reduce_all((present >= 0) & (present < count)),
            "y_true: a label is neither -1 nor below the number of classes, which is",
            count,
        )
        shares = tf.transpose(tf.nn.softmax(scores) if self.from_logits else scores)
        is_class = tf.equal(tf.range(count)[:, tf.newaxis], labels)
        errors = tf.abs(tf.cast(is_class, self.dtype) - shares)
        slopes = tf.cast(_slopes(tf.stop_gradient(errors), labels, weights, present), self.dtype)
        classes = tf.cast(tf.maximum(tf.size(present), 1), self.dtype)
        return tf.reduce_sum(errors * tf.stop_gradient(slopes)) / classes

    def get_config(self) -> dict[str, Any]:
        names = "from_logits", "ignore_class", "name", "dtype"
        return {name: getattr(self, name) for name in names}


def _slopes(
    errors: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor, present: tf.Tensor
) -> tf.Tensor:
    """How much each row adds to each class's 1 - IoU, if the rows go wrong by falling error."""
    classes, rows = tf.unstack(tf.shape(errors, tf.int64))
    order = tf.math.top_k(tf.gather(errors, present), tf.size(labels)).indices
    own = tf.gather(weights, order)
    members = tf.where(tf.gather(labels, order) == present[:, tf.newaxis], own, 0)
    union = tf.reduce_sum(members, axis=1, keepdims=True) + tf.cumsum(own - members, axis=1)
    lost = tf.pad(tf.cumsum(own, axis=1) / union, [[0, 0], [1, 0]])
    places = tf.cast(order, tf.int64) + rows * present[:, tf.newaxis]
    slopes = tf.math.unsorted_segment_sum(lost[:, 1:] - lost[:, :-1], places, classes * rows)
    return tf.reshape(slopes, [classes, rows])
