"""Finds what moves in a sequence of scans, by convolving over space and time."""

import itertools

import keras
import numpy as np
from _shapes import draw, options, surface

import tf_sparseconv as sc

arguments, rng = options(__doc__, steps=150), np.random.default_rng(0)


def sequence() -> sc.data.Quantized:
    """Four scans of four shapes as (x, y, z, t). No single scan shows which two of them move."""
    points, labels = [], []
    for index, moving in enumerate(rng.permutation([0, 0, 1, 1])):
        shape = (
            surface(rng, rng.integers(3), rng.uniform(3, 4), 3000) + np.r_[divmod(index, 2), 0] * 18
        )
        velocity = moving * surface(rng, 0, 1.5, count=1)
        for time in range(4):
            points.append(
                np.column_stack([rng.permutation(shape)[:900] + velocity * time, [time] * 900])
            )
            labels.append([moving] * 900)
    return sc.data.quantize(np.concatenate(points), 1.0, labels=np.ravel(labels), ignore_label=1)


def batch(size: int = 2) -> tuple[dict[str, np.ndarray], np.ndarray]:
    clouds = [sequence() for _ in range(size)]
    ones = [np.ones((len(c.coordinates), 1), np.float32) for c in clouds]
    return sc.data.collate([c.coordinates for c in clouds], ones, [c.labels for c in clouds])


in_space = (2, 2, 2, 1)
inputs = sc.Input(1, rank=4)
fine = sc.layers.Conv4D(16, 3, activation="relu")(sc.layers.ToSparse()(inputs))
x = sc.layers.Conv4D(32, in_space, strides=in_space, activation="relu")(fine)
x = sc.layers.Conv4D(32, 3, region="cross", activation="relu")(x)
x = sc.layers.Conv4DTranspose(16, in_space, strides=in_space, activation="relu")(x)
model = sc.Model(inputs, sc.layers.ToFeatures()(keras.layers.Dense(2)(x + fine)))

loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(5e-3), loss, metrics=["accuracy"])
model.fit((batch() for _ in itertools.count()), steps_per_epoch=arguments.steps, verbose=2)

unseen, labels = batch(1)
predicted = model.predict_on_batch(unseen).argmax(axis=1)
print(f"accuracy on an unseen sequence: {np.mean(predicted == labels):.2f}")

voxels = unseen["coordinates"][:, 1:4]
draw(arguments.plot, {"truth (moving is red)": (voxels, labels), "predicted": (voxels, predicted)})
