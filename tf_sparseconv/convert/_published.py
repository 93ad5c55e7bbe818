"""The names that published networks have in their authors' checkpoints."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import keras

from .._keras.private import sublayers
from ..models import SECOND, CenterPoint, MinkUNet, PointTransformerV3
from ..models._blocks import Residual

# For each of the authors' modules, the path of our layer, or None if we have no use for it.
Table: TypeAlias = Mapping[str, str | None]

BACKBONE_3D = "backbone_3d"
# What is no weight, or what only Sonata's pre-training uses.
_UNUSED = {"openpcdet": "global_step", "pointcept": "embedding.mask_token"}


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    return [model, *sublayers(model, recursive=True)]


def source_for(model: keras.Layer, source: str) -> str:
    if isinstance(model, PointTransformerV3):  # whose layers have Pointcept's names
        return "pointcept"
    if isinstance(model, CenterPoint):
        return "openpcdet"
    return "openpcdet" if source == "spconv" and _holds_openpcdet_s(model) else source


def entries_for(model: keras.Layer, state: Mapping[str, Any], source: str) -> Mapping[str, Any]:
    """Those that matter, since the checkpoint may be of a larger network."""
    if source in _UNUSED:
        state = {k: v for k, v in state.items() if not f".{k}".endswith(f".{_UNUSED[source]}")}
    if isinstance(model, SECOND):
        start = f"{BACKBONE_3D}."
        return {k.removeprefix(start): v for k, v in state.items() if k.startswith(start)} or state
    return _pointcept(model, state) if isinstance(model, PointTransformerV3) else state


def table_for(layer: keras.Layer, source: str) -> Table | None:
    if isinstance(layer, MinkUNet) and source == "minkowski":
        return _minkunet(layer)
    if isinstance(layer, SECOND) and source == "openpcdet":
        return _second(layer.residual)
    if isinstance(layer, CenterPoint) and source == "openpcdet":
        return _centerpoint(layer)
    return None


def dense_in_pytorch(model: keras.Layer) -> list[keras.Layer]:
    """Our sparse layers that stand for the authors' dense ones."""
    detectors = [each for each in all_layers(model) if isinstance(each, CenterPoint)]
    parts = [part for each in detectors for part in (each.backbone_2d, each.dense_head)]
    return [layer for part in parts for layer in all_layers(part)]


def with_their_epsilons(model: keras.Layer, source: str) -> list[keras.Layer]:
    """The layers that must not get PyTorch's default. OpenPCDet's detectors mix two epsilons."""
    if source == "openpcdet" and _holds_openpcdet_s(model):
        return all_layers(model)
    networks = (each for each in all_layers(model) if isinstance(each, PointTransformerV3))
    return [layer for each in networks for layer in all_layers(each)]


def _holds_openpcdet_s(model: keras.Layer) -> bool:
    return any(isinstance(each, SECOND | CenterPoint) for each in all_layers(model))


def _pointcept(model: PointTransformerV3, state: Mapping[str, Any]) -> dict[str, Any]:
    chosen = {key.removeprefix("backbone."): value for key, value in state.items()}
    for key in [key for key in chosen if key.startswith("seg_head.")]:
        value = chosen.pop(key)
        if model.num_classes is not None:
            chosen[key.removeprefix("seg_")] = value
    return chosen


def _minkunet(model: MinkUNet) -> dict[str, str | None]:
    """Those of `examples/minkunet.py` in MinkowskiEngine."""
    names: dict[str, str | None] = {"conv0p1s1": "stem/conv", "bn0": "stem/norm"}
    names["final"] = None if model.num_classes is None else "head"
    stages: dict[str, str] = {}
    for level in range(4):
        down, up, stride = level + 1, 7 - level, 2**level
        names[f"conv{down}p{stride}s2"] = f"down{level}/conv"
        names[f"bn{down}"] = f"down{level}/norm"
        names[f"convtr{up}p{2 * stride}s2"] = f"up{level}/conv"
        names[f"bntr{up}"] = f"up{level}/norm"
        stages |= {f"encoder{level}": f"block{down}", f"decoder{level}": f"block{up + 1}"}
    for layer in model.layers:
        if isinstance(layer, Residual):
            stage, index = layer.name.split("_")
            names[f"{stages[stage]}.{index}"] = layer.name
    return names


def _sequential(module: str, block: str, first: int = 0) -> dict[str, str]:
    """A convolution and its normalisation, from place `first` of one of PyTorch's sequences."""
    return {f"{module}.{first}": f"{block}/conv", f"{module}.{first + 1}": f"{block}/norm"}


def _second(residual: bool) -> dict[str, str]:
    """Those of OpenPCDet's `VoxelBackBone8x` and `VoxelResBackBone8x`."""
    names = _sequential("conv_input", "stem0") | _sequential("conv_out", "down3")
    blocks = {f"conv1.{i}": f"stem{i + 1}" for i in range(1 + residual)}
    for level in range(3):
        names |= _sequential(f"conv{level + 2}.0", f"down{level}")
        blocks |= {f"conv{level + 2}.{i + 1}": f"encoder{level}_{i}" for i in range(2)}
    for module, block in blocks.items():
        names |= {module: block} if residual else _sequential(module, block)
    return names


def _centerpoint(model: CenterPoint) -> dict[str, str]:
    names = {f"backbone_3d.{k}": f"backbone_3d/{v}" for k, v in _second(True).items()}
    for level, (chain, _) in enumerate(model.backbone_2d.levels()):
        names |= _sequential(f"backbone_2d.deblocks.{level}", f"backbone_2d/deblock{level}")
        for i, block in enumerate(chain):  # a padding comes first, and a ReLU after each
            module = f"backbone_2d.blocks.{level}"
            names |= _sequential(module, f"backbone_2d/{block.name}", 1 + 3 * i)
    names |= _sequential("dense_head.shared_conv", "dense_head/shared_conv")
    for i, head in enumerate(model.dense_head.heads_list):
        for name in head.branches:
            module, branch = f"dense_head.heads_list.{i}.{name}", f"dense_head/{head.name}/{name}"
            names |= _sequential(f"{module}.0", f"{branch}/hidden")
            names[f"{module}.1"] = f"{branch}/out"
    return names
