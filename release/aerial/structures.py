"""Buildings, vehicles, fences and wires, as boxes with shaped tops."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from .chance import Chance, Grid, turned
from .landforms import Land

OTHER, GROUND, PLANT, BUILDING, LOW_NOISE, HIGH_NOISE = 1, 2, 5, 6, 7, 18


@dataclasses.dataclass(frozen=True)
class Box:
    """`length` and `width` are half its sides. `eaves` is a z, unless it follows the ground."""

    x: float
    y: float
    angle: float
    length: float
    width: float
    eaves: float
    roof: str = "flat"
    pitch: float = 0.0
    code: int = BUILDING
    follows_ground: bool = False

    def top(self, along: np.ndarray, across: np.ndarray) -> np.ndarray:
        inward = self.width - np.abs(across)
        from_edge = np.minimum(inward, self.length - np.abs(along))
        shapes = {
            "flat": lambda: 0 * along,
            "gable": lambda: inward,
            "hip": lambda: from_edge,
            "mansard": lambda: np.minimum(from_edge, 2.5) * 1.5,
            "shed": lambda: (across + self.width) / 2,
            "barrel": lambda: (self.width - across**2 / self.width) / 2,
            "sawtooth": lambda: across % 7,
            "bays": lambda: np.abs(across % 14 - 7),
            "parapet": lambda: from_edge < 0.5,
        }
        return self.eaves + self.pitch * shapes[self.roof]()

    def moved(self, along: float, across: float) -> "Box":
        x, y = turned(np.array(along), np.array(across), -self.angle)
        return dataclasses.replace(self, x=self.x + float(x), y=self.y + float(y))


def town(land: Land, chance: Chance, cover: float) -> list[Box]:
    """Lots along streets, of which that share is built on."""
    grid, angle = land.grid, chance.angle()
    boxes: list[Box] = []
    built, is_city = grid.patches(chance.uniform(80, 300), cover), chance.happens(0.42)
    lot = chance.uniform(35, 80) if is_city else chance.uniform(17, 40)
    reach, disorder = np.hypot(grid.width, grid.length) / 2, chance.scale(0.01, 0.8)
    places = np.arange(-reach - lot * chance.random(), reach + lot, lot)
    along, across = np.meshgrid(places, places)
    x, y = turned(along.ravel(), across.ravel(), -angle)
    x, y = (each + chance.normal(0, lot * 0.1, len(x)) for each in (x, y))
    is_lot = (np.abs(x) < grid.width / 2 + 10) & (np.abs(y) < grid.length / 2 + 10)
    is_lot &= (grid.at(built, x, y) > 0) & (grid.at(land.free, x, y) > 0.5)
    for place in zip(x[is_lot].tolist(), y[is_lot].tolist(), strict=True):
        site = Box(*place, angle + chance.normal(0, disorder), lot / 2, lot / 2, 0)
        kind = (_block, _courtyard, _hall, _house)[chance.choice(4, p=[0.4, 0.3, 0.2, 0.1])]
        boxes += (kind if is_city else _house)(land, chance, site)
    return boxes


def large_hall(land: Land, chance: Chance, least: float) -> list[Box]:
    """It may be cut by the scene's edge, or fill most of the scene."""
    grid, (x, y) = land.grid, land.grid.place()
    half = chance.uniform(least, 115)
    half = min(half, min(grid.width, grid.length) * chance.uniform(0.35, 0.6))
    share = float(chance.choice([0.1, 0.5, 1]))
    return _hall(land, chance, Box(x * share, y * share, chance.angle(), half, half, 0))


def _hall(land: Land, chance: Chance, site: Box) -> list[Box]:
    length = site.length * chance.uniform(0.6, 0.9)
    width = length * min(chance.uniform(0.3, 1.3), 1)
    roof = chance.choice(["flat", "flat", "parapet", "gable", "barrel", "sawtooth", "bays"])
    pitch = {"parapet": 0.7, "gable": 0.1, "barrel": 0.4}.get(roof, 0.3) * chance.uniform(0.3, 1.5)
    hall = dataclasses.replace(site, length=length, width=width, roof=roof, pitch=pitch)
    hall = _founded(land, chance, hall, chance.scale(3.5, 16), levelled=0.7)
    return [hall, *_additions(chance, hall, chance.poisson(1.2), chance.poisson(2))]


def _block(land: Land, chance: Chance, site: Box) -> list[Box]:
    sides: dict = {"length": site.length * chance.uniform(0.5, 1), "width": chance.uniform(5, 11)}
    block = dataclasses.replace(site, **sides, **_roof(chance, flat=0.55))
    block = _founded(land, chance, block, chance.scale(6, 40), levelled=0.4)
    return [block, *_additions(chance, block, chance.poisson(1.8), chance.poisson(1))]


def _courtyard(land: Land, chance: Chance, site: Box) -> list[Box]:
    half, depth, storeys = site.length * 0.8, chance.uniform(4, 7), chance.scale(6, 22)
    wings, roof = [], _roof(chance, flat=0.3)
    for side in range(4 if chance.happens(0.7) else 3):
        wing = Box(site.x, site.y, site.angle + side * np.pi / 2, half, depth, 0, **roof)
        wing = wing.moved(0, half - depth)
        wing = _founded(land, chance, wing, storeys * chance.uniform(0.8, 1.2), levelled=0)
        wings += [wing, *_additions(chance, wing, chance.poisson(0.7), 0)]
    return wings


def _house(land: Land, chance: Chance, site: Box) -> list[Box]:
    sides: dict = {
        "length": chance.scale(3.5, 0.9 * min(site.length, 18)),
        "width": chance.uniform(3, 6),
    }
    angle = site.angle + chance.integers(2) * np.pi / 2
    house = dataclasses.replace(site, angle=angle, **sides, **_roof(chance, flat=0.2))
    house = _founded(land, chance, house, chance.scale(2.3, 8), levelled=0.3)
    boxes = [house, *_additions(chance, house, chance.poisson(0.9), 0)]
    for _ in range(chance.poisson(0.6)):
        sides = {"length": chance.uniform(1.5, 4), "width": chance.uniform(1.3, 3)}
        shed = dataclasses.replace(house, **sides, **_roof(chance, flat=0.4))
        shed = shed.moved(*chance.uniform(-12, 12, 2))
        boxes.append(_founded(land, chance, shed, chance.uniform(2, 3), levelled=0))
    return boxes


def _roof(chance: Chance, flat: float) -> dict:
    if chance.happens(flat):
        return {"roof": chance.choice(["flat", "parapet"]), "pitch": chance.uniform(0.2, 0.9)}
    roof = chance.choice(["gable", "hip", "shed", "mansard"], p=[0.55, 0.3, 0.1, 0.05])
    return {"roof": roof, "pitch": chance.uniform(0.2, 1.1)}


def _founded(land: Land, chance: Chance, box: Box, height: float, levelled: float) -> Box:
    """Stands it on the land. On a slope, its roof may then meet the ground behind it."""
    grid = land.grid
    base = float(grid.at(land.height, np.array(box.x), np.array(box.y)))
    if chance.happens(levelled):
        cells, outward = _around(grid, box, 25)
        bank = np.maximum(outward - chance.uniform(0, 6), 0) * chance.scale(0.6, 5)
        part = land.height[cells]
        part += (np.clip(part, base - bank, base + bank) - part) * np.clip(5 - outward / 5, 0, 1)
    return dataclasses.replace(box, eaves=base + height)


def _around(grid: Grid, box: Box, distance: float) -> tuple[tuple[slice, slice], np.ndarray]:
    """The cells near a box, and how far outside it each one is."""
    reach = np.hypot(box.length, box.width) + distance
    rows = slice(*np.searchsorted(grid.x[:, 0], [box.x - reach, box.x + reach]))
    columns = slice(*np.searchsorted(grid.y[0], [box.y - reach, box.y + reach]))
    along, across = turned(grid.x[rows] - box.x, grid.y[:, columns] - box.y, box.angle)
    return (rows, columns), np.maximum(np.abs(along) - box.length, np.abs(across) - box.width)


def mark_as_built(land: Land, buildings: list[Box]) -> None:
    for box in buildings:
        cells, outward = _around(land.grid, box, 1)
        land.built[cells] |= outward < 1


def _additions(chance: Chance, main: Box, wings: int, on_top: int) -> Iterator[Box]:
    for _ in range(wings):
        length = max(2, main.length * chance.uniform(0.25, 0.9))
        width = max(1.5, main.width * chance.uniform(0.3, 0.9))
        along, across = chance.uniform(-1, 1) * main.length, chance.choice([-1, 1]) * main.width
        wing = dataclasses.replace(main.moved(along, across), length=length, width=width)
        yield dataclasses.replace(
            wing,
            angle=main.angle + chance.integers(2) * np.pi / 2,
            eaves=main.eaves + chance.uniform(-1, 0.4) * min(main.width, 6) * 0.5,
            **(_roof(chance, flat=0.6) if width < 8 else {"roof": "flat"}),
        )
    for _ in range(on_top):
        place = main.moved(*chance.uniform(-0.7, 0.7, 2) * (main.length, main.width))
        length, width = (chance.scale(0.6, max(1, side / 3)) for side in (main.length, main.width))
        eaves = main.eaves + chance.scale(0.6, 6)
        yield dataclasses.replace(place, length=length, width=width, eaves=eaves, roof="flat")


def clutter(land: Land, chance: Chance, per_hectare: float) -> Iterator[Box]:
    """Rows of cars and lorries, walls, fences and poles."""
    for _ in range(min(chance.poisson(per_hectare * land.grid.area / 1e4), 50)):
        kind, place = chance.random(), Box(*land.grid.place(), chance.angle(), 0, 0, 0, code=OTHER)
        place = dataclasses.replace(place, follows_ground=True)
        if kind < 0.5:
            length, width, height = (2.1, 0.9, 0.9) if kind < 0.45 else (5, 1.25, 2.8)
            shape: dict = {"length": length, "width": width, "eaves": height, "roof": "hip"}
            vehicle = dataclasses.replace(place, **shape, pitch=0.7 if kind < 0.45 else 0.1)
            step = (0, 2.7) if chance.happens(0.6) else (2.6 * length, 0)
            for index in range(chance.geometric(0.35)):
                yield vehicle.moved(index * step[0], index * step[1])
        else:
            sides = (chance.scale(2, 20), 0.12) if kind < 0.85 else (0.15, 0.15)
            height = chance.uniform(0.8, 2) if kind < 0.85 else chance.uniform(3, 10)
            yield dataclasses.replace(place, length=sides[0], width=sides[1], eaves=height)
