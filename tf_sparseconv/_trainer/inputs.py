"""A call's arguments as tensors, without the casts by which Keras would spoil them."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from .._arguments import checked
from .._tensors import Rows
from .._tensors.manager import as_integer_input


def _as_tensor(value: Any) -> Any:
    is_array = hasattr(value, "__array__") and not tf.is_tensor(value)
    return tf.convert_to_tensor(value) if is_array else value


def converted(arguments: Any, feature_type: str | None) -> Any:
    """Only features are cast: any other floats may be positions."""

    def convert(path: tuple[Any, ...], value: Any) -> Any:
        value = _as_tensor(value)
        is_features = isinstance(value, Rows) or (path[-1] == "features" and tf.is_tensor(value))
        cast = feature_type and is_features and value.dtype.is_floating
        return keras.ops.convert_to_tensor(value, feature_type) if cast else value

    values = [convert(*each) for each in keras.tree.flatten_with_path(arguments)]
    return keras.tree.pack_sequence_as(arguments, values)


def as_declared(given: Any, declared: Any, key: Any = None) -> Any:
    """For a Functional model: without the arrays that it has no input for."""
    if isinstance(given, Mapping) and isinstance(declared, Mapping):
        kept = {k: as_declared(given[k], declared[k], k) for k in given if k in declared}
        lengths = None if "row_lengths" in kept else given.get("row_lengths")
        if lengths is not None and "coordinates" in kept:
            kept["coordinates"] = checked(
                kept["coordinates"],
                tf.reduce_all(tf.cast(lengths, tf.int64)[-1:] > 0),
                "row_lengths: the last cloud is empty, and would vanish, as the model has no input "
                "for them. Pass row_lengths=True to sc.Input.",
            )
        return kept
    if isinstance(given, list | tuple) and isinstance(declared, list | tuple):
        if len(given) == len(declared):
            return type(declared)(map(as_declared, given, declared))
    elif key == "coordinates" and getattr(declared, "dtype", None) == "int32":
        # Keras would cast whatever came: floats, or integers that overflow.
        cure = " For continuous positions, use sc.data.quantize."
        return as_integer_input(given, key, [tf.int32], cure)
    return keras.tree.map_structure(_as_tensor, given)
