"""CenterPoint (Yin, Zhou and Krähenbühl, 2021), as OpenPCDet builds it on voxels."""

import functools
import inspect
import math
import types
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .._arguments import integer, refuse_unknown, row_count, voxel_sizes
from .._keras.private import sublayers
from .._keras.step import Step, TakenLoss, announced, current_step
from .._primitives.replicas import replica_count
from .._tensors import PointTensor, SparseTensor
from .._trainer import Model
from .._trainer.joined_loss import replica_share
from .._trainer.loss_log import logged_loss
from ..data._caps import grid_shape, in_range, within_caps
from ..data._elements import class_names
from ..layers._base import register
from ..layers._inputs import _part
from ._centerpoint_decoding import HeadOutput, Tensors, detections, proposals, row_splits
from ._centerpoint_layers import Backbone2D, Backbone3D, DenseHead, every_cell
from ._centerpoint_targets import BRANCHES, Grid, losses, near, targets
from ._detector_batches import Batch, Boxes, cloud_count, points_of, true_boxes
from ._second import LEAST_HEIGHT

_STRIDE = 8  # voxels along a cell of the map
_VELOCITY_WEIGHT = 0.2


@register
class CenterPoint(Model):
    """Finds boxes in clouds. Train it with `compile(optimizer)` and `fit`, and then call `detect`.

    A batch is the dict of `sc.PointInput`. For training it also has `"boxes"`, `"box_labels"` and
    `"box_row_splits"`, as `sc.data.batch` gives them. Calling the model gives a dict of maps
    `[clouds, x, y, channels]`, with keys such as `"head0.hm"`. Each argument is also an attribute.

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
    trainable: bool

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
        # Keras would log these metrics in training too, and a SavedModel would hold this graph.
        self._untracked = types.SimpleNamespace(metrics=[], key=None, graph=None)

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
        box = {name: size for name, size in BRANCHES.items() if velocity or name != "vel"}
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
        declared = {
            "positions": tf.zeros([0, 3], tf.float64),
            "features": tf.zeros([0, self.in_channels], self.variable_dtype),
            "batch_index": tf.zeros([0], tf.int32),
        }
        self._input_types.add([declared], {})  # or an export would ask for the first batch's boxes

    @property
    def _grid(self) -> Grid:
        cell = _STRIDE * np.array(self.voxel_size[:2])
        return Grid(np.array(self.point_range[:2]), cell, np.array(self.backbone_3d.sides))

    def get_config(self) -> dict[str, Any]:
        config = {name: getattr(self, name) for name in ("name", "trainable", *_SETTINGS)}
        return {**config, "dtype": self._layer_policy}

    def call(self, inputs: Batch, training: bool | None = None) -> Tensors:
        heads = self.dense_head(self._birds_eye(inputs, training), training=training)
        return {
            f"head{i}.{name}": tf.reshape(rows, [-1, *self.backbone_3d.sides, rows.shape[1]])
            for i, head in enumerate(heads)
            for name, rows in head.items()
        }

    def _by_head(self, maps: Mapping[str, Any]) -> list[Tensors]:
        return [
            {name: _part(maps, f"head{i}.{name}") for name in head.branches}
            for i, head in enumerate(self.dense_head.heads_list)
        ]

    def _birds_eye(self, batch: Batch, training: bool | None) -> SparseTensor:
        occupied = self.backbone_3d(self.voxelize(batch), training=training)
        cells = every_cell(cloud_count(batch), self.backbone_3d.sides)
        return self.backbone_2d([occupied, cells], training=training)

    def voxelize(self, batch: Batch) -> SparseTensor:
        """What the network sees of a batch. Coordinates count from the low corner of the range."""
        given = self._points_of(batch)
        positions = given["positions"]
        rows = tf.concat([tf.cast(positions, self.variable_dtype), given["features"]], 1)
        moved, kept = in_range(positions, self.point_range, self.voxel_size)
        kept &= tf.reduce_all(tf.math.is_finite(rows), axis=1)
        points = self._kept(kept, rows, moved, given["batch_index"])
        if self.max_points or self.max_voxels:
            kept = within_caps(points, self.max_points, self.max_voxels)
            points = self._kept(kept, points.features, points.positions, points.batch_index)
        return points.voxelize("mean")

    def _points_of(self, batch: Batch) -> Tensors:
        return points_of(batch, self.in_channels, self.variable_dtype)

    def _true_boxes(self, batch: Batch) -> Boxes:
        return true_boxes(batch, 9 if self.velocity else 7, len(self.classes))

    def _kept(self, kept: tf.Tensor, *parts: tf.Tensor) -> PointTensor:
        rows = tf.where(kept)[:, 0]
        features, positions, items = (tf.gather(each, rows) for each in parts)
        return PointTensor(features, positions, batch_index=items, voxel_size=self.voxel_size)

    def compile(
        self, optimizer: Any = "rmsprop", loss: Any = None, *, metrics: Any = None, **kwargs: Any
    ) -> None:
        """`evaluate` and validation give each of `metrics` the batch and its detections."""
        if loss is not None:
            raise ValueError("loss: CenterPoint has its own. Compile it without one.")
        given = tf.nest.flatten(metrics or [])
        if not all(isinstance(each, keras.Metric) for each in given):
            raise TypeError(f"metrics: expected ones such as sc.metrics.BoxAP, but got {metrics}.")
        super().compile(optimizer, **kwargs)
        self._untracked.metrics = given

    def get_compile_config(self) -> dict[str, Any] | None:
        config = super().get_compile_config()
        return config and {
            **config,
            "metrics": keras.saving.serialize_keras_object(self._untracked.metrics),
        }

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer:
            self.optimizer.build(self.trainable_variables)

    def test_step(self, data: Any) -> dict[str, Any]:
        batch = keras.utils.unpack_x_y_sample_weight(data)[0]
        with announced(Step()) as step:
            maps = self(batch, training=False)
            logged_loss(self, step, batch, None, maps, None)
        if not self._untracked.metrics:
            return self.get_metrics_result()
        logs, found, boxes = self.get_metrics_result(), self.decode(maps), self._true_boxes(batch)
        splits = row_splits(boxes.items, cloud_count(batch))  # which a batch may lack
        truth = {"boxes": boxes.values, "box_labels": boxes.labels, "box_row_splits": splits}
        for metric in self._untracked.metrics:
            metric.update_state(truth, found)
            result = metric.result()
            logs |= result if isinstance(result, dict) else {metric.name: result}
        return logs

    def reset_metrics(self) -> None:
        super().reset_metrics()
        for metric in self._untracked.metrics:
            metric.reset_state()

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> tf.Tensor:
        """The loss of the maps `y_pred` on the boxes in `x`, and any layer's penalty."""
        boxes, clouds, grid = self._true_boxes(x), cloud_count(x), self._grid
        boxes = boxes.where(near(boxes.values, grid))
        parts = [penalty / replica_count() for penalty in self.losses]
        for names, maps in zip(self.heads, self._by_head(y_pred), strict=True):
            places = [names.index(name) if name in names else -1 for name in (None, *self.classes)]
            own = tf.gather(tf.constant(places, tf.int64), boxes.labels + 1)
            served = boxes._replace(labels=own).where(own >= 0)
            wanted = targets(served, clouds, len(names), grid, self.overlap, self.min_radius)
            focal, errors = losses(maps, wanted, self.code_weights)
            parts.append(self.cls_weight * focal + self.loc_weight * errors)
        loss = replica_share(tf.add_n(parts)) if replica_count() > 1 else tf.add_n(parts)
        if step := current_step():
            step.losses.append(TakenLoss(loss, clouds, y_pred))
        return loss

    def detect(
        self, batch: Batch, score_threshold: float = 0.1, nms_threshold: float | None = 0.7
    ) -> Tensors:
        """The `"boxes"`, `"scores"` and `"labels"` of one batch, cloud by cloud and best first.

        The rows of cloud `i` go from `"row_splits"[i]` to `"row_splits"[i + 1]`.

        Args:
            batch: The dict of `sc.PointInput`. For one cloud, `"batch_index"` may be left out.
            score_threshold: Keeps the boxes whose scores are above it.
            nms_threshold: Drops a box whose IoU from above with a better box of the same head is
                above it. `None` drops none.
        """
        limits = self._limits(score_threshold, nms_threshold)
        points = self._points_of(batch)
        propose = self._traced_proposals() if tf.executing_eagerly() else self._proposals
        return detections(propose(points), row_count(points["row_lengths"]), *limits)

    def decode(
        self,
        maps: Mapping[str, Any],
        score_threshold: float = 0.1,
        nms_threshold: float | None = 0.7,
    ) -> Tensors:
        """What `detect` gives, from the maps that calling the model or `predict` gives."""
        limits, grid = self._limits(score_threshold, nms_threshold), self._grid

        def codes_at(head: Mapping[str, Any], cells: tf.Tensor) -> Tensors:
            return {name: tf.gather_nd(head[name], cells) for name in BRANCHES if name in head}

        heads = [
            HeadOutput(head["hm"], labels, functools.partial(codes_at, head))
            for head, labels in zip(self._by_head(maps), self._labels_by_head(), strict=True)
        ]
        return detections(proposals(heads, grid, self.top_k), row_count(heads[0].logits), *limits)

    def _limits(self, least: float, most: float | None) -> tuple[Any, float, float | None]:
        most = None if most is None else _number(most, "nms_threshold", most=1)
        return self.center_range, _number(least, "score_threshold", most=1), most

    def _labels_by_head(self) -> list[list[int]]:
        return [[self.classes.index(name) for name in names] for names in self.heads]

    def _proposals(self, points: Batch) -> Tensors:
        """The boxes' branches run only where a box is proposed."""
        x = self.dense_head.shared_conv(self._birds_eye(points, False), training=False)
        heads = [
            HeadOutput(
                head.branches["hm"](x, training=False),
                labels,
                functools.partial(head.codes_at, x, self.backbone_3d.sides),
            )
            for head, labels in zip(self.dense_head.heads_list, self._labels_by_head(), strict=True)
        ]
        return proposals(heads, self._grid, self.top_k)

    def _traced_proposals(self) -> Callable[[Tensors], Tensors]:
        """Only a graph is fused. Quantizing, a checkpoint or a new setting can outdate one."""
        layers = sublayers(self, recursive=True)
        states = [(each.dtype_policy.name, vars(each).get("epsilon")) for each in layers]
        key = states, self.get_config()
        if self._untracked.key != key:
            specs = {
                "positions": tf.TensorSpec([None, 3], tf.float64),
                "features": tf.TensorSpec([None, self.in_channels], self.variable_dtype),
                "batch_index": tf.TensorSpec([None], tf.int64),
                "row_lengths": tf.TensorSpec([None]),
            }
            self._untracked.graph = tf.function(self._proposals, [specs], autograph=False)
            self._untracked.key = key
        return self._untracked.graph


_SETTINGS = tuple(inspect.signature(CenterPoint.__init__).parameters)[1:-2]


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
    if not (isinstance(given, Real) and 0 <= float(given) <= most and math.isfinite(given)):
        raise ValueError(f"{name}: expected a number from 0 to {most}, but got {given!r}.")
    return float(given)


def _code_weights(given: Any, velocity: bool) -> tuple[float, ...]:
    default = (1.0,) * 8 + (_VELOCITY_WEIGHT,) * 2 * velocity
    if given is not None and np.shape(given) != (len(default),):
        raise ValueError(f"code_weights: expected {len(default)} numbers, but got {given!r}.")
    return default if given is None else tuple(_number(each, "code_weights") for each in given)
