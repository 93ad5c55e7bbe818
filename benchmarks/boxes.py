"""The same seeded boxes for every side, made with NumPy alone."""

import numpy as np

CASES = ("boxes nms", "boxes iou-bev", "boxes iou-3d")
THRESHOLD = 0.7
_SIZES = np.array([[4.5, 1.9, 1.6], [0.8, 0.7, 1.7], [1.8, 0.7, 1.7]])  # car, pedestrian, cyclist


def _objects(rng: np.random.Generator, count: int, side: float) -> np.ndarray:
    sizes = _SIZES[rng.integers(0, 3, count)] * rng.uniform(0.8, 1.2, (count, 3))
    centres = rng.random((count, 3)) * [side, side, 1]
    return np.column_stack([centres, sizes, rng.uniform(-np.pi, np.pi, count)])


def proposals(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Boxes and scores as a detector gives them: in clusters, around 200 objects."""
    rng = np.random.default_rng(0)
    boxes = _objects(rng, 200, 150)[rng.integers(0, 200, count)]
    boxes += rng.normal(0, 0.06, (count, 7)) * np.c_[boxes[:, [4, 4, 5, 3, 4, 5]], np.ones(count)]
    return boxes.astype(np.float32), (rng.permutation(count) / count).astype(np.float32)


def two_sets() -> list[np.ndarray]:
    return np.split(proposals(2000)[0], 2)


def scene(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Points in no order, and a box for each thousand of them, at ten points to a square metre."""
    rng, side = np.random.default_rng(0), (points / 10) ** 0.5
    positions = rng.random((points, 3)) * [side, side, 2]
    return positions.astype(np.float32), _objects(rng, points // 1000, side).astype(np.float32)
