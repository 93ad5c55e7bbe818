"""Layers that remove voxels or axes, rescale voxels, or join different sets of them."""

from typing import Any

import tensorflow as tf

from .. import nn
from .._arguments import INT32_MAX, PerAxis, integer, one_of
from .._tensors import SparseTensor, as_sparse
from ..nn._pooling import POOL_MODES
from ._base import Layer, Shape, first_shape, pair, plain, register


@register
class Prune(Layer):
    """Takes `[x, mask]` and keeps the voxels where the boolean mask is true; see `sc.nn.prune`."""

    def call(self, inputs: Any) -> SparseTensor:
        return nn.prune(*pair(inputs, "[x, mask]"))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, first_shape(input_shape)[1])


@register
class WithTensorStride(Layer):
    """Scales the coordinates to another tensor stride; see `SparseTensor.with_tensor_stride`."""

    def __init__(self, tensor_stride: PerAxis, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(tensor_stride=plain(tensor_stride))

    def call(self, inputs: Any) -> SparseTensor:
        return as_sparse(inputs, "inputs").with_tensor_stride(self.tensor_stride)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, input_shape[1])


@register
class CollapseAxis(Layer):
    """Removes a spatial axis, and merges the voxels that differed only along it.

    For a view from above, collapse the vertical axis. The result has a new manager. The other axes
    keep their coordinates and their tensor strides.

    Args:
        axis: Counts the spatial axes from 0, or from -1 for the last. The batch index is not one.
        reduce: `"sum"`, `"mean"` or `"max"`, over the voxels that are present.
    """

    def __init__(self, axis: int, reduce: str = "sum", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(
            axis=integer(axis, "axis", -INT32_MAX), reduce=one_of(reduce, POOL_MODES, "reduce")
        )

    def call(self, inputs: Any) -> SparseTensor:
        x = as_sparse(inputs, "inputs")
        if not (rank := len(x.tensor_stride)):  # while Keras infers shapes
            return x
        if rank == 1:
            raise ValueError("inputs: has only one axis. To remove it, use global pooling.")
        gone = integer(self.axis, "axis", -rank, rank - 1) % rank
        axes = [axis for axis in range(rank) if axis != gone]
        columns = tf.gather(tf.cast(x.coordinates, tf.int64), [0, *(1 + a for a in axes)], axis=1)
        return SparseTensor(
            x.features,
            columns,
            tensor_stride=[x.tensor_stride[axis] for axis in axes],
            batch_size=x.batch_size,
            duplicates=self.reduce,
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, input_shape[1])


@register
class Union(Layer):
    """Adds a list of tensors over the union of their voxels; see `sc.nn.union`."""

    def call(self, inputs: Any) -> SparseTensor:
        return nn.union(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, max(shape[1] for shape in input_shape))


@register
class ConcatenateUnion(Layer):
    """Joins the channels of a list of tensors over their union; see `sc.nn.concat_union`."""

    def call(self, inputs: Any) -> SparseTensor:
        return nn.concat_union(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, sum(shape[1] for shape in input_shape))
