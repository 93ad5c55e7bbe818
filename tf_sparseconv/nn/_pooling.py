"""Pooling over windows and over whole batch items, and their opposites."""

from typing import Any, TypeVar

import tensorflow as tf

from .._arguments import PerAxis, TensorLike, as_features, checked, one_of, row_count
from .._primitives import reduction
from .._tensors import PointTensor, Rows, SparseTensor, as_sparse
from ._geometry import window

POOL_MODES = ("max", "mean", "sum")
UNPOOL_MODES = ("sum", "mean")

R = TypeVar("R", SparseTensor, PointTensor)


def pool(
    x: SparseTensor,
    offsets: TensorLike,
    strides: PerAxis = 1,
    *,
    reduce: str = "max",
    target: SparseTensor | None = None,
    expand: bool = False,
    out_shape: PerAxis | None = None,
) -> SparseTensor:
    """Gives each output voxel the `"max"`, `"mean"` or `"sum"` of the input voxels in its window.

    The window of the output `u` holds those `x[u + offsets[k]]` that exist. An empty one gives 0.

    The other arguments and the output voxels are as in `conv`. Among equal maxima, the one at the
    first offset gets the gradient.
    """
    x, reduce = as_sparse(x), one_of(reduce, POOL_MODES, "reduce")
    placed = window(
        x, offsets, strides, transposed=False, target=target, expand=expand, out_shape=out_shape
    )
    return placed.result(reduction.reduce(as_features(x.features), placed.over, reduce))


def unpool(
    x: SparseTensor,
    offsets: TensorLike,
    strides: PerAxis = 1,
    *,
    reduce: str = "sum",
    target: SparseTensor | None = None,
    expand: bool = False,
) -> SparseTensor:
    """Copies the features of each input voxel `v` to the output voxels `v + offsets[k]`.

    An output that gets several copies takes their `"sum"` or their `"mean"`, as `reduce` says.

    The other arguments and the output voxels are as in `conv_transpose`.
    """
    x, reduce = as_sparse(x), one_of(reduce, UNPOOL_MODES, "reduce")
    placed = window(
        x, offsets, strides, transposed=True, target=target, expand=expand, out_shape=None
    )
    return placed.result(reduction.reduce(as_features(x.features), placed.over, reduce))


def as_rows(x: Any, name: str = "x") -> Any:
    return x if isinstance(x, Rows) else as_sparse(x, name)


def global_pool(x: SparseTensor | PointTensor, reduce: str = "mean") -> tf.Tensor:
    """The `"mean"`, `"max"` or `"sum"` over each cloud, as a plain `[batch_size, C]` tensor.

    Row `b` belongs to cloud `b`. An empty cloud gives 0.
    """
    x, reduce = as_rows(x), one_of(reduce, POOL_MODES, "reduce")
    return reduction.reduce(as_features(x.features), x._batch_map().reversed(), reduce)


def broadcast(x: R, per_item: TensorLike) -> R:
    """Gives every voxel or point of cloud `b` the features `per_item[b]`.

    `per_item` is `[batch_size, C]`. The result has the voxels or points of `x`.
    """
    x, per_item = as_rows(x), as_features(per_item, "per_item")
    rows, items = row_count(per_item), tf.cast(x.batch_size, tf.int64)
    message = "per_item: expected a row for each batch item. Rows and batch size:"
    per_item = checked(per_item, tf.equal(rows, items), message, rows, items)
    return x._replace(reduction.reduce(per_item, x._batch_map()))
