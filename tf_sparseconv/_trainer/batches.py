"""From what users give `fit`, `evaluate` and `predict` to a dataset of whole batches."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .._arguments import holds_rows
from .._tensors import Rows, features


def whole_batches(declared: Any, x: Any, y: Any, sample_weight: Any) -> tf.data.Dataset | None:
    """None for data that Keras batches rightly, or that it should refuse in its own words.

    `declared` has the structure of the model's inputs, if that is known.
    """
    if x is None or isinstance(x, tf.distribute.DistributedDataset):
        return None
    labelled = y is not None or sample_weight is not None
    if hasattr(x, "shape") and not holds_rows([x]):  # its first axis counts dense grids or clouds
        return None
    if _is_one_batch(x, labelled, declared):
        batch = _as_tensors(keras.utils.pack_x_y_sample_weight(x, y, sample_weight))
        return tf.data.Dataset.from_tensors(batch)
    if labelled:
        return None
    if isinstance(x, tf.data.Dataset):
        return x
    return _dataset_of(x) if isinstance(x, Iterable | keras.utils.PyDataset) else None


def refuse_spent_iterators(options: Mapping[str, Any]) -> None:
    """Keras would go through the later epochs without any batch, and log a loss of 0."""
    epochs = options.get("epochs", 1) - options.get("initial_epoch", 0)
    for name, steps in (("x", "steps_per_epoch"), ("validation_data", "validation_steps")):
        if epochs > 1 and isinstance(options.get(name), Iterator) and not options.get(steps):
            raise ValueError(
                f"{name}: a generator is spent after one epoch. Pass a list or a dataset, or give "
                f"{steps}."
            )


def split_validation(data: Any) -> dict[str, Any]:
    """`validation_data` as the arguments of `evaluate`."""
    names = "x", "y", "sample_weight"
    is_batch = isinstance(data, tuple | list) and len(data) <= len(names) and not _are_batches(data)
    return dict(zip(names, data if is_batch else [data], strict=False))


def _are_batches(parts: Sequence[Any]) -> bool:
    """Tuples are. So are a list's dicts with equal keys, as for a model that has its own loss."""
    are_alike = all(isinstance(x, Mapping) and x.keys() == parts[0].keys() for x in parts)
    return (isinstance(parts, list) and are_alike) or all(isinstance(x, tuple) for x in parts)


def _is_one_batch(x: Any, labelled: bool, declared: Any) -> bool:
    if not isinstance(x, list):
        return isinstance(x, Mapping | tuple) or hasattr(x, "shape")
    if any(isinstance(each, tuple) for each in x):
        return False
    if labelled or isinstance(declared, list | tuple):
        return not any(isinstance(each, list) for each in x)
    return not all(isinstance(each, Mapping | Rows) for each in x)


def _as_tensors(value: Any) -> Any:
    """With tuples for lists of arrays, which `tf.data` would stack."""
    if isinstance(value, Mapping):
        return {key: _as_tensors(part) for key, part in value.items()}
    if isinstance(value, tuple) or (isinstance(value, list) and any(map(_is_part, value))):
        return tuple(map(_as_tensors, value))
    if value is None or tf.is_tensor(value):
        return value
    return tf.convert_to_tensor(np.asarray(value))  # NumPy keeps Python's floats in float64


def _is_part(item: Any) -> bool:
    return isinstance(item, Mapping) or len(getattr(item, "shape", ())) > 0


def _dataset_of(batches: Any) -> tf.data.Dataset:
    count = len(batches) if isinstance(batches, Sequence) else getattr(batches, "num_batches", None)
    source = itertools.islice(batches, count)
    first = [_as_tensors(each) for each in itertools.islice(source, 2)]
    if not first:
        raise ValueError("x: has no batches.")
    spec = tf.nest.map_structure(_common_spec, *first)
    rest = itertools.chain(first, source)

    def generate() -> Iterator[Any]:
        for batch in rest if isinstance(batches, Iterator) else itertools.islice(batches, count):
            yield tf.nest.map_structure(_of_type, _as_tensors(batch), spec)

    dataset = tf.data.Dataset.from_generator(generate, output_signature=spec)
    if count is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
    return dataset.prefetch(2)


def _common_spec(*parts: Any) -> tf.TypeSpec:
    if isinstance(parts[0], tf.RaggedTensor):
        shape = [None, *[None] * parts[0].ragged_rank, *parts[0].flat_values.shape[1:]]
        return tf.RaggedTensorSpec(shape, parts[0].dtype, parts[0].ragged_rank)
    if not isinstance(parts[0], tf.Tensor):
        return tf.data.Dataset.from_tensors(parts[0]).element_spec
    shape = parts[0].shape.most_specific_compatible_shape(parts[-1].shape)
    return tf.TensorSpec([None, *shape[1:]] if shape.rank else shape, parts[0].dtype)


def _of_type(part: Any, spec: tf.TypeSpec) -> Any:
    """`from_generator` would cast it without a word."""
    if not isinstance(spec, tf.TensorSpec) or part.dtype == spec.dtype:
        return part
    if part.shape.num_elements() and not np.can_cast(part.numpy().dtype, spec.dtype.as_numpy_dtype):
        raise TypeError(
            f"x: a batch has {part.dtype.name} where the first has {spec.dtype.name}. Give all "
            "batches the same types."
        )
    return tf.cast(part, spec.dtype)


def with_class_weights(batches: tf.data.Dataset, weights: Mapping[int, float]) -> tf.data.Dataset:
    """Keras's own fails on the label -1 in some versions, and beside sample weights in all."""
    classes = tf.constant([int(each) for each in weights], tf.float64)
    factors = tf.constant([float(each) for each in weights.values()], keras.config.floatx())

    def weighted(*batch: Any) -> tuple[Any, Any, tf.Tensor]:
        x, y, given = keras.utils.unpack_x_y_sample_weight(batch)
        if y is None or tf.nest.is_nested(y):
            raise ValueError("class_weight: needs one array of labels. Use sample weights.")
        labels = tf.cast(features(y), tf.float64)
        if labels.shape.rank > 1:
            one_hot = labels.shape[-1] != 1
            labels = tf.cast(tf.argmax(labels, -1), tf.float64) if one_hot else labels[..., 0]
        is_class = tf.equal(tf.round(labels)[..., tf.newaxis], classes)
        factor = tf.reduce_prod(tf.where(is_class, factors, 1), axis=-1)
        if given is not None:
            factor *= tf.reshape(tf.cast(given, factor.dtype), tf.shape(factor))
        return x, y, factor

    return batches.map(weighted)
