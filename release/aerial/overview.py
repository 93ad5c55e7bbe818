"""Trains the overview, which is the first of the model's two networks."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tf_sparseconv.scans._features import cues
from tf_sparseconv.scans._networks import OVERVIEW_CLASSES, Overview
from tf_sparseconv.scans._training import loop
from tf_sparseconv.scans._training.crops import batched

from .chance import Chance
from .structures import BUILDING, GROUND, HIGH_NOISE, LOW_NOISE

CUBE = 2.0
_SCENES = 5  # in a batch
_RATE, _LATER_RATE = 8e-3, 1e-3
_OTHER, _GROUND, _BUILDING, _NOISE = range(len(OVERVIEW_CLASSES))
_WEIGHTS = np.array([1, 1, 1.4, 2], np.float32)


@tf.function(input_signature=[tf.TensorSpec([None, 3], tf.float64)], autograph=False)
def _lowest(positions: tf.Tensor) -> tuple[tf.Tensor, ...]:
    cubes, rows, counts = cues.lowest(positions, tf.ones_like(positions[:, 0]))
    return cubes.rows, rows, counts


def thinned(points: np.ndarray) -> np.ndarray:
    """float32: for each cube, its lowest point's x, y and z in cubes, its count and its label."""
    positions = np.column_stack([points[axis] for axis in "xyz"]) / CUBE
    cubes, rows, counts = (each.numpy() for each in _lowest(positions))
    codes = points["classification"]
    is_noise = np.bincount(cubes, np.isin(codes, [LOW_NOISE, HIGH_NOISE])) == counts
    is_built = np.bincount(cubes, codes == BUILDING) >= counts / 2
    cases = [is_noise, codes[rows] == GROUND, codes[rows] == 0, is_built]
    labels = np.select(cases, [_NOISE, _GROUND, -1, _BUILDING], _OTHER)
    corners = np.floor(positions[rows])  # float32 must not round a point into the next cube
    inside = corners + (positions[rows] - corners).clip(1e-3, 1 - 1e-3)
    return np.column_stack([inside, counts, labels]).astype(np.float32)


def fit(
    scenes: Sequence[np.ndarray],
    steps: int,
    checkpoint: Path,
    log: Callable[[str], None],
    start: Overview | None = None,
) -> Overview:
    with loop.own_random_state(0):
        model = Overview()
        if start:
            model.set_weights(start.get_weights())
        loop.prepare(model, steps)

    def batches(numbers: range) -> tf.data.Dataset:
        def turned() -> Iterator[np.ndarray]:
            for number in range(numbers.start * _SCENES, numbers.stop * _SCENES):
                epoch, place = divmod(number, len(scenes))
                scene = scenes[Chance(epoch).permutation(len(scenes))[place]]
                yield _turned(scene, Chance(epoch, place))

        signature = tf.TensorSpec([None, 5], tf.float64)
        clouds = tf.data.Dataset.from_generator(turned, output_signature=signature)
        return batched(clouds.map(_with_cues), _SCENES, _WEIGHTS)

    run = sum(map(len, scenes)) + steps
    loop.run(model, batches, steps, _LATER_RATE if start else _RATE, checkpoint, run, log)
    return model


def _turned(scene: np.ndarray, chance: Chance) -> np.ndarray:
    """Only in ways that take cubes to cubes."""
    scene = scene.astype(np.float64)
    scene[:, :2] = scene[:, chance.permutation(2)] * chance.choice([-1, 1], 2)
    scene[:, :3] += chance.integers(32, size=3)
    return scene


def _with_cues(scene: tf.Tensor) -> dict[str, tf.Tensor]:
    positions, labels = scene[:, :3], tf.cast(scene[:, 4], tf.int32)
    return {"positions": positions, "features": cues.cues(positions, scene[:, 3]), "labels": labels}
