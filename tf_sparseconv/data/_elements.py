"""What the stages of a pipeline share. An element is a dict of one cloud's tensors."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from .._arguments import one_of, same_rows

Cloud = dict[str, Any]  # tensors, or dicts of them

BOX_KEYS = ("boxes", "box_labels")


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
    if "boxes" in spec:
        require_boxes(dataset, name)
    return spec[place].shape[1]


def _is_array(spec: Any) -> bool:
    return isinstance(spec, tf.TensorSpec) and spec.shape.rank is not None


def _is_matrix(spec: Any) -> bool:
    return _is_array(spec) and spec.shape.rank == 2 and bool(spec.shape[1])


def require_boxes(dataset: tf.data.Dataset, name: str) -> None:
    specs = dataset.element_spec
    boxes, labels = (specs.get(key) for key in BOX_KEYS)
    if not (_is_matrix(boxes) and boxes.shape[1] >= 7 and boxes.dtype.is_floating):
        raise ValueError(f'{name}: expected "boxes" to be floats [M, 7 or more], but got {boxes}.')
    if not (_is_array(labels) and labels.shape.rank == 1 and labels.dtype.is_integer):
        raise ValueError(f'{name}: expected "box_labels" to be integers [M], but got {labels}.')


def class_names(classes: Sequence[str]) -> tuple[str, ...]:
    names = tuple(classes) if isinstance(classes, list | tuple) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"classes: expected a list of names, but got {classes!r}.")
    if len(set(names)) < len(names):
        raise ValueError(f"classes: expected different names, but got {classes!r}.")
    return names


def check_keys(keys: Sequence[str], name: str, specs: Cloud, but: Collection[str]) -> None:
    """Each must be a key of the cloud, or of a dict in it."""
    if isinstance(keys, str):
        raise TypeError(f"{name}: expected a list, but got {keys!r}. Put it in brackets.")
    paths = [path for path, _ in keras.tree.flatten_with_path(specs) if path[0] not in but]
    for key in keys:
        one_of(key, list(dict.fromkeys(each for path in paths for each in path)), name)


def map_with_keys(change: Callable[[tuple[Any, ...], Any], Any], cloud: Cloud) -> Cloud:
    """Applies `change(keys, array)`, with the keys that lead to each array."""
    changed = [change(*each) for each in keras.tree.flatten_with_path(cloud)]
    return keras.tree.pack_sequence_as(cloud, changed)


def map_rows(change: Callable[..., Any], cloud: Cloud, *others: Cloud) -> Cloud:
    """Applies `change(key, array, *the others' arrays)` where there is a row for each point."""
    rows = cloud["positions"].shape[0]

    def has_rows(part: tf.Tensor, key: str) -> bool:
        if not part.shape.rank or key in boxes_of(cloud):
            return False
        # A fixed length that the cloud does not share marks an array of the whole cloud.
        is_expected = key == "features" or (key in ("labels", "weights") and rows is not None)
        return is_expected or part.shape[0] is None or part.shape[0] == rows

    def of_key(key: str) -> Any:
        return tf.nest.map_structure(
            lambda x, *theirs: change(key, x, *theirs) if has_rows(x, key) else x,
            *(each[key] for each in (cloud, *others)),
        )

    return {key: of_key(key) for key in cloud}


def boxes_of(cloud: Cloud) -> Cloud:
    """The arrays that have a row for each box."""
    return {key: cloud[key] for key in BOX_KEYS if key in cloud and "boxes" in cloud}


def checked_boxes(cloud: Cloud) -> Cloud:
    parts = boxes_of(cloud)
    return {key: same_rows(part, key, cloud["boxes"], "boxes") for key, part in parts.items()}


def checked_rows(cloud: Cloud) -> Cloud:
    rows = map_rows(lambda key, part: same_rows(part, key, cloud["positions"], "positions"), cloud)
    return {**rows, **checked_boxes(cloud)}


def masked(cloud: Cloud, mask: tf.Tensor) -> Cloud:
    rows = tf.reshape(tf.where(mask), [-1])
    return map_rows(lambda _, part: tf.gather(part, rows), cloud)


def joined(clouds: Sequence[Cloud]) -> Cloud:
    """All their points and boxes, with the first cloud's other arrays."""
    boxes = {key: tf.concat([each[key] for each in clouds], 0) for key in boxes_of(clouds[0])}
    return {**map_rows(lambda _, *parts: tf.concat(parts, 0), *clouds), **boxes}


def as_columns(vectors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.transpose(tf.stack(vectors))  # `axis=1` would copy the values one by one


def as_batch(parts: Cloud) -> Any:
    """What Keras takes: the inputs, then any labels, then any sample weights."""
    if "labels" not in parts:
        return parts
    inputs = {key: part for key, part in parts.items() if key not in ("labels", "weights")}
    return inputs, *(parts[key] for key in ("labels", "weights") if key in parts)
