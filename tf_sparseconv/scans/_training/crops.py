"""Batches of random crops from stored clouds, changed to stand for other places and sensors."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..._toolkit import Augmentation
from .._classes import Classes
from .._features.of_points import CONTEXT_MARGIN, PointFeatures
from .._networks import label_for_noise
from .._reading import tiles
from .._reading.scratch import CELL, Cloud
from . import object_changes, sensor_changes

_CROPS = 9  # in a batch
_CROP_VOXELS = 4000  # before it is thinned
# This share of the crops has its terrain estimated anew, after all changes. That shows the network
# how that estimate fails. The others keep the whole scan's, which costs nothing.
_ESTIMATED_ANEW = 0.3
_THINNEST = 0.4  # in points for each voxel that was occupied


class Crops:
    """Crop number `n` depends on the seed and `n` alone, so a run can resume at any step.

    Making this goes over all points, to store their heights.
    """

    def __init__(
        self, clouds: Sequence[Cloud], features: PointFeatures, classes: Classes, seed: int
    ) -> None:
        self._clouds, self._features, self._seed = clouds, features, seed
        self._classes, self._voxel_size = classes, features.voxel_size
        for cloud in clouds:
            for _ in tiles.fill(cloud, self._heights, tiles.DEFAULT_POINTS, CONTEXT_MARGIN):
                pass
        labelled = np.array([cloud.runs["labelled"].sum() for cloud in clouds])
        self._shares, size = labelled / labelled.sum(), self._voxel_size
        self._points_per_voxel = [tiles.crowding(cloud, (size,) * 3) for cloud in clouds]
        self._augment = Augmentation(
            scale=(0.8, 1.25),
            relief=0.15,
            wavelengths=(10 * size, 60 * size),
            keep=(_THINNEST / float(self._shares @ self._points_per_voxel), 1.0),
            jitter=0.08 * size,
        )
        # Slopes need no showing, since the features do not change with them.
        self._make_hilly = Augmentation(
            rotate=False, scale=(1, 1), tilt=0.65, relief=0.4, wavelengths=(20 * size, 160 * size)
        )

    def _heights(self, tile: np.ndarray) -> dict[str, np.ndarray]:
        context = tile["context"]
        context[:, : self._features.terrain_width] = self._features.terrain(tile["position"])
        return {"context": context}

    def batches(self, numbers: Iterable[int], class_weights: np.ndarray) -> tf.data.Dataset:
        """A point's target is its class's weight in that class's column, and 0 in the others."""

        def crops() -> Iterator[tuple[dict[str, np.ndarray], np.ndarray]]:
            for number in numbers:
                yield from map(self._crop, range(number * _CROPS, (number + 1) * _CROPS))

        def joined(batch: dict[str, tf.RaggedTensor]) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            inputs = {key: part.values for key, part in batch.items()}
            inputs["batch_index"] = tf.cast(batch["labels"].value_rowids(), tf.int32)
            return inputs, tf.one_hot(inputs.pop("labels"), len(class_weights)) * class_weights

        parts = {
            "positions": tf.TensorSpec([None, 3], tf.float64),
            "attributes": tf.TensorSpec([None, len(self._features.attributes)], tf.float32),
            "labels": tf.TensorSpec([None], tf.int32),
            "terrain": tf.TensorSpec([None, self._features.terrain_width], tf.float32),
            "is_anew": tf.TensorSpec([], tf.bool),
        }
        signature = parts, tf.TensorSpec([2], tf.int64)
        clouds = tf.data.Dataset.from_generator(crops, output_signature=signature)
        prepare = tf.autograph.experimental.do_not_convert(lambda *crop: self._prepared(*crop))
        return clouds.map(prepare).ragged_batch(_CROPS).map(joined).prefetch(2)

    def _prepared(self, cloud: dict[str, Any], key: tf.Tensor) -> dict[str, tf.Tensor]:
        cloud = self._augment(cloud, key)
        # Or the crop's centre would always lie on a corner of the coarsest voxels.
        shift = tf.random.stateless_uniform([3], key + 1, 0, 64 * self._voxel_size, tf.float64)
        level, attributes = cloud["positions"] + shift * [1, 1, 0], cloud["attributes"]

        def anew() -> tuple[tf.Tensor, tf.Tensor]:
            hilly = self._make_hilly({"positions": level}, key + 2)["positions"]
            return hilly, self._features.terrain(hilly)

        def as_stored() -> tuple[tf.Tensor, tf.Tensor]:
            coarse = tf.cast(level[:, 2:] / self._voxel_size, tf.float32)
            return level, tf.concat([cloud["terrain"][:, :1], coarse, cloud["terrain"][:, 2:]], 1)

        positions, terrain = tf.cond(cloud["is_anew"], anew, as_stored)
        context = tf.concat([terrain, self._features.area(positions, attributes, terrain)], axis=1)
        positions, features = self._features.inputs(positions, attributes, context)
        return {"positions": positions, "features": features, "labels": cloud["labels"]}

    def _crop(self, number: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The points around a labelled one, levelled, and a key for the changes to come."""
        rng = np.random.default_rng([self._seed, number])
        index = rng.choice(len(self._clouds), p=self._shares)
        cloud, count = self._clouds[index], _CROP_VOXELS * self._points_per_voxel[index]
        labelled = cloud.runs["labelled"]
        run = cloud.runs[rng.choice(len(labelled), 1, p=labelled / labelled.sum())]
        nearby = cloud.read(run)
        centre = rng.choice(nearby["position"][nearby["label"] >= 0])
        points = self._nearest(cloud, run["cell"][0], centre, int(count))
        positions, labels = points["position"] - centre, points["label"]
        terrain = points["context"][:, : self._features.terrain_width]
        lift = object_changes.lifts(
            positions / self._voxel_size, terrain[:, 2], labels, self._classes, rng
        )
        terrain[:, 1:] += lift[:, np.newaxis]
        positions[:, 2] = terrain[:, 1] * self._voxel_size
        attributes = sensor_changes.varied(
            points["attributes"], self._features.attributes, labels, rng
        )
        crop = {
            "positions": positions,
            "attributes": attributes,
            "labels": labels,
            "terrain": terrain,
        }
        if is_anew := rng.random() < _ESTIMATED_ANEW:
            crop = sensor_changes.with_low_noise(
                crop, self._voxel_size, label_for_noise(self._classes), rng
            )
        return {**crop, "is_anew": np.array(is_anew)}, rng.integers(2**62, size=2)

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
