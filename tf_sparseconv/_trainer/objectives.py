"""The wrappers that `sc.Model.compile` puts around each loss and metric."""

from typing import Any

import keras
import tensorflow as tf

from .._arguments import row_count
from .._keras.private import attributes_replaced, function_as_loss, mask_of
from .._keras.step import TakenLoss, current_step
from .._primitives.replicas import replica_count
from .joined_loss import JoinedLoss
from .labels import LabelRule, Operands, features_if_ours

_OF_CLASSES = LabelRule.of(keras.losses.sparse_categorical_crossentropy)


def _name_of(given: Any) -> str:
    """What Keras would call it in the logs."""
    if isinstance(given, str):
        return given
    return getattr(given, "name", None) or function_as_loss(given).name


def _is_sparse(y_true: Any, y_pred: Any) -> bool:
    return len(y_true.shape) < len(y_pred.shape) or y_true.shape[-1] == 1


def _crossentropy(y_true: Any, y_pred: Any) -> Any:
    if y_pred.shape[-1] == 1:
        return keras.losses.binary_crossentropy(y_true, y_pred)
    if _is_sparse(y_true, y_pred):
        return keras.losses.sparse_categorical_crossentropy(y_true, y_pred)
    return keras.losses.categorical_crossentropy(y_true, y_pred)


def _accuracy(y_true: Any, y_pred: Any) -> Any:
    if y_pred.shape[-1] == 1:
        return keras.metrics.binary_accuracy(y_true, y_pred)
    return _is_best(y_true if _is_sparse(y_true, y_pred) else tf.argmax(y_true, axis=-1), y_pred)


def _is_best(labels: Any, scores: Any) -> tf.Tensor:
    """Keras's `argmax` reads its input's bits as int32, which takes all the scores to the host."""
    best = tf.argmax(scores, axis=-1)
    return tf.equal(tf.reshape(tf.cast(labels, best.dtype), tf.shape(best)), best)


def _row_count(value: Any) -> tf.Tensor:
    first = features_if_ours(keras.tree.flatten(value)[0])
    if not tf.is_tensor(first) or not first.shape.rank:
        return tf.ones([], tf.int64)
    return row_count(first) if isinstance(first, tf.Tensor) else tf.shape(first, tf.int64)[0]


def _row_sums(values: tf.Tensor) -> tf.Tensor:
    values = tf.cast(values, tf.float64)
    return tf.reduce_sum(values, list(range(1, values.shape.rank)))


class LabelledLoss(keras.losses.Loss):
    """A loss over the labelled rows of all replicas."""

    def __init__(self, given: Any) -> None:
        loss: Any
        if str(given).lower() in ("crossentropy", "ce"):  # Keras chooses by the shapes
            loss, self._rule = _crossentropy, _OF_CLASSES
        else:
            loss = keras.losses.get(given)
            self._rule = LabelRule.of(loss)
        if not isinstance(loss, keras.losses.Loss):
            loss = function_as_loss(loss, _name_of(given))
        super().__init__(name=loss.name, reduction=loss.reduction, dtype=loss.dtype)
        self._loss = loss

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        operands = self._rule.labelled(y_true, y_pred, sample_weight)
        value = self._value(operands)
        if step := current_step():
            step.losses.append(TakenLoss(value, self._label_count(operands), y_pred))
        return value

    def _value(self, operands: Operands) -> tf.Tensor:
        if replica_count() > 1:
            return JoinedLoss(self._loss)(*operands)
        value = self._loss(*operands)
        if self.reduction in ("none", None):
            return value
        # For no rows, a loss may give an empty vector, or NaN.
        has_rows = (_row_count(operands.y_true) > 0) | (_row_count(operands.y_pred) > 0)
        return tf.where(has_rows, tf.reduce_sum(value), tf.zeros([], value.dtype))

    def _label_count(self, operands: Operands) -> tf.Tensor:
        """What Keras divides the sum of the terms by, apart from any constant."""
        y_true, y_pred, weights = operands
        rows = _row_count(y_pred if y_true is None else y_true)
        shares = tf.ones([rows], tf.float64)
        ignored = self._loss.get_config().get("ignore_class") if self._rule.of_classes else None
        if ignored is not None:
            shares = _row_sums(tf.not_equal(tf.cast(y_true, tf.int64), ignored))
        if self.reduction == "mean_with_sample_weight" and weights is not None:
            shares *= _row_sums(features_if_ours(weights))
        return tf.reduce_sum(shares)


class LabelledMetric(keras.Metric):
    """A metric over the labelled rows. It has the attributes of the one that it wraps."""

    def __init__(self, given: Any) -> None:
        metric: Any
        if str(given).lower() in ("accuracy", "acc"):  # Keras chooses by the shapes
            metric, rule = _accuracy, _OF_CLASSES
        else:
            metric = keras.metrics.get(given)
            rule = LabelRule.of(metric)
        name = _name_of(given if isinstance(given, str) else metric)
        if not isinstance(metric, keras.Metric):
            metric = keras.metrics.MeanMetricWrapper(metric, name)
        super().__init__(name=name)
        self._metric, self._rule = metric, rule

    def __getattr__(self, name: str) -> Any:
        if "_metric" not in vars(self):
            raise AttributeError(name)
        return getattr(self._metric, name)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        metric = self._metric
        y_true, y_pred, weights = self._rule.labelled(y_true, y_pred, sample_weight)

        def update() -> None:
            metric.update_state(y_true, y_pred, sample_weight=weights)

        kind, is_stock = type(metric), self._rule.is_stock
        if not is_stock and kind is keras.metrics.MeanMetricWrapper:  # its mean may be of no rows
            tf.cond(_row_count(y_pred) > 0, update, lambda: None)
        elif kind is keras.metrics.SparseCategoricalAccuracy and mask_of(y_pred) is None:
            keras.metrics.Mean.update_state(metric, _is_best(y_true, y_pred), weights)
        elif kind is keras.metrics.CategoricalAccuracy and mask_of(y_pred) is None:
            labels = tf.argmax(y_true, axis=-1)
            keras.metrics.Mean.update_state(metric, _is_best(labels, y_pred), weights)
        elif is_stock and isinstance(metric, keras.metrics.IoU) and not metric.sparse_y_pred:
            y_pred = tf.argmax(y_pred, metric.axis)
            with attributes_replaced(metric, sparse_y_pred=True):
                update()
        else:
            update()

    def result(self) -> Any:
        return self._metric.result()

    def reset_state(self) -> None:
        self._metric.reset_state()


def wrapped(given: dict[str, Any]) -> dict[str, Any]:
    """From the arguments `loss`, `metrics` and `weighted_metrics` of `compile`."""

    def wrap(kind: type, structure: Any) -> Any:
        return keras.tree.map_structure(
            lambda each: None if each is None else kind(each), structure
        )

    return {
        name: wrap(LabelledLoss if name == "loss" else LabelledMetric, structure)
        for name, structure in given.items()
    }
