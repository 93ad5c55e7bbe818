"""Where a scan has points, by the cells of its scratch file."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from . import tiles
from .scratch import CELL, Cloud

_ROW = 2**32  # what one step along x adds to a cell's key
_MOST = 0.75  # a small tile shares more than half of itself with a neighbour's buffer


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


def _along_directions(xy: np.ndarray) -> Iterator[np.ndarray]:
    x, y = np.ascontiguousarray(xy.T)
    yield from (x, y)
    yield from (x + slope * y for slope in (-2.4, -1, -0.4, 0.4, 1, 2.4))


@dataclasses.dataclass(frozen=True)
class Outline:
    """A polygon around the points of each cell, so that a scan's edge may run in any direction.

    Attributes:
        keys: Those of the cells, in order.
        low: For each cell, the least x, the least y, and the least along six more directions.
        high: Likewise, the greatest.
        sums: For each cell, the sum of its points' x, that of their y, and their number.
    """

    keys: np.ndarray
    low: np.ndarray
    high: np.ndarray
    sums: np.ndarray

    @property
    def bounds(self) -> np.ndarray:
        return np.array([self.low.min(axis=0), self.high.max(axis=0)])[:, :2]

    def covers(self, xy: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """For points, and the keys of their cells."""
        rows, is_inside = np.searchsorted(self.keys, keys), np.isin(keys, self.keys)
        rows, places = rows[is_inside], np.column_stack([*_along_directions(xy[is_inside])])
        is_inside[is_inside] = ((places >= self.low[rows]) & (places <= self.high[rows])).all(
            axis=1
        )
        return is_inside

    def touches(self, other: "Outline") -> bool:
        return bool(np.isin(self.keys, other.keys).any())

    def is_same_place(self, other: "Outline") -> bool:
        """Whether most of either lies within the other."""
        return self._share_within(other) > _MOST or other._share_within(self) > _MOST

    def _share_within(self, other: "Outline") -> float:
        middles, counts = self.sums[:, :2] / self.sums[:, 2:], self.sums[:, 2]
        return np.average(other.covers(middles, self.keys), weights=counts)


def outline_of(cloud: Cloud, most: int) -> Outline:
    """It reads up to `most` points at once."""
    keys = np.unique(keys_of(cloud.runs["cell"]))
    low, high = np.full((2, len(keys), 8), [[[np.inf]], [[-np.inf]]])
    sums = np.zeros((len(keys), 3))
    for runs in tiles.parts(cloud.runs, most):
        xy, rows = cloud.read(runs)["position"][:, :2], np.searchsorted(keys, keys_of(runs["cell"]))
        firsts = np.cumsum(runs["count"], dtype=np.int64) - runs["count"]
        np.add.at(sums, rows, np.column_stack([np.add.reduceat(xy, firsts), runs["count"]]))
        for column, places in enumerate(_along_directions(xy)):
            for ends, choose in ((low, np.minimum), (high, np.maximum)):
                choose.at(ends[:, column], rows, choose.reduceat(places, firsts))
    return Outline(keys, low, high, sums)
