"""The point tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import _native, offsets
from .._arguments import (
    STEPS_PER_VOXEL,
    PerAxis,
    Stride,
    TensorLike,
    as_features,
    as_floats,
    checked,
    one_of,
    resolved,
    row_count,
    same_rows,
    spatial_rank,
    voxel_sizes,
    wide_type,
    with_rank,
)
from .._keras.hook import KEEP_FLOAT64, guard
from .._keras.private import batched_by, copyable_to_devices, is_shape_placeholder
from .._keras.step import note_batch_index
from .._library import raw, warn_once_if_gpu_is_unused
from .._primitives import reduction
from .._primitives.interpolation import corner_weights
from .._primitives.maps import Map, gather_map
from .extension import assemble, refuse_batching, unknown_handle
from .manager import CoordinateManager, as_integer_input, wrap_manager
from .rows import Rows
from .sparse import SparseTensor, as_sparse, on_voxels


def _as_positions(value: TensorLike) -> tf.Tensor:
    positions = with_rank(as_floats(value, "positions", tf.float64), 2, "positions", "[N, D]")
    if positions.dtype not in (tf.float32, tf.float64):
        raise TypeError(
            f"positions: expected float32 or float64, but got {positions.dtype.name}. "
            f"{KEEP_FLOAT64}"
        )
    if not 1 <= (positions.shape[1] or 0) <= _native.MAX_RANK:
        raise ValueError(
            f"positions: expected 1 to {_native.MAX_RANK} columns, known while tracing, "
            f"but got shape {positions.shape}."
        )
    return positions


@copyable_to_devices
@batched_by(refuse_batching)
class PointTensor(Rows, tf.experimental.ExtensionType):
    """Feature rows at continuous positions. Casts touch the features only.

    A point lies in the voxel `floor(positions / voxel_size)`, computed in float64. The maps and
    weights between points and voxels are built once, and shared with `with_features` copies.

    Args:
        features: `[N, C]` floats.
        positions: `[N, D]`, float32 or float64, all finite. In float32 they must lie within
            131,072 voxels of the origin.
        batch_index: `[N]` integers; by default all 0.
        voxel_size: One size, or one for each axis.

    Each argument is also an attribute.
    """

    __name__ = "tf_sparseconv.PointTensor"
    features: tf.Tensor
    positions: tf.Tensor
    batch_index: tf.Tensor
    voxel_size: tuple[float, ...]  # empty while Keras infers shapes
    _handle: tf.Tensor
    _manager: CoordinateManager

    def __init__(
        self,
        features: TensorLike,
        positions: TensorLike,
        *,
        batch_index: TensorLike | None = None,
        voxel_size: float | Sequence[float] = 1.0,
    ) -> None:
        positions = _as_positions(positions)
        sizes = voxel_sizes(voxel_size, positions.shape[1])
        features = same_rows(as_features(features), "features", positions, "positions")
        if batch_index is None:
            batch_index = tf.zeros([row_count(positions)], tf.int32)
        batch_index = as_integer_input(batch_index, "batch_index")
        batch_index = with_rank(batch_index, 1, "batch_index", "[N]")
        warn_once_if_gpu_is_unused()
        guard().refuse_cut_clouds(positions)
        least_step = np.divide(sizes, STEPS_PER_VOXEL)
        positions = resolved(
            guard().refuse_narrowed(positions, least_step, "positions"), least_step
        )
        handle, manager = raw.tfsc_points(tf.cast(positions, tf.float64), batch_index, sizes)
        self.features = features
        self.positions = positions
        self.batch_index = tf.cast(batch_index, tf.int32)
        self.voxel_size = sizes
        self._handle = handle
        self._manager = wrap_manager(manager, len(sizes))
        self._note_batch_index()

    def _note_batch_index(self) -> None:
        note_batch_index(self.batch_index, lambda: self.batch_size)

    def __repr__(self) -> str:
        return (
            f"PointTensor(shape={self.features.shape}, dtype={self.dtype.name}, "
            f"voxel_size={self.voxel_size})"
        )

    @property
    def batch_size(self) -> tf.Tensor:
        """The largest batch index plus one."""
        return self._manager.batch_size

    def voxelize(
        self, reduce: str = "mean", tensor_stride: PerAxis = 1, target: SparseTensor | None = None
    ) -> SparseTensor:
        """Each voxel's `"mean"`, `"sum"`, `"max"` or `"first"` of its points.

        All strides share one manager. With `target`, the result has that tensor's voxels and
        stride: points outside them are left out, and voxels without points get 0.
        """
        one_of(reduce, reduction.MERGE_MODES, "reduce")
        manager, stride = self._manager, self._manager._stride(tensor_stride)
        if target is not None:
            target = self._check_voxels(target, "target")
            if target.tensor_stride and set(stride) - {1} and stride != target.tensor_stride:
                raise ValueError(f"target: has tensor stride {target.tensor_stride}, not {stride}.")
            manager, stride = target.manager, target.tensor_stride
        over = self._voxel_map(manager, stride, linear=False).reversed()
        return on_voxels(reduction.reduce(self.features, over, reduce), manager, stride)

    def devoxelize(
        self, x: SparseTensor, mode: str = "nearest", normalize: bool = False
    ) -> "PointTensor":
        """The features of `x` at these points; 0 where there is no voxel.

        `"nearest"` reads the voxel that holds the point. `"linear"` interpolates between the `2**D`
        around it, where a voxel's value sits at its coordinate, the low corner of its cell. Missing
        corners count as 0; `normalize` divides by the weight of those present, plus 1e-8.
        """
        x = self._check_voxels(x, "x")
        linear = one_of(mode, ("nearest", "linear"), "mode") == "linear"
        over = self._voxel_map(x.manager, x.tensor_stride, linear)
        if not linear:
            return self._replace(reduction.reduce(x.features, over))
        weights = self._weights(x.tensor_stride, x.dtype)
        if normalize:
            ones = tf.ones([row_count(x.features), 1], weights.dtype)
            weights /= reduction.reduce(ones, over, weights=tf.reshape(weights, [-1])) + 1e-8
        return self._replace(reduction.reduce(x.features, over, weights=tf.reshape(weights, [-1])))

    def splat(self) -> SparseTensor:
        """Adds each point's features, by multilinear weights, to the `2**D` voxels around it."""
        rank = len(self.voxel_size)
        stride = (1,) * rank
        corners = offsets.cube(2, rank) if rank else np.zeros((1, 0), np.int32)
        manager = self._manager._expand(corners, stride, stride)
        over = self._voxel_map(manager, stride, linear=True).reversed()
        weights = tf.reshape(self._weights(stride, self.dtype), [-1])
        return on_voxels(reduction.reduce(self.features, over, weights=weights), manager, stride)

    def _check_voxels(self, value: Any, name: str) -> SparseTensor:
        x = as_sparse(value, name)
        if x.tensor_stride and self.voxel_size and len(x.tensor_stride) != len(self.voxel_size):
            raise ValueError(
                f"{name}: has {len(x.tensor_stride)} axes, but the points {len(self.voxel_size)}."
            )
        return x

    def _voxel_map(self, manager: CoordinateManager, stride: Stride, linear: bool) -> Map:
        handles = self._handle, manager._handle
        return Map(raw.tfsc_point_map(*handles, tensor_stride=stride, linear=linear))

    def _weights(self, stride: Stride, dtype: tf.DType) -> tf.Tensor:
        cell = np.multiply(self.voxel_size, stride) if self.voxel_size and stride else 1.0
        scaled = tf.cast(self.positions, tf.float64) / cell
        return corner_weights(self._handle, scaled, stride, wide_type(dtype))

    def _features_of(self, other: "PointTensor") -> tf.Tensor:
        if self._shares_rows(other):
            return other.features
        same = self._lies_like(other)
        return checked(other.features, same, "operands: must lie on the same points, in one order.")

    def _shares_rows(self, other: "PointTensor") -> bool:
        return other._handle is self._handle

    def _places(self) -> tf.Tensor:
        parts = tf.cast(self.batch_index, tf.float64)[:, tf.newaxis], self.positions
        return tf.concat([tf.cast(each, tf.float64) for each in parts], axis=1)

    def _batch_map(self) -> Map:
        return gather_map(self.batch_index, self.batch_size)

    def _spec(self) -> tf.TypeSpec:
        spec: Any = self.Spec  # ExtensionType gives it its constructor
        return spec(
            tf.TensorSpec(self.shape, self.dtype),
            tf.TensorSpec([None, self.positions.shape[1]], self.positions.dtype),
            tf.TensorSpec([None], tf.int32),
            self.voxel_size,
            tf.TensorSpec([], tf.variant),
            tf.type_spec_from_value(self._manager),
        )

    class Spec:
        shape = property(lambda self: self.features.shape)
        dtype = property(lambda self: self.features.dtype)


def as_points(value: Any, name: str = "points") -> PointTensor:
    if isinstance(value, PointTensor):
        return value
    if is_shape_placeholder(value):
        return assemble(
            PointTensor,
            features=value,
            positions=tf.compat.v1.placeholder(tf.float64, [None, None]),
            batch_index=tf.compat.v1.placeholder(tf.int32, [None]),
            voxel_size=(),
            _handle=unknown_handle(),
            _manager=wrap_manager(unknown_handle(), 0),
        )
    raise TypeError(
        f"{name}: expected a PointTensor, but got {type(value).__qualname__}. Make one with "
        "sc.PointTensor or ToPoints. If an earlier layer dropped the positions, wrap it in "
        "sc.layers.Pointwise. SPVCNN keeps them with num_classes=None. "
        "tf.recompute_grad and keras.remat drop them too: use sc.models.Recompute."
    )


def positions(points: TensorLike, rank: int = 3) -> tf.Tensor:
    """The `[N, rank]` positions of a point tensor; see `coordinates`."""
    points, rank = as_points(points), spatial_rank(rank)
    return (
        points.positions if points.voxel_size else tf.ensure_shape(points.positions, [None, rank])
    )
