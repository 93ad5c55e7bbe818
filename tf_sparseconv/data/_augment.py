"""Random changes to a dataset's clouds."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from .._arguments import STEPS_PER_VOXEL, integer, resolved
from ._elements import Cloud, checked_rows, masked, require_parts

_WAVES = 6
_STEPS_PER_CROP = 64 * STEPS_PER_VOXEL  # `crop` is not told the voxels' size; most crops hold more


def _map_randomly(
    clouds: tf.data.Dataset, change: Callable[[Cloud, tf.Tensor], Cloud], seed: int | None, use: int
) -> tf.data.Dataset:
    """Each element gets a key of its own, so threads cannot reorder the random numbers."""
    seed = None if seed is None else integer(seed, "seed", 0, 2**63 - 1)
    keys = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    return tf.data.Dataset.zip(clouds, keys).map(
        lambda cloud, key: change(checked_rows(cloud, "positions"), tf.stack([key, use])),
        num_parallel_calls=tf.data.AUTOTUNE,
    )


def crop(
    clouds: tf.data.Dataset, size: float | Sequence[float], *, seed: int | None = None
) -> tf.data.Dataset:
    """Keeps the points in a box around a random point, which becomes the origin.

    Args:
        clouds: As from `read_clouds`.
        size: The box's side, or one for each axis. `math.inf` leaves an axis uncut.
        seed: Makes the crops repeatable. Each pass over the dataset has new ones.
    """
    rank = require_parts(clouds, "clouds", "positions")
    if np.shape(size) not in ((), (rank,)) or not np.all(np.asarray(size) > 0):
        raise ValueError(f"size: expected one positive length or {rank}, but got {size!r}.")
    reach = np.asarray(size, np.float64) / 2

    def change(cloud: Cloud, key: tf.Tensor) -> Cloud:
        positions = cloud["positions"]
        finite = tf.where(tf.reduce_all(tf.math.is_finite(positions), axis=1))[:, 0]
        last = tf.maximum(tf.size(finite, tf.int64), 1)
        row = tf.random.stateless_uniform([], key, 0, last, tf.int64)
        centre = tf.reduce_sum(tf.gather(positions, finite[row : row + 1]), axis=0)  # 0 if empty
        # Once they are near the origin, nothing shows that the positions were too coarse.
        moved = positions - resolved(centre, 2 * reach / _STEPS_PER_CROP)
        inside = tf.reduce_all(tf.abs(moved) < tf.cast(reach, moved.dtype), axis=1)
        return masked({**cloud, "positions": moved}, inside)

    return _map_randomly(clouds, change, seed, use=0)


def augment(
    clouds: tf.data.Dataset,
    *,
    rotate: bool = True,
    scale: tuple[float, float] = (0.9, 1.1),
    flip: bool = True,
    tilt: float = 0.0,
    slope: float = 0.0,
    relief: float = 0.0,
    wavelengths: tuple[float, float] = (5.0, 80.0),
    keep: tuple[float, float] = (1.0, 1.0),
    jitter: float = 0.0,
    seed: int | None = None,
) -> tf.data.Dataset:
    """Moves the positions at random about the origin. Features, normals too, stay as they are.

    `tilt`, `slope`, `relief` and `jitter` are upper limits. Each cloud gets a random amount of
    each, and small amounts are the most likely. The first three need a third axis, which is up.

    Args:
        clouds: As from `read_clouds` or `crop`, with at least two axes.
        rotate: Turns the first two axes by any angle, so that z stays up.
        scale: The range of a factor for the first three axes. Further ones, such as time, are kept.
        flip: Mirrors the first axis of half of the clouds.
        tilt: Leans the whole cloud, walls too, by up to this many radians.
        slope: Puts the cloud on a hillside of up to this gradient, such as 0.6. Walls stay upright.
        relief: Adds waves to z, each of up to this gradient, which make hills and hollows.
        wavelengths: The range of those waves' lengths, in the unit of the positions.
        keep: The range of the share of the points that a cloud keeps.
        jitter: Moves each point by noise of up to this standard deviation along each axis.
        seed: Makes the changes repeatable. Each pass over the dataset has new ones.
    """
    rank = require_parts(clouds, "clouds", "positions")
    if rank < 2:
        raise ValueError("clouds: expected positions with at least two axes.")
    if rank < 3 and (tilt or slope or relief):
        raise ValueError("clouds: tilt, slope and relief need positions with at least three axes.")
    change = Augmentation(rotate, scale, flip, tilt, slope, relief, wavelengths, keep, jitter)
    return _map_randomly(clouds, change, seed, use=1)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """`augment` for one cloud. The same key, two integers, always gives the same change."""

    rotate: bool = True
    scale: tuple[float, float] = (0.9, 1.1)
    flip: bool = True
    tilt: float = 0.0
    slope: float = 0.0
    relief: float = 0.0
    wavelengths: tuple[float, float] = (5.0, 80.0)
    keep: tuple[float, float] = (1.0, 1.0)
    jitter: float = 0.0

    def __post_init__(self) -> None:
        for name, example in (("scale", (0.9, 1.1)), ("wavelengths", (5, 80)), ("keep", (0.5, 1))):
            ends = getattr(self, name)
            if np.shape(ends) != (2,) or not 0 < ends[0] <= ends[1] < math.inf:
                raise ValueError(
                    f"{name}: expected a positive range such as {example}, but got {ends!r}."
                )
        if self.keep[1] > 1:
            raise ValueError(f"keep: expected shares of at most 1, but got {self.keep!r}.")
        for name in ("tilt", "slope", "relief", "jitter"):
            if np.ndim(limit := getattr(self, name)) or not 0 <= limit < math.inf:
                raise ValueError(f"{name}: expected a number of at least 0, but got {limit!r}.")

    def __call__(self, cloud: Cloud, key: tf.Tensor) -> Cloud:
        keys = tf.unstack(tf.random.experimental.stateless_split(key, 5))
        if self.keep[0] < 1:
            draws = tf.random.stateless_uniform([tf.shape(cloud["positions"])[0] + 1], keys[0])
            share = self.keep[0] + draws[0] * (self.keep[1] - self.keep[0])
            cloud = masked(cloud, draws[1:] < share)
        axes = tf.unstack(cloud["positions"], axis=1)
        axes[:3] = self._turned(axes[:3], key)
        if self.slope or self.relief:
            axes[2] += self._terrain(axes[0], axes[1], keys[1])
        if self.tilt:
            axes[:3] = self._tilted(axes[:3], keys[2])
        if self.jitter:
            space = tf.stack(axes[:3])
            deviation = (
                self.jitter * tf.random.stateless_uniform([], keys[3], dtype=space.dtype) ** 2
            )
            noise = tf.random.stateless_normal(tf.shape(space), keys[4], dtype=space.dtype)
            axes[:3] = tf.unstack(space + deviation * noise, len(axes[:3]))
        return {**cloud, "positions": tf.stack(axes, axis=1)}

    def _turned(self, axes: list[tf.Tensor], key: tf.Tensor) -> list[tf.Tensor]:
        x, y, *z = axes
        turn, size, side = tf.unstack(tf.random.stateless_uniform([3], key, dtype=x.dtype))
        if self.flip:
            x = tf.where(side < 0.5, -x, x)
        if self.rotate:
            x, y = _rotated(x, y, 2 * math.pi * turn)
        factor = self.scale[0] + size * (self.scale[1] - self.scale[0])
        return [axis * factor for axis in (x, y, *z)]

    def _terrain(self, x: tf.Tensor, y: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        draws = tf.random.stateless_uniform([4, 1 + _WAVES], key, dtype=x.dtype)
        turns, amounts, lengths, phases = tf.unstack(draws)
        along, _ = _rotated(x[:, tf.newaxis], y[:, tf.newaxis], 2 * math.pi * turns)
        shortest, longest = self.wavelengths
        radii = shortest * tf.exp(lengths[1:] * math.log(longest / shortest)) / (2 * math.pi)
        gradients = self.relief * phases[0] ** 2 * amounts[1:]
        waves = gradients * radii * tf.sin(along[:, 1:] / radii + 2 * math.pi * phases[1:])
        return self.slope * amounts[0] ** 2 * along[:, 0] + tf.reduce_sum(waves, axis=1)

    def _tilted(self, axes: list[tf.Tensor], key: tf.Tensor) -> list[tf.Tensor]:
        x, y, z = axes
        turn, amount = tf.unstack(tf.random.stateless_uniform([2], key, dtype=x.dtype))
        along, across = _rotated(x, y, 2 * math.pi * turn)
        along, z = _rotated(along, z, self.tilt * amount**2)
        return [*_rotated(along, across, -2 * math.pi * turn), z]


def _rotated(x: tf.Tensor, y: tf.Tensor, angle: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    cos, sin = tf.cos(angle), tf.sin(angle)
    return cos * x - sin * y, sin * x + cos * y
