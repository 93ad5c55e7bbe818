"""Layers between our tensors and plain ones."""

from typing import Any

import keras
import tensorflow as tf

from .._arguments import INT32_MAX, PerAxis, per_axis, spatial_rank
from .._keras.private import is_shape_placeholder
from .._tensors import SparseTensor, as_sparse, coordinates, features
from ..nn._pooling import as_rows
from ._base import Layer, Shape, Wrapper, register


@register
class ToFeatures(Layer):
    """The plain `[N, C]` features of a sparse or point tensor."""

    def call(self, inputs: Any) -> tf.Tensor:
        return features(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, input_shape[1])


@register
class ToCoordinates(Layer):
    """The int32 `[N, 1 + rank]` coordinates of a sparse tensor, in the order of its features."""

    def __init__(self, rank: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(rank=spatial_rank(rank))

    def call(self, inputs: Any) -> tf.Tensor:
        return coordinates(_of_rank(inputs, self.rank), self.rank)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, 1 + self.rank)

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), "int32")


def _of_rank(inputs: Any, rank: int) -> SparseTensor:
    x = as_sparse(inputs, "inputs")
    if x.tensor_stride and x.manager.rank != rank:
        raise ValueError(f"rank: is {rank}, but the input has {x.manager.rank} axes.")
    return x


@register
class ToDense(Layer):
    """Gives a dense grid, as `SparseTensor.to_dense` does.

    `rank` is the number of spatial axes. By default it is the length of `shape` or of `origin`, or
    3 if neither is a sequence.
    """

    def __init__(
        self,
        shape: PerAxis | None = None,
        origin: PerAxis | None = None,
        *,
        rank: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        lengths = [len(each) for each in (shape, origin) if hasattr(each, "__len__")]  # type: ignore[arg-type]
        rank = spatial_rank(next(iter(lengths), 3) if rank is None else rank)
        self._keep(
            shape=None if shape is None else per_axis(shape, rank, "shape", 0),
            origin=None if origin is None else per_axis(origin, rank, "origin", -INT32_MAX - 1),
            rank=rank,
        )

    def call(self, inputs: Any) -> tf.Tensor:
        x = _of_rank(inputs, self.rank)
        if is_shape_placeholder(x.features):
            return tf.compat.v1.placeholder(x.dtype, self.compute_output_shape(x.shape))
        return x.to_dense(self.shape, self.origin)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, *(self.shape or [None] * self.rank), input_shape[1])


@register
class Pointwise(Wrapper):
    """Applies any layer to the `[N, C]` features, keeping the voxels or points.

    Most of Keras's layers need no wrapping. Use this for one that would give a plain tensor.
    """

    def build(self, input_shape: Shape) -> None:
        if not self.layer.built:
            self.layer.build(input_shape)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        x = as_rows(inputs, "inputs")
        return x.with_features(self.layer(x.features, training=training))
