"""Completes spheres with a cap cut off: generative convolution, `concat_union` and pruning."""

import keras
import numpy as np
import tensorflow as tf
from _shapes import draw, options, surface

import tf_sparseconv as sc

arguments, rng = options(__doc__, steps=400), np.random.default_rng(0)


def batch(size: int = 4) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The partial shapes, and the coordinates of the whole ones."""
    parts, wholes = [], []
    for _ in range(size):
        radius, direction = rng.uniform(6, 8), surface(rng, 0, 1, count=1)[0]
        points = surface(rng, 0, radius, count=6000)
        shifted = points + rng.uniform(0, 4, 3)
        parts.append(sc.data.quantize(shifted[points @ direction < 0.7 * radius], 1).coordinates)
        wholes.append(sc.data.quantize(shifted, 1).coordinates)
    partial, whole = (
        sc.data.collate(clouds, [np.ones((len(c), 1), np.float32) for c in clouds])
        for clouds in (parts, wholes)
    )
    return partial, whole["coordinates"]


inputs = sc.Input(1)
x, skips = sc.layers.ToSparse()(inputs), []
for width in (16, 32):
    skips.append(sc.layers.Conv3D(width, 3, activation="relu")(x))
    x = sc.layers.Conv3D(width, 2, strides=2, activation="relu")(skips[-1])
x = sc.layers.Conv3D(32, 5, expand=True, activation="relu")(x)  # reaches into the gap
x, scores = sc.layers.Conv3D(32, 3, activation="relu")(x), []
for width in (32, 16):
    x = sc.layers.Conv3DTranspose(width, 2, strides=2, expand=True, activation="relu")(x)
    x = sc.layers.ConcatenateUnion()([x, skips.pop()])
    x = sc.layers.Conv3D(width, 3, activation="relu")(x)
    scores.append(sc.layers.Conv3D(1, 1)(x))
    x = sc.layers.Prune()([x, scores[-1] > -1])
model = sc.Model(inputs, [x, *scores])
optimizer = keras.optimizers.Adam(3e-3)
optimizer.build(model.trainable_weights)


@tf.function(reduce_retracing=True)
def step(partial: dict[str, tf.Tensor], whole: tf.Tensor) -> tf.Tensor:
    truth, loss = sc.CoordinateManager(whole), 0.0
    with tf.GradientTape() as tape:
        for score in model(partial, training=True)[1:]:
            wanted = tf.cast(truth.find(score.coordinates, score.tensor_stride) >= 0, tf.float32)
            errors = tf.nn.sigmoid_cross_entropy_with_logits(wanted, score.features[:, 0])
            loss += tf.math.divide_no_nan(tf.reduce_sum(errors), tf.reduce_sum(wanted))
    optimizer.apply(tape.gradient(loss, model.trainable_weights))
    return loss


for _ in range(arguments.steps):
    step(*batch())

partial, whole = batch(8)
given, completed = partial["coordinates"], model(partial)[0].coordinates.numpy()
truth = sc.CoordinateManager(whole)
for name, voxels in (("given", given), ("completed", completed)):
    shared = np.count_nonzero(truth.find(voxels, 1) >= 0)
    print(f"{name}: IoU with the whole shapes {shared / (len(voxels) + len(whole) - shared):.2f}")

new = {"given": given, "completed": completed, "truth": whole}
new = {
    k: (v[v[:, 0] == 0], sc.CoordinateManager(given).find(v[v[:, 0] == 0], 1))
    for k, v in new.items()
}
draw(arguments.plot, {k: (v[:, 1:], rows.numpy() < 0) for k, (v, rows) in new.items()})
