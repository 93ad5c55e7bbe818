"""spconv 2.3.8 on the CPU, with two repairs so that it is timed giving correct results."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import spconv
import spconv.pytorch as sp
import torch
from spconv.core import ConvAlgo
from spconv.pytorch import ops
from torch import nn

from ..inputs import Inputs
from . import _torch_centerpoint, _torch_ptv3
from ._torch_unet import UNet, grid_of, set_kernel

VERSION = f"{spconv.__version__} on torch {torch.__version__}"
Run = Callable[[], list[Any]]

_OPENMP = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libgomp.so.1"))
_RACY_SCATTER_ADD, _THREADS = ops.SpconvOps.scatter_add_cpu, torch.get_num_threads()


def _serial_scatter_add(*arguments: Any) -> None:
    _OPENMP.omp_set_num_threads(1)
    _RACY_SCATTER_ADD(*arguments)
    _OPENMP.omp_set_num_threads(_THREADS)


ops.SpconvOps.scatter_add_cpu = staticmethod(_serial_scatter_add)
ops.get_current_stream = lambda: 0  # its CPU backward pass asks for a CUDA stream


def _convolution(kind: str, inputs: Inputs, width: int) -> Run:
    features, kernel, gradient = inputs.convolution(width)
    layer = sp.SubMConv3d(width, width, 3, bias=False, indice_key="cube")
    set_kernel(layer, kernel)
    leaf, upstream = torch.from_numpy(features).requires_grad_(), torch.from_numpy(gradient)
    x = layer(sp.SparseConvTensor(leaf, *grid_of(inputs), 1)).replace_feature(leaf)  # has the map
    if kind == "forward":
        return torch.no_grad()(lambda: [layer(x).features])

    def both() -> list[Any]:
        y = layer(x).features
        dx, dw = torch.autograd.grad(y, [leaf, layer.weight], upstream)
        return [y.detach(), dx, dw.reshape(width, 27, width).permute(1, 2, 0)]

    return both


def _network(training: bool, inputs: Inputs) -> Run:
    net, grid = UNet(sp, inputs).train(training), grid_of(inputs)
    features = torch.from_numpy(inputs.normal("x", inputs.rows, 4))

    def logits() -> torch.Tensor:
        return net(sp.SparseConvTensor(features, *grid, 1))

    with torch.no_grad():
        logits()  # makes the layers
    if not training:
        return torch.no_grad()(lambda: [logits(), sum(p.numel() for p in net.parameters())])
    return _training(logits, net.parameters(), inputs)


def _transformer(training: bool, inputs: Inputs) -> Run:
    net, cells = _torch_ptv3.Network(inputs, training), torch.from_numpy(inputs.coordinates[:, 1:])
    features = torch.from_numpy(inputs.normal("x", inputs.rows, 4))
    if not training:
        return torch.no_grad()(lambda: [net(features, cells.long())])
    return _training(lambda: net(features, cells.long()), net.parameters(), inputs)


def _training(logits: Callable[[], torch.Tensor], parameters: Any, inputs: Inputs) -> Run:
    optimizer, labels = torch.optim.SGD(parameters, 1e-3), torch.from_numpy(inputs.labels())

    def step() -> list[Any]:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(logits(), labels)
        loss.backward()
        optimizer.step()
        return [loss.item()]

    return step


def _attention(kind: str, inputs: Inputs) -> Run:
    """PyTorch's fused attention, on the layout that it likes best."""
    *qkv, upstream = torch.from_numpy(inputs.attention()).transpose(2, 3).contiguous()
    qkv = [each.clone().requires_grad_(kind != "forward") for each in qkv]

    def run() -> list[Any]:
        y = nn.functional.scaled_dot_product_attention(*qkv)
        gradients = () if kind == "forward" else torch.autograd.grad(y, qkv, upstream)
        return [each.transpose(1, 2) for each in (y.detach(), *gradients)]

    return run


def setup(name: str, inputs: Inputs) -> Run | None:
    kind, *rest = name.split()
    if kind == "gemm":
        a, b = torch.from_numpy(inputs.normal("gemm", 2, 2048, 2048))
        return lambda: [a @ b]
    if kind == "map":
        (voxels, shape), ones = grid_of(inputs), [1] * 3
        geometry = shape, ConvAlgo.Native, [3] * 3, ones, ones, ones, [0] * 3, True
        return lambda: [ops.get_indice_pairs(voxels, 1, *geometry)[2]]
    if kind.startswith("forward") and rest != ["1"]:
        return _convolution(kind, inputs, int(rest[0]))
    if kind == "attention":
        return _attention(rest[0], inputs)
    if name == "CenterPoint":
        return _torch_centerpoint.detection(inputs)
    if kind.startswith("PTv3"):
        return _transformer(kind.endswith("training"), inputs)
    if kind.startswith("MinkUNet18"):
        return _network(kind.endswith("training"), inputs)
    return None
