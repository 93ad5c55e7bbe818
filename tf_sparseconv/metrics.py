"""Metrics that Keras lacks."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ._arguments import as_floats, as_integers, checked, one_of, row_count, same_rows, with_rank
from ._primitives.maps import rows_of_entries
from ._primitives.replicas import replica_count
from .data._elements import class_names
from .ops import box_iou

__all__ = ["BoxAP"]

_RECALLS = 40
_FALSE, _HIT, _TRUTH = 0, 1, 2  # the kinds of record


@keras.saving.register_keras_serializable("tf_sparseconv")
class BoxAP(keras.Metric):
    """The average precision of detected boxes, over the recalls 1/40, 2/40 and so on up to 1.

    Call `update_state(batch, model.detect(batch))` for each batch. The detections go by falling
    score, and each takes the true box of its class and cloud that it overlaps most, among those
    that are still free and reach `iou`. The precision at a recall is the best that any threshold on
    the scores gives with at least that recall.

    The result is a dict. It has each class under a key such as `"box_ap_Car"`, and their mean under
    `"box_ap"`. A class without true boxes gets NaN, and does not count in the mean.

    Args:
        classes: Their names, in the order of the labels. Boxes with the label -1 are left out.
        iou: The least overlap for a match. Give one, or a list or dict with one for each class.
        mode: `"3d"`, or `"bev"` to compare the boxes as seen from above.
    """

    def __init__(
        self,
        classes: Sequence[str],
        iou: float | Sequence[float] | Mapping[str, float] = 0.7,
        mode: str = "3d",
        *,
        name: str = "box_ap",
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.classes, self.mode = class_names(classes), one_of(mode, ("3d", "bev"), "mode")
        least = np.asarray([iou.get(x) for x in classes] if isinstance(iou, Mapping) else iou)
        fits = least.dtype.kind in "fiu" and least.shape in ((), (len(classes),))
        if not (fits and np.all((least > 0) & (least <= 1))):
            raise ValueError(
                "iou: expected a number above 0 and at most 1, or one for each class, but got "
                f"{iou!r}."
            )
        self.iou = np.broadcast_to(least, len(classes)).astype(float).tolist()
        # Each box's score, label and kind. Bins of scores, as Keras's AUC has, would not be exact.
        self._records = tf.Variable(
            lambda: tf.zeros([0, 3], tf.float64),
            trainable=False,
            shape=[None, 3],
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
        )

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Adds a batch.

        Args:
            y_true: A dict with "boxes", "box_labels" and "box_row_splits", as from `sc.data.batch`.
            y_pred: A dict with "boxes", "scores", "labels" and "row_splits", as from `detect`.
            sample_weight: Must be None.
        """
        if sample_weight is not None:
            raise ValueError("sample_weight: BoxAP takes none.")
        truths, wanted, starts = self._boxes(y_true, "y_true", "box_labels", "box_row_splits")
        boxes, labels, splits = self._boxes(y_pred, "y_pred", "labels", "row_splits", "scores")
        scores = with_rank(as_floats(y_pred["scores"], "scores"), 1, "scores", "[N]")
        scores = tf.cast(same_rows(scores, "scores", boxes, "boxes"), tf.float64)
        scores = checked(scores, ~tf.reduce_any(tf.math.is_nan(scores)), "scores: one is NaN.")
        splits = same_rows(splits, "row_splits", starts, "box_row_splits")

        clouds = rows_of_entries(splits, row_count(boxes))
        pairs = tf.ragged.range(tf.gather(starts, clouds), tf.gather(starts, clouds + 1))
        found, true = pairs.value_rowids(), pairs.values
        are_alike = (tf.gather(labels, found) == tf.gather(wanted, true)) & (
            tf.gather(labels, found) >= 0
        )
        found, true = found[are_alike], true[are_alike]
        overlaps = box_iou(
            tf.gather(boxes, found), tf.gather(truths, true), self.mode, aligned=True
        )
        least = tf.gather(tf.constant(self.iou, overlaps.dtype), tf.gather(labels, found))
        order = tf.where(overlaps >= least)[:, 0]
        for key in (overlaps, -tf.cast(found, tf.float64), tf.gather(scores, found)):
            order = tf.gather(order, _by_falling(tf.gather(key, order)))
        hits = _matched(tf.gather(found, order), tf.gather(true, order), boxes, truths)

        kinds = tf.where(hits, _HIT, _FALSE)
        marks = tf.fill(tf.shape(wanted), _TRUTH)
        records = tf.concat([_table(scores, labels, kinds), _table(marks, wanted, marks)], axis=0)
        if replica_count() > 1:
            records = tf.distribute.get_replica_context().all_gather(records, axis=0)
        self._records.assign(tf.concat([self._records, records], axis=0))

    def _boxes(self, given: Any, name: str, *keys: str) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The boxes, their labels and their row splits."""
        if not (isinstance(given, Mapping) and {"boxes", *keys} <= set(given)):
            got = list(given) if isinstance(given, Mapping) else type(given).__qualname__
            raise ValueError(f"{name}: expected a dict with {['boxes', *keys]}, but got {got}.")
        boxes = with_rank(as_floats(given["boxes"], "boxes"), 2, "boxes", "[N, 7 or more]")
        labels, splits = (
            tf.cast(with_rank(as_integers(given[key], key), 1, key, "[N]"), tf.int64)
            for key in keys[:2]
        )
        labels = checked(
            same_rows(labels, keys[0], boxes, "boxes"),
            tf.reduce_all((labels >= -1) & (labels < len(self.classes))),
            f"{keys[0]}: expected -1 to {len(self.classes) - 1}, for the classes {self.classes}.",
        )
        ends = tf.concat([[0], splits, [row_count(boxes)]], axis=0)
        steps = ends[1:] - ends[:-1]
        rises = tf.reduce_all(steps >= 0) & (steps[0] == 0) & (steps[-1] == 0)
        splits = checked(splits, rises, f"{keys[1]}: must rise from 0 to the number of boxes.")
        return tf.cast(boxes[:, :7], tf.float64), labels, splits

    def result(self) -> dict[str, tf.Tensor]:
        scores, labels, kinds = tf.unstack(tf.convert_to_tensor(self._records), 3, axis=1)
        each = [
            _average_precision(scores[labels == at], kinds[labels == at])
            for at in range(len(self.classes))
        ]
        known = tf.stack(each)[tf.math.is_finite(each)]
        mean = tf.math.divide_no_nan(tf.reduce_sum(known), tf.cast(tf.size(known), known.dtype))
        names = self.name, *(f"{self.name}_{name}" for name in self.classes)
        return {name: tf.cast(x, self.dtype) for name, x in zip(names, (mean, *each), strict=True)}

    def reset_state(self) -> None:
        self._records.assign(tf.zeros([0, 3], tf.float64))

    def get_config(self) -> dict[str, Any]:
        own = {"classes": list(self.classes), "iou": list(self.iou), "mode": self.mode}
        return {**super().get_config(), **own}


def _by_falling(values: tf.Tensor) -> tf.Tensor:
    return tf.math.top_k(values, tf.size(values)).indices  # ties keep their order


def _table(*columns: tf.Tensor) -> tf.Tensor:
    return tf.stack([tf.cast(each, tf.float64) for each in columns], axis=1)


def _matched(found: tf.Tensor, true: tf.Tensor, boxes: tf.Tensor, truths: tf.Tensor) -> tf.Tensor:
    """Which boxes get a true one, if the pairs are taken in order where both sides are free.

    A pair that is the first of both its sides is sure to be taken, so each round takes all such.
    """
    counts = row_count(boxes), row_count(truths)

    def one_round(hits: tf.Tensor, found: tf.Tensor, true: tf.Tensor) -> tuple[tf.Tensor, ...]:
        places, sides = tf.range(row_count(found)), list(zip((found, true), counts, strict=True))
        firsts = [tf.gather(tf.math.unsorted_segment_min(places, x, n), x) for x, n in sides]
        taken = tf.cast((firsts[0] == places) & (firsts[1] == places), tf.int64)
        used = [tf.math.unsorted_segment_sum(taken, x, n) > 0 for x, n in sides]
        free = ~tf.gather(used[0], found) & ~tf.gather(used[1], true)
        return hits | used[0], found[free], true[free]

    start = tf.zeros(counts[:1], tf.bool), found, true
    shapes = (tf.TensorShape([None]),) * 3
    return tf.while_loop(lambda *state: tf.size(state[1]) > 0, one_round, start, shapes)[0]


def _average_precision(scores: tf.Tensor, kinds: tf.Tensor) -> tf.Tensor:
    truths = tf.reduce_sum(tf.cast(kinds == _TRUTH, tf.float64))
    scores, kinds = scores[kinds != _TRUTH], kinds[kinds != _TRUTH]
    order = _by_falling(scores)
    scores, hits = tf.gather(scores, order), tf.cumsum(tf.gather(kinds, order))
    precisions = hits / tf.cumsum(tf.ones_like(hits))
    # No threshold can part equal scores.
    is_last = tf.concat([scores[1:] != scores[:-1], [True]], axis=0)[: tf.size(scores)]
    reached = tf.cast(hits * _RECALLS, tf.int64) // tf.cast(tf.maximum(truths, 1), tf.int64)
    best = tf.math.unsorted_segment_max(precisions[is_last], reached[is_last], _RECALLS + 1)[1:]
    at_least = np.triu(np.ones((_RECALLS, _RECALLS)))
    mean = tf.reduce_mean(tf.reduce_max(tf.maximum(best, 0) * at_least, axis=1))
    return tf.where(truths > 0, mean, np.nan)
