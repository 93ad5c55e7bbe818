"""Layers that remove voxels, rescale them, or join different sets of them."""

from typing import Any

from .. import nn
from .._arguments import PerAxis
from .._tensors import SparseTensor, as_sparse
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
