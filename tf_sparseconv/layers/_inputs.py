"""Model inputs, and the layers that make tensors of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .._arguments import (
    PerAxis,
    checked,
    integer,
    one_of,
    row_count,
    spatial_rank,
    voxel_sizes,
)
from .._keras.hook import KEEP_FLOAT64, guard
from .._keras.private import is_shape_placeholder
from .._primitives.maps import gather_map
from .._primitives.reduction import MERGE_MODES
from .._tensors import PointTensor, SparseTensor
from .._tensors.manager import as_coordinates, as_integer_input
from ._base import Layer, Shape, plain, register


def _inputs(name: str | None, **parts: tuple[tuple[int, ...], Any]) -> dict[str, Any]:
    return {
        key: keras.Input(shape, dtype=dtype, name=key if name is None else f"{name}_{key}")
        for key, (shape, dtype) in parts.items()
    }


def Input(
    channels: int,
    rank: int = 3,
    *,
    row_lengths: bool = False,
    dtype: Any = None,
    name: str | None = None,
) -> dict[str, Any]:
    """A dict of `keras.Input`s for `ToSparse`: `"features"` and int32 `"coordinates"`.

    With `row_lengths=True`, the dict also has `"row_lengths"`, the number of rows in each cloud.
    Without that, an empty cloud at the end of a batch would go unnoticed. `ToSparse` checks those
    numbers against the coordinates.

    If a model has several such inputs, give each a different `name`.
    """
    parts: dict[str, Any] = {
        "features": ((integer(channels, "channels"),), dtype),
        "coordinates": ((1 + spatial_rank(rank),), "int32"),
    }
    if row_lengths:
        parts["row_lengths"] = ((), "int32")
    return _inputs(name, **parts)


def PointInput(
    channels: int, rank: int = 3, *, dtype: Any = None, name: str | None = None
) -> dict[str, Any]:
    """A dict of `keras.Input`s for `ToPoints`: `"features"`, `"positions"` and `"batch_index"`.

    `dtype` is the type of the features. The positions are always float64.
    """
    return _inputs(
        name,
        features=((integer(channels, "channels"),), dtype),
        positions=((spatial_rank(rank),), "float64"),
        batch_index=((), "int32"),
    )


def _part(inputs: Any, key: str) -> Any:
    if not isinstance(inputs, Mapping) or key not in inputs:
        found = f"keys {list(inputs)}" if isinstance(inputs, Mapping) else type(inputs).__qualname__
        raise ValueError(f"inputs: expected a dict with {key!r}, but got {found}.")
    return inputs[key]


class _EntryLayer(Layer):
    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, _part(input_shape, "features")[1])


@register
class ToSparse(_EntryLayer):
    """Makes a `SparseTensor` of `sc.Input`'s dict. The arguments are those of `SparseTensor`."""

    def __init__(
        self, *, tensor_stride: PerAxis = 1, duplicates: str = "error", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._keep(
            tensor_stride=plain(tensor_stride),
            duplicates=one_of(duplicates, ("error", *MERGE_MODES), "duplicates"),
        )

    def call(self, inputs: Mapping[str, Any]) -> SparseTensor:
        if isinstance(_part(inputs, "features"), SparseTensor):
            return _as_prebuilt(inputs)
        coordinates, batch_size = (
            guard().refuse_cast(as_coordinates(_part(inputs, "coordinates"))),
            None,
        )
        if inputs.get("row_lengths") is not None:
            lengths = as_integer_input(inputs["row_lengths"], "row_lengths")
            batch_size = _checked_batch_size(tf.cast(lengths, tf.int64), coordinates)
        return SparseTensor(
            inputs["features"],
            coordinates,
            tensor_stride=self.tensor_stride,
            batch_size=batch_size,
            duplicates=self.duplicates,
        )


def _as_prebuilt(inputs: Mapping[str, Any]) -> SparseTensor:
    """Features that are already on voxels, which the other arrays must still describe."""
    x, given = inputs["features"], inputs.get("coordinates")
    if given is None or given.shape[0] == 0:  # a network passes none along with a tensor
        return x
    ours, theirs = (tf.cast(each, tf.float64) for each in (x.coordinates, given))
    equal = tf.raw_ops.Equal(x=ours, y=theirs, incompatible_shape_error=False)
    same = tf.reduce_all(equal) & tf.equal(tf.size(ours), tf.size(theirs))
    if inputs.get("row_lengths") is not None:
        items = row_count(tf.convert_to_tensor(inputs["row_lengths"]))
        same &= tf.equal(items, tf.cast(x.batch_size, tf.int64))
    message = (
        "coordinates: they or the row_lengths have changed since the features were put on their "
        "voxels. Make sc.data.prebuild_maps the last stage. If the model itself changes them "
        "before ToSparse, leave that stage out."
    )
    return x.with_features(checked(x.features, same, message))


def _checked_batch_size(lengths: tf.Tensor, coordinates: tf.Tensor) -> tf.Tensor:
    items, rows = row_count(lengths), row_count(coordinates)
    item = tf.cast(coordinates, tf.int64)[:, 0]  # a GPU would slice int32 on the host
    counts = gather_map(tf.clip_by_value(item, 0, items), items + 1).reversed().counts()
    return checked(
        items,
        tf.reduce_all(tf.equal(counts, tf.pad(lengths, [[0, 1]]))),
        "row_lengths: must give each batch item's number of rows. Was the batch cut by rows? Got",
        lengths,
        "for this many rows:",
        rows,
    )


@register
class ToPoints(_EntryLayer):
    """Makes a `PointTensor` of `sc.PointInput`'s dict, in which `"batch_index"` may be left out.

    It refuses positions whose type is not `position_dtype`. That is because Keras can round float64
    to float32 without a warning, which moves survey coordinates by metres.
    """

    def __init__(
        self,
        voxel_size: float | Sequence[float] = 1.0,
        *,
        position_dtype: str = "float64",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.autocast = False  # as a constructor argument, this would be lost on reloading
        voxel_sizes(voxel_size, np.size(voxel_size))
        self._keep(
            voxel_size=plain(voxel_size),
            position_dtype=one_of(position_dtype, ("float32", "float64"), "position_dtype"),
        )

    def call(self, inputs: Mapping[str, Any]) -> PointTensor:
        features = tf.cast(_part(inputs, "features"), self.compute_dtype)
        if isinstance(features, PointTensor):
            return self._on_own_grid(features)
        positions = tf.convert_to_tensor(_part(inputs, "positions"))
        if is_shape_placeholder(positions):  # a saved model is rebuilt from float32
            positions = tf.cast(positions, self.position_dtype)
        if positions.dtype != self.position_dtype:
            raise TypeError(
                f"positions: expected {self.position_dtype}, but got {positions.dtype.name}. "
                f"{KEEP_FLOAT64} For float32 data, pass position_dtype='float32'."
            )
        batch_index = inputs.get("batch_index")
        return PointTensor(features, positions, batch_index=batch_index, voxel_size=self.voxel_size)

    def _on_own_grid(self, points: PointTensor) -> PointTensor:
        size = points.voxel_size
        if not size or size == voxel_sizes(self.voxel_size, len(size)):
            return points
        options = {"batch_index": points.batch_index, "voxel_size": self.voxel_size}
        return PointTensor(points.features, points.positions, **options)
