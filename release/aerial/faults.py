"""What goes wrong in surveys: gaps, thick surfaces, and points where nothing is."""

import numpy as np

from .chance import Chance, Grid, turned
from .structures import GROUND, HIGH_NOISE, LOW_NOISE


def with_gaps(points: np.ndarray, grid: Grid, chance: Chance) -> np.ndarray:
    """A strip that was not flown, patches that gave no echo, or a survey's slanted border."""
    x, y = grid.place()
    _, across = turned(points["x"] - x, points["y"] - y, chance.angle())
    is_kept = np.ones(len(points), bool)
    if chance.happens(0.12):
        is_kept &= np.abs(across) > chance.uniform(0.02, 0.12) * grid.width
    if chance.happens(0.1):
        is_kept &= across * np.sign(np.median(across)) > 0
    if chance.happens(0.12):
        holes = grid.patches(chance.uniform(15, 80), chance.uniform(0.02, 0.2))
        is_kept &= grid.at(holes, points["x"], points["y"]) < 0
    return points[is_kept]


def blurred(points: np.ndarray, chance: Chance, density: float) -> np.ndarray:
    """Sparse scans are mostly old ones, with wider beams and coarser coordinates."""
    is_sparse = density < 2
    if is_sparse and chance.happens(0.2):  # a single echo, stored as both the first and the last
        points = np.concatenate([points, points[chance.random(len(points)) < chance.random()]])
    count, (x, y, z) = len(points), (points[axis] for axis in "xyz")
    if chance.happens(0.93):
        z += chance.normal(0, chance.scale(0.03 if is_sparse else 0.008, 0.12), count)
    if chance.happens(0.25) and count:  # a misaligned strip, unless the gaps took all
        _, across = turned(x, y, chance.angle())
        overlap = across > np.quantile(across, max(chance.uniform(-1, 0.7), 0))
        z += (overlap & (chance.random(count) < chance.uniform(0.3, 0.7))) * chance.uniform(
            0.08, 0.28
        )
    for axis in (x, y):
        axis += chance.normal(0, chance.scale(0.02, 0.3 if is_sparse else 0.06), count)
    if is_sparse and chance.happens(0.15):  # a northing that was kept in float32
        y[:] = np.round(y * 2) / 2
    return points


def with_noise(points: np.ndarray, chance: Chance) -> np.ndarray:
    kinds = {_scattered_below: 0.3, _echoes_below: 0.15, _unset: 0.12, _birds: 0.25, _cloud: 0.12}
    parts = [kind(points, chance) for kind, share in kinds.items() if chance.happens(share)]
    for part in parts:
        part["return_number"] = np.where(chance.happens(0.5), part["return_number"], 1)
        part["number_of_returns"] = np.maximum(part["return_number"], part["number_of_returns"])
        part["intensity"] *= chance.scale(0.1, 1) if chance.happens(0.5) else 1
    return np.concatenate([points, *parts])


def _some(points: np.ndarray, chance: Chance, count: float, code: int) -> np.ndarray:
    some = points[chance.integers(len(points), size=1 + int(count))]
    some["classification"] = code
    for axis in "xy" if chance.happens(0.5) else "":
        some[axis] += chance.normal(0, 0.3, len(some))
    return some


def _ground(points: np.ndarray) -> np.ndarray:
    return points[points["classification"] == GROUND]


def _scattered_below(points: np.ndarray, chance: Chance) -> np.ndarray:
    noise = _some(_ground(points), chance, len(points) * chance.scale(1e-4, 0.015), LOW_NOISE)
    noise["z"] -= 1.2 * chance.scale(3, 100) ** chance.random(len(noise)) + chance.scale(0.1, 20)
    return noise


def _echoes_below(points: np.ndarray, chance: Chance) -> np.ndarray:
    """Patches of pulses that took a detour by a window or by water."""
    ground, parts = _ground(points), []
    for middle in ground[chance.integers(len(ground), size=chance.integers(1, 4))]:
        distances = np.hypot(ground["x"] - middle["x"], ground["y"] - middle["y"])
        near = ground[distances < chance.scale(2, 12)]
        noise = _some(near, chance, min(len(near) * chance.scale(0.03, 0.7), 100), LOW_NOISE)
        noise["z"] -= chance.scale(3, 40) + chance.exponential(chance.scale(0.1, 4), len(noise))
        parts.append(noise)
    return np.concatenate(parts)


def _unset(points: np.ndarray, chance: Chance) -> np.ndarray:
    """Points whose z is a stand-in for none, such as 0 or -9999."""
    noise = _some(points, chance, len(points) * chance.scale(1e-3, 0.025), LOW_NOISE)
    noise["z"] = points["z"].min() - (chance.scale(5, 200) if chance.happens(0.75) else 9999)
    return noise


def _birds(points: np.ndarray, chance: Chance) -> np.ndarray:
    noise = _some(points, chance, min(chance.scale(1, 300), len(points) / 100), HIGH_NOISE)
    top = np.quantile(points["z"], 0.995) + chance.scale(8, 100)
    noise["z"] = top + chance.random(len(noise)) * chance.scale(5, 300)
    for axis in "xy" if chance.happens(0.3) else "":  # a flock
        noise[axis] = noise[axis][0] + chance.normal(0, chance.scale(2, 15), len(noise))
    return noise


def _cloud(points: np.ndarray, chance: Chance) -> np.ndarray:
    noise = _some(points, chance, len(points) * chance.scale(0.005, 0.1), HIGH_NOISE)
    if chance.happens(0.8):  # otherwise it is a ghost of the scene, from a wrongly timed pulse
        noise["z"] = np.quantile(points["z"], 0.995)
    noise["z"] += chance.scale(70, 500) + chance.normal(0, chance.scale(0.2, 12), len(noise))
    spread = chance.scale(3, 40)
    for axis in "xy" if chance.happens(0.5) else "":
        noise[axis] = noise[axis][0] + chance.normal(0, spread, len(noise))
    return noise
