"""KITTI's object benchmark: scans with labelled boxes."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from .._arguments import integer
from .._printable import printable_errors
from ._elements import Cloud, class_names, masked
from ._read_clouds import cloud_reader

_LABEL_FIELDS = (15, 16)  # a detector's results have a score as well
_KITTI_CLASSES = "car van truck pedestrian person_sitting cyclist tram misc dontcare"


@printable_errors()
def read_kitti(
    folder: str | os.PathLike[str],
    frames: Iterable[str | int] | None = None,
    classes: Sequence[str] = ("Car", "Pedestrian", "Cyclist"),
    *,
    image_size: Sequence[int] | None = None,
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
        image_size: The width and height of the left colour image, about `(1242, 375)`. Only the
            points in that camera's view are then kept, as KITTI labels no others.
        shuffle: Gives each pass a new order, without holding any scan in memory.
        seed: Makes those orders repeatable.
    """
    folder, classes = Path(folder), class_names(classes)
    names = _frame_names(folder, frames)
    scans = [_existing(folder / "velodyne" / f"{name}.bin") for name in names]
    known = {name.casefold(): label for label, name in enumerate(classes)}
    if len(known) < len(classes):
        raise ValueError(f"classes: expected names that differ in more than case, not {classes}.")
    calibrations = [_Calibration(folder / "calib" / f"{name}.txt") for name in names]
    objects = [
        _objects(folder / "label_2" / f"{name}.txt", calibration.to_lidar, known)
        for name, calibration in zip(names, calibrations, strict=True)
    ]
    lengths = [len(labels) for _, labels in objects]
    boxes, labels = (
        tf.RaggedTensor.from_row_lengths(np.concatenate(parts), lengths)
        for parts in zip(*objects, strict=True)
    )
    found = set(labels.values.numpy().tolist())
    for name, label in known.items():
        if label not in found and name not in _KITTI_CLASSES.split():
            warnings.warn(f"classes: no frame in {folder} has a {classes[label]!r}.", stacklevel=3)
    views = None
    if image_size is not None:
        if np.shape(image_size) != (2,):
            raise ValueError(f"image_size: expected a width and a height, but got {image_size!r}.")
        size = [integer(side, "image_size") for side in image_size]
        views = tf.constant(np.stack([each.view(*size) for each in calibrations]))
    paths = tf.constant([os.fsencode(path) for path in scans])
    order = tf.data.Dataset.range(len(names))
    order = order.shuffle(len(names), seed) if shuffle else order
    read = cloud_reader(["intensity"])

    def frame(at: tf.Tensor) -> Cloud:
        cloud = read(paths[at])
        if views is not None:
            margins = cloud["positions"] @ views[at, :3] + views[at, 3]
            cloud = masked(cloud, tf.reduce_all(margins >= 0, axis=1))
        return {**cloud, "boxes": boxes[at], "box_labels": labels[at]}

    return order.map(frame, num_parallel_calls=tf.data.AUTOTUNE)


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
    names = [
        each.lstrip("\ufeff").strip()
        if isinstance(each, str)
        else f"{integer(each, 'frames', 0):06}"
        for each in frames
    ]
    if names := list(filter(None, names)):  # as the lines of KITTI's lists of frames come
        return names
    raise ValueError("frames: is empty.")


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise FileNotFoundError(
            f"{path}: is missing. Each frame needs a file in velodyne, label_2 and calib. For "
            "scans without labels, use read_clouds."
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


class _Calibration:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines = {words[0].rstrip(":"): (place, words[1:]) for place, words in _lines(path)}
        self.to_camera = self._matrix("R0_rect", 3) @ self._matrix("Tr_velo_to_cam", 4)
        if np.linalg.matrix_rank(self.to_camera) < 4:
            raise ValueError(f"{path}: R0_rect and Tr_velo_to_cam cannot be inverted.")
        self.to_lidar = np.linalg.inv(self.to_camera)

    def _matrix(self, name: str, columns: int) -> np.ndarray:
        if name not in self.lines:
            raise ValueError(f"{self.path}: has no line for {name}, only for {list(self.lines)}.")
        place, words = self.lines[name]
        if len(words) != 3 * columns:
            raise ValueError(f"{place}: {name} needs {3 * columns} numbers, but has {len(words)}.")
        matrix = np.eye(4)
        matrix[:3, :columns] = _numbers(words, place).reshape(3, columns)
        return matrix

    def view(self, width: int, height: int) -> np.ndarray:
        """A plane in each column. No point behind the camera is on the inner side of all four."""
        across, down, depth, _ = self._matrix("P2", 4) @ self.to_camera
        return np.stack([across, width * depth - across, down, height * depth - down], axis=1)


def _objects(
    path: Path, to_lidar: np.ndarray, known: Mapping[str, int]
) -> tuple[np.ndarray, np.ndarray]:
    boxes, labels = [], []
    for place, words in _lines(path):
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
