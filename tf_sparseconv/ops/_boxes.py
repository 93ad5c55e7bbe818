"""Boxes that are turned about the vertical axis: their overlaps, and the points within them."""

from typing import Any

import tensorflow as tf

from .._arguments import (
    INT32_MAX,
    TensorLike,
    as_floats,
    as_integers,
    as_xyz,
    one_of,
    wide_type,
    with_rank,
)
from .._library import raw, warn_once_if_gpu_is_unused
from ._lists import optional_row_splits

_COLUMNS = 7


def box_iou(a: TensorLike, b: TensorLike, mode: str = "bev", *, aligned: bool = False) -> tf.Tensor:
    """The intersection over union of each box of `a` with each box of `b`, as `[A, B]`.

    It has gradients for both. It is float64 if either is, and otherwise float32. A box without
    area or volume overlaps nothing.

    Args:
        a: `[A, 7]`: the centre's x, y and z, then length, width, height and heading. The length
            lies along the heading, which is in radians from +x towards +y. Further columns are
            ignored.
        b: `[B, 7]`, in the same form.
        mode: `"bev"` compares the footprints, as seen from above. `"3d"` compares the volumes.
        aligned: Compares each box only with the one in the same row, which gives `[A]`.
    """
    warn_once_if_gpu_is_unused()
    a = _as_boxes(a, "a")
    a, b = _in_one_type(a, _as_boxes(b, "b", a.dtype))
    return raw.tfsc_box_iou(a, b, mode=one_of(mode, ("bev", "3d"), "mode"), aligned=bool(aligned))


def box_nms(
    boxes: TensorLike,
    scores: TensorLike,
    threshold: TensorLike,
    *,
    row_splits: TensorLike | None = None,
    classes: TensorLike | None = None,
    max_boxes: TensorLike | None = None,
) -> tf.Tensor:
    """Non-maximum suppression. Gives the int32 rows of the boxes that are kept.

    It visits the boxes cloud by cloud and by falling score, with ties by row, and gives the rows in
    that order. It drops a box whose IoU with a kept one, seen from above, exceeds `threshold`.

    Args:
        boxes: `[N, 7]`, as for `box_iou`.
        scores: `[N]`.
        threshold: A scalar from 0 to 1.
        row_splits: Where each cloud's boxes start, followed by `N`. None means one cloud.
        classes: `[N]` integers. With these, a box drops only boxes of its own class.
        max_boxes: The most to keep of each cloud, over all its classes.
    """
    warn_once_if_gpu_is_unused()
    boxes = _as_boxes(boxes, "boxes")
    scores = with_rank(as_floats(scores, "scores", wide_type(boxes.dtype)), 1, "scores", "[N]")
    threshold = with_rank(as_floats(threshold, "threshold", tf.float64), 0, "threshold", "[]")
    most = as_integers(INT32_MAX if max_boxes is None else max_boxes, "max_boxes", [tf.int64])
    return raw.tfsc_box_nms(
        *_in_one_type(boxes, scores),
        tf.cast(threshold, tf.float64),
        optional_row_splits(row_splits, "row_splits"),
        as_integers([] if classes is None else classes, "classes", [tf.int64]),
        with_rank(most, 0, "max_boxes", "[]"),
        by_class=classes is not None,
    )


def points_in_boxes(
    positions: TensorLike,
    boxes: TensorLike,
    points_row_splits: TensorLike | None = None,
    boxes_row_splits: TensorLike | None = None,
) -> tf.Tensor:
    """For each point, the int32 row of the first box that holds it, or -1.

    A point on a face is inside. One that is not finite is in no box.

    Args:
        positions: `[N, 3]`.
        boxes: `[B, 7]`, as for `box_iou`.
        points_row_splits: Where each cloud's points start, followed by `N`. None means one cloud.
        boxes_row_splits: The same for the boxes. A point sees only its own cloud's boxes.
    """
    warn_once_if_gpu_is_unused()
    return raw.tfsc_points_in_boxes(
        *_in_one_type(as_xyz(positions, "positions")),
        *_in_one_type(_as_boxes(boxes, "boxes")),
        optional_row_splits(points_row_splits, "points_row_splits"),
        optional_row_splits(boxes_row_splits, "boxes_row_splits"),
    )


def _as_boxes(value: TensorLike, name: str, hint: tf.DType = tf.float64) -> tf.Tensor:
    boxes = as_floats(value, name, wide_type(hint))
    if boxes.shape.rank == 1 and boxes.shape[0] == 0:  # from an empty list
        return tf.zeros([0, _COLUMNS], boxes.dtype)
    form = "[N, 7 or more], which starts with x, y, z, length, width, height and heading"
    boxes = with_rank(boxes, 2, name, form)
    if boxes.shape[1] is not None and boxes.shape[1] < _COLUMNS:
        raise ValueError(f"{name}: expected shape {form}, but got {boxes.shape}.")
    return boxes


def _in_one_type(*tensors: tf.Tensor) -> list[tf.Tensor]:
    dtype = tf.float64 if any(each.dtype == tf.float64 for each in tensors) else tf.float32
    return [tf.cast(each, dtype) for each in tensors]


@tf.RegisterGradient("TfscBoxIou")
def _iou_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor]:
    attrs = {name: op.get_attr(name) for name in ("mode", "aligned")}
    return list(raw.tfsc_box_iou_grad(*op.inputs, upstream, **attrs))


@tf.RegisterGradient("TfscBoxIouGrad")
def _refuse_second_order(*_: Any) -> None:
    raise LookupError("box_iou has no second-order gradients.")
