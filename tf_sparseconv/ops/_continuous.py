"""Convolution with a filter that is interpolated at each neighbour's relative position."""

from typing import Any

import tensorflow as tf

from .._arguments import (
    TensorLike,
    as_features,
    as_floats,
    as_wide,
    as_xyz,
    checked,
    one_of,
    row_count,
    wide_type,
    with_rank,
)
from .._keras.hook import guard
from .._library import raw, warn_once_if_gpu_is_unused
from .._primitives.continuous import INTERPOLATIONS, MAPPINGS
from .._primitives.importance import input_reciprocals, output_reciprocals, scaled_rows
from ._lists import as_index, as_output_type, as_row_splits, optional_row_splits


def continuous_conv(
    filters: TensorLike,
    out_positions: TensorLike,
    extents: TensorLike,
    offset: TensorLike | None,
    inp_positions: TensorLike,
    inp_features: TensorLike,
    inp_importance: TensorLike | None,
    neighbors_index: TensorLike,
    neighbors_importance: TensorLike | None,
    neighbors_row_splits: TensorLike,
    output_type: Any = None,
    align_corners: bool = True,
    coordinate_mapping: str = "ball_to_cube_radial",
    normalize: bool = False,
    interpolation: str = "linear",
    max_temp_mem_MB: int = 64,
    name: str | None = None,
) -> tf.Tensor:
    """`sparse_conv`, with the filter interpolated at each input's relative position.

    Every float argument has a gradient. Second-order gradients raise an error.

    Args:
        filters: `[depth, height, width, in_channels, out_channels]`, for the axes z, y and x.
        out_positions: `[M, 3]`, in the order x, y, z.
        extents: The filter's diameter: `[1 or M, 1 or 3]`. A scalar or `[M]` works too.
        offset: Three numbers that shift the filter, in elements. It is not read with
            `align_corners`, and None means no shift.
        inp_positions: `[N, 3]`.
        inp_features: `[N, in_channels]`, of any float type.
        inp_importance: A factor for each input row. If it is empty or `None`, all factors are 1.
        neighbors_index: Each entry's input row, as a search gives it.
        neighbors_importance: Each entry's weight. If it is empty or `None`, all weights are 1.
        neighbors_row_splits: Where each output row's entries start, followed by their number.
        output_type: The type of the result. By default it is that of the features.
        align_corners: Whether the extent reaches the centres of the outermost elements, or else
            their outer faces.
        coordinate_mapping: `"ball_to_cube_radial"`, `"ball_to_cube_volume_preserving"` or
            `"identity"`.
        normalize: Divides each output by the sum of its entries' weights, unless that is 0.
        interpolation: `"linear"`, `"linear_border"` or `"nearest_neighbor"`.
        max_temp_mem_MB: Exists only to match Open3D, and is not used.
        name: The name of the ops' scope.
    """
    with tf.name_scope(name or "continuous_conv"):
        x, output_type = _wide_features(inp_features, output_type)
        lists = _lists(neighbors_index, neighbors_importance, neighbors_row_splits, x)
        x = scaled_rows(x, inp_importance, "inp_importance")
        places = inp_positions, out_positions, extents, offset
        settings = align_corners, coordinate_mapping, interpolation
        y = _convolve(filters, x, *lists, *places, *settings, transposed=False)
        if normalize:
            with tf.control_dependencies([y]):  # whose checks give the clearer errors
                y *= output_reciprocals(*map(tf.identity, lists))[:, tf.newaxis]
        return tf.cast(y, output_type)


def continuous_conv_transpose(
    filters: TensorLike,
    out_positions: TensorLike,
    out_importance: TensorLike | None,
    extents: TensorLike,
    offset: TensorLike | None,
    inp_positions: TensorLike,
    inp_features: TensorLike,
    inp_neighbors_index: TensorLike | None,
    inp_neighbors_importance_sum: TensorLike | None,
    inp_neighbors_row_splits: TensorLike | None,
    neighbors_index: TensorLike,
    neighbors_importance: TensorLike | None,
    neighbors_row_splits: TensorLike,
    output_type: Any = None,
    align_corners: bool = True,
    coordinate_mapping: str = "ball_to_cube_radial",
    normalize: bool = False,
    interpolation: str = "linear",
    max_temp_mem_MB: int = 64,
    name: str | None = None,
) -> tf.Tensor:
    """`continuous_conv`, with the filter centred on each input, which also owns the extent.

    The importances and `normalize` act as in `sparse_conv_transpose`.
    """
    with tf.name_scope(name or "continuous_conv_transpose"):
        x, output_type = _wide_features(inp_features, output_type)
        lists = _lists(neighbors_index, neighbors_importance, neighbors_row_splits, x)
        if normalize:
            x = _divided(x, lists, inp_neighbors_importance_sum, inp_neighbors_row_splits)
        places = inp_positions, out_positions, extents, offset
        settings = align_corners, coordinate_mapping, interpolation
        y = _convolve(filters, x, *lists, *places, *settings, transposed=True)
        return tf.cast(scaled_rows(y, out_importance, "out_importance"), output_type)


def _wide_features(features: TensorLike, output_type: Any) -> tuple[tf.Tensor, tf.DType]:
    """Half features are widened, so that only the final result is rounded."""
    warn_once_if_gpu_is_unused()
    x = as_features(features, "inp_features")
    guard().refuse_xla(x)
    output_type = as_output_type(output_type, x)
    return tf.cast(x, tf.float64 if output_type == tf.float64 else wide_type(x.dtype)), output_type


def _lists(
    index: TensorLike, importance: TensorLike | None, row_splits: TensorLike, x: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    return (
        as_wide(importance, "neighbors_importance", x),
        as_index(index, "neighbors_index"),
        as_row_splits(row_splits, "neighbors_row_splits"),
    )


def _divided(
    x: tf.Tensor, lists: tuple[tf.Tensor, ...], sums: TensorLike | None, splits: TensorLike | None
) -> tf.Tensor:
    importance, index, _ = lists
    sums = as_wide(sums, "inp_neighbors_importance_sum", x)
    splits = optional_row_splits(splits, "inp_neighbors_row_splits")
    reciprocals = input_reciprocals(importance, sums, splits)
    reciprocals = checked(
        reciprocals,
        tf.equal(row_count(reciprocals), row_count(x)) | tf.equal(row_count(index), 0),
        "normalize: needs inp_neighbors_importance_sum or, without neighbors_importance, "
        "inp_neighbors_row_splits, for each of the input rows.",
    )
    return scaled_rows(x, reciprocals, "inp_neighbors_row_splits")


def _convolve(
    filters: TensorLike,
    x: tf.Tensor,
    importance: tf.Tensor,
    index: tf.Tensor,
    row_splits: tf.Tensor,
    inp_positions: TensorLike,
    out_positions: TensorLike,
    extents: TensorLike,
    offset: TensorLike | None,
    align_corners: bool,
    mapping: str,
    interpolation: str,
    transposed: bool,
) -> tf.Tensor:
    one_of(mapping, MAPPINGS, "coordinate_mapping")
    one_of(interpolation, INTERPOLATIONS, "interpolation")
    filters = as_wide(filters, "filters", x)
    extents = as_floats(extents, "extents", tf.float64)
    if extents.shape.rank in (0, 1):
        extents = tf.reshape(extents, [-1, 1])
    geometry = (
        as_xyz(inp_positions, "inp_positions"),
        as_xyz(out_positions, "out_positions"),
        with_rank(extents, 2, "extents", "[1 or N, 1 or 3]"),
        as_floats([0, 0, 0] if offset is None else offset, "offset", tf.float64),
    )
    over = raw.tfsc_list_map(index, row_splits, row_count(x))
    coordinates = raw.tfsc_filter_coordinates(
        over,
        tf.stop_gradient(filters),  # or the pairs' places would seem to need gradients
        *(tf.cast(each, tf.float64) for each in geometry),
        mapping=mapping,
        align_corners=bool(align_corners),
        transposed=transposed,
    )
    y = raw.tfsc_continuous_conv(over, filters, x, coordinates, importance, interpolation)
    y.set_shape([geometry[1].shape[0], None])
    return y
