"""A generated airborne scan, for the demo."""

import numpy as np

from ..io import Points
from ..io._toolkit import METRE, Units

CLASSES = {"ground": [2], "vegetation": [5], "building": [6]}


def generate_scene(seed: int, side: float = 60.0) -> Points:
    """Rolling ground with gabled houses and round trees, at 12 points to the square metre."""
    rng = np.random.default_rng(seed)
    count = int(12 * side**2)
    x, y = rng.uniform(0, side, (2, count))
    phase = rng.uniform(0, 2 * np.pi, 2)
    ground = np.sin(x / 11 + phase[0]) + np.cos(y / 14 + phase[1])
    z, codes = ground.copy(), np.full(count, 2, np.uint8)

    for _ in range(max(1, int(side**2 / 500))):
        (cx, cy), angle = rng.uniform(0, side, 2), rng.uniform(0, np.pi)
        along = (x - cx) * np.cos(angle) + (y - cy) * np.sin(angle)
        across = np.abs((y - cy) * np.cos(angle) - (x - cx) * np.sin(angle))
        roof = rng.uniform(7, 11) - rng.uniform(0, 0.7) * across
        hit = (np.abs(along) < rng.uniform(4, 8)) & (across < rng.uniform(3, 5)) & (roof > z)
        z[hit], codes[hit] = roof[hit], 6

    for _ in range(max(1, int(side**2 / 150))):
        (cx, cy), radius = rng.uniform(0, side, 2), rng.uniform(1.5, 4)
        bulge = np.sqrt(np.maximum(radius**2 - (x - cx) ** 2 - (y - cy) ** 2, 0))
        crown = ground + radius + rng.uniform(1, 5) + bulge * rng.triangular(-1, 1, 1, count)
        hit = (bulge > 0) & (crown > z) & (rng.random(count) < 0.75)  # some pulses get through
        z[hit], codes[hit] = crown[hit], 5

    # Only the shape gives the classes away.
    flat = dict.fromkeys(["intensity", "return_number", "number_of_returns"], np.ones(count, int))
    positions = np.column_stack([x, y, z + rng.normal(0, 0.03, count)])
    return Points(positions, {**flat, "classification": codes}, units=Units(METRE))
