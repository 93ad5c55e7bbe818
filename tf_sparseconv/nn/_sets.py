"""Operations that remove voxels or join different sets of them."""

from collections.abc import Sequence

import tensorflow as tf

from .._arguments import TensorLike, as_features, same_rows
from .._keras.private import is_shape_placeholder
from .._library import raw
from .._primitives.reduction import gather
from .._tensors import SparseTensor, as_sparse
from .._tensors.manager import wrap_manager
from .._tensors.sparse import common_stride, on_one_manager, on_voxels, unite
from ._geometry import per_row


def prune(x: SparseTensor, mask: TensorLike) -> SparseTensor:
    """Keeps the voxels where `mask` is true, in the same order.

    `mask` is boolean: `[N]`, `[N, 1]`, or a tensor on the same voxels, such as `logits > 0`. The
    result has a new manager. Its batch size stays the same, even if a cloud loses all its voxels.
    """
    x = as_sparse(x)
    mask = per_row(mask, "mask", x)
    if is_shape_placeholder(mask):  # a reloaded model is rebuilt from float placeholders
        mask = tf.cast(mask, tf.bool)
    if mask.dtype != tf.bool:
        raise TypeError(
            f"mask: expected booleans, such as `logits > 0`, but got {mask.dtype.name}."
        )
    rows = tf.where(same_rows(mask, "mask", x.features, "voxels"))[:, 0]
    handle, _ = raw.tfsc_manager(
        tf.gather(x.coordinates, rows),
        tf.cast(x.batch_size, tf.int64),
        tensor_stride=x.tensor_stride,
    )
    kept = gather(as_features(x.features), rows)
    return on_voxels(kept, wrap_manager(handle, x.manager.rank), x.tensor_stride)


def _operands(xs: Sequence[SparseTensor]) -> list[SparseTensor]:
    if not isinstance(xs, Sequence) or not xs:
        raise TypeError(f"xs: expected a list of one or more SparseTensors, but got {xs!r}.")
    operands = [as_sparse(x, "xs") for x in xs]
    common_stride(operands)
    return operands


def union(xs: Sequence[SparseTensor]) -> SparseTensor:
    """Adds tensors that may have different voxels. Each counts as zero where it has no voxel.

    If one tensor's voxels contain all the others', the result keeps the order and manager of the
    first such tensor. Otherwise its rows are sorted, and it has a new manager.
    """
    first, *others = _operands(xs)
    return first._sum(others)


def concat_union(xs: Sequence[SparseTensor]) -> SparseTensor:
    """Concatenates the channels of tensors that may have different voxels.

    The result has the same voxels as `union` gives. Where a tensor has no voxel, its channels are
    zero.
    """
    operands = _operands(xs)
    if on_one_manager(operands):
        return tf.concat(operands, axis=1)
    return unite(operands, "concatenate")
