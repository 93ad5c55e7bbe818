"""Layers between points and voxels."""

from typing import Any

from .._arguments import PerAxis, one_of
from .._primitives.reduction import MERGE_MODES
from .._tensors import PointTensor, SparseTensor, as_points
from ._base import Layer, Shape, first_shape, pair, plain, register, with_optional_target


@register
class Voxelize(Layer):
    """Merges the points in each voxel, as `PointTensor.voxelize` does.

    Call it as `layer(points)`, or as `layer([points, target])` to use the voxels of `target`.
    """

    def __init__(self, reduce: str = "mean", tensor_stride: PerAxis = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(reduce=one_of(reduce, MERGE_MODES, "reduce"), tensor_stride=plain(tensor_stride))

    def call(self, inputs: Any) -> SparseTensor:
        points, target = with_optional_target(inputs)
        return as_points(points, "inputs").voxelize(self.reduce, self.tensor_stride, target)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, first_shape(input_shape)[1])


@register
class Devoxelize(Layer):
    """Gives each point the features that the sparse tensor `x` has at its position.

    Call it as `layer([x, points])`. The arguments are those of `PointTensor.devoxelize`.
    """

    def __init__(self, mode: str = "nearest", normalize: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(mode=one_of(mode, ("nearest", "linear"), "mode"), normalize=normalize)

    def call(self, inputs: Any) -> PointTensor:
        x, points = pair(inputs, "[x, points]")
        points = as_points(points, "the second of [x, points]")
        return points.devoxelize(x, self.mode, self.normalize)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, first_shape(input_shape)[1])
