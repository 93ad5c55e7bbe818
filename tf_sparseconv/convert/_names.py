"""Which of a checkpoint's modules goes into which of our layers."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras

from .._keras.private import sublayers
from ..models import MinkUNet
from ..models._blocks import Residual


def layers_by_path(layer: keras.Layer, start: str = "") -> dict[str, keras.Layer]:
    """Every layer within, under its name and those of the layers around it: "stem/conv"."""
    found: dict[str, keras.Layer] = {}
    for each in sublayers(layer):
        found |= {start + each.name: each, **layers_by_path(each, f"{start}{each.name}/")}
    return found


def find(layer: str | keras.Layer, known: Mapping[str, keras.Layer], argument: str) -> keras.Layer:
    if isinstance(layer, str) and layer in known:
        return known[layer]
    if any(layer is each for each in known.values()):
        return layer
    paths = ", ".join(path for path, each in known.items() if each.weights)
    raise ValueError(f"{argument}: the model has no layer {layer!r}. It has: {paths}.")


def modules(name: str, layer: keras.Layer) -> Iterator[tuple[str, keras.Layer]]:
    """A residual block has the names of MinkowskiEngine's `BasicBlock` or `Bottleneck`."""
    if not isinstance(layer, Residual):
        yield name, layer
        return
    for number, block in enumerate(layer.branch, 1):
        yield f"{name}.conv{number}", block.conv
        yield f"{name}.norm{number}", block.norm
    if layer.shortcut is not None:
        yield f"{name}.downsample.0", layer.shortcut.conv
        yield f"{name}.downsample.1", layer.shortcut.norm


def published_names(model: keras.Layer, source: str) -> dict[str, Any]:
    """Those of `examples/minkunet.py` in MinkowskiEngine."""
    if not isinstance(model, MinkUNet) or source != "minkowski":
        raise ValueError("names: are needed for any network but MinkowskiEngine's MinkUNet.")
    names = {"conv0p1s1": "stem/conv", "bn0": "stem/norm", "final": "head"}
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
