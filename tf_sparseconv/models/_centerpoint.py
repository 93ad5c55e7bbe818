"""CenterPoint (Yin, Zhou and Krähenbühl, 2021), as OpenPCDet builds it on voxels."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import ops
from .._arguments import (
    as_features,
    as_integers,
    as_xyz,
    checked,
    integer,
    refuse_unknown,
    row_count,
    same_rows,
    voxel_sizes,
    with_rank,
)
from .._keras.step import TakenLoss, current_step
from .._primitives.maps import rows_of_entries
from .._primitives.replicas import replica_count
from .._tensors import PointTensor, SparseTensor
from .._trainer import Model
from .._trainer.joined_loss import replica_share
from ..data._caps import grid_shape, in_range, within_caps
from ..data._elements import class_names
from ..layers._base import register
from ..layers._inputs import _part
from . import _centerpoint_coding as coding
from ._centerpoint_layers import Backbone2D, Backbone3D, DenseHead, every_cell
from ._second import LEAST_HEIGHT

_STRIDE = 8  # voxels along a cell of the map
_VELOCITY_WEIGHT = 0.2

Tensors = dict[str, tf.Tensor]


@register
class CenterPoint(Model):
    """Finds boxes in clouds. Train it with `compile(optimizer)` and `fit`, and then call `detect`.

    A batch is the dict of `sc.PointInput`. For training it also has `"boxes"`, `"box_labels"` and
    `"box_row_splits"`, as `sc.data.batch` gives them. Calling the model gives a dict of maps
    `[clouds, x, y, channels]` for each head. Each argument is also an attribute.

    Args:
        in_channels: The number of features, which may be 0. The model puts x, y and z before them.
        classes: Their names. Labels count them from 0, and a box with the label -1 is left out.
        point_range: `(x0, y0, z0, x1, y1, z1)`. Points outside it are left out.
        voxel_size: One size, or one for each axis. A cell of the maps is 8 voxels wide.
        heads: The names of each head's classes. By default, one head has them all.
        velocity: Gives the boxes two more columns, `vx` and `vy`. An unknown one may be NaN.
        max_points: A voxel's features are the mean of its first so many points, or of all.
        max_voxels: Each cloud keeps its first so many voxels, or all.
        top_k: How many boxes each head proposes for a cloud.
        width: Multiplies every number of channels.
        center_range: `detect` keeps the boxes whose centres lie in it. By default, `point_range`.
        overlap: The larger it is, the narrower is the peak that a box makes in its heatmap.
        min_radius: The least radius of that peak, in cells.
        cls_weight: Multiplies the loss on the heatmaps.
        loc_weight: Multiplies the loss on the boxes.
        code_weights: Factors for the errors of x, y, z, the three sizes, the heading's cosine and
            sine, and any velocity. By default they are 1, and 0.2 for the velocity.
    """

    _saves_its_policy = True

    def __init__(
        self,
        in_channels: int,
        classes: Sequence[str],
        point_range: Sequence[float],
        voxel_size: float | Sequence[float],
        *,
        heads: Sequence[Sequence[str]] | None = None,
        velocity: bool = False,
        max_points: int | None = 5,
        max_voxels: int | None = None,
        top_k: int = 500,
        width: float = 1.0,
        center_range: Sequence[float] | None = None,
        overlap: float = 0.1,
        min_radius: int = 2,
        cls_weight: float = 1.0,
        loc_weight: float = 2.0,
        code_weights: Sequence[float] | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        refuse_unknown(kwargs, [*_SETTINGS, "dtype", "name", "trainable"], "CenterPoint")
        policy = keras.dtype_policies.get(dtype)
        super().__init__(dtype=policy, **kwargs)
        self.autocast = False  # the voxels' means are taken first
        self._layer_policy = policy.name

        self.in_channels = integer(in_channels, "in_channels", 0)
        self.classes = class_names(classes)
        self.heads = _heads(heads, self.classes)
        self.point_range = _range(point_range, "point_range")
        self.voxel_size = voxel_sizes(voxel_size, 3)
        self.velocity = bool(velocity)
        self.max_points = None if max_points is None else integer(max_points, "max_points")
        self.max_voxels = None if max_voxels is None else integer(max_voxels, "max_voxels")
        self.top_k = integer(top_k, "top_k")
        self.center_range = _range(
            point_range if center_range is None else center_range, "center_range"
        )
        self.overlap = _number(overlap, "overlap", most=1)
        self.min_radius = integer(min_radius, "min_radius", 0)
        self.cls_weight = _number(cls_weight, "cls_weight")
        self.loc_weight = _number(loc_weight, "loc_weight")
        self.code_weights = _code_weights(code_weights, self.velocity)

        shape = grid_shape(self.point_range, self.voxel_size).tolist()
        if shape[2] < LEAST_HEIGHT:
            raise ValueError(
                f"voxel_size: the backbone needs {LEAST_HEIGHT} voxels or more along z, but "
                f"point_range holds {shape[2]}. Give z a smaller size, or a larger range."
            )
        box = {name: size for name, size in coding.BRANCHES.items() if velocity or name != "vel"}
        widths = [{**box, "hm": len(names)} for names in self.heads]
        self.backbone_3d = Backbone3D(shape, width, dtype=policy, name="backbone_3d")
        self.backbone_2d = Backbone2D(width, dtype=policy, name="backbone_2d")
        self.dense_head = DenseHead(widths, width, dtype=policy, name="dense_head")
        self.width = float(width)

        self.backbone_3d.build((None, 3 + self.in_channels))
        self.backbone_2d.build([(None, self.backbone_3d.filters), (None, 1)])
        self.dense_head.build(self.backbone_2d.compute_output_shape(None))
        self.trainable = self.trainable  # passes it on to the layers
        self.built = True

    @property
    def _grid(self) -> coding.Grid:
        cell = _STRIDE * np.array(self.voxel_size[:2])
        return coding.Grid(np.array(self.point_range[:2]), cell, np.array(self.backbone_3d.sides))

    def get_config(self) -> dict[str, Any]:
        config = {name: getattr(self, name) for name in ("name", "trainable", *_SETTINGS)}
        return {**config, "dtype": self._layer_policy}

    def call(self, inputs: Mapping[str, Any], training: bool | None = None) -> list[Tensors]:
        heads = self.dense_head(self._birds_eye(inputs, training), training=training)
        sides = self.backbone_3d.sides
        return [{k: tf.reshape(x, [-1, *sides, x.shape[1]]) for k, x in h.items()} for h in heads]

    def _birds_eye(self, batch: Mapping[str, Any], training: bool | None) -> SparseTensor:
        occupied = self.backbone_3d(self.voxelize(batch), training=training)
        cells = every_cell(_cloud_count(batch), self.backbone_3d.sides)
        return self.backbone_2d([occupied, cells], training=training)

    def voxelize(self, batch: Mapping[str, Any]) -> SparseTensor:
        """What the network sees of a batch. Coordinates count from the low corner of the range."""
        positions = tf.cast(as_xyz(_part(batch, "positions"), "positions"), tf.float64)
        features = same_rows(
            as_features(_part(batch, "features")), "features", positions, "positions"
        )
        if features.shape[1] != self.in_channels:
            raise ValueError(
                f"features: expected shape [N, {self.in_channels}], but got {features.shape}. "
                "The model adds x, y and z itself."
            )
        rows = tf.concat([tf.cast(each, self.variable_dtype) for each in (positions, features)], 1)
        moved, kept = in_range(positions, self.point_range, self.voxel_size)
        kept &= tf.reduce_all(tf.math.is_finite(rows), axis=1)
        points = self._points(kept, rows, moved, _items(batch))
        if self.max_points or self.max_voxels:
            kept = within_caps(points, self.max_points, self.max_voxels)
            points = self._points(kept, points.features, points.positions, points.batch_index)
        return points.voxelize("mean")

    def _points(self, kept: tf.Tensor, *parts: tf.Tensor) -> PointTensor:
        rows = tf.where(kept)[:, 0]
        features, positions, items = (tf.gather(each, rows) for each in parts)
        return PointTensor(features, positions, batch_index=items, voxel_size=self.voxel_size)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> tf.Tensor:
        """The loss of the maps `y_pred` on the boxes in `x`, and any layer's penalty."""
        if self.loss is not None:
            raise ValueError("loss: CenterPoint has its own. Compile it without one.")
        boxes, clouds, grid = self._true_boxes(x), _cloud_count(x), self._grid
        boxes = boxes.where(coding.near(boxes.values, grid))
        parts = [penalty / replica_count() for penalty in self.losses]
        for names, maps in zip(self.heads, y_pred, strict=True):
            places = [names.index(name) if name in names else -1 for name in (None, *self.classes)]
            own = tf.gather(tf.constant(places, tf.int64), boxes.labels + 1)
            served = boxes._replace(labels=own).where(own >= 0)
            wanted = coding.targets(served, clouds, len(names), grid, self.overlap, self.min_radius)
            focal, errors = coding.losses(maps, wanted, self.code_weights)
            parts.append(self.cls_weight * focal + self.loc_weight * errors)
        loss = replica_share(tf.add_n(parts)) if replica_count() > 1 else tf.add_n(parts)
        if step := current_step():
            step.losses.append(TakenLoss(loss, clouds, y_pred))
        return loss

    def _true_boxes(self, batch: Mapping[str, Any]) -> coding.Boxes:
        boxes, columns = as_features(_part(batch, "boxes"), "boxes"), 9 if self.velocity else 7
        if (boxes.shape[1] or 0) < columns:
            raise ValueError(
                f"boxes: expected {columns} columns or more with velocity={self.velocity}, but got "
                f"shape {boxes.shape}."
            )
        boxes = tf.cast(boxes[:, :columns], tf.float64)
        is_valid = tf.math.is_finite(boxes) | (tf.math.is_nan(boxes) & (np.arange(columns) >= 7))
        faulty = tf.where(~tf.reduce_all(is_valid, axis=1))[:, 0]
        boxes = checked(boxes, tf.size(faulty) == 0, "boxes: these rows are not finite:", faulty)

        labels = same_rows(_vector(batch, "box_labels"), "box_labels", boxes, "boxes")
        is_known = tf.reduce_all((labels >= -1) & (labels < len(self.classes)))
        message = f"box_labels: must count the {len(self.classes)} classes from 0, or be -1. Got"
        labels = checked(labels, is_known, message, labels)

        count = row_count(boxes)
        if "box_row_splits" not in batch:
            message = "box_row_splits: are needed, because the batch has several clouds."
            items = checked(tf.zeros([count], tf.int64), _cloud_count(batch) <= 1, message)
            return coding.Boxes(boxes, labels, items)
        splits = _vector(batch, "box_row_splits")
        padded = tf.concat([[0], splits, [count]], 0)  # a replica without a batch has no splits
        steps = padded[1:] - padded[:-1]
        rises = tf.reduce_all(steps >= 0) & (steps[0] == 0) & (steps[-1] == 0)
        message = "box_row_splits: must rise from 0 to the number of boxes, but are"
        items = rows_of_entries(checked(splits, rises, message, splits), count)
        return coding.Boxes(boxes, labels, items)

    def detect(
        self,
        batch: Mapping[str, Any],
        score_threshold: float = 0.1,
        nms_threshold: float | None = 0.7,
    ) -> Tensors:
        """The `"boxes"`, `"scores"` and `"labels"` of one batch, cloud by cloud and best first.

        The rows of cloud `i` go from `"row_splits"[i]` to `"row_splits"[i + 1]`.

        Args:
            batch: The dict of `sc.PointInput`. For one cloud, `"batch_index"` may be left out.
            score_threshold: Keeps the boxes whose scores are above it.
            nms_threshold: Drops a box whose IoU from above with a better box of the same head is
                above it. `None` drops none.
        """
        least = _number(score_threshold, "score_threshold", most=1)
        most = None if nms_threshold is None else _number(nms_threshold, "nms_threshold", most=1)
        points = {"positions": as_xyz(_part(batch, "positions"), "positions")}
        points["features"] = as_features(_part(batch, "features"))
        points["batch_index"] = _items(batch)
        points["row_lengths"] = tf.zeros([_cloud_count(batch)])  # only their number is read
        propose = self._traced_proposals() if tf.executing_eagerly() else self._proposals
        return self._chosen(propose(points), row_count(points["row_lengths"]), least, most)

    def _traced_proposals(self) -> Callable[[Tensors], Tensors]:
        """Only a graph is fused. Quantizing replaces the variables that an earlier one read."""
        key = [id(each) for each in self.variables]
        if vars(self).get("_traced", (None,))[0] != key:
            traced = tf.function(self._proposals, autograph=False, reduce_retracing=True)
            vars(self)["_traced"] = key, lambda points: traced(points)  # hidden from SavedModels
        return self._traced[1]

    def _proposals(self, batch: Mapping[str, Any]) -> Tensors:
        x = self.dense_head.shared_conv(self._birds_eye(batch, False), training=False)
        found = []
        for index, head in enumerate(self.dense_head.heads_list):
            rows = head(x, training=False)
            scores, own, cells = coding.best_cells(rows.pop("hm"), self._grid, self.top_k)
            chosen = self._grid.rows(cells[:, 0], cells[:, 1:])
            codes = {name: tf.gather(each, chosen) for name, each in rows.items()}
            labels = [self.classes.index(name) for name in self.heads[index]]
            found.append(
                {
                    "boxes": coding.decoded(codes, cells, self._grid),
                    "scores": scores,
                    "labels": tf.gather(tf.constant(labels, tf.int64), own),
                    "items": cells[:, 0],
                    "heads": tf.zeros_like(own) + index,
                }
            )
        return _best_first(found, [self._grid.count(len(x), self.top_k) for x in self.heads])

    def _chosen(
        self, found: Tensors, clouds: tf.Tensor, least: float, most: float | None
    ) -> Tensors:
        boxes, (low, high) = found["boxes"], np.split(np.array(self.center_range), 2)
        is_inside = tf.reduce_all((boxes[:, :3] >= low) & (boxes[:, :3] <= high), axis=1)
        is_finite = tf.reduce_all(tf.math.is_finite(boxes), axis=1)  # a size can overflow
        found = _rows_of(found, tf.where((found["scores"] > least) & is_inside & is_finite)[:, 0])
        if most is not None:
            groups = {"row_splits": _splits(found["items"], clouds), "classes": found["heads"]}
            found = _rows_of(found, ops.box_nms(found["boxes"], found["scores"], most, **groups))
        return {
            "boxes": found["boxes"],
            "scores": found["scores"],
            "labels": tf.cast(found["labels"], tf.int32),
            "row_splits": _splits(found["items"], clouds),
        }


_SETTINGS = tuple(inspect.signature(CenterPoint.__init__).parameters)[1:-2]


def _best_first(heads: Sequence[Tensors], counts: Sequence[int]) -> Tensors:
    """Joins the heads' proposals, of which each has its count for every cloud."""
    if len(heads) == 1:
        return heads[0]

    def joined(*parts: tf.Tensor) -> tf.Tensor:
        shaped = [tf.reshape(x, [-1, n, *x.shape[1:]]) for x, n in zip(parts, counts, strict=True)]
        return tf.reshape(tf.concat(shaped, 1), [-1, *parts[0].shape[1:]])

    found, total = tf.nest.map_structure(joined, *heads), sum(counts)
    order = tf.math.top_k(tf.reshape(found["scores"], [-1, total]), total).indices
    return _rows_of(found, found["items"] * total + tf.reshape(tf.cast(order, tf.int64), [-1]))


def _rows_of(arrays: Tensors, rows: tf.Tensor) -> Tensors:
    return {key: tf.gather(each, rows) for key, each in arrays.items()}


def _splits(items: tf.Tensor, clouds: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(items), items + 1, clouds + 1))


def _vector(batch: Mapping[str, Any], key: str) -> tf.Tensor:
    return tf.cast(with_rank(as_integers(_part(batch, key), key), 1, key, "[N]"), tf.int64)


def _items(batch: Mapping[str, Any]) -> tf.Tensor:
    positions = as_xyz(_part(batch, "positions"), "positions")
    if "batch_index" not in batch:
        return tf.zeros([row_count(positions)], tf.int64)
    return same_rows(_vector(batch, "batch_index"), "batch_index", positions, "positions")


def _cloud_count(batch: Mapping[str, Any]) -> tf.Tensor:
    """The last clouds may have no points, and then only the splits or the lengths tell of them."""
    if "batch_index" in batch:
        least = tf.reduce_max(tf.pad(_items(batch) + 1, [[0, 1]]))
    else:
        least = tf.constant(1, tf.int64)
    for key, extra in (("box_row_splits", 1), ("row_lengths", 0)):
        if key in batch:
            count = tf.maximum(row_count(tf.convert_to_tensor(batch[key])) - extra, 0)
            return checked(
                count, count >= least, f"{key}: are too few for this many clouds:", least
            )
    return least


def _heads(given: Any, classes: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
    heads = (classes,) if given is None else given
    are_lists = isinstance(heads, list | tuple) and all(isinstance(x, list | tuple) for x in heads)
    names = [name for head in heads for name in head] if are_lists and all(heads) else []
    if sorted(names, key=str) != sorted(classes):
        raise ValueError(
            f"heads: expected lists that name each of {classes} once, but got {given!r}."
        )
    return tuple(map(tuple, heads))


def _range(given: Any, name: str) -> tuple[float, ...]:
    ends = np.asarray(given)
    if ends.shape != (6,) or ends.dtype.kind not in "fiu" or not np.all(ends[:3] < ends[3:]):
        raise ValueError(f"{name}: expected a rising (x0, y0, z0, x1, y1, z1), but got {given!r}.")
    return tuple(map(float, ends))


def _number(given: Any, name: str, most: float = math.inf) -> float:
    if not (isinstance(given, Real) and 0 <= given <= most and math.isfinite(given)):
        raise ValueError(f"{name}: expected a number from 0 to {most}, but got {given!r}.")
    return float(given)


def _code_weights(given: Any, velocity: bool) -> tuple[float, ...]:
    default = (1.0,) * 8 + (_VELOCITY_WEIGHT,) * 2 * velocity
    if given is not None and np.shape(given) != (len(default),):
        raise ValueError(f"code_weights: expected {len(default)} numbers, but got {given!r}.")
    return default if given is None else tuple(_number(each, "code_weights") for each in given)
