"""Which of a checkpoint's modules goes into which of our layers."""

from collections.abc import Collection, Iterator
from typing import Any

import keras

from .._keras.private import sublayers
from ..models._blocks import Residual


def layers_by_path(layer: keras.Layer, start: str = "") -> dict[str, keras.Layer]:
    """Every layer within, under its name and those of the layers around it: "stem/conv"."""
    found: dict[str, keras.Layer] = {}
    for each in sublayers(layer):
        found |= {start + each.name: each, **layers_by_path(each, f"{start}{each.name}/")}
    return found


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    inner = {id(weight) for each in sublayers(layer) for weight in each.weights}
    return [weight for weight in layer.weights if id(weight) not in inner]


def find(wanted: Any, model: keras.Layer, argument: str) -> Any:
    """A layer or a weight of the model, given as itself or by its path."""
    layers = layers_by_path(model)
    known: dict[str, Any] = {
        f"{path}/{weight.name}".lstrip("/"): weight
        for path, layer in {"": model, **layers}.items()
        for weight in own_weights(layer)
    }
    known |= layers
    if isinstance(wanted, str) and wanted in known:
        return known[wanted]
    if any(wanted is each for each in (*layers.values(), *model.weights)):
        return wanted
    paths = ", ".join(path for path, each in layers.items() if each.weights)
    raise ValueError(f"{argument}: the model has no layer {wanted!r}. It has: {paths}.")


def joined(module: str, name: str) -> str:
    return f"{module}.{name}" if module else name


def module_names(keys: Collection[str]) -> set[str]:
    """Each key, and each module that holds one."""
    parts = (key.split(".") for key in keys)
    return {".".join(each[:end]) for each in parts for end in range(1, len(each) + 1)}


def modules(
    name: str, layer: keras.Layer, present: Collection[str]
) -> Iterator[tuple[str, keras.Layer]]:
    """The layers within `layer` that have weights of their own, with their modules' names."""
    if own_weights(layer):
        yield name, layer
    if isinstance(layer, Residual) and joined(name, "conv1.conv") not in present:
        yield from _of_minkowski_block(name, layer)
        return
    for inner in sublayers(layer):
        options = [joined(name, each) for each in (inner.name, *attribute_names(layer, inner))]
        chosen = next((each for each in options if each in present), options[0])
        yield from modules(chosen, inner, present)


def attribute_names(owner: keras.Layer, part: Any) -> Iterator[str]:
    """What PyTorch would call a layer or a weight, given how its owner holds it."""
    if isinstance(owner, keras.Sequential):
        yield from (str(index) for index, each in enumerate(owner.layers) if each is part)
    for name, value in vars(owner).items():
        if name.startswith("_"):
            continue
        if value is part:
            yield name
        elif isinstance(value, list | tuple | dict):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from (f"{name}.{key}" for key, each in items if each is part)


def _of_minkowski_block(name: str, layer: Residual) -> Iterator[tuple[str, keras.Layer]]:
    """The names in MinkowskiEngine's `BasicBlock` and `Bottleneck`."""
    for number, block in enumerate(layer.branch, 1):
        yield joined(name, f"conv{number}"), block.conv
        yield joined(name, f"norm{number}"), block.norm
    if layer.shortcut is not None:
        yield joined(name, "downsample.0"), layer.shortcut.conv
        yield joined(name, "downsample.1"), layer.shortcut.norm
