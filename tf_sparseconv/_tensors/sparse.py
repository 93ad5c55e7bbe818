"""The sparse tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._arguments import (
    PerAxis,
    Stride,
    TensorLike,
    as_features,
    one_of,
    per_axis,
    same_rows,
    spatial_rank,
)
from .._keras.hook import guard
from .._keras.private import batched_by, copyable_to_devices, is_shape_placeholder
from .._library import raw
from .._primitives import reduction
from .._primitives.maps import Map, gather_map
from . import conversions
from .extension import assemble, record, refuse_batching, unknown_handle
from .manager import CoordinateManager, as_coordinates, create_handle, wrap_manager
from .rows import Rows


@copyable_to_devices
@batched_by(refuse_batching)
class SparseTensor(Rows, tf.experimental.ExtensionType):
    """Feature rows on distinct voxels. Keras and elementwise ops take it for a `[None, C]` tensor.

    Args:
        features: `[N, C]` floats.
        coordinates: `[N, 1 + D]` integers, the batch index first, for D from 1 to 7.
        tensor_stride: What the spatial coordinates are multiples of.
        batch_size: By default, the largest batch index plus one.
        duplicates: `"error"`, or how to merge the rows of one voxel: `"first"`, `"mean"`, `"sum"`
            or `"max"`. Rows keep their order; merged ones come in order of first appearance.

    Attributes:
        features: `[N, C]`.
        manager: Holds the voxels, and the sets and maps that are built from them.
        tensor_stride: One for each spatial axis.
    """

    __name__ = "tf_sparseconv.SparseTensor"
    features: tf.Tensor
    manager: CoordinateManager
    tensor_stride: tuple[int, ...]  # empty while Keras infers shapes

    def __init__(
        self,
        features: TensorLike,
        coordinates: TensorLike,
        *,
        tensor_stride: PerAxis = 1,
        batch_size: TensorLike | None = None,
        duplicates: str = "error",
    ) -> None:
        merge = one_of(duplicates, ("error", *reduction.MERGE_MODES), "duplicates") != "error"
        coordinates = as_coordinates(coordinates)
        features = same_rows(as_features(features), "features", coordinates, "coordinates")
        stride = per_axis(tensor_stride, coordinates.shape[1] - 1, "tensor_stride")
        handle, rows = create_handle(coordinates, stride, batch_size, merge)
        manager = wrap_manager(handle, len(stride))
        if merge:
            voxels = gather_map(rows, manager._count(stride))
            features = reduction.reduce(features, voxels.reversed(), duplicates)
        self.features = features
        self.manager = manager
        self.tensor_stride = stride
        record(self)

    def __repr__(self) -> str:
        return (
            f"SparseTensor(shape={self.features.shape}, dtype={self.dtype.name}, "
            f"tensor_stride={self.tensor_stride})"
        )

    @property
    def coordinates(self) -> tf.Tensor:
        """int32 `[N, 1 + D]`, the batch index first, in finest-level units."""
        return self.manager.coordinates(self.tensor_stride)

    @property
    def C(self) -> tf.Tensor:
        """Short for `coordinates`."""
        return self.coordinates

    @property
    def batch_size(self) -> tf.Tensor:
        """The number of items, empty ones included."""
        return self.manager.batch_size

    @classmethod
    def from_manager(
        cls, features: TensorLike, manager: CoordinateManager, tensor_stride: PerAxis
    ) -> "SparseTensor":
        """Features on the manager's voxels at a tensor stride, in its order, sharing its maps."""
        if not isinstance(manager, CoordinateManager):
            raise TypeError(f"manager: expected a CoordinateManager, but got {type(manager)}.")
        stride = manager._stride(tensor_stride)
        rows = same_rows(as_features(features), "features", manager.coordinates(stride), "voxels")
        return on_voxels(rows, manager, stride)

    @classmethod
    def from_dense(
        cls,
        dense: TensorLike,
        mask: TensorLike | None = None,
        *,
        origin: PerAxis | None = None,
        tensor_stride: PerAxis = 1,
    ) -> "SparseTensor":
        """The cells of `[B, *shape, C]` where `mask` is set, or else any channel is nonzero.

        Cell `index` becomes the voxel at `origin + index * tensor_stride`.
        """
        features, coordinates, items = conversions.from_dense(dense, mask, origin, tensor_stride)
        return cls(features, coordinates, tensor_stride=tensor_stride, batch_size=items)

    @classmethod
    def from_ragged(cls, features: Any, coordinates: Any, **options: Any) -> "SparseTensor":
        """From `[B, None, C]` and `[B, None, D]`: ragged tensors, or lists of arrays."""
        features, coordinates, items = conversions.from_ragged(features, coordinates)
        return cls(features, coordinates, **{"batch_size": items, **options})

    @classmethod
    def from_tf_sparse(
        cls, sparse: tf.SparseTensor, *, origin: PerAxis | None = None, **options: Any
    ) -> "SparseTensor":
        """From `[B, *shape, C]`: a voxel for each cell with an entry, placed as by `from_dense`."""
        stride = options.get("tensor_stride", 1)
        features, coordinates, items = conversions.from_tf_sparse(sparse, origin, stride)
        return cls(features, coordinates, **{"batch_size": items, **options})

    def with_tensor_stride(self, tensor_stride: PerAxis) -> "SparseTensor":
        """The same cells in the same order, with their coordinates scaled to another stride.

        A transposed convolution can subdivide a cell only while its stride is above 1. The result
        has a new manager.
        """
        stride = self.manager._stride(tensor_stride)
        if stride == self.tensor_stride:
            return self
        old, new = (tf.constant([1, *each], tf.int64) for each in (self.tensor_stride, stride))
        scaled = tf.cast(self.coordinates, tf.int64) // old * new
        handle, _ = raw.tfsc_manager(
            scaled, tf.cast(self.batch_size, tf.int64), tensor_stride=stride
        )
        return on_voxels(self.features, wrap_manager(handle, len(stride)), stride)

    def to_dense(self, shape: Any = None, origin: PerAxis | None = None) -> tf.Tensor:
        """`[B, *shape, C]`, indexed by `(coordinates - origin) / tensor_stride`.

        `origin` defaults to 0 and `shape` to the largest index plus one. A voxel outside them is an
        error, as is a result of more than 2**31 values.
        """
        return conversions.to_dense(self._voxels(), shape, origin)

    def to_tf_sparse(self, shape: Any = None, origin: PerAxis | None = None) -> tf.SparseTensor:
        """What `to_dense` gives, with an entry for each channel of each voxel; of any size."""
        return conversions.to_tf_sparse(self._voxels(), shape, origin)

    def to_ragged(self) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """Features and coordinates, without the batch column, by item. Each keeps its order."""
        rows, _, splits = self._batch_map().reversed().lists()
        cells = tf.cast(self.coordinates, tf.int64)[:, 1:]  # a GPU would slice int32 on the host
        parts = reduction.gather(self.features, rows), tf.cast(tf.gather(cells, rows), tf.int32)
        features, coordinates = (
            tf.RaggedTensor.from_row_splits(part, splits, validate=False) for part in parts
        )
        return features, coordinates

    def _voxels(self) -> conversions.Voxels:
        return conversions.Voxels(self.features, self.manager, self.tensor_stride)

    def _replace(self, features: tf.Tensor) -> "SparseTensor":
        return on_voxels(features, self.manager, self.tensor_stride)

    def _features_of(self, other: "SparseTensor") -> tf.Tensor:
        stride = common_stride([self, other])
        if other.manager._handle is self.manager._handle:
            return other.features
        handles = other.manager._handle, self.manager._handle
        alignment = Map(raw.tfsc_alignment(*handles, tensor_stride=stride))
        if other.dtype.is_floating:
            return reduction.reduce(other.features, alignment)
        return tf.gather(other.features, alignment.lists()[0])

    def _shares_rows(self, other: "SparseTensor") -> bool:
        return on_one_manager([self, other]) and self.tensor_stride == other.tensor_stride

    def _places(self) -> tf.Tensor:
        return tf.cast(self.coordinates, tf.float64)

    def _sum(self, others: Sequence["SparseTensor"], subtract: bool = False) -> "SparseTensor":
        if on_one_manager([self, *others]):
            return super()._sum(others, subtract)
        return unite([self, *others], "subtract" if subtract else "add")

    def _batch_map(self) -> Map:
        return Map(raw.tfsc_batch_map(self.manager._handle, tensor_stride=self.tensor_stride))

    def _spec(self) -> tf.TypeSpec:
        manager = tf.type_spec_from_value(self.manager)
        spec: Any = self.Spec  # ExtensionType gives it its constructor
        return spec(tf.TensorSpec(self.shape, self.dtype), manager, self.tensor_stride)

    class Spec:
        shape = property(lambda self: self.features.shape)
        dtype = property(lambda self: self.features.dtype)


def on_voxels(features: tf.Tensor, manager: CoordinateManager, stride: Stride) -> SparseTensor:
    return assemble(SparseTensor, features=features, manager=manager, tensor_stride=stride)


def as_sparse(value: Any, name: str = "x") -> SparseTensor:
    if isinstance(value, SparseTensor):
        guard().refuse_xla(value.features)
        return value
    if is_shape_placeholder(value):
        return on_voxels(value, wrap_manager(unknown_handle(), 0), ())
    raise TypeError(
        f"{name}: expected a SparseTensor, but got {type(value).__qualname__}. Make one with "
        "sc.SparseTensor, ToSparse or Voxelize. If an earlier layer dropped the coordinates, wrap "
        "it in sc.layers.Pointwise. A network of sc.models keeps them with num_classes=None. "
        "tf.recompute_grad and keras.remat drop them too: use sc.models.Recompute."
    )


def coordinates(x: TensorLike, rank: int = 3) -> tf.Tensor:
    """The int32 `[N, 1 + rank]` coordinates of a sparse tensor.

    Use this in your own layers: while Keras infers shapes, `x` is a plain tensor, and only `rank`
    tells the number of axes.
    """
    x, rank = as_sparse(x), spatial_rank(rank)
    return (
        x.coordinates if x.tensor_stride else tf.compat.v1.placeholder(tf.int32, [None, 1 + rank])
    )


def common_stride(tensors: Sequence[SparseTensor]) -> Stride:
    strides = [x.tensor_stride for x in tensors]
    if () not in strides and len(set(strides)) > 1:
        raise ValueError(f"tensor_stride: the operands must share one, but have {strides}.")
    return strides[0]


def on_one_manager(tensors: Sequence[SparseTensor]) -> bool:
    """Whether that is known without asking the native side."""
    return all(x.manager._handle is tensors[0].manager._handle for x in tensors)


def unite(tensors: Sequence[SparseTensor], how: str) -> SparseTensor:
    """Adds, subtracts or concatenates over the union of the voxels."""
    stride, parts = common_stride(tensors), [as_features(x.features) for x in tensors]
    if len({part.dtype for part in parts}) > 1:
        names = [part.dtype.name for part in parts]
        raise TypeError(f"features: the operands must share a dtype, but have {names}.")
    widths = {part.shape[1] for part in parts}
    if how != "concatenate" and len(widths) > 1 and None not in widths:
        if len(widths - {1}) > 1:
            raise ValueError(f"features: cannot {how} {sorted(widths)} channels.")
        parts = [tf.tile(p, [1, max(widths)]) if p.shape[1] == 1 else p for p in parts]
    handle = raw.tfsc_union([x.manager._handle for x in tensors], tensor_stride=stride)
    united = wrap_manager(handle, len(stride))
    in_place = np.zeros((1, len(stride)), np.int64)
    maps = [x.manager._map(in_place, stride, stride, united) for x in tensors]
    return on_voxels(reduction.combine(parts, maps, how), united, stride)
