"""Segments points with two branches: convolutions on voxels, and a dense layer on the points."""

import itertools

import keras
import numpy as np
from _shapes import draw, options, surface

import tf_sparseconv as sc

arguments, rng = options(__doc__, steps=200), np.random.default_rng(0)
SURVEY_ORIGIN = np.array([770_500.0, 6_277_500.0, 20.0])  # float32 would lose these points


def batch(size: int = 4) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """In each cloud a sphere and a box cut into each other. Labels tell them apart."""
    kinds = np.tile([0, 1], size)
    shapes = [surface(rng, kind, 1.6 - 0.4 * kind, 2500) + rng.normal(0, 0.7, 3) for kind in kinds]
    positions = np.concatenate(shapes) + SURVEY_ORIGIN
    return {
        "features": np.ones((len(positions), 1), np.float32),
        "positions": positions,
        "batch_index": np.repeat(np.arange(size, dtype=np.int32), 5000),
    }, np.repeat(kinds, 2500)


inputs = sc.PointInput(1)
points = sc.layers.ToPoints(voxel_size=0.2)(inputs)
x = sc.layers.Voxelize()(points)
for strides in (1, 2, 2):
    x = sc.layers.Conv3D(32, 3, strides, use_bias=False)(x)
    x = sc.layers.BatchNormalization("relu", momentum=0.8)(x)
    context = sc.layers.Devoxelize("linear")([x, points])
    points = keras.layers.Dense(32, activation="relu")(points) + context
points = keras.layers.Dense(32, activation="relu")(points)
model = sc.Model(inputs, sc.layers.ToFeatures()(keras.layers.Dense(2)(points)))

loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(5e-3), loss, metrics=["accuracy"])
model.fit((batch() for _ in itertools.count()), steps_per_epoch=arguments.steps, verbose=2)

unseen, labels = batch()
predicted = model.predict_on_batch(unseen).argmax(axis=1)
print(f"accuracy on unseen points: {np.mean(predicted == labels):.2f}")

first = unseen["positions"][:5000] - SURVEY_ORIGIN
draw(arguments.plot, {"truth": (first, labels[:5000]), "predicted": (first, predicted[:5000])})
