"""Crops for a network that sees levelled scans. They are bent and thinned, and given noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..._toolkit import Augmentation
from .._inference.engine import Engine
from .._networks import label_for_noise
from .._reading.scratch import Cloud
from . import object_changes, sensor_changes
from .crops import Crop, Crops

# This share of the crops has its terrain estimated anew, after all changes. That shows the network
# how that estimate fails. The others keep the whole scan's, which costs nothing.
_ESTIMATED_ANEW = 0.3
_THINNEST = 0.4  # in points for each voxel that was occupied


class LevelledCrops(Crops):
    def __init__(self, clouds: Sequence[Cloud], engine: Engine, seed: int) -> None:
        super().__init__(clouds, engine, seed)
        self._classes, size = engine.model.classes, self._voxel_size
        self._parts["is_anew"] = tf.TensorSpec([], tf.bool)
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

    def _changed(self, crop: Crop, rng: np.random.Generator) -> Crop:
        positions, terrain = crop["positions"], crop["terrain"]
        lift = object_changes.lifts(
            positions / self._voxel_size, terrain[:, 2], crop["labels"], self._classes, rng
        )
        terrain[:, 1:] += lift[:, np.newaxis]
        positions[:, 2] = terrain[:, 1] * self._voxel_size
        crop = super()._changed(crop, rng)
        if is_anew := rng.random() < _ESTIMATED_ANEW:
            noise = label_for_noise(self._classes)
            crop = sensor_changes.with_low_noise(crop, self._voxel_size, noise, rng)
        return {**crop, "is_anew": np.array(is_anew)}

    def _placed(
        self, cloud: dict[str, Any], shift: tf.Tensor, key: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        level = cloud["positions"] + shift * [1, 1, 0]

        def anew() -> tuple[tf.Tensor, tf.Tensor]:
            hilly = self._make_hilly({"positions": level}, key + 2)["positions"]
            return hilly, self._features.terrain(hilly)

        def as_stored() -> tuple[tf.Tensor, tf.Tensor]:
            coarse = tf.cast(level[:, 2:] / self._voxel_size, tf.float32)
            return level, tf.concat([cloud["terrain"][:, :1], coarse, cloud["terrain"][:, 2:]], 1)

        return tf.cond(cloud["is_anew"], anew, as_stored)
