"""From files to a dataset of clouds."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..io import Points, read_points
from ..io._columns import joined, split
from ..io._read import check_columns
from ..io._sweeps import chunks as sweep_chunks
from ._elements import Cloud


def read_clouds(
    paths: Iterable[str | os.PathLike[str]],
    features: Sequence[str] = (),
    labels: str | None = None,
    columns: Sequence[str] | None = None,
) -> tf.data.Dataset:
    """For each file, a dict of float64 "positions", "features" and, if asked for, "labels".

    This calls `sc.io.read_points`. No later stage runs Python.

    Args:
        paths: The files, or a dataset of their names.
        features: The attributes that become float32 channels, or "x", "y" and "z" for the
            positions as they are in the file. With none, there is a channel of 1.
        labels: The attribute that becomes int32 labels. For a KITTI scan, "label" and "instance"
            are read from SemanticKITTI's `.label` file, beside the scan or in `../labels`.
        columns: The names of each point's values in `.bin` files, as for `sc.io.read_points`.
    """
    for name, value in (("paths", paths), ("features", features)):
        if isinstance(value, str | os.PathLike):
            raise TypeError(f"{name}: expected a list, but got {value!r}. Put it in brackets.")
    check_columns(columns)
    if not isinstance(paths, tf.data.Dataset):
        names = tf.constant([os.fsencode(path) for path in paths], tf.string)
        paths = tf.data.Dataset.from_tensor_slices(names)
    specs = {
        "positions": tf.TensorSpec([None, 3], tf.float64),
        "features": tf.TensorSpec([None, len(features) or 1], tf.float32),
    }
    if labels is not None:
        specs["labels"] = tf.TensorSpec([None], tf.int32)

    def read(path: tf.Tensor) -> Cloud:
        types = [spec.dtype for spec in specs.values()]
        parts = tf.numpy_function(
            lambda name: _read(name, features, labels, columns), [path], types
        )
        return {
            key: tf.ensure_shape(part, spec.shape)
            for (key, spec), part in zip(specs.items(), parts, strict=True)
        }

    files: Any = paths
    return files.map(read)


def _read(
    name: bytes, features: Sequence[str], labels: str | None, names: Sequence[str] | None
) -> list[np.ndarray]:
    path = os.fsdecode(name)
    points = read_points(path, names)
    columns = {**dict(zip("xyz", points.positions.T, strict=True)), **points.attributes}
    lacking = {*features, labels} - set(columns)
    if path.lower().endswith(".bin") and lacking & {"label", "instance"}:
        columns = _semantic_kitti_labels(Path(path), points, names) | columns

    def column(name: str) -> np.ndarray:
        if name not in columns or columns[name].ndim != 1:
            raise ValueError(f"{path}: has no column {name!r}, only {list(columns)}.")
        return columns[name]

    channels = [column(name) for name in features] or [np.ones(len(points.positions))]
    parts = [points.positions, np.column_stack(channels).astype(np.float32)]
    if labels is not None:
        with np.errstate(invalid="ignore"):
            parts.append(column(labels).astype(np.int32))
        if not np.array_equal(parts[-1], column(labels)):
            raise ValueError(f"{path}: {labels!r} holds a value that is not an int32.")
    return parts


def _semantic_kitti_labels(
    scan: Path, points: Points, names: Sequence[str] | None
) -> dict[str, np.ndarray]:
    name = scan.with_suffix(".label").name
    places = scan.with_name(name), scan.absolute().parent.parent / "labels" / name
    path = next((each for each in places if each.is_file()), None)
    if path is None:
        raise ValueError(f"{scan}: has no labels, as neither {places[0]} nor {places[1]} exists.")
    count = len(points.positions) + points.dropped
    if path.stat().st_size != 4 * count:
        raise ValueError(f"{path}: expected 4 bytes for each of the {count} points of {scan}.")
    values = np.fromfile(path, "<u4")
    if points.dropped:
        positions = split(joined(sweep_chunks(scan, names)), scan)[0]
        values = values[np.isfinite(positions).all(axis=1)]
    return {"label": values & 0xFFFF, "instance": values >> 16}
