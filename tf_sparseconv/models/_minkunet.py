"""The MinkUNet family."""

from typing import Any

import keras

from .._arguments import integer, one_of, spatial_rank
from ..layers._base import register
from ..layers._inputs import Input
from ._base import Network, class_count, scaled
from ._blocks import BottleneckBlock, ResidualBlock
from ._stages import Stages
from ._unet import UNet

# The block, and how many there are in the four stages down and the four up.
_DEPTHS = {
    "14": (ResidualBlock, (1, 1, 1, 1, 1, 1, 1, 1)),
    "18": (ResidualBlock, (2, 2, 2, 2, 2, 2, 2, 2)),
    "34": (ResidualBlock, (2, 3, 4, 6, 2, 2, 2, 2)),
    "50": (BottleneckBlock, (2, 3, 4, 6, 2, 2, 2, 2)),
    "101": (BottleneckBlock, (2, 3, 4, 23, 2, 2, 2, 2)),
}
_STEM, _DOWN = 32, (32, 64, 128, 256)
_UP = {
    **dict.fromkeys([*_DEPTHS, "34C"], (256, 128, 96, 96)),
    **dict.fromkeys(["14A", "18A"], (128, 128, 96, 96)),
    **dict.fromkeys(["14B", "18B"], (128, 128, 128, 128)),
    **dict.fromkeys(["14D", "18D"], (384, 384, 384, 384)),
    "14C": (192, 192, 128, 128),
    "34A": (256, 128, 64, 64),
    "34B": (256, 128, 64, 32),
}


@register
class MinkUNet(Network):
    """A residual U-Net for segmentation, from `sc.Input`'s dict to `[N, num_classes]` logits.

    Like every network here, it is an `sc.Model`, and also takes the tensor in place of the dict.

    Args:
        num_classes: With None it is a backbone, which gives its last sparse tensor.
        variant: As in MinkowskiEngine: "14", "18", "34", "50" or "101", or with other decoder
            widths "14A" to "14D", "18A", "18B", "18D" and "34A" to "34C".
        width: Multiplies every number of channels.
        recompute: Saves memory in training, as `Recompute` does, in each residual block.
        row_lengths: As in `sc.Input`. Only an export needs it: a call reads them if they are given.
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
        variant = one_of(str(variant), sorted(_UP), "variant")
        in_channels = integer(in_channels, "in_channels")
        num_classes = class_count(num_classes)
        rank, policy = spatial_rank(rank), keras.dtype_policies.get(dtype)
        block, blocks = _DEPTHS[variant.rstrip("ABCD")]
        stem, *planes = scaled([_STEM, *_DOWN, *_UP[variant]], width)

        inputs = Input(in_channels, rank, row_lengths=row_lengths, dtype=policy.variable_dtype)
        network = UNet(planes, blocks, stem, stages=Stages(rank, policy, block, recompute))
        super().__init__(inputs=inputs, outputs=network(inputs, num_classes), **kwargs)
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
