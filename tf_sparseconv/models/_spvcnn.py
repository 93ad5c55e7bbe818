"""The sparse point-voxel network of Tang and others (2020)."""

from collections.abc import Sequence
from typing import Any

import keras

from .. import layers
from .._arguments import integer, spatial_rank, voxel_sizes
from ..layers._base import register
from ..layers._dense import Dense
from ..layers._inputs import PointInput
from ._base import Network, class_count, scaled
from ._stages import Stages

_STEM, _DOWN, _UP = 32, (32, 64, 128, 256), (96, 96, 128, 256)  # by level
_BLOCKS = 2


@register
class SPVCNN(Network):
    """A U-Net with a branch on the points, from `sc.PointInput`'s dict to each point's logits.

    Args:
        num_classes: With None it is a backbone, which gives its last point tensor.
        voxel_size: In the units of the positions; one, or one for each axis. It is always needed,
            and replaces that of a point tensor that the network is given.
        dropout: The rate where the points' features return to the decoder's voxels.
        width: Multiplies every number of channels. The other arguments are those of `MinkUNet`.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int | None = None,
        voxel_size: float | Sequence[float] | None = None,
        rank: int = 3,
        *,
        width: float = 1.0,
        dropout: float = 0.3,
        recompute: bool = False,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        in_channels = integer(in_channels, "in_channels")
        num_classes = class_count(num_classes)
        rank, policy = spatial_rank(rank), keras.dtype_policies.get(dtype)
        if voxel_size is None:
            raise TypeError("voxel_size: is needed.")
        voxel_size = voxel_sizes(voxel_size, rank)

        inputs = PointInput(in_channels, rank, dtype=policy.variable_dtype)
        points = layers.ToPoints(voxel_size, dtype=policy, name="to_points")(inputs)
        points = _features(points, Stages(rank, policy, recompute=recompute), width, dropout)
        if num_classes is not None:
            points = Dense(num_classes, dtype=policy, name="head")(points)
            points = layers.ToFeatures(dtype=policy, name="logits")(points)

        super().__init__(inputs=inputs, outputs=points, **kwargs)
        self._keep(
            policy,
            in_channels=in_channels,
            num_classes=num_classes,
            voxel_size=voxel_size,
            rank=rank,
            width=float(width),
            dropout=float(dropout),
            recompute=bool(recompute),
        )


def _features(points: Any, stages: Stages, width: float, dropout: float) -> Any:
    dtype = stages.dtype
    (stem,), down, up = (scaled(each, width) for each in ([_STEM], _DOWN, _UP))

    x = layers.Voxelize(dtype=dtype, name="voxelize")(points)
    for index in range(2):
        x = stages.conv(x, stem, 3, f"stem{index}")
    skips = [x]
    points = layers.Devoxelize("linear", True, dtype=dtype, name="stem_points")([x, points])
    x = layers.Voxelize(dtype=dtype, name="stem_voxels")([points, x])
    for level, filters in enumerate(down):
        x = stages.down(x, filters, _BLOCKS, level)
        skips.append(x)

    for level in (3, 2, 1, 0):
        if level in (3, 1):
            points = _joined(points, x, f"points{level + 1}", dtype)
            x = layers.Voxelize(dtype=dtype, name=f"voxels{level + 1}")([points, x])
            x = keras.layers.Dropout(dropout, dtype=dtype, name=f"dropout{level + 1}")(x)
        x = stages.up(x, skips[level], up[level], _BLOCKS, level)
    return _joined(points, x, "points0", dtype)


def _joined(points: Any, x: Any, name: str, dtype: Any) -> Any:
    """The points' own features, brought to the voxels' width, plus those of the voxels."""
    own = Dense(x.shape[1], dtype=dtype, name=f"{name}_dense")(points)
    own = layers.BatchNormalization(
        "relu", momentum=0.9, epsilon=1e-5, synchronized=True, dtype=dtype, name=f"{name}_norm"
    )(own)
    read = layers.Devoxelize("linear", True, dtype=dtype, name=f"{name}_read")([x, points])
    return keras.layers.Add(dtype=dtype, name=name)([own, read])
