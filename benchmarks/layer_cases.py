"""How to make, call and count the work of each public layer, in ordinary and in odd forms."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_sparseconv as sc

# A processor does about this many multiply-adds in the time that it takes to move one value.
PRODUCTS_PER_OPERATION = 16
RADIUS, PATCH, WINDOW, TOKENS = 1.5, 48, 4, 7


@dataclasses.dataclass(frozen=True)
class Cloud:
    """A layer's possible inputs. Each is made anew, so that it brings no map with it."""

    features: tf.Tensor
    voxels: np.ndarray

    def sparse(self, shift: int = 0) -> sc.SparseTensor:
        voxels = self.voxels.copy()
        voxels[:, 1] += shift
        return sc.SparseTensor(self.features, voxels)

    def coarse(self, stride: int) -> sc.SparseTensor:
        return sc.nn.pool(self.sparse(), [[0] * (self.voxels.shape[1] - 1)], stride)

    def points(self) -> sc.PointTensor:
        return sc.PointTensor(self.features, self.positions(), batch_index=self.voxels[:, 0])

    def positions(self) -> np.ndarray:
        return self.voxels[:, 1:] + 0.25

    def for_each_item(self, *rows: int) -> tf.Tensor:
        return tf.ones([self.voxels[-1, 0] + 1, *rows, self.features.shape[1]])


def _nothing(*_: Any) -> float:
    return 0


@dataclasses.dataclass(frozen=True)
class Case:
    """`work(layer, inputs, output)` counts the operations besides reading and writing those."""

    form: str
    make: Callable[[int], keras.Layer]  # from the number of channels
    inputs: Callable[[Cloud], Any] = Cloud.sparse
    work: Callable[[Any, Any, Any], float] = _nothing
    call: Callable[[Any, Any], Any] = lambda layer, inputs: layer(inputs)
    rank: int = 3


def _rows(x: Any) -> int:
    return len(sc.features(x))


def _per_pair(layer: Any, x: Any) -> float:
    """One operation for the pair itself, and then its sums or its products."""
    if not hasattr(layer, "kernel"):
        return 1 + x.shape[1]
    return 1 + max(x.shape[1], np.prod(layer.kernel.shape[-2:]) / PRODUCTS_PER_OPERATION)


def _window_work(layer: Any, x: sc.SparseTensor, y: sc.SparseTensor) -> float:
    transposed = isinstance(layer, sc.layers.ConvTranspose | sc.layers.UpSampling)
    lists = x.manager.kernel_map(layer._offsets, x.tensor_stride, y.tensor_stride, transposed, y)
    return len(lists.neighbors_index) * _per_pair(layer, x)


def _point_work(layer: Any, points: sc.PointTensor, _: Any) -> float:
    ends = np.cumsum(np.bincount(points.batch_index))
    splits = dict.fromkeys(["points_row_splits", "queries_row_splits"], np.r_[0, ends])
    found = sc.ops.fixed_radius_search(points.positions, points.positions, RADIUS, **splits)
    return len(found[0]) * (3 + 8 * points.shape[1] + _per_pair(layer, points))  # 8 corners


def _grid_inputs(cloud: Cloud) -> tuple[tf.Tensor, tf.RaggedTensor]:
    positions = np.float32(cloud.positions())
    return cloud.features, tf.RaggedTensor.from_value_rowids(positions, cloud.voxels[:, 0])


def _grid_work(layer: Any, inputs: Any, _: Any) -> float:
    cells = np.column_stack([inputs[1].value_rowids(), inputs[1].values])
    manager = sc.CoordinateManager(np.int32(np.floor(cells)))
    pairs = len(manager.kernel_map(sc.offsets.cube(3, 3), 1, 1).neighbors_index)
    return pairs * _per_pair(layer, inputs[0])


def _attention_work(keys: Callable[[Any], float]) -> Callable[[Any, Any, Any], float]:
    def work(_: Any, inputs: Any, y: sc.SparseTensor) -> float:
        products = 4 * y.shape[1] ** 2 + (2 * y.shape[1] + 8) * keys(inputs)  # 8 for the softmax
        return _rows(y) * (6 * y.shape[1] + products / PRODUCTS_PER_OPERATION)

    return work


def _keys_in_window(x: sc.SparseTensor) -> float:
    counts = np.bincount(x.manager.parent_rows(1, WINDOW))
    return (counts**2).sum() / counts.sum()


def _window_cases(name: str, kind: Any) -> Iterator[Case]:
    """A layer of fixed rank has its usual form. The general one has the odd forms."""
    fixed = re.search(r"(\d)D", name)
    rank, first = (int(fixed[1]), ()) if fixed else (3, (3,))
    goes_up = "Transpose" in name or "UpSampling" in name
    if "Conv" in name:
        forms = [(2, 2, {})] if goes_up else [(3, 1, {})]
        odd = [(5, 1, {"dilation_rate": 2}), (8, 8, {})]
        odd += [(3, 2, {"depth_multiplier": 3} if "Depthwise" in name else {"normalize": True})]
    else:
        forms, odd = [(2, 2, {})], [(3, 2, {}), (7, 1, {"region": "cross"}), (16, 16, {})]
    for size, stride, options in forms if fixed else [*odd, (2, 2, {"expand": True})]:

        def make(channels: int, window: Any = (size, stride), options: Any = options) -> Any:
            filters = (channels,) if name.startswith("Conv") else ()
            return kind(*first, *filters, *window, **options)

        def inputs(cloud: Cloud, stride: int = stride) -> sc.SparseTensor:
            return cloud.coarse(stride) if goes_up else cloud.sparse()

        form = ", ".join([f"size {size}", f"stride {stride}", *options])
        yield Case(form, make, inputs, _window_work, rank=rank)


def _other_cases(kind: Any) -> dict[str, list[Case]]:
    def new(*args: Any, **options: Any) -> Callable[[int], Any]:
        return lambda _: kind(*args, **options)

    def training(layer: Any, x: Any) -> Any:
        return layer(x, training=True)

    def merging(layer: Any, points: sc.PointTensor, _: Any) -> float:
        return _rows(points) * _per_pair(layer, points)

    plain = [Case("", new())]
    united = [Case("", new(), lambda c: [c.sparse(), c.sparse(shift=1)])]
    on_grid = Case(
        "",
        lambda channels: kind(channels, 3),
        _grid_inputs,
        _grid_work,
        lambda layer, inputs: layer(inputs[0], inputs[1], inputs[1], 1.0),
    )
    return {
        **dict.fromkeys(["GlobalAveragePooling", "GlobalMaxPooling", "GlobalSumPooling"], plain),
        **dict.fromkeys(["InstanceNormalization", "LayerNormalization"], plain),
        **dict.fromkeys(["ToCoordinates", "ToFeatures"], plain),
        **dict.fromkeys(["ConcatenateUnion", "Union"], united),
        "SparseConv": [on_grid],
        "SparseConvTranspose": [on_grid],
        "BatchNormalization": [Case("training", new("relu"), call=training)],
        "Broadcast": [Case("add", new("add"), lambda c: [c.sparse(), c.for_each_item()])],
        "CollapseAxis": [Case(how, new(2, reduce=how)) for how in ("sum", "max")],
        "ContinuousConv": [
            Case(
                "",
                lambda channels: kind(channels, 3),
                Cloud.points,
                _point_work,
                lambda layer, points: layer(points, extents=2 * RADIUS),
            )
        ],
        "CrossAttention": [
            Case(
                "",
                new(1),
                lambda c: [c.sparse(), c.for_each_item(TOKENS)],
                _attention_work(lambda _: TOKENS),
            )
        ],
        "Devoxelize": [
            Case("nearest", new(), lambda c: [c.sparse(), c.points()]),
            Case(
                "linear",
                new("linear", normalize=True),
                lambda c: [c.sparse(), c.points()],
                lambda layer, _, y: 8 * _rows(y) * _per_pair(layer, y),
            ),
        ],
        "GroupNormalization": [Case("one group", new(1))],
        "Pointwise": [Case("ReLU", lambda _: kind(keras.layers.ReLU()))],
        "Prune": [Case("", new(), lambda c: [c.sparse(), c.features[:, 0] > 0])],
        "SerializedAttention": [
            Case(order, new(1, PATCH, order), work=_attention_work(lambda _: PATCH))
            for order in ("z", "hilbert")
        ],
        "ToDense": [Case("", new())],
        "ToPoints": [
            Case(
                "",
                new(),
                lambda c: {"features": c.features, "positions": tf.constant(c.positions())},
            )
        ],
        "ToSparse": [
            Case(
                "", new(), lambda c: {"features": c.features, "coordinates": tf.constant(c.voxels)}
            )
        ],
        "Voxelize": [
            Case(how, new(how, 2), Cloud.points, merging) for how in ("mean", "max", "first")
        ],
        "WindowAttention": [Case("", new(1, WINDOW), work=_attention_work(_keys_in_window))],
        "WithTensorStride": [Case("", new(3))],
    }


def cases_of(name: str) -> list[Case]:
    """Empty if nobody has said how to time this layer."""
    kind = getattr(sc.layers, name)
    if issubclass(kind, sc.layers._base.WindowLayer):
        return list(_window_cases(name, kind))
    return _other_cases(kind).get(name, [])
