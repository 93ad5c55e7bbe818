"""Classifies whole shapes, with strided convolutions and global pooling."""

import itertools

import keras
import numpy as np
from _shapes import KINDS, draw, options, surface

import tf_sparseconv as sc

arguments, rng = options(__doc__, steps=150), np.random.default_rng(0)


def batch(size: int = 12) -> tuple[dict[str, np.ndarray], np.ndarray]:
    kinds = rng.integers(len(KINDS), size=size)
    clouds = [sc.data.quantize(surface(rng, k, rng.uniform(5, 8)), 1.0).coordinates for k in kinds]
    return sc.data.collate(clouds, [np.ones((len(c), 1), np.float32) for c in clouds], list(kinds))


inputs = sc.Input(1)
x = sc.layers.ToSparse()(inputs)
for width in (16, 32, 64):
    x = sc.layers.Conv3D(width, 3, strides=2, use_bias=False)(x)
    x = sc.layers.BatchNormalization("relu", momentum=0.8)(x)
model = sc.Model(inputs, keras.layers.Dense(len(KINDS))(sc.layers.GlobalAveragePooling()(x)))

loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])
model.fit((batch() for _ in itertools.count()), steps_per_epoch=arguments.steps, verbose=2)

unseen, kinds = batch(60)
predicted = model.predict_on_batch(unseen).argmax(axis=1)
print(f"accuracy on unseen shapes: {np.mean(predicted == kinds):.2f}")

items, voxels = unseen["coordinates"][:, 0], unseen["coordinates"][:, 1:]
shown = {kinds[i]: (predicted[i], voxels[items == i]) for i in range(len(kinds))}
draw(
    arguments.plot, {f"{KINDS[k]}: called {KINDS[p]}": (v, v[:, 2]) for k, (p, v) in shown.items()}
)
