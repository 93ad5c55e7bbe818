"""Going over a stored cloud in overlapping tiles."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ...data import quantize
from .._features.shrinking import DENSITY_COLUMN
from .scratch import Cloud

DEFAULT_POINTS = 1_000_000
_SAMPLED_CELLS = 40


def runs_within(runs: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return runs[((runs["cell"] >= low) & (runs["cell"] <= high)).all(axis=1)]


def _tiles(
    own: np.ndarray, around: np.ndarray, most: int, margin: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Cuts a box of cells until it fits with its margin. Gives the runs of both."""
    low, high = own["cell"].min(axis=0), own["cell"].max(axis=0)
    around = runs_within(around, low - margin, high + margin)
    if own["count"].sum() + around["count"].sum() <= most or (low == high).all():
        yield own, around
        return
    axis = np.argmax(high - low)
    is_first = own["cell"][:, axis] < low[axis] + _cut(high - low + 1, own, most, margin)
    for half in (is_first, ~is_first):
        yield from _tiles(own[half], np.concatenate([own[~half], around]), most, margin)


def _cut(sizes: np.ndarray, runs: np.ndarray, most: int, margin: int) -> int:
    """Where along its longer side, so that tiles end up full. Small ones are mostly margin."""
    width, length = sorted(sizes.tolist())
    cells = most * width * length / int(runs["count"].sum())
    side = math.sqrt(cells) - 2 * margin
    if width <= side + 1:
        side = cells / (width + 2 * margin) - 2 * margin
    parts = max(2, math.ceil(length / max(1, int(side))))
    return max(1, round(length * (parts // 2) / parts))


def parts(runs: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """Tiles without margins."""
    return (own for own, _ in (_tiles(runs, runs[:0], most, 0) if len(runs) else ()))


def fill(
    cloud: Cloud,
    compute: Callable[[np.ndarray], Mapping[str, np.ndarray]],
    most: int,
    margin: int,
    beside: np.ndarray | None = None,
) -> Iterator[int]:
    """Sets the fields that `compute` gives, and yields the number of points done in each tile.

    `compute` sees up to `most` points, which include those within `margin` cells of the tile.
    `beside` are further runs in the cloud's file, which only ever serve as a margin.
    """
    beside = cloud.runs[:0] if beside is None else beside
    for own, around in _tiles(cloud.runs, beside, most, margin) if len(cloud) else ():
        points = cloud.read(np.concatenate([own, around]))
        for field, values in compute(points).items():
            points[field] = values
        cloud.write(own, points)
        del points  # or two tiles would be held at once
        yield int(own["count"].sum())


def crowding(cloud: Cloud, sizes: tuple[float, ...]) -> float:
    """The mean number of points in a box that holds any, from a sample of the cells.

    With two `sizes` the boxes are upright columns.
    """
    cells = np.unique(cloud.runs["cell"], axis=0)
    points = boxes = 0
    for cell in cells[:: 1 + len(cells) // _SAMPLED_CELLS]:
        positions = cloud.read(runs_within(cloud.runs, cell, cell))["position"][:, : len(sizes)]
        points, boxes = points + len(positions), boxes + len(quantize(positions, sizes).coordinates)
    return points / max(boxes, 1)


def density(cloud: Cloud, voxel_size: float) -> float:
    """Points to a unit of area, not counting the areas that have none."""
    side = DENSITY_COLUMN * voxel_size
    return crowding(cloud, (side, side)) / side**2
