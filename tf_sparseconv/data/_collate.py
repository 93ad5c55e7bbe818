"""From clouds to one batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._elements import as_batch


def collate(
    coordinates: Sequence[ArrayLike],
    features: Sequence[ArrayLike],
    labels: Any = None,
    *,
    row_lengths: bool = False,
    weights: Any = None,
    **further: Any,
) -> Any:
    """Joins clouds into `sc.Input`'s dict, `(dict, labels)` or `(dict, labels, weights)`.

    Args:
        coordinates: For each cloud, integers `[N, D]` without a batch column.
        features: For each cloud, `[N, C]`.
        labels: For each cloud, an array with a row for each voxel, or one scalar. For several
            labels, give a dict for each cloud, or one dict of such lists.
        row_lengths: Adds `"row_lengths"`, which an empty last cloud needs in order to count.
        weights: Keras's sample weights, given as the labels are.
        **further: Other arrays, given in the same way. They go into the dict under their names.
    """
    clouds = _matrices(coordinates, "coordinates", len(coordinates))
    rows = _matrices(features, "features", len(clouds))
    lengths = [len(cloud) for cloud in clouds]
    _check_lengths(rows, "features", lengths)
    if lengths[-1] == 0 and not row_lengths:
        raise ValueError(
            "coordinates: the last cloud is empty, and would vanish from the batch. "
            "Pass row_lengths=True, here and to sc.Input."
        )
    for index, cloud in enumerate(clouds):
        if cloud.size and cloud.dtype.kind not in "iu":
            raise TypeError(
                f"coordinates: cloud {index} is {cloud.dtype}, not integers. Use sc.data.quantize."
            )
        if np.any(cloud != cloud.astype(np.int32)):
            raise ValueError(f"coordinates: cloud {index} has a value outside int32.")
    items = np.repeat(np.arange(len(clouds), dtype=np.int32), lengths)
    axes = np.concatenate([cloud.astype(np.int32) for cloud in clouds])
    batch: dict[str, Any] = {"features": _join(rows), "coordinates": np.column_stack([items, axes])}
    if row_lengths:
        batch["row_lengths"] = np.array(lengths, np.int32)
    for name, values in {**further, "labels": labels, "weights": weights}.items():
        if values is not None:
            batch[name] = _join_further(values, name, lengths)
    return as_batch(batch)


def _matrices(values: Sequence[ArrayLike], name: str, count: int) -> list[np.ndarray]:
    arrays = [np.asarray(value) for value in values]
    if len(arrays) != count or count == 0:
        raise ValueError(f"{name}: expected {count or 'some'} clouds, but got {len(arrays)}.")
    for index, array in enumerate(arrays):
        if array.ndim != 2 or array.shape[1] != arrays[0].shape[1]:
            raise ValueError(
                f"{name}: expected matrices of one width, but cloud {index} is {array.shape}."
            )
    return arrays


def _check_lengths(arrays: Sequence[np.ndarray], name: str, lengths: Sequence[int]) -> None:
    for index, (array, length) in enumerate(zip(arrays, lengths, strict=True)):
        if array.shape[:1] != (length,):
            raise ValueError(f"{name}: cloud {index} has {length} voxels, but got {array.shape}.")


def _join(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """An empty array, often float64 by NumPy's default, has no say in the type."""
    return np.concatenate([array for array in arrays if len(array)] or arrays[:1])


def _join_further(values: Any, name: str, lengths: Sequence[int]) -> Any:
    if isinstance(values, Mapping):
        return {
            key: _join_further(part, f"{name}[{key!r}]", lengths) for key, part in values.items()
        }
    if not hasattr(values, "__len__"):
        raise TypeError(f"{name}: expected an entry for each cloud, but got {values!r}.")
    if len(values) != len(lengths):
        raise ValueError(f"{name}: expected {len(lengths)} clouds, but got {len(values)}.")
    if any(isinstance(each, Mapping) for each in values):
        if not all(isinstance(each, Mapping) and set(each) == set(values[0]) for each in values):
            raise ValueError(f"{name}: expected a dict with the same keys for each cloud.")
        return _join_further(
            {key: [each[key] for each in values] for key in values[0]}, name, lengths
        )
    arrays = [np.asarray(each) for each in values]
    if all(array.ndim == 0 for array in arrays):
        return np.stack(arrays)
    _check_lengths(arrays, name, lengths)
    return _join(arrays)
