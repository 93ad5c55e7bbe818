"""The bare ground of a generated scene."""

import dataclasses

import numpy as np

from .chance import Chance, Grid, turned


@dataclasses.dataclass
class Land:
    """Rasters. `deck` is the height of any bridge, and elsewhere NaN. `free` may be built on."""

    grid: Grid
    height: np.ndarray
    deck: np.ndarray
    free: np.ndarray
    water: np.ndarray
    built: np.ndarray


def generate_land(grid: Grid, chance: Chance, wildness: float) -> Land:
    """`wildness` goes from 0, for a plain, to 1, for mountains."""
    height = _hills(grid, chance, wildness)
    nowhere = np.zeros(height.shape, bool)
    land = Land(grid, height, np.full_like(height, np.nan), ~nowhere, nowhere, nowhere.copy())
    forms = {
        _terraces: 0.2,
        _cliff: 0.12 + 0.3 * wildness,
        _quarry: 0.15,
        _earthwork: 0.7,
        _road: 0.4,
        _platform: 0.45,
        _heap: 0.4,
        _crossing: 0.25 * (1 - wildness),
        _lake: 0.12,
    }
    for form, mean in forms.items() if chance.happens(0.9) else ():
        for _ in range(chance.poisson(mean * min(grid.area**0.5 / 200, 1.3))):
            form(land, chance)
    return land


def _hills(grid: Grid, chance: Chance, wildness: float) -> np.ndarray:
    along, _ = turned(grid.x, grid.y, chance.uniform(0, 2 * np.pi))
    height = along * (chance.random() * (0.01 + wildness**2))
    if wildness < 0.1 and chance.happens(0.3):
        return height * chance.happens(0.5)
    gradient, decay = chance.scale(0.3, 1) * (0.012 + 0.5 * wildness**2), chance.uniform(0.55, 0.85)
    for octave, wavelength in enumerate((320, 160, 80, 40, 20, 10, 5)):
        waves = grid.noise(wavelength)
        if 0 < octave < 4 and chance.happens(0.25):  # sharp ridges, or gullies
            waves = np.abs(waves) * float(chance.choice([-1.3, 1.3]))
        height += waves * (gradient * decay**octave * wavelength / 3)
    return height + grid.noise(chance.uniform(2, 4)) * chance.scale(0.003, 0.02 + 0.1 * wildness)


def _beside_line(grid: Grid, chance: Chance, winding: float) -> np.ndarray:
    """The signed distance from a line that winds by about that gradient."""
    x, y = grid.place()
    along, across = turned(grid.x - 0.8 * x, grid.y - 0.8 * y, chance.angle())
    slope = np.zeros_like(along)
    for wavelength in (chance.uniform(100, 400), chance.uniform(25, 100)):
        phase = along * (2 * np.pi / wavelength) + chance.uniform(0, 7)
        gradient = winding * chance.random()
        across += np.sin(phase) * (gradient * wavelength / (2 * np.pi))
        slope += np.cos(phase) * gradient
    return across / np.sqrt(1 + slope**2)


def _within_blob(grid: Grid, chance: Chance, radius: float) -> np.ndarray:
    """About the distance inward from a ragged outline."""
    x, y = grid.place()
    along, across = turned(grid.x - 0.8 * x, grid.y - 0.8 * y, chance.angle())
    ragged = grid.noise(2 * radius) * 0.25 + grid.noise(radius / 2) * chance.uniform(0.02, 0.07)
    return radius * (1 + ragged) - np.hypot(along * chance.uniform(0.5, 1), across)


def _ramp(values: np.ndarray) -> np.ndarray:
    return np.clip(values, 0, 1)


def _face(land: Land, chance: Chance, inward: np.ndarray, rise: float) -> np.ndarray:
    """From 0 to 1, up a rock face."""
    width = max(abs(rise) / chance.scale(1, 12), 0.5)
    land.free &= (inward < -3) | (inward > width + 3)
    return _ramp(inward / width)


def _cliff(land: Land, chance: Chance) -> None:
    grid, rise = land.grid, chance.scale(3, 60)
    inward = _beside_line(grid, chance, chance.uniform(0.3, 1.5))
    if chance.happens(0.7):
        inward += grid.noise(chance.uniform(15, 40)) * chance.uniform(0.5, 4)
        inward += grid.noise(chance.uniform(4, 10)) * chance.uniform(0, 1)
    fading = _ramp(0.8 + grid.noise(chance.uniform(80, 300)) * chance.uniform(-0.3, 0.6))
    land.height += rise * _face(land, chance, inward, rise) * (fading if chance.happens(0.6) else 1)
    if chance.happens(0.4):  # scree
        land.height += _ramp(1 + inward / (rise * chance.uniform(0.4, 1))) * (0.3 * rise)
    if chance.happens(0.25) and (sea := inward < -chance.uniform(0, 25)).any():
        _flood(land, chance, sea)


def _quarry(land: Land, chance: Chance) -> None:
    """Or, turned over, a crag."""
    inward = _within_blob(land.grid, chance, chance.scale(20, 120))
    rise = chance.scale(2.5, 25) * (-1 if chance.happens(0.75) else 0.7)
    for _ in range(chance.integers(1, 5)):
        fading = _ramp(0.9 + 0.35 * land.grid.noise(chance.uniform(50, 200)))
        land.height += rise * _face(land, chance, inward, rise) * fading
        inward = inward - chance.uniform(6, 25) + land.grid.noise(50) * 3


def _terraces(land: Land, chance: Chance) -> None:
    grid, step = land.grid, chance.scale(0.8, 6)
    tread = max(4, step * chance.scale(2, 12))
    across = _beside_line(grid, chance, chance.uniform(0, 0.8)) + grid.noise(120) * (tread / 2)
    steps = np.clip(across / tread, 0, chance.integers(2, 14))
    risers = _ramp(steps % 1 * tread / max(step / chance.scale(0.6, 6), 0.3))
    land.height += step * (np.floor(steps) + risers)


def _earthwork(land: Land, chance: Chance) -> None:
    """An embankment, a ridge, a cutting or a ditch."""
    grid, rise = land.grid, chance.scale(0.5, 10)
    distance = np.abs(_beside_line(grid, chance, chance.uniform(0, 0.5)))
    crest, gradient = chance.scale(0.3, 12), chance.scale(0.35, 1.4)
    if (sign := float(chance.choice([-1, 1]))) < 0 and chance.happens(0.25):
        gradient = 20  # between walls
    if chance.happens(0.5):
        distance += np.maximum(grid.noise(200), 0) * (rise / gradient)
    shape = _ramp(1 - (distance - crest) * (gradient / rise))
    land.height += sign * rise * shape
    land.free &= shape == 0


def _road(land: Land, chance: Chance) -> None:
    """It is level across, so on a slope it has a cut on one side and a fill on the other."""
    grid, half = land.grid, chance.uniform(2, 7)
    beside = _beside_line(grid, chance, chance.uniform(0, 0.6))
    dx, dy = np.gradient(beside, grid.step)
    level = grid.at(land.height, grid.x - beside * dx, grid.y - beside * dy).astype(np.float32)
    reach = np.maximum(np.abs(beside) - half, 0) * chance.scale(0.8, 3)
    share = _ramp((half + 14 - np.abs(beside)) / 6)
    land.height += (np.clip(land.height, level - reach, level + reach) - land.height) * share
    land.free &= np.abs(beside) > half


def _platform(land: Land, chance: Chance) -> None:
    """A yard or a pitch behind walls or banks, a sunken one, or a ramp."""
    grid, (x, y) = land.grid, land.grid.place()
    along, across = turned(grid.x - x, grid.y - y, chance.angle())
    length, width = chance.scale(8, 60), chance.scale(3, 40)
    outward = np.maximum(np.maximum(np.abs(along) - length, np.abs(across) - width), 0)
    gradient, kind = 15 if chance.happens(0.5) else chance.uniform(0.5, 1.2), chance.random()
    if kind < 0.45:
        level = float(grid.at(land.height, np.array(x), np.array(y)))
        change = np.clip(level - land.height, -6, 3.5)
    else:
        rise = -chance.uniform(1, 6) if kind < 0.7 else chance.uniform(1, 4)
        is_ramp = chance.happens(0.5) or (rise > 0 and gradient > 2)
        change = rise * (_ramp((along + length) / (1.6 * length)) if is_ramp else np.ones(1))
    land.height += np.sign(change) * np.maximum(np.abs(change) - outward * gradient, 0)


def _heap(land: Land, chance: Chance) -> None:
    radius = chance.scale(3, 35)
    slope = np.maximum(_within_blob(land.grid, chance, radius), 0) * chance.uniform(0.3, 0.85)
    land.height += np.minimum(slope, radius * chance.uniform(0.2, 0.8)) * (
        1 if chance.happens(0.75) else -1
    )


def _crossing(land: Land, chance: Chance) -> None:
    """A bridge, over a channel or between two ramps."""
    grid, (x, y) = land.grid, land.grid.place()
    along, across = turned(grid.x - 0.6 * x, grid.y - 0.6 * y, chance.angle())
    span, half, clearance = chance.scale(5, 45), chance.scale(1.5, 11), chance.uniform(4, 10)
    raised = clearance * float(chance.choice([0, 0.5, 1]))
    lift = raised * _ramp(1 - (np.abs(along) - span) / (clearance * chance.uniform(6, 16)))
    deck, is_way = land.height + lift, np.abs(across) < half
    beyond = np.abs(along + across * chance.uniform(-0.5, 0.5)) - span
    gap = _ramp(-beyond / min(chance.scale(0.5, 10), span / 2))
    banks = np.maximum(lift - np.maximum(np.abs(across) - half, 0) * chance.scale(0.5, 5), 0)
    land.height += banks * (1 - gap) - (clearance - raised) * gap
    land.deck = np.where(is_way & (gap > 0.1), deck, land.deck)
    land.free &= ~is_way & (gap == 0)
    if raised < clearance and chance.happens(0.4):
        land.water = land.water | (gap == 1)


def _lake(land: Land, chance: Chance) -> None:
    level = np.quantile(land.height[::4, ::4], chance.uniform(0.05, 0.35))
    land.water = land.water | (land.height < level)
    land.height = np.maximum(land.height, level)
    land.free &= ~land.water


def _flood(land: Land, chance: Chance, sea: np.ndarray) -> None:
    level = np.quantile(land.height[sea], chance.uniform(0.1, 0.6))
    land.height = np.where(sea, level, np.maximum(land.height, level))
    land.water, land.free = land.water | sea, land.free & ~sea
