"""Graphs join convolution, normalisation, addition and ReLU, and keep the bits of eager mode."""

import collections

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import as_float64, assert_close, executed_nodes, random_tensor, random_voxels

import tf_sparseconv as sc

WATCHED = ("TfscConv", "TfscBatchNorm", "TfscAdd", "_TfscConvChain", "_TfscBatchNormChain", "Relu")
WATCHED += ("_TfscConvMoments",)


def run_and_count(function, *arguments):
    """The results, and the ops in the graph that really ran."""
    results, nodes = executed_nodes(function, *arguments)
    return results, collections.Counter(node.op for node in nodes if node.op in WATCHED)


def assert_same(actual, expected):
    for ours, wanted in zip(*map(tf.nest.flatten, (actual, expected)), strict=True):
        np.testing.assert_array_equal(as_float64(ours), as_float64(wanted))


def check(function, x, **ops):
    expected = function(x)
    results, counts = run_and_count(tf.function(function), x)
    assert_same(results, expected)
    assert counts == ops


def layers_for(rng, width, dtype="float32", **conv_options):
    conv = sc.layers.Conv3D(width, 3, dtype=dtype, bias_initializer="ones", **conv_options)
    norm = sc.layers.BatchNormalization(dtype=dtype)
    norm.build((None, width))
    norm.set_weights(list(rng.uniform(0.5, 2, (4, width))))
    return conv, norm


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    ("width", "groups"), [(1, 1), (7, 1), (9, 1), (17, 1), (64, 1), (18, 3), (20, 20)]
)
def test_the_whole_chain(rng, dtype, width, groups):
    conv, norm = layers_for(rng, width, dtype, groups=groups, normalize=width == 7)
    x = random_tensor(rng, width, dtype, count=300, side=8)
    check(lambda x: tf.nn.relu(x + norm(conv(x))).features, x, _TfscConvChain=1)


@pytest.mark.parametrize("count", [0, 40_000])
def test_no_rows_and_outputs_that_bypass_the_cache(rng, count):
    conv, norm = layers_for(rng, 64)
    x = random_tensor(rng, 64, "float32", count=count, side=60)
    check(lambda x: (norm(conv(x)) + x).features, x, _TfscConvChain=1)
    check(lambda x: (norm(x) + x).features, x, _TfscBatchNormChain=1)


def test_parts_of_the_chain(rng):
    (conv, norm), x = layers_for(rng, 5), random_tensor(rng, 5, "float32")
    activated, _ = layers_for(rng, 5, activation="relu")
    norm_with_relu = sc.layers.BatchNormalization("relu")
    for function, ops in [
        (lambda x: tf.nn.relu(conv(x)), {"_TfscConvChain": 1}),
        (lambda x: conv(x) + x, {"_TfscConvChain": 1}),
        (lambda x: norm(activated(x)) + x, {"_TfscConvChain": 1}),
        (lambda x: norm_with_relu(conv(x)) + x, {"_TfscConvChain": 1, "TfscAdd": 1}),
        (lambda x: tf.nn.relu(conv(x)) + x, {"_TfscConvChain": 1, "TfscAdd": 1}),
        (lambda x: tf.nn.relu(norm(x)), {"_TfscBatchNormChain": 1}),
        (lambda x: conv(x) + x[:, :1], {"TfscConv": 1}),
        (lambda x: conv(x) + np.float32([[1, 2, 3, 4, 5]]), {"TfscConv": 1}),
    ]:
        check(lambda x, function=function: function(x).features, x, **ops)


def test_a_result_with_two_readers_is_computed_once(rng):
    (conv, norm), x = layers_for(rng, 5), random_tensor(rng, 5, "float32")

    def preactivated(x):
        y = conv(x)
        return (y + norm(y)).features

    def returned_too(x):
        y = conv(x)
        return y.features, tf.nn.relu(y).features

    check(preactivated, x, TfscConv=1, _TfscBatchNormChain=1)
    check(returned_too, x, TfscConv=1, Relu=1)


def training_step(rng, count):
    (conv, norm), x = layers_for(rng, 9), random_tensor(rng, 9, "float32", count=count)
    start = norm.get_weights()

    def step(x):
        norm.moving_mean.assign(start[2])
        with tf.GradientTape() as tape:
            tape.watch(x.features)
            y = tf.nn.relu(norm(conv(x), training=True) + x).features
        gradients = tape.gradient(y, [x.features, conv.kernel.value, norm.gamma.value], y)
        return y, gradients, tf.identity(norm.moving_mean)

    return step, x


@pytest.mark.usefixtures("on_cpu")
def test_training_keeps_its_gradients_and_statistics(rng):
    # The convolution that is joined adds the input's two gradients.
    check(*training_step(rng, 60), TfscConv=1, _TfscBatchNormChain=1, _TfscConvChain=1)


@pytest.mark.parametrize("count", [0, 300])
def test_on_a_gpu_the_convolution_takes_the_statistics(rng, count):
    """It sums them in the order of its tiles, so a graph repeats its own bits, but not eager's."""
    if not tf.config.list_physical_devices("GPU"):
        pytest.skip("TensorFlow sees no GPU")
    step, x = training_step(rng, count)
    expected, graph = step(x), tf.function(step)
    results, counts = run_and_count(graph, x)
    assert counts == {"_TfscConvMoments": 1, "_TfscBatchNormChain": 1, "_TfscConvChain": 1}
    assert_same(graph(x), results)
    for pair in zip(*map(tf.nest.flatten, (results, expected)), strict=True):
        assert_close(*pair, 2e-6)


def test_statistics_that_wait_for_their_own_convolution_make_no_cycle(rng):
    (conv, norm), x = layers_for(rng, 4), random_tensor(rng, 4, "float32")

    def step(x):
        y = conv(x)
        norm.moving_mean.assign(y.features[0])
        return norm(y, training=True).features

    check(step, x, TfscConv=1, TfscBatchNorm=1)


def test_a_layer_called_twice_in_training_makes_no_cycle(rng):
    (_, norm), x = layers_for(rng, 4), random_tensor(rng, 4, "float32")
    check(
        lambda x: (norm(x, training=True) + norm(x * x, training=True)).features,
        x,
        TfscBatchNorm=1,
        _TfscBatchNormChain=1,
    )


def test_inside_a_loop(rng):
    (conv, norm), x = layers_for(rng, 4), random_tensor(rng, 4, "float32")

    def repeat(x):
        for _ in tf.range(3):
            x = tf.nn.relu(norm(conv(x)) + x)
        return x.features

    check(repeat, x, _TfscConvChain=1)


def test_inputs_are_not_overwritten(rng):
    (_, norm), x = layers_for(rng, 4), random_tensor(rng, 4, "float32")
    before = x.numpy().copy()
    for function in (norm, lambda x: x + x, lambda x: norm(x) + x):
        function(x), tf.function(function)(x)
    np.testing.assert_array_equal(x.numpy(), before)


def test_a_residual_of_other_rows_is_an_error(rng):
    (conv, norm), x = layers_for(rng, 4), random_tensor(rng, 4, "float32")
    for layer in (conv, norm, lambda x: x):
        function = tf.function(lambda x, n, layer=layer: layer(x) + x.with_features(x.features[:n]))
        with pytest.raises(tf.errors.InvalidArgumentError, match="operands: has 1 rows"):
            function(x, tf.constant(1))


def test_a_model_of_stock_layers_is_joined_after_export(rng, tmp_path):
    inputs = sc.Input(channels=6)
    x = sc.layers.ToSparse()(inputs)
    conv, norm = layers_for(rng, 6)
    y = keras.layers.ReLU()(keras.layers.Add()([norm(conv(x)), x]))
    model = keras.Model(inputs, sc.layers.ToFeatures()(y))
    voxels = random_voxels(rng)
    batch = {"coordinates": voxels, "features": rng.normal(size=(len(voxels), 6)).astype("f4")}
    model.export(tmp_path / "model", verbose=False)
    assert b"Chain" not in (tmp_path / "model/saved_model.pb").read_bytes()
    loaded = tf.saved_model.load(tmp_path / "model")
    results, counts = run_and_count(loaded.serve, batch)
    assert counts == {"_TfscConvChain": 1}
    assert_same(results, model(batch))
