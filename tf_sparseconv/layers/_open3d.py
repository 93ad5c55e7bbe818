"""Open3D-ML's two sparse convolutions, which take float positions on a voxel grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .. import offsets
from .._arguments import (
    INT32_MAX,
    TensorLike,
    as_wide,
    as_xyz,
    checked,
    per_axis,
    row_count,
    with_rank,
)
from .._keras.hook import guard
from .._primitives.convolution import Convolution
from .._primitives.importance import scaled_rows
from .._primitives.maps import Map, gather_map, reciprocal_or_one
from .._primitives.reduction import reduce
from .._tensors import CoordinateManager
from .._tensors.manager import create_handle, wrap_manager
from ._base import register
from ._open3d_base import Open3DConvolution, flat, require_equally_ragged

_UNIT = (1, 1, 1)


class _Side(NamedTuple):
    """The distinct voxels of some positions."""

    manager: CoordinateManager
    points: Map  # each position reads its voxel

    def multiplicity(self, dtype: tf.DType) -> tf.Tensor:
        return tf.cast(self.points.reversed().counts(), dtype)[:, tf.newaxis]


def _in_voxels(positions: Any, name: str, voxel_size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Float64 positions in voxels, and how far rounding alone may have moved each."""
    rows = as_xyz(flat(positions), name)
    guard().refuse_cut_clouds(rows)
    scaled = tf.cast(guard().refuse_narrowed(rows, voxel_size / 4, name), tf.float64) / voxel_size
    epsilon = np.finfo(np.float64 if rows.dtype == tf.float64 else np.float32).eps
    return scaled, tf.minimum(0.01 + 4 * float(epsilon) * tf.abs(scaled), 0.25)


def _side(positions: Any, name: str, cells: tf.Tensor, slack: tf.Tensor) -> _Side:
    rounded = tf.round(cells)
    fits = (tf.abs(cells - rounded) <= slack) & (tf.abs(rounded) <= INT32_MAX)
    strays = tf.where(~tf.reduce_all(fits, axis=1))[:1, 0]
    rounded = checked(
        rounded,
        tf.equal(tf.size(strays), 0),
        f"{name}: must lie on the voxel grid that voxel_size, offset and the first position "
        "define, within int32. For points off the grid, use sc.PointTensor. The first stray is row",
        strays,
    )
    ragged = isinstance(positions, tf.RaggedTensor)
    items = positions.value_rowids() if ragged else tf.zeros([row_count(cells)], tf.int64)
    # Reversed to (z, y, x), the kernel's order of axes.
    columns = [tf.cast(items, tf.int64)[:, tf.newaxis], tf.cast(rounded, tf.int64)[:, ::-1]]
    handle, rows = create_handle(tf.concat(columns, axis=1), _UNIT, None, merge=True)
    manager = wrap_manager(handle, 3)
    return _Side(manager, gather_map(rows, manager._count(_UNIT)))


class _GridConvolution(Open3DConvolution):
    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        normalize: bool = False,
        offset: TensorLike | None = None,
        in_channels: int | None = None,
        **kwargs: Any,
    ) -> None:
        size = per_axis(kernel_size, 3, "kernel_size")
        if offset is None:
            offset = [0.0 if each % 2 else -0.5 for each in reversed(size)]
        settings = {
            "activation": activation,
            "use_bias": use_bias,
            "kernel_initializer": kernel_initializer,
            "bias_initializer": bias_initializer,
            "kernel_regularizer": kernel_regularizer,
            "bias_regularizer": bias_regularizer,
            "normalize": normalize,
        }
        super().__init__(filters, size, offset, settings, **kwargs)
        self._offsets = offsets.cube(size, 3, padding=0)

    def _place(
        self, neighbors: tuple[Any, str], centers: tuple[Any, str], voxel_size: TensorLike
    ) -> tuple[_Side, _Side, Map]:
        """Both sides, from `(positions, name)`, and the map by which a center reads its window."""
        require_equally_ragged(neighbors[0], centers[0])
        size = tf.cast(tf.convert_to_tensor(voxel_size, dtype_hint=tf.float64), tf.float64)
        size = with_rank(size, 0, "voxel_size", "[]")
        size = checked(size, size > 0, "voxel_size: must be positive.")
        points, point_slack = _in_voxels(*neighbors, size)
        corners, corner_slack = _in_voxels(*centers, size)
        corners -= np.add(self.offset, (np.array(self.kernel_size[::-1]) - 1) / 2)
        # The grid may be shifted by any fraction of a voxel.
        anchor = tf.concat([points[:1], corners[:1], tf.zeros([1, 3], tf.float64)], 0)[0]
        phase = anchor - tf.round(anchor)
        read = _side(*neighbors, points - phase, point_slack)
        reading = _side(*centers, corners - phase, corner_slack)
        return read, reading, read.manager._map(self._offsets, _UNIT, _UNIT, reading.manager)

    def _convolve(
        self, rows: tf.Tensor, inputs: _Side, outputs: _Side, over: Map, transposed: bool
    ) -> tf.Tensor:
        """Positions may repeat: each copy counts as an input, and each gets its own output."""
        merged = reduce(rows, inputs.points.reversed())
        kernel = as_wide(self.kernel, "kernel", rows)
        kernel = tf.reshape(kernel, [len(self._offsets), *kernel.shape[-2:]])
        none = in_scale = out_scale = as_wide(None, "", rows)
        if self.normalize and transposed:
            reached = reduce(outputs.multiplicity(none.dtype), over.reversed())
            in_scale = reciprocal_or_one(reached[:, 0])
        elif self.normalize:
            out_scale = reciprocal_or_one(reduce(inputs.multiplicity(none.dtype), over)[:, 0])
        convolution = Convolution(over, merged, kernel, in_scale, none, out_scale)
        return reduce(convolution.output(), outputs.points)


@register
class SparseConv(_GridConvolution):
    """Open3D-ML's `SparseConv`, with its constructor and call arguments.

    Positions are `[N, 3]`, or ragged `[B, None, 3]`, and must lie on one grid. For positions
    `(x, y, z)`, the filter has the shape `[kz, ky, kx, in_channels, filters]`. `in_channels` and
    `fixed_radius_search_hash_table` exist only to match Open3D, and are not used.
    """

    def call(
        self,
        inp_features: TensorLike,
        inp_positions: TensorLike,
        out_positions: TensorLike,
        voxel_size: TensorLike,
        inp_importance: TensorLike | None = None,
        fixed_radius_search_hash_table: Any = None,
    ) -> Any:
        inputs, outputs, over = self._place(
            (inp_positions, "inp_positions"), (out_positions, "out_positions"), voxel_size
        )
        rows = self._rows(inp_features, inp_positions)
        rows = scaled_rows(rows, flat(inp_importance), "inp_importance")
        return self._finish(self._convolve(rows, inputs, outputs, over, False), out_positions)


@register
class SparseConvTranspose(_GridConvolution):
    """Open3D-ML's `SparseConvTranspose`; see `SparseConv`."""

    def call(
        self,
        inp_features: TensorLike,
        inp_positions: TensorLike,
        out_positions: TensorLike,
        voxel_size: TensorLike,
        out_importance: TensorLike | None = None,
        fixed_radius_search_hash_table: Any = None,
    ) -> Any:
        outputs, inputs, over = self._place(
            (out_positions, "out_positions"), (inp_positions, "inp_positions"), voxel_size
        )
        rows = self._rows(inp_features, inp_positions)
        rows = self._convolve(rows, inputs, outputs, over.reversed(), True)
        rows = scaled_rows(rows, flat(out_importance), "out_importance")
        return self._finish(rows, out_positions)
