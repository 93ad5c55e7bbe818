"""What our layers share."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from .. import offsets
from .._arguments import (
    PerAxis,
    TensorLike,
    as_offsets,
    cross_sizes,
    one_of,
    per_axis,
    spatial_rank,
)
from .._keras import private
from .._tensors import SparseTensor

Shape: TypeAlias = Any  # a tuple, or a list or dict of them

register = keras.saving.register_keras_serializable("tf_sparseconv")

_KINDS = {
    "activation": keras.activations,
    "constraint": keras.constraints,
    "initializer": keras.initializers,
    "regularizer": keras.regularizers,
}


class Layer(keras.layers.Layer):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False  # keeps jit_compile="auto" from turning XLA on
        self._setting_names: tuple[str, ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Eagerly, Keras's bookkeeping can take longer than the layer, with nothing to do."""
        outer = private.outer_call()
        if outer is not None and len(args) == 1 and tf.executing_eagerly():
            training = getattr(outer, "training", None)
            others = [x for name, x in kwargs.items() if name != "training" and x is not None]
            if (
                kwargs.get("training", training) is training
                and str(type(self).call.__module__).startswith("tf_sparseconv.")
                and all(map(self._takes_as_it_is, [*args, *others]))
            ):
                arguments = {**kwargs, "training": training}
                return private.call_without_bookkeeping(self, args[0], arguments)
        return super().__call__(*args, **kwargs)

    def _takes_as_it_is(self, x: Any) -> bool:
        is_unmasked = type(x) is SparseTensor and private.mask_of(x) is None
        return is_unmasked and private.has_idle_bookkeeping(self, x.dtype.name)

    def _keep(self, **settings: Any) -> None:
        """Stores constructor arguments as attributes, and for `get_config`."""
        for name, value in settings.items():
            kind = _KINDS.get(name.rpartition("_")[2])
            setattr(self, name, kind.get(value) if kind else value)
        self._setting_names = (*self._setting_names, *settings)

    def _add_parameter(
        self, name: str, shape: Sequence[int], prefix: str = "", trainable: bool = True
    ) -> Any:
        """A weight with the initializer, regularizer and constraint named after it, or `prefix`."""
        prefix = prefix or name
        return self.add_weight(
            name=name,
            shape=shape,
            initializer=getattr(self, f"{prefix}_initializer"),
            regularizer=getattr(self, f"{prefix}_regularizer", None),
            constraint=getattr(self, f"{prefix}_constraint", None),
            trainable=trainable,
            autocast=False,  # the kernels take float32 parameters with half features
        )

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        for name in self._setting_names:
            value, kind = getattr(self, name), _KINDS.get(name.rpartition("_")[2])
            config[name] = kind.serialize(value) if kind else value
        return config


class Wrapper(Layer):
    """A layer around any other."""

    def __init__(self, layer: keras.layers.Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(layer, keras.layers.Layer):
            raise TypeError(f"layer: expected a Keras layer, but got {layer!r}.")
        self.autocast = False  # the inner layer's own policy decides
        self.layer = layer

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "layer": keras.layers.serialize(self.layer)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Wrapper":
        return cls(**{**config, "layer": keras.layers.deserialize(config["layer"])})


def plain(value: Any) -> Any:
    """Python numbers, which a config can hold."""
    return np.asarray(value).item() if np.ndim(value) == 0 else tuple(np.asarray(value).tolist())


def first_shape(shape: Shape) -> Shape:
    """The shape of `x`, given that of `x` or of `[x, other, ...]`."""
    return shape[0] if isinstance(shape[0], list | tuple) else shape


def channels_of(shape: Shape) -> int:
    shape = first_shape(shape)
    if len(shape) != 2 or shape[1] is None:
        raise ValueError(f"inputs: expected shape [None, C] with C known, but got {shape}.")
    return shape[1]


def pair(inputs: Any, form: str) -> tuple[Any, Any]:
    if not isinstance(inputs, list | tuple) or len(inputs) != 2:
        raise TypeError(f"inputs: expected {form}, but got {inputs!r}.")
    return inputs[0], inputs[1]


def with_optional_target(inputs: Any) -> tuple[Any, Any]:
    return pair(inputs, "x or [x, target]") if isinstance(inputs, list | tuple) else (inputs, None)


class WindowLayer(Layer):
    """A layer that looks at a region around each output voxel."""

    def __init__(self, rank: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(rank=spatial_rank(rank))

    def _axes(self, value: PerAxis | None, name: str, least: int = 1) -> tuple[int, ...] | None:
        return None if value is None else per_axis(value, self.rank, name, least)

    def _set_region(
        self,
        size: tuple[int, ...] | None,
        strides: PerAxis,
        padding: PerAxis | None,
        dilation_rate: PerAxis,
        region: str | TensorLike,
        size_name: str = "kernel_size",
    ) -> None:
        dilation = per_axis(dilation_rate, self.rank, "dilation_rate")
        if not isinstance(region, str):
            custom = as_offsets(region, self.rank, "region")
            self._offsets, region = custom * np.array(dilation), tuple(map(tuple, custom.tolist()))
        elif size is None:
            raise ValueError(f"{size_name}: is needed for region={region!r}.")
        elif one_of(region, ("cube", "cross"), "region") == "cube":
            self._offsets = offsets.cube(size, self.rank, strides, dilation, padding)
        else:
            sizes = cross_sizes(size, self.rank, size_name)
            self._offsets = offsets.cross(sizes, self.rank, dilation)
        if padding is not None and region != "cube":
            raise ValueError('padding: applies only to region="cube".')
        self._keep(
            strides=self._axes(strides, "strides"),
            padding=self._axes(padding, "padding", least=0),
            dilation_rate=dilation,
            region=region,
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, first_shape(input_shape)[1])
