"""Keras's stock losses and metrics, matched by voxel and blind to the label of mixed voxels."""

from typing import Any

import keras
import tensorflow as tf

from .._keras.private import attributes_replaced, mask_of, set_mask, with_logits_mapped
from .._tensors import Rows, align, features
from .joined_loss import with_rank_of

IGNORED_LABEL = -1

_CLASS_LOSSES = (
    keras.losses.sparse_categorical_crossentropy,
    keras.losses.binary_crossentropy,
    keras.losses.binary_focal_crossentropy,
)
_CLASS_METRICS = tuple(
    getattr(keras.metrics, name)
    for name in (
        *("SparseCategoricalAccuracy", "SparseTopKCategoricalAccuracy", "BinaryAccuracy", "IoU"),
        *("SparseCategoricalCrossentropy", "BinaryCrossentropy", "AUC", "Precision", "Recall"),
        *("TruePositives", "TrueNegatives", "FalsePositives", "FalseNegatives"),
        *("PrecisionAtRecall", "RecallAtPrecision"),
        *("SensitivityAtSpecificity", "SpecificityAtSensitivity"),
    )
)


def _is_stock(kind: Any) -> bool:
    """Users' own get the tensors as they are: a generative model's labels lie on other voxels."""
    return getattr(kind, "__module__", "").startswith("keras.")


def _matched(y_true: Any, value: Any) -> Any:
    """The features of `value`, in the labels' order. Dense sample weights are in that order too."""
    if not isinstance(value, Rows):
        return value
    in_order = isinstance(y_true, Rows)
    return with_logits_mapped(value, lambda x: features(align(x, y_true) if in_order else x))


def _known_labels(y_true: Any, y_pred: Any, by_row: bool) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The labels with 0 for those to ignore, the predictions, and where a label counts."""
    labels = tf.cast(y_true, keras.config.floatx())
    if len(y_pred.shape) == 1:  # or Keras would take the rows for one row's channels
        y_pred = with_logits_mapped(y_pred, lambda scores: scores[:, tf.newaxis])
    if y_pred.shape[-1] == 1:
        labels = with_rank_of(labels, y_pred)
    known = tf.not_equal(labels, IGNORED_LABEL)
    labels = tf.where(known, labels, tf.zeros([], labels.dtype))
    if by_row and labels.shape.rank == len(y_pred.shape):
        known = tf.reduce_all(known, axis=-1)
    return labels, y_pred, known


class _MatchedLoss(keras.losses.Loss):
    def __init__(self, loss: keras.losses.Loss) -> None:
        super().__init__(name=loss.name, reduction=loss.reduction, dtype=loss.dtype)
        self._loss = loss

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().__call__(y_true, y_pred, _matched(y_true, sample_weight))

    def call(self, y_true: Any, y_pred: Any) -> Any:
        y_true, y_pred = _matched(y_true, y_true), _matched(y_true, y_pred)
        if getattr(self._loss, "fn", None) not in _CLASS_LOSSES:
            return self._loss.call(y_true, y_pred)
        y_true, y_pred, known = _known_labels(y_true, y_pred, by_row=True)
        terms = self._loss.call(y_true, y_pred)
        own_mask = mask_of(terms)
        set_mask(terms, known if own_mask is None else known & own_mask)
        return terms


def by_voxel(loss: keras.losses.Loss) -> keras.losses.Loss:
    is_stock = _is_stock(type(loss)) and _is_stock(getattr(loss, "fn", type(loss)))
    return _MatchedLoss(loss) if is_stock else loss


def update_metric(metric: keras.Metric, y_true: Any, y_pred: Any, weights: Any) -> None:
    if not _is_stock(type(metric)) or type(metric) is keras.metrics.MeanMetricWrapper:
        metric.update_state(y_true, y_pred, sample_weight=weights)
        return
    y_true, y_pred, weights = (_matched(y_true, each) for each in (y_true, y_pred, weights))
    if isinstance(metric, _CLASS_METRICS) and getattr(metric, "sparse_y_true", True):
        y_true, y_pred, known = _known_labels(
            y_true, y_pred, isinstance(metric, keras.metrics.Mean)
        )
        known = keras.ops.cast(known, metric.dtype if weights is None else weights.dtype)
        if weights is not None:
            known = with_rank_of(known, weights) * with_rank_of(weights, known)
        weights = known
    _update_on_device(metric, y_true, y_pred, weights)


def _update_on_device(metric: keras.Metric, y_true: Any, y_pred: Any, weights: Any) -> None:
    """Keras's `argmax` reads its input's bits as int32, which takes all the scores to the host."""
    accuracies = keras.metrics.SparseCategoricalAccuracy, keras.metrics.CategoricalAccuracy
    if isinstance(metric, accuracies) and mask_of(y_pred) is None:
        best = tf.argmax(y_pred, axis=-1)
        labels = y_true if isinstance(metric, accuracies[0]) else tf.argmax(y_true, axis=-1)
        labels = tf.reshape(tf.cast(labels, best.dtype), tf.shape(best))
        keras.metrics.Mean.update_state(metric, tf.equal(labels, best), weights)
    elif isinstance(metric, keras.metrics.IoU) and not metric.sparse_y_pred:
        with attributes_replaced(metric, sparse_y_pred=True):
            metric.update_state(y_true, tf.argmax(y_pred, metric.axis), sample_weight=weights)
    else:
        metric.update_state(y_true, y_pred, sample_weight=weights)
