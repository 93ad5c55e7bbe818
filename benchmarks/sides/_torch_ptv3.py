"""Point Transformer V3 on one cloud, in PyTorch with spconv and PyTorch's fused attention."""

import dataclasses
from typing import Any

import spconv.pytorch as sp
import torch
from torch import nn
from torch.nn import functional

from ..inputs import Inputs
from ..ptv3_weights import DECODER, ENCODER, PATCH, state_dict


def _code(axes: list[torch.Tensor], depth: int, hilbert: bool) -> torch.Tensor:
    code, parity = torch.zeros_like(axes[0]), torch.zeros_like(axes[0])
    for j in reversed(range(depth)):
        for a in range(3):
            bit = axes[a] >> j & 1
            parity = parity ^ bit
            code = code << 1 | (parity if hilbert else bit)
            if hilbert:
                exchanged = (axes[0] ^ axes[a]) & (2**j - 1) & (bit - 1)
                axes[a] = axes[a] ^ exchanged
                axes[0] = axes[0] ^ (exchanged | (2**j - 1) & -bit)
    return code


@dataclasses.dataclass
class _Level:
    cells: torch.Tensor
    codes: torch.Tensor  # [orders, N]
    maps: dict[str, Any] = dataclasses.field(default_factory=dict)
    patches: dict[int, Any] = dataclasses.field(default_factory=dict)

    def patched(self, order: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The rows as `[patches, size]`, and where each row's result lies among those."""
        if order not in self.patches:
            rows = torch.argsort(self.codes[order])
            size, slots = min(PATCH, len(rows)), torch.argsort(rows)
            borrowed = rows[len(rows) - size : len(rows) - len(rows) % size][: -len(rows) % size]
            self.patches[order] = torch.cat([rows, borrowed]).view(-1, size), slots
        return self.patches[order]


class Network:
    def __init__(self, inputs: Inputs, training: bool) -> None:
        self.training, self.convolutions = training, {}
        self.state = {key: torch.from_numpy(value) for key, value in state_dict(inputs).items()}
        for key in [key for key in self.state if "running" not in key]:
            self.state[key] = nn.Parameter(self.state[key])
        for key in [key for key in self.state if self.state[key].ndim == 5]:
            name, (filters, size, *_, channels) = key.removesuffix(".weight"), self.state[key].shape
            layer = sp.SubMConv3d(channels, filters, size, bias=False, indice_key=str(size))
            layer.weight = self.state[key]
            self.convolutions[name] = layer.train(training)

    def parameters(self) -> list[nn.Parameter]:
        return [each for each in self.state.values() if isinstance(each, nn.Parameter)]

    def _pair(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        return self.state[f"{name}.weight"], self.state[f"{name}.bias"]

    def _linear(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(x, *self._pair(name))

    def _layer_norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[1:], *self._pair(name))

    def _finish(self, x: torch.Tensor, name: str) -> torch.Tensor:
        moving = self.state[f"{name}.running_mean"], self.state[f"{name}.running_var"]
        normalized = functional.batch_norm(x, *moving, *self._pair(name), self.training, 0.01, 1e-3)
        return functional.gelu(normalized)

    def _convolve(self, x: torch.Tensor, level: _Level, name: str) -> torch.Tensor:
        voxels = functional.pad(level.cells, (1, 0)).int()
        shape = (level.cells.amax(0) + 1).tolist()
        y = self.convolutions[name](
            sp.SparseConvTensor(x, voxels, shape, 1, indice_dict=level.maps)
        )
        level.maps = y.indice_dict
        return y.features

    def _blocks(
        self, x: torch.Tensor, read: torch.Tensor, level: _Level, stage: str, count: int, heads: int
    ) -> torch.Tensor:
        for index in range(count):
            name = f"{stage}.block{index}"
            y = self._convolve(read, level, f"{name}.cpe.0").add_(self.state[f"{name}.cpe.0.bias"])
            x = x + self._layer_norm(self._linear(y, f"{name}.cpe.1"), f"{name}.cpe.2")
            rows, slots = level.patched(index % 4)
            y = self._linear(self._layer_norm(x, f"{name}.norm1.0"), f"{name}.attn.qkv")
            y = y.index_select(0, rows.view(-1)).view(*rows.shape, 3, heads, -1)
            y = functional.scaled_dot_product_attention(*y.permute(2, 0, 3, 1, 4))
            y = y.transpose(1, 2).reshape(rows.numel(), -1).index_select(0, slots)
            x = x + self._linear(y, f"{name}.attn.proj")
            y = self._linear(self._layer_norm(x, f"{name}.norm2.0"), f"{name}.mlp.0.fc1")
            read = x = x + self._linear(functional.gelu(y), f"{name}.mlp.0.fc2")
        return x

    def __call__(self, features: torch.Tensor, cells: torch.Tensor) -> torch.Tensor:
        depth, (a, b, c) = int(cells.max()).bit_length(), cells.T
        codes = [
            _code(axes, depth, curve) for curve in (False, True) for axes in ([a, b, c], [b, a, c])
        ]
        level, skips = _Level(cells, torch.stack(codes)), []
        x = self._finish(
            self._convolve(features, level, "embedding.stem.conv"), "embedding.stem.norm"
        )
        for number, (count, _, heads) in enumerate(ENCODER):
            stage = f"enc.enc{number}"
            if number > 0:
                merged, parents = torch.unique(level.codes[0] >> 3, return_inverse=True)
                skips.append((x, level, parents))
                one = torch.empty_like(merged).scatter_(0, parents, torch.arange(len(parents)))
                level = _Level(level.cells[one] >> 1, level.codes[:, one] >> 3)
                x = self._linear(x, f"{stage}.down.proj")
                x = x.new_empty(len(merged), x.shape[1]).scatter_reduce(
                    0, parents[:, None].expand_as(x), x, "amax", include_self=False
                )
                x = self._finish(x, f"{stage}.down.norm.0")
            x = self._blocks(x, x, level, stage, count, heads)
        for number, (count, _, heads) in reversed(list(enumerate(DECODER))):
            (skip, level, parents), up = skips.pop(), f"dec.dec{number}.up"
            skip = self._finish(self._linear(skip, f"{up}.proj_skip.0"), f"{up}.proj_skip.1")
            x = self._finish(self._linear(x, f"{up}.proj.0"), f"{up}.proj.1")
            x = self._blocks(
                skip + x.index_select(0, parents), skip, level, f"dec.dec{number}", count, heads
            )
        return self._linear(x, "seg_head")
