"""Random changes to a dataset's clouds."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._arguments import STEPS_PER_VOXEL, integer, resolved
from ._elements import (
    Cloud,
    as_columns,
    boxes_of,
    check_keys,
    checked_rows,
    map_with_keys,
    masked,
    require_parts,
)
from ._sources import sources_of, with_sources_moved

Axes = list[tf.Tensor]  # x, y and any z, each [N]

_WAVES = 6
_STEPS_PER_CROP = 64 * STEPS_PER_VOXEL  # `crop` is not told the voxels' size; most crops hold more


def map_randomly(
    elements: tf.data.Dataset, change: Callable[[Any, tf.Tensor], Cloud], seed: int | None, use: int
) -> tf.data.Dataset:
    """Each element gets a key of its own, so threads cannot reorder the random numbers."""
    seed = None if seed is None else integer(seed, "seed", 0, 2**63 - 1)
    keys = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    return tf.data.Dataset.zip(elements, keys).map(
        lambda element, key: change(element, tf.stack([key, use])),
        num_parallel_calls=tf.data.AUTOTUNE,
    )


def crop(
    clouds: tf.data.Dataset, size: float | Sequence[float], *, seed: int | None = None
) -> tf.data.Dataset:
    """Keeps the points in a box around a random point, which becomes the origin.

    A cloud's "boxes" move with the points, and those whose centres lie outside are dropped.

    Args:
        clouds: As from `read_clouds`.
        size: The box's side, or one for each axis. `math.inf` leaves an axis uncut.
        seed: Makes the crops repeatable. Each pass over the dataset has new ones.
    """
    rank = require_parts(clouds, "clouds", "positions")
    _require_space_for_boxes(clouds, rank)
    if np.shape(size) not in ((), (rank,)) or not np.all(np.asarray(size) > 0):
        raise ValueError(f"size: expected one positive length or {rank}, but got {size!r}.")
    reach = np.asarray(size, np.float64) / 2

    def change(cloud: Cloud, key: tf.Tensor) -> Cloud:
        cloud = checked_rows(cloud)
        positions = cloud["positions"]
        finite = tf.where(tf.reduce_all(tf.math.is_finite(positions), axis=1))[:, 0]
        last = tf.maximum(tf.size(finite, tf.int64), 1)
        row = tf.random.stateless_uniform([], key, 0, last, tf.int64)
        centre = tf.reduce_sum(tf.gather(positions, finite[row : row + 1]), axis=0)  # 0 if empty
        # Once they are near the origin, nothing shows that the positions were too coarse.
        moved = positions - resolved(centre, 2 * reach / _STEPS_PER_CROP)
        inside = tf.reduce_all(tf.abs(moved) < tf.cast(reach, moved.dtype), axis=1)
        if "boxes" in cloud:
            cloud = {**cloud, **_boxes_around(cloud, centre[:3], np.broadcast_to(reach, rank)[:3])}
        return masked({**cloud, "positions": moved}, inside)

    return map_randomly(clouds, change, seed, use=0)


def _boxes_around(cloud: Cloud, centre: tf.Tensor, reach: np.ndarray) -> Cloud:
    boxes = cloud["boxes"]
    moved = tf.cast(boxes[:, :3], tf.float64) - tf.cast(centre, tf.float64)
    inside = tf.reduce_all(tf.abs(moved) < reach, axis=1)
    boxes = tf.concat([tf.cast(moved, boxes.dtype), boxes[:, 3:]], axis=1)
    return {key: part[inside] for key, part in boxes_of({**cloud, "boxes": boxes}).items()}


def augment(
    clouds: tf.data.Dataset,
    *,
    rotate: bool | float = True,
    scale: tuple[float, float] = (0.9, 1.1),
    flip: bool | str = True,
    shift: float | Sequence[float] = 0.0,
    tilt: float = 0.0,
    slope: float = 0.0,
    relief: float = 0.0,
    wavelengths: tuple[float, float] = (5.0, 80.0),
    keep: tuple[float, float] = (1.0, 1.0),
    jitter: float = 0.0,
    vectors: Sequence[str] = (),
    seed: int | None = None,
) -> tf.data.Dataset:
    """Moves the positions at random about the origin.

    Features that `read_clouds` took from the positions or from normals move with them. So do a
    cloud's "boxes". If those have nine columns or more, the eighth and ninth are a velocity.

    `tilt`, `slope`, `relief` and `jitter` are upper limits. Each cloud gets a random amount of
    each, and small amounts are the most likely. The first three need a third axis, which is up.

    Args:
        clouds: As from `read_clouds` or `crop`, with at least two axes.
        rotate: Turns the first two axes by any angle, so that z stays up. A number limits the
            angle to so many radians either way.
        scale: The range of a factor for the first three axes. Further ones, such as time, are kept.
        flip: Mirrors the first axis of half of the clouds, or with `"y"` the second.
        shift: Then moves the cloud by up to this distance along each of the first three axes. Give
            one distance, or one for each.
        tilt: Leans the whole cloud, walls too, by up to this many radians.
        slope: Puts the cloud on a hillside of up to this gradient, such as 0.6. Walls stay upright.
        relief: Adds waves to z, each of up to this gradient, which make hills and hollows.
        wavelengths: The range of those waves' lengths, in the unit of the positions.
        keep: The range of the share of the points that a cloud keeps.
        jitter: Moves each point by noise of up to this standard deviation along each axis.
        vectors: The keys of arrays that turn with the positions, and keep their lengths. `slope`
            and `relief` lean them as normals. A key may also be one in a dict, such as the labels'.
        seed: Makes the changes repeatable. Each pass over the dataset has new ones.
    """
    rank = require_parts(clouds, "clouds", "positions")
    if rank < 2:
        raise ValueError("clouds: expected positions with at least two axes.")
    if rank < 3 and (tilt or slope or relief):
        raise ValueError("clouds: tilt, slope and relief need positions with at least three axes.")
    _require_space_for_boxes(clouds, rank)
    if "boxes" in clouds.element_spec and (tilt or slope or relief):
        raise ValueError("clouds: boxes are upright, so they cannot follow tilt, slope or relief.")
    reach = np.asarray(shift, np.float64)
    if reach.shape not in ((), (min(rank, 3),)) or not np.all((reach >= 0) & (reach < math.inf)):
        raise ValueError(
            f"shift: expected one distance of at least 0, or {min(rank, 3)}, but got {shift!r}."
        )
    check_vectors(vectors, clouds.element_spec, rank)
    terrain = slope, relief, wavelengths
    change = Augmentation(rotate, scale, flip, tilt, *terrain, keep, jitter, tuple(vectors), shift)
    return map_randomly(clouds, lambda x, key: change(checked_rows(x), key), seed, use=1)


def check_vectors(vectors: Sequence[str], specs: Cloud, rank: int) -> None:
    moving = ["positions", *(["features"] if sources_of(specs) else [])]  # or they would turn twice
    check_keys(vectors, "vectors", specs, but=moving)

    def check(keys: tuple[Any, ...], spec: tf.TensorSpec) -> None:
        shape = spec.shape
        fits = len(shape) == 2 and shape[1] in (rank, min(rank, 3)) and spec.dtype.is_floating
        if not fits and set(keys) & set(vectors):
            raise ValueError(
                f"vectors: expected {keys[-1]!r} to be floats [N, {min(rank, 3)}], but got {spec}."
            )

    map_with_keys(check, specs)


def _require_space_for_boxes(clouds: tf.data.Dataset, rank: int) -> None:
    if "boxes" in clouds.element_spec and rank < 3:
        raise ValueError("clouds: boxes need positions with at least three axes.")


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """`augment` for one cloud. The same key, two integers, always gives the same change."""

    rotate: bool | float = True
    scale: tuple[float, float] = (0.9, 1.1)
    flip: bool | str = True
    tilt: float = 0.0
    slope: float = 0.0
    relief: float = 0.0
    wavelengths: tuple[float, float] = (5.0, 80.0)
    keep: tuple[float, float] = (1.0, 1.0)
    jitter: float = 0.0
    vectors: tuple[str, ...] = ()
    shift: float | Sequence[float] = 0.0

    def __post_init__(self) -> None:
        for name, example in (("scale", (0.9, 1.1)), ("wavelengths", (5, 80)), ("keep", (0.5, 1))):
            ends = getattr(self, name)
            if np.shape(ends) != (2,) or not 0 < ends[0] <= ends[1] < math.inf:
                raise ValueError(
                    f"{name}: expected a positive range such as {example}, but got {ends!r}."
                )
        if self.keep[1] > 1:
            raise ValueError(f"keep: expected shares of at most 1, but got {self.keep!r}.")
        if self.flip not in (False, True, "x", "y"):
            raise ValueError(f"flip: expected True, False, 'x' or 'y', but got {self.flip!r}.")
        for name in ("rotate", "tilt", "slope", "relief", "jitter"):
            if np.ndim(limit := getattr(self, name)) or not 0 <= limit < math.inf:
                raise ValueError(f"{name}: expected a number of at least 0, but got {limit!r}.")

    def __call__(self, cloud: Cloud, key: tf.Tensor) -> Cloud:
        keys = tf.unstack(tf.random.experimental.stateless_split(key, 5))
        if self.keep[0] < 1:
            draws = tf.random.stateless_uniform([tf.shape(cloud["positions"])[0] + 1], keys[0])
            share = self.keep[0] + draws[0] * (self.keep[1] - self.keep[0])
            cloud = masked(cloud, draws[1:] < share)
        positions = cloud["positions"]
        every_axis = tf.unstack(positions, axis=1)
        before, others = every_axis[:3], every_axis[3:]
        level = self._turned(before, key)
        after = self._jittered(self._tilted(self._raised(level, keys[1]), keys[2]), *keys[3:])
        after = self._shifted(after, key)
        placed = as_columns([*after, *others])

        def position(axes: Axes) -> Axes:
            """For the same points as seen from another origin, such as that before a crop."""
            shift = self._turned([a - b for a, b in zip(axes, before, strict=True)], key)
            return [a + b for a, b in zip(after, self._tilted(shift, keys[2]), strict=True)]

        def normal(axes: Axes) -> Axes:
            leaned = self._leaned(self._turned(axes, key, scaled=False), level, keys[1])
            return self._tilted(leaned, keys[2])

        def moved(array: tf.Tensor, is_normal: bool) -> tf.Tensor:
            # In the positions' type, on which the random numbers depend.
            axes = tf.unstack(tf.cast(array, positions.dtype), axis=1)
            axes[: len(before)] = (normal if is_normal else position)(axes[: len(before)])
            return tf.cast(as_columns(axes), array.dtype)

        def if_vectors(names: tuple[Any, ...], part: tf.Tensor) -> tf.Tensor:
            return moved(part, is_normal=True) if set(names) & set(self.vectors) else part

        def moved_source(array: tf.Tensor, is_normal: bool) -> tf.Tensor:
            if is_normal or others or len(before) < 3 or array.dtype != positions.dtype:
                return moved(array, is_normal)
            # Unless the cloud was cropped, the work is already done.
            is_copy = tf.reduce_all(tf.equal(array, positions))
            return tf.cond(is_copy, lambda: placed, lambda: moved(array, is_normal))

        cloud = map_with_keys(if_vectors, with_sources_moved(cloud, moved_source))
        if "boxes" in cloud:
            boxes = self._moved_boxes(tf.cast(cloud["boxes"], positions.dtype), key)
            cloud["boxes"] = tf.cast(boxes, cloud["boxes"].dtype)
        return {**cloud, "positions": placed}

    def _moved_boxes(self, boxes: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        columns = tf.unstack(boxes, axis=1)
        columns[:3] = self._shifted(self._turned(columns[:3], key), key)
        # As heights, which are only scaled.
        columns[3:6] = self._turned([*columns[:2], *columns[3:6]], key)[2:]
        x, y = self._turned([tf.cos(columns[6]), tf.sin(columns[6])], key)
        columns[6] = tf.atan2(y, x)
        if len(columns) >= 9:
            columns[7:9] = self._turned(columns[7:9], key)
        return tf.stack(columns, axis=1)

    def _shifted(self, axes: Axes, key: tf.Tensor) -> Axes:
        if not np.any(self.shift):
            return axes
        key = tf.random.experimental.stateless_fold_in(key, tf.constant(1, key.dtype))
        draws = tf.random.stateless_uniform([len(axes)], key, -1, 1, axes[0].dtype)
        steps = tf.unstack(draws * tf.constant(np.asarray(self.shift, np.float64), draws.dtype))
        return [axis + step for axis, step in zip(axes, steps, strict=True)]

    def _turned(self, axes: Axes, key: tf.Tensor, scaled: bool = True) -> Axes:
        x, y, *z = axes
        turn, size, side = tf.unstack(tf.random.stateless_uniform([3], key, dtype=x.dtype))
        if self.flip == "y":
            y = tf.where(side < 0.5, -y, y)
        elif self.flip:
            x = tf.where(side < 0.5, -x, x)
        if self.rotate:
            is_free = isinstance(self.rotate, bool | np.bool_)
            x, y = _rotated(x, y, 2 * math.pi * turn if is_free else self.rotate * (2 * turn - 1))
        factor = self.scale[0] + size * (self.scale[1] - self.scale[0])
        return [axis * factor if scaled else axis for axis in (x, y, *z)]

    def _raised(self, axes: Axes, key: tf.Tensor) -> Axes:
        if not (self.slope or self.relief):
            return axes
        x, y, z = axes
        return [x, y, z + self._terrain(x, y, key)]

    def _leaned(self, normal: Axes, places: Axes, key: tf.Tensor) -> Axes:
        """The normal of the same surface, once `_raised` has sheared it."""
        if not (self.slope or self.relief):
            return normal
        with tf.GradientTape() as tape:
            tape.watch(places)
            heights = self._terrain(places[0], places[1], key)
        (x, y, z), (by_x, by_y) = normal, tape.gradient(heights, places[:2])
        leaned = [x - by_x * z, y - by_y * z, z]
        factor = tf.math.divide_no_nan(tf.norm(normal, axis=0), tf.norm(leaned, axis=0))
        return [axis * factor for axis in leaned]

    def _terrain(self, x: tf.Tensor, y: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        draws = tf.random.stateless_uniform([4, 1 + _WAVES], key, dtype=x.dtype)
        turns, amounts, lengths, phases = tf.unstack(draws)
        along, _ = _rotated(x[:, tf.newaxis], y[:, tf.newaxis], 2 * math.pi * turns)
        shortest, longest = self.wavelengths
        radii = shortest * tf.exp(lengths[1:] * math.log(longest / shortest)) / (2 * math.pi)
        gradients = self.relief * phases[0] ** 2 * amounts[1:]
        waves = gradients * radii * tf.sin(along[:, 1:] / radii + 2 * math.pi * phases[1:])
        return self.slope * amounts[0] ** 2 * along[:, 0] + tf.reduce_sum(waves, axis=1)

    def _tilted(self, axes: Axes, key: tf.Tensor) -> Axes:
        if not self.tilt:
            return axes
        x, y, z = axes
        turn, amount = tf.unstack(tf.random.stateless_uniform([2], key, dtype=x.dtype))
        along, across = _rotated(x, y, 2 * math.pi * turn)
        along, z = _rotated(along, z, self.tilt * amount**2)
        return [*_rotated(along, across, -2 * math.pi * turn), z]

    def _jittered(self, axes: Axes, amount_key: tf.Tensor, noise_key: tf.Tensor) -> Axes:
        if not self.jitter:
            return axes
        space = tf.stack(axes)
        amount = tf.random.stateless_uniform([], amount_key, dtype=space.dtype)
        noise = tf.random.stateless_normal(tf.shape(space), noise_key, dtype=space.dtype)
        return tf.unstack(space + self.jitter * amount**2 * noise, len(axes))


def _rotated(x: tf.Tensor, y: tf.Tensor, angle: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    cos, sin = tf.cos(angle), tf.sin(angle)
    return cos * x - sin * y, sin * x + cos * y
