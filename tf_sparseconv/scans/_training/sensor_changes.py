"""Random changes that make a crop look as if another sensor had scanned it."""

from collections.abc import Sequence

import numpy as np

from .._features.of_points import COLOURS

_WITHOUT_INTENSITY, _WITHOUT_RETURNS, _FEWER_RETURNS, _NOISY = 0.45, 0.1, 0.3, 0.6  # of the crops


def varied(
    attributes: np.ndarray, names: Sequence[str], labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Scales need no varying, since the features do not depend on them."""
    changed = attributes.copy()
    has_intensity, has_returns = rng.random(2) > (_WITHOUT_INTENSITY, _WITHOUT_RETURNS)
    merged = rng.random(len(labels)) < rng.random() * (rng.random() < _FEWER_RETURNS)
    for name, values in zip(names, changed.T, strict=True):
        if name == "intensity":
            # Elsewhere, roofs and roads are of other materials.
            gains = np.exp(rng.normal(0, 0.25, labels.max() + 2))[labels]
            gains *= 1 + rng.uniform(0, 0.2) * rng.standard_normal(len(values))
            curved = np.sign(values) * np.abs(values * gains) ** (2 ** rng.uniform(-0.7, 0.7))
            values[:] = curved if has_intensity and np.ptp(values) else 0
        elif name in ("return_number", "number_of_returns"):
            values[merged] = 1
            values *= has_returns
        elif name in COLOURS:
            values *= rng.uniform(0.95, 1.05)
    return changed


def with_low_noise(
    crop: dict[str, np.ndarray], voxel_size: float, label: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Some crops gain up to 1% of points, from 2 to 80 voxels below the lowest ones near them."""
    positions = crop["positions"]
    if rng.random() > _NOISY:
        return crop
    rows = rng.integers(len(positions), size=int(len(positions) * 10 ** rng.uniform(-3.5, -2)))
    cells = np.floor(positions[:, :2] / (8 * voxel_size)).astype(np.int64)
    _, columns = np.unique(cells[:, 0] * 2**32 + cells[:, 1], return_inverse=True)
    floors = np.full(columns.max() + 1, np.inf)
    np.minimum.at(floors, columns, positions[:, 2])
    noise = {key: part[rows] for key, part in crop.items()}
    depths = 2 * voxel_size * 40 ** rng.random(len(rows))
    noise["positions"][:, 2], noise["labels"][:] = floors[columns[rows]] - depths, label
    return {key: np.concatenate([part, noise[key]]) for key, part in crop.items()}
