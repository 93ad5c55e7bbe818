"""MinkUNet18 in PyTorch, for spconv on the CPU and spconv-triton on a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from ..inputs import CLASSES, Inputs, unet_widths


def grid_of(inputs: Inputs) -> tuple[torch.Tensor, list[int]]:
    shape = (inputs.coordinates[:, 1:].max(axis=0) // 16 + 1) * 16
    return torch.from_numpy(inputs.coordinates), shape.tolist()


def set_kernel(layer: nn.Module, kernel: np.ndarray) -> None:
    """From `[K, in, out]` to `[out, ..., in]`."""
    layer.weight.data.copy_(torch.from_numpy(kernel).permute(2, 0, 1).reshape(layer.weight.shape))


class UNet(nn.Module):
    """MinkUNet18, with our layers' names, by which the weights are seeded."""

    def __init__(
        self,
        sp: Any,
        inputs: Inputs,
        width: float = 1.0,
        device: str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        """`sp` is `spconv.pytorch`, or a module with its interface."""
        super().__init__()
        self.sp, self.width, self.placement = sp, width, (device, dtype)
        self.inputs, self.parts = inputs, nn.ModuleDict()

    def part(
        self, name: str, make: Callable[[], nn.Module], volume: int, *widths: int
    ) -> nn.Module:
        if name not in self.parts:
            self.parts[name] = make().train(self.training).to(*self.placement)
            if volume:
                set_kernel(self.parts[name], self.inputs.kernel(name, volume, *widths))
        return self.parts[name]

    def norm(self, features: torch.Tensor, name: str) -> torch.Tensor:
        return self.part(f"{name}_norm", lambda: nn.BatchNorm1d(features.shape[1]), 0)(features)

    def linear(self, features: torch.Tensor, width: int, name: str, bias: bool) -> torch.Tensor:
        widths = features.shape[1], width

        def make() -> nn.Module:
            layer = nn.Linear(*widths, bias)
            if bias:
                nn.init.zeros_(layer.bias)
            return layer

        return self.part(name, make, 1, *widths)(features)

    def unit(
        self, x: Any, kind: Any, width: int, size: int, name: str, key: str, relu: bool = True
    ) -> Any:
        widths = x.features.shape[1], width
        options = {"stride": 2} if kind is self.sp.SparseConv3d else {}
        y = self.part(
            name,
            lambda: kind(*widths, size, bias=False, indice_key=key, **options),
            size**3,
            *widths,
        )(x)
        features = self.norm(y.features, name)
        return y.replace_feature(features.relu_() if relu else features)

    def stage(self, x: Any, width: int, stage: str, key: str) -> Any:
        for name in (f"{stage}_0", f"{stage}_1"):
            y = self.unit(x, self.sp.SubMConv3d, width, 3, f"{name}_conv1", key)
            y = self.unit(y, self.sp.SubMConv3d, width, 3, f"{name}_conv2", key, relu=False)
            skip = x.features
            if skip.shape[1] != width:
                name = f"{name}_shortcut"
                skip = self.norm(self.linear(skip, width, name, bias=False), name)
            x = y.replace_feature(y.features.add_(skip).relu_())
        return x

    def forward(self, x: Any) -> torch.Tensor:
        sp, (stem, down, up) = self.sp, unet_widths(self.width)
        x, skips = self.unit(x, sp.SubMConv3d, stem, 5, "stem", "stem"), []
        for level, width in enumerate(down):
            skips.append(x.features)
            x = self.unit(
                x, sp.SparseConv3d, x.features.shape[1], 2, f"down{level}", f"down{level}"
            )
            x = self.stage(x, width, f"encoder{level}", f"same{level + 1}")
        for level, width in zip((3, 2, 1, 0), up, strict=True):
            x = self.unit(x, sp.SparseInverseConv3d, width, 2, f"up{level}", f"down{level}")
            x = x.replace_feature(torch.cat([x.features, skips.pop()], 1))
            x = self.stage(x, width, f"decoder{level}", f"same{level}")
        return self.linear(x.features, CLASSES, "head", bias=True)
