"""Batches of random crops from stored clouds, changed to stand for other places and sensors."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..._toolkit import Augmentation
from .._inference.engine import Engine
from .._reading import tiles
from .._reading.scratch import CELL, Cloud
from . import sensor_changes

_CROPS = 9  # in a batch
_CROP_VOXELS = 4000  # before it is thinned
Crop = dict[str, np.ndarray]


class Crops:
    """Crop number `n` depends on the seed and `n` alone, so a run can resume at any step.

    Making this goes over all points, to store their heights.
    """

    def __init__(self, clouds: Sequence[Cloud], engine: Engine, seed: int) -> None:
        self._features = features = engine.features
        self._clouds, self._seed, self._voxel_size = clouds, seed, engine.model.voxel_size
        for cloud in clouds:
            for _ in engine.add_context(cloud, tiles.DEFAULT_POINTS, np.ones(3)):
                pass
        labelled = np.array([cloud.runs["labelled"].sum() for cloud in clouds])
        self._shares, size = labelled / labelled.sum(), self._voxel_size
        self._points_per_voxel = [tiles.crowding(cloud, (size,) * 3) for cloud in clouds]
        self._augment = Augmentation(scale=(0.85, 1.15))
        self._parts = {
            "positions": tf.TensorSpec([None, 3], tf.float64),
            "attributes": tf.TensorSpec([None, len(features.attributes)], tf.float32),
            "labels": tf.TensorSpec([None], tf.int32),
            "terrain": tf.TensorSpec([None, features.terrain_width], tf.float32),
        }

    def batches(self, numbers: Iterable[int], class_weights: np.ndarray) -> tf.data.Dataset:
        def crops() -> Iterator[tuple[Crop, np.ndarray]]:
            for number in numbers:
                yield from map(self._crop, range(number * _CROPS, (number + 1) * _CROPS))

        signature = self._parts, tf.TensorSpec([2], tf.int64)
        clouds = tf.data.Dataset.from_generator(crops, output_signature=signature)
        prepare = tf.autograph.experimental.do_not_convert(lambda *crop: self._prepared(*crop))
        return batched(clouds.map(prepare), _CROPS, class_weights)

    def _prepared(self, cloud: dict[str, Any], key: tf.Tensor) -> dict[str, tf.Tensor]:
        cloud = self._augment(cloud, key)
        # Or the crop's centre would always lie on a corner of the coarsest voxels.
        shift = tf.random.stateless_uniform([3], key + 1, 0, 64 * self._voxel_size, tf.float64)
        (positions, terrain), attributes = self._placed(cloud, shift, key), cloud["attributes"]
        context = tf.concat([terrain, self._features.area(positions, attributes, terrain)], axis=1)
        positions, features = self._features.inputs(positions, attributes, context)
        return {"positions": positions, "features": features, "labels": cloud["labels"]}

    def _placed(
        self, cloud: dict[str, Any], shift: tf.Tensor, key: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The positions and the terrain's columns."""
        return cloud["positions"] + shift, cloud["terrain"]

    def _crop(self, number: int) -> tuple[Crop, np.ndarray]:
        """The points around a labelled one, and a key for the changes to come."""
        rng = np.random.default_rng([self._seed, number])
        index = rng.choice(len(self._clouds), p=self._shares)
        cloud, count = self._clouds[index], _CROP_VOXELS * self._points_per_voxel[index]
        labelled = cloud.runs["labelled"]
        run = cloud.runs[rng.choice(len(labelled), 1, p=labelled / labelled.sum())]
        nearby = cloud.read(run)
        centre = rng.choice(nearby["position"][nearby["label"] >= 0])
        points = self._nearest(cloud, run["cell"][0], centre, int(count))
        crop = {
            "positions": points["position"] - centre,
            "attributes": points["attributes"],
            "labels": points["label"],
            "terrain": points["context"][:, : self._features.terrain_width],
        }
        return self._changed(crop, rng), rng.integers(2**62, size=2)

    def _changed(self, crop: Crop, rng: np.random.Generator) -> Crop:
        """Nothing here may move a point: what the overview said of it would give its class away."""
        names, labels = self._features.attributes, crop["labels"]
        return {**crop, "attributes": sensor_changes.varied(crop["attributes"], names, labels, rng)}

    def _nearest(
        self, cloud: Cloud, cell: np.ndarray, centre: np.ndarray, count: int
    ) -> np.ndarray:
        """The smallest upright square about `centre` that holds `count` points, or all."""
        count, rings = min(count, len(cloud)), 1
        while True:
            points = cloud.read(tiles.runs_within(cloud.runs, cell - rings, cell + rings))
            x, y, _ = points["position"].T
            distances = np.maximum(np.abs(x - centre[0]), np.abs(y - centre[1]))
            if len(points) >= count:
                reach = np.partition(distances, count - 1)[count - 1]
                if reach <= rings * CELL * self._voxel_size or len(points) == len(cloud):
                    return points.compress(distances <= reach)
            rings *= 2


def batched(clouds: tf.data.Dataset, size: int, class_weights: np.ndarray) -> tf.data.Dataset:
    """A point's target is its class's weight in that class's column, and 0 in the others."""

    def joined(batch: dict[str, tf.RaggedTensor]) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        inputs = {key: part.values for key, part in batch.items()}
        inputs["batch_index"] = tf.cast(batch["labels"].value_rowids(), tf.int32)
        return inputs, tf.one_hot(inputs.pop("labels"), len(class_weights)) * class_weights

    return clouds.ragged_batch(size).map(joined).prefetch(2)
