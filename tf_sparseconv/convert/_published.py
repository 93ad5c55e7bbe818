"""The names that published networks have in their authors' checkpoints."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras

from ..models import SECOND, MinkUNet, PointTransformerV3
from ..models._blocks import Residual


class Published(NamedTuple):
    """How to read one checkpoint."""

    state: Mapping[str, Any]  # the entries that matter, under the names that are expected
    names: Mapping[str, Any] | None  # None if those are the model's own
    source: str
    has_epsilons: bool = False  # whether the model has its authors' already


def published(model: keras.Layer, state: Mapping[str, Any], source: str) -> Published:
    if isinstance(model, MinkUNet) and source == "minkowski":
        return Published(state, _minkunet(model), source)
    if isinstance(model, SECOND) and source in ("spconv", "openpcdet"):
        return Published(_within(state, "backbone_3d."), _second(), "openpcdet", True)
    if isinstance(model, PointTransformerV3):  # whose layers have Pointcept's names
        return Published(_pointcept(model, state), None, "pointcept", True)
    return Published(state, None, source)


def _within(state: Mapping[str, Any], start: str) -> Mapping[str, Any]:
    """One module of a larger network, if the checkpoint is of such a network."""
    inner = {key.removeprefix(start): state[key] for key in state if key.startswith(start)}
    return inner or state


def _pointcept(model: PointTransformerV3, state: Mapping[str, Any]) -> dict[str, Any]:
    chosen = {key.removeprefix("backbone."): value for key, value in state.items()}
    chosen.pop("embedding.mask_token", None)  # which only Sonata's pre-training uses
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
