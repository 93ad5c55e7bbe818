"""Attention among the voxels of a patch, a window or a whole cloud."""

import tensorflow as tf

from .._arguments import INT32_MAX, PerAxis, TensorLike, as_features, integer, per_axis
from .._library import raw
from .._primitives.attention import Depth, attend, order_number, patch_depth
from .._tensors import SparseTensor, as_sparse


def serialized_attention(
    qkv: SparseTensor,
    num_heads: int,
    patch_size: int,
    order: str | tf.Tensor = "z",
    *,
    depth: Depth = "cloud",
    scale: TensorLike | None = None,
    shrink_patches: bool = False,
    depth_margin: int = 0,
) -> SparseTensor:
    """Attention within patches of voxels that follow each other along a space-filling curve.

    Each cloud is cut into runs of `patch_size` voxels. The voxels of a short last run attend to
    the cloud's last `patch_size` voxels. The result has `C` channels, on the same voxels.

    Args:
        qkv: Has `3 * C` channels: the queries, then the keys, then the values. Each of the three
            is divided evenly among the heads.
        order: As in `sc.ops.serialize`. To choose it while a graph runs, pass a scalar from 0 to 3,
            for `"z"`, `"z-trans"`, `"hilbert"` and `"hilbert-trans"`.
        depth: The curve's bits for each axis. `"cloud"` gives each cloud the fewest that hold it,
            and None gives the whole batch the fewest that hold all of it.
        scale: Multiplies the scores. By default it is `(C / num_heads)**-0.5`.
        shrink_patches: Makes patches no larger than the smallest cloud in the batch.
        depth_margin: Is added to the largest cell before the fewest bits are worked out.
    """
    qkv = as_sparse(qkv, "qkv")
    patches = raw.tfsc_patches(
        qkv.manager._handle,
        order_number(order),
        depth=patch_depth(depth),
        margin=integer(depth_margin, "depth_margin", least=0),
        tensor_stride=qkv.tensor_stride,
        patch_size=integer(patch_size, "patch_size"),
        shrink=bool(shrink_patches),
    )
    return _within(patches, qkv, num_heads, scale)


def window_attention(
    qkv: SparseTensor,
    num_heads: int,
    window_size: PerAxis | None = None,
    shift: PerAxis = 0,
    *,
    scale: TensorLike | None = None,
) -> SparseTensor:
    """Attention among the voxels that have the same `floor((cell + shift) / window_size)`.

    A voxel's cell is its coordinates divided by the tensor stride. Without a `window_size`, each
    voxel attends to its whole cloud. The other arguments are as in `serialized_attention`.
    """
    qkv = as_sparse(qkv, "qkv")
    rank = len(qkv.tensor_stride)
    shifts = per_axis(shift, rank, "shift", least=-INT32_MAX)
    if window_size is None and any(shifts):
        raise ValueError("shift: moves the windows, so it needs a window_size.")
    windows = raw.tfsc_windows(
        qkv.manager._handle,
        tensor_stride=qkv.tensor_stride,
        window_size=() if window_size is None else per_axis(window_size, rank, "window_size"),
        shift=() if window_size is None else shifts,
    )
    return _within(windows, qkv, num_heads, scale)


def _within(
    segments: tf.Tensor, qkv: SparseTensor, num_heads: int, scale: TensorLike | None
) -> SparseTensor:
    features, heads = as_features(qkv.features, "qkv"), integer(num_heads, "num_heads")
    if (features.shape[1] or 0) % (3 * heads):
        raise ValueError(
            f"qkv: has {features.shape[1]} channels, which must be a multiple of 3 * num_heads, "
            f"here {3 * heads}."
        )
    return qkv._replace(attend(features, segments, heads, scale))
