"""Real tiles, repeated over a generated scene and set down on its land."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

import laspy
import numpy as np

from .chance import Chance, Grid, turned
from .landforms import Land
from .scanning import POINT
from .structures import BUILDING, GROUND, LOW_NOISE, OTHER, PLANT

_CODES = {1: OTHER, 2: GROUND, 3: PLANT, 4: PLANT, 5: PLANT, 6: BUILDING, 7: LOW_NOISE}


@dataclasses.dataclass(frozen=True)
class Site:
    """Points in random order, from the origin to `sides`.

    Attributes:
        heights: Each point's, above the ground.
        to_middle: For a building's points, the way to its middle in x and y. Otherwise zeros.
    """

    points: np.ndarray
    heights: np.ndarray
    to_middle: np.ndarray
    sides: np.ndarray
    density: float


def read_site(paths: Sequence[Path]) -> Site:
    files = [laspy.read(path) for path in paths]
    points = np.zeros(sum(map(len, files)), POINT)
    for name in POINT.names or ():
        points[name] = np.concatenate([np.array(each[name]) for each in files])
    codes = np.array([_CODES.get(code, 0) for code in range(256)])[points["classification"]]
    if np.mean(codes == OTHER) > 0.25:  # much of such a site's ground was left unclassified
        codes[codes == OTHER] = 0
    points["classification"] = codes
    points = points[Chance(0).permutation(len(points))]
    for axis in "xyz":
        points[axis] -= points[axis].min()
    points["intensity"] *= 1500 / points["intensity"].mean()
    sides = np.array([points["x"].max(), points["y"].max()])
    grid = Grid(sides[0], sides[1], Chance(0))
    x, y, shape = points["x"] - sides[0] / 2, points["y"] - sides[1] / 2, (grid.x.size, grid.y.size)
    cells = [np.rint((a - b.min()) / grid.step).astype(int) for a, b in ((x, grid.x), (y, grid.y))]
    is_ground, is_building = (points["classification"] == code for code in (GROUND, BUILDING))
    ground = _filled(shape, [each[is_ground] for each in cells], points["z"][is_ground])
    buildings = _joined(shape, [each[is_building] for each in cells])
    to_middle = np.zeros((len(points), 2))
    for column, axis in enumerate("xy") if is_building.any() else ():
        places = points[axis][is_building]
        middles = np.bincount(buildings, places) / np.bincount(buildings).clip(1)
        to_middle[is_building, column] = middles[buildings] - places
    heights = points["z"] - grid.at(ground, x, y)
    return Site(points, heights, to_middle, sides, len(points) / grid.area)


def _around(raster: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(np.pad(raster, 1), (3, 3))


def _filled(shape: tuple[int, int], cells: Sequence[np.ndarray], z: np.ndarray) -> np.ndarray:
    """A smooth raster of those heights, whose holes take the mean of their rims."""
    raster, known = np.zeros(shape), np.zeros(shape, bool)
    raster[tuple(cells)], known[tuple(cells)] = z, True
    while not known.all():
        counts = _around(known).sum(axis=(2, 3))
        raster = np.where(known, raster, _around(raster).sum(axis=(2, 3)) / counts.clip(1))
        known = counts > 0
    for _ in range(3):
        raster = _around(raster).sum(axis=(2, 3)) / _around(known).sum(axis=(2, 3))
    return raster


def _joined(shape: tuple[int, int], cells: Sequence[np.ndarray]) -> np.ndarray:
    """A number for each of the cells, which those that touch share."""
    numbers = np.zeros(shape, int)
    numbers[tuple(cells)] = 1 + np.arange(len(cells[0]))
    while (numbers != (spread := _around(numbers).max(axis=(2, 3)) * (numbers > 0))).any():
        numbers = spread
    return numbers[tuple(cells)]


def set_down(site: Site, land: Land, chance: Chance, density: float, relief: bool) -> np.ndarray:
    """Mirrored copies join without a step. With `relief`, the site's own is added to the land's."""
    grid, angle, size = land.grid, chance.uniform(0, 2 * np.pi), chance.scale(0.8, 1.25)
    count = min(len(site.points), int(len(site.points) * density * size**2 / site.density))
    reach, middle = np.hypot(grid.width, grid.length) / 2 / size, chance.random(2) * site.sides
    first, last = (np.floor((middle + way * reach) / site.sides).astype(int) for way in (-1, 1))
    parts = []
    for copy in itertools.product(*map(range, first, last + 1)):
        start = chance.integers(len(site.points) - count + 1)
        some, is_mirrored = site.points[start : start + count], np.array(copy) % 2
        signs = (1 - 2 * is_mirrored) * size
        corner = ((copy + is_mirrored) * site.sides - middle) * size
        x, y = turned(some["x"] * signs[0] + corner[0], some["y"] * signs[1] + corner[1], angle)
        rows = np.flatnonzero((np.abs(x) < grid.width / 2) & (np.abs(y) < grid.length / 2))
        ways = site.to_middle[start + rows] * signs
        dx, dy = turned(ways[:, 0], ways[:, 1], angle)
        parts.append((start + rows, x[rows], y[rows], dx, dy))
    rows, x, y, dx, dy = map(np.concatenate, zip(*parts, strict=True))
    points, heights = site.points[rows], site.heights[rows]
    ground, codes = grid.at(land.height, x, y), points["classification"]
    own_ground = (points["z"] - heights) * size * relief
    heights = _resized(heights * size, codes, chance)
    # A building stays upright and whole, and is buried where the land rises above it.
    heights += grid.at(land.height, x + dx, y + dy) - ground
    is_buried = (codes == BUILDING) & (heights < 0.3)
    heights[is_buried], codes[is_buried] = 0, GROUND
    points["x"], points["y"], points["z"] = x, y, ground + own_ground + heights
    return points


def _resized(heights: np.ndarray, codes: np.ndarray, chance: Chance) -> np.ndarray:
    """A few sites would teach that whatever is low is a car."""
    for code, least, most in ((PLANT, 0.15, 1.6), (BUILDING, 0.35, 1.3)):
        if chance.happens(0.5):
            above = (heights[codes == code] - 0.3).clip(0)
            heights[codes == code] += above * (chance.scale(least, most) - 1)
    return heights
