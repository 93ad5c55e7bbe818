"""From files to a dataset of clouds."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..io import Points, read_points
from ..io._columns import joined, split
from ..io._read import check_columns
from ..io._sweeps import chunks as sweep_chunks
from ._elements import Cloud
from ._label_maps import Relabelling, relabelling
from ._sources import sources_among

# Rounding a feature is refused only if it exceeds both: a millimetre, and this share of its spread.
_HARMLESS_ERROR, _HARMLESS_SHARE = 1e-3, 2**-18


def read_clouds(
    paths: Iterable[str | os.PathLike[str]],
    features: Sequence[str] = (),
    labels: str | Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    label_map: Mapping[int, int] | str | None = None,
) -> tf.data.Dataset:
    """For each file, a dict of float64 "positions", "features" and, if asked for, "labels".

    This calls `sc.io.read_points`. No later stage runs Python.

    Args:
        paths: The files, or a dataset of their names.
        features: The attributes that become float32 channels, or "x", "y" and "z" for the
            positions as they are in the file. With none, there is a channel of 1. Values that
            float32 would blur, such as survey coordinates, are refused. For axes and normals the
            dict has a further array, by which `augment` turns them.
        labels: The attribute that becomes int32 labels, or a list of them, which gives a dict. For
            a KITTI scan, "label" and "instance" are read from SemanticKITTI's `.label` file, beside
            the scan or in `../labels`.
        columns: The names of each point's values in `.bin` files, as for `sc.io.read_points`.
        label_map: From the file's codes to labels, or `"semantickitti"` for that benchmark's 19
            classes. Any other code becomes -1. Of several `labels`, it applies to the first.
    """
    for name, value in (("paths", paths), ("features", features)):
        if isinstance(value, str | os.PathLike):
            raise TypeError(f"{name}: expected a list, but got {value!r}. Put it in brackets.")
    listed = labels if isinstance(labels, list | tuple) and labels else [labels]
    if labels is not None and not all(isinstance(name, str) for name in listed):
        raise TypeError(f"labels: expected a name or a list of names, but got {labels!r}.")
    check_columns(columns)
    if label_map is not None and labels is None:
        raise ValueError('label_map: needs labels, such as labels="label".')
    relabel = None if label_map is None else relabelling(label_map)
    if not isinstance(paths, tf.data.Dataset):
        names = tf.constant([os.fsencode(path) for path in paths], tf.string)
        paths = tf.data.Dataset.from_tensor_slices(names)
    files: Any = paths
    return files.map(cloud_reader(features, labels, columns, relabel))


def cloud_reader(
    features: Sequence[str],
    labels: str | Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    relabel: Relabelling | None = None,
) -> Callable[[tf.Tensor], Cloud]:
    specs: Cloud = {
        "positions": tf.TensorSpec([None, 3], tf.float64),
        "features": tf.TensorSpec([None, len(features) or 1], tf.float32),
    }
    for source in sources_among(features).values():
        specs[source.key] = specs["positions"]
    if labels is not None:
        specs["labels"] = _for_labels(labels, lambda _: tf.TensorSpec([None], tf.int32))

    def arrays(path: bytes) -> list[np.ndarray]:
        return tf.nest.flatten(_read(os.fsdecode(path), features, labels, columns, relabel))

    def read(path: tf.Tensor) -> Cloud:
        parts = tf.numpy_function(arrays, [path], [spec.dtype for spec in tf.nest.flatten(specs)])
        cloud = tf.nest.pack_sequence_as(specs, parts)
        return tf.nest.map_structure(lambda x, spec: tf.ensure_shape(x, spec.shape), cloud, specs)

    return read


def _for_labels(labels: str | Sequence[str], make: Callable[[str], Any]) -> Any:
    return make(labels) if isinstance(labels, str) else {name: make(name) for name in labels}


def _read(
    path: str,
    features: Sequence[str],
    labels: str | Sequence[str] | None,
    names: Sequence[str] | None,
    relabel: Relabelling | None,
) -> Cloud:
    points = read_points(path, names)
    columns = {**dict(zip("xyz", points.positions.T, strict=True)), **points.attributes}
    lacking = {*features, *tf.nest.flatten(labels)} - set(columns)
    if path.lower().endswith(".bin") and lacking & {"label", "instance"}:
        columns = _semantic_kitti_labels(Path(path), points, names) | columns

    def column(name: str) -> np.ndarray:
        if name not in columns or columns[name].ndim != 1:
            raise ValueError(f"{path}: has no column {name!r}, only {list(columns)}.")
        return columns[name]

    def label(name: str) -> np.ndarray:
        codes = _as_label(column(name), name, path)
        return relabel(codes) if relabel and name == tf.nest.flatten(labels)[0] else codes

    ones = np.ones(len(points.positions), np.float32)
    channels = [_as_feature(column(name), name, path) for name in features] or [ones]
    cloud = {"positions": points.positions, "features": np.column_stack(channels)}
    for axes, source in sources_among(features).items():
        if not source.is_normal:
            cloud[source.key] = points.positions
            continue
        needed = () if source.is_upright else axes[:2]  # x and y turn into each other
        parts = [column(name) if name in (*needed, *columns) else 0 * ones for name in axes]
        cloud[source.key] = np.stack(parts, axis=1, dtype=np.float64)
    if labels is not None:
        cloud["labels"] = _for_labels(labels, label)
    return cloud


def _as_feature(values: np.ndarray, name: str, path: str) -> np.ndarray:
    """Refuses values whose differences float32 would blur, because all lie far from 0."""
    with np.errstate(over="ignore"):
        narrowed = values.astype(np.float32)
    if np.can_cast(values.dtype, np.float32) or np.array_equal(narrowed, values):
        return narrowed
    exact = values.astype(np.float64)
    finite = np.isfinite(exact)
    error = np.abs(narrowed[finite] - exact[finite]).max(initial=0)
    if error > _HARMLESS_ERROR:
        spread = np.ptp(np.percentile(exact[finite], [25, 75]))
        if error > _HARMLESS_SHARE * spread:
            raise ValueError(
                f"{path}: float32 is too coarse for the feature {name!r}, and would change it by "
                f"up to {error:.2g}. Subtract an origin first. For an axis, do that in a later "
                'stage, from the cloud\'s float64 "positions". For another column, use '
                "sc.io.read_points."
            )
    return narrowed


def _as_label(values: np.ndarray, name: str, path: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        narrowed = values.astype(np.int32)
    if not np.array_equal(narrowed, values):
        raise ValueError(f"{path}: {name!r} holds a value that is not an int32.")
    return narrowed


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
