"""Random chains of layers against the brute force: values, and gradients by its differences."""

import keras
import numpy as np
import oracle
import pytest
import tensorflow as tf
from helpers import random_tensor
from oracle import Cloud

import tf_sparseconv as sc

L = sc.layers

# Each maker gives a layer, its inputs as (index into the chain) and its brute force. That takes the
# input clouds and then the layer's trainable weights.


def convolution(rng, rank, chain):
    size, strides, expand = rng.integers(1, 4), rng.integers(1, 3), rng.random() < 0.3
    groups = chain[-1].shape[1] if rng.random() < 0.3 else 1
    options = {"groups": groups, "expand": expand, "normalize": rng.random() < 0.3}
    offsets = sc.offsets.cube(size, rank, strides)

    def expected(x, kernel, bias):
        y = oracle.conv(x, kernel, offsets, strides, **options)
        return y.replace(np.tanh(y.features + bias))

    # Zero biases would tie with empty windows under a later maximum, where there is no slope.
    filters = groups * rng.integers(1, 4) if groups < 4 else groups
    return (
        L.Conv(
            rank, filters, size, strides, activation="tanh", bias_initializer="normal", **options
        ),
        [-1],
        expected,
    )


def upward(rng, rank, chain):
    finer = [i for i, x in enumerate(chain) if 2 * x.tensor_stride[0] == chain[-1].tensor_stride[0]]
    if not finer:
        return convolution(rng, rank, chain)
    size, expand = rng.integers(2, 4), rng.random() < 0.5
    offsets, inputs = sc.offsets.cube(size, rank, 2), [-1] if expand else [-1, rng.choice(finer)]

    def where(target):
        return {"transposed": True, **({"expand": True} if expand else {"voxels": target[0].rows})}

    if rng.random() < 0.5:
        layer = L.UpSampling(rank, size, 2, reduce="mean", expand=expand)
        return layer, inputs, lambda x, *t: oracle.pool(x, offsets, 2, "mean", **where(t))
    layer = L.ConvTranspose(rank, 3, size, 2, use_bias=False, expand=expand)
    return layer, inputs, lambda x, *rest: oracle.conv(x, rest[-1], offsets, 2, **where(rest))


def pooling(rng, rank, chain):
    how, size, strides = rng.choice(["max", "mean", "sum"]), rng.integers(2, 4), rng.integers(1, 3)
    kind = {"max": L.MaxPooling, "mean": L.AveragePooling, "sum": L.SumPooling}[how]
    offsets = sc.offsets.cube(size, rank, strides)
    return kind(rank, size, strides), [-1], lambda x: oracle.pool(x, offsets, strides, how)


def pruning(rng, rank, chain):
    keep = rng.random(len(chain[-1].features)) < 0.7

    def expected(x):
        rows = {v: row for (v, row), kept in zip(x.rows.items(), keep, strict=True) if kept}
        return Cloud(rows, x.stride, x.channels)

    return keras.layers.Lambda(lambda x: L.Prune()([x, keep]), (None,)), [-1], expected


def joining(rng, rank, chain):
    last = chain[-1]
    other = rng.choice([i for i, x in enumerate(chain) if x.tensor_stride == last.tensor_stride])
    add = chain[other].shape[1] == last.shape[1]

    def expected(*clouds):
        voxels, parts = oracle.padded_to_union(clouds)
        return voxels.replace(sum(parts) if add else np.hstack(parts))

    return L.Union() if add else L.ConcatenateUnion(), [-1, other], expected


def normalization(rng, rank, chain):
    def by_item(x, gamma, beta):
        return x.replace(oracle.group_norm(x, x.channels, 0.125).features * gamma + beta)

    def by_batch(x, gamma, beta):
        rows = x.features
        return x.replace((rows - rows.mean(0)) / np.sqrt(rows.var(0) + 0.125) * gamma + beta)

    if rng.random() < 0.5 or len(chain[-1].features) == 0:
        return L.InstanceNormalization(epsilon=0.125), [-1], by_item
    return L.BatchNormalization(epsilon=0.125), [-1], by_batch


def excitation(rng, rank, chain):
    def expected(x):
        return x.replace(x.features * oracle.global_pool(x, "mean", 2)[x.coordinates[:, 0]])

    def excite(x):
        return L.Broadcast("multiply")([x, L.GlobalAveragePooling()(x)])

    return keras.layers.Lambda(excite, (None,)), [-1], expected


MAKERS = [
    convolution,
    convolution,
    upward,
    upward,
    pooling,
    pruning,
    joining,
    normalization,
    excitation,
]


@pytest.mark.parametrize("seed", range(40))
def test_random_chain(seed):
    keras.config.set_dtype_policy("float64")
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    chain, steps = [random_tensor(rng, rank=rank, side=[30, 8, 4][rank - 1], count=30)], []
    with tf.GradientTape() as tape:
        tape.watch(chain[0])
        for _ in range(7):
            layer, inputs, expected = rng.choice(MAKERS)(rng, rank, chain)
            tensors = [chain[i] for i in inputs]
            chain.append(layer(tensors if len(inputs) > 1 else tensors[0], training=True))
            steps.append((inputs, expected, layer.trainable_weights))
    sources = [chain[0].features, *(weight for *_, weights in steps for weight in weights)]

    def brute_force(features, *values):
        clouds, values = [Cloud.of(chain[0]).replace(features)], iter(values)
        for inputs, expected, weights in steps:
            clouds.append(expected(*(clouds[i] for i in inputs), *(next(values) for _ in weights)))
        return clouds

    values = [source.numpy() for source in sources]
    for ours, theirs in zip(chain, brute_force(*values), strict=True):
        np.testing.assert_array_equal(ours.coordinates, theirs.coordinates)
        np.testing.assert_allclose(ours.features, theirs.features, rtol=1e-9, atol=1e-11)

    upstream = rng.normal(size=chain[-1].features.shape)
    gradients = tape.gradient(chain[-1].features, sources, tf.constant(upstream))
    directions = [rng.normal(size=value.shape) for value in values]
    ahead, behind = (
        brute_force(*(v + step * d for v, d in zip(values, directions, strict=True)))[-1].features
        for step in (1e-6, -1e-6)
    )
    slope = sum(np.vdot(g, d) for g, d in zip(gradients, directions, strict=True))
    np.testing.assert_allclose(
        slope, np.vdot(ahead - behind, upstream) / 2e-6, rtol=1e-5, atol=1e-7
    )
