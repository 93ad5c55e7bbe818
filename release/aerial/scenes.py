"""Labelled scenes. Each depends only on its seeds, and on the real sites that it may use."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from . import faults, scanning, structures
from .chance import Chance, Grid
from .landforms import Land, generate_land
from .plants import foliage
from .sites import Site, set_down
from .structures import BUILDING, GROUND, OTHER

_SITE_SHARES = (0.42, 0.44, 0.14)  # in the order of `split.TRAINING`


@dataclasses.dataclass(frozen=True)
class Kind:
    """Ranges of the points to the square metre and of the side, and the share of real scenes."""

    densities: tuple[float, float]
    sides: tuple[float, float]
    real: float
    most_points: int
    has_wide_hall: bool = False


SPARSE = Kind((0.1, 1.6), (110, 400), 0.2, 32_000)
_MIDDLING = Kind((1.6, 8), (70, 160), 0.35, 45_000)
_USUAL = Kind((6, 25), (40, 90), 0.65, 50_000)
DENSE = Kind((8, 100), (35, 90), 0.2, 50_000)
FOR_OVERVIEW = (SPARSE, SPARSE, SPARSE, Kind((1.6, 40), (45, 190), 0.35, 120_000))
_HALL = Kind((0.4, 9), (100, 300), 0.1, 110_000, has_wide_hall=True)
FOR_HALLS = (*FOR_OVERVIEW, _HALL)
FOR_DETAIL = (*[SPARSE] * 10, _MIDDLING, _USUAL, _USUAL, _USUAL, DENSE)


def generate(kind: Kind, sites: Sequence[Site], *seeds: int) -> np.ndarray:
    """An array of `scanning.POINT`. Without `sites`, all of it is made up."""
    chance = Chance(*seeds)
    while True:
        points = _attempt(kind, sites, chance)
        codes = points["classification"]
        # Nobody could tell a scene that is all roof from a field.
        if np.sum(codes == GROUND) > max(300, 0.3 * np.sum(np.isin(codes, [BUILDING, OTHER]))):
            break
    points = faults.with_noise(points, chance)
    if chance.happens(0.5 if kind.densities[0] < 1 else 0.15):
        points["intensity"] = points["return_number"] = points["number_of_returns"] = 0
    for axis, shift in zip("xyz", chance.uniform(0, 256, 3), strict=True):
        points[axis] += shift
    roofs = points["z"][points["classification"] == BUILDING]
    if kind.has_wide_hall and len(roofs) and chance.happens(0.5):
        points["z"] -= np.median(roofs)  # a roof at a round height falls into two layers of cubes
    return points


def _attempt(kind: Kind, sites: Sequence[Site], chance: Chance) -> np.ndarray:
    density = chance.scale(*kind.densities)
    side = min(chance.scale(*kind.sides), (kind.most_points / density) ** 0.5)
    stretch = chance.scale(1, 1.35)
    grid = Grid(side * stretch, side / stretch, chance)
    wildness = float(chance.choice([0.1, 0.55, 1], p=[0.3, 0.4, 0.3])) * chance.uniform(0.3, 1)
    land = generate_land(grid, chance, wildness * (0.15 if kind.has_wide_hall else 1))
    has_hall = chance.happens(0.3 if wildness < 0.4 else 0.06) or kind.has_wide_hall
    boxes = (
        structures.large_hall(land, chance, 85 if kind.has_wide_hall else 18) if has_hall else []
    )
    if sites and chance.happens(kind.real):
        site = sites[chance.choice(len(sites), p=_SITE_SHARES)]
        points = set_down(site, land, chance, density, not has_hall and chance.happens(0.6))
        if has_hall:
            points = scanning.with_boxes(points, boxes, land, chance, density)
        if density > 2 and chance.happens(0.5):  # the survey's own errors are enough
            return points
    else:
        points = _made_up(land, boxes, chance, density)
    return faults.blurred(faults.with_gaps(points, grid, chance), chance, density)


def _made_up(land: Land, boxes: list[structures.Box], chance: Chance, density: float) -> np.ndarray:
    is_bare, has_town = chance.happens(0.25 if boxes else 0.06), chance.happens(0.6)
    if has_town and not is_bare:
        boxes += structures.town(land, chance, min(chance.scale(0.1, 1.6), 1))
    structures.mark_as_built(land, boxes)
    if not is_bare:
        boxes += structures.clutter(land, chance, chance.scale(2, 40) if has_town else 0.5)
    x, y = scanning.pulses(land.grid, chance, density)
    points = scanning.on_land(land, chance, x, y, density)
    points = scanning.with_boxes(points, boxes, land, chance, density)
    if not is_bare:
        cover = min(chance.scale(0.005, 0.4) if has_town else chance.scale(0.015, 1.4), 1)
        layers = foliage(land, chance, points["x"], points["y"], cover)
        points = scanning.with_plants(points, layers, chance)
    if chance.happens(0.08):
        points = np.concatenate([points, scanning.wires(land, chance, density)])
    return scanning.with_intensity(points, land.grid, chance)
