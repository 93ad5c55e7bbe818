"""Between voxels and dense, ragged and `tf.sparse` tensors."""

from typing import Any, NamedTuple

import tensorflow as tf

from .._arguments import (
    INT32_MAX,
    PerAxis,
    Stride,
    TensorLike,
    as_floats,
    as_integers,
    as_tensor,
    checked,
    per_axis,
    row_count,
    spatial_rank,
)
from .._library import raw
from .._primitives.reduction import gather
from .manager import CoordinateManager, create_handle

MAX_DENSE_VALUES = 2**31

Parts = tuple[tf.Tensor, tf.Tensor, tf.Tensor]  # features, coordinates and batch size


class Voxels(NamedTuple):
    """What the conversions read of a sparse tensor."""

    features: tf.Tensor
    manager: CoordinateManager
    tensor_stride: Stride


def _axis_vector(value: Any, rank: int, name: str, least: int) -> tf.Tensor:
    """int64 `[rank]`, from what `per_axis` takes or from tensors known only at run time."""
    if not any(tf.is_symbolic_tensor(item) for item in tf.nest.flatten(value)):
        return tf.constant(per_axis(value, rank, name, least), tf.int64)
    vector = as_integers(as_tensor(value, name), name)
    return tf.broadcast_to(tf.cast(vector, tf.int64), [rank])


def _grid(origin: Any, tensor_stride: PerAxis, rank: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The coordinates of index 0 and the step between indices, both with a batch column."""
    start = _axis_vector(0 if origin is None else origin, rank, "origin", -INT32_MAX - 1)
    step = tf.constant([1, *per_axis(tensor_stride, rank, "tensor_stride")], tf.int64)
    aligned = tf.reduce_all(tf.equal(start % step[1:], 0))
    start = checked(
        start, aligned, "origin: must be a multiple of the tensor stride, but is", start
    )
    return tf.pad(start, [[1, 0]]), step


def _indices(x: Voxels, shape: Any, origin: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Each row's index in the dense form, and that form's sizes without the channels."""
    rank = len(x.tensor_stride)
    start, step = _grid(origin, x.tensor_stride, rank)
    coordinates = tf.cast(x.manager.coordinates(x.tensor_stride), tf.int64)
    lowest = tf.reduce_min(
        tf.cast(coordinates[:, 1:], tf.float64), axis=0
    )  # a GPU has none for int64
    indices = checked(
        (coordinates - start) // step,
        tf.reduce_all(coordinates >= start),
        "origin: some voxels lie below it (by default it is 0). Pass an origin no larger than",
        tf.cast(lowest, tf.int64),
    )
    needed = tf.maximum(tf.reduce_max(indices[:, 1:], axis=0), -1) + 1
    sizes = needed
    if shape is not None:
        sizes = _axis_vector(shape, rank, "shape", 0)
        sizes = checked(sizes, tf.reduce_all(sizes >= needed), "shape: the voxels need", needed)
    return indices, tf.concat([[tf.cast(x.manager.batch_size, tf.int64)], sizes], 0)


def to_dense(x: Voxels, shape: Any, origin: Any) -> tf.Tensor:
    rank = len(x.tensor_stride)
    if rank == 0:  # Keras is inferring shapes
        if not isinstance(shape, list | tuple):
            raise ValueError("shape: while Keras infers shapes, only a full shape gives the rank.")
        return tf.compat.v1.placeholder(x.features.dtype, [None, *shape, x.features.shape[1]])
    indices, sizes = _indices(x, shape, origin)
    channels = tf.shape(x.features, tf.int64)[1]
    full = tf.concat([sizes, [channels]], 0)
    sizes = checked(
        sizes,
        tf.reduce_prod(tf.cast(full, tf.float64)) <= MAX_DENSE_VALUES,
        f"shape: a dense result may hold {MAX_DENSE_VALUES} values. Move the origin to the voxels, "
        "or use to_tf_sparse. This one would have shape",
        full,
    )
    cells = tf.reduce_sum(indices * tf.math.cumprod(sizes, exclusive=True, reverse=True), axis=1)
    flat = tf.scatter_nd(cells[:, tf.newaxis], x.features, [tf.reduce_prod(sizes), channels])
    dense = tf.reshape(flat, full)
    is_static = shape is not None and not any(map(tf.is_symbolic_tensor, tf.nest.flatten(shape)))
    known = per_axis(shape, rank, "shape", 0) if is_static else [None] * rank
    dense.set_shape([None, *known, x.features.shape[1]])
    return dense


def to_tf_sparse(x: Voxels, shape: Any, origin: Any) -> tf.SparseTensor:
    indices, sizes = _indices(x, shape, origin)
    order = tf.range(row_count(indices))
    for axis in reversed(range(indices.shape[1])):  # tf.sparse wants row-major order
        order = tf.gather(order, tf.argsort(tf.gather(indices[:, axis], order), stable=True))
    channels = tf.shape(x.features, tf.int64)[1]
    cells = tf.repeat(tf.gather(indices, order), channels, axis=0)
    channel = tf.tile(tf.range(channels), [row_count(indices)])
    return tf.SparseTensor(
        tf.concat([cells, channel[:, tf.newaxis]], axis=1),
        tf.reshape(gather(x.features, order), [-1]),
        tf.concat([sizes, [channels]], 0),
    )


def _rank_of(shape: tf.TensorShape, name: str) -> int:
    try:
        return spatial_rank((shape.rank or 0) - 2)
    except ValueError:
        raise ValueError(
            f"{name}: expected shape [batch, 1 to 7 axes, channels], but got {shape}."
        ) from None


def from_dense(
    dense: TensorLike, mask: TensorLike | None, origin: Any, tensor_stride: PerAxis
) -> Parts:
    dense = as_floats(dense, "dense")
    start, step = _grid(origin, tensor_stride, _rank_of(dense.shape, "dense"))
    full = tf.shape(dense, tf.int64)
    sizes = full[:-1]
    flat = tf.reshape(dense, [tf.reduce_prod(sizes), dense.shape[-1] or full[-1]])
    if mask is None:
        mask = tf.reduce_any(tf.not_equal(flat, 0), axis=1)
    else:
        mask = as_tensor(mask, "mask")
        if mask.dtype != tf.bool or not mask.shape.is_compatible_with(dense.shape[:-1]):
            raise ValueError(
                f"mask: expected booleans of shape {dense.shape[:-1]}, "
                f"but got {mask.dtype.name} of shape {mask.shape}."
            )
        fits = tf.reduce_all(tf.equal(tf.shape(mask, tf.int64), sizes))
        mask = checked(mask, fits, "mask: expected shape", sizes)
    cells = tf.where(tf.reshape(mask, [-1]))
    steps = tf.math.cumprod(sizes, exclusive=True, reverse=True)
    indices = cells // tf.maximum(steps, 1) % tf.maximum(sizes, 1)
    return gather(flat, cells[:, 0]), start + indices * step, sizes[0]


def from_tf_sparse(sparse: tf.SparseTensor, origin: Any, tensor_stride: PerAxis) -> Parts:
    if not isinstance(sparse, tf.SparseTensor):
        raise TypeError(f"sparse: expected a tf.SparseTensor, but got {type(sparse)}.")
    rank = _rank_of(sparse.shape, "sparse")
    start, step = _grid(origin, tensor_stride, rank)
    handle, rows = create_handle(sparse.indices[:, :-1], (1,) * rank, None, merge=True)
    cells = tf.cast(raw.tfsc_coordinates(handle, tensor_stride=(1,) * rank), tf.int64)
    features = tf.scatter_nd(
        tf.stack([tf.cast(rows, tf.int64), sparse.indices[:, -1]], axis=1),
        as_floats(sparse.values, "sparse"),
        [row_count(cells), sparse.dense_shape[-1]],
    )
    features.set_shape([None, sparse.shape[-1]])
    return features, start + cells * step, sparse.dense_shape[0]


def _ragged_rows(value: Any, name: str) -> tf.RaggedTensor:
    """`[B, None, width]` with just the one ragged axis."""
    if isinstance(value, list | tuple) and value:
        items = [as_tensor(item, name) for item in value]
        lengths = tf.stack([row_count(item) for item in items])
        value = tf.RaggedTensor.from_row_lengths(tf.concat(items, 0), lengths)
    if not isinstance(value, tf.RaggedTensor) or value.shape.rank != 3:
        raise TypeError(f"{name}: expected a ragged [B, None, width], or a list of matrices.")
    if value.ragged_rank == 2:
        widths = value.values.row_lengths()
        even = tf.reduce_all(tf.equal(widths, widths[:1]))
        rows = checked(value.values.to_tensor(), even, f"{name}: rows differ in width.")
        value = value.with_values(rows)
    return value.with_row_splits_dtype(tf.int64)


def from_ragged(features: Any, coordinates: Any) -> Parts:
    features = _ragged_rows(features, "features")
    coordinates = _ragged_rows(coordinates, "coordinates")
    ours, theirs = features.row_splits, coordinates.row_splits
    common = tf.minimum(tf.size(ours), tf.size(theirs))
    agree = tf.equal(tf.size(ours), tf.size(theirs)) & tf.reduce_all(
        tf.equal(ours[:common], theirs[:common])
    )
    rows = checked(features.values, agree, "features: each item needs a row for each coordinate.")
    axes = tf.cast(as_integers(coordinates.values, "coordinates"), tf.int64)
    items = coordinates.value_rowids()[:, tf.newaxis]
    return rows, tf.concat([items, axes], axis=1), coordinates.nrows()
