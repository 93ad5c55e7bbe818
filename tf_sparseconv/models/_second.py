"""The sparse backbone of SECOND (Yan, Mao and Li, 2018), with the widths that OpenPCDet uses."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import layers
from .._arguments import checked, integer, per_axis
from .._tensors import coordinates, features, with_features
from ..layers._base import Layer, Shape, register
from ..layers._inputs import Input
from ._base import Network, scaled
from ._blocks import ConvBlock, ResidualBlock

_STEM = 16
# Filters, kernel size, strides and padding of a convolution that expands, and how many follow it.
_STAGES = (
    (32, 3, 2, 1, 2),
    (64, 3, 2, 1, 2),
    (64, 3, 2, (1, 1, 0), 2),
    (128, (1, 1, 3), (1, 1, 2), 0, 0),
)
LEAST_HEIGHT = 24  # leaves one cell after the last stage
_RESIDUAL_WIDTHS = (32, 64, 128, 128)


def backbone_blocks(
    grid_shape: Sequence[int], width: float, residual: bool, policy: keras.DTypePolicy
) -> tuple[list[Layer], tuple[int, ...]]:
    """The sparse layers in their order, and the shape of the grid that they end on."""
    widths = _RESIDUAL_WIDTHS if residual else [stage[0] for stage in _STAGES]
    stem, *planes = scaled([_STEM, *widths], width)
    options: dict[str, Any] = {"momentum": 0.99, "epsilon": 1e-3, "dtype": policy}

    def same_voxels(filters: int, name: str) -> Layer:
        kind = ResidualBlock if residual else ConvBlock
        return kind(filters, use_bias=bool(residual), name=name, **options)

    blocks = [ConvBlock(stem, name="stem0", **options), same_voxels(stem, "stem1")]
    blocks += [same_voxels(stem, "stem2")] if residual else []
    shape = np.add(grid_shape, (0, 0, 1))  # as published, so that 40 ends as 2 heights
    for level, (_, size, strides, padding, count) in enumerate(_STAGES):
        shape = (shape + 2 * np.array(padding) - size) // strides + 1
        window: Any = planes[level], size, strides, padding
        blocks += [ConvBlock(*window, expand=True, out_shape=shape, name=f"down{level}", **options)]
        blocks += [same_voxels(planes[level], f"encoder{level}_{i}") for i in range(count)]
    return blocks, tuple(shape.tolist())


@register
class SECOND(Network):
    """A detector's backbone, from `sc.Input`'s dict to a dense bird's-eye map, 8 times coarser.

    A grid of `(1408, 1600, 40)` gives `[batch size, 176, 200, 256]`. Channel `c * heights + z` is
    feature `c` at the remaining height `z`.

    Args:
        grid_shape: The number of voxels along x, y and z, which points up. Coordinates must lie
            within it, from 0.
        residual: Gives OpenPCDet's `VoxelResBackBone8x`, in place of its `VoxelBackBone8x`.
        width: Multiplies every number of channels.
        row_lengths: As in `MinkUNet`.
    """

    def __init__(
        self,
        in_channels: int,
        grid_shape: Sequence[int],
        *,
        residual: bool = False,
        width: float = 1.0,
        row_lengths: bool = False,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        in_channels, policy = integer(in_channels, "in_channels"), keras.dtype_policies.get(dtype)
        grid_shape = per_axis(grid_shape, 3, "grid_shape")
        if grid_shape[2] < LEAST_HEIGHT:
            raise ValueError(
                f"grid_shape: z, the last axis, needs {LEAST_HEIGHT} voxels or more, but got "
                f"{grid_shape}."
            )
        blocks, shape = backbone_blocks(grid_shape, width, residual, policy)

        inputs = Input(in_channels, row_lengths=row_lengths, dtype=policy.variable_dtype)
        x = layers.ToSparse(dtype=policy, name="to_sparse")(inputs)
        x = WithinGrid(grid_shape, dtype=policy, name="within_grid")(x)
        for block in blocks:
            x = block(x)
        dense = layers.ToDense(shape, dtype=policy, name="to_dense")(x)
        dense = keras.layers.Permute((1, 2, 4, 3), dtype=policy, name="heights_last")(dense)
        flat = (*dense.shape[1:3], dense.shape[3] * dense.shape[4])
        birds_eye = keras.layers.Reshape(flat, dtype=policy, name="birds_eye")(dense)

        super().__init__(inputs=inputs, outputs=birds_eye, **kwargs)
        self._keep(
            policy,
            in_channels=in_channels,
            grid_shape=grid_shape,
            residual=bool(residual),
            width=float(width),
            row_lengths=bool(row_lengths),
        )


@register
class WithinGrid(Layer):
    """Refuses voxels outside a grid, which the next `out_shape` would drop without a word."""

    def __init__(self, shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(shape=tuple(shape))

    def call(self, inputs: Any) -> Any:
        cells = tf.cast(coordinates(inputs), tf.float64)[:, 1:]  # integers would go to the host
        rows = checked(
            features(inputs),
            tf.reduce_all((cells >= 0) & (cells < self.shape)),
            f"coordinates: must lie within grid_shape={self.shape}, from 0. Shift and crop the "
            "cloud. They range from, and to:",
            tf.reduce_min(cells, axis=0),
            tf.reduce_max(cells, axis=0),
        )
        return with_features(inputs, rows)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
