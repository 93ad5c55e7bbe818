"""How each op on boxes is rewritten."""

from typing import Any

import tensorflow as tf

from . import boxes
from .geometry_rules import cloud_splits, rule
from .rewriting import Computed, Rewriter


@rule("TfscBoxIou")
def _iou(r: Rewriter, op: tf.Operation) -> Any:
    form = boxes.aligned_iou if op.get_attr("aligned") else boxes.iou
    return [Computed(form(r.xp, *map(r.array, op.inputs), int(op.get_attr("mode") == b"3d")))]


@rule("TfscBoxNms")
def _nms(r: Rewriter, op: tf.Operation) -> Any:
    xp, (given, scores, threshold) = r.xp, map(r.array, op.inputs[:3])
    splits = cloud_splits(r, op.inputs[3], given)
    classes = r.array(op.inputs[4]) if op.get_attr("by_class") else xp.zeros([xp.size(given)])
    settings = xp.cast(threshold, given.dtype), splits, classes, r.array(op.inputs[5])
    return [Computed(boxes.nms(xp, given, scores, *settings))]


@rule("TfscPointsInBoxes")
def _points_in_boxes(r: Rewriter, op: tf.Operation) -> Any:
    dtype = max((each.dtype for each in op.inputs[:2]), key=lambda each: each.size)
    both = [r.xp.cast(r.array(each), dtype) for each in op.inputs[:2]]
    splits = (cloud_splits(r, *pair) for pair in zip(op.inputs[2:], both, strict=True))
    return [Computed(boxes.points_in_boxes(r.xp, *both, *splits))]
