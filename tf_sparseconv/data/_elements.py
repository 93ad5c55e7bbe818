"""What the stages of a pipeline share. An element is a dict of one cloud's tensors."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from .._arguments import same_rows

Cloud = dict[str, Any]  # tensors, or dicts of them


def require_parts(dataset: tf.data.Dataset, name: str, place: str, cure: str = "") -> int:
    """Checks that the elements are dicts that place their rows, and gives the number of axes."""
    spec = dataset.element_spec if isinstance(dataset, tf.data.Dataset) else dataset
    if not (
        isinstance(dataset, tf.data.Dataset)
        and isinstance(spec, Mapping)
        and all(_is_array(each) for each in tf.nest.flatten(spec))
        and all(_is_matrix(spec.get(key)) for key in (place, "features"))
    ):
        raise ValueError(
            f'{name}: expected a dataset of dicts with "{place}" [N, D], "features" [N, C] and '
            f"any further arrays, where D, C and all ranks are known, but got {spec}.{cure}"
        )
    return spec[place].shape[1]


def _is_array(spec: Any) -> bool:
    return isinstance(spec, tf.TensorSpec) and spec.shape.rank is not None


def _is_matrix(spec: Any) -> bool:
    return _is_array(spec) and spec.shape.rank == 2 and bool(spec.shape[1])


def map_rows(change: Callable[[tf.Tensor, str], tf.Tensor], cloud: Cloud) -> Cloud:
    """Applies `change(array, key)` to all but the scalars, which are the whole cloud's."""

    def of_key(key: str) -> Any:
        return tf.nest.map_structure(lambda x: change(x, key) if x.shape.rank else x, cloud[key])

    return {key: of_key(key) for key in cloud}


def checked_rows(cloud: Cloud, place: str) -> Cloud:
    return map_rows(lambda part, key: same_rows(part, key, cloud[place], place), cloud)


def masked(cloud: Cloud, mask: tf.Tensor) -> Cloud:
    return map_rows(lambda part, _: part[mask], cloud)


def as_batch(parts: Cloud) -> Any:
    """What Keras takes: the inputs, then any labels, then any sample weights."""
    if "labels" not in parts:
        return parts
    inputs = {key: part for key, part in parts.items() if key not in ("labels", "weights")}
    return inputs, *(parts[key] for key in ("labels", "weights") if key in parts)
