"""Convolution and transposed convolution."""

from typing import Any

import tensorflow as tf

from .._arguments import PerAxis, TensorLike, as_features, as_parameter, as_wide, integer, same_rows
from .._primitives.convolution import Convolution, Ending
from .._primitives.maps import Map, reciprocal_or_one
from .._primitives.quantized import QuantizedFilter, quantized_output
from .._tensors import SparseTensor, as_sparse
from ._geometry import per_row, window


def conv(
    x: SparseTensor,
    kernel: TensorLike,
    offsets: TensorLike,
    strides: PerAxis = 1,
    *,
    groups: int = 1,
    target: SparseTensor | None = None,
    expand: bool = False,
    out_shape: PerAxis | None = None,
    importance: TensorLike | None = None,
    normalize: bool = False,
) -> SparseTensor:
    """`y[u] = sum_k x[u + offsets[k]] @ kernel[k]`, over the voxels that exist.

    The output's tensor stride `T` is the input's times `strides`. By default, the output has a
    voxel at `floor(c / T) * T` for each input voxel `c`. With a stride of 1, those are the input's
    own voxels, in the same order.

    Args:
        x: The input.
        kernel: The filter, of shape `[K, in_channels / groups, filters]`.
        offsets: Integers `[K, D]`, such as `sc.offsets.cube` gives. They count cells of the input
            or of the output, whichever are finer.
        strides: One integer, or one for each axis.
        groups: Splits input and output channels into this many independent parts.
        target: Puts the output on the voxels of this tensor, in the same order. Its tensor stride
            must be `T`.
        expand: Creates an output voxel in every cell that the filter links to an input voxel.
        out_shape: With `expand`, keeps the voxels with `0 <= c / T < out_shape`.
        importance: A factor for each input row, of shape `[N]`.
        normalize: Divides each output by its number of neighbours.
    """
    options: dict[str, Any] = {"groups": groups, "importance": importance, "normalize": normalize}
    where: dict[str, Any] = {"target": target, "expand": expand, "out_shape": out_shape}
    return convolve(x, kernel, offsets, strides, transposed=False, **options, **where)


def conv_transpose(
    x: SparseTensor,
    kernel: TensorLike,
    offsets: TensorLike,
    strides: PerAxis = 1,
    *,
    groups: int = 1,
    target: SparseTensor | None = None,
    expand: bool = False,
    out_shape: PerAxis | None = None,
    importance: TensorLike | None = None,
    normalize: bool = False,
) -> SparseTensor:
    """`y[v + offsets[k]] += x[v] @ kernel[k]`, with the arguments of `conv`.

    The output's tensor stride is the input's divided by `strides`. By default, the output lies on
    the voxels that the input's manager has at that tensor stride. `normalize` divides each input
    by the number of outputs that it reaches.
    """
    options: dict[str, Any] = {"groups": groups, "importance": importance, "normalize": normalize}
    where: dict[str, Any] = {"target": target, "expand": expand, "out_shape": out_shape}
    return convolve(x, kernel, offsets, strides, transposed=True, **options, **where)


def convolve(
    x: SparseTensor,
    kernel: TensorLike,
    offsets: TensorLike,
    strides: PerAxis,
    *,
    transposed: bool,
    groups: int,
    importance: TensorLike | None,
    normalize: bool,
    bias: TensorLike | None = None,
    relu: bool = False,
    ending: Ending | None = None,
    **where: Any,
) -> SparseTensor:
    """Either convolution, with the fused bias and ReLU that layers use."""
    x = as_sparse(x)
    features, groups = as_features(x.features), integer(groups, "groups")
    placed = window(x, offsets, strides, transposed=transposed, **where)
    if kernel is None:
        raise TypeError("kernel: expected a tensor, but got None.")
    kernel, scale = kernel if isinstance(kernel, QuantizedFilter) else (kernel, None)
    kernel = (
        as_parameter(kernel, "kernel", features) if scale is None else tf.convert_to_tensor(kernel)
    )
    _check_kernel(kernel.shape, placed.volume, features.shape[1], groups)

    none = in_scale = out_scale = as_wide(None, "", features)
    if importance is not None:
        in_scale = as_wide(per_row(importance, "importance", x), "importance", features)
        in_scale = same_rows(in_scale, "importance", features, "input voxels")
    if normalize and transposed:
        shares = _reciprocal_counts(placed.over.reversed(), none.dtype)
        in_scale = shares if importance is None else in_scale * shares
    elif normalize:
        out_scale = _reciprocal_counts(placed.over, none.dtype)
    convolution = Convolution(
        placed.over, features, kernel, in_scale, none, out_scale, groups=groups
    )
    if scale is not None:
        return placed.result(quantized_output(convolution, scale, bias, relu))
    if ending is not None:
        return placed.result(convolution.output_with(ending, bias, relu))
    return placed.result(convolution.output(bias, relu))


def _reciprocal_counts(over: Map, dtype: tf.DType) -> tf.Tensor:
    return reciprocal_or_one(tf.cast(over.counts(), dtype))


def _check_kernel(shape: tf.TensorShape, volume: int, channels: int | None, groups: int) -> None:
    if channels is not None and channels % groups:
        raise ValueError(f"groups: is {groups}, which must divide the {channels} input channels.")
    depth = None if channels is None else channels // groups
    if not shape.is_compatible_with([volume, depth, None]):
        raise ValueError(
            f"kernel: expected shape [{volume}, {depth}, filters] for {volume} offsets, "
            f"{channels} input channels and groups={groups}, but got {shape}."
        )
