"""Convolution over explicit neighbour lists.

Output row `o` owns the entries `e` from `neighbors_row_splits[o]` up to the next split. Below,
`i = neighbors_index[e]`, `W = filters[neighbors_kernel_index[e]]` and
`a = neighbors_importance[e]`.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .._arguments import TensorLike, as_floats, as_integers, as_wide, integer
from .._keras.hook import guard
from .._library import raw, warn_once_if_gpu_is_unused
from ._lists import as_index, as_output_type, optional_row_splits


def sparse_conv(
    filters: TensorLike,
    inp_features: TensorLike,
    inp_importance: TensorLike | None,
    neighbors_index: TensorLike,
    neighbors_kernel_index: TensorLike,
    neighbors_importance: TensorLike | None,
    neighbors_row_splits: TensorLike,
    output_type: Any = None,
    normalize: bool = False,
    max_temp_mem_MB: int = 64,
    name: str | None = None,
) -> tf.Tensor:
    """`y[o] = sum_e a * inp_importance[i] * inp_features[i] @ W`.

    The sum is over the entries `e` of the output row `o`. Each entry reads the input row
    `i = neighbors_index[e]`, through the filter element `W = filters[neighbors_kernel_index[e]]`,
    with the weight `a = neighbors_importance[e]`.

    Every float argument has gradients of every order. Every index is checked.

    Args:
        filters: `[..., in_channels, out_channels]`. The leading axes are flattened into elements.
        inp_features: `[N, in_channels]`, of any float type.
        inp_importance: A factor for each input row. If it is empty or `None`, all factors are 1.
        neighbors_index: Each entry's input row; int32 or int64.
        neighbors_kernel_index: Each entry's filter element; uint8, int16 or int32.
        neighbors_importance: Each entry's weight. If it is empty or `None`, all weights are 1.
        neighbors_row_splits: Where each output row's entries start, followed by the number of
            entries; int64.
        output_type: The type of the result. By default it is that of the features.
        normalize: Divides each output by its sum of `a`, unless that is exactly 0.
        max_temp_mem_MB: Limits the temporary memory for features. 0 means as little as possible.
            The limit does not change the result.
        name: The op's name.
    """
    return _run(raw.tfsc_sparse_conv, **locals())


def sparse_conv_transpose(
    filters: TensorLike,
    out_importance: TensorLike | None,
    inp_features: TensorLike,
    inp_neighbors_index: TensorLike | None,
    inp_neighbors_importance_sum: TensorLike | None,
    inp_neighbors_row_splits: TensorLike | None,
    neighbors_index: TensorLike,
    neighbors_kernel_index: TensorLike,
    neighbors_importance: TensorLike | None,
    neighbors_row_splits: TensorLike,
    output_type: Any = None,
    normalize: bool = False,
    max_temp_mem_MB: int = 64,
    name: str | None = None,
) -> tf.Tensor:
    """`y[o] = out_importance[o] * sum_e a * inp_features[i] @ W`; see `sparse_conv`.

    `normalize` divides each input row by its value in `inp_neighbors_importance_sum`. If there are
    no neighbour importances, it divides by the row's length in `inp_neighbors_row_splits` instead.
    A divisor of 0 counts as 1. Without `normalize`, those two arguments are not read.
    `inp_neighbors_index` exists only to match Open3D, and is never read.
    """
    del inp_neighbors_index
    return _run(raw.tfsc_sparse_conv_transpose, **locals())


def sparse_conv_backprop_filter(
    filters: TensorLike,
    inp_features: TensorLike,
    inp_importance: TensorLike | None,
    neighbors_index: TensorLike,
    neighbors_kernel_index: TensorLike,
    neighbors_importance: TensorLike | None,
    neighbors_row_splits: TensorLike,
    out_features_gradient: TensorLike,
    output_type: Any = None,
    normalize: bool = False,
    max_temp_mem_MB: int = 64,
    name: str | None = None,
) -> tf.Tensor:
    """The gradient of `sparse_conv` for `filters`, of which only the shape is used."""
    return _run(raw.tfsc_sparse_conv_backprop_filter, **locals())


def sparse_conv_transpose_backprop_filter(
    filters: TensorLike,
    out_importance: TensorLike | None,
    inp_features: TensorLike,
    inp_neighbors_importance_sum: TensorLike | None,
    inp_neighbors_row_splits: TensorLike | None,
    neighbors_index: TensorLike,
    neighbors_kernel_index: TensorLike,
    neighbors_importance: TensorLike | None,
    neighbors_row_splits: TensorLike,
    out_features_gradient: TensorLike,
    output_type: Any = None,
    normalize: bool = False,
    max_temp_mem_MB: int = 64,
    name: str | None = None,
) -> tf.Tensor:
    """The gradient of `sparse_conv_transpose` for `filters`, of which only the shape is used."""
    return _run(raw.tfsc_sparse_conv_transpose_backprop_filter, **locals())


def _run(
    op: Callable[..., Any],
    inp_features: TensorLike,
    output_type: Any,
    normalize: bool,
    max_temp_mem_MB: int,
    name: str | None,
    **tensors: TensorLike,
) -> tf.Tensor:
    warn_once_if_gpu_is_unused()
    features = as_floats(inp_features, "inp_features")
    guard().refuse_xla(features)
    output_type = as_output_type(output_type, features)
    if output_type.size > features.dtype.size:  # or the sums would be rounded to the narrower type
        features = tf.cast(features, output_type)
    result, _ = op(
        inp_features=features,
        normalize=bool(normalize),
        max_temp_mem_MB=integer(max_temp_mem_MB, "max_temp_mem_MB", least=0),
        name=name,
        **{key: _convert(key, value, features) for key, value in tensors.items()},
    )
    return tf.cast(result, output_type)


def _convert(name: str, value: TensorLike, features: tf.Tensor) -> tf.Tensor:
    if name == "neighbors_index":
        return as_index(value, name)
    if name == "neighbors_kernel_index":
        return as_integers(value, name, [tf.uint8, tf.int16, tf.int32])
    if name.endswith("row_splits"):
        return optional_row_splits(value, name)
    if name == "out_features_gradient":
        return tf.cast(as_floats(value, name, features.dtype), features.dtype)
    return as_wide(value, name, features)
