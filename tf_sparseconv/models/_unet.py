"""The residual U-Net of Choy, Gwak and Savarese (2019), at any depth and width."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from .. import layers
from ._stages import Stages


@dataclasses.dataclass(frozen=True)
class UNet:
    """Calls new layers on symbolic tensors. `planes` are the widths down, then up."""

    planes: Sequence[int]
    blocks: Sequence[int]
    stem: int
    stages: Stages
    stem_size: int = 5

    def __call__(self, inputs: dict[str, Any], num_classes: int | None) -> Any:
        stages, dtype, levels = self.stages, self.stages.dtype, len(self.planes) // 2
        sizes = iter(zip(self.planes, self.blocks, strict=True))
        x = layers.ToSparse(dtype=dtype, name="to_sparse")(inputs)
        x = stages.conv(x, self.stem, self.stem_size, "stem")
        skips = []
        for level in range(levels):
            skips.append(x)
            x = stages.down(x, *next(sizes), level)
        for level in reversed(range(levels)):
            x = stages.up(x, skips[level], *next(sizes), level)
        if num_classes is None:
            return x
        x = layers.Conv(stages.rank, num_classes, 1, dtype=dtype, name="head")(x)
        return layers.ToFeatures(dtype=dtype, name="logits")(x)
