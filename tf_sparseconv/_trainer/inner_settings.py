"""The settings of the layers within a model, which Keras saves only for those in a graph.

A layer that its owner's constructor makes would otherwise load as that constructor makes it.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import keras

from .._keras.private import sublayers

KEY = "inner_settings"  # in a config or a build config

Settings = dict[str, dict[str, Any]]  # JSON, by the layers' paths


def settings_of(model: keras.Layer) -> Settings:
    return {path: _own_settings(layer) for path, layer in _by_path(model)}


def with_hidden_settings(config: dict[str, Any], model: keras.Model) -> dict[str, Any]:
    """For a graph's config, which has the settings of the graph's own layers already."""
    depth = 1 if "layers" in config else 0
    hidden = {path: each for path, each in settings_of(model).items() if path.count("/") > depth}
    return {**config, KEY: hidden} if hidden else config


def restore(model: keras.Layer, settings: Mapping[str, Mapping[str, Any]]) -> None:
    """An owner comes before its layers, because freezing it freezes them."""
    for path, layer in _by_path(model):
        saved = settings.get(path, {})
        if saved.get("trainable", layer.trainable) != layer.trainable:
            layer.trainable = saved["trainable"]
        if "epsilon" in saved:
            layer.epsilon = saved["epsilon"]
        if saved.get("dtype", layer.dtype_policy.name) != layer.dtype_policy.name:
            _restore_policy(layer, saved["dtype"], saved.get("quantization"))


@contextlib.contextmanager
def restoring(model: keras.Layer, settings: Settings) -> Iterator[None]:
    """Around the building of a model, which makes the weights, and may make more layers."""
    restore(model, settings)
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(settings.get("", {}).get("dtype", policy))
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)
    restore(model, settings)


def _own_settings(layer: keras.Layer) -> dict[str, Any]:
    settings: dict[str, Any] = {"trainable": layer.trainable}
    if not isinstance(layer.dtype_policy, keras.dtype_policies.DTypePolicyMap):
        settings["dtype"] = layer.dtype_policy.name
    if isinstance(vars(layer).get("epsilon"), float):
        settings["epsilon"] = float(layer.epsilon)
    if (config := getattr(layer, "quantization_config", None)) is not None:
        settings["quantization"] = keras.saving.serialize_keras_object(config)
    return settings


def _restore_policy(layer: keras.Layer, name: str, quantization: Any) -> None:
    policy = keras.dtype_policies.get(name)
    if layer.built and layer.weights and policy.variable_dtype != layer.variable_dtype:
        return  # its constructor has made the weights, whose type cannot change
    config = keras.saving.deserialize_keras_object(quantization)
    if layer.built and policy.quantization_mode and not layer.quantization_mode:
        layer.dtype_policy = name.partition("_from_")[2]
        layer.quantize(policy.quantization_mode, **({"config": config} if config else {}))
        return
    layer.dtype_policy = policy
    if config:
        layer.quantization_config = config


def _by_path(owner: keras.Layer, path: str = "") -> Iterator[tuple[str, keras.Layer]]:
    """Layers' names are made up anew on loading. So this goes by attributes, as weights do."""
    yield path, owner
    names = {
        id(part): ".".join(map(str, (name, *place)))
        for name, value in sorted(vars(owner).items(), reverse=True)
        if not name.startswith("_")
        for place, part in _parts(value)
    }
    layers = [each for each in sublayers(owner) if not isinstance(each, keras.layers.InputLayer)]
    for index, layer in enumerate(layers):
        yield from _by_path(layer, f"{path}/{names.get(id(layer), index)}")


def _parts(value: Any, *place: Any) -> Iterator[tuple[tuple[Any, ...], keras.Layer]]:
    if isinstance(value, keras.Layer):
        yield place, value
    elif isinstance(value, list | tuple | dict):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts(part, *place, key)
