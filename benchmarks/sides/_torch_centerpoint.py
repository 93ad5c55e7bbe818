"""CenterPoint in PyTorch and spconv, from points to boxes before NMS."""

from collections.abc import Callable
from typing import Any

import spconv.pytorch as sp
import torch
from spconv.pytorch.utils import PointToVoxel
from torch import nn

from .. import centerpoint_weights as waymo
from ..inputs import Inputs


def _sparse(conv: nn.Module) -> nn.Module:
    return sp.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels, 1e-3), nn.ReLU())


def _dense(conv: nn.Module, epsilon: float = 1e-3) -> list[nn.Module]:
    return [conv, nn.BatchNorm2d(conv.out_channels, epsilon), nn.ReLU(inplace=True)]


class _Residual(sp.SparseModule):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = (
            sp.SubMConv3d(width, width, 3, padding=1, indice_key=str(width)) for _ in range(2)
        )
        self.bn1, self.bn2 = (nn.BatchNorm1d(width, 1e-3) for _ in range(2))

    def forward(self, x: Any) -> Any:
        y = self.conv1(x)
        y = self.conv2(y.replace_feature(self.bn1(y.features).relu()))
        return y.replace_feature((self.bn2(y.features) + x.features).relu())


def _backbone_3d() -> nn.Module:
    def stage(width: int, padding: Any) -> nn.Module:
        down = sp.SparseConv3d(width // 2, width, 3, 2, padding, bias=False)
        return sp.SparseSequential(_sparse(down), _Residual(width), _Residual(width))

    return sp.SparseSequential(
        conv_input=_sparse(sp.SubMConv3d(5, 16, 3, padding=1, bias=False, indice_key="16")),
        conv1=sp.SparseSequential(_Residual(16), _Residual(16)),
        conv2=stage(32, 1),
        conv3=stage(64, 1),
        conv4=stage(128, (0, 1, 1)),
        conv_out=_sparse(sp.SparseConv3d(128, 128, (3, 1, 1), (2, 1, 1), bias=False)),
    )


def _backbone_2d() -> nn.ModuleDict:
    blocks, deblocks = nn.ModuleList(), nn.ModuleList()
    for stride, given, width in ((1, 256, 128), (2, 128, 256)):
        convs = [nn.Conv2d(given, width, 3, stride, 1, bias=False)]
        convs += [nn.Conv2d(width, width, 3, 1, 1, bias=False) for _ in range(5)]
        blocks.append(nn.Sequential(nn.Identity(), *(x for conv in convs for x in _dense(conv))))
        up = nn.ConvTranspose2d(width, 256, stride, stride, bias=False)
        deblocks.append(nn.Sequential(*_dense(up)))
    return nn.ModuleDict({"blocks": blocks, "deblocks": deblocks})


def _dense_head() -> nn.ModuleDict:
    def hidden(given: int) -> nn.Module:
        return nn.Sequential(*_dense(nn.Conv2d(given, 64, 3, 1, 1), 1e-5))

    branches = {
        name: nn.Sequential(hidden(64), nn.Conv2d(64, width, 3, 1, 1))
        for name, width in waymo.BRANCHES.items()
    }
    heads = nn.ModuleList([nn.ModuleDict(branches)])
    return nn.ModuleDict({"shared_conv": hidden(512), "heads_list": heads})


def _decoded(maps: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    _, _, rows, columns = maps["hm"].shape
    scores, entries = maps["hm"].sigmoid().flatten().topk(waymo.TOP_K)
    row, column = entries // columns % rows, entries % columns
    center, z, dim, rot, _ = (each[0, :, row, column].T for each in maps.values())
    low, high = torch.tensor(waymo.POINT_RANGE).split(3)
    xy = (torch.stack([column, row], 1) + center) * 8 * waymo.VOXEL_SIZE[0] + low[:2]
    boxes = torch.cat([xy, z, dim.exp(), torch.atan2(rot[:, 1:], rot[:, :1])], 1)
    kept = (scores > waymo.SCORE_THRESHOLD) & ((boxes[:, :3] >= low) & (boxes[:, :3] <= high)).all(
        1
    )
    return boxes[kept], scores[kept]


def detection(inputs: Inputs) -> Callable[[], list[Any]]:
    parts = {"backbone_3d": _backbone_3d, "backbone_2d": _backbone_2d, "dense_head": _dense_head}
    net = nn.ModuleDict({name: make() for name, make in parts.items()}).eval()
    net.load_state_dict({k: torch.from_numpy(x) for k, x in waymo.state_dict(inputs).items()})
    for module in net.modules():
        if isinstance(module, sp.SubMConv3d):
            module.train()  # only then does spconv add a bias on the CPU
    for part in (net.backbone_2d, net.dense_head):
        part.to(memory_format=torch.channels_last)  # which is faster on a CPU
    points = torch.cat([*map(torch.from_numpy, waymo.cloud(inputs).values())], 1).float()
    voxelizer = PointToVoxel(
        waymo.VOXEL_SIZE, waymo.POINT_RANGE, 5, waymo.MAX_VOXELS, waymo.MAX_POINTS
    )
    depth, *sides = voxelizer.grid_size

    @torch.no_grad()
    def run() -> list[Any]:
        members, cells, counts = voxelizer(points)
        means, voxels = members.sum(1) / counts[:, None], nn.functional.pad(cells, (1, 0))
        x = net.backbone_3d(sp.SparseConvTensor(means, voxels, [depth + 1, *sides], 1))
        x, levels = x.dense().flatten(1, 2), []
        for block, deblock in zip(net.backbone_2d.blocks, net.backbone_2d.deblocks, strict=True):
            levels.append(deblock(x := block(x)))
        x = net.dense_head.shared_conv(torch.cat(levels, 1))
        maps = {name: branch(x) for name, branch in net.dense_head.heads_list[0].items()}
        return waymo.compared(*(each.numpy() for each in _decoded(maps)))

    return run
