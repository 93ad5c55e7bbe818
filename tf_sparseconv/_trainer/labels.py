"""What a loss or a metric gets: rows that are matched by voxel, and without the unlabelled ones."""

import dataclasses
import re
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from .._arguments import checked, row_count, same_rows
from .._keras.private import axis_of, mask_of, set_mask, with_logits_mapped
from .._tensors import PointTensor, Rows, SparseTensor, align, features
from ..nn import prune

UNLABELLED = -1

# Keras's objectives whose labels are not classes. Names have no underscores here.
_OF_VALUES = re.compile("error|huber|logcosh|cosine|r2score|correlation|hinge|ctc")


class Operands(NamedTuple):
    y_true: Any
    y_pred: Any
    weights: Any


@dataclasses.dataclass(frozen=True)
class LabelRule:
    """How one loss or metric reads its labels. An integer -1 always means that there is none."""

    is_stock: bool  # users' own keep our tensors: a generative model's labels lie on other voxels
    of_classes: bool = False  # so a float -1 can be no value either
    is_hinge: bool = False
    is_overlap: bool = False
    axis: Any = -1  # that of the classes, or those that an overlap is summed over

    @classmethod
    def of(cls, objective: Any) -> "LabelRule":
        is_wrapper = type(objective) is keras.metrics.MeanMetricWrapper
        if is_wrapper or not str(getattr(objective, "__module__", "")).startswith("keras."):
            return cls(is_stock=False)
        name = getattr(objective, "__name__", type(objective).__name__).lower().replace("_", "")
        is_overlap = name in ("dice", "tversky")
        return cls(
            True, not _OF_VALUES.search(name), "hinge" in name, is_overlap, axis_of(objective)
        )

    def labelled(self, y_true: Any, y_pred: Any, weights: Any) -> Operands:
        given = Operands(y_true, y_pred, weights)
        if self.is_stock:
            given = Operands(*(matched(y_true, each) for each in given))
        given = Operands(*map(_as_tensor, given))
        if not (_has_rows(given.y_true) and _has_rows(features_if_ours(given.y_pred))):
            return given
        given = _with_class_axis(given) if self.of_classes else given
        dtype = given.y_true.dtype
        is_signed = dtype.is_integer and not dtype.is_unsigned
        if not (is_signed or (self.of_classes and dtype.is_floating)):
            return given
        if self.is_hinge:
            return given._replace(y_true=_refuse_unlabelled(given.y_true))
        if self.of_classes and given.y_pred.shape.rank > 2:  # a dense grid
            if self.axis not in (None, -1):
                return self._masked(given)
            given = _as_cells(given)
        return self._without_unlabelled(given)

    def _masked(self, given: Operands) -> Operands:
        """Where the grid must keep its shape."""
        y_true, y_pred, weights = given
        known = tf.not_equal(y_true, UNLABELLED)
        y_true = tf.where(known, y_true, tf.zeros([], y_true.dtype))
        if self.is_overlap:
            return Operands(y_true, y_pred * tf.cast(known, y_pred.dtype), weights)
        if known.shape.rank == y_pred.shape.rank:
            known = tf.reduce_all(known, self.axis)
        y_pred = with_logits_mapped(y_pred, tf.identity)
        set_mask(y_pred, known)  # losses read the mask, but some metrics only the weights
        shares = tf.cast(known, keras.config.floatx())
        if weights is not None:
            shares *= _with_axes(tf.cast(weights, shares.dtype), shares.shape.rank)
        return Operands(y_true, y_pred, shares)

    def _without_unlabelled(self, given: Operands) -> Operands:
        # In int64, because a GPU would leave int32 to the host.
        labels = tf.cast(given.y_true, tf.int64) if given.y_true.dtype.is_integer else given.y_true
        # Among several values, such as a class and an instance, one alone may well be -1.
        join = tf.reduce_all if self.of_classes else tf.reduce_any
        known = join(tf.not_equal(labels, UNLABELLED), list(range(1, labels.shape.rank)))
        scores = features(given.y_pred)
        if self.is_stock:
            known = scored = same_rows(known, "labels", scores, "predictions")
        else:  # the labels may be of anything, such as boxes
            paired = tf.equal(row_count(labels), row_count(scores))
            known |= ~paired
            scored = tf.cond(paired, lambda: known, lambda: tf.ones([row_count(scores)], tf.bool))
        rows, weights = tf.where(known)[:, 0], given.weights
        if _has_rows(features_if_ours(weights)):
            weights = tf.gather(
                same_rows(features(weights), "sample_weight", known, "labels"), rows
            )
        scored_rows = rows if scored is known else tf.where(scored)[:, 0]
        y_pred = with_logits_mapped(given.y_pred, lambda each: _kept(each, scored, scored_rows))
        if (mask := mask_of(given.y_pred)) is not None:
            set_mask(y_pred, tf.gather(mask, scored_rows))
        return Operands(tf.cast(tf.gather(labels, rows), given.y_true.dtype), y_pred, weights)


def features_if_ours(value: Any) -> Any:
    return value.features if isinstance(value, Rows) else value


def _as_tensor(value: Any) -> Any:
    is_array = hasattr(value, "__array__") and not tf.is_tensor(value)
    return tf.convert_to_tensor(value) if is_array else value


def _has_rows(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and bool(value.shape.rank)


def matched(y_true: Any, value: Any) -> Any:
    """The features of `value`, in the labels' order. Dense sample weights are in that order too."""
    if not isinstance(value, Rows):
        return value
    in_order = isinstance(y_true, Rows)
    return with_logits_mapped(value, lambda x: features(align(x, y_true) if in_order else x))


def _with_class_axis(given: Operands) -> Operands:
    """Without one, Keras would take the rows for one row's channels."""
    y_true, y_pred, weights = given
    if y_pred.shape.rank == 1:
        y_pred = with_logits_mapped(y_pred, lambda scores: scores[:, tf.newaxis])
    if y_pred.shape[-1] == 1 and y_true.shape.rank < y_pred.shape.rank:
        y_true = y_true[..., tf.newaxis]
    return Operands(y_true, y_pred, weights)


def _as_cells(given: Operands) -> Operands:
    """With a row for each cell of the grid."""
    axes = given.y_pred.shape.rank - 1
    if given.y_true.shape.rank < axes:
        return given

    def flat(grid: tf.Tensor) -> tf.Tensor:
        grid = _with_axes(grid, axes)
        cells, rest = tf.shape(given.y_pred)[:axes], tf.shape(grid)[axes:]
        full = tf.broadcast_to(grid, tf.concat([cells, rest], 0))
        rows = tf.reshape(full, tf.concat([[tf.reduce_prod(cells)], rest], 0))
        return tf.ensure_shape(rows, [None, *grid.shape[axes:]])

    y_pred = with_logits_mapped(given.y_pred, flat)
    if (mask := mask_of(given.y_pred)) is not None:
        set_mask(y_pred, flat(mask))
    weights = flat(given.weights) if _has_rows(given.weights) else given.weights
    return Operands(flat(given.y_true), y_pred, weights)


def _with_axes(tensor: tf.Tensor, rank: int) -> tf.Tensor:
    return tensor[(..., *[tf.newaxis] * (rank - tensor.shape.rank))]


def _kept(scores: Any, is_kept: tf.Tensor, rows: tf.Tensor) -> Any:
    if isinstance(scores, SparseTensor):
        return prune(scores, is_kept)
    if isinstance(scores, PointTensor):
        positions, items = (
            tf.gather(each, rows) for each in (scores.positions, scores.batch_index)
        )
        kept = _taken(scores.features, rows)
        return PointTensor(kept, positions, batch_index=items, voxel_size=scores.voxel_size)
    return _taken(scores, rows) if scores.dtype.is_floating else tf.gather(scores, rows)


def _taken(scores: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`tf.gather` with a dense gradient. Our own gather would make a GPU check and sort `rows`."""

    @tf.custom_gradient
    def take(scores: tf.Tensor) -> Any:
        shape = tf.shape(scores, tf.int64)
        return tf.gather(scores, rows), lambda kept: tf.scatter_nd(rows[:, None], kept, shape)

    return take(scores)


def _refuse_unlabelled(labels: tf.Tensor) -> tf.Tensor:
    return checked(
        labels,
        tf.reduce_all(tf.not_equal(tf.cast(labels, tf.int64), UNLABELLED)),
        "labels: the integer -1 marks a row without a label, but a hinge loss takes -1 for a "
        "class. Give the two classes as floats, and give unlabelled rows a sample weight of 0.",
    )
