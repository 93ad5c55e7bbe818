"""Completes spheres with a cap cut off, as a prompt asks: hollow or solid.

It shows generative convolution, cross-attention, `concat_union` and pruning.
"""

import keras
import numpy as np
import tensorflow as tf
from _shapes import draw, options, surface

import tf_sparseconv as sc

arguments, rng = options(__doc__, steps=400), np.random.default_rng(0)
WORDS = ("", "a", "ball", "sphere", "hollow", "solid")  # the first is padding
HOLLOW, SOLID = ("a hollow sphere", "hollow"), ("a solid ball", "solid sphere")


def tokens(prompts: list[str]) -> np.ndarray:
    words = [[WORDS.index(word) for word in prompt.split()] for prompt in prompts]
    return keras.utils.pad_sequences(words, 3)


def batch(prompts: list[str]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The partial shapes with their prompts, and the coordinates of the whole ones."""
    parts, wholes = [], []
    for prompt in prompts:
        radius, direction = rng.uniform(6, 8), surface(rng, 0, 1, count=1)[0]
        points, centre = surface(rng, 0, radius, count=6000), rng.uniform(0, 4, 3)
        seen = points[points @ direction < 0.7 * radius]
        if prompt in SOLID:
            points = np.vstack([points, points * rng.random((len(points), 1)) ** 0.4])
        parts.append(sc.data.quantize(seen + centre, 1).coordinates)
        wholes.append(sc.data.quantize(points + centre, 1).coordinates)
    partial, whole = (
        sc.data.collate(clouds, [np.ones((len(c), 1), np.float32) for c in clouds])
        for clouds in (parts, wholes)
    )
    return {**partial, "prompt": tokens(prompts)}, whole["coordinates"]


inputs, prompt = sc.Input(1), keras.Input((None,), dtype="int32", name="prompt")
context = keras.layers.Embedding(len(WORDS), 16, "glorot_uniform", mask_zero=True)(prompt)
x, skips = sc.layers.ToSparse()(inputs), []
for width in (16, 32):
    skips.append(sc.layers.Conv3D(width, 3, activation="relu")(x))
    x = sc.layers.Conv3D(width, 2, strides=2, activation="relu")(skips[-1])
x = sc.layers.Conv3D(32, 5, expand=True, activation="relu")(x)  # reaches into the gap
# The conditioned block: each voxel reads the words of its own cloud's prompt.
x = x + sc.layers.CrossAttention(num_heads=2)([sc.layers.LayerNormalization()(x), context])
x, scores = sc.layers.Conv3D(32, 3, activation="relu")(x), []
for width in (32, 16):
    x = sc.layers.Conv3DTranspose(width, 2, strides=2, expand=True, activation="relu")(x)
    x = sc.layers.ConcatenateUnion()([x, skips.pop()])
    x = sc.layers.Conv3D(width, 3, activation="relu")(x)
    scores.append(sc.layers.Conv3D(1, 1)(x))
    x = sc.layers.Prune()([x, scores[-1] > -1])
model = sc.Model({**inputs, "prompt": prompt}, [x, *scores])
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


def complete(partial: dict[str, np.ndarray], prompts: list[str]) -> np.ndarray:
    return model({**partial, "prompt": tokens(prompts)})[0].coordinates.numpy()


for _ in range(arguments.steps):
    step(*batch([*HOLLOW, *SOLID]))

asked, opposite = 2 * [*HOLLOW, *SOLID], 2 * [*SOLID, *HOLLOW]
partial, whole = batch(asked)
shapes = {
    "given": partial["coordinates"],
    "with the opposite prompt": complete(partial, opposite),
    "as asked": complete(partial, asked),
}
truth, given = sc.CoordinateManager(whole), sc.CoordinateManager(shapes["given"])
for name, voxels in shapes.items():
    shared = np.count_nonzero(truth.find(voxels, 1) >= 0)
    print(f"{name}: IoU with the whole shapes {shared / (len(voxels) + len(whole) - shared):.2f}")

titles = "given", f'"{opposite[0]}"', f'"{asked[0]}"'
firsts = {title: v[v[:, 0] == 0] for title, v in zip(titles, shapes.values(), strict=True)}
draw(arguments.plot, {k: (v[:, 1:], given.find(v, 1).numpy() < 0) for k, v in firsts.items()})
