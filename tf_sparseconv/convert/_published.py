"""The names that published networks have in their authors' checkpoints."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import keras

from .._keras.private import sublayers
from ..models import SECOND, MinkUNet, PointTransformerV3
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
    return "openpcdet" if source == "spconv" and _holds_second(model) else source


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
        return _second()
    return None


def with_their_epsilons(model: keras.Layer, source: str) -> list[keras.Layer]:
    """The layers that must not get PyTorch's default. OpenPCDet's detectors mix two epsilons."""
    if source == "openpcdet" and _holds_second(model):
        return all_layers(model)
    networks = (each for each in all_layers(model) if isinstance(each, PointTransformerV3))
    return [layer for each in networks for layer in all_layers(each)]


def _holds_second(model: keras.Layer) -> bool:
    return any(isinstance(each, SECOND) for each in all_layers(model))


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


def _second() -> dict[str, str]:
    """Those of OpenPCDet's `VoxelBackBone8x`."""
    blocks = {"conv_input": "stem0", "conv1.0": "stem1", "conv_out": "down3"}
    for level in range(3):
        ours = f"down{level}", f"encoder{level}_0", f"encoder{level}_1"
        blocks |= {f"conv{level + 2}.{index}": name for index, name in enumerate(ours)}
    return {
        f"{theirs}.{index}": f"{block}/{part}"
        for theirs, block in blocks.items()
        for index, part in enumerate(("conv", "norm"))
    }
