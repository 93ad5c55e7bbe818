"""Random changes to the plants and the buildings of a crop, which are known by their LAS codes.

A few tiles of one town would teach that whatever is low is a car, and that roofs are high and flat.
So trees are also shown as shrubs, and blocks of flats as houses with pitched roofs.
"""

import numpy as np

from .._classes import Classes, labels_of

_PLANTS, _BUILDING = (3, 4, 5), 6
_CHANGED = 0.5  # the share of the crops, for each of the two


def lifts(
    positions: np.ndarray,
    heights: np.ndarray,
    labels: np.ndarray,
    classes: Classes,
    rng: np.random.Generator,
) -> np.ndarray:
    """What to add to each point's z. All lengths are in voxels, and `heights` above the terrain."""
    lift, roof = np.zeros(len(labels)), labels_of(np.array([_BUILDING]), classes)[0]
    is_plant = (labels >= 0) & np.isin(labels, labels_of(np.array(_PLANTS), classes))
    if rng.random() < _CHANGED:
        above = np.maximum(heights[is_plant] - 0.5, 0)
        lift[is_plant] = above * (0.1 ** rng.random() - 1)
    if rng.random() < _CHANGED and roof >= 0 and (is_building := labels == roof).any():
        lift[is_building] = _as_house(positions[is_building], heights[is_building], rng)
    return lift


def _as_house(positions: np.ndarray, heights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    heights = np.maximum(heights, 0)
    top = max(np.quantile(heights, 0.75), 1)
    eaves = top * min(rng.uniform(5, 16) / top, 1.5)
    angle, width, pitch = rng.uniform(0, 2 * np.pi), rng.uniform(10, 30), rng.uniform(0, 1)
    across = positions[:, 0] * np.cos(angle) + positions[:, 1] * np.sin(angle)
    ridges = pitch * np.abs((across + rng.uniform(0, width)) % width - width / 2)
    return heights * (eaves / top - 1) + ridges * np.minimum(heights / top, 1)
