"""Trees, shrubs, hedges and crops, as the heights between which their leaves lie."""

import dataclasses

import numpy as np

from .chance import Chance, turned
from .landforms import Land


@dataclasses.dataclass(frozen=True)
class Foliage:
    """For each pulse: the z of the leaves' top, or -inf, their depth, and how much light passes."""

    top: np.ndarray
    depth: np.ndarray
    passing: float


def foliage(
    land: Land, chance: Chance, x: np.ndarray, y: np.ndarray, cover: float
) -> list[Foliage]:
    """From the highest layer to the lowest. That share of the land is forest."""
    grid, ground = land.grid, land.grid.at(land.height, x, y)
    woods = np.where(land.water | land.built, -99, grid.patches(chance.uniform(50, 250), cover))
    tall, lone = chance.scale(7, 35), chance.scale(0.004, 0.25)
    layers = [
        _crowns(land, chance, x, y, woods, tall, lone, chance.scale(0.03, 0.75)),
        _crowns(land, chance, x, y, woods, chance.scale(3, 8), lone / 3, chance.uniform(0.15, 0.8)),
    ]
    scrub = np.where(
        land.water | land.built, -99, grid.patches(chance.uniform(15, 80), chance.scale(0.003, 0.4))
    )
    top = np.full(len(x), -np.inf)
    if chance.happens(0.8):
        height, passing = chance.scale(0.8, 3), chance.uniform(0.05, 0.6)
        layers.append(_crowns(land, chance, x, y, scrub, height, lone / 10, passing))
    for _ in range(chance.poisson(min(lone * grid.area / 300, 8))):
        middle, height = grid.place(), chance.uniform(1, 3)
        along, across = turned(x - middle[0], y - middle[1], chance.angle())
        inside = (np.abs(along) < chance.scale(4, 40)) & (np.abs(across) < chance.uniform(0.4, 1.3))
        top[inside] = ground[inside] + height
    if chance.happens(0.35):  # crops and tall grass
        inside = grid.at(grid.patches(60, chance.uniform(0.05, 0.4)), x, y) > 0
        inside &= chance.random(len(x)) < chance.uniform(0.15, 0.8)
        top[inside] = ground[inside] + chance.scale(0.45, 1.8) * chance.uniform(
            0.7, 1.1, inside.sum()
        )
    return [*layers, Foliage(top, (top - ground).clip(0) * 0.6, 0.2)]


def _crowns(
    land: Land,
    chance: Chance,
    x: np.ndarray,
    y: np.ndarray,
    woods: np.ndarray,
    height: float,
    lone: float,
    passing: float,
) -> Foliage:
    """One plant may stand in each cell of a turned grid, so a pulse need try only four."""
    grid, angle = land.grid, chance.angle()
    spacing = height**0.65 * chance.uniform(0.9, 1.9)
    count = int(np.hypot(grid.width, grid.length) / spacing) + 6
    u, v = (each / spacing + count / 2 for each in turned(x, y, angle))
    first = np.rint(u).astype(np.intp) * count + np.rint(v).astype(np.intp)
    cells, inverse = np.unique(first, return_inverse=True)
    cells, corners = np.unique(cells - [[0], [1], [count], [count + 1]], return_inverse=True)
    stem_u, stem_v = (each + chance.uniform(0.1, 0.9, len(cells)) for each in divmod(cells, count))
    stems = turned((stem_u - count / 2) * spacing, (stem_v - count / 2) * spacing, -angle)
    wooded = grid.at(woods, *stems)
    stands = chance.random(len(cells)) < np.where(wooded > 0, chance.uniform(0.5, 1.2), lone)
    heights = height * chance.uniform(chance.uniform(0.4, 0.9), 1.15, len(cells))
    tips = np.where(stands & (wooded > -30), grid.at(land.height, *stems) + heights, -np.inf)
    radii, power = chance.uniform(0.45, 0.9, len(cells)), chance.uniform(0.5, 1.5)
    crowns = heights * chance.uniform(0.25, 0.75)
    top, depth = np.full(len(x), -np.inf), np.zeros(len(x))
    for plant in corners.reshape(4, -1)[:, inverse]:
        outward = ((u - stem_u[plant]) ** 2 + (v - stem_v[plant]) ** 2) / radii[plant] ** 2
        rows = np.flatnonzero((outward * chance.uniform(0.8, 1.4, len(x)) < 1) & stands[plant])
        plant = plant[rows]
        drop = crowns[plant] * outward[rows] ** power * 0.8
        is_higher = tips[plant] - drop > top[rows]
        top[rows[is_higher]] = (tips[plant] - drop)[is_higher]
        depth[rows[is_higher]] = (crowns[plant] * 1.1 - drop)[is_higher]
    lumps = (
        grid.at(grid.noise(max(height / 5, 2.5)), x, y) * height**0.5 * chance.uniform(0.03, 0.2)
    )
    return Foliage(top + lumps, depth, passing)
