"""Where a windowed operation's outputs lie, and which inputs each of them reads."""

from typing import Any, NamedTuple

import tensorflow as tf

from .._arguments import (
    INT32_MAX,
    PerAxis,
    Stride,
    TensorLike,
    as_offsets,
    as_tensor,
    per_axis,
    with_rank,
)
from .._primitives.maps import Map
from .._tensors import CoordinateManager, Rows, SparseTensor, as_sparse
from .._tensors.sparse import on_voxels


class Window(NamedTuple):
    over: Map
    volume: int
    manager: CoordinateManager
    stride: Stride

    def result(self, features: tf.Tensor) -> SparseTensor:
        return on_voxels(features, self.manager, self.stride)


def _output_stride(x: SparseTensor, strides: PerAxis, transposed: bool) -> Stride:
    pairs = list(zip(x.tensor_stride, x.manager._stride(strides, "strides"), strict=True))
    if transposed and any(stride % factor for stride, factor in pairs):
        raise ValueError(
            f"strides: {strides} does not divide the tensor stride {x.tensor_stride}. To go finer, "
            "onto a target or with expand=True, the input needs a larger tensor_stride."
        )
    stride = tuple(s // factor if transposed else s * factor for s, factor in pairs)
    if max(stride, default=1) > INT32_MAX:
        raise ValueError(f"strides: the tensor stride would be {stride}, outside int32.")
    return stride


def window(
    x: SparseTensor,
    offsets: TensorLike,
    strides: PerAxis,
    *,
    transposed: bool,
    target: Any,
    expand: bool,
    out_shape: PerAxis | None,
) -> Window:
    offsets = as_offsets(offsets, x.manager.rank)
    stride, manager = _output_stride(x, strides, transposed), x.manager
    if expand and target is not None:
        raise ValueError("target: cannot go with expand=True, as each chooses the output voxels.")
    if out_shape is not None and not expand:
        raise ValueError("out_shape: bounds new voxels, so it needs expand=True.")
    if target is not None:
        target = as_sparse(target, "target")
        if stride and target.tensor_stride not in (stride, ()):
            raise ValueError(
                f"target: has tensor stride {target.tensor_stride}, but the output's is {stride}."
            )
        manager, stride = target.manager, target.tensor_stride
    if expand:
        shape = () if out_shape is None else per_axis(out_shape, len(stride), "out_shape", least=0)
        manager = manager._expand(
            offsets if transposed else -offsets, x.tensor_stride, stride, shape
        )
    over = x.manager._map(offsets, x.tensor_stride, stride, manager, transposed)
    return Window(over, len(offsets), manager, stride)


def per_row(value: TensorLike, name: str, x: Rows) -> tf.Tensor:
    """`[N]` from `[N]`, `[N, 1]` or a one-channel tensor on the same voxels as `x`."""
    values = x._features_of(value) if isinstance(value, type(x)) else as_tensor(value, name)
    if values.shape.rank == 2 and values.shape[1] == 1:
        values = values[:, 0]
    return with_rank(values, 1, name, "[N] or [N, 1]")
