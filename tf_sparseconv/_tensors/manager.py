"""The coordinate manager, and kernel maps as users see them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import _native
from .._arguments import (
    PerAxis,
    Stride,
    TensorLike,
    as_integers,
    as_offsets,
    checked,
    integer,
    per_axis,
    row_count,
    with_rank,
)
from .._keras.hook import guard
from .._keras.private import copyable_to_devices, is_shape_placeholder
from .._keras.step import note_batch_index
from .._library import raw, warn_once_if_gpu_is_unused
from .._primitives.maps import Map, or_filled
from .extension import HoldsHandle, assemble


@copyable_to_devices
class KernelMap(tf.experimental.ExtensionType):
    """For each output row, the input rows that it reads and through which filter element.

    The three lists are what the ops in `sc.ops` take.

    Attributes:
        neighbors_index: The input row of each pair.
        neighbors_kernel_index: The filter element of each pair.
        neighbors_row_splits: Where each output row's pairs begin, and where the last end.
        kernel_volume: The number of filter elements.
    """

    __name__ = "tf_sparseconv.KernelMap"
    neighbors_index: tf.Tensor
    neighbors_kernel_index: tf.Tensor
    neighbors_row_splits: tf.Tensor
    kernel_volume: int

    def pairs(self) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """`(in_rows, out_rows)`, each ragged `[K, None]`, ascending by output row."""
        out_rows = tf.ragged.row_splits_to_segment_ids(self.neighbors_row_splits, out_type=tf.int32)
        in_rows, out_rows = (
            tf.ragged.stack_dynamic_partitions(
                rows, self.neighbors_kernel_index, self.kernel_volume
            )
            for rows in (self.neighbors_index, out_rows)
        )
        return in_rows, out_rows


def as_integer_input(
    value: TensorLike, name: str, types: Sequence[tf.DType] = (tf.int32, tf.int64), cure: str = ""
) -> tf.Tensor:
    """`as_integers` for what may be a model's input, whose type Keras does not save."""
    if tf.is_symbolic_tensor(value) and value.dtype.is_floating:
        if is_shape_placeholder(value):  # a saved model is being rebuilt
            return tf.cast(value, types[0])
        if guard().export_guesses_types():
            cure = " Use sc.Model in place of keras.Model, or give `export` an input_signature."
    return as_integers(value, name, types, cure)


def as_coordinates(value: TensorLike) -> tf.Tensor:
    cure = " For continuous positions, use sc.PointTensor or sc.data.quantize."
    coordinates = as_integer_input(value, "coordinates", cure=cure)
    coordinates = with_rank(coordinates, 2, "coordinates", "[N, 1 + D]")
    columns = coordinates.shape[1]
    if columns is None:
        raise ValueError(
            "coordinates: the number of columns must be known while tracing. "
            "Give it in the input signature, or with tf.ensure_shape(coordinates, [None, 4])."
        )
    if not 1 <= columns - 1 <= _native.MAX_RANK:
        raise ValueError(
            f"coordinates: expected a batch index and 1 to {_native.MAX_RANK} axes, "
            f"but got shape {coordinates.shape}."
        )
    return coordinates


def create_handle(
    coordinates: tf.Tensor, stride: Stride, batch_size: TensorLike | None, merge: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """A native manager, and the row that each of `coordinates` has in it."""
    if batch_size is None:
        batch_size = -1
    elif tf.is_tensor(batch_size):
        batch_size = tf.cast(as_integer_input(batch_size, "batch_size"), tf.int64)
        batch_size = checked(batch_size, batch_size >= 0, "batch_size: must not be negative.")
    else:
        batch_size = integer(batch_size, "batch_size", least=0)
    warn_once_if_gpu_is_unused()
    guard().refuse_cut_clouds(coordinates)
    made = raw.tfsc_manager(coordinates, batch_size, tensor_stride=stride, merge_duplicates=merge)
    note_batch_index(coordinates, lambda: raw.tfsc_batch_size(made[0]))
    return made


@copyable_to_devices
class CoordinateManager(HoldsHandle, tf.experimental.ExtensionType):
    """Distinct root voxels, with a memo of the coarser sets and kernel maps that follow from them.

    It has a set at each tensor stride that is a multiple of its root's. It is immutable, can be
    shared between threads, and is freed with the last tensor that holds it.

    Args:
        coordinates: `[N, 1 + D]` integers, the batch index first.
        tensor_stride: What the spatial coordinates are multiples of.
        batch_size: By default, the largest batch index plus one.
    """

    __name__ = "tf_sparseconv.CoordinateManager"
    _handle: tf.Tensor
    rank: int

    def __init__(
        self,
        coordinates: TensorLike,
        *,
        tensor_stride: PerAxis = 1,
        batch_size: TensorLike | None = None,
    ) -> None:
        coordinates = as_coordinates(coordinates)
        rank = coordinates.shape[1] - 1
        stride = per_axis(tensor_stride, rank, "tensor_stride")
        self._handle = create_handle(coordinates, stride, batch_size)[0]
        self.rank = rank

    def __repr__(self) -> str:
        return f"CoordinateManager(rank={self.rank})"

    @property
    def batch_size(self) -> tf.Tensor:
        """The number of items, empty ones included."""
        return raw.tfsc_batch_size(self._handle)

    def coordinates(self, tensor_stride: PerAxis) -> tf.Tensor:
        """The int32 `[N, 1 + D]` voxels at a tensor stride, in row order."""
        voxels = raw.tfsc_coordinates(self._handle, tensor_stride=self._stride(tensor_stride))
        return note_batch_index(voxels, lambda: self.batch_size)

    def find(self, coordinates: TensorLike, tensor_stride: PerAxis) -> tf.Tensor:
        """The row of each of `coordinates`, or -1 where there is no such voxel."""
        stride = self._stride(tensor_stride)
        return raw.tfsc_find(self._handle, as_coordinates(coordinates), tensor_stride=stride)

    def parent_rows(self, in_stride: PerAxis, out_stride: PerAxis) -> tf.Tensor:
        """For each row at `in_stride`, the row at `out_stride` whose cell holds it."""
        return raw.tfsc_parent_rows(
            self._handle,
            in_stride=self._stride(in_stride, "in_stride"),
            out_stride=self._stride(out_stride, "out_stride"),
        )

    def kernel_map(
        self,
        offsets: TensorLike,
        in_stride: PerAxis,
        out_stride: PerAxis,
        transposed: bool = False,
        target: Any = None,
    ) -> KernelMap:
        """The pairs that `sc.nn.conv`, or `conv_transpose`, sums over.

        `target` is a manager or a sparse tensor that holds the output voxels; by default this one.
        """
        offsets = as_offsets(offsets, self.rank)
        in_stride = self._stride(in_stride, "in_stride")
        out_stride = self._stride(out_stride, "out_stride")
        if getattr(target, "tensor_stride", out_stride) != out_stride:
            raise ValueError(f"target: has tensor stride {target.tensor_stride}, not {out_stride}.")
        target = self if target is None else getattr(target, "manager", target)
        if not isinstance(target, CoordinateManager):
            raise TypeError(
                f"target: expected a manager or a SparseTensor, but got {type(target)}."
            )
        over = self._map(offsets, in_stride, out_stride, target, transposed)
        index, kernel_index, splits = over.lists()
        return KernelMap(index, or_filled(kernel_index, row_count(index), 0), splits, len(offsets))

    def _count(self, stride: Stride) -> tf.Tensor:
        return raw.tfsc_voxel_count(self._handle, tensor_stride=stride)

    def _stride(self, value: PerAxis, name: str = "tensor_stride") -> Stride:
        return per_axis(value, self.rank, name)

    def _map(
        self,
        offsets: np.ndarray,
        in_stride: Stride,
        out_stride: Stride,
        target: "CoordinateManager",
        transposed: bool = False,
    ) -> Map:
        if transposed:  # so a decoder reuses its encoder's maps
            return target._map(offsets, out_stride, in_stride, self).reversed()
        # The native memo has these maps too, but eagerly even asking it takes an op.
        is_own = target._handle is self._handle and tf.executing_eagerly()
        known = vars(self._handle).setdefault("tfsc_maps", {}) if is_own else {}
        key = offsets.tobytes(), offsets.dtype, in_stride, out_stride
        if key not in known:
            known[key] = raw.tfsc_kernel_map(
                self._handle,
                target._handle,
                in_stride=in_stride,
                out_stride=out_stride,
                offsets=offsets.ravel().tolist(),
            )
        return Map(known[key])

    def _expand(
        self, steps: np.ndarray, in_stride: Stride, out_stride: Stride, shape: Stride = ()
    ) -> "CoordinateManager":
        """A manager of the multiples of `out_stride` that lie one of `steps` from a voxel."""
        handle = raw.tfsc_expand(
            self._handle,
            in_stride=in_stride,
            out_stride=out_stride,
            offsets=steps.ravel().tolist(),
            out_shape=shape,
        )
        return wrap_manager(handle, self.rank)


def wrap_manager(handle: tf.Tensor, rank: int) -> CoordinateManager:
    return assemble(CoordinateManager, _handle=handle, rank=rank)
