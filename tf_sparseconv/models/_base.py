"""What our models share."""

import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import keras
import tensorflow as tf

from .._arguments import integer, refuse_unknown
from .._keras.private import sublayers
from .._tensors import as_points, as_sparse
from .._trainer import Functional


def scaled(channels: Sequence[int], width: float) -> list[int]:
    if not (isinstance(width, Real) and 0 < width < math.inf):
        raise ValueError(f"width: expected a positive factor, but got {width!r}.")
    return [max(1, int(each * width)) for each in channels]


def class_count(num_classes: int | None) -> int | None:
    return None if num_classes is None else integer(num_classes, "num_classes")


def _weighted_layers(parent: keras.Layer, prefix: str = "") -> Iterator[tuple[str, keras.Layer]]:
    """With their paths, each before those that it holds."""
    for layer in sublayers(parent):
        if layer.weights:
            yield prefix + layer.name, layer
            yield from _weighted_layers(layer, f"{prefix}{layer.name}/")


class Network(Functional):
    """Takes the dict of its inputs, or the sparse or point tensor that it would make of them.

    It is saved as its constructor's arguments, which it also has as attributes, and the
    settings of its layers that have changed since.
    """

    _saves_its_policy = True

    def __init__(self, *, inputs: Any, outputs: Any, **kwargs: Any) -> None:
        own = inspect.signature(type(self).__init__).parameters.values()
        named = [each.name for each in own if each.kind is not each.VAR_KEYWORD][1:]
        # Keras would ignore the others.
        refuse_unknown(kwargs, dict.fromkeys([*named, "name", "trainable"]), type(self).__name__)
        super().__init__(inputs=inputs, outputs=outputs, **kwargs)

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """The row lengths of a batch count, even if this network has no input for them."""
        given = inputs.get("row_lengths") if isinstance(inputs, Mapping) else None
        is_real = given is not None and not keras.backend.is_keras_tensor(given)
        if is_real and self.input.keys() == {"features", "coordinates"}:
            rows = keras.ops.convert_to_tensor(inputs["features"], self.input["features"].dtype)
            inputs = self.get_layer("to_sparse").call({**inputs, "features": rows})
        return super().__call__(inputs, *args, **kwargs)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if tf.is_tensor(inputs):  # the entry layer passes it on, and reads no other input
            as_kind = as_points if "positions" in self.input else as_sparse
            unread = {key: tf.zeros([0, *x.shape[1:]], x.dtype) for key, x in self.input.items()}
            inputs = {**unread, "features": as_kind(inputs, "inputs")}
        for key, value in inputs.items() if isinstance(inputs, Mapping) else ():
            expected = self.input.get(key, value).shape
            if not tf.TensorShape(value.shape)[1:].is_compatible_with(expected[1:]):
                raise ValueError(f"{key}: expected shape {expected}, but got {value.shape}.")
        return super().call(inputs, training=training)

    def compute_output_spec(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        return keras.KerasTensor(self.output.shape, self.output.dtype)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self.output.shape

    def _keep(self, policy: keras.DTypePolicy, **settings: Any) -> None:
        for name, value in settings.items():
            setattr(self, name, value)
        self._layer_policy, self._setting_names = policy.name, tuple(settings)
        self.input_spec = None  # Keras's would allow only the dict
        for layer in self.layers:  # Keras may have passed the flag on before it knew them
            layer.trainable = self.trainable

    def get_config(self) -> dict[str, Any]:
        config = {name: getattr(self, name) for name in ("name", "trainable", *self._setting_names)}
        return {**config, "dtype": self._layer_policy}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        model = cls(**{key: value for key, value in config.items() if key != "frozen"})
        for path, layer in _weighted_layers(model) if "frozen" in config else ():  # files of 0.2
            layer.trainable = path not in config["frozen"]
        return model
