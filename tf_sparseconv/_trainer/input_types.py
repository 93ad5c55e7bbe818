"""The real types of a subclassed model's inputs. Keras keeps only their shapes."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from .._keras.private import source_inputs, traced_for_shapes
from .._tensors import CoordinateManager, PointTensor, SparseTensor

Description = dict[str, Any]  # JSON, which saved models hold
Make = Callable[[Sequence[int | None], Any], Any]  # a tensor from its shape and dtype


@dataclasses.dataclass
class InputTypes:
    """The arguments of a model's first call, and of each later one that made variables."""

    calls: list[Description] = dataclasses.field(default_factory=list)

    def add(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.calls.append(_describe([args, kwargs]))

    def replay(self, model: keras.Model) -> None:
        for call in self.calls:

            def run(make: Make, call: Description = call) -> None:
                args, kwargs = _example(call, make)
                model(*args, **kwargs)

            try:
                traced_for_shapes(lambda: run(_placeholder))
            except (TypeError, AttributeError, NotImplementedError):  # it needs eager tensors
                run(_without_rows)

    def first_input(self) -> Any:
        """With a spec for each plain tensor, and None for all else."""
        return next(iter(_specs(self.calls[0])[0]), None)

    def signature(self) -> list[Any] | None:
        """That of the first call, if its positional arguments were all plain tensors."""
        args = list(_specs(self.calls[0])[0])
        return None if any(each is None for each in keras.tree.flatten(args)) else args


def _describe(value: Any) -> Description:
    if isinstance(value, Mapping):
        return {"kind": "dict", "keys": list(value), "parts": list(map(_describe, value.values()))}
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return {"kind": kind, "parts": list(map(_describe, value))}
    if isinstance(value, SparseTensor) and value.tensor_stride:
        parts = [_describe(value.features), _describe(list(value.tensor_stride))]
        return {"kind": "sparse", "parts": parts}
    if isinstance(value, PointTensor) and value.voxel_size:
        fields = value.features, value.positions, list(value.voxel_size)
        return {"kind": "points", "parts": list(map(_describe, fields))}
    if isinstance(value, CoordinateManager):
        return {"kind": "manager", "rank": value.rank}
    if isinstance(value, tf.RaggedTensor):
        return {"kind": "ragged", "parts": [_describe(value.values)]}
    if tf.is_tensor(value):
        kind = "tf.sparse" if isinstance(value, tf.SparseTensor) else "tensor"
        shape = list(value.shape)
        return {"kind": kind, "shape": shape and [None, *shape[1:]], "dtype": value.dtype.name}
    return {
        "kind": "value",
        "value": value if isinstance(value, bool | int | float | str) else None,
    }


def _nested(description: Description, parts: list[Any]) -> Any:
    if description["kind"] == "dict":
        return dict(zip(description["keys"], parts, strict=True))
    return parts if description["kind"] == "list" else tuple(parts)


def _example(description: Description, make: Make) -> Any:
    parts = [_example(each, make) for each in description.get("parts", ())]
    match description["kind"]:
        case "sparse":
            features, stride = parts
            coordinates = make([None, 1 + len(stride)], tf.int32)
            x = SparseTensor(make([None, 1], tf.float32), coordinates, tensor_stride=stride)
            return x.with_features(features)
        case "points":
            features, positions, size = parts
            points = PointTensor(make([None, 1], tf.float32), positions, voxel_size=size)
            return points.with_features(features)
        case "manager":
            return CoordinateManager(make([None, 1 + description["rank"]], tf.int32))
        case "ragged":
            return tf.RaggedTensor.from_row_lengths(parts[0], make([None], tf.int64))
        case "tensor":
            return make(description["shape"], description["dtype"])
        case "tf.sparse":
            sparse = tf.sparse.from_dense(make(description["shape"], description["dtype"]))
            sparse.set_shape(description["shape"])
            return sparse
        case "value":
            return description["value"]
    return _nested(description, parts)


def _specs(description: Description, name: Any = None) -> Any:
    if description["kind"] == "sparse" and name == "features":  # from sc.data.prebuild_maps
        description = description["parts"][0]
    if description["kind"] == "tensor":
        return tf.TensorSpec(description["shape"], description["dtype"], name)
    if description["kind"] not in ("dict", "list", "tuple"):
        return None
    keys = description.get("keys", range(len(description["parts"])))
    names = [f"{name}_{key}" if name else key if isinstance(key, str) else None for key in keys]
    return _nested(description, list(map(_specs, description["parts"], names)))


def _placeholder(shape: Sequence[int | None], dtype: Any) -> tf.Tensor:
    return tf.compat.v1.placeholder(dtype, shape)


def _without_rows(shape: Sequence[int | None], dtype: Any) -> tf.Tensor:
    return tf.zeros([size or 0 for size in shape], dtype)


def inferred_outputs(model: keras.Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """For Keras's symbolic tensors, which do not say whether they stand for one of ours."""
    flat = keras.tree.flatten((args, kwargs))
    symbolic = list(filter(keras.backend.is_keras_tensor, flat))

    def run(values: Sequence[Any]) -> Any:
        real = dict(zip(map(id, symbolic), values, strict=True))
        given = keras.tree.map_structure(lambda each: real.get(id(each), each), (args, kwargs))
        return model(*given[0], **given[1])

    try:
        return traced_for_shapes(run, symbolic)
    except (AttributeError, TypeError, ValueError) as error:
        sources = source_inputs(symbolic)
        if {*map(id, symbolic)} - {*map(id, sources)}:  # tracing the earlier layers tells
            earlier = keras.Function(sources, symbolic)
            return traced_for_shapes(lambda values: run(earlier(values)), sources)
        if isinstance(error, AttributeError):
            raise TypeError(
                f"{model.name}: is called on a keras.Input, which is a plain tensor. Read it with "
                "sc.features and sc.coordinates, or start from sc.Input and ToSparse."
            ) from error
        raise
