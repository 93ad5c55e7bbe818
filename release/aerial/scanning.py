"""What an airborne scanner records of a generated scene."""

from collections.abc import Iterable, Sequence

import numpy as np

from .chance import Chance, Grid, turned
from .landforms import Land
from .plants import Foliage
from .structures import BUILDING, GROUND, OTHER, PLANT, Box

POINT = np.dtype(
    [
        *((axis, np.float64) for axis in "xyz"),
        ("intensity", np.float32),
        *((name, np.uint8) for name in ("return_number", "number_of_returns", "classification")),
    ]
)


def points_at(x: np.ndarray, y: np.ndarray, z: np.ndarray, code: int) -> np.ndarray:
    points = np.ones(len(x), POINT)
    points["x"], points["y"], points["z"], points["classification"] = x, y, z, code
    return points


def pulses(grid: Grid, chance: Chance, density: float) -> tuple[np.ndarray, np.ndarray]:
    """Along scan lines or at random, and denser where two strips overlap."""
    parts, has_overlap = [], chance.happens(0.4)
    for strip in range(1 + has_overlap):
        spacing, stretch = (density / (1 + has_overlap / 2)) ** -0.5, chance.scale(1, 2)
        reach = np.hypot(grid.width, grid.length) / 2
        steps = spacing * stretch, spacing / stretch
        u, v = (each.ravel() for each in np.meshgrid(*(np.arange(-reach, reach, x) for x in steps)))
        if strip:
            is_covered = u > reach * chance.uniform(-0.4, 0.4)
            u, v = u[is_covered], v[is_covered]
        x, y = turned(u, v + u * chance.uniform(-0.02, 0.02), chance.angle())
        inside = (np.abs(x) < grid.width / 2) & (np.abs(y) < grid.length / 2)
        jitter = chance.normal(0, spacing * chance.scale(0.03, 1), (2, inside.sum()))
        parts.append(np.stack([x[inside], y[inside]]) + jitter)
    x, y = np.concatenate(parts, axis=1)
    inside = (np.abs(x) < grid.width / 2) & (np.abs(y) < grid.length / 2)
    return x[inside], y[inside]


def on_land(land: Land, chance: Chance, x: np.ndarray, y: np.ndarray, density: float) -> np.ndarray:
    """Slanted pulses also hit steep faces. Water returns few pulses or none."""
    grid = land.grid
    steepness = np.hypot(*np.gradient(land.height, grid.step)).clip(2, 40) - 2
    expected = steepness * (density * grid.step**2 * chance.scale(0.01, 0.4))
    cells = np.repeat(np.flatnonzero(steepness), chance.poisson(expected[steepness > 0]))
    rows, columns = divmod(cells, steepness.shape[1])
    x = np.append(x, grid.x[rows, 0] + chance.uniform(-0.5, 0.5, len(cells)) * grid.step)
    y = np.append(y, grid.y[0, columns] + chance.uniform(-0.5, 0.5, len(cells)) * grid.step)
    points = points_at(x, y, grid.at(land.height, x, y), GROUND)
    deck = grid.at(land.deck, x, y)
    on_deck = deck > points["z"] + 0.8
    points["z"][on_deck], points["classification"][on_deck] = deck[on_deck], OTHER
    is_wet = (grid.at(land.water, x, y) > 0.5) & ~on_deck
    return points[~is_wet | (chance.random(len(x)) < chance.uniform(-1, 1))]


def with_boxes(
    points: np.ndarray, boxes: Iterable[Box], land: Land, chance: Chance, density: float
) -> np.ndarray:
    """A box takes the pulses that land on it, hides the ground behind it, and shows some walls."""
    points = points[np.argsort(points["x"])]
    x, y, z, codes = (points[name].copy() for name in (*"xyz", "classification"))
    ground, is_seen, walls = land.grid.at(land.height, x, y), np.ones(len(x), bool), []
    view, slant = chance.uniform(0, 2 * np.pi), max(chance.uniform(-0.15, 0.35), 0)
    on_walls = density * chance.scale(0.005, 0.2) * chance.happens(0.75)
    for box in boxes:
        reach = np.hypot(box.length, box.width) + 4
        first, last = np.searchsorted(x, [box.x - reach, box.x + reach])
        rows = first + np.flatnonzero(np.abs(y[first:last] - box.y) < reach)
        along, across = turned(x[rows] - box.x, y[rows] - box.y, box.angle)
        top = box.top(along, across) + ground[rows] * box.follows_ground
        inside = (np.abs(along) < box.length) & (np.abs(across) < box.width)
        hit = inside & (top > ground[rows] + 0.5) & ((top > z[rows]) | (codes[rows] == PLANT))
        z[rows[hit]], codes[rows[hit]], is_seen[rows[hit]] = top[hit], box.code, True
        points["return_number"][rows[hit]] = points["number_of_returns"][rows[hit]] = 1
        if box.code == BUILDING and slant:
            shift = (box.eaves - z[rows]).clip(0) * slant
            along, across = along + shift * np.cos(view), across + shift * np.sin(view)
            is_seen[rows[~inside & (np.abs(along) < box.length) & (np.abs(across) < box.width)]] = 0
        if hit.any() and on_walls:
            walls.append(_walls(box, land, chance, on_walls, np.mean(top[hit] - ground[rows[hit]])))
    points["z"], points["classification"] = z, codes
    return np.concatenate([points[is_seen], *walls])


def _walls(box: Box, land: Land, chance: Chance, density: float, height: float) -> np.ndarray:
    count = chance.poisson(density * 2 * (box.length + box.width) * min(height, 20))
    is_long = chance.random(count) < box.length / (box.length + box.width)
    places, (end, side) = chance.uniform(-1, 1, count), chance.choice([-0.97, 0.97], 2)
    along, across = np.where(is_long, places, end), np.where(is_long, side, places)
    x, y = turned(along * box.length, across * box.width, -box.angle)
    x, y = x + box.x, y + box.y
    ground = land.grid.at(land.height, x, y)
    above = (box.eaves - ground * (not box.follows_ground)) * chance.random(count)
    inside = (np.abs(x) < land.grid.width / 2) & (np.abs(y) < land.grid.length / 2)
    return points_at(x, y, ground + above, box.code)[(above > 0.25) & inside]


def with_plants(points: np.ndarray, layers: Sequence[Foliage], chance: Chance) -> np.ndarray:
    """Each of `points` is where a pulse would end. Leaves echo it sooner, and may stop it."""
    echoes, last = np.zeros(len(points), np.uint8), np.full(len(points), np.inf)
    goes_on, parts = np.ones(len(points), bool), []
    most, apart = chance.choice([1, 2, 2, 3, 5, 5]), chance.uniform(0.7, 2.5)
    soft, overhang = chance.scale(0.08, 0.5), chance.uniform(2, 12)
    clearance = np.where(points["classification"] == BUILDING, overhang, 0.3)
    for layer in layers:
        rows = np.flatnonzero(goes_on & (layer.top > points["z"] + clearance))
        rows = rows[chance.random(len(rows)) > layer.passing * 0.4]
        z = layer.top[rows] - layer.depth[rows] * np.minimum(
            chance.exponential(soft, len(rows)), 1.3
        )
        for _ in range(2):
            is_echo = (z > points["z"][rows] + 0.3) & (z < last[rows] - apart)
            is_stopped = is_echo & (chance.random(len(rows)) > layer.passing**0.5)
            is_stopped |= is_echo & (z < points["z"][rows] + apart) | is_echo & (most == 1)
            is_echo &= is_stopped | (echoes[rows] < max(most - 1, 1))
            echoes[rows[is_echo]] += 1
            last[rows[is_echo]], goes_on[rows[is_stopped]] = z[is_echo], False
            leaves = points[rows[is_echo]]
            leaves["z"], leaves["classification"] = z[is_echo], PLANT
            leaves["return_number"] = echoes[rows[is_echo]]
            parts.append((leaves, rows[is_echo]))
            rows, z = rows[~is_stopped], z[~is_stopped]
            z = z - apart - layer.depth[rows] * chance.random(len(rows)) * 0.8
    echoes += goes_on
    ends = points[goes_on]
    ends["return_number"] = echoes[goes_on]
    parts.append((ends, np.flatnonzero(goes_on)))
    for part, rows in parts:
        part["number_of_returns"] = echoes[rows]
    return np.concatenate([part for part, _ in parts])


def wires(land: Land, chance: Chance, density: float) -> np.ndarray:
    """A power line, which must not pass for noise."""
    grid, span, height = land.grid, chance.uniform(40, 300), chance.scale(7, 35)
    reach, (x, y), angle = np.hypot(grid.width, grid.length), grid.place(), chance.angle()
    along = chance.uniform(-reach, reach, int(2 * reach * density**0.5 * chance.uniform(0.3, 2)))
    across = chance.integers(-1, 2, len(along)) * height / 6
    share, places = along / span % 1, []
    for each in (along, along - along % span, along - along % span + span):
        dx, dy = turned(each, across, -angle)
        places.append((x + dx, y + dy))
    (x_on, y_on), *masts = places
    start, end = (grid.at(land.height, *mast) + height for mast in masts)
    z = start + (end - start) * share - height * share * (1 - share)
    inside = (np.abs(x_on) < grid.width / 2) & (np.abs(y_on) < grid.length / 2)
    return points_at(x_on, y_on, z, OTHER)[inside & (z > grid.at(land.height, x_on, y_on) + 4)]


def with_intensity(points: np.ndarray, grid: Grid, chance: Chance) -> np.ndarray:
    """Materials differ from place to place, so only the weakness of split pulses is a rule."""
    codes, means = points["classification"], chance.normal(0, 0.3, 256)
    means[[PLANT, GROUND]] += -0.3, 0.1
    patches = grid.at(np.tanh(3 * grid.noise(chance.uniform(15, 60))), points["x"], points["y"])
    speckle = np.where(codes == PLANT, 0.4, chance.uniform(0.04, 0.2))
    logarithm = means[codes] + patches * chance.uniform(0, 0.35) * np.where(codes == GROUND, 1, -1)
    logarithm += speckle * chance.standard_normal(len(points))
    points["intensity"] = 1500 * np.exp(logarithm) / points["number_of_returns"] ** 0.7
    return points
