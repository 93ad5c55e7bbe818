"""KITTI's object benchmark: scans with labelled boxes."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from .._printable import printable_errors
from ._elements import class_names
from ._read_clouds import cloud_reader

_LABEL_FIELDS = (15, 16)  # a detector's results have a score as well


@printable_errors()
def read_kitti(
    folder: str | os.PathLike[str],
    frames: Iterable[str | int] | None = None,
    classes: Sequence[str] = ("Car", "Pedestrian", "Cyclist"),
    *,
    shuffle: bool = False,
    seed: int | None = None,
) -> tf.data.Dataset:
    """For each frame, the "positions", the intensity as "features", "boxes" and "box_labels".

    The boxes are float32 `[M, 7]`, in the LiDAR's frame. All labels are read and checked at once,
    and each scan when it is needed. For frames without labels, use `read_clouds`.

    Args:
        folder: One that holds `velodyne`, `label_2` and `calib`, such as KITTI's `training`.
        frames: Their numbers, or their names without a suffix. By default all, in order.
        classes: The names of the objects to keep. A box's label is its place in this list.
        shuffle: Gives each pass a new order, without holding any scan in memory.
        seed: Makes those orders repeatable.
    """
    folder, classes = Path(folder), class_names(classes)
    names = _frame_names(folder, frames)
    scans = [_existing(folder / "velodyne" / f"{name}.bin") for name in names]
    objects = [_objects(folder, name, classes) for name in names]
    lengths = [len(labels) for _, labels in objects]
    boxes, labels = (
        tf.RaggedTensor.from_row_lengths(np.concatenate(parts), lengths)
        for parts in zip(*objects, strict=True)
    )
    paths = tf.constant([os.fsencode(path) for path in scans])
    order = tf.data.Dataset.range(len(names))
    order = order.shuffle(len(names), seed) if shuffle else order
    read = cloud_reader(["intensity"])
    return order.map(
        lambda at: {**read(paths[at]), "boxes": boxes[at], "box_labels": labels[at]},
        num_parallel_calls=tf.data.AUTOTUNE,
    )


def _frame_names(folder: Path, frames: Iterable[str | int] | None) -> list[str]:
    if frames is None:
        scans = (folder / "velodyne").glob("[!.]*.bin")
        if names := sorted(path.stem for path in scans):
            return names
        raise ValueError(
            f"folder: {folder} has no scans in velodyne. Give the folder that holds velodyne, "
            "label_2 and calib, such as KITTI's training."
        )
    if isinstance(frames, str | os.PathLike) or not np.iterable(frames):
        raise TypeError(f"frames: expected a list of numbers or names, but got {frames!r}.")
    names = [each.strip() if isinstance(each, str) else f"{each:06}" for each in frames]
    if names := list(filter(None, names)):  # as the lines of KITTI's lists of frames come
        return names
    raise ValueError("frames: is empty.")


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise FileNotFoundError(
            f"{path}: is missing. Each frame needs a file in velodyne, label_2 and calib."
        )
    return path


def _lines(path: Path) -> Iterator[tuple[str, list[str]]]:
    """The words of each line that has any, after its place for use in messages."""
    try:
        text = _existing(path).read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path}: is not UTF-8 text.") from None
    for number, line in enumerate(text.splitlines(), 1):
        if words := line.split():
            yield f"{path}, line {number}", words


def _numbers(words: Sequence[str], place: str) -> np.ndarray:
    try:
        values = np.array(words, np.float64)
    except ValueError as error:
        raise ValueError(f"{place}: {error}.") from None
    if not np.all(np.abs(values) < 1e30):
        raise ValueError(f"{place}: expected finite numbers, but got {' '.join(words)}.")
    return values


def _camera_to_lidar(path: Path) -> np.ndarray:
    entries = {words[0].rstrip(":"): (place, words[1:]) for place, words in _lines(path)}
    to_camera = np.eye(4)
    for name, columns in (("R0_rect", 3), ("Tr_velo_to_cam", 4)):
        if name not in entries:
            raise ValueError(f"{path}: has no line for {name}.")
        place, words = entries[name]
        if len(words) != 3 * columns:
            raise ValueError(f"{place}: {name} needs {3 * columns} numbers, but has {len(words)}.")
        step = np.eye(4)
        step[:3, :columns] = _numbers(words, place).reshape(3, columns)
        to_camera = to_camera @ step
    if np.linalg.matrix_rank(to_camera) < 4:
        raise ValueError(f"{path}: R0_rect and Tr_velo_to_cam cannot be inverted.")
    return np.linalg.inv(to_camera)


def _objects(folder: Path, frame: str, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    to_lidar = _camera_to_lidar(folder / "calib" / f"{frame}.txt")
    known = {name.casefold(): label for label, name in enumerate(classes)}
    boxes, labels = [], []
    for place, words in _lines(folder / "label_2" / f"{frame}.txt"):
        if len(words) not in _LABEL_FIELDS:
            raise ValueError(f"{place}: expected 15 fields, or 16, but got {len(words)}.")
        height, width, length, *bottom, turn = _numbers(words[1:], place)[7:14]
        name = words[0].casefold()
        if name == "dontcare" or name not in known:
            continue
        if min(height, width, length) < 0:
            raise ValueError(f"{place}: a {words[0]} has a negative size.")
        x, y, z, _ = to_lidar @ [*bottom, 1]
        boxes.append([x, y, z + height / 2, length, width, height, -turn - math.pi / 2])
        labels.append(known[name])
    return np.array(boxes, np.float32).reshape(-1, 7), np.array(labels, np.int32)
