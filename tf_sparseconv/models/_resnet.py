"""A residual network that classifies whole clouds."""

from typing import Any

import keras

from .. import layers
from .._arguments import integer, one_of, spatial_rank
from ..layers._base import register
from ..layers._dense import Dense
from ..layers._inputs import Input
from ._base import Network, class_count, scaled
from ._blocks import BottleneckBlock, ResidualBlock
from ._stages import Stages

_DEPTHS = {
    "14": (ResidualBlock, (1, 1, 1, 1)),
    "18": (ResidualBlock, (2, 2, 2, 2)),
    "34": (ResidualBlock, (3, 4, 6, 3)),
    "50": (BottleneckBlock, (3, 4, 6, 3)),
    "101": (BottleneckBlock, (3, 4, 23, 3)),
}
_STEM, _PLANES = 64, (64, 128, 256, 512)


@register
class ResNet(Network):
    """A classifier, from `sc.Input`'s dict to `[batch size, num_classes]` logits.

    Each of four stages halves the resolution with a convolution of size 2. The usual shortcut of
    size 1 and stride 2 would find no voxel at most of its outputs.

    Args:
        num_classes: With None it is a backbone, which gives its last sparse tensor, unpooled.
        variant: "14", "18", "34", "50" or "101".
        row_lengths: As in `MinkUNet`, and so are the other arguments.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int | None = None,
        variant: str = "18",
        rank: int = 3,
        *,
        width: float = 1.0,
        recompute: bool = False,
        row_lengths: bool = False,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        variant = one_of(str(variant), list(_DEPTHS), "variant")
        in_channels = integer(in_channels, "in_channels")
        num_classes = class_count(num_classes)
        rank, policy = spatial_rank(rank), keras.dtype_policies.get(dtype)
        block, blocks = _DEPTHS[variant]
        stem, *planes = scaled([_STEM, *_PLANES], width)
        stages = Stages(rank, policy, block, recompute)

        inputs = Input(in_channels, rank, row_lengths=row_lengths, dtype=policy.variable_dtype)
        x = layers.ToSparse(dtype=policy, name="to_sparse")(inputs)
        x = stages.conv(x, stem, 3, "stem")
        for level, (filters, count) in enumerate(zip(planes, blocks, strict=True)):
            x = stages.down(x, filters, count, level)
        if num_classes is not None:
            x = layers.GlobalAveragePooling(dtype=policy, name="pool")(x)
            x = Dense(num_classes, dtype=policy, name="head")(x)

        super().__init__(inputs=inputs, outputs=x, **kwargs)
        self._keep(
            policy,
            in_channels=in_channels,
            num_classes=num_classes,
            variant=variant,
            rank=rank,
            width=float(width),
            recompute=bool(recompute),
            row_lengths=bool(row_lengths),
        )
