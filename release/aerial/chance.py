"""Random numbers and smooth random fields."""

import numpy as np


class Chance(np.random.Generator):
    def __init__(self, *seed: int) -> None:
        super().__init__(np.random.PCG64(list(seed)))

    def happens(self, probability: float) -> bool:
        return bool(self.random() < probability)

    def scale(self, low: float, high: float) -> float:
        """A number between the two, with each order of magnitude equally likely."""
        return low * (high / low) ** self.random()

    def angle(self) -> float:
        """Tiles and what stands on them are often parallel."""
        return self.uniform(0, 2 * np.pi) if self.happens(0.88) else self.integers(4) * np.pi / 2


class Grid:
    """Square cells over a scene, whose middle is the origin. A raster has a value for each."""

    def __init__(self, width: float, length: float, chance: Chance) -> None:
        self.width, self.length, self._chance = width, length, chance
        self.area = width * length
        self.step = 1.0 if self.area > 120**2 else 0.5
        x, y = (
            np.arange(-side / 2 - 2, side / 2 + 3, self.step, dtype=np.float32)
            for side in (width, length)
        )
        self.x, self.y = x[:, np.newaxis], y[np.newaxis]

    def place(self) -> tuple[float, float]:
        across, along = self._chance.uniform(-0.5, 0.5, 2).tolist()
        return across * self.width, along * self.length

    def noise(self, wavelength: float) -> np.ndarray:
        """A smooth raster of about unit size, whose bumps are half that length across."""
        rows, columns = (self._blends(axis.ravel() * 2 / wavelength) for axis in (self.x, self.y))
        knots = self._chance.standard_normal((rows.shape[1], columns.shape[1]), np.float32)
        return rows @ knots @ columns.T

    def _blends(self, places: np.ndarray) -> np.ndarray:
        places = places - places[0] + 1 + self._chance.random()
        distances = places[:, np.newaxis] - np.arange(places[-1] + 2, dtype=np.float32)
        return np.exp(-np.minimum(1.3 * distances**2, 30)) * 0.9

    def patches(self, wavelength: float, cover: float) -> np.ndarray:
        """A raster that is positive in ragged patches, which cover that share of the scene."""
        values = self.noise(wavelength) + 0.3 * self.noise(wavelength / 4)
        return values - np.quantile(values[::4, ::4], 1 - cover)

    def at(self, raster: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Interpolates. Beyond the raster, its edge goes on."""
        rows, columns = raster.shape
        u = np.clip((x - self.x[0, 0]) / self.step, 0, rows - 1.001)
        v = np.clip((y - self.y[0, 0]) / self.step, 0, columns - 1.001)
        i, j = u.astype(np.intp), v.astype(np.intp)
        u, v, flat, first = u - i, v - j, raster.ravel(), i * columns + j
        near, far = (flat[k] * (1 - v) + flat[k + 1] * v for k in (first, first + columns))
        return near * (1 - u) + far * u


def turned(x: np.ndarray, y: np.ndarray, angle: float) -> tuple[np.ndarray, np.ndarray]:
    """Along and across the direction `angle`."""
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    return x * cos + y * sin, y * cos - x * sin
