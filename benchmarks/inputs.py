"""The same seeded arrays for every side, made with NumPy alone."""

import functools
import itertools
import zlib
from pathlib import Path
from typing import IO

import numpy as np

CLASSES = 20
RADIUS, NEAREST = 0.2, 16  # of the searches among points; the radius is in metres
SAMPLES = 4096  # of farthest-point sampling


def unet_widths(factor: float = 1.0) -> tuple[int, list[int], list[int]]:
    """MinkUNet18's channels: of its stem, its stages down and its stages up."""
    stem, *stages = (int(each * factor) for each in (32, 32, 64, 128, 256, 256, 128, 96, 96))
    return stem, stages[:4], stages[4:]


class Inputs:
    def __init__(self, path: Path | IO[bytes]) -> None:
        arrays = np.load(path)
        self.coordinates: np.ndarray = arrays["coordinates"]
        self.positions: np.ndarray = arrays["positions"]  # in voxels
        self.point_rows: np.ndarray = arrays["point_rows"]
        # In metres, and on a fine grid, so that rounding cannot decide whether a pair is in reach.
        self.points = np.float32(np.round(self.positions * arrays.get("size", 1) * 1024) / 1024)
        self.rows = len(self.coordinates)
        self._sensor = arrays.get("sensor", 0) * arrays.get("size", 1)

    def normal(self, name: str, *shape: int) -> np.ndarray:
        return np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)

    def kernel(self, name: str, *shape: int) -> np.ndarray:
        return self.normal(name, *shape) / np.float32(np.sqrt(np.prod(shape[:-1])))

    def convolution(self, channels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Features, a size-3 kernel and an output gradient."""
        x, gradient = (self.normal(name, self.rows, channels) for name in ("x", "gradient"))
        return x, self.kernel("kernel", 27, channels, channels), gradient

    def continuous(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The same at the points, for 32 channels and a size-4 filter."""
        x, gradient = (self.normal(name, len(self.points), 32) for name in ("x", "gradient"))
        return x, self.kernel("kernel", 4, 4, 4, 32, 32), gradient

    def points_side_by_side(self, count: int) -> np.ndarray:
        """So many points, of copies of the cloud on a square grid. float64 keeps them apart."""
        copies = -(-count // len(self.points))
        cells = np.divmod(np.arange(copies), int(np.ceil(np.sqrt(copies))))
        shifts = np.column_stack([*cells, np.zeros(copies)]) * (np.ptp(self.points, axis=0) + 1)
        points = np.empty((count, 3))
        for start, shift in zip(range(0, count, len(self.points)), shifts, strict=True):
            points[start : start + len(self.points)] = self.points[: count - start] + shift
        return points

    def around_sensor(self) -> np.ndarray:
        return np.subtract(self.points, self._sensor, dtype=np.float64)

    def attention(self) -> np.ndarray:
        """Queries, keys, values and an output gradient, each `[segments, 1024, 4 heads, 16]`."""
        return self.normal("attention", 4, max(1, self.rows // 4096), 1024, 4, 16)

    def labels(self) -> np.ndarray:
        return np.random.default_rng(0).integers(0, CLASSES, self.rows)

    def importance(self) -> np.ndarray:
        return self.normal("importance", len(self.lists[0]))

    def shifted(self) -> np.ndarray:
        """Voxels that partly overlap the cloud's."""
        return self.coordinates + np.int32([0, 1, 0, 0])

    @functools.cached_property
    def lists(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Index, kernel index and row splits of the size-3 submanifold convolution."""
        cube = itertools.product([0], *[(-1, 0, 1)] * 3)
        table = np.column_stack([find(self.coordinates, self.coordinates + step) for step in cube])
        splits = np.r_[0, np.cumsum((table >= 0).sum(axis=1))]
        return table[table >= 0], np.nonzero(table >= 0)[1].astype(np.uint8), splits


def find(voxels: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Each query's row, or -1."""
    both = np.concatenate([voxels, queries]).astype(np.int64)
    both -= both.min(axis=0)
    keys, wanted = np.split(np.ravel_multi_index(both.T, both.max(axis=0) + 1), [len(voxels)])
    order = np.argsort(keys)
    rows = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
    return np.where(keys[rows] == wanted, rows, -1).astype(np.int32)
