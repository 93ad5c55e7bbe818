"""Which of a checkpoint's modules goes into which of our layers."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import keras

from .._keras.private import sublayers
from ..models import SECOND
from ..models._blocks import Residual
from ._published import BACKBONE_3D, table_for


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


def within(module: str, keys: Collection[str]) -> set[str]:
    """The keys in a module, as it calls them."""
    start = joined(module, "")
    return {key.removeprefix(start) for key in keys if key.startswith(start)}


def modules(
    name: str, layer: keras.Layer, keys: Collection[str], source: str
) -> Iterator[tuple[str, keras.Layer | None]]:
    """The layers within `layer` that have weights of their own, with their modules' names.

    `keys` are the checkpoint's, within the module `name`. A module that we lack comes with None.
    """
    if own_weights(layer):
        yield name, layer
    for module, inner in _parts(layer, keys, source):
        if inner is None:
            yield joined(name, module), None
        else:
            yield from modules(joined(name, module), inner, within(module, keys), source)


def _parts(
    layer: keras.Layer, keys: Collection[str], source: str
) -> Iterable[tuple[str, keras.Layer | None]]:
    if isinstance(layer, Residual) and not within("conv1.conv", keys):
        return _of_basic_block(layer, "bn" if within("bn1", keys) else "norm")
    table = table_for(layer, source)
    if table and not any(x and within(x.replace("/", "."), keys) for x in table.values()):
        known = layers_by_path(layer)
        return [(module, None if path is None else known[path]) for module, path in table.items()]
    return [(_module_of(layer, each, keys), each) for each in sublayers(layer) if each.weights]


def _module_of(owner: keras.Layer, layer: keras.Layer, keys: Collection[str]) -> str:
    options = [layer.name, *attribute_names(owner, layer)]
    options += [BACKBONE_3D] * isinstance(layer, SECOND)
    return next((each for each in options if within(each, keys)), layer.name)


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


def _of_basic_block(layer: Residual, norm: str) -> Iterator[tuple[str, keras.Layer]]:
    """The names in MinkowskiEngine's `BasicBlock` and `Bottleneck`, and in OpenPCDet's block."""
    for number, block in enumerate(layer.branch, 1):
        yield f"conv{number}", block.conv
        yield f"{norm}{number}", block.norm
    if layer.shortcut is not None:
        yield "downsample.0", layer.shortcut.conv
        yield "downsample.1", layer.shortcut.norm
