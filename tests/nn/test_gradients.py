"""First- and second-order gradients of every op, against finite differences in float64."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import assert_close, check_gradients, random_voxels

import tf_sparseconv as sc

RNG = np.random.default_rng(1)
VOXELS, OTHERS = random_voxels(RNG, 30, side=4, stride=2), random_voxels(RNG, 30, side=4, stride=2)
ITEMS = RNG.integers(0, 2, 25)
N, M = len(VOXELS), len(OTHERS)
CUBE = sc.offsets.cube(2, 3)


def on(features, voxels=VOXELS):
    return sc.SparseTensor(features, voxels, tensor_stride=2)


def at(features, positions):
    return sc.PointTensor(features, positions, batch_index=ITEMS, voxel_size=(0.5, 0.6, 0.7))


def through(make_layer, *names, **options):
    """A layer as a function of its input and its weights."""
    layer = make_layer()
    layer.build((None, 4))

    def function(x, *weights):
        mapping = [(getattr(layer, name), w) for name, w in zip(names, weights, strict=True)]
        with keras.StatelessScope(mapping):
            return layer(on(x), **options)

    return function, [(N, 4), *(getattr(layer, name).shape for name in names)]


def convolution(function, groups=1, **options):
    return (
        lambda x, w, a: function(on(x), w, CUBE, 2, groups=groups, importance=a, **options),
        [(N, 4), (8, 4 // groups, 4), (N,)],
    )


def pooling(function, **options):
    return lambda x: function(on(x), sc.offsets.cube(3, 3), 2, **options), [(N, 3)]


def batch_norm(activation, training):
    def make():
        return sc.layers.BatchNormalization(activation, dtype="float64")

    if training:
        return through(make, "gamma", "beta", training=True)
    function, shapes = through(make, "gamma", "beta", "moving_mean", "moving_variance")
    return lambda *arguments: function(*arguments[:4], tf.exp(arguments[4])), shapes


POINTS, TWO = [(25, 3), (25, 3)], [(N, 3), (M, 3)]
CASES = {
    "conv": convolution(sc.nn.conv),
    "conv normalized": convolution(sc.nn.conv, normalize=True, expand=True),
    "conv grouped": convolution(sc.nn.conv, groups=2),
    "conv depthwise": convolution(sc.nn.conv, groups=4),
    "transposed": convolution(sc.nn.conv_transpose, expand=True, normalize=True),
    "transposed grouped": convolution(sc.nn.conv_transpose, groups=2, expand=True),
    "conv layer": through(
        lambda: sc.layers.Conv3D(3, 3, activation="relu", dtype="float64"), "kernel", "bias"
    ),
    "depthwise layer": through(
        lambda: sc.layers.DepthwiseConv3D(3, depth_multiplier=2, dtype="float64"), "kernel", "bias"
    ),
    **{f"pool {how}": pooling(sc.nn.pool, reduce=how) for how in ("max", "mean", "sum")},
    **{f"unpool {how}": pooling(sc.nn.unpool, reduce=how, expand=True) for how in ("mean", "sum")},
    **{
        f"global {how}": (lambda x, how=how: sc.nn.global_pool(on(x), how), [(N, 3)])
        for how in ("max", "mean", "sum")
    },
    **{
        f"duplicates {how}": (
            lambda x, how=how: sc.SparseTensor(x, VOXELS // 4, duplicates=how),
            [(N, 3)],
        )
        for how in ("max", "mean", "sum", "first")
    },
    **{
        f"batch norm {activation} {training}": batch_norm(activation, training)
        for activation in (None, "relu")
        for training in (False, True)
    },
    "group norm": through(
        lambda: sc.layers.GroupNormalization(2, dtype="float64"), "gamma", "beta"
    ),
    "broadcast": (lambda x, y: on(x) * sc.nn.broadcast(on(x), y), [(N, 3), (2, 3)]),
    "prune": (lambda x: sc.nn.prune(on(x), np.arange(N) % 2 == 0), [(N, 3)]),
    "subtract": (lambda x, y: on(x) - on(y, OTHERS), TWO),
    "concat_union": (lambda x, y: sc.nn.concat_union([on(x), on(y, OTHERS)]), [(N, 3), (M, 2)]),
    "reordered product": (lambda x, y: on(x) * on(y, VOXELS[::-1]), [(N, 3), (N, 3)]),
    "dense": (lambda x: sc.SparseTensor.from_dense(on(x).to_dense(origin=-4)), [(N, 3)]),
    "ragged": (lambda x: sc.SparseTensor.from_ragged(*on(x).to_ragged()), [(N, 3)]),
    "tf.sparse": (
        lambda x: sc.SparseTensor.from_tf_sparse(on(x).to_tf_sparse(origin=-4)),
        [(N, 3)],
    ),
    "voxelize": (lambda x: at(x, np.cos(np.arange(75.0)).reshape(25, 3)).voxelize(), POINTS[:1]),
    "splat": (lambda x, p: at(x, p).splat(), POINTS),
    "linear": (lambda x, p: at(p, p).devoxelize(on(x), "linear"), [(N, 3), (25, 3)]),
    "linear normalized": (
        lambda x, p: at(p, p).devoxelize(on(x), "linear", True),
        [(N, 3), (25, 3)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_finite_differences(rng, name):
    function, shapes = CASES[name]
    check_gradients(function, [rng.normal(size=shape) for shape in shapes], rng)


@pytest.mark.parametrize("name", CASES)
def test_graphs_with_unknown_rows_give_the_same(rng, name):
    function, shapes = CASES[name]
    arguments = [tf.constant(rng.normal(size=shape)) for shape in shapes]

    def second_order(*values):
        with tf.GradientTape() as outer:
            outer.watch(values)
            with tf.GradientTape() as inner:
                inner.watch(values)
                total = tf.reduce_sum(tf.sin(sc.features(function(*values))))
            first = inner.gradient(total, values)
            norm = tf.add_n([tf.reduce_sum(tf.square(each)) for each in first])
        return [*first, *outer.gradient(norm, values)]

    signature = [
        tf.TensorSpec([None if s[0] in (N, M, 25) else s[0], *s[1:]], tf.float64) for s in shapes
    ]
    traced = tf.function(second_order, input_signature=signature, autograph=False)
    for actual, expected in zip(traced(*arguments), second_order(*arguments), strict=True):
        assert_close(actual, expected)
