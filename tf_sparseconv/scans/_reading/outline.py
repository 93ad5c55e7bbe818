"""Where a scan has points, by the cells of its scratch file."""

import dataclasses

import numpy as np

from . import tiles
from .scratch import CELL, Cloud

_ROW = 2**32  # what one step along x adds to a cell's key


def keys_of(cells: np.ndarray) -> np.ndarray:
    return cells[:, 0].astype(np.int64) * _ROW + cells[:, 1].astype(np.int64)


def keys_at(positions: np.ndarray, voxel_size: float) -> np.ndarray:
    return keys_of(np.floor(positions[:, :2] / voxel_size) // CELL)


def grown(keys: np.ndarray, cells: int) -> np.ndarray:
    """With all within so many cells of them."""
    for step in (1, _ROW):
        keys = np.unique(keys[:, np.newaxis] + np.arange(-cells, cells + 1) * step)
    return keys


def rim(keys: np.ndarray, cells: int) -> np.ndarray:
    """Those within so many cells of an empty one."""
    return np.intersect1d(keys, grown(np.setdiff1d(grown(keys, 1), keys), cells))


@dataclasses.dataclass(frozen=True)
class Outline:
    """The sorted keys of the cells, and the least and the greatest x and y of each one's points."""

    keys: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def bounds(self) -> np.ndarray:
        return np.array([self.low.min(axis=0), self.high.max(axis=0)])

    def covers(self, xy: np.ndarray, keys: np.ndarray) -> np.ndarray:
        rows = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return ((xy >= self.low[rows]) & (xy <= self.high[rows])).all(axis=1)

    def shared_area(self, other: "Outline") -> float:
        _, mine, its = np.intersect1d(self.keys, other.keys, True, return_indices=True)
        low = np.maximum(self.low[mine], other.low[its])
        return (np.minimum(self.high[mine], other.high[its]) - low).clip(0).prod(axis=1).sum()

    def is_same_place(self, other: "Outline") -> bool:
        areas = ((each.high - each.low).prod(axis=1).sum() for each in (self, other))
        return self.shared_area(other) > min(areas) / 2


def outline_of(cloud: Cloud, most: int) -> Outline:
    """It reads up to `most` points at once."""
    keys = np.unique(keys_of(cloud.runs["cell"]))
    low, high = np.full((len(keys), 2), np.inf), np.full((len(keys), 2), -np.inf)
    for runs in tiles.parts(cloud.runs, most):
        xy, rows = cloud.read(runs)["position"][:, :2], np.searchsorted(keys, keys_of(runs["cell"]))
        firsts = np.cumsum(runs["count"], dtype=np.int64) - runs["count"]
        for ends, choose in ((low, np.minimum), (high, np.maximum)):
            choose.at(ends, rows, choose.reduceat(xy, firsts))
    return Outline(keys, low, high)
